mod appender;
mod batch;
mod local;
mod upkeep;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use self::appender::Appender;
use self::batch::Batch;
use self::local::{Local, Reading};
pub(crate) use self::upkeep::leave_a_gap;
use crate::backlog::{self, Backlog};
use crate::engine::Engine;
use crate::error::Fallible;
use crate::paged::Paged;
use crate::{Error, State, Store};

/// A working [`State`], kept durable and in step with every other replica of a [`Store`], in this
/// process or another.
///
/// Each call first applies what the others have committed, so all of them see one order of
/// events. Writers that arrive together share one commit, and none returns before it is on disk.
/// If a read of a row or a commit fails, every caller in that commit gets the error, nothing is
/// stored, and the next call starts again from the store.
///
/// A store of format 1 or 2 is read as it is. The first write migrates it, in one transaction.
#[derive(Debug)]
pub struct Replica<S> {
    store: Store,
    /// Where records go, if the state is in memory.
    backlog: Option<Arc<Backlog>>,
    /// The storage under the state's tables. Only a holder of `inner` uses it.
    paged: Arc<Paged>,
    inner: Mutex<Inner<S>>,
    /// Tells callers that [`Inner::is_locking`] has become false.
    lock_settled: Condvar,
    /// Whether that writer has got the lock, and needs `inner`. Readers then wait for its batch,
    /// since every other process is waiting too.
    has_lock: AtomicBool,
    /// Callers queued for `inner`. While there are any, an open batch is left for them to close.
    queued: AtomicUsize,
    /// The readers among them. While there are any, a server's transaction is left for them.
    queued_readers: AtomicUsize,
    /// How many transactions readers have begun.
    readings: AtomicUsize,
    /// How often the store could not be reached. Callers that were queued meanwhile share that
    /// failure, where otherwise each would wait out a timeout in turn.
    outages: AtomicUsize,
}

#[derive(Debug)]
struct Inner<S> {
    local: Local<S>,
    batch: Option<Batch>,
    /// The latest of the `readings`, which serves each reader that came before it began.
    reading: Option<Reading>,
    /// Whether a writer is waiting for the database's write lock. It does not hold `inner`
    /// meanwhile, so that readers go on. Other writers wait for its batch.
    is_locking: bool,
    /// The latest failure to read the store, until it is read again.
    read_outage: Option<Error>,
    /// The latest failure to get the write lock, until a writer gets it.
    lock_outage: Option<Error>,
}

type Guard<'a, S> = MutexGuard<'a, Inner<S>>;

/// What a writer does while another process has the write lock.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Patience {
    Wait,
    GiveUp,
}

impl<S: State> Replica<S> {
    const MAX_BATCH: usize = 256;
    const SPINS: usize = 1000;
    /// About how long a database server takes to grant a lock that is free.
    const FREE_LOCK: Duration = Duration::from_millis(5);

    /// A replica of `store`. It attaches `state` to the store's tables on first use.
    pub fn new(store: Store, state: S) -> Self {
        let paged = Arc::<Paged>::default();
        let local = Local {
            state,
            paged: paged.clone(),
            synced: None,
        };
        Self {
            store,
            backlog: None,
            paged,
            inner: Mutex::new(Inner {
                local,
                batch: None,
                reading: None,
                is_locking: false,
                read_outage: None,
                lock_outage: None,
            }),
            lock_settled: Condvar::new(),
            has_lock: AtomicBool::new(false),
            queued: AtomicUsize::new(0),
            queued_readers: AtomicUsize::new(0),
            readings: AtomicUsize::new(0),
            outages: AtomicUsize::new(0),
        }
    }

    /// The only replica of a new store in memory. `state` keeps the tables that it comes with, and
    /// is neither attached nor refreshed.
    ///
    /// It keeps no journal, so a write costs no transaction. With nothing to load `state` from, it
    /// fails every call once a write has panicked.
    pub fn in_memory(state: S) -> Result<Self, Error> {
        let mut store = Store::in_memory()?;
        let backlog = Backlog::before(store.engine);
        store.engine = Engine::Backlog(backlog.clone());
        Ok(Self {
            backlog: Some(backlog),
            ..Self::new(store, state)
        })
    }

    /// The store, for reading the ledger.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Runs `change` alone on the current state, and commits its rows and records together.
    ///
    /// Whatever `change` did is committed, whatever it returns. It must not use the store.
    pub fn write<T>(&self, change: impl FnOnce(&mut S, &mut Appender) -> T) -> Result<T, Error> {
        let value = self.write_with(Patience::Wait, change)?;
        value.ok_or_else(|| Error::unavailable("another writer kept it locked"))
    }

    /// Like [`write`](Self::write), or `None` at once if another process has the write lock.
    pub fn try_write<T>(
        &self,
        change: impl FnOnce(&mut S, &mut Appender) -> T,
    ) -> Result<Option<T>, Error> {
        self.write_with(Patience::GiveUp, change)
    }

    /// Runs `query` on the current state. What it sees is on disk by the time this returns.
    ///
    /// It takes no write lock, and does not wait for a writer that is waiting for one.
    pub fn read<T>(&self, query: impl FnOnce(&S) -> T) -> Result<T, Error> {
        self.read_with(false, |state, _| query(state))
    }

    /// Like [`read`](Self::read), and tells `query` whether the store was
    /// [rolled back](Appender::is_rolled_back).
    pub fn read_checked<T>(&self, query: impl FnOnce(&S, bool) -> T) -> Result<T, Error> {
        self.read_with(true, query)
    }

    fn write_with<T>(
        &self,
        patience: Patience,
        change: impl FnOnce(&mut S, &mut Appender) -> T,
    ) -> Result<Option<T>, Error> {
        let Some(backlog) = &self.backlog else {
            return self.in_batch(patience, |local, batch| batch.run(local, change));
        };
        let state = &mut self.lock_briefly()?.local.state;
        let value = backlog.append(&self.store, |appender| change(state, appender))?;
        Ok(Some(value))
    }

    fn read_with<T>(
        &self,
        asks_witness: bool,
        query: impl FnOnce(&S, bool) -> T,
    ) -> Result<T, Error> {
        let as_member = |state: &mut S, is_rolled_back| query(state, is_rolled_back);
        if self.backlog.is_some() {
            return self.write(|state, _| as_member(state, false));
        }
        let readings = self.readings.load(Ordering::SeqCst);
        self.queued_readers.fetch_add(1, Ordering::SeqCst);
        let (mut inner, has_outage) = self.enter(|inner| self.give_way_to_locker(inner));
        self.queued_readers.fetch_sub(1, Ordering::SeqCst);
        let reading = inner.reading.take().filter(|reading| {
            self.readings.load(Ordering::SeqCst) != readings
                && (!asks_witness || reading.is_rolled_back.is_some())
        });
        if let Some(batch) = inner.batch.take() {
            return self.join(inner, batch, |local, batch| {
                batch.run(local, |state, it| as_member(state, it.is_rolled_back))
            });
        }
        if let Some(failure) = inner.read_outage.clone().filter(|_| has_outage) {
            return Err(failure);
        }
        let reading = reading.map_or_else(|| self.begin_reading(&mut inner, asks_witness), Ok)?;
        let outcome = inner.local.read(reading, as_member);
        let (reading, value) = self.note_outage(&mut inner.read_outage, outcome)?;
        if self.store.engine.is_remote() && self.queued_readers.load(Ordering::SeqCst) > 0 {
            inner.reading = Some(reading);
        }
        Ok(value)
    }

    fn begin_reading(&self, inner: &mut Inner<S>, asks_witness: bool) -> Result<Reading, Error> {
        self.readings.fetch_add(1, Ordering::SeqCst);
        let reading = inner.local.begin_reading(&self.store, asks_witness);
        self.note_outage(&mut inner.read_outage, reading)
    }

    /// Runs `member` in the open batch, or else in a new one. `None` if `patience` runs out.
    fn in_batch<T>(
        &self,
        patience: Patience,
        member: impl FnOnce(&mut Local<S>, Batch) -> Fallible<(Batch, T)>,
    ) -> Result<Option<T>, Error> {
        let (mut inner, has_outage) = self.enter(|inner| self.wait_for_locker(inner, patience));
        if let Some(batch) = inner.batch.take() {
            return self.join(inner, batch, member).map(Some);
        }
        let outage = inner.lock_outage.as_ref().or(inner.read_outage.as_ref());
        if let Some(failure) = outage.filter(|_| has_outage) {
            return Err(failure.clone());
        }
        if inner.is_locking {
            return Ok(None);
        }
        // Loading an earlier format can be long, so it comes before the lock that others wait on.
        if inner.local.synced.is_none() {
            self.begin_reading(&mut inner, false)?;
        }
        let (mut inner, batch) = self.begin(inner, patience);
        match self.note_outage(&mut inner.lock_outage, batch)? {
            Some(batch) => self.join(inner, batch, member).map(Some),
            None => Ok(None),
        }
    }

    /// Gets the database's write lock, and lets go of `inner` if that means waiting.
    fn begin<'a>(
        &'a self,
        mut inner: Guard<'a, S>,
        patience: Patience,
    ) -> (Guard<'a, S>, Fallible<Option<Batch>>) {
        let (engine, from) = (&self.store.engine, inner.local.cursor());
        let mut ahead = local::ahead(&self.store, from.as_ref());
        ahead.extend(inner.local.synced.as_ref().and_then(|it| it.tail.ahead()));
        let mut transaction = match patience {
            // Asking twice would cost a round trip.
            Patience::Wait if engine.is_remote() => Ok(None),
            _ => engine.try_write(&ahead),
        };
        if patience == Patience::Wait && matches!(transaction, Ok(None)) {
            inner.is_locking = true;
            drop(inner);
            transaction = engine.write_with(&ahead).map(Some);
            self.has_lock.store(true, Ordering::SeqCst);
            inner = self.lock();
            self.has_lock.store(false, Ordering::SeqCst);
            inner.is_locking = false;
            self.lock_settled.notify_all();
        }
        inner.reading = None;
        let begin = |it| Batch::begin(&self.store, &mut inner.local, it, from);
        let batch = transaction.and_then(|it| it.map(begin).transpose());
        if let Ok(Some(_)) = batch {
            inner.read_outage = None;
        }
        (inner, batch)
    }

    /// Runs `member` in `batch`, and commits unless another caller is queued to do so.
    fn join<T>(
        &self,
        mut inner: Guard<'_, S>,
        batch: Batch,
        member: impl FnOnce(&mut Local<S>, Batch) -> Fallible<(Batch, T)>,
    ) -> Result<T, Error> {
        let outcome = batch.outcome.clone();
        let run = catch_unwind(AssertUnwindSafe(|| -> Fallible<T> {
            let (mut batch, value) = member(&mut inner.local, batch)?;
            batch.members += 1;
            if batch.members < Self::MAX_BATCH && self.queued.load(Ordering::SeqCst) > 0 {
                inner.batch = Some(batch);
            } else {
                inner.local.synced = Some(batch.commit(&self.store, &self.paged)?);
                outcome.get_or_init(|| Ok(()));
            }
            Ok(value)
        }));
        drop(inner);
        match run {
            Ok(Ok(value)) => outcome.wait().clone().map(|()| value),
            Ok(Err(failure)) => {
                outcome.get_or_init(|| Err(failure.0.clone()));
                Err(failure.0)
            }
            Err(panic) => {
                outcome
                    .get_or_init(|| Err(Error::unavailable("a write in the same commit panicked")));
                resume_unwind(panic)
            }
        }
    }

    /// Queues for `inner`, and then for whatever `wait` waits for. The caller must join any open
    /// batch. Also returns whether there was an outage meanwhile.
    fn enter<'a>(
        &'a self,
        wait: impl FnOnce(Guard<'a, S>) -> Guard<'a, S>,
    ) -> (Guard<'a, S>, bool) {
        let outages = self.outages.load(Ordering::SeqCst);
        self.queued.fetch_add(1, Ordering::SeqCst);
        let inner = wait(self.lock());
        self.queued.fetch_sub(1, Ordering::SeqCst);
        (inner, self.outages.load(Ordering::SeqCst) != outages)
    }

    fn give_way_to_locker<'a>(&self, inner: Guard<'a, S>) -> Guard<'a, S> {
        let has_lock = |_: &mut _| self.has_lock.load(Ordering::SeqCst);
        let inner = self.lock_settled.wait_while(inner, has_lock);
        inner.unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_for_locker<'a>(&self, inner: Guard<'a, S>, patience: Patience) -> Guard<'a, S> {
        let (settled, is_locking) = (&self.lock_settled, |it: &mut Inner<S>| it.is_locking);
        if patience == Patience::Wait {
            let inner = settled.wait_while(inner, is_locking);
            return inner.unwrap_or_else(PoisonError::into_inner);
        }
        let inner = settled.wait_timeout_while(inner, Self::FREE_LOCK, is_locking);
        inner.unwrap_or_else(PoisonError::into_inner).0
    }

    /// Keeps a failure to reach the store in `outage`, for the callers that are queued.
    fn note_outage<T>(&self, outage: &mut Option<Error>, outcome: Fallible<T>) -> Result<T, Error> {
        let outcome = outcome.map_err(Error::from);
        *outage = match &outcome {
            Err(failure @ Error::Unavailable(_)) => Some(failure.clone()),
            _ => None,
        };
        if outage.is_some() {
            self.outages.fetch_add(1, Ordering::SeqCst);
        }
        outcome
    }

    fn lock(&self) -> Guard<'_, S> {
        // A panic leaves `synced` empty wherever the state might be half changed.
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Locks a state in memory, whose writes take less time than putting a thread to sleep.
    fn lock_briefly(&self) -> Result<Guard<'_, S>, Error> {
        for _ in 0..Self::SPINS {
            if let Ok(inner) = self.inner.try_lock() {
                return Ok(inner);
            }
            std::hint::spin_loop();
        }
        self.inner.lock().map_err(|_| backlog::lost())
    }
}
