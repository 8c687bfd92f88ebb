use csb_table::{Key, Part, Row, Table};

/// Large rows that are found by a random key.
///
/// Each row lies under a number that is higher than those of the rows before it, so a storage
/// appends it, and only the small entry that gives the number lands at a random place.
#[derive(Clone, Debug)]
pub(super) struct Numbered<K, V> {
    pub(super) numbers: Table<K, u64>,
    pub(super) rows: Table<u64, V>,
}

impl<K: Key, V: Row> Numbered<K, V> {
    pub(super) fn open(part: Part<'_>, numbers: u8, rows: u8) -> Self {
        Self {
            numbers: part.table(numbers),
            rows: part.table(rows),
        }
    }

    pub(super) fn get(&self, key: &K) -> Option<(u64, V)> {
        let number = self.numbers.get(key)?;
        Some((number, self.rows.get(&number)?))
    }

    /// Returns the row's number, and the row that had the key and the number before.
    pub(super) fn insert(&mut self, key: K, row: V) -> (u64, Option<V>) {
        let (number, replaced) = self.get(&key).unzip();
        let number = number.unwrap_or_else(|| {
            let last = self.rows.iter().next_back();
            let number = last.map_or(0, |(last, _)| last.saturating_add(1));
            self.numbers.insert(key, number);
            number
        });
        self.rows.insert(number, row);
        (number, replaced)
    }

    pub(super) fn take(&mut self, key: &K) -> Option<(u64, V)> {
        let number = self.numbers.take(key)?;
        Some((number, self.rows.take(&number)?))
    }
}
