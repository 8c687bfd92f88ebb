//! The working state's rows: an overlay of recent changes, on top of the tree.
//!
//! The overlay is what replaying the journal's tail gives. Each commit adds one row to the journal,
//! and moves a bounded part of the overlay into the tree, so the tail stays short.

mod flush;
mod gaps;
mod overlay;
mod search;

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use csb_mem::storage::Keyring;
use csb_table::{ByteRange, Storage, TableId};

pub(crate) use self::flush::Pace;
use self::overlay::Overlay;
use crate::Error;
use crate::engine::Transaction;
use crate::entries::Link;
use crate::error::{Failure, Fallible};
use crate::journal::{self, Cursor, Effects, Layout};
use crate::span::{End, Span};
use crate::tree::{self, Cache, Pages};

/// The storage under a replica's tables.
#[derive(Default)]
pub(crate) struct Paged(Mutex<Rows>);

/// The rows as of one commit, with the changes that are yet to be committed.
#[derive(Default)]
pub(crate) struct Rows {
    overlay: Overlay,
    root: Option<Link>,
    cache: Cache,
    /// Where pages are read from, while a caller's closure runs.
    source: Option<(Transaction, Arc<Keyring>)>,
    /// The first read that failed. From then on every read finds nothing.
    failure: Option<Error>,
}

impl Paged {
    pub(crate) fn rows(&self) -> MutexGuard<'_, Rows> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `job`, whose reads of pages go through `transaction`. If one of them fails, or `job`
    /// panics, the transaction is rolled back.
    pub(crate) fn lend<T>(
        &self,
        transaction: Transaction,
        keys: &Arc<Keyring>,
        job: impl FnOnce() -> T,
    ) -> Fallible<(Transaction, T)> {
        struct Loan<'a>(&'a Paged);

        impl Drop for Loan<'_> {
            fn drop(&mut self) {
                self.0.rows().source = None;
            }
        }

        self.rows().source = Some((transaction, keys.clone()));
        let _loan = Loan(self);
        let value = job();
        let mut rows = self.rows();
        rows.check()?;
        let (transaction, _) = rows.source.take().ok_or_else(outside_transaction)?;
        Ok((transaction, value))
    }

    fn read<T>(&self, read: impl FnOnce(&mut Rows) -> Fallible<Option<T>>) -> Option<T> {
        let mut rows = self.rows();
        rows.check().ok()?;
        read(&mut rows).unwrap_or_else(|failure| {
            rows.failure = Some(failure.0);
            None
        })
    }
}

impl Storage for Paged {
    fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.read(|rows| match (rows.overlay.get(key), rows.root) {
            (Some(value), _) => Ok(value.map(Into::into)),
            (None, Some(root)) => pages(&rows.source, &mut rows.cache)?.get(root, key),
            (None, None) => Ok(None),
        })
    }

    fn first(&self, range: ByteRange<'_>) -> Option<(Vec<u8>, Vec<u8>)> {
        Span::of(range, |span| self.read(|rows| rows.find(span, End::Front)))
    }

    fn last(&self, range: ByteRange<'_>) -> Option<(Vec<u8>, Vec<u8>)> {
        Span::of(range, |span| self.read(|rows| rows.find(span, End::Back)))
    }

    fn set(&self, key: Vec<u8>, value: Option<Vec<u8>>) {
        self.rows().overlay.write(key, value);
    }

    fn version(&self, table: TableId) -> u64 {
        self.rows().overlay.version(table)
    }

    fn report_bad_row(&self, [letter, number]: TableId) {
        self.rows().failure.get_or_insert(Error::Damaged(format!(
            "a row of table {}{number} of its working state does not have that table's form",
            letter.escape_ascii()
        )));
    }
}

impl fmt::Debug for Paged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Paged(..)")
    }
}

impl Rows {
    /// Forgets every row, and any failure.
    pub(crate) fn clear(&mut self) {
        self.overlay.clear();
        (self.root, self.failure) = (None, None);
    }

    /// Fails if any read has.
    pub(crate) fn check(&self) -> Fallible<()> {
        self.failure.clone().map_or(Ok(()), |it| Err(it.into()))
    }

    pub(crate) fn has_uncommitted(&self) -> bool {
        self.overlay.has_uncommitted()
    }

    /// Takes the rows as they are for what the store holds.
    pub(crate) fn mark_committed(&mut self) {
        self.overlay.mark_committed();
    }

    /// Fills rows that are clear with those of the latest commit, whose `layout` is given.
    pub(crate) fn load(
        &mut self,
        transaction: &Transaction,
        keys: &Keyring,
        layout: &Layout,
    ) -> Fallible<()> {
        self.root = layout.root;
        journal::read_tail(transaction, keys, layout, |effects| self.replay(effects))
    }

    /// Removes every row. The commit after `latest` must then be flushed [at once](Pace::AtOnce).
    pub(crate) fn remove_all(
        &mut self,
        transaction: &Transaction,
        latest: &Cursor,
    ) -> Fallible<()> {
        self.clear();
        match latest.layout {
            Some(_) => tree::clear(transaction),
            None => Ok(()),
        }
    }

    /// Does to the rows what a commit did in the replica that made it.
    pub(crate) fn replay(&mut self, effects: &Effects) {
        self.overlay.replay(&effects.changes);
        if let Some(span) = effects.flushed_span() {
            self.overlay.forget(span);
        }
        self.root = effects.layout.root;
    }

    pub(crate) fn pages<'a>(
        &'a mut self,
        transaction: &'a Transaction,
        keys: &'a Keyring,
    ) -> Pages<'a> {
        Pages {
            transaction,
            keys,
            cache: &mut self.cache,
        }
    }
}

fn pages<'a>(
    source: &'a Option<(Transaction, Arc<Keyring>)>,
    cache: &'a mut Cache,
) -> Fallible<Pages<'a>> {
    let (transaction, keys) = source.as_ref().ok_or_else(outside_transaction)?;
    Ok(Pages {
        transaction,
        keys,
        cache,
    })
}

fn outside_transaction() -> Failure {
    Error::Invalid("a stored table was read outside its replica's `read` or `write`".into()).into()
}
