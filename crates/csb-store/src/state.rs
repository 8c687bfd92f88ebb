//! The working state as a whole: what a replica needs of it, and what a store does to it in any format.

use csb_mem::storage::Keyring;
use csb_table::Tables;
use serde::de::DeserializeOwned;

use crate::engine::Transaction;
use crate::error::Fallible;
use crate::paged::{Pace, Rows};
use crate::{earlier, journal, tree};

/// What a [`Replica`](crate::Replica) keeps: rows in tables, and caches that are built from them.
pub trait State {
    /// A change as formats 1 and 2 stored it.
    type Earlier: DeserializeOwned;

    /// Forgets everything, and uses `tables` from here on. It must read nothing.
    ///
    /// A replica calls it before first use, and after any failure or reload.
    fn attach(&mut self, tables: &Tables);

    /// Rebuilds the caches whose tables have a new version. It must write nothing.
    ///
    /// A replica calls it before each closure, with the tables readable.
    fn refresh(&mut self);

    /// Replays one change of an earlier format into the tables.
    fn upgrade(&mut self, change: Self::Earlier);

    /// Called once after the last change of an earlier format.
    fn finish_upgrade(&mut self);
}

/// The state of a replica that only writes records.
///
/// It reads no earlier change but `null`, so it cannot migrate a store and lose that store's state.
impl State for () {
    type Earlier = ();

    fn attach(&mut self, _: &Tables) {}

    fn refresh(&mut self) {}

    fn upgrade(&mut self, (): ()) {}

    fn finish_upgrade(&mut self) {}
}

/// Checks that the whole working state can be read, whatever its type.
pub(crate) fn check(transaction: &Transaction, keys: &Keyring) -> Fallible<()> {
    let Some(layout) = journal::latest(transaction, keys)?.layout else {
        return earlier::check(transaction, keys);
    };
    journal::check(transaction, keys, &layout)?;
    tree::check(transaction, keys, layout.root)
}

/// Seals some of the working state under the newest key, beginning with a `place` of 0. Returns the
/// place to go on from, if any, which in a tree is a page's id. It leaves the journal alone.
///
/// A store that is migrated between two calls has every page under the newest key already.
pub(crate) fn reseal(
    transaction: &Transaction,
    keys: &Keyring,
    place: u64,
) -> Fallible<Option<u64>> {
    match journal::latest(transaction, keys)?.layout {
        Some(_) => tree::reseal(transaction, keys, place),
        None => earlier::reseal(transaction, keys, place),
    }
}

/// Leaves the store with no working state, and no earlier form of one.
pub(crate) fn clear(transaction: &Transaction, keys: &Keyring) -> Fallible<()> {
    let (latest, mut rows) = (journal::latest(transaction, keys)?, Rows::default());
    rows.remove_all(transaction, &latest)?;
    let effects = rows.flush(transaction, keys, &latest, Pace::AtOnce)?;
    journal::append(transaction, keys, &latest, &effects, latest.head).map(drop)
}
