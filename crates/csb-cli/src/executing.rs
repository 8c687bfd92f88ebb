//! The executor's side: admitting an instruction, and what follows.

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;
use csb::{Code, HostEvent, InstructionId, Level, Report, Verdict};
use serde_json::json;

use crate::context::{Context, require};
use crate::kind::Kind;
use crate::output::{joined, one_line, or_dash, table};
use crate::{Answer, input};

const MAX_OUTPUT_BYTES: usize = 64 << 20;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print the verdict on a request; exits with 0 only if it may run
    Admit {
        file: PathBuf,
        /// Vouch that it came from this peer, for legacy mode; never take the name from the message
        #[arg(long, value_name = "PEER")]
        from: Option<String>,
    },
    /// Print how an instruction stands now; exits with 0 only if it may still run
    Recheck { id: InstructionId },
    /// Recheck an instruction and record that it has begun; succeeds once
    Start { id: InstructionId },
    /// Record that an instruction completed or failed
    Finish {
        id: InstructionId,
        /// It failed, for this reason
        #[arg(long, value_name = "REASON")]
        failed: Option<String>,
        /// Bind this output, of up to 64 MiB, to the signed result, by its hash
        #[arg(long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Sign how an instruction stands here, for its sender to import
    Result { id: InstructionId },
    /// Sign this sender's record of an instruction, for its executor to import
    Receipt { id: InstructionId },
    /// List what has happened to instructions since their verdicts
    Events {
        /// First acknowledge these events, which are then not listed again
        #[arg(long, value_name = "ID", num_args = 1..)]
        ack: Vec<u64>,
    },
}

impl Command {
    pub(crate) fn run(self, context: &Context) -> Result<Answer> {
        match self {
            Self::Admit { file, from } => {
                let request = input::request(&file)?;
                let node = context.node()?;
                let verdict = from.map_or_else(
                    || node.admit(&request),
                    |peer| node.admit_from(peer.trim(), &request),
                );
                if verdict.code() == Some(Code::Malformed)
                    && let Some(kind) = str::from_utf8(&request).ok().and_then(Kind::of)
                    && kind != Kind::Request
                {
                    let hint = kind.misplaced(&input::name(&file), Kind::Request);
                    context.advise(one_line(&format!("csb: {hint}")));
                }
                return show_verdict(&verdict, context);
            }
            Self::Recheck { id } => return show_verdict(&context.node()?.recheck(id), context),
            Self::Start { id } => {
                let audit_id = context.node()?.start(id)?;
                context.show(
                    &json!({"audit_id": audit_id}),
                    format_args!("started {id} ({audit_id})"),
                )?;
            }
            Self::Finish { id, failed, output } => {
                let mut report = failed
                    .as_deref()
                    .map_or(Report::completed(), Report::failed);
                if let Some(path) = output {
                    let next_step = "Bind a file that holds its checksum instead.";
                    report = report.with_output(input::bulk(&path, MAX_OUTPUT_BYTES, next_step)?);
                }
                let node = context.node()?;
                let audit_id = node.finish(id, report)?;
                if let Some(stop) = node
                    .recheck(id)
                    .refusal()
                    .filter(|it| it.code() != Code::UsedUp)
                {
                    context.warn(format_args!(
                        "it had been stopped, and stays so: {}",
                        stop.reason()
                    ));
                }
                let outcome = if failed.is_some() {
                    "failed"
                } else {
                    "completed"
                };
                context.show(
                    &json!({"audit_id": audit_id}),
                    format_args!("recorded {id} as {outcome} ({audit_id})"),
                )?;
            }
            Self::Result { id } => {
                context.issue(&context.node()?.result(id)?, "import this at the sender")?
            }
            Self::Receipt { id } => {
                context.issue(&context.node()?.receipt(id)?, "import this at the executor")?
            }
            Self::Events { ack } => events(&ack, context)?,
        }
        Ok(Answer::Yes)
    }
}

fn show_verdict(verdict: &Verdict, context: &Context) -> Result<Answer> {
    let (admitted, may_run) = (verdict.admitted(), verdict.level() > Level::Inform);
    let instruction = admitted.and_then(|admitted| admitted.instruction());
    let facts = [
        ("reason", Some(verdict.reason())),
        ("next step", Some(verdict.next_step().into())),
        (
            "scope",
            admitted.map(|admitted| joined(admitted.scopes(), ", ")),
        ),
        (
            "asks to",
            instruction.map(|asked| format!("{} {}", asked.action(), asked.resource())),
        ),
        ("from", verdict.identity()),
        ("for", verdict.origin_identity()),
        ("chain", Some(joined(verdict.principals(), " > "))),
        (
            "sandbox",
            admitted
                .and_then(|admitted| admitted.sandbox())
                .map(|level| level.to_string()),
        ),
        (
            "live until",
            admitted.map(|admitted| admitted.expires_at().to_string()),
        ),
        (
            "instruction",
            verdict.instruction_id().map(|id| id.to_string()),
        ),
        ("conflict", verdict.conflict_id().map(String::from)),
        ("record", verdict.audit_id().map(|id| id.to_string())),
    ];
    let mut text = match verdict.code() {
        Some(code) => format!("refused: {code}"),
        None if may_run => format!("admitted: {}", verdict.level()),
        None if admitted.is_some() => "noted".into(),
        None => verdict.status().to_string(),
    };
    for (name, fact) in facts {
        if let Some(fact) = fact.filter(|fact| !fact.is_empty()) {
            write!(text, "\n  {name:<11}  {}", one_line(&fact))?;
        }
    }
    context.show(verdict, text)?;
    Ok(if may_run { Answer::Yes } else { Answer::No })
}

fn events(acknowledged: &[u64], context: &Context) -> Result<()> {
    let node = context.node()?;
    // All are checked first, so that one slip acknowledges none.
    for id in acknowledged {
        let (next, _) = node.events_after(Some(id.saturating_sub(1)), 1)?;
        require(
            next.first().is_some_and(|event| event.id() == *id),
            format_args!("no event {id} is waiting"),
            "See `csb events`.",
        )?;
    }
    for id in acknowledged {
        node.ack_event(*id)?;
    }
    let (events, next) = node.events_after(None, usize::MAX)?;
    if next.is_some() {
        context.warn(format_args!(
            "more events follow these {}; acknowledge some to see the next",
            events.len()
        ));
    }
    let row = |event: &HostEvent| {
        let flaw = || {
            event
                .design_flaw()
                .map(|flaw| format!("on {}", flaw.source().resource()))
        };
        [
            event.id().to_string(),
            event.at().to_string(),
            json!(event.kind()).as_str().unwrap_or_default().into(),
            or_dash(event.instruction_id()),
            or_dash(event.verdict().map(Verdict::to_string).or_else(flaw)),
        ]
    };
    context.show(
        &events,
        table(
            ["ID", "AT", "EVENT", "INSTRUCTION", "DETAIL"],
            events.iter().map(row),
            "no events",
        ),
    )
}
