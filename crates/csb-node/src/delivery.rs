//! Handing notices out: to pollers, and to the dispatcher (DEL-008).

use std::path::Path;

use csb_envelope::{Did, Timestamp};
use csb_push::{Channels, Config, Dispatcher, Draft, Held, NoticeId, Outbox};

use crate::config_file::LiveConfig;
use crate::home::{Home, NOTICES};
use crate::step::Step;
use crate::{Error, Node};

impl Home {
    /// The home's `notices.toml`. A mistake in it must not stop a revocation, so the node opens
    /// all the same, and [`Node::notice_problems`] tells of it.
    pub(crate) fn notices(&self) -> Config {
        let config = self.read_notices();
        if let Some(mistake) = config.mistake() {
            tracing::warn!(mistake, "{NOTICES} cannot be read, so no notice is sent");
        }
        config
    }

    fn read_notices(&self) -> Config {
        let parsed = match self.read_text(NOTICES) {
            Ok(text) => {
                (text.unwrap_or_default().parse::<Config>()).map_err(|error| error.to_string())
            }
            Err(Error::Home { problem, .. }) => Err(problem),
            Err(error) => Err(error.to_string()),
        };
        parsed.unwrap_or_else(Config::unreadable)
    }
}

impl LiveConfig {
    /// `notices.toml` as it is at this moment. A statement's peers come from this, since the file
    /// may have gained some after the node was opened.
    pub(crate) fn saved_notices(&self) -> Config {
        self.home()
            .map_or_else(|| self.notices.clone(), Home::read_notices)
    }

    /// The saved configuration, if `outbox` has statements for its peers.
    fn mended_notices(&self, outbox: &Outbox) -> Option<Config> {
        let is_worth_reading = outbox.deferred() > 0 || outbox.needs_readdressing(&self.notices);
        let saved = is_worth_reading.then(|| self.saved_notices());
        saved.filter(|saved| outbox.needs_readdressing(saved))
    }
}

impl Node {
    /// Sends notices in the background over the channels of `notices.toml`, with their secrets
    /// from the environment, until the result is dropped. It also keeps the node's timers running.
    pub fn dispatch(&self) -> Result<Dispatcher, Error> {
        let channels = self
            .config()
            .notices
            .channels(|name| std::env::var(name).ok());
        self.dispatch_over(channels.map_err(|error| self.notices_error(error))?)
    }

    /// Like [`dispatch`](Self::dispatch), over channels that the host has built.
    pub fn dispatch_over(&self, mut channels: Channels) -> Result<Dispatcher, Error> {
        channels.escalate_by(&Vec::from_iter(self.config().conflicts.escalation_hooks()));
        let stale = self.read(|state| state.settled_questions())?;
        if !stale.is_empty() {
            self.with_outbox(|outbox| stale.iter().for_each(|id| outbox.conflict_settled(id)))?;
        }
        Dispatcher::start(Outlet(self.clone()), channels).map_err(|error| self.notices_error(error))
    }

    fn notices_error(&self, problem: impl std::fmt::Display) -> Error {
        Error::home(
            &self
                .0
                .home
                .as_ref()
                .map_or(Path::new(""), Home::path)
                .join(NOTICES),
            problem,
        )
    }

    /// What keeps revocations and key statements from the peers, as one sentence for each cause:
    /// a mistake in `notices.toml`, a peer that has no channel, or a channel that fails.
    pub fn notice_problems(&self) -> Result<Vec<String>, Error> {
        let config = &self.config().notices;
        if let Some(mistake) = config.mistake() {
            let deferred = self.read(|state| state.outbox.deferred())?;
            return Ok(vec![format!(
                "{} No notice is sent until the file is mended, and {deferred} statement(s) wait for that",
                self.notices_error(mistake)
            )]);
        }
        self.with_outbox(|outbox| {
            let problems = outbox.backlogs().filter_map(|backlog| {
                let (peer, count) = (backlog.recipient, backlog.statements);
                let cause = match config.has_recipient(&peer) {
                    true => backlog.last_error?,
                    false => format!("it has no [[recipients]] entry in {NOTICES}"),
                };
                Some(format!(
                    "{count} statement(s) have not reached {peer}: {cause}"
                ))
            });
            problems.collect()
        })
    }

    /// Every notice that has not arrived, by recipient, then most urgent and oldest first.
    pub fn notices(&self) -> Result<Vec<Held>, Error> {
        self.with_outbox(|outbox| outbox.undelivered().collect())
    }

    /// The notices of one `recipient`, whom the host has authenticated. They stay until acknowledged.
    pub fn poll_notices(&self, recipient: &Did) -> Result<Vec<Held>, Error> {
        self.with_outbox(|outbox| outbox.poll(recipient).collect())
    }

    /// Takes `recipient`'s ack of a notice. Returns false if no such notice is held for them.
    pub fn ack_notice(&self, id: NoticeId, recipient: &Did) -> Result<bool, Error> {
        self.with_outbox(|outbox| outbox.ack(id, recipient))
    }

    /// Gives a fresh set of tries to a notice that is parked or waits for a retry, as after a
    /// channel is mended. Returns false if there is no such notice.
    pub fn retry_notice(&self, id: NoticeId) -> Result<bool, Error> {
        self.with_outbox(|outbox| outbox.retry(id))
    }

    /// Raises a HIGH notice for `recipient`, to try its channels.
    pub fn send_test_notice(&self, recipient: &Did, message: &str) -> Result<NoticeId, Error> {
        self.write(|step| {
            let notice = Draft::test(message, step.now)
                .to(recipient, self.config().notices.language_of(recipient));
            let id = notice.id();
            step.state.outbox.raise(notice, step.now);
            Ok(id)
        })
    }

    fn with_outbox<T>(&self, change: impl FnOnce(&mut Outbox) -> T) -> Result<T, Error> {
        csb_push::Store::write(&Outlet(self.clone()), |outbox, _| change(outbox))
    }
}

impl Step<'_> {
    /// Brings the outbox into line with a clock that has come back, or a file that was mended.
    fn update_outbox(&mut self) {
        self.state.outbox.handle_timeout(self.now);
        self.send_waiting_statements();
        self.drain();
    }

    /// Sends the statements that a mistake in `notices.toml` has kept from the peers.
    pub(crate) fn send_waiting_statements(&mut self) {
        let (node, outbox) = (self.node, &mut self.state.outbox);
        if let Some(mended) = node.config.mended_notices(outbox) {
            outbox.readdress(&node.did, &mended, self.now);
        }
        outbox.send_deferred(&node.did, &node.config.notices, self.now);
    }
}

/// The node as a dispatcher sees it.
pub(crate) struct Outlet(pub(crate) Node);

impl csb_push::Store for Outlet {
    type Error = Error;

    fn write<T>(&self, change: impl FnOnce(&mut Outbox, Timestamp) -> T) -> Result<T, Error> {
        self.0.write(|step| {
            step.update_outbox();
            Ok(change(&mut step.state.outbox, step.now))
        })
    }

    fn read<T>(&self, look: impl FnOnce(&Outbox, Timestamp) -> T) -> Result<T, Error> {
        // A conflict that leaves its cooldown raises a notice, so the node's timers count too.
        let now = self.0.now();
        if self.0.read(|state| state.next_due(now))? <= now {
            self.0.tick()?;
        }
        let config = &self.0.0.config;
        let is_behind = |outbox: &Outbox| {
            outbox.is_ahead_of(now)
                || outbox.can_send_deferred(&config.notices)
                || config.mended_notices(outbox).is_some()
        };
        if self.0.read(|state| is_behind(&state.outbox))? {
            self.write(|_, _| ())?;
        }
        self.0.read(|state| look(&state.outbox, self.0.now()))
    }
}
