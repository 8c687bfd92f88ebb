//! `csb audit`

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Subcommand;

use csb::mem::{self, AuditId, Bundle, EventKind, Step, TrustedKeys};
use csb::store::{self, Audit, Checks, Query};
use csb::{DidDocument, Node, Refusal, Token};
use serde_json::json;

use crate::context::Context;
use crate::kind::Kind;
use crate::memory::options::{Filter, Named, Paging, Reading, absent};
use crate::memory::progress::Bar;
use crate::memory::words::Words;
use crate::memory::{evidence, refuse_invalid, tables};
use crate::output::joined;
use crate::{Answer, input};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Check that no record was edited, removed or reordered, and that the views agree; exits with 0 or 1
    Verify {
        /// Also check that the ledger has only grown since this checkpoint; may be repeated
        #[arg(long, value_name = "FILE")]
        checkpoint: Vec<PathBuf>,
        /// Make the views again to compare them, in place of checking their sealed checksum
        #[arg(long)]
        deep: bool,
    },
    /// Sign the ledger's size and root, to keep somewhere else
    Checkpoint,
    /// List ledger records, newest first, refusals and housekeeping included
    Log {
        /// Only this kind of record, such as refused or key
        #[arg(long)]
        kind: Option<EventKind>,
        #[command(flatten)]
        reading: Reading,
        #[command(flatten)]
        filter: Box<Filter>,
        #[command(flatten)]
        paging: Paging,
    },
    /// Show one record, and who authorised it
    Show {
        /// A verdict's audit id, such as log_42
        id: AuditId,
        #[command(flatten)]
        reading: Reading,
    },
    /// Show all that happened under one delegation, oldest first
    Trail(Trail),
    /// Show one delegation's conflicts
    Conflicts(Trail),
    /// Print one delegation's evidence as a bundle, which is not encrypted
    Export {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        reading: Reading,
    },
    /// Verify a bundle, with no home and no network; exits with 0 or 1
    Check {
        /// The bundle
        file: PathBuf,
        /// A DID document to believe: the node's, and each signer's and approver's, or its Origin's
        #[arg(long, value_name = "FILE", required = true, num_args = 1..)]
        key: Vec<PathBuf>,
    },
    /// Copy the home, private keys included, to a new directory while it is in use
    Backup { directory: PathBuf },
    /// Put the ledger back as a backup found it; whatever has ended since then stays ended
    Restore {
        directory: PathBuf,
        /// Go ahead even if the home's store is missing or unreadable, so that revoked grants may come back
        #[arg(long)]
        force: bool,
    },
    /// Put a store that was rolled back in service again; import recent revocations first
    AcceptRollback,
}

#[derive(clap::Args)]
pub(crate) struct Trail {
    #[command(flatten)]
    named: Named,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    paging: Paging,
}

impl Command {
    pub(crate) fn run(self, context: &Context) -> Result<Answer> {
        self.answer(context).map_err(refuse_invalid)
    }

    fn answer(self, context: &Context) -> Result<Answer> {
        let bar = Bar::new();
        match self {
            Self::Verify { checkpoint, deep } => return verify(context, &checkpoint, deep, &bar),
            Self::Check { file, key } => return check(context, &file, &key),
            Self::Checkpoint => {
                let checkpoint = context.node()?.checkpoint()?;
                let size = checkpoint.head().size();
                context.issue(checkpoint.token(), format_args!("It covers {size} records. Keep it away from this home, for `csb audit verify --checkpoint`."))
            }
            Self::Log {
                kind,
                reading,
                filter,
                paging,
            } => {
                let node = context.node()?;
                let query = kind
                    .into_iter()
                    .fold(paging.apply(filter.query(&node)?), Query::kind);
                let recall = reading.recall(&node, &bar)?;
                let (page, words) = (recall.steps(&query)?, Words::of(&recall));
                if page.items.is_empty() {
                    filter.explain_nothing(context, words);
                }
                tables::show_page(context, &page, tables::steps(&page.items, words), words)
            }
            Self::Show { id, reading } => {
                let step = reading.recall(&context.node()?, &bar)?.step(id)?;
                let step = step.ok_or_else(|| absent(format_args!("record {id}")))?;
                context.show(&step, describe(&step))
            }
            Self::Trail(trail) => trail.show(context, Query::new(), &bar),
            Self::Conflicts(trail) => {
                trail.show(context, Query::new().kind(EventKind::Conflict), &bar)
            }
            Self::Export { named, reading } => {
                let node = context.node()?;
                let found = named.find(&node, &reading.recall(&node, &bar)?)?;
                let bundle = node.export(&reading.reader(&node)?, &found.reference())?;
                let bundle = bundle
                    .ok_or_else(|| absent(format_args!("delegation {}", found.reference())))?;
                if found.seal.is_private() {
                    context.warn("the delegation is private, and its bundle is not encrypted");
                }
                context.show(&bundle, &bundle)
            }
            Self::Backup { directory } => {
                let head = context.node()?.backup(&directory)?;
                let text = format!(
                    "copied {} records and the private keys to {}",
                    head.size(),
                    directory.display()
                );
                context.show(&json!({"records": head.size(), "root": head.root()}), text)
            }
            Self::Restore { directory, force } => restore(context, &directory, force),
            Self::AcceptRollback => {
                let accepted = context.node()?.accept_rollback()?;
                let text = if accepted {
                    context.warn("whatever ended in the lost commits has come back, unless you ended it again: revoked grants and keys, blocks and spent uses");
                    "the store is in service again, as it is"
                } else {
                    "the store was not rolled back, so nothing was changed"
                };
                context.show(&json!({"accepted": accepted}), text)
            }
        }?;
        Ok(Answer::Yes)
    }
}

impl Trail {
    fn show(&self, context: &Context, query: Query, bar: &Bar) -> Result<()> {
        let node = context.node()?;
        let recall = self.reading.recall(&node, bar)?;
        let page = recall.trail(
            &self.named.find(&node, &recall)?.reference(),
            self.paging.apply(query),
        )?;
        let words = Words::of(&recall);
        tables::show_page(context, &page, tables::steps(&page.items, words), words)
    }
}

fn restore(context: &Context, backup: &Path, force: bool) -> Result<()> {
    let (_, restored) = if force {
        Node::builder().force_restore(backup, context.home()?)?
    } else {
        Node::builder().restore(backup, context.home()?)?
    };
    for warning in &restored.warnings {
        context.warn(warning);
    }
    let kept = restored.replaced.iter();
    let kept = kept.map(|path| format!("; the old store is kept as {}", path.display()));
    let (size, later, kept) = (restored.head.size(), restored.reapplied, joined(kept, ""));
    let text = format!("restored {size} records, and kept {later} later signed statements{kept}");
    context.show(&restored, text)
}

fn describe(step: &Step) -> String {
    let event = &step.event;
    let text = |name| event.text(name).unwrap_or_default().to_owned();
    tables::facts([
        ("what", step.content.clone()),
        ("time", tables::time(step.timestamp)),
        ("by", joined(&event.actor, "")),
        ("authority", joined(&event.chain, " > ")),
        ("from", text("identity")),
        ("for", text("origin_identity")),
        ("delegation", joined(event.delegations.last(), "")),
        ("instruction", joined(event.instruction_id, "")),
        ("caused by", joined(event.caused_by(), "")),
        ("reason", text("reason")),
        ("conflict", text("summary")),
        ("follows", joined(step.previous, "")),
    ])
}

fn verify(context: &Context, checkpoints: &[PathBuf], deep: bool, bar: &Bar) -> Result<Answer> {
    let tokens = checkpoints
        .iter()
        .map(|path| token(path))
        .collect::<Result<Vec<Token>>>()?;
    let audit = |node: Node| -> Result<Audit, csb::Error> {
        let mut checks = if deep {
            Checks::new().deep()
        } else {
            Checks::new()
        };
        for token in &tokens {
            checks = checks.since(node.read_checkpoint(token)?.head());
        }
        Ok(node.ledger().with_progress(bar.callback()).audit(&checks)?)
    };
    let (fault, advice) = match Node::open(context.home()?).and_then(audit) {
        Ok(Audit {
            head,
            erased,
            delegations,
            indexed,
            ..
        }) => {
            let value = json!({
                "ok": true, "records": head.size(), "root": head.root(), "delegations": delegations,
                "erased": erased, "indexed": indexed, "checkpoints": tokens.len(),
            });
            let erased = if erased > 0 {
                format!(" ({erased} erased by retention)")
            } else {
                String::new()
            };
            let since = if tokens.is_empty() {
                ""
            } else {
                ", and it has only grown since each checkpoint"
            };
            context.show(
                &value,
                format_args!(
                    "intact: {} records{erased}, root {}{since}",
                    head.size(),
                    head.root()
                ),
            )?;
            return Ok(Answer::Yes);
        }
        Err(csb::Error::Store(fault @ store::Error::ViewDamaged(_))) => {
            (fault, " with `csb memory rebuild`")
        }
        Err(csb::Error::Store(fault @ store::Error::Damaged(_))) => {
            (fault, " with `csb audit restore`")
        }
        Err(csb::Error::Store(
            fault @ (store::Error::WrongKey | store::Error::RolledBack | store::Error::Memory(_)),
        )) => (fault, ""),
        Err(error) => return Err(error.into()),
    };
    let reason = format!("{fault}{advice}");
    context.show(&json!({"ok": false, "reason": reason}), &reason)?;
    Ok(Answer::No)
}

fn token(path: &Path) -> Result<Token> {
    let parsed = csb::sig::pasted::token(&input::text(path)?);
    Ok(parsed.map_err(|refusal: Refusal| refusal.within(input::name(path)))?)
}

fn check(context: &Context, file: &Path, documents: &[PathBuf]) -> Result<Answer> {
    let mut keys = TrustedKeys::new();
    for path in documents {
        keys = keys.with_document(&input::read(
            path,
            Kind::Document,
            str::parse::<DidDocument>,
        )?);
    }
    let bytes = input::bulk(file, Bundle::MAX_BYTES, "Check that it is the right file.")?;
    match csb::sig::pasted::content(&encoding_rs::UTF_8.decode(&bytes).0)
        .parse()
        .and_then(|bundle: Bundle| bundle.verify(&keys))
    {
        Ok(evidence) => {
            let mut shown = evidence.instructions.iter();
            let ok = !shown.any(|it| it.ran_unadmitted.is_some() && !it.quorums.is_empty());
            context.show(
                &json!({"ok": ok, "evidence": evidence}),
                evidence::summarise(&evidence),
            )?;
            Ok(if ok { Answer::Yes } else { Answer::No })
        }
        Err(fault @ (mem::Error::Damaged { .. } | mem::Error::Unproven(_))) => {
            context.show(
                &json!({"ok": false, "reason": fault.to_string()}),
                format_args!("rejected: {fault}"),
            )?;
            Ok(Answer::No)
        }
        Err(error) => Err(error.into()),
    }
}
