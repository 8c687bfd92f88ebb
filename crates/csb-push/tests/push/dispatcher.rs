//! The dispatcher's threads, with channels of the host's own.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};

use csb_envelope::{Did, Timestamp};
use csb_push::{
    Channel, ChannelTerms, Channels, Delivery, Dispatcher, Failure, MemoryStore, NoticeId, Outbox,
    Priority, Receipt, Store,
};

use crate::fixture::*;

/// Records each try, and holds it while `stuck`.
#[derive(Clone, Default)]
struct Probe {
    tries: Arc<Mutex<Vec<NoticeId>>>,
    stuck: Arc<AtomicBool>,
}

impl Probe {
    fn stuck() -> Self {
        Self {
            stuck: Arc::new(true.into()),
            ..Self::default()
        }
    }

    fn count(&self) -> usize {
        self.tries.lock().unwrap().len()
    }
}

impl Channel for Probe {
    fn terms(&self) -> ChannelTerms {
        ChannelTerms::real_time()
    }

    fn send(&self, delivery: &Delivery) -> Result<Receipt, Failure> {
        self.tries.lock().unwrap().push(delivery.notices()[0].id());
        eventually(|| !self.stuck.load(SeqCst));
        Ok(Receipt::Acknowledged)
    }
}

fn with(mut channels: Channels, recipient: &str, name: &str, channel: impl Channel) -> Channels {
    channels.add(name, channel);
    assert!(channels.route(&agent(recipient), name));
    channels
}

fn only(probe: &Probe) -> Channels {
    with(Channels::new(), "ann", "probe", probe.clone())
}

/// A store that counts its calls, and can be taken down.
#[derive(Default)]
struct Flaky {
    inner: MemoryStore,
    down: AtomicBool,
    reads: AtomicUsize,
    writes: AtomicUsize,
}

impl Store for Flaky {
    type Error = &'static str;

    fn write<T>(
        &self,
        change: impl FnOnce(&mut Outbox, Timestamp) -> T,
    ) -> Result<T, &'static str> {
        self.writes.fetch_add(1, SeqCst);
        if self.down.load(SeqCst) {
            Err("down")
        } else {
            Ok(self.inner.write(change).unwrap())
        }
    }

    fn read<T>(&self, look: impl FnOnce(&Outbox, Timestamp) -> T) -> Result<T, &'static str> {
        self.reads.fetch_add(1, SeqCst);
        Ok(self.inner.read(look).unwrap())
    }
}

#[test]
fn a_stuck_recipient_delays_nobody_and_holds_few_threads() {
    let (home, slow, quick) = (Home::new(), Probe::stuck(), Probe::default());
    let _dispatcher = Dispatcher::start(
        home.store.clone(),
        with(only(&slow), "bob", "quick", quick.clone()),
    )
    .unwrap();
    for n in 0..50 {
        home.store.raise(high(n));
    }
    eventually(|| slow.count() == 8);
    home.store.raise(notice(&agent("bob"), Priority::High, 0));
    eventually(|| quick.count() == 1 && home.held() == 50);
    assert_eq!(slow.count(), 8);
    slow.stuck.store(false, SeqCst);
    eventually(|| home.held() == 0);
}

/// Holds each try until the round changes, and then fails it.
#[derive(Clone, Default)]
struct Hanging(Arc<(Mutex<Hangs>, Condvar)>);

#[derive(Default)]
struct Hangs {
    round: usize,
    /// The recipient of each try of this round.
    tried: Vec<Did>,
}

impl Hanging {
    fn tried(&self) -> Vec<Did> {
        self.0.0.lock().unwrap().tried.clone()
    }

    fn time_out(&self, next_round: usize) {
        *self.0.0.lock().unwrap() = Hangs {
            round: next_round,
            tried: Vec::new(),
        };
        self.0.1.notify_all();
    }
}

impl Channel for Hanging {
    fn terms(&self) -> ChannelTerms {
        ChannelTerms::batch()
    }

    fn send(&self, delivery: &Delivery) -> Result<Receipt, Failure> {
        let mut hangs = self.0.0.lock().unwrap();
        let round = hangs.round;
        hangs.tried.push(delivery.recipient().clone());
        drop((self.0.1).wait_while(hangs, |hangs| hangs.round == round && round != usize::MAX));
        Err(Failure::retryable("no reply in time"))
    }
}

/// `count` recipients that hang, with 20 notices each, and Zoe, who answers and comes last.
fn start_hanging(home: &Home, count: usize) -> (Dispatcher, Hanging, Probe) {
    let (hanging, healthy) = (Hanging::default(), Probe::default());
    let mut channels = with(Channels::new(), "zoe", "healthy", healthy.clone());
    for name in (0..count).map(|n| format!("hung{n}")) {
        channels = with(channels, &name, &name, hanging.clone());
        for n in 0..20 {
            home.store.raise(notice(&agent(&name), Priority::High, n));
        }
    }
    let dispatcher = Dispatcher::start(home.store.clone(), channels).unwrap();
    (dispatcher, hanging, healthy)
}

#[test]
fn a_hundred_hung_recipients_delay_nobody_and_take_turns_on_few_threads() {
    let home = Home::new();
    let (_dispatcher, hanging, healthy) = start_hanging(&home, 100);
    let recipients = || BTreeSet::from_iter(hanging.tried());
    // Zoe's notice arrives while every try of the round still hangs. Returns how many those are.
    let end_round = |round| {
        home.store
            .raise(notice(&agent("zoe"), Priority::High, round));
        eventually(|| healthy.count() == round && home.held() == 2000);
        let threads = hanging.tried().len();
        home.clock.advance_to(home.clock.now() + 2 * SECOND);
        hanging.time_out(round);
        threads
    };
    eventually(|| hanging.tried().len() >= 132);
    assert_eq!(end_round(1), 132);
    eventually(|| recipients().len() == 100);
    assert!(end_round(2) <= 132);

    let mut have_had_a_turn = BTreeSet::new();
    for round in 3..20 {
        eventually(|| hanging.tried().len() >= 32);
        have_had_a_turn.extend(recipients());
        assert_eq!(end_round(round), 32);
        if have_had_a_turn.len() == 100 {
            break;
        }
    }
    hanging.time_out(usize::MAX);
    assert_eq!(have_had_a_turn.len(), 100);
}

#[test]
fn threads_are_kept_for_a_recipient_that_has_answered() {
    let (home, hanging, healthy) = (Home::new(), Hanging::default(), Probe::default());
    let names = || (0..300).map(|n| format!("hung{n}"));
    let channels = names().fold(only(&healthy), |channels, name| {
        with(channels, &name, &name, hanging.clone())
    });
    let _dispatcher = Dispatcher::start(home.store.clone(), channels).unwrap();
    home.store.raise(high(1));
    eventually(|| home.held() == 0);
    names().for_each(|name| _ = home.store.raise(notice(&agent(&name), Priority::High, 0)));
    eventually(|| hanging.tried().len() >= 192);
    home.store.raise(high(2));
    eventually(|| healthy.count() == 2 && home.held() == 300);
    assert_eq!(hanging.tried().len(), 192);
    hanging.time_out(usize::MAX);
}

#[test]
fn channels_that_are_kept_for_one_recipient_send_to_nobody_else() {
    let (home, own, other) = (Home::new(), Probe::default(), Probe::default());
    let mut channels = with(only(&own), "bob", "other", other.clone());
    channels.keep_only(&ann());
    home.store.raise(notice(&agent("bob"), Priority::High, 0));
    home.store.raise(high(1));
    let dispatcher = Dispatcher::start(home.store.clone(), channels).unwrap();
    eventually(|| own.count() == 1);
    drop(dispatcher);
    assert_eq!((other.count(), home.held()), (0, 1));
}

#[test]
fn two_dispatchers_send_each_notice_once() {
    let (home, probe) = (Home::new(), Probe::default());
    let dispatchers =
        [(); 2].map(|()| Dispatcher::start(home.store.clone(), only(&probe)).unwrap());
    for n in 0..300 {
        home.store.raise(high(n));
        dispatchers.iter().for_each(Dispatcher::wake);
    }
    eventually(|| home.held() == 0);
    drop(dispatchers);
    assert_eq!(probe.count(), 300);
}

#[test]
fn a_panicking_channel_falls_to_the_next() {
    struct Broken;
    impl Channel for Broken {
        fn terms(&self) -> ChannelTerms {
            ChannelTerms::real_time()
        }
        fn send(&self, _: &Delivery) -> Result<Receipt, Failure> {
            panic!("a host's bug")
        }
    }
    let (home, probe) = (Home::new(), Probe::default());
    let channels = with(
        with(Channels::new(), "ann", "broken", Broken),
        "ann",
        "probe",
        probe.clone(),
    );
    let _dispatcher = Dispatcher::start(home.store.clone(), channels).unwrap();
    home.store.raise(high(1));
    eventually(|| home.held() == 0);
    assert_eq!(probe.count(), 1);
}

#[test]
fn a_long_send_keeps_its_lease_and_a_hung_one_loses_it() {
    let (home, hung, next) = (Home::new(), Probe::stuck(), Probe::default());
    let _dispatcher = Dispatcher::start(
        home.store.clone(),
        with(only(&hung), "ann", "next", next.clone()),
    )
    .unwrap();
    home.store.raise(high(1));
    eventually(|| hung.count() == 1);
    for seconds in [15, 30, 45] {
        home.clock.advance_to(T0 + seconds * SECOND);
        eventually(|| home.look(Outbox::poll_timeout) == Some(T0 + (seconds + 20) * SECOND));
    }
    assert_eq!(next.count(), 0);
    home.clock.advance_to(T0 + 3 * MINUTE);
    eventually(|| home.held() == 0);
    assert_eq!((hung.count(), next.count()), (1, 1));
    hung.stuck.store(false, SeqCst);
}

#[test]
fn idling_writes_nothing_and_an_outage_of_the_store_repeats_nothing() {
    let (store, probe) = (Arc::new(Flaky::default()), Probe::stuck());
    store
        .inner
        .raise(notice(&agent("polls"), Priority::High, 0));
    let dispatcher = Dispatcher::start(store.clone(), only(&probe)).unwrap();
    eventually(|| store.reads.load(SeqCst) >= 3);
    assert_eq!(store.writes.load(SeqCst), 0);

    store.down.store(true, SeqCst);
    store.inner.raise(high(1));
    eventually(|| store.writes.load(SeqCst) >= 2);
    assert_eq!(probe.count(), 0, "sent without a durable lease");
    store.down.store(false, SeqCst);
    eventually(|| probe.count() == 1);

    store.down.store(true, SeqCst);
    let writes = store.writes.load(SeqCst);
    probe.stuck.store(false, SeqCst);
    eventually(|| store.writes.load(SeqCst) >= writes + 2);
    store.down.store(false, SeqCst);
    drop(dispatcher);
    assert_eq!(store.read(|outbox, _| outbox.poll(&ann()).count()), Ok(0));
    assert_eq!(probe.count(), 1);
}
