use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::Bound;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The first two bytes of each key of one table: its part's letter, and its number.
pub type TableId = [u8; 2];

/// Some keys. A table never asks for a range that is empty, open at either end, or not its own.
pub type ByteRange<'a> = (Bound<&'a [u8]>, Bound<&'a [u8]>);

/// An ordered map of bytes, which holds the rows of every stored [`Table`](crate::Table).
///
/// A read that fails finds nothing. The storage must remember that, and its host must then discard
/// the whole transaction.
pub trait Storage: Debug + Send + Sync {
    /// The value of `key`.
    fn get(&self, key: &[u8]) -> Option<Vec<u8>>;

    /// The lowest key in `range`, and its value.
    fn first(&self, range: ByteRange<'_>) -> Option<(Vec<u8>, Vec<u8>)>;

    /// The highest key in `range`, and its value.
    fn last(&self, range: ByteRange<'_>) -> Option<(Vec<u8>, Vec<u8>)>;

    /// Gives `key` a value, or with `None` removes it.
    fn set(&self, key: Vec<u8>, value: Option<Vec<u8>>);

    /// A number that is new whenever a row of `table` may have changed, by whatever means.
    fn version(&self, table: TableId) -> u64;

    /// Notes that a row of `table` does not have its table's form, which fails the transaction.
    fn report_bad_row(&self, table: TableId);
}

/// A [`Storage`] in memory. It shows what one must do, and lets a test restart a part on its rows.
#[derive(Debug, Default)]
pub struct MemoryStorage(Mutex<Contents>);

#[derive(Debug, Default)]
struct Contents {
    rows: BTreeMap<Vec<u8>, Vec<u8>>,
    versions: BTreeMap<TableId, u64>,
    operations: u64,
    has_bad_row: bool,
}

impl MemoryStorage {
    /// How many reads and writes it has served.
    pub fn operations(&self) -> u64 {
        self.lock().operations
    }

    /// The size of its keys and values.
    pub fn bytes(&self) -> usize {
        let rows = &self.lock().rows;
        rows.iter().map(|(key, row)| key.len() + row.len()).sum()
    }

    /// Whether any row has failed to be read or written.
    pub fn has_bad_row(&self) -> bool {
        self.lock().has_bad_row
    }

    fn lock(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn operate(&self) -> MutexGuard<'_, Contents> {
        let mut contents = self.lock();
        contents.operations += 1;
        contents
    }
}

impl Storage for MemoryStorage {
    fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.operate().rows.get(key).cloned()
    }

    fn first(&self, range: ByteRange<'_>) -> Option<(Vec<u8>, Vec<u8>)> {
        let contents = self.operate();
        let (key, value) = contents.rows.range::<[u8], _>(range).next()?;
        Some((key.clone(), value.clone()))
    }

    fn last(&self, range: ByteRange<'_>) -> Option<(Vec<u8>, Vec<u8>)> {
        let contents = self.operate();
        let (key, value) = contents.rows.range::<[u8], _>(range).next_back()?;
        Some((key.clone(), value.clone()))
    }

    fn set(&self, key: Vec<u8>, value: Option<Vec<u8>>) {
        let mut contents = self.operate();
        let table = key.first_chunk().copied().unwrap_or_default();
        *contents.versions.entry(table).or_default() += 1;
        match value {
            Some(value) => contents.rows.insert(key, value),
            None => contents.rows.remove(&key),
        };
    }

    fn version(&self, table: TableId) -> u64 {
        self.lock().versions.get(&table).copied().unwrap_or(0)
    }

    fn report_bad_row(&self, _: TableId) {
        self.lock().has_bad_row = true;
    }
}
