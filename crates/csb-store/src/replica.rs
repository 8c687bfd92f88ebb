use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use csb_envelope::Timestamp;
use csb_mem::{AuditId, Event, Keyring};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::backlog::{self, Backlog};
use crate::engine::{Ahead, Commit, Engine, Transaction, Value};
use crate::error::{Failure, Fallible};
use crate::journal::{self, Cursor};
use crate::ledger::{Draft, Tail};
use crate::witness::Point;
use crate::{Error, Store, keys};

/// A working [`State`] held in memory, kept durable and in step with every other replica of a
/// [`Store`], in this process or another.
///
/// Each call first applies what the others have committed, so all of them see one order of
/// events. Writers that arrive together share one commit, and none returns before it is on disk.
/// If a commit fails, the state is read afresh from the store on the next call.
#[derive(Debug)]
pub struct Replica<S> {
    store: Store,
    /// Where records go, if the state is not journalled.
    backlog: Option<Arc<Backlog>>,
    inner: Mutex<Inner<S>>,
    /// Callers queued for `inner`. While there are any, an open batch is left for them to close.
    queued: AtomicUsize,
    /// How often the store could not be reached. Callers that were queued meanwhile share that
    /// failure, where otherwise each would wait out a timeout in turn.
    outages: AtomicUsize,
}

/// What a [`Replica`] keeps. It changes only by values that can be stored and replayed.
pub trait State {
    /// One effect, such as a row put or removed. Replaying it must need no clock or policy.
    type Change: Serialize + DeserializeOwned;

    /// Forgets everything, including changes not yet taken.
    fn reset(&mut self);

    /// Replays a change that was stored earlier.
    fn apply(&mut self, change: Self::Change);

    /// Hands over the changes made since the last call.
    fn take_changes(&mut self) -> Vec<Self::Change>;

    /// Changes that would rebuild the whole state from nothing.
    fn snapshot(&self) -> impl Iterator<Item = Self::Change>;
}

/// The state of a replica that only writes records.
impl State for () {
    type Change = ();

    fn reset(&mut self) {}

    fn apply(&mut self, (): ()) {}

    fn take_changes(&mut self) -> Vec<()> {
        Vec::new()
    }

    fn snapshot(&self) -> impl Iterator<Item = ()> {
        std::iter::empty()
    }
}

/// Takes the ledger records of a [`Replica::write`].
#[derive(Debug)]
pub struct Appender {
    committed: u64,
    drafts: Vec<Draft>,
    is_rolled_back: bool,
    must_fold: bool,
    new_era_after: Option<u64>,
}

impl Appender {
    pub(crate) fn after(committed: u64) -> Self {
        Self {
            committed,
            drafts: Vec::new(),
            is_rolled_back: false,
            must_fold: false,
            new_era_after: None,
        }
    }

    pub(crate) fn drafts(&self) -> &[Draft] {
        &self.drafts
    }

    /// Adds a record, and returns the id that it will have. A `private` one is stored encrypted.
    pub fn append(&mut self, at: Timestamp, event: Event, private: bool) -> AuditId {
        self.drafts.push(Draft { at, event, private });
        AuditId::new(self.committed + self.drafts.len() as u64)
    }

    /// The id that the next record will have.
    pub fn next_id(&self) -> AuditId {
        AuditId::new(self.committed + self.drafts.len() as u64 + 1)
    }

    /// Whether the store has lost commits that its witness saw. It can still be written.
    pub fn is_rolled_back(&self) -> bool {
        self.is_rolled_back
    }

    /// Makes this commit store the whole state afresh, and delete every earlier form of it.
    pub fn fold_journal(&mut self) {
        self.must_fold = true;
    }

    /// Like [`fold_journal`](Self::fold_journal), and declares that the store is meant to be as it
    /// is, whatever a witness saw in the eras up to `era`.
    pub fn begin_era_after(&mut self, era: u64) {
        self.fold_journal();
        self.new_era_after = self.new_era_after.max(Some(era));
    }
}

#[derive(Debug)]
struct Inner<S> {
    state: S,
    /// `None` when `state` cannot be trusted to match the store.
    synced: Option<Synced>,
    batch: Option<Batch>,
    /// The latest failure to reach the store, until it is reached again.
    outage: Option<Error>,
}

#[derive(Debug)]
struct Synced {
    cursor: Cursor,
    keys: Arc<Keyring>,
    tail: Tail,
    /// A point that `cursor` is known to have grown from.
    witnessed: Option<Point>,
}

/// Writes that share one transaction. It owns `Synced`, so only a commit can give that back.
#[derive(Debug)]
struct Batch {
    transaction: Transaction,
    synced: Synced,
    appender: Appender,
    members: usize,
    outcome: Arc<OnceLock<Result<(), Error>>>,
}

impl<S: State> Replica<S> {
    const MAX_BATCH: usize = 256;
    const SPINS: usize = 1000;

    /// A replica of `store`. It loads `state` on first use.
    pub fn new(store: Store, state: S) -> Self {
        Self {
            store,
            backlog: None,
            inner: Mutex::new(Inner {
                state,
                synced: None,
                batch: None,
                outage: None,
            }),
            queued: AtomicUsize::new(0),
            outages: AtomicUsize::new(0),
        }
    }

    /// The only replica of a new store in memory.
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

    /// Runs `change` alone on the current state, and commits its changes and records together.
    ///
    /// Whatever `change` did is committed, whatever it returns. It must not use the store.
    pub fn write<T>(&self, change: impl FnOnce(&mut S, &mut Appender) -> T) -> Result<T, Error> {
        if let Some(backlog) = &self.backlog {
            let state = &mut self.lock_briefly()?.state;
            let value = backlog.append(&self.store, |appender| change(state, appender))?;
            state.take_changes();
            return Ok(value);
        }
        let mut inner = self.lock()?;
        let batch = match inner.batch.take() {
            Some(batch) => batch,
            None => self.reach(&mut inner, |inner| inner.begin(&self.store))?,
        };
        self.join(inner, batch, change)
    }

    /// Runs `query` on the current state. What it sees is on disk by the time this returns.
    pub fn read<T>(&self, query: impl FnOnce(&S) -> T) -> Result<T, Error> {
        if self.backlog.is_some() {
            return self.write(|state, _| query(state));
        }
        let mut inner = self.lock()?;
        if let Some(batch) = inner.batch.take() {
            return self.join(inner, batch, |state, _| query(state));
        }
        let sync = |inner: &mut Inner<S>| {
            let transaction = self.store.engine.read_at_once_with(&inner.ahead())?;
            inner.sync(&self.store, &transaction)
        };
        inner.synced = Some(self.reach(&mut inner, sync)?);
        Ok(query(&inner.state))
    }

    /// Locks a state in memory, whose writes take less time than putting a thread to sleep.
    fn lock_briefly(&self) -> Result<MutexGuard<'_, Inner<S>>, Error> {
        for _ in 0..Self::SPINS {
            if let Ok(inner) = self.inner.try_lock() {
                return Ok(inner);
            }
            std::hint::spin_loop();
        }
        self.inner.lock().map_err(|_| backlog::lost())
    }

    fn lock(&self) -> Result<MutexGuard<'_, Inner<S>>, Error> {
        let outages = self.outages.load(Ordering::SeqCst);
        self.queued.fetch_add(1, Ordering::SeqCst);
        // A panic leaves `synced` empty wherever the state might be half changed.
        let inner = self.inner.lock().unwrap_or_else(PoisonError::into_inner);
        self.queued.fetch_sub(1, Ordering::SeqCst);
        match &inner.outage {
            Some(failure) if self.outages.load(Ordering::SeqCst) != outages => Err(failure.clone()),
            _ => Ok(inner),
        }
    }

    /// Runs `attempt` with no batch open, so a caller that shares its failure leaves none unclosed.
    fn reach<T>(
        &self,
        inner: &mut Inner<S>,
        attempt: impl FnOnce(&mut Inner<S>) -> Fallible<T>,
    ) -> Result<T, Error> {
        let outcome = attempt(inner).map_err(Error::from);
        inner.outage = outcome.as_ref().err().cloned();
        if inner.outage.is_some() {
            self.outages.fetch_add(1, Ordering::SeqCst);
        }
        outcome
    }

    fn join<T>(
        &self,
        mut inner: MutexGuard<'_, Inner<S>>,
        mut batch: Batch,
        change: impl FnOnce(&mut S, &mut Appender) -> T,
    ) -> Result<T, Error> {
        let outcome = batch.outcome.clone();
        let run = catch_unwind(AssertUnwindSafe(|| {
            let value = change(&mut inner.state, &mut batch.appender);
            batch.members += 1;
            if batch.members < Self::MAX_BATCH && self.queued.load(Ordering::SeqCst) > 0 {
                inner.batch = Some(batch);
            } else {
                let committed = batch
                    .commit(&self.store, &mut inner.state)
                    .map(|synced| inner.synced = Some(synced));
                outcome.get_or_init(|| committed.map_err(Error::from));
            }
            value
        }));
        drop(inner);
        match run {
            Ok(value) => outcome.wait().clone().map(|()| value),
            Err(panic) => {
                outcome
                    .get_or_init(|| Err(Error::unavailable("a write in the same commit panicked")));
                resume_unwind(panic)
            }
        }
    }
}

impl<S: State> Inner<S> {
    fn begin(&mut self, store: &Store) -> Fallible<Batch> {
        // A load can be long, so it comes before the write lock that other processes wait on.
        if self.synced.is_none() {
            self.synced = Some(self.sync(store, &store.engine.read_at_once()?)?);
        }
        let mut ahead = self.ahead();
        ahead.extend(self.synced.as_ref().and_then(|synced| synced.tail.ahead()));
        let transaction = store.engine.write_with(&ahead)?;
        let mut synced = self.sync(store, &transaction)?;
        synced.tail.catch_up(&transaction, synced.cursor.head)?;
        let mut appender = Appender::after(synced.tail.size());
        // Another process of this home may have made the commit that is lost, so each batch asks.
        if let Some(point) = store
            .witnessed()?
            .filter(|it| synced.witnessed != Some(*it))
        {
            appender.is_rolled_back = point.is_lost(&transaction, &synced.cursor)?;
            synced.witnessed = (!appender.is_rolled_back).then_some(point);
        }
        Ok(Batch {
            appender,
            transaction,
            synced,
            members: 0,
            outcome: Arc::default(),
        })
    }

    /// What [`sync`](Self::sync) reads.
    fn ahead(&self) -> Vec<Ahead<'static>> {
        let mut ahead = vec![Ahead::scan(&keys::KEYS, Value::FIRST)];
        ahead.extend(self.synced.iter().flat_map(|it| journal::ahead(&it.cursor)));
        ahead
    }

    fn sync(&mut self, store: &Store, transaction: &Transaction) -> Fallible<Synced> {
        let keys = store.keys.ring(transaction)?;
        let mut synced = match self.synced.take() {
            // Another replica may have rotated the data key.
            Some(synced) if journal::holds(transaction, &synced.cursor)? => {
                Synced { keys, ..synced }
            }
            _ => {
                self.state.reset();
                Synced {
                    cursor: journal::load(transaction, &keys, |change| self.state.apply(change))?,
                    tail: Tail::default(),
                    witnessed: None,
                    keys,
                }
            }
        };
        journal::follow(transaction, &synced.keys, &mut synced.cursor, |change| {
            self.state.apply(change)
        })?;
        Ok(synced)
    }
}

impl Batch {
    fn commit(mut self, store: &Store, state: &mut impl State) -> Fallible<Synced> {
        let changes = state.take_changes();
        if changes.is_empty() && self.appender.drafts.is_empty() && !self.appender.must_fold {
            return Ok(self.synced);
        }
        let _span = tracing::debug_span!(
            "commit",
            writers = self.members,
            records = self.appender.drafts.len()
        )
        .entered();
        let Synced {
            cursor,
            keys,
            tail,
            witnessed,
        } = &mut self.synced;
        let (before, appender) = (*cursor, &self.appender);
        let commit = tail.commit(
            self.transaction,
            keys,
            &appender.drafts,
            |transaction, head| {
                *cursor = before;
                if let Some(era) = appender.new_era_after {
                    cursor.begin_era_after(era);
                }
                if appender.must_fold {
                    // The snapshot has the changes, and one of them may hold what another has erased.
                    journal::append::<()>(transaction, keys, cursor, &[], head)?;
                    journal::fold(transaction, keys, cursor, state)
                } else {
                    journal::append(transaction, keys, cursor, &changes, head)?;
                    journal::compact_if_due(transaction, keys, cursor, state)
                }
            },
        );
        if let Commit::Unanswered(failure) = commit? {
            confirm(store, cursor, failure)?;
        }
        // A store that was rolled back must not outgrow what its witness saw.
        if let Some(witness) = &store.witness
            && (!self.appender.is_rolled_back || self.appender.new_era_after.is_some())
        {
            witness.advance(*witnessed.insert(Point::of(cursor)));
        }
        Ok(self.synced)
    }
}

/// Finds out whether a commit whose answer was lost, with `failure`, was made all the same.
///
/// Whoever gets the write lock knows that it has ended, one way or the other. A commit of nothing
/// on top of it then shows that it is as durable as any, since one can be seen before a standby has it.
fn confirm(store: &Store, commit: &Cursor, failure: Failure) -> Fallible<()> {
    let is_made = store.write(|transaction, keys| {
        if !journal::holds(transaction, commit)? {
            return Ok(false);
        }
        let mut latest = journal::latest(transaction, keys)?;
        let head = latest.head;
        journal::append::<()>(transaction, keys, &mut latest, &[], head).map(|()| true)
    });
    match (is_made, failure.0) {
        (Ok(true), _) => Ok(()),
        (_, Error::Unavailable(cause)) => Err(Error::unavailable(format_args!(
            "a commit was not answered, and may have been made ({cause})"
        ))
        .into()),
        (_, other) => Err(other.into()),
    }
}
