use std::collections::BTreeMap;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use csb_envelope::Timestamp;

use crate::threads::Threads;
use crate::wording::failures::{NO_THREAD, PANICKED};
use crate::{Channels, Delivery, Failure, Outbox, Receipt, Store};

/// How often the store is asked for work. Other processes raise notices too, and cannot wake us.
const TICK: Duration = Duration::from_millis(100);
/// The rest after a write, in which other writers get their turn.
const BETWEEN_BATCHES: Duration = Duration::from_millis(2);
/// A send that runs this long is taken as hung: its lease lapses, and its notices move on.
const MAX_SEND: Duration = Duration::from_secs(120);
/// How long stopping waits for sends that are under way.
const GRACE: Duration = Duration::from_secs(15);

/// Sends a store's notices in the background, until it is dropped.
///
/// Each try has a thread of its own, up to 256, and recipients that hang share 32 of those, so they
/// delay nobody else. Any number of dispatchers may share a store.
///
/// Dropping one waits up to 15 seconds for its tries to finish and
/// be recorded; what is left is retried when its lease runs out.
#[derive(Debug)]
#[must_use = "dropping a dispatcher stops it"]
pub struct Dispatcher {
    signals: Sender<Signal>,
    thread: Option<JoinHandle<()>>,
    #[cfg(feature = "websocket")]
    listener: Option<crate::listener::Listener>,
}

impl Dispatcher {
    /// Starts sending, and listening for subscribers if the configuration has `[websocket]`.
    pub fn start(store: impl Store, channels: Channels) -> io::Result<Self> {
        let store = Arc::new(store);
        #[cfg(feature = "websocket")]
        let listener = (channels.listen)
            .map(|address| {
                crate::listener::Listener::start(address, store.clone(), channels.subscribers())
            })
            .transpose()?;
        let (signals, inbox) = mpsc::channel();
        let driver = Driver {
            store,
            channels: Arc::new(channels),
            signals: signals.clone(),
            under_way: BTreeMap::new(),
            threads: Threads::default(),
            finished: Vec::new(),
            stopping: None,
            failing: false,
            has_resumed: false,
        };
        let thread = thread::Builder::new().name("csb-dispatch".into());
        Ok(Self {
            signals,
            thread: Some(thread.spawn(move || driver.run(&inbox))?),
            #[cfg(feature = "websocket")]
            listener,
        })
    }

    /// Looks for work now, rather than within a tenth of a second.
    pub fn wake(&self) {
        let _ = self.signals.send(Signal::Wake);
    }

    /// Where subscribers connect, if it listens.
    #[cfg(feature = "websocket")]
    pub fn websocket_address(&self) -> Option<std::net::SocketAddr> {
        self.listener.as_ref().map(|listener| listener.address)
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        let _ = self.signals.send(Signal::Stop);
        // Closing the sessions ends the tries that wait for their acks.
        #[cfg(feature = "websocket")]
        drop(self.listener.take());
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

type Outcome = Result<Receipt, Failure>;

enum Signal {
    Wake,
    Finished(Arc<Delivery>, Outcome),
    Stop,
}

/// The one thread that touches the store.
struct Driver<S> {
    store: Arc<S>,
    channels: Arc<Channels>,
    signals: Sender<Signal>,
    /// By lease, with when that was last renewed.
    under_way: BTreeMap<u64, (Arc<Delivery>, Timestamp)>,
    /// A try counts here until it has been reported.
    threads: Threads,
    /// Kept until the store has taken them, so that its outage causes no duplicate.
    finished: Vec<(Arc<Delivery>, Outcome)>,
    stopping: Option<Instant>,
    failing: bool,
    /// Whether the notices that were held up when it started have been given fresh tries.
    has_resumed: bool,
}

impl<S: Store> Driver<S> {
    fn run(mut self, inbox: &Receiver<Signal>) {
        loop {
            let result = self.step();
            if let Err(error) = &result
                && !self.failing
            {
                tracing::warn!(%error, "cannot reach the notices' store; trying until it is back");
            }
            self.failing = result.is_err();
            // The outbox works in batches, so a step that had work may have left some.
            let wait = if matches!(result, Ok(true)) {
                BETWEEN_BATCHES
            } else {
                TICK
            };
            let idle = self.under_way.is_empty() && self.finished.is_empty();
            if self
                .stopping
                .is_some_and(|since| idle || since.elapsed() >= GRACE)
            {
                return;
            }
            for signal in inbox.recv_timeout(wait).into_iter().chain(inbox.try_iter()) {
                match signal {
                    Signal::Wake => {}
                    Signal::Stop => self.stopping = Some(Instant::now()),
                    Signal::Finished(delivery, outcome) => self.finish(delivery, outcome),
                }
            }
        }
    }

    /// Returns whether there was work.
    fn step(&mut self) -> Result<bool, S::Error> {
        if self.finished.is_empty() && !self.store.read(|outbox, now| self.has_work(outbox, now))? {
            self.has_resumed = true;
            return Ok(false);
        }
        // The write may fail, and then nothing has been reported or claimed.
        let mut threads = self.threads.clone();
        let (renewed, claimed, now) = self.store.write(|outbox, now| {
            if !self.has_resumed {
                outbox.resume(self.channels.routes());
            }
            for (delivery, outcome) in &self.finished {
                outbox.report(delivery, outcome, now);
                threads.finish(delivery, outcome.is_err(), now);
            }
            let stale: Vec<_> = self.stale(outbox, now).collect();
            for delivery in &stale {
                outbox.renew(delivery, now);
            }
            let renewed: Vec<_> = stale.iter().map(|delivery| delivery.lease).collect();
            let claimed = match self.stopping {
                None => outbox.claim_for(&mut threads, self.channels.routes(), now),
                Some(_) => Vec::new(),
            };
            (renewed, claimed, now)
        })?;
        self.has_resumed = true;
        self.threads = threads;
        self.finished.clear();
        for lease in renewed {
            self.under_way.entry(lease).and_modify(|(_, at)| *at = now);
        }
        for delivery in claimed {
            self.launch(Arc::new(delivery));
        }
        Ok(true)
    }

    fn has_work(&self, outbox: &Outbox, now: Timestamp) -> bool {
        let due = |at: Option<Timestamp>| self.stopping.is_none() && at.is_some_and(|at| at <= now);
        due(outbox.poll_timeout())
            || (self.stopping.is_none() && outbox.is_ahead_of(now))
            || (!self.has_resumed && outbox.may_resume(self.channels.routes()))
            || due(outbox.next_claim_for(&self.threads, self.channels.routes()))
            || self.stale(outbox, now).next().is_some()
    }

    /// The tries whose leases want renewing.
    fn stale(
        &self,
        outbox: &Outbox,
        now: Timestamp,
    ) -> impl Iterator<Item = &Delivery> + use<'_, S> {
        let interval = outbox.policy().lease / 3;
        self.under_way
            .values()
            .filter(move |(delivery, at)| {
                now.since(*at) >= interval && now.since(delivery.claimed_at) < MAX_SEND
            })
            .map(|(delivery, _)| &**delivery)
    }

    fn launch(&mut self, delivery: Arc<Delivery>) {
        self.under_way
            .insert(delivery.lease, (delivery.clone(), delivery.claimed_at));
        let (channels, signals, own) = (
            self.channels.clone(),
            self.signals.clone(),
            delivery.clone(),
        );
        let thread = thread::Builder::new()
            .name("csb-send".into())
            .spawn(move || {
                let outcome = panic::catch_unwind(AssertUnwindSafe(|| channels.send(&own)))
                    .unwrap_or_else(|_| Err(Failure::retryable(PANICKED)));
                let _ = signals.send(Signal::Finished(own, outcome));
            });
        if let Err(error) = thread {
            self.finish(
                delivery,
                Err(Failure::retryable(format!("{NO_THREAD}: {error}"))),
            );
        }
    }

    fn finish(&mut self, delivery: Arc<Delivery>, outcome: Outcome) {
        if let Err(failure) = &outcome {
            let (channel, to) = (delivery.channel(), delivery.recipient());
            tracing::debug!(channel, %to, %failure, "a try failed");
        }
        self.under_way.remove(&delivery.lease);
        self.finished.push((delivery, outcome));
    }
}
