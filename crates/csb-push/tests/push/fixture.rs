//! Principals, notices and a clock that tests move.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use csb_envelope::{DelegationRef, Did, Language, Timestamp};
use csb_push::{
    Channels, Config, Draft, DropRule, Event, Failure, MemoryStore, Notice, NoticeId, Outbox,
    Priority, Receipt, Store,
};

pub(crate) const T0: Timestamp = Timestamp::from_secs(1_800_000_000);
pub(crate) const MS: Duration = Duration::from_millis(1);
pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const MINUTE: Duration = Duration::from_secs(60);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

pub(crate) fn agent(name: &str) -> Did {
    format!("did:csb:home:agent:{name}").parse().unwrap()
}

pub(crate) fn ann() -> Did {
    agent("ann")
}

pub(crate) fn notice(to: &Did, priority: Priority, text: impl ToString) -> Notice {
    let draft = Draft::test(&text.to_string(), T0).with_priority(priority);
    draft.to(to, Language::English)
}

pub(crate) fn high(text: impl ToString) -> Notice {
    notice(&ann(), Priority::High, text)
}

pub(crate) fn revocation() -> Draft {
    Draft::revocation(
        &DelegationRef::new(agent("bob"), "del_1"),
        "a.signed.statement",
    )
}

pub(crate) fn events(outbox: &mut Outbox) -> Vec<Event> {
    std::iter::from_fn(|| outbox.poll_event()).collect()
}

pub(crate) fn drops(outbox: &mut Outbox) -> Vec<(NoticeId, DropRule)> {
    let dropped = |event| match event {
        Event::Dropped { notice, rule, .. } => Some((notice.id(), rule)),
        _ => None,
    };
    events(outbox).into_iter().filter_map(dropped).collect()
}

/// The channels of `toml`, with `env` as the whole environment.
pub(crate) fn channels(toml: &str, env: &[(&str, &str)]) -> Channels {
    toml.parse::<Config>()
        .unwrap()
        .channels(lookup(env))
        .unwrap()
}

pub(crate) fn lookup(env: &[(&str, &str)]) -> impl Fn(&str) -> Option<String> {
    |name| {
        env.iter()
            .find(|(key, _)| *key == name)
            .map(|(_, value)| value.to_string())
    }
}

/// One try of `notice` on its recipient's first channel.
pub(crate) fn try_once(
    channels: &Channels,
    notice: Notice,
    now: Timestamp,
) -> Result<Receipt, Failure> {
    let mut outbox = Outbox::default();
    outbox.raise(notice, now);
    channels.send(&outbox.claim(channels.routes(), now)[0])
}

/// Waits for another thread. The limit only ends a test that has already failed.
#[track_caller]
pub(crate) fn eventually(mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < MINUTE, "it never happened");
        std::thread::sleep(5 * MS);
    }
}

#[derive(Clone)]
pub(crate) struct Clock(Arc<AtomicU64>);

impl Clock {
    pub(crate) fn new() -> Self {
        Self(Arc::new(T0.as_millis().into()))
    }

    pub(crate) fn now(&self) -> Timestamp {
        Timestamp::from_millis(self.0.load(Ordering::SeqCst))
    }

    pub(crate) fn advance_to(&self, time: Timestamp) {
        self.0.fetch_max(time.as_millis(), Ordering::SeqCst);
    }
}

/// A store whose clock stands still, and its events.
pub(crate) struct Home {
    pub(crate) store: MemoryStore,
    pub(crate) clock: Clock,
    pub(crate) events: Arc<Mutex<Vec<Event>>>,
}

impl Home {
    pub(crate) fn new() -> Self {
        let (clock, events) = (Clock::new(), Arc::new(Mutex::new(Vec::new())));
        let (time, log) = (clock.clone(), events.clone());
        let store = MemoryStore::default()
            .with_clock(move || time.now())
            .on_event(move |event| log.lock().unwrap().push(event));
        Self {
            store,
            clock,
            events,
        }
    }

    pub(crate) fn look<T>(&self, look: impl FnOnce(&Outbox) -> T) -> T {
        self.store.read(|outbox, _| look(outbox)).unwrap()
    }

    pub(crate) fn held(&self) -> usize {
        self.look(|outbox| outbox.undelivered().count())
    }
}
