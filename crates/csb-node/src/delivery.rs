//! Handing notices out: to pollers, and to the dispatcher (DEL-008).

use std::path::Path;

use csb_envelope::{Did, Timestamp};
use csb_push::{Channels, Dispatcher, Draft, Held, NoticeId, Outbox};

use crate::home::{Home, NOTICES};
use crate::{Error, Node};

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

    /// Every notice that has not arrived, by recipient, then most urgent and oldest first.
    pub fn notices(&self) -> Result<Vec<Held>, Error> {
        self.write(|step| Ok(step.state.outbox.undelivered().cloned().collect()))
    }

    /// The notices of one `recipient`, whom the host has authenticated. They stay until acknowledged.
    pub fn poll_notices(&self, recipient: &Did) -> Result<Vec<Held>, Error> {
        self.write(|step| Ok(step.state.outbox.poll(recipient).cloned().collect()))
    }

    /// Takes `recipient`'s ack of a notice. Returns false if no such notice is held for them.
    pub fn ack_notice(&self, id: NoticeId, recipient: &Did) -> Result<bool, Error> {
        self.write(|step| Ok(step.state.outbox.ack(id, recipient)))
    }

    /// Gives a parked notice a fresh set of tries, as after a channel is mended. Returns false if
    /// there is no such notice.
    pub fn retry_notice(&self, id: NoticeId) -> Result<bool, Error> {
        self.write(|step| Ok(step.state.outbox.retry(id)))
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
}

/// The node as a dispatcher sees it.
pub(crate) struct Outlet(pub(crate) Node);

impl csb_push::Store for Outlet {
    type Error = Error;

    fn write<T>(&self, change: impl FnOnce(&mut Outbox, Timestamp) -> T) -> Result<T, Error> {
        self.0
            .write(|step| Ok(change(&mut step.state.outbox, step.now)))
    }

    fn read<T>(&self, look: impl FnOnce(&Outbox, Timestamp) -> T) -> Result<T, Error> {
        // A conflict that leaves its cooldown raises a notice, so the node's timers count too.
        let now = self.0.now();
        if self.0.read(|state| state.next_due(now))? <= now {
            self.0.tick()?;
        }
        self.0.read(|state| look(&state.outbox, self.0.now()))
    }
}
