//! The records of a replica in memory, before anyone has read them.
//!
//! Each is whole when it joins the backlog: salted, sealed, linked, and a leaf of the tree. Only
//! its copy into the tables waits, until the next transaction begins.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use csb_mem::{AuditId, Frontier, Keyring};

use crate::engine::{Engine, Transaction};
use crate::error::Fallible;
use crate::ledger::{self, Finished, Latest};
use crate::{Appender, Error, Store, journal};

#[derive(Debug)]
pub(crate) struct Backlog {
    /// It has one connection. Whoever needs both takes that before `held`.
    tables: Engine,
    held: Mutex<Held>,
}

#[derive(Debug, Default)]
struct Held {
    records: Vec<Finished>,
    tree: Frontier,
    latest: Latest,
    /// `None` once a transaction may have written, until the ledger's end has been read again.
    keys: Option<Arc<Keyring>>,
    is_lost: bool,
}

impl Backlog {
    pub(crate) fn before(tables: Engine) -> Arc<Self> {
        Arc::new(Self {
            tables,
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
            held = self.resume(store)?;
        }
        let held = &mut *held;
        let keys = held.keys.as_ref().ok_or_else(lost)?;
        let mut appender = Appender::after(held.tree.size());
        let value = change(&mut appender);
        for draft in appender.drafts() {
            let record = draft.finish(keys, &mut held.tree, &mut held.latest);
            held.records
                .push(record.inspect_err(|_| held.is_lost = true)?);
        }
        Ok(value)
    }

    /// Begins a transaction that sees every record so far.
    pub(crate) fn begin(&self, may_write: bool) -> Fallible<Transaction> {
        let transaction = self.tables.write()?;
        let mut held = self.lock()?;
        let (records, head) = (std::mem::take(&mut held.records), held.tree.head());
        let keys = if may_write {
            held.keys.take()
        } else {
            held.keys.clone()
        };
        drop(held);

        let copy = |keys: &Keyring| {
            ledger::insert(&transaction, &records)?;
            let mut cursor = journal::latest(&transaction, keys)?;
            journal::append::<()>(&transaction, keys, &mut cursor, &[], head)?;
            // The caller may roll back, and must take only its own writes with it.
            transaction.execute("COMMIT", &[])?;
            transaction.execute("BEGIN", &[])
        };
        if let Some(keys) = keys.filter(|_| !records.is_empty())
            && let Err(failure) = copy(&keys)
        {
            self.lock()?.is_lost = true;
            return Err(failure);
        }
        Ok(transaction)
    }

    /// Catches up with what the store has written itself, such as an erasure or a new data key.
    fn resume(&self, store: &Store) -> Fallible<MutexGuard<'_, Held>> {
        let transaction = self.begin(false)?;
        let keys = store.keys.ring(&transaction)?;
        let mut held = self.lock()?;
        let (first, mut latest) = (AuditId::new(held.tree.size() + 1), HashMap::new());
        ledger::scan(&transaction, &keys, first, None, |record, _| {
            let leaf = record.leaf();
            latest.extend(leaf.thread().zip(Some((leaf.id(), leaf.hash()))));
            Ok(())
        })?;
        held.tree = ledger::frontier(&transaction, journal::head(&transaction, &keys)?)?;
        held.latest.extend(latest);
        held.keys = Some(keys);
        Ok(held)
    }

    fn lock(&self) -> Fallible<MutexGuard<'_, Held>> {
        let held = self.held.lock().ok().filter(|held| !held.is_lost);
        Ok(held.ok_or_else(lost)?)
    }
}

pub(crate) fn lost() -> Error {
    Error::unavailable(
        "a write to it broke off, and it is in memory, with no copy to start again from",
    )
}
