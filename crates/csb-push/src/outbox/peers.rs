//! Getting each statement to every peer, whatever the configuration was when it was made (§6.4).

use csb_envelope::{Did, Language, Timestamp};

use super::Outbox;
use super::change::Effect;
use super::held::Progress;
use crate::{Config, Draft, Event, Notice, NoticeId};

const NO_RECIPIENT: &str = "the peer has no [[recipients]] entry, so nothing is sent to it";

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
            return self.record(Effect::Defer(Box::new(notice)));
        }
        self.raise_for_peers(draft, [signer, owner], config, now);
    }

    /// How many statements wait because their peers are not known.
    pub fn deferred(&self) -> usize {
        self.tables.deferred.len()
    }

    /// Whether [`send_deferred`](Self::send_deferred) has work.
    pub fn can_send_deferred(&self, config: &Config) -> bool {
        !config.peers().is_empty() && self.tables.deferred_sent < self.deferred()
    }

    /// Gives the deferred statements, once, to the peers of a `config` that may be older than they
    /// are. They stay deferred, since the mended configuration may list more peers.
    pub fn send_deferred(&mut self, owner: &Did, config: &Config, now: Timestamp) {
        if self.can_send_deferred(config) {
            let unsent = self.tables.deferred.iter().skip(self.tables.deferred_sent);
            self.raise_again(unsent.cloned().collect(), owner, config, now);
            self.record(Effect::DeferredSent(self.deferred()));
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
    pub fn readdress(&mut self, owner: &Did, config: &Config, now: Timestamp) {
        if !self.needs_readdressing(config) {
            return;
        }
        let mut notices = Vec::new();
        for id in self.misaddressed(config).collect::<Vec<_>>() {
            if let Some(held) = self.held(id) {
                notices.push(held.notice.clone());
                let progress = Progress {
                    redirected: true,
                    ..held.progress.clone()
                };
                self.record(Effect::Progress { id, progress });
            }
        }
        notices.extend(self.tables.deferred.iter().cloned());
        self.record(Effect::ForgetDeferred);
        self.raise_again(notices, owner, config, now);
    }

    fn raise_again(&mut self, notices: Vec<Notice>, owner: &Did, config: &Config, now: Timestamp) {
        for notice in notices {
            if let Some(draft) = Draft::of_statement_in(&notice) {
                self.raise_for_peers(&draft, [notice.recipient(), owner], config, now);
            }
        }
    }

    fn misaddressed(&self, config: &Config) -> impl Iterator<Item = NoticeId> {
        let peers = config.peers();
        let queues = self.tables.queues.iter();
        queues
            .filter(|(recipient, _)| !peers.contains(recipient))
            .flat_map(|(_, queue)| queue.statements.iter().map(|(_, id)| *id))
    }

    fn raise_for_peers(
        &mut self,
        draft: &Draft,
        except: [&Did; 2],
        config: &Config,
        now: Timestamp,
    ) {
        for peer in config.peers().iter().filter(|peer| !except.contains(peer)) {
            let notice = draft.to(peer, config.language_of(peer));
            let queue = self.tables.queues.get(peer);
            let is_first = queue.is_none_or(|queue| queue.statements.is_empty());
            if self.raise(notice.clone(), now) && is_first && !config.has_recipient(peer) {
                let error = NO_RECIPIENT.into();
                self.events.push_back(Event::Stalled { notice, error });
            }
        }
    }
}
