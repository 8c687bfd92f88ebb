use std::collections::BTreeMap;
use std::time::Duration;

use csb_envelope::{Digest, Timestamp};
use serde::{Deserialize, Serialize};

/// Dates the statements that arrived before their own date, where the newest statement counts.
///
/// A statement that takes authority away holds on arrival, whatever its date. If it kept a date far
/// ahead, it would outrank all that its signer says until then. So it counts as made when it first
/// arrived, and keeps that date however often it is imported.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct EarlyStatements(BTreeMap<Digest, Timestamp>);

impl EarlyStatements {
    /// A date up to this far ahead is kept, so that a slightly fast signer's statements stay in order.
    pub const NEAR: Duration = Duration::from_secs(300);

    /// Past this many, the earliest is forgotten.
    const MAX: usize = 1024;

    /// The date by which to order `statement`, which claims to be `dated`.
    pub fn date_of(&self, statement: Digest, dated: Timestamp) -> Timestamp {
        self.0.get(&statement).copied().unwrap_or(dated)
    }

    /// Notes that `statement` has arrived at `now`, and returns the date by which to order it.
    pub fn arrive(&mut self, statement: Digest, dated: Timestamp, now: Timestamp) -> Timestamp {
        if dated <= now + Self::NEAR || self.0.contains_key(&statement) {
            return self.date_of(statement, dated);
        }
        if self.0.len() >= Self::MAX
            && let Some((&earliest, _)) = self.0.iter().min_by_key(|(_, date)| **date)
        {
            self.0.remove(&earliest);
        }
        // Whatever is signed once it has arrived comes after it.
        let date = now - Duration::from_millis(1);
        self.0.insert(statement, date);
        date
    }
}
