//! Getting each statement to every peer, whatever the configuration was when it was made (§6.4).

use std::sync::Arc;

use csb_envelope::{Did, Language, Timestamp};

use super::change::Effect;
use super::held::{Held, Progress};
use super::{BATCH, Outbox};
use crate::wording::failures::{self, NO_ENTRY, NO_RECIPIENT};
use crate::{Config, Draft, Event, Notice};

/// The statements that one recipient has not applied.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    /// Whom they are for.
    pub recipient: Did,
    /// How many there are.
    pub statements: usize,
    /// The [last error](Held::last_error) among the oldest of them, which are tried first.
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
    /// Raises `draft`, which carries a statement, for each peer in `config` but its `signer` and
    /// the outbox's `owner`. If the configuration has a [mistake](Config::mistake), the peers are
    /// not known, and the statement waits for [`readdress`](Self::readdress).
    pub fn tell_peers(
        &mut self,
        draft: &Draft,
        signer: &Did,
        owner: &Did,
        config: &Config,
        now: Timestamp,
    ) {
        if config.mistake().is_some() {
            let notice = draft.to(signer, Language::default());
            return self.record(Effect::Defer(Arc::new(notice)));
        }
        self.raise_for_peers(draft, [signer, owner], config, now);
    }

    /// Each recipient for whom a notice that [must be applied](Notice::must_be_applied) is held.
    pub fn backlogs(&self) -> impl Iterator<Item = Backlog> {
        let queues = &self.tables.queues;
        (queues.statement_counts.iter()).map(|(recipient, statements)| Backlog {
            last_error: (queues.statements_for(&recipient).take(BATCH))
                .find_map(|held| held.progress.error),
            recipient,
            statements,
        })
    }

    /// How many statements wait because their peers are not known.
    pub fn deferred(&self) -> usize {
        self.tables.deferred.len()
    }

    /// Whether [`send_deferred`](Self::send_deferred) has work.
    pub fn can_send_deferred(&self, config: &Config) -> bool {
        !config.peers().is_empty() && self.deferred() > self.tables.deferred.sent.get()
    }

    /// Gives the deferred statements, once, to the peers of a `config` that may be older than they
    /// are. They stay deferred, since the mended configuration may list more peers.
    ///
    /// Each call sends one batch.
    pub fn send_deferred(&mut self, owner: &Did, config: &Config, now: Timestamp) {
        if self.can_send_deferred(config) {
            let sent = self.tables.deferred.sent.get();
            let unsent: Vec<_> = self.tables.deferred.after(sent).take(BATCH).collect();
            self.record(Effect::DeferredSent(sent + unsent.len()));
            self.raise_again(unsent, owner, config, now);
        }
    }

    /// Whether [`readdress`](Self::readdress) has work.
    pub fn needs_readdressing(&self, config: &Config) -> bool {
        // With no peers listed they stay, since the file may only have been moved aside.
        !config.peers().is_empty()
            && (self.deferred() > 0 || self.misaddressed(config).next().is_some())
    }

    /// Gives the peers in `config` the statements that an earlier configuration kept from them:
    /// those made while it had a mistake, and those that wait for someone who is not a peer, as
    /// after a slip in a DID. The latter stay for their first recipient too.
    ///
    /// Each is readdressed only once, so `config` must have been read after it was made.
    /// Each call readdresses one batch.
    pub fn readdress(&mut self, owner: &Did, config: &Config, now: Timestamp) {
        if !self.needs_readdressing(config) {
            return;
        }
        let mut notices = Vec::new();
        for held in self.misaddressed(config).take(BATCH).collect::<Vec<_>>() {
            let progress = Progress {
                redirected: true,
                ..held.progress
            };
            let id = held.notice.id();
            self.record(Effect::Progress { id, progress });
            notices.push(held.notice);
        }
        let deferred = self.tables.deferred.after(0).take(BATCH - notices.len());
        let deferred: Vec<_> = deferred.collect();
        if !deferred.is_empty() {
            self.record(Effect::ForgetOldestDeferred(deferred.len()));
        }
        notices.extend(deferred);
        self.raise_again(notices, owner, config, now);
    }

    fn raise_again(
        &mut self,
        notices: Vec<Arc<Notice>>,
        owner: &Did,
        config: &Config,
        now: Timestamp,
    ) {
        for notice in notices {
            if let Some(draft) = Draft::of_statement_in(&notice) {
                self.raise_for_peers(&draft, [notice.recipient(), owner], config, now);
            }
        }
    }

    fn misaddressed(&self, config: &Config) -> impl Iterator<Item = Held> {
        let queues = &self.tables.queues;
        (queues.recipients_of_unredirected())
            .filter(|recipient| !config.peers().contains(recipient))
            .flat_map(|recipient| queues.unredirected_for(&recipient))
    }

    fn raise_for_peers(
        &mut self,
        draft: &Draft,
        except: [&Did; 2],
        config: &Config,
        now: Timestamp,
    ) {
        for peer in config.peers().iter().filter(|peer| !except.contains(peer)) {
            let notice = self.word(draft, peer, config, now);
            let is_first_unsendable = !config.has_recipient(peer)
                && self.tables.queues.unredirected_for(peer).next().is_none();
            if self.raise(notice.clone(), now) && is_first_unsendable {
                let error = NO_RECIPIENT.into();
                self.events.push_back(Event::Stalled { notice, error });
            }
        }
    }
}
