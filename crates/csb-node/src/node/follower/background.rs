//! Keeping a node in sync: one thread long-polls the registry, and another publishes.
//!
//! A long poll cannot be interrupted, so neither thread is joined, and neither holds the node while it waits.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use csb_envelope::{Code, Refusal};

use super::exchange::Read;
use super::transport::Transport;
use crate::engine::registry::standing::WordsAtStart;
use crate::engine::registry::wire::Call;
use crate::engine::state::receivers::Route;
use crate::error::Error;
use crate::node::{Node, Shared};

/// How often the store is asked what other processes have done, such as following or signing.
const LOOK: Duration = Duration::from_millis(500);

/// The first and the longest pause after a call that failed.
const RETRY: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));

/// The longest pause before offering again what the registry has refused.
const OFFER_AGAIN: Duration = Duration::from_secs(30);

/// How long a verdict waits for the first sync.
const FIRST_SYNC: Duration = Duration::from_secs(10);

/// Stands for no [`WordsAtStart`].
const NO_START: u64 = u64::MAX;

/// One process's contact with its registry.
pub(crate) struct Contact {
    pub(super) transport: Arc<dyn Transport>,
    words_at_start: AtomicU64,
    threads: Mutex<Weak<Threads>>,
    /// Whether the threads have yet to end their first sync, well or badly.
    is_starting: AtomicBool,
}

impl Contact {
    pub(crate) fn new(transport: Arc<dyn Transport>) -> Self {
        Self {
            transport,
            words_at_start: 0.into(),
            threads: Mutex::default(),
            is_starting: false.into(),
        }
    }

    pub(crate) fn words_at_start(&self) -> WordsAtStart {
        Some(self.words_at_start.load(Ordering::SeqCst)).filter(|words| *words != NO_START)
    }

    /// Notes how many `words` the store had when this process opened it.
    pub(crate) fn start_at(&self, words: u64) {
        self.words_at_start.store(words, Ordering::SeqCst);
    }

    pub(super) fn forget_start(&self) {
        self.start_at(NO_START);
    }

    /// Wakes the thread that publishes.
    pub(crate) fn announce_news(&self) {
        if let Some(signals) = self.signals() {
            signals.set(|flags| flags.has_news = true);
        }
    }

    /// Waits for the first sync, if it is under way, so that a verdict is not `unavailable` for a moment's sake.
    pub(crate) fn await_first_sync(&self) {
        if self.is_starting.load(Ordering::SeqCst)
            && let Some(signals) = self.signals()
        {
            drop(signals.wait(FIRST_SYNC, |_| !self.is_starting.load(Ordering::SeqCst)));
        }
    }

    fn signals(&self) -> Option<Arc<Signals>> {
        Some(lock(&self.threads).upgrade()?.0.clone())
    }
}

/// Keeps a node in sync with its registry, until it and every other one of that node are dropped.
#[derive(Clone)]
#[must_use = "dropping it stops the syncing"]
pub struct Syncing(#[expect(dead_code, reason = "it is held for its drop")] Arc<Threads>);

struct Threads(Arc<Signals>);

#[derive(Default)]
struct Signals {
    flags: Mutex<Flags>,
    changed: Condvar,
}

#[derive(Default)]
struct Flags {
    is_stopped: bool,
    has_news: bool,
}

impl Signals {
    fn set(&self, change: impl FnOnce(&mut Flags)) {
        change(&mut lock(&self.flags));
        self.changed.notify_all();
    }

    /// Waits for up to `time`, until the threads are stopped or `is_over`.
    fn wait(&self, time: Duration, is_over: impl Fn(&Flags) -> bool) -> MutexGuard<'_, Flags> {
        let goes_on = |flags: &mut Flags| !flags.is_stopped && !is_over(flags);
        let waited = self
            .changed
            .wait_timeout_while(lock(&self.flags), time, goes_on);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

impl Syncing {
    pub(super) fn of(node: &Node) -> Result<Self, Error> {
        let contact = &node.0.contact;

        let mut running = lock(&contact.threads);
        if let Some(threads) = running.upgrade() {
            return Ok(Self(threads));
        }
        let threads = Arc::new(Threads(Arc::default()));
        contact.is_starting.store(true, Ordering::SeqCst);
        let jobs: [(_, fn(Worker)); 2] = [
            ("csb-follow", Worker::read),
            ("csb-publish", Worker::publish),
        ];
        for (name, job) in jobs {
            let worker = Worker {
                node: Arc::downgrade(&node.0),
                signals: threads.0.clone(),
            };
            let thread = thread::Builder::new().name(name.into());
            thread.spawn(move || job(worker)).map_err(|error| {
                let reason = format!("cannot start a thread to follow the registry: {error}");
                Refusal::new(Code::Unavailable, reason, "Raise the limit on threads.")
            })?;
        }
        *running = Arc::downgrade(&threads);
        Ok(Self(threads))
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.0.set(|flags| flags.is_stopped = true);
    }
}

impl fmt::Debug for Syncing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Syncing").finish_non_exhaustive()
    }
}

struct Worker {
    node: Weak<Shared>,
    signals: Arc<Signals>,
}

impl Worker {
    /// `None` once the syncing has stopped.
    fn node(&self) -> Option<Node> {
        let is_stopped = lock(&self.signals.flags).is_stopped;
        self.node.upgrade().filter(|_| !is_stopped).map(Node)
    }

    fn read(self) {
        let (mut may_wait, mut retry, mut last_fault) = (false, RETRY.0, None);
        while let Some(outcome) = self.read_once(may_wait) {
            may_wait = matches!(outcome, Ok(Polled::Whole { .. }));
            let fault = outcome.as_ref().err();
            if let Some(problem) = fault.filter(|it| last_fault != Some(it.code())) {
                tracing::warn!(%problem, "no word from the registry; trying until there is");
            }
            last_fault = fault.map(Error::code);
            let pause = match outcome {
                Ok(Polled::Behind) => continue,
                Ok(Polled::Whole { pause }) => pause,
                Ok(Polled::NotFollowing) => LOOK,
                Err(_) => retry,
            };
            retry = last_fault.map_or(RETRY.0, |_| RETRY.1.min(retry * 2));
            if (self.node())
                .is_some_and(|node| node.0.contact.is_starting.swap(false, Ordering::SeqCst))
            {
                self.signals.set(|_| ());
            }
            drop(self.signals.wait(pause, |_| false));
        }
    }

    fn read_once(&self, may_wait: bool) -> Option<Result<Polled, Error>> {
        let node = self.node()?;
        let next = node.follower().following().and_then(|following| {
            let Some((_, progress)) = following else {
                return Ok(None);
            };
            let read = node.follower().next_read(may_wait);
            if let Err(Error::Refused(problem)) = &read {
                node.follower().note_problem(progress.era, problem)?;
            }
            read.map(Some)
        });
        let Read {
            address,
            asked,
            body,
        } = match next {
            Ok(Some(read)) => read,
            unasked => return Some(unasked.map(|_| Polled::NotFollowing)),
        };
        let (transport, wait) = (node.0.contact.transport.clone(), asked.request.wait);
        drop(node);

        let began = Instant::now();
        let answer = transport.call(&address, Call::Read, &body, wait);
        let took = began.elapsed();
        let taken = self.node()?.follower().take_answer(&asked, answer);
        Some(taken.map(
            |taken| match (taken.is_whole, taken.entries + taken.grants) {
                (false, _) => Polled::Behind,
                // A registry that does not wait must not be called without rest.
                (true, 0) if may_wait => Polled::Whole {
                    pause: LOOK.min(wait.max(RETRY.0)).saturating_sub(took),
                },
                (true, _) => Polled::Whole {
                    pause: Duration::ZERO,
                },
            },
        ))
    }

    fn publish(self) {
        let (mut offered, mut retry, mut next_offer) = (None, RETRY.0, Instant::now());
        while let Some(node) = self.node() {
            let last_due = node.read(|state| {
                let era = state.following.era()?;
                let route = Route::Registry(era);
                let last = state
                    .receivers
                    .due(&route, 0)
                    .next_back()
                    .map(|(last, _)| last);
                last.or(
                    (state.has_unqueued(&route) || state.wallet.has_unoffered(era)).then_some(0),
                )
            });
            let last_due = last_due.unwrap_or_default();
            if last_due.is_some() && (last_due > offered || next_offer <= Instant::now()) {
                retry = match node.follower().sync() {
                    Ok(_) => RETRY.0,
                    Err(failure) if failure.code() == Code::Unavailable => RETRY.1.min(retry * 2),
                    Err(problem) => {
                        tracing::warn!(%problem, "could not publish");
                        OFFER_AGAIN.min(retry * 8)
                    }
                };
                (offered, next_offer) = (last_due, Instant::now() + retry);
            }
            drop(node);
            self.signals.wait(LOOK, |flags| flags.has_news).has_news = false;
        }
    }
}

/// How one poll ended.
enum Polled {
    NotFollowing,
    Behind,
    Whole { pause: Duration },
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
