use csb_table::{Key, Table};

/// A number for each key, such as what each sender has used of a quota. Zero takes no row.
#[derive(Debug)]
pub(crate) struct Counts<K>(Table<K, usize>);

impl<K: Key> Counts<K> {
    pub(super) fn new(table: Table<K, usize>) -> Self {
        Self(table)
    }

    pub(crate) fn get(&self, key: &K) -> usize {
        self.0.get(key).unwrap_or(0)
    }

    pub(crate) fn set(&mut self, key: K, count: usize) {
        match count {
            0 => self.0.remove(&key),
            count => self.0.insert(key, count),
        }
    }

    pub(crate) fn increment(&mut self, key: K) {
        let count = self.get(&key) + 1;
        self.set(key, count);
    }

    pub(crate) fn decrement(&mut self, key: K) {
        let count = self.get(&key).saturating_sub(1);
        self.set(key, count);
    }
}
