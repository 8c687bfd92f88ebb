//! Handing notices out: to pollers, to subscribers and to the dispatcher (DEL-008).

use std::borrow::Cow;
use std::path::Path;

use csb_envelope::{Did, Quoted, Timestamp};
use csb_push::{Channels, Cursor, Dispatcher, Draft, Held, NoticeId, Outbox, Session, Store as _};

use crate::config::Config;
use crate::engine::state::State;
use crate::error::Error;
use crate::home::{Home, NOTICES};
use crate::node::Node;
use crate::node::follower::background::Syncing;

impl Node {
    /// Sends notices in the background over the channels of `notices.toml`, with their secrets
    /// from the environment, until the result is dropped. It also keeps the node's timers running,
    /// and keeps it [in sync](crate::registry::Follower::keep_in_sync) with its registry.
    pub fn dispatch(&self) -> Result<Dispatcher, Error> {
        self.dispatch_over(self.configured_channels()?)
    }

    /// Like [`dispatch`](Self::dispatch), for one `recipient`. Dropping it waits for nobody else.
    pub fn dispatch_to(&self, recipient: &Did) -> Result<Dispatcher, Error> {
        let mut channels = self.configured_channels()?;
        channels.keep_only(recipient);
        self.dispatch_over(channels)
    }

    fn configured_channels(&self) -> Result<Channels, Error> {
        let channels = (self.config().notices).channels(|name| std::env::var(name).ok());
        channels.map_err(|error| self.notices_error(error))
    }

    /// Like [`dispatch`](Self::dispatch), over channels that the host has built.
    pub fn dispatch_over(&self, mut channels: Channels) -> Result<Dispatcher, Error> {
        channels.escalate_by(&Vec::from_iter(self.config().conflicts.escalation_hooks()));
        if !self.config().notices.peers().is_empty() {
            self.statements().recall()?;
        }
        let stale = self.read(|state| state.settled_questions())?;
        if !stale.is_empty() {
            self.with_outbox(|outbox| stale.iter().for_each(|id| outbox.conflict_settled(id)))?;
        }
        let outlet = Outlet {
            _syncing: Some(self.follower().keep_in_sync()?),
            ..Outlet::of(self)
        };
        Dispatcher::start(outlet, channels).map_err(|error| self.notices_error(error))
    }

    /// Makes due at once what is held up and can go over `channels`, as a dispatcher does soon after its start.
    pub fn resume_notices(&self, channels: &Channels) -> Result<(), Error> {
        self.with_outbox(|outbox| outbox.resume(channels.routes()))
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

    /// What keeps notices from going as the settings say, as one sentence for each cause: a mistake
    /// in `notices.toml`, a peer that has no channel, a channel that fails, or an unknown `escalation_hook`.
    pub fn notice_problems(&self) -> Result<Vec<String>, Error> {
        let config = &self.config().notices;
        if let Some(mistake) = config.mistake() {
            return Ok(vec![format!(
                "{} No notice is sent until the file is mended. The peers that it then lists get every statement",
                self.notices_error(mistake)
            )]);
        }
        let language = config.language_of(self.did());
        self.read_outbox(|outbox| {
            let backlogs = outbox.backlogs();
            let problems = backlogs.filter_map(|backlog| backlog.problem(config, language));
            problems.chain(unknown_hooks(self.config())).collect()
        })
    }

    /// Every notice that has not arrived, by recipient, then most urgent and oldest first.
    pub fn notices(&self) -> Result<Vec<Held>, Error> {
        Ok(self.notices_after(None, None, usize::MAX)?.0)
    }

    /// The notices of one `recipient`, whom the host has authenticated. They stay until acknowledged.
    pub fn poll_notices(&self, recipient: &Did) -> Result<Vec<Held>, Error> {
        Ok(self.notices_after(Some(recipient), None, usize::MAX)?.0)
    }

    /// A page of up to `limit` notices, of one `recipient` or of all, and the cursor to pass as
    /// `after` if more follow.
    pub fn notices_after(
        &self,
        recipient: Option<&Did>,
        after: Option<&Cursor>,
        limit: usize,
    ) -> Result<(Vec<Held>, Option<Cursor>), Error> {
        self.read_outbox(|outbox| outbox.page(recipient, after, limit, self.now()))
    }

    /// The notice `id`, if it has not arrived.
    pub fn notice(&self, id: NoticeId) -> Result<Option<Held>, Error> {
        self.read_outbox(|outbox| Some(outbox.as_of(outbox.held(id)?, self.now())))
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
        self.write(|engine| {
            let draft = Draft::test(message, engine.now);
            engine.raise(&draft, [recipient]);
            Ok(draft.id_for(recipient))
        })
    }

    fn with_outbox<T>(&self, change: impl FnOnce(&mut Outbox) -> T) -> Result<T, Error> {
        csb_push::Store::write(&Outlet::of(self), |outbox, _| change(outbox))
    }

    /// For a host that serves WebSocket subscribers itself: the text frames to send now on `session`.
    ///
    /// Open the session with the [`subscribers`](Channels::subscribers) of the channels that are
    /// [dispatched over](Self::dispatch_over), and call this a few times a second. A notice comes
    /// again until its ack: see [`Session::poll`].
    pub fn poll_session(&self, session: &mut Session) -> Result<Vec<String>, Error> {
        Outlet::of(self).read(|outbox, now| session.poll(outbox, now))
    }

    /// Takes a text frame from the subscriber of `session`, and gives the frame to send back. It
    /// acknowledges only that subscriber's own notices: see [`Session::receive`].
    pub fn answer_session(&self, session: &mut Session, frame: &str) -> Result<String, Error> {
        session.receive(&Outlet::of(self), frame)
    }

    /// Reads the outbox, once it is in line with the clock and with the log of statements.
    fn read_outbox<T>(&self, look: impl FnOnce(&Outbox) -> T) -> Result<T, Error> {
        // A conflict that leaves its cooldown raises a notice, so the node's timers count too.
        self.catch_up()?;
        let is_behind = |state: &State| {
            state.outbox.is_ahead_of(self.now()) || state.lacks_trust_reminders(self.now())
        };
        if self.read(is_behind)? {
            self.with_outbox(|_| ())?;
        }
        while self.read(|state| state.has_unqueued_for_peers(&self.notices_in_force(state)))? {
            self.with_outbox(|_| ())?;
        }
        self.read(|state| look(&state.outbox))
    }

    /// The settings for notices. If they had a mistake when the node was opened, the file may have been mended.
    fn notices_in_force(&self, state: &State) -> Cow<'_, csb_push::Config> {
        let opened = &self.config().notices;
        match opened.mistake().is_some() && state.log.head().size() > 0 {
            true => Cow::Owned(self.0.config.saved_notices()),
            false => Cow::Borrowed(opened),
        }
    }
}

/// The node as a dispatcher sees it.
struct Outlet {
    node: Node,
    _syncing: Option<Syncing>,
}

impl Outlet {
    fn of(node: &Node) -> Self {
        Self {
            node: node.clone(),
            _syncing: None,
        }
    }
}

impl csb_push::Store for Outlet {
    type Error = Error;

    fn write<T>(&self, change: impl FnOnce(&mut Outbox, Timestamp) -> T) -> Result<T, Error> {
        self.node.write(|engine| {
            engine.update_outbox(&self.node.notices_in_force(engine.state));
            if engine.state.lacks_trust_reminders(engine.now) {
                engine.remind_of_trust();
            }
            Ok(change(&mut engine.state.outbox, engine.now))
        })
    }

    fn read<T>(&self, look: impl FnOnce(&Outbox, Timestamp) -> T) -> Result<T, Error> {
        let node = &self.node;
        // A dispatcher stands in for a host that calls `tick`.
        _ = node.0.config.refresh();
        node.erase_from_time_to_time()?;
        node.read_outbox(|outbox| look(outbox, node.now()))
    }
}

/// A host of csb-conflict may have hooks of its own, so the policy takes any name.
fn unknown_hooks(config: &Config) -> impl Iterator<Item = String> {
    let hooks = config.conflicts.escalation_hooks();
    let unknown = hooks.filter(|hook| !matches!(*hook, "feishu" | "wecom" | "email"));
    unknown.map(|hook| {
        let hook = Quoted::new(hook);
        format!("`escalation_hook` names {hook}, which has no effect; name feishu, wecom or email, and list other channels in {NOTICES}")
    })
}
