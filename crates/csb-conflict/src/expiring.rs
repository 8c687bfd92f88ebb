use std::collections::{BTreeMap, BTreeSet};

use csb_envelope::{Digest, Timestamp};
use serde::{Deserialize, Serialize};

/// A table whose rows each count until a set time.
#[derive(Clone, Debug)]
pub(crate) struct Expiring<T> {
    rows: BTreeMap<Digest, Row<T>>,
    by_end: BTreeSet<(Timestamp, Digest)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Row<T> {
    pub(crate) until: Timestamp,
    pub(crate) value: T,
}

impl<T> Expiring<T> {
    pub(crate) fn current(&self, key: &Digest, now: Timestamp) -> Option<&Row<T>> {
        self.rows.get(key).filter(|row| now < row.until)
    }

    /// Puts the row, or removes it if there is none.
    pub(crate) fn set(&mut self, key: Digest, row: Option<Row<T>>) {
        if let Some(old) = self.rows.remove(&key) {
            self.by_end.remove(&(old.until, key));
        }
        if let Some(row) = row {
            self.by_end.insert((row.until, key));
            self.rows.insert(key, row);
        }
    }

    /// The row that ends first.
    pub(crate) fn first(&self) -> Option<(Timestamp, Digest)> {
        self.by_end.first().copied()
    }

    /// The row that ends first, if `key` is new and would take the table past `limit` rows.
    pub(crate) fn in_the_way(&self, key: &Digest, limit: usize) -> Option<(Timestamp, Digest)> {
        let full = self.rows.len() >= limit && !self.rows.contains_key(key);
        self.first().filter(|_| full)
    }

    pub(crate) fn rows(&self) -> impl Iterator<Item = (Digest, Option<Row<T>>)>
    where
        T: Clone,
    {
        self.rows.iter().map(|(key, row)| (*key, Some(row.clone())))
    }
}

impl<T> Default for Expiring<T> {
    fn default() -> Self {
        Self {
            rows: BTreeMap::new(),
            by_end: BTreeSet::new(),
        }
    }
}
