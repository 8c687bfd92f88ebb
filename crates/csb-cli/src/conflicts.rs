//! `csb conflict`

use anyhow::Result;
use clap::{Args, Subcommand};
use csb::conflict::{Conflict, ConflictId, ConflictLog, Party, VoterLevel};
use csb::{Did, InstructionId, Node, Refusal, View};
use csb_envelope::Quoted;
use serde_json::json;

use crate::context::{Context, principal};
use crate::output::{joined, one_line, table};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List the open conflicts, then the latest settled ones
    List {
        /// How many settled ones
        #[arg(long, value_name = "N", default_value_t = 10)]
        settled: usize,
        #[command(flatten)]
        reading: Reading,
    },
    /// Show both sides of a conflict, and why it stands or was ruled as it was
    Show {
        id: ConflictId,
        #[command(flatten)]
        reading: Reading,
    },
    /// Sign this agent's ballot; prints it for the executor to import
    Vote(Choice),
    /// Sign this Origin's decision; prints it for the executor to import
    Decide(Choice),
    /// Set who votes before the Origin is asked, or list them
    Roster {
        /// Each voter as PRINCIPAL=LEVEL, where the level is L0 to L3
        voters: Vec<String>,
        /// Let nobody vote
        #[arg(long, conflicts_with = "voters")]
        clear: bool,
    },
}

#[derive(Args)]
pub(crate) struct Reading {
    /// See only what this principal may [default: the home's own]
    #[arg(long = "as", value_name = "NAME")]
    reader: Option<String>,
}

#[derive(Args)]
pub(crate) struct Choice {
    id: ConflictId,
    /// The instruction that should prevail
    side: InstructionId,
    /// The executor that has the conflict [default: this home]
    #[arg(long, value_name = "PRINCIPAL")]
    at: Option<String>,
}

impl Command {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let node = context.node()?;
        match self {
            Self::List { settled, reading } => {
                let view = reading.view(&node)?;
                list(
                    &view.conflicts()?,
                    &view.settled_conflicts(settled)?,
                    context,
                )
            }
            Self::Show { id, reading } => show(&reading.view(&node)?, id, context),
            Self::Vote(choice) => choice.sign(&node, Node::vote, context),
            Self::Decide(choice) => choice.sign(&node, Node::decide, context),
            Self::Roster { voters, clear } => {
                if clear || !voters.is_empty() {
                    node.set_roster(
                        voters
                            .iter()
                            .map(|voter| read_voter(&node, voter))
                            .collect::<Result<Vec<_>>>()?,
                    )?;
                }
                let roster = node.roster()?;
                let values: Vec<_> = roster
                    .iter()
                    .map(|(did, level)| json!({"did": did, "trust_level": level}))
                    .collect();
                let rows = roster
                    .iter()
                    .map(|(did, level)| [did.to_string(), level.to_string()]);
                context.show(
                    &values,
                    table(
                        ["VOTER", "TRUST"],
                        rows,
                        "nobody votes, so ties go to the Origin",
                    ),
                )
            }
        }
    }
}

impl Reading {
    fn view(&self, node: &Node) -> Result<View> {
        Ok(match &self.reader {
            Some(name) => node.view(&principal(node, name)?),
            None => node.view(node.did()),
        })
    }
}

impl Choice {
    fn sign(
        self,
        node: &Node,
        sign: fn(&Node, &Did, ConflictId, InstructionId) -> Result<csb::Token, csb::Error>,
        context: &Context,
    ) -> Result<()> {
        let executor = self
            .at
            .map_or(Ok(node.did().clone()), |name| principal(node, &name))?;
        let token = sign(node, &executor, self.id, self.side).map_err(|error| match error {
            csb::Error::Refused(refusal)
                if executor == *node.did() && refusal.code() == csb::Code::Expired =>
            {
                Refusal::new(
                    refusal.code(),
                    refusal.reason(),
                    "If the conflict is at another executor, name that with --at.",
                )
                .into()
            }
            error => error,
        })?;
        context.issue(
            &token,
            if executor == *node.did() {
                "counted here".into()
            } else {
                format!("import this at {executor}")
            },
        )
    }
}

fn read_voter(node: &Node, text: &str) -> Result<(Did, VoterLevel)> {
    let unreadable = || {
        Refusal::malformed(
            format!("{} has no trust level", Quoted::new(text)),
            "Write it like did:csb:acme:agent:a=L2.",
        )
    };
    let (name, level) = text.rsplit_once('=').ok_or_else(unreadable)?;
    Ok((principal(node, name)?, level.trim().parse()?))
}

fn list(open: &[Conflict], settled: &[ConflictLog], context: &Context) -> Result<()> {
    let row = |conflict: &Conflict, state: String| {
        let resource = conflict.source().resource().to_string();
        [
            conflict.id().to_string(),
            conflict.opened_at().to_string(),
            conflict.severity().to_string(),
            resource,
            state,
        ]
    };
    let waiting = open
        .iter()
        .map(|conflict| row(conflict, conflict.stage().to_string()));
    let over = settled
        .iter()
        .map(|log| row(log.conflict(), format!("settled by {}", log.method())));
    let text = table(
        ["ID", "OPENED", "SEVERITY", "RESOURCE", "STATE"],
        waiting.chain(over),
        "no conflicts",
    );
    context.show(&json!({"open": open, "settled": settled}), text)
}

fn show(view: &View, id: ConflictId, context: &Context) -> Result<()> {
    if let Some(open) = view
        .conflicts()?
        .iter()
        .find(|conflict| conflict.id() == id)
    {
        return context.show(open, story(open, &open.stage().to_string()));
    }
    let log = view.conflict_log(id)?;
    let log = log.ok_or_else(|| {
        Refusal::malformed(
            format!("{id} is not known here, or is sealed"),
            "See `csb conflict list` at the executor's home, or read --as the Origin.",
        )
    })?;
    context.show(
        &log,
        story(
            log.conflict(),
            &format!("settled at {}: {}", log.settled_at(), log.detail()),
        ),
    )
}

fn story(conflict: &Conflict, outcome: &str) -> String {
    let side = |role: &str, party: &Party| {
        let (asked, scopes) = (
            party.instruction(),
            party.scopes().map(|scopes| joined(scopes, ", ")),
        );
        let action = format!(
            "{} {}",
            asked.action(),
            if party.has_withheld_args() {
                "(arguments withheld)".into()
            } else if asked.args().is_empty() {
                String::new()
            } else {
                json!(asked.args()).to_string()
            }
        );
        [
            role.into(),
            party.id().to_string(),
            party.sender().to_string(),
            action,
            party.level().to_string(),
            scopes.unwrap_or_default(),
        ]
    };
    let sides = conflict
        .incumbents()
        .map(|party| side("incumbent", party))
        .chain([side("newcomer", conflict.newcomer())]);
    format!(
        "{}: {conflict}\n\n{}\n\ndecision chain:\n  {}\n\n{outcome}",
        conflict.id(),
        table(
            ["SIDE", "INSTRUCTION", "SENDER", "ACTION", "LEVEL", "SCOPE"],
            sides,
            ""
        ),
        joined(
            conflict
                .steps()
                .iter()
                .map(|step| one_line(&step.to_string())),
            "\n  "
        ),
    )
}
