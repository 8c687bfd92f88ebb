//! The `jti`s of this node's MCP calls that have had no result, by a hash of each call.

use csb_envelope::{Digest, Timestamp};
use csb_table::{Part, Table};

/// How many expired entries go when one is added.
const PRUNED_PER_PUT: usize = 4;

/// The most that are kept of calls which are identical.
const MAX_ALIKE: usize = 64;

#[derive(Debug)]
pub(crate) struct Unanswered {
    /// Each `jti` with its expiry, oldest first.
    by_call: Table<Digest, Vec<(String, Timestamp)>>,
    by_expiry: Table<(Timestamp, Digest), ()>,
}

impl Unanswered {
    pub(super) fn new(part: Part<'_>) -> Self {
        Self {
            by_call: part.table(0),
            by_expiry: part.table(1),
        }
    }

    pub(crate) fn has(&self, call: Digest) -> bool {
        self.by_call.contains(&call)
    }

    pub(crate) fn take(&mut self, call: Digest, now: Timestamp) -> Option<String> {
        self.edit(call, now, |kept| {
            (!kept.is_empty()).then(|| kept.remove(0).0)
        })
    }

    pub(crate) fn put(&mut self, call: Digest, entry: (String, Timestamp), now: Timestamp) {
        let oldest = self
            .by_expiry
            .iter()
            .map(|(key, ())| key)
            .take(PRUNED_PER_PUT);
        for key in Vec::from_iter(oldest.take_while(|(expiry, _)| *expiry <= now)) {
            self.by_expiry.remove(&key);
            self.edit(key.1, now, |_| ());
        }
        self.by_expiry.insert((entry.1, call), ());
        self.edit(call, now, |kept| {
            kept.retain(|(jti, _)| *jti != entry.0);
            kept.truncate(MAX_ALIKE - 1);
            kept.push(entry);
        });
    }

    /// Changes the entries of `call` that have not expired, and drops the others.
    fn edit<T>(
        &mut self,
        call: Digest,
        now: Timestamp,
        change: impl FnOnce(&mut Vec<(String, Timestamp)>) -> T,
    ) -> T {
        let mut kept = self.by_call.take(&call).unwrap_or_default();
        kept.retain(|(_, expiry)| now < *expiry);
        let outcome = change(&mut kept);
        if !kept.is_empty() {
            self.by_call.insert(call, kept);
        }
        outcome
    }
}
