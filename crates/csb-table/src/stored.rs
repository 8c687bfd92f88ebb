//! One table's rows as bytes in a [`Storage`].

use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::recent::Recent;
use crate::{Key, Row, Storage, TableId};

/// The JSON of `()`, which is the value of most indexes. It is stored as no bytes.
const NULL: &[u8] = b"null";

#[derive(Clone)]
pub(crate) struct Stored<V> {
    storage: Arc<dyn Storage>,
    pub(crate) id: TableId,
    recent: Arc<Mutex<Recent<V>>>,
}

/// Which end of a range to read.
#[derive(Clone, Copy)]
pub(crate) enum End {
    Front,
    Back,
}

impl<V: Row> Stored<V> {
    pub(crate) fn new(storage: Arc<dyn Storage>, id: TableId) -> Self {
        let recent = Arc::new(Mutex::new(Recent::new()));
        Self {
            storage,
            id,
            recent,
        }
    }

    pub(crate) fn get(&self, key: &impl Key) -> Option<V> {
        let (key, mut recent) = (self.bytes_of(key), self.recent());
        if let Some(row) = recent.row(&key) {
            return row.clone();
        }
        let bytes = self.storage.get(&key);
        let row = bytes.as_deref().and_then(|bytes| self.parse(bytes));
        recent.keep_row(key, &row, bytes.map_or(0, |bytes| bytes.len()));
        row
    }

    pub(crate) fn contains(&self, key: &impl Key) -> bool {
        self.storage.get(&self.bytes_of(key)).is_some()
    }

    /// Most tables of timers are asked this at every write, and seldom have a new answer.
    pub(crate) fn first<K: Key>(&self) -> Option<(K, V)> {
        let mut recent = self.recent();
        let read = || self.bytes_at::<K>(&(Unbounded, Unbounded), End::Front);
        let (key, row) = recent.first.get_or_insert_with(read).as_ref()?;
        Some((self.parse_key(key)?, row.clone()))
    }

    pub(crate) fn end_of<K: Key>(&self, range: &(Bound<K>, Bound<K>), end: End) -> Option<(K, V)> {
        let (key, row) = self.bytes_at(range, end)?;
        Some((self.parse_key(&key)?, row))
    }

    pub(crate) fn insert(&self, key: &impl Key, value: V) {
        if let Some(json) = self.checked(serde_json::to_vec(&value).ok()) {
            let bytes = if json == NULL { Vec::new() } else { json };
            self.set(key, Some((value, bytes)));
        }
    }

    pub(crate) fn remove(&self, key: &impl Key) {
        self.set(key, None);
    }

    pub(crate) fn version(&self) -> u64 {
        self.storage.version(self.id)
    }

    fn set(&self, key: &impl Key, row: Option<(V, Vec<u8>)>) {
        let (key, mut recent) = (self.bytes_of(key), self.recent());
        let (row, bytes) = row.unzip();
        recent.follow_write(&key, row, bytes.as_ref().map_or(0, Vec::len));
        self.storage.set(key, bytes);
        recent.version = Some(self.version());
    }

    /// What was read lately, if nobody else has written since.
    fn recent(&self) -> MutexGuard<'_, Recent<V>> {
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        recent.keep_only(self.version());
        recent
    }

    /// The row at one `end` of `range`, and the bytes of its key.
    fn bytes_at<K: Key>(&self, range: &(Bound<K>, Bound<K>), end: End) -> Option<(Vec<u8>, V)> {
        let [letter, number] = self.id;
        let bytes = |bound: &Bound<K>| bound.as_ref().map(|key| self.bytes_of(key));
        let (from, to, next_table) = (
            bytes(&range.0),
            bytes(&range.1),
            [letter, number.saturating_add(1)],
        );
        let range = (
            or(&from, Included(&self.id)),
            or(&to, Excluded(&next_table)),
        );
        let (key, value) = match end {
            End::Front => self.storage.first(range),
            End::Back => self.storage.last(range),
        }?;
        Some((key, self.parse(&value)?))
    }

    fn bytes_of(&self, key: &impl Key) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(48);
        bytes.extend(self.id);
        key.write(&mut bytes);
        bytes
    }

    fn parse_key<K: Key>(&self, bytes: &[u8]) -> Option<K> {
        let key = bytes.strip_prefix(&self.id);
        self.checked(key.and_then(|mut key| K::read(&mut key)))
    }

    fn parse(&self, bytes: &[u8]) -> Option<V> {
        let json = if bytes.is_empty() { NULL } else { bytes };
        self.checked(serde_json::from_slice(json).ok())
    }

    fn checked<T>(&self, value: Option<T>) -> Option<T> {
        if value.is_none() {
            self.storage.report_bad_row(self.id);
        }
        value
    }
}

/// `bound`, or `otherwise` if that is open.
fn or<'a>(bound: &'a Bound<Vec<u8>>, otherwise: Bound<&'a [u8]>) -> Bound<&'a [u8]> {
    match bound {
        Unbounded => otherwise,
        bound => bound.as_ref().map(Vec::as_slice),
    }
}
