//! One table's rows as bytes in a [`Storage`].

use std::collections::HashMap;
use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::sync::{Arc, Mutex, PoisonError};

use crate::{Key, Row, Storage, TableId};

/// A shorter row is quicker to parse again than to look up.
const MIN_PARSED_ROW: usize = 128;

/// How many bytes of rows one table keeps parsed.
const MAX_PARSED_BYTES: usize = 256 << 10;

/// The JSON of `()`, which is the value of most indexes. It is stored as no bytes.
const NULL: &[u8] = b"null";

#[derive(Clone)]
pub(crate) struct Stored<V> {
    storage: Arc<dyn Storage>,
    pub(crate) id: TableId,
    parsed: Arc<Mutex<Parsed<V>>>,
}

/// The rows that were read lately, by their bytes, so that no entry can be out of date.
struct Parsed<V> {
    rows: HashMap<Vec<u8>, V>,
    bytes: usize,
}

/// Which end of a range to read.
#[derive(Clone, Copy)]
pub(crate) enum End {
    Front,
    Back,
}

impl<V: Row> Stored<V> {
    pub(crate) fn new(storage: Arc<dyn Storage>, id: TableId) -> Self {
        let (rows, bytes) = (HashMap::new(), 0);
        Self {
            storage,
            id,
            parsed: Arc::new(Mutex::new(Parsed { rows, bytes })),
        }
    }

    pub(crate) fn get(&self, key: &impl Key) -> Option<V> {
        self.parse(self.storage.get(&self.bytes_of(key))?)
    }

    pub(crate) fn contains(&self, key: &impl Key) -> bool {
        self.storage.get(&self.bytes_of(key)).is_some()
    }

    pub(crate) fn end_of<K: Key>(&self, range: &(Bound<K>, Bound<K>), end: End) -> Option<(K, V)> {
        let [letter, number] = self.id;
        let bytes = |bound: &Bound<K>, open| match bound {
            Unbounded => open,
            bound => bound.as_ref().map(|key| self.bytes_of(key)),
        };
        let from = bytes(&range.0, Included(self.id.into()));
        let to = bytes(&range.1, Excluded(vec![letter, number.saturating_add(1)]));
        let range = (
            from.as_ref().map(Vec::as_slice),
            to.as_ref().map(Vec::as_slice),
        );
        let (key, value) = match end {
            End::Front => self.storage.first(range),
            End::Back => self.storage.last(range),
        }?;
        let key = key.strip_prefix(&self.id);
        let key = self.checked(key.and_then(|mut key| K::read(&mut key)))?;
        Some((key, self.parse(value)?))
    }

    pub(crate) fn insert(&self, key: &impl Key, value: &V) {
        if let Some(json) = self.checked(serde_json::to_vec(value).ok()) {
            let value = if json == NULL { Vec::new() } else { json };
            self.storage.set(self.bytes_of(key), Some(value));
        }
    }

    pub(crate) fn remove(&self, key: &impl Key) {
        self.storage.set(self.bytes_of(key), None);
    }

    pub(crate) fn version(&self) -> u64 {
        self.storage.version(self.id)
    }

    fn bytes_of(&self, key: &impl Key) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(48);
        bytes.extend(self.id);
        key.write(&mut bytes);
        bytes
    }

    fn parse(&self, bytes: Vec<u8>) -> Option<V> {
        let json = if bytes.is_empty() { NULL } else { &bytes };
        let parse = || self.checked(serde_json::from_slice::<V>(json).ok());
        if !(MIN_PARSED_ROW..MAX_PARSED_BYTES / 4).contains(&bytes.len()) {
            return parse();
        }
        let mut parsed = self.parsed.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(value) = parsed.rows.get(&bytes) {
            return Some(value.clone());
        }
        let value = parse()?;
        parsed.bytes += bytes.len();
        if parsed.bytes > MAX_PARSED_BYTES {
            parsed.rows.clear();
            parsed.bytes = bytes.len();
        }
        parsed.rows.insert(bytes, value.clone());
        Some(value)
    }

    fn checked<T>(&self, value: Option<T>) -> Option<T> {
        if value.is_none() {
            self.storage.report_bad_row(self.id);
        }
        value
    }
}
