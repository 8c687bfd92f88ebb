use std::collections::BTreeMap;
use std::fmt;
use std::ops::Bound::{self, Excluded, Included};
use std::ops::RangeBounds;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Key;
use crate::stored::{End, Stored};

/// What a table holds. Its JSON is a stored format, and each read clones it, so put a large row in
/// an `Arc`. A row must equal what its JSON parses to, since a read may give either.
pub trait Row: Clone + Serialize + DeserializeOwned {}

impl<V: Clone + Serialize + DeserializeOwned> Row for V {}

/// An ordered map, whose rows are in memory or in a [`Storage`](crate::Storage).
///
/// A clone of a table in memory is a copy. A clone of a stored one has the same rows.
#[derive(Clone)]
pub struct Table<K, V = ()>(Rows<K, V>);

#[derive(Clone)]
enum Rows<K, V> {
    Memory { rows: BTreeMap<K, V>, version: u64 },
    Stored(Stored<V>),
}

impl<K: Key, V: Row> Table<K, V> {
    pub(crate) fn stored(stored: Stored<V>) -> Self {
        Self(Rows::Stored(stored))
    }

    /// The row at `key`.
    pub fn get(&self, key: &K) -> Option<V> {
        match &self.0 {
            Rows::Memory { rows, .. } => rows.get(key).cloned(),
            Rows::Stored(stored) => stored.get(key),
        }
    }

    /// Whether there is a row at `key`.
    pub fn contains(&self, key: &K) -> bool {
        match &self.0 {
            Rows::Memory { rows, .. } => rows.contains_key(key),
            Rows::Stored(stored) => stored.contains(key),
        }
    }

    /// Puts a row, without reading the one that it replaces.
    pub fn insert(&mut self, key: K, value: V) {
        match &mut self.0 {
            Rows::Memory { rows, version } => {
                *version += 1;
                rows.insert(key, value);
            }
            Rows::Stored(stored) => stored.insert(&key, value),
        }
    }

    /// Removes a row, without reading it.
    pub fn remove(&mut self, key: &K) {
        match &mut self.0 {
            Rows::Memory { rows, version } => *version += u64::from(rows.remove(key).is_some()),
            Rows::Stored(stored) => stored.remove(key),
        }
    }

    /// Removes a row, and returns it.
    pub fn take(&mut self, key: &K) -> Option<V> {
        self.get(key).inspect(|_| self.remove(key))
    }

    /// The row with the lowest key.
    pub fn first(&self) -> Option<(K, V)> {
        match &self.0 {
            Rows::Memory { rows, .. } => rows.first_key_value().map(cloned),
            Rows::Stored(stored) => stored.first(),
        }
    }

    /// Every row, in order.
    pub fn iter(&self) -> Range<'_, K, V> {
        self.range(..)
    }

    /// The rows in `range`, in order. Each is read only when it is asked for.
    pub fn range(&self, range: impl RangeBounds<K>) -> Range<'_, K, V> {
        Range {
            table: self,
            left: (range.start_bound().cloned(), range.end_bound().cloned()),
        }
    }

    /// A number that is new whenever a row may have changed, here or in another replica. What is
    /// built from the rows holds for as long as this stays the same.
    pub fn version(&self) -> u64 {
        match &self.0 {
            Rows::Memory { version, .. } => *version,
            Rows::Stored(stored) => stored.version(),
        }
    }

    fn end_of(&self, range: &(Bound<K>, Bound<K>), end: End) -> Option<(K, V)> {
        let is_empty = match range {
            (Included(from), Included(to)) => from > to,
            (Included(from) | Excluded(from), Included(to) | Excluded(to)) => from >= to,
            _ => false,
        };
        let bounds = (range.0.as_ref(), range.1.as_ref());
        match (&self.0, end) {
            _ if is_empty => None,
            (Rows::Memory { rows, .. }, End::Front) => rows.range(bounds).next().map(cloned),
            (Rows::Memory { rows, .. }, End::Back) => rows.range(bounds).next_back().map(cloned),
            (Rows::Stored(stored), end) => stored.end_of(range, end),
        }
    }
}

fn cloned<K: Clone, V: Clone>((key, value): (&K, &V)) -> (K, V) {
    (key.clone(), value.clone())
}

/// An empty table in memory.
impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self(Rows::Memory {
            rows: BTreeMap::new(),
            version: 0,
        })
    }
}

/// Shows no row, since rows can be private.
impl<K, V> fmt::Debug for Table<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Rows::Memory { rows, .. } => write!(f, "Table({} rows)", rows.len()),
            Rows::Stored(stored) => write!(f, "Table(stored as {:?})", stored.id),
        }
    }
}

/// Some rows of a [`Table`], in order of key.
#[derive(Debug)]
pub struct Range<'a, K, V> {
    table: &'a Table<K, V>,
    left: (Bound<K>, Bound<K>),
}

impl<K: Key, V: Row> Iterator for Range<'_, K, V> {
    type Item = (K, V);

    fn next(&mut self) -> Option<(K, V)> {
        let (key, value) = self.table.end_of(&self.left, End::Front)?;
        self.left.0 = Excluded(key.clone());
        Some((key, value))
    }
}

impl<K: Key, V: Row> DoubleEndedIterator for Range<'_, K, V> {
    fn next_back(&mut self) -> Option<(K, V)> {
        let (key, value) = self.table.end_of(&self.left, End::Back)?;
        self.left.1 = Excluded(key.clone());
        Some((key, value))
    }
}
