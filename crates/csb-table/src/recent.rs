//! What one stored table has read lately, so that it need not find and parse that again.

use std::collections::HashMap;

/// How many bytes of rows are kept. When there are more, all are forgotten.
const MAX_BYTES: usize = 128 << 10;

/// What a row costs beside its key and its stored form.
const ROW_BYTES: usize = 64;

/// Answers that hold for one version of a table.
pub(crate) struct Recent<V> {
    pub(crate) version: Option<u64>,
    /// The table's first row and its key, once that has been asked for.
    pub(crate) first: Option<Option<(Vec<u8>, V)>>,
    /// Each row, or `None` where there is none, and the size of its stored form.
    rows: HashMap<Vec<u8>, (Option<V>, usize)>,
    bytes: usize,
}

impl<V: Clone> Recent<V> {
    pub(crate) fn new() -> Self {
        Self {
            version: None,
            first: None,
            rows: HashMap::new(),
            bytes: 0,
        }
    }

    /// Forgets everything, unless it is of this `version`.
    pub(crate) fn keep_only(&mut self, version: u64) {
        if self.version != Some(version) {
            *self = Self::new();
            self.version = Some(version);
        }
    }

    pub(crate) fn row(&self, key: &[u8]) -> Option<&Option<V>> {
        self.rows.get(key).map(|(row, _)| row)
    }

    pub(crate) fn keep_row(&mut self, key: Vec<u8>, row: &Option<V>, size: usize) {
        if size < MAX_BYTES / 2 {
            self.grow(ROW_BYTES + key.len() + size);
            self.rows.insert(key, (row.clone(), size));
        }
    }

    /// Keeps the answers true through a write of the table's own.
    pub(crate) fn follow_write(&mut self, key: &[u8], row: Option<V>, size: usize) {
        let is_past_first = |first: &Option<(Vec<u8>, V)>| {
            first
                .as_ref()
                .is_some_and(|(first, _)| first.as_slice() < key)
        };
        self.first.take_if(|first| !is_past_first(first));
        if let Some(kept) = self.rows.get_mut(key) {
            self.bytes -= std::mem::replace(kept, (row, size)).1;
            self.grow(size);
        }
    }

    fn grow(&mut self, bytes: usize) {
        self.bytes += bytes;
        if self.bytes > MAX_BYTES {
            self.rows.clear();
            self.bytes = bytes;
        }
    }
}
