//! The rows that are in the journal's tail, and not yet in the tree.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use csb_table::TableId;

use super::gaps::Gaps;
use crate::entries::Cell;
use crate::journal::Changes;
use crate::span::Span;
use crate::tree::Change;

/// What a change weighs beside its key and value, since each costs time and memory to replay.
const CHANGE_BYTES: usize = 48;

/// Recent changes, which hide what the tree has at their keys.
#[derive(Default)]
pub(super) struct Overlay {
    /// `None` for a row that was removed.
    changes: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    /// The keys that this replica has written and not committed.
    uncommitted: BTreeSet<Vec<u8>>,
    /// Where neither the overlay nor the tree has a row.
    pub(super) gaps: Gaps,
    /// The `clock` at each table's latest change.
    versions: BTreeMap<u16, u64>,
    clock: u64,
    /// The `clock` when the overlay was last cleared, and any table may have changed.
    cleared_at: u64,
}

impl Overlay {
    pub(super) fn clear(&mut self) {
        let clock = self.clock + 1;
        *self = Self {
            clock,
            cleared_at: clock,
            ..Self::default()
        };
    }

    pub(super) fn version(&self, table: TableId) -> u64 {
        *self
            .versions
            .get(&u16::from_be_bytes(table))
            .unwrap_or(&self.cleared_at)
    }

    /// The latest change of `key`, if it has one.
    pub(super) fn get(&self, key: &[u8]) -> Option<Option<&[u8]>> {
        self.changes.get(key).map(Option::as_deref)
    }

    pub(super) fn range(
        &self,
        span: Span<'_>,
    ) -> impl DoubleEndedIterator<Item = Change<'_>> + Clone + use<'_> {
        let changes = self.changes.range::<[u8], _>(span.bounds());
        changes.map(|(key, value)| (key.as_slice(), value.as_deref()))
    }

    /// Makes a change that the next commit must store.
    pub(super) fn write(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) {
        let is_put = value.is_some();
        match self.changes.entry(key.clone()) {
            Entry::Occupied(old) if *old.get() == value => return,
            Entry::Occupied(mut old) => *old.get_mut() = value,
            Entry::Vacant(new) => _ = new.insert(value),
        }
        self.note_change(&key, is_put);
        self.uncommitted.insert(key);
    }

    /// Makes the changes of a commit.
    pub(super) fn replay(&mut self, changes: &Changes) {
        match changes {
            Changes::Rows(rows) => rows.iter().for_each(|(key, cell)| match cell {
                Cell::Value(value) => self.set(key.into(), Some(value.into())),
                _ => self.set(key.into(), None),
            }),
            Changes::Direct(tables) => {
                self.gaps = Gaps::default();
                tables.iter().for_each(|table| self.touch(*table));
            }
        }
    }

    pub(super) fn has_uncommitted(&self) -> bool {
        !self.uncommitted.is_empty()
    }

    /// The last change of each key that was written since the latest commit.
    pub(super) fn uncommitted(&self) -> impl Iterator<Item = Change<'_>> {
        let keys = self.uncommitted.iter();
        keys.map(|key| (key.as_slice(), self.get(key).flatten()))
    }

    pub(super) fn uncommitted_tables(&self) -> Vec<TableId> {
        let tables: BTreeSet<_> = self.uncommitted.iter().map(|key| table_of(key)).collect();
        tables.into_iter().collect()
    }

    pub(super) fn mark_committed(&mut self) {
        self.uncommitted.clear();
    }

    /// Drops the changes in `span`, which the tree has taken.
    pub(super) fn forget(&mut self, span: Span<'_>) {
        let keys: Vec<Vec<u8>> = self.range(span).map(|(key, _)| key.into()).collect();
        keys.iter().for_each(|key| _ = self.changes.remove(key));
    }

    fn set(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) {
        self.note_change(&key, value.is_some());
        self.changes.insert(key, value);
    }

    fn note_change(&mut self, key: &[u8], is_put: bool) {
        self.touch(table_of(key));
        if is_put {
            self.gaps.fill(key);
        }
    }

    fn touch(&mut self, table: TableId) {
        self.clock += 1;
        self.versions.insert(u16::from_be_bytes(table), self.clock);
    }
}

fn table_of(key: &[u8]) -> TableId {
    key.first_chunk().copied().unwrap_or_default()
}

/// How much `change` counts towards the size of the journal's tail.
pub(super) fn weight((key, value): Change<'_>) -> u64 {
    (CHANGE_BYTES + key.len() + value.map_or(0, <[u8]>::len)) as u64
}
