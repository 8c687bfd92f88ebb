//! `csb budgets`

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use csb::rules::Balance;
use csb::{Chain, Did, Node};
use csb_envelope::duration;
use serde::Serialize;
use serde_json::json;

use crate::context::Context;
use crate::executors::{Executors, Gathered, Line, wait};
use crate::output::{exact_name, joined, one_line, or_dash, table};
use crate::voice::Voice;
use crate::{Answer, input};

pub(crate) mod words;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only the budgets of this chain's grants, even if it has not been used yet
    #[arg(long, value_name = "FILE")]
    chain: Option<PathBuf>,
    /// The executor: a DID or alias whose address this home knows, or NAME=URL (repeatable) [default: those that count the chain's budgets, or this home and every executor that it knows]
    #[arg(long, value_name = "EXECUTOR")]
    at: Vec<String>,
}

#[derive(Serialize)]
struct Row<'a> {
    executor: &'a Did,
    #[serde(flatten)]
    balance: Balance,
}

impl Args {
    pub(crate) fn run(self, context: &Context) -> Result<Answer> {
        let chain = self
            .chain
            .as_deref()
            .map(|path| input::chain(Some(path)))
            .transpose()?;
        let node = &context.node()?;
        let voice = &Voice::of(node)?;
        let executors = Executors::of(node, voice);
        let places = match &chain {
            Some(chain) if self.at.is_empty() => {
                counters(chain).map(|did| executors.named(did)).collect()
            }
            _ => executors.chosen(&self.at)?,
        };
        let Gathered { found, unanswered } = executors.ask_all(&places, |line, found| {
            match (line, &chain) {
                (Line::Home, Some(chain)) => *found = node.budgets().of(chain)?,
                (Line::Home, None) => *found = counted_here(node)?,
                (Line::Http(client), Some(chain)) => *found = wait(client.budgets_of(chain))?,
                (Line::Http(client), None) => wait(client.budgets(found))?,
            }
            Ok(())
        })?;
        if found.is_empty() && chain.is_none() {
            executors.advise_if_alone(&self.at, &places, context);
        }
        let mut rows = Vec::from_iter(found.into_iter().map(|(place, balance)| Row {
            executor: &place.did,
            balance,
        }));
        // A renewed grant shares its counters, and can be on another page.
        let mut listed = BTreeSet::new();
        rows.retain(|Row { executor, balance }| {
            listed.insert((
                *executor,
                balance.source().clone(),
                balance.budget().to_owned(),
                json!(balance.limit()).to_string(),
            ))
        });
        let table = (!rows.is_empty() || unanswered.is_empty()).then(|| describe(&rows, voice));
        let silent = unanswered.iter().map(|it| one_line(&it.describe(voice)));
        context.show(
            &json!({"budgets": rows, "unanswered": unanswered}),
            joined(table.into_iter().chain(silent), "\n\n"),
        )?;
        Ok(if unanswered.is_empty() {
            Answer::Yes
        } else {
            Answer::Incomplete
        })
    }
}

/// The executors that count the budgets of `chain`.
fn counters(chain: &Chain) -> impl Iterator<Item = &Did> {
    let budgets = chain
        .grants()
        .iter()
        .flat_map(|grant| grant.constraints().budgets());
    BTreeSet::from_iter(budgets.filter_map(|(_, _, at)| at)).into_iter()
}

fn counted_here(node: &Node) -> Result<Vec<Balance>, csb::Error> {
    let (mut all, mut next) = (node.budgets().own()?, Some(0));
    while next.is_some() {
        let page;
        (page, next) = node.budgets().of_grants(None, next)?;
        all.extend(page);
    }
    Ok(all)
}

fn describe(rows: &[Row<'_>], voice: &Voice) -> String {
    let row = |Row { executor, balance }: &Row<'_>| {
        [
            exact_name(balance.budget()),
            balance.limit().total().to_string(),
            or_dash(balance.limit().per().map(duration::format)),
            balance.spent().to_string(),
            balance.held().to_string(),
            balance.left().to_string(),
            voice.name(executor),
            words::source(balance.source(), voice),
        ]
    };
    table(
        voice.say(
            [
                "BUDGET", "TOTAL", "WINDOW", "SPENT", "HELD", "LEFT", "AT", "SET BY",
            ],
            [
                "预算",
                "总额",
                "周期",
                "已用",
                "冻结",
                "剩余",
                "执行方",
                "来源",
            ],
        ),
        rows.iter().map(row),
        voice.say("no budgets", "没有预算"),
    )
}
