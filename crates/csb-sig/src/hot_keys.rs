use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use csb_envelope::Refusal;
use ed25519_dalek::Signature;

use crate::PublicKey;
use crate::key_table::KeyTable;
use crate::public_key::bad_signature;

/// Tables for the keys that sign most, at most `capacity` of them.
///
/// Only valid signatures count, and each build follows [`PRICE`] of them that had no table. So
/// forgeries build nothing, and no order of traffic makes building cost more than verifying.
/// No lock that a check waits for is held during arithmetic.
pub(crate) struct HotKeys {
    capacity: usize,
    tables: RwLock<Tables>,
    /// Whoever holds this is the only builder. The others skip counting rather than wait.
    candidates: Mutex<Candidates>,
}

/// The valid signatures that earn a table. Building one takes as long as about 20 checks.
const PRICE: usize = 32;

/// For each table allowed, how many checks without one pass before every count is halved.
const WINDOW: usize = 8 * PRICE;

type Tables = BTreeMap<[u8; 32], Arc<Hot>>;

struct Hot {
    table: KeyTable,
    uses: AtomicUsize,
}

/// The keys with no table. Halving drops the idle ones, which bounds the map to two windows.
#[derive(Default)]
struct Candidates {
    uses: BTreeMap<[u8; 32], usize>,
    since_halving: usize,
}

impl HotKeys {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            capacity,
            tables: RwLock::default(),
            candidates: Mutex::default(),
        }
    }

    /// Gives the same answer as [`PublicKey::verify`].
    pub(crate) fn verify(
        &self,
        key: &PublicKey,
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), Refusal> {
        let hot = self.tables().get(key.as_bytes()).cloned();
        let Some(hot) = hot else {
            key.verify(message, signature)?;
            self.count(key);
            return Ok(());
        };
        match Signature::from_slice(signature) {
            Ok(signature) if hot.table.verifies(message, &signature) => {
                hot.uses.fetch_add(1, Relaxed);
                Ok(())
            }
            _ => Err(bad_signature()),
        }
    }

    pub(crate) fn has_table(&self, key: &PublicKey) -> bool {
        self.tables().contains_key(key.as_bytes())
    }

    fn count(&self, key: &PublicKey) {
        let Ok(mut candidates) = self.candidates.try_lock() else {
            return;
        };
        let uses = candidates.uses.entry(*key.as_bytes()).or_default();
        *uses += 1;
        let uses = *uses;
        if uses.is_multiple_of(PRICE) && self.make_room(uses) {
            candidates.uses.remove(key.as_bytes());
            self.build(key, uses);
        }

        let window = self.capacity.saturating_mul(WINDOW);
        candidates.since_halving += 1;
        if candidates.since_halving >= window {
            candidates.since_halving = 0;
            candidates.uses.retain(|_, uses| {
                *uses /= 2;
                *uses > 0
            });
            for hot in self.tables().values() {
                // Capped, so that a long busy past does not keep an idle key in.
                hot.uses
                    .store(window.min(hot.uses.load(Relaxed) / 2), Relaxed);
            }
        }
    }

    /// Drops the least used table if need be, but only for a key that is over twice as busy.
    fn make_room(&self, uses: usize) -> bool {
        let tables = self.tables();
        if tables.len() < self.capacity {
            return true;
        }
        let counts = tables
            .iter()
            .map(|(key, hot)| (hot.uses.load(Relaxed), *key));
        let coldest = counts.min().filter(|(least, _)| *least < uses / 2);
        drop(tables);
        // The table is freed only after the lock is.
        let dropped = coldest.and_then(|(_, key)| self.tables_mut().remove(&key));
        dropped.is_some()
    }

    fn build(&self, key: &PublicKey, uses: usize) {
        if let Some(table) = KeyTable::new(key.0) {
            let uses = uses.into();
            self.tables_mut()
                .insert(*key.as_bytes(), Arc::new(Hot { table, uses }));
        }
    }

    fn tables(&self) -> RwLockReadGuard<'_, Tables> {
        self.tables.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn tables_mut(&self) -> RwLockWriteGuard<'_, Tables> {
        self.tables.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for HotKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HotKeys({} of {})", self.tables().len(), self.capacity)
    }
}
