use csb_envelope::{Digest, Timestamp};
use csb_table::{Part, Single, Table};
use serde::{Deserialize, Serialize};

use crate::Source;

/// A table whose rows each count until a set time.
#[derive(Clone, Debug)]
pub(crate) struct Expiring<T> {
    rows: Table<Digest, Row<T>>,
    by_end: Table<(Timestamp, Digest)>,
    count: Single<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Row<T> {
    pub(crate) until: Timestamp,
    pub(crate) value: T,
}

impl<T: csb_table::Row> Expiring<T> {
    pub(super) fn in_part(part: Part<'_>, [rows, by_end, count]: [u8; 3]) -> Self {
        Self {
            rows: part.table(rows),
            by_end: part.table(by_end),
            count: part.single(count),
        }
    }

    pub(crate) fn current(&self, key: &Digest, now: Timestamp) -> Option<Row<T>> {
        self.rows.get(key).filter(|row| now < row.until)
    }

    /// The current row of a table that is kept by source.
    pub(crate) fn about(&self, source: &Source, now: Timestamp) -> Option<Row<T>> {
        let row = self.current(&source.digest(), now);
        row.or_else(|| self.current(&source.digest_as_written(), now))
    }

    /// Puts the row, or removes it if there is none.
    pub(super) fn set(&mut self, key: Digest, row: Option<Row<T>>) {
        let mut count = self.count.get();
        if let Some(old) = self.rows.take(&key) {
            self.by_end.remove(&(old.until, key));
            count = count.saturating_sub(1);
        }
        if let Some(row) = row {
            self.by_end.insert((row.until, key), ());
            self.rows.insert(key, row);
            count += 1;
        }
        self.count.set(count);
    }

    /// The row that ends first.
    pub(super) fn first(&self) -> Option<(Timestamp, Digest)> {
        self.by_end.first().map(|(key, ())| key)
    }

    /// The row that ends first, if `key` is new and would take the table past `limit` rows.
    pub(crate) fn in_the_way(&self, key: &Digest, limit: usize) -> Option<(Timestamp, Digest)> {
        let is_full = self.count.get() >= limit && !self.rows.contains(key);
        is_full.then(|| self.first())?
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = (Digest, Option<Row<T>>)> {
        self.rows.iter().map(|(key, row)| (key, Some(row)))
    }
}
