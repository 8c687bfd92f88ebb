//! The signed statements that peers have yet to apply (§6.4).

use csb_envelope::{Did, Language, Timestamp};

use super::{BATCH, Outbox};
use crate::wording::failures::{self, NO_ENTRY, NO_RECIPIENT};
use crate::{Config, Draft, Event};

/// The statements that one recipient has not applied.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    /// Whom they are for.
    pub recipient: Did,
    /// How many there are.
    pub statements: usize,
    /// The [last error](crate::Held::last_error) among the oldest of them, which are tried first.
    pub last_error: Option<String>,
}

impl Backlog {
    /// A sentence on what keeps the statements from their peer: it has no entry in `config`, or its
    /// channel fails. `None` if they are only on their way.
    pub fn problem(&self, config: &Config, language: Language) -> Option<String> {
        let cause = match config.has_recipient(&self.recipient) {
            true => self.last_error.as_deref()?,
            false => NO_ENTRY,
        };
        // The peer goes by its DID, since the mistake may be a slip in that.
        let (peer, count) = (&self.recipient, self.statements);
        let cause = failures::in_language(cause, language);
        Some(match language {
            Language::Chinese => format!("{count} 份声明尚未送达 {peer}：{cause}"),
            _ => format!("{count} statement(s) have not reached {peer}: {cause}"),
        })
    }
}

impl Outbox {
    /// Like [`tell`](Self::tell), for a `draft` that carries a statement. The first one that waits
    /// for a `peer` with no entry in `config` also raises [`Event::Stalled`].
    pub fn tell_peer(&mut self, draft: &Draft, peer: &Did, config: &Config, now: Timestamp) {
        let notice = self.word(draft, peer, config, now);
        let is_first_unsendable =
            !config.has_recipient(peer) && self.tables.queues.statements_for(peer).next().is_none();
        if self.raise(notice.clone(), now) && is_first_unsendable {
            let error = NO_RECIPIENT.into();
            self.events.push_back(Event::Stalled { notice, error });
        }
    }

    /// Each recipient for whom a notice that [must be applied](crate::Notice::must_be_applied) is held.
    pub fn backlogs(&self) -> impl Iterator<Item = Backlog> {
        let queues = &self.tables.queues;
        (queues.statement_counts.iter()).map(|(recipient, statements)| Backlog {
            last_error: (queues.statements_for(&recipient).take(BATCH))
                .find_map(|held| held.progress.error),
            recipient,
            statements,
        })
    }
}
