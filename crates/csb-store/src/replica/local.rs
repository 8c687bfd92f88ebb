//! One replica's state, and how it catches up with the store.

use std::sync::Arc;

use csb_mem::storage::Keyring;
use csb_table::Tables;

use crate::engine::{Ahead, Transaction, Value};
use crate::error::Fallible;
use crate::journal::{self, Cursor};
use crate::ledger::Tail;
use crate::paged::Paged;
use crate::witness::Point;
use crate::{Error, State, Store, earlier, keys, tree};

/// A state, and the storage under its tables.
#[derive(Debug)]
pub(super) struct Local<S> {
    pub(super) state: S,
    pub(super) paged: Arc<Paged>,
    /// `None` when the rows cannot be trusted to match the store, or a transaction has taken it.
    pub(super) synced: Option<Synced>,
}

/// The commit that a replica's rows match, and what the replica knows as of that commit.
#[derive(Debug)]
pub(super) struct Synced {
    pub(super) cursor: Cursor,
    pub(super) keys: Arc<Keyring>,
    pub(super) tail: Tail,
    /// A point that `cursor` is known to have grown from.
    pub(super) witnessed: Option<Point>,
}

/// A transaction that takes no write lock.
#[derive(Debug)]
pub(super) struct Reading {
    transaction: Transaction,
    /// `None` if the witness was not asked.
    pub(super) is_rolled_back: Option<bool>,
}

impl Synced {
    /// Whether the store has lost `point`, which its witness saw.
    pub(super) fn has_lost(
        &mut self,
        point: Option<Point>,
        transaction: &Transaction,
    ) -> Fallible<bool> {
        let Some(point) = point.filter(|it| self.witnessed != Some(*it)) else {
            return Ok(false);
        };
        let is_lost = point.is_lost(transaction, &self.cursor)?;
        self.witnessed = (!is_lost).then_some(point);
        Ok(is_lost)
    }
}

/// What [`Local::sync`] reads when it is given `from`.
pub(super) fn ahead(store: &Store, from: Option<&Cursor>) -> Vec<Ahead<'static>> {
    if !store.engine.is_remote() {
        return Vec::new();
    }
    let mut ahead = vec![Ahead::scan(&keys::KEYS, Value::FIRST)];
    if let Some(from) = from.filter(|from| from.layout.is_some()) {
        ahead.extend(journal::ahead(from));
        ahead.push(Ahead::scan(&tree::WRITTEN_SINCE, from.step.into()));
    }
    ahead
}

impl<S: State> Local<S> {
    pub(super) fn cursor(&self) -> Option<Cursor> {
        self.synced.as_ref().map(|synced| synced.cursor.clone())
    }

    /// Brings the rows to the latest commit of `transaction`.
    ///
    /// `from` is the [`cursor`](Self::cursor) when the transaction began, which a reader may have
    /// moved since. `witnessed` is noted if one of the commits on the way leads to it.
    pub(super) fn sync(
        &mut self,
        store: &Store,
        transaction: &Transaction,
        from: Option<Cursor>,
        witnessed: Option<Point>,
    ) -> Fallible<Synced> {
        let before = self.synced.take().zip(from);
        // Another replica may have rotated the data key.
        let keys = store.keys.ring(transaction)?;
        if let Some((synced, from)) = before {
            let keys = keys.clone();
            let mut synced = Synced { keys, ..synced };
            if self.follow(transaction, &mut synced, from, witnessed)? {
                return Ok(synced);
            }
        }
        Ok(Synced {
            cursor: self.load(transaction, &keys)?,
            tail: Tail::default(),
            witnessed: None,
            keys,
        })
    }

    /// Brings the rows to the latest commit, in a transaction that takes no write lock.
    pub(super) fn begin_reading(&mut self, store: &Store, asks_witness: bool) -> Fallible<Reading> {
        let witnessed = asks_witness.then(|| store.witnessed()).transpose()?;
        let (witnessed, from) = (witnessed.flatten(), self.cursor());
        let ahead = ahead(store, from.as_ref());
        let transaction = store.engine.read_at_once_with(&ahead)?;
        let mut synced = self.sync(store, &transaction, from, witnessed)?;
        let is_rolled_back = synced.has_lost(witnessed, &transaction)?;
        self.synced = Some(synced);
        Ok(Reading {
            transaction,
            is_rolled_back: asks_witness.then_some(is_rolled_back),
        })
    }

    /// Runs `query` in `reading`, which must be the latest transaction that moved the rows.
    pub(super) fn read<T>(
        &mut self,
        mut reading: Reading,
        query: impl FnOnce(&mut S, bool) -> T,
    ) -> Fallible<(Reading, T)> {
        let synced = self.synced.take().ok_or_else(written_in_read)?;
        let query = |state: &mut S| query(state, reading.is_rolled_back == Some(true));
        let (transaction, value) = self.run(reading.transaction, &synced, query)?;
        if self.paged.rows().has_uncommitted() {
            return Err(written_in_read().into());
        }
        (self.synced, reading.transaction) = (Some(synced), transaction);
        Ok((reading, value))
    }

    /// Runs `job` on the state, whose tables read through `transaction`.
    pub(super) fn run<T>(
        &mut self,
        transaction: Transaction,
        synced: &Synced,
        job: impl FnOnce(&mut S) -> T,
    ) -> Fallible<(Transaction, T)> {
        let refresh = || self.state.refresh();
        let (transaction, ()) = self.paged.lend(transaction, &synced.keys, refresh)?;
        let job = || job(&mut self.state);
        self.paged.lend(transaction, &synced.keys, job)
    }

    pub(super) fn attach(&mut self) {
        self.state.attach(&Tables::stored(self.paged.clone()));
    }

    /// Replays the commits after `synced`. Returns false if the journal does not go on from there.
    fn follow(
        &self,
        transaction: &Transaction,
        synced: &mut Synced,
        mut from: Cursor,
        witnessed: Option<Point>,
    ) -> Fallible<bool> {
        if from.layout.is_none() {
            return Ok(journal::latest(transaction, &synced.keys)? == synced.cursor);
        }
        if !journal::holds(transaction, &from)? {
            return Ok(false);
        }
        let (mut rows, first) = (self.paged.rows(), from.step);
        let mut is_reached = from == synced.cursor;
        journal::follow(transaction, &synced.keys, &mut from, |cursor, effects| {
            if is_reached {
                rows.replay(effects);
            }
            is_reached = is_reached || *cursor == synced.cursor;
            if witnessed == Some(Point::of(cursor)) {
                synced.witnessed = witnessed;
            }
        })?;
        if transaction.is_remote() && from.step > first {
            rows.pages(transaction, &synced.keys)
                .cache_written_since(first)?;
        }
        synced.cursor = from;
        Ok(is_reached)
    }

    /// Starts again from the journal's tail, or from the whole state of an earlier format.
    fn load(&mut self, transaction: &Transaction, keys: &Keyring) -> Fallible<Cursor> {
        self.paged.rows().clear();
        self.attach();
        let latest = journal::latest(transaction, keys)?;
        if let Some(layout) = &latest.layout {
            self.paged.rows().load(transaction, keys, layout)?;
            return Ok(latest);
        }
        earlier::replay(transaction, keys, |change| self.state.upgrade(change))?;
        self.state.finish_upgrade();
        let mut rows = self.paged.rows();
        rows.mark_committed();
        rows.check().map(|()| latest)
    }
}

fn written_in_read() -> Error {
    Error::Invalid("a stored table was written outside its replica's `write`".into())
}
