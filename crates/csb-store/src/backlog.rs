//! The records of a replica in memory, before anyone has read them.
//!
//! Each is whole when it joins the backlog: salted, sealed, linked, and a leaf of the tree. Only
//! its copy into the tables waits, until the next transaction begins. That transaction also deletes
//! from the tables what the [`Window`] has dropped meanwhile, so a write never touches them.

mod window;

use std::sync::{Arc, Mutex, MutexGuard};

use csb_mem::storage::Keyring;
use csb_mem::{AuditId, Frontier, TreeHead};

use self::window::{Bound, Unread, Window};
use crate::engine::{Engine, Transaction};
use crate::error::Fallible;
use crate::journal::Cursor;
use crate::ledger::{self, Dropped};
use crate::{Admin, Appender, Error, Store, journal};

#[derive(Debug)]
pub(crate) struct Backlog {
    /// It has one connection. Whoever needs that and a lock takes the connection first.
    tables: Engine,
    copied: Mutex<Copied>,
    held: Mutex<Held>,
}

/// What writers use.
#[derive(Debug, Default)]
struct Held {
    window: Window,
    /// `None` once a transaction may have written, until the ledger's end has been read again.
    keys: Option<Arc<Keyring>>,
    is_lost: bool,
}

/// What the tables have been told.
#[derive(Debug, Default)]
struct Copied {
    dropped: Arc<Dropped>,
    /// The commit before the one that notes the latest copy, unless another has followed that one.
    /// Each copy replaces the note of the last, so that reading does not grow the journal.
    before_note: Option<Cursor>,
}

impl Admin<'_> {
    /// Has a ledger in memory keep this many records or bytes, in place of its usual
    /// [bound](Store::dropped). It does nothing to any other store.
    pub fn keep_in_memory(self, records: usize, bytes: usize) -> Result<(), Error> {
        let store = self.store;
        if let Engine::Backlog(backlog) = &store.engine {
            backlog.lock()?.window.bound = Bound { records, bytes };
        }
        Ok(())
    }
}

impl Store {
    /// How many of its oldest records the ledger has dropped. Only a node in memory drops any.
    ///
    /// Such a node keeps its newest 100,000 records, or 128 MiB of them if that is less, and drops a
    /// quarter at a time. No verdict depends on them, and the [`head`](Self::head) covers them all.
    /// Queries and audits cover the records that are kept. Whatever needs a dropped one, as every
    /// bundle and backup does, fails with [`Error::Dropped`].
    pub fn dropped(&self) -> Result<u64, Error> {
        self.read(|transaction, _| Ok(transaction.dropped().count()))
    }
}

impl Backlog {
    pub(crate) fn before(tables: Engine) -> Arc<Self> {
        Arc::new(Self {
            tables,
            copied: Mutex::default(),
            held: Mutex::default(),
        })
    }

    /// Runs `change`, and finishes the records that it appends.
    pub(crate) fn append<T>(
        &self,
        store: &Store,
        change: impl FnOnce(&mut Appender) -> T,
    ) -> Fallible<T> {
        let mut held = self.lock()?;
        if held.keys.is_none() {
            drop(held);
            held = self.resume(store, &self.begin(false)?)?;
        }
        let held = &mut *held;
        let keys = held.keys.as_ref().ok_or_else(lost)?;
        let mut appender = Appender::after(held.window.tree().size());
        let value = change(&mut appender);
        for draft in appender.drafts() {
            let appended = held.window.append(draft, keys);
            appended.inspect_err(|_| held.is_lost = true)?;
        }
        Ok(value)
    }

    /// Begins a transaction that sees every record that is kept so far.
    pub(crate) fn begin(&self, may_write: bool) -> Fallible<Transaction> {
        let transaction = self.tables.write()?;
        let mut copied = self.copied.lock().map_err(|_| lost())?;
        let mut held = self.lock()?;
        let (unread, head) = (held.window.take_unread(), held.window.tree().head());
        let (dropped, keys) = (held.window.dropped().clone(), held.keys.clone());
        held.keys.take_if(|_| may_write);
        drop(held);

        if let Err(failure) = copied.update(&transaction, keys.as_deref(), unread, dropped, head) {
            self.lock()?.is_lost = true;
            return Err(failure);
        }
        copied.before_note.take_if(|_| may_write);
        Ok(transaction.after(copied.dropped.clone()))
    }

    /// Begins a transaction that can be kept for long, since no writer needs the tables meanwhile.
    pub(crate) fn begin_long_read(&self, store: &Store) -> Fallible<Transaction> {
        let transaction = self.begin(false)?;
        drop(self.resume(store, &transaction)?);
        Ok(transaction)
    }

    /// Catches up with what the store has written itself, such as an erasure or a new data key.
    fn resume(&self, store: &Store, transaction: &Transaction) -> Fallible<MutexGuard<'_, Held>> {
        let mut held = self.lock()?;
        if held.keys.is_some() {
            return Ok(held);
        }
        let keys = store.keys.ring(transaction)?;
        let first = AuditId::new(held.window.tree().size() + 1);
        ledger::scan(transaction, &keys, first, None, |record, _| {
            held.window.follow(&record)
        })?;
        held.keys = Some(keys);
        Ok(held)
    }

    fn lock(&self) -> Fallible<MutexGuard<'_, Held>> {
        let held = self.held.lock().ok().filter(|held| !held.is_lost);
        Ok(held.ok_or_else(lost)?)
    }
}

impl Copied {
    /// Makes the tables hold the records after `dropped`, up to `head`.
    fn update(
        &mut self,
        transaction: &Transaction,
        keys: Option<&Keyring>,
        unread: Vec<Unread>,
        dropped: Frontier,
        head: TreeHead,
    ) -> Fallible<()> {
        if dropped.size() > self.dropped.count() {
            ledger::delete_oldest(transaction, dropped.size())?;
            let known = Arc::make_mut(&mut self.dropped);
            known.tree = dropped;
            known.lives = known.lives.split_off(&known.first_kept());
        }
        let has_records = unread.iter().any(|segment| !segment.is_empty());
        for segment in unread {
            ledger::insert(transaction, &segment.records())?;
            Arc::make_mut(&mut self.dropped).lives.extend(segment.lives);
        }
        if has_records {
            self.note(transaction, keys.ok_or_else(lost)?, head)?;
        }
        // The caller may roll back, and must take only its own writes with it.
        transaction.execute("COMMIT", &[])?;
        transaction.execute("BEGIN", &[])
    }

    fn note(&mut self, transaction: &Transaction, keys: &Keyring, head: TreeHead) -> Fallible<()> {
        let before = match self.before_note.take() {
            Some(before) => before,
            None => journal::latest(transaction, keys)?,
        };
        transaction.execute("DELETE FROM journal WHERE step > ?1", &[before.step.into()])?;
        journal::append_head(transaction, keys, self.before_note.insert(before), head)
    }
}

pub(crate) fn lost() -> Error {
    Error::unavailable(
        "a write to it broke off, and it is in memory, with no copy to start again from",
    )
}
