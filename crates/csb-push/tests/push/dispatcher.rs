//! The dispatcher's threads, with channels of the host's own.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use csb_envelope::Timestamp;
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
