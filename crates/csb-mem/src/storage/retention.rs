use csb_envelope::Timestamp;

use super::{Field, Filter};
use crate::{Error, Event, EventKind, Leaf, Life, Policy};

/// Says which payloads are due for erasure at one moment (§7.3).
///
/// A delegation's records go together, and a record of no delegation goes by its own age.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    cutoff: Timestamp,
}

impl Retention {
    /// What `policy` makes due at `now`. It refuses a retention of under a day.
    pub fn new(policy: &Policy, now: Timestamp) -> Result<Self, Error> {
        if policy.retention < Policy::SHORTEST {
            return Err(Error::invalid(
                "`retention` is under a day, and erasure cannot be undone; set a day or more",
            ));
        }
        Ok(Self {
            cutoff: now - policy.retention,
        })
    }

    /// Whether `event` is never erased: it explains the node itself, as its keys and settings do.
    pub fn keeps(event: &Event) -> bool {
        use EventKind::{Erased, Key, Setting, Trust};
        event.delegations.is_empty() && matches!(event.kind, Key | Trust | Setting | Erased)
    }

    /// Retention has run out for whatever ended at this time or before.
    pub fn cutoff(self) -> Timestamp {
        self.cutoff
    }

    /// The records to look at. Whatever is due is one of them, or shares a delegation with one.
    pub fn candidates(self) -> Filter {
        let erasable = Filter::either(Field::Record, "").without(Filter::either(Field::Kept, ""));
        Filter::During(0..self.cutoff.as_millis() + 1).and(erasable)
    }

    /// Whether a record of no delegation is due.
    pub fn is_record_due(self, leaf: &Leaf, event: &Event) -> bool {
        leaf.thread().is_none() && leaf.at() <= self.cutoff && !Self::keeps(event)
    }

    /// Whether all the records of a delegation are due. Its time runs from its end; or, if its grant
    /// was never recorded, from the `latest` of its records.
    pub fn is_delegation_due(self, life: &Life, latest: Timestamp) -> bool {
        let ended = life.ended.map(|(_, at)| at);
        let since = ended.or(life.created.is_none().then_some(latest));
        since.is_some_and(|at| at <= self.cutoff)
    }
}
