use csb_envelope::Timestamp;
use csb_mem::{AuditId, Event};

use crate::ledger::Draft;
use crate::paged::Pace;

/// Takes the ledger records of a [`Replica::write`](crate::Replica::write).
#[derive(Debug)]
pub struct Appender {
    committed: u64,
    drafts: Vec<Draft>,
    pub(super) is_rolled_back: bool,
    pub(super) pace: Pace,
    pub(super) new_era_after: Option<u64>,
}

impl Appender {
    pub(crate) fn after(committed: u64) -> Self {
        Self {
            committed,
            drafts: Vec::new(),
            is_rolled_back: false,
            pace: Pace::Steady,
            new_era_after: None,
        }
    }

    pub(crate) fn drafts(&self) -> &[Draft] {
        &self.drafts
    }

    /// Adds a record, and returns the id that it will have. A `private` one is stored encrypted.
    pub fn append(&mut self, at: Timestamp, event: Event, private: bool) -> AuditId {
        self.drafts.push(Draft { at, event, private });
        AuditId::new(self.committed + self.drafts.len() as u64)
    }

    /// The id that the next record will have.
    pub fn next_id(&self) -> AuditId {
        AuditId::new(self.committed + self.drafts.len() as u64 + 1)
    }

    /// Whether the store has lost commits that its witness saw. It can still be written.
    pub fn is_rolled_back(&self) -> bool {
        self.is_rolled_back
    }

    /// Declares that the store is meant to be as it is, whatever a witness saw in the eras up to
    /// `era`. This commit then deletes every earlier form of the working state.
    pub fn begin_era_after(&mut self, era: u64) {
        self.pace = Pace::AtOnce;
        self.new_era_after = self.new_era_after.max(Some(era));
    }
}
