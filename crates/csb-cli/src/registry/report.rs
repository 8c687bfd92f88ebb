//! `csb registry`: how far the domain's statements have got.

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;
use csb::registry::{FollowStatus, FollowerReport, FollowerState};
use csb::{Delivery, Did, Logged, Node, Refusal};
use serde_json::{Value, json};

use crate::context::{Context, require};
use crate::output::{facts, joined, or_dash, table};
use crate::{Answer, input};

/// How many followers that lack a statement are named in its row.
const NAMED: usize = 3;
/// The most refused statements that are counted.
const COUNTED: usize = 1000;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// List the latest statements, and how many followers have each
    Log {
        /// How many to list
        #[arg(long, value_name = "N", default_value = "20", value_parser = clap::value_parser!(u16).range(1..=1000))]
        limit: u16,
        /// List those before this position of this home's log
        #[arg(long, value_name = "POSITION")]
        before: Option<u64>,
    },
    /// Show where one statement has arrived; exits with 0 only if every follower has it or is stopped
    Where {
        /// The statement, as `csb revoke` or `csb suspend` printed it
        file: PathBuf,
    },
}

impl Args {
    pub(crate) fn run(self, node: &Node, context: &Context) -> Result<Answer> {
        // In a pipe, the statement is not signed until it can be read.
        let statement = match &self.command {
            Some(Command::Where { file }) => Some(input::text(file)?),
            _ => None,
        };
        context.catch_up(node);
        let domain = Domain::of(node, context)?;
        match (self.command, statement) {
            (Some(Command::Log { limit, before }), _) => {
                domain.log(node, before, limit.into(), context)
            }
            (_, Some(statement)) => domain.whereabouts(node, &statement, context),
            _ => domain.status(node, context),
        }
    }
}

/// What this home can tell of its registry and the followers.
struct Domain {
    status: Option<FollowStatus>,
    /// `None` if this home may not see them, or could not ask.
    followers: Option<Vec<FollowerReport>>,
    /// Whether every call to the registry was answered.
    is_known: bool,
}

impl Domain {
    fn of(node: &Node, context: &Context) -> Result<Self> {
        let status = node.follower().status()?;
        let is_in_touch = |status: &FollowStatus| status.problem.is_none();
        let may_ask = status
            .as_ref()
            .is_none_or(|it| node.did().is_origin() && is_in_touch(it));
        require(
            status.is_some() || node.follower().is_followed()?,
            "this home follows no registry, and nobody follows it",
            "Run `csb follow URL`, or `csb serve --registry`.",
        )?;
        let followers = may_ask.then(|| node.follower().others()).transpose();
        let followers = followers.inspect_err(|error| context.warn(error));
        Ok(Self {
            is_known: followers.is_ok() && status.as_ref().is_none_or(is_in_touch),
            followers: followers.unwrap_or_default(),
            status,
        })
    }

    fn status(&self, node: &Node, context: &Context) -> Result<Answer> {
        let followers = self.followers.as_deref().unwrap_or_default();
        let receiver = node.follower().receiver()?;
        let refused = receiver.map(|it| node.statements().refused(&it, COUNTED));
        let refused = refused.transpose()?.map_or(0, |all| all.len());
        let mut text = vec![match &self.status {
            Some(status) => standing(status, refused),
            None => format!("this home is the registry of {}", node.did().domain()),
        }];
        let absent = self.absent(node)?;
        if self.followers.is_some() {
            let row = |it: &FollowerReport| {
                [
                    it.did.to_string(),
                    it.state.to_string(),
                    it.size.to_string(),
                    or_dash(it.asked_at),
                    or_dash(it.stops_at),
                ]
            };
            let header = ["FOLLOWER", "STATE", "HAS", "LAST ASKED", "ADMITS UNTIL"];
            text.push(table(
                header,
                followers.iter().map(row),
                "no other followers",
            ));
        }
        if !absent.is_empty() {
            text.push(format!(
                "never followed, so nothing reaches them: {}",
                joined(&absent, ", ")
            ));
        }
        let lacking = Vec::from_iter(
            followers
                .iter()
                .filter(|it| !it.unapplied.is_empty())
                .map(|it| &it.did),
        );
        if !lacking.is_empty() {
            text.push(format!(
                "could not apply some statements, as for want of a signer's key: {}",
                joined(&lacking, ", ")
            ));
        }
        if followers.iter().any(|it| it.state == FollowerState::Forked) {
            context.warn("the registry has given a follower another log than this home has; ask its operator why");
        }
        let value = json!({"following": self.status, "refused": refused, "followers": self.followers, "never_followed": absent});
        context.show(&value, text.join("\n\n"))?;
        Ok(self.answer(true))
    }

    /// The domain's agents that have never asked the registry.
    fn absent(&self, node: &Node) -> Result<Vec<Did>> {
        let Some(followers) = &self.followers else {
            return Ok(Vec::new());
        };
        let known = std::collections::BTreeSet::from_iter(followers.iter().map(|it| &it.did));
        let registry = self.status.as_ref().map_or(node.did(), |it| &it.registry);
        let directory = node.directory()?;
        let agents = directory
            .principals()
            .filter(|it| !it.is_unpinned())
            .map(|it| it.did());
        let agents = agents.filter(|did| !did.is_origin() && did.is_in(directory.domain()));
        Ok(agents
            .filter(|did| !known.contains(did) && *did != registry)
            .cloned()
            .collect())
    }

    fn log(
        &self,
        node: &Node,
        before: Option<u64>,
        limit: usize,
        context: &Context,
    ) -> Result<Answer> {
        let statements = node.statements().newest(before, limit)?;
        let (mut values, mut rows) = (Vec::new(), Vec::new());
        for statement in &statements {
            let (value, problem) = self.describe(node, statement)?;
            let arrived =
                problem.map_or_else(|| self.tally(statement), |it| it.reason().to_owned());
            let (kind, signer) = (statement.kind().to_string(), statement.signer().to_string());
            rows.push([
                statement.position().to_string(),
                statement.at().to_string(),
                kind,
                signer,
                subject(statement),
                arrived,
            ]);
            values.push(value);
        }
        let header = ["POSITION", "AT", "KIND", "SIGNER", "ABOUT", "ARRIVED"];
        context.show(
            &json!({"statements": values}),
            table(header, rows, "no statements"),
        )?;
        Ok(self.answer(true))
    }

    fn whereabouts(&self, node: &Node, text: &str, context: &Context) -> Result<Answer> {
        let statement = node.statements().find(text)?.ok_or_else(|| {
            Refusal::malformed(
                "this home has neither signed nor taken in that statement",
                "Ask in the home that signed it, or import it here first.",
            )
        })?;
        let (value, problem) = self.describe(node, &statement)?;
        let heading = format!(
            "{} by {}: {}",
            statement.kind(),
            statement.signer(),
            subject(&statement)
        );
        let at_registry = match (statement.registry_position(), problem) {
            (Some(position), _) => format!("has it, at position {position}"),
            (None, problem) => problem.map_or("does not have it".into(), |it| {
                format!("does not have it: {it}")
            }),
        };
        let mut text = vec![facts(&heading, [("registry", at_registry)])];
        let followers = self.followers.as_deref().unwrap_or_default();
        let row = |it: &FollowerReport| {
            let (arrived, until) = match it.has(&statement) {
                true => ("yes", "-".into()),
                false if it.state == FollowerState::Stopped => ("no", "-".into()),
                false
                    if statement
                        .registry_position()
                        .is_some_and(|at| at <= it.size)
                        && it.state != FollowerState::Forked =>
                {
                    ("no", "it can apply it".into())
                }
                false => ("no", or_dash(it.stops_at)),
            };
            [
                it.did.to_string(),
                arrived.into(),
                it.state.to_string(),
                until,
            ]
        };
        let header = ["FOLLOWER", "ARRIVED", "STATE", "ADMITS WITHOUT IT UNTIL"];
        text.push(match self.followers {
            Some(_) => table(header, followers.iter().map(row), "no followers"),
            None => {
                "the followers are not shown: only an Origin that reaches the registry sees them"
                    .into()
            }
        });
        context.show(&value, text.join("\n\n"))?;
        let is_everywhere = !followers.is_empty()
            && followers
                .iter()
                .all(|it| it.state == FollowerState::Stopped || it.has(&statement));
        Ok(self.answer(is_everywhere))
    }

    /// The JSON of `statement`, and what keeps it from the registry.
    fn describe(&self, node: &Node, statement: &Logged) -> Result<(Value, Option<Refusal>)> {
        let registry = node.follower().receiver()?;
        let delivery =
            registry.map(|it| node.statements().deliveries(&it, &[statement.position()]));
        let problem = match delivery.transpose()?.and_then(|mut it| it.pop()?) {
            Some(Delivery::Due(problem)) => problem,
            Some(Delivery::Refused(refusal)) => Some(refusal),
            _ => None,
        };
        let named = |has: bool| {
            let followers = self.followers.as_ref()?.iter();
            Some(Vec::from_iter(
                followers
                    .filter(|it| it.has(statement) == has)
                    .map(|it| &it.did),
            ))
        };
        let mut value = json!(statement);
        if let Some(members) = value.as_object_mut() {
            members.insert("problem".into(), json!(problem));
            members.insert("arrived_at".into(), json!(named(true)));
            members.insert("missing_at".into(), json!(named(false)));
        }
        Ok((value, problem))
    }

    fn tally(&self, statement: &Logged) -> String {
        let (Some(_), Some(followers)) = (statement.registry_position(), &self.followers) else {
            return statement
                .registry_position()
                .map_or("not at the registry", |_| "at the registry")
                .into();
        };
        let missing: Vec<_> = followers.iter().filter(|it| !it.has(statement)).collect();
        let tally = format!(
            "at {} of {}",
            followers.len() - missing.len(),
            followers.len()
        );
        let names = joined(missing.iter().take(NAMED).map(|it| &it.did), ", ");
        match missing.len() {
            0 => tally,
            1..=NAMED => format!("{tally}; not at {names}"),
            count => format!("{tally}; not at {names} and {} more", count - NAMED),
        }
    }

    fn answer(&self, is_yes: bool) -> Answer {
        match (self.is_known, is_yes) {
            (false, _) => Answer::Incomplete,
            (true, true) => Answer::Yes,
            (true, false) => Answer::No,
        }
    }
}

fn standing(status: &FollowStatus, refused: usize) -> String {
    let counted = |count: usize, what| match count {
        0 => String::new(),
        _ => format!("{count} statement(s){what}"),
    };
    let verdicts = match status.is_in_touch {
        true => "",
        false => "`unavailable`, until it has heard from the registry",
    };
    facts(
        &format!("following {} at {}", status.registry, status.url),
        [
            ("has", format!("{} statement(s)", status.size)),
            ("last word", or_dash(status.heard_at)),
            ("verdicts", verdicts.into()),
            (
                "unsent",
                counted(status.unsent, "; `csb registry log` says why"),
            ),
            (
                "refused",
                counted(refused, ", to be signed again; `csb registry log` says why"),
            ),
            (
                "unverified",
                counted(status.unverified, ", whose signers' keys do not count here"),
            ),
            (
                "problem",
                status
                    .problem
                    .as_ref()
                    .map(Refusal::to_string)
                    .unwrap_or_default(),
            ),
        ],
    )
}

/// The grant, principal, conflict or scope that `statement` is about.
fn subject(statement: &Logged) -> String {
    let names = ["delegation_id", "sub", "conflict_id", "source_scope"];
    let claim = |token: csb::Token| {
        names
            .iter()
            .find_map(|name| Some(token.claims().get(*name)?.as_str()?.to_owned()))
    };
    or_dash(statement.token().and_then(claim))
}
