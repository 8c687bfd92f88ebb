//! The instructions that this node has sent, kept so that it can check their results.

use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use csb_envelope::{Code, DelegationRef, Did, Digest, InstructionId, Level, Refusal, Timestamp};
use csb_mem::AuditId;
use csb_table::{Part, Table};
use csb_trust::{InstructionRecord, TaskStatus};
use serde::{Deserialize, Serialize};

/// What a sender keeps of an instruction.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Sent {
    pub(crate) id: InstructionId,
    pub(crate) executor: Did,
    pub(crate) msg_hash: Option<Digest>,
    pub(crate) level: Level,
    pub(crate) delegations: Vec<DelegationRef>,
    pub(crate) chain: Vec<Did>,
    pub(crate) private: bool,
    pub(crate) audit_id: AuditId,
    pub(crate) forget_at: Timestamp,
    /// The newest result taken in: its date and its status.
    pub(crate) result: Option<(Timestamp, TaskStatus)>,
    /// Whether that result says that the work finished after it was stopped.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) finished_late: bool,
}

impl Sent {
    /// This end's record, for a result to be checked against or a receipt to be signed from.
    pub(crate) fn record(&self) -> InstructionRecord {
        let number = self.audit_id.position();
        let mut record = InstructionRecord::new(self.id, &self.executor, self.level, number);
        record.msg_hash = self.msg_hash;
        record
    }
}

#[derive(Debug)]
pub(crate) struct SentInstructions {
    by_id: Table<InstructionId, Arc<Sent>>,
    to_forget: Table<(Timestamp, InstructionId)>,
}

impl SentInstructions {
    pub(super) fn new(part: Part<'_>) -> Self {
        Self {
            by_id: part.table(0),
            to_forget: part.table(1),
        }
    }

    pub(crate) fn find(&self, id: InstructionId) -> Result<Arc<Sent>, Refusal> {
        self.by_id.get(&id).ok_or_else(|| {
            Refusal::new(
                Code::Expired,
                format!("{id} was not sent from here, or was sent long ago"),
                "Use the home that sent it, within a day of its expiry.",
            )
        })
    }

    /// Those whose ids come after `after`.
    pub(crate) fn after(&self, after: Option<InstructionId>) -> impl Iterator<Item = Arc<Sent>> {
        let range = (after.map_or(Unbounded, Excluded), Unbounded);
        self.by_id.range(range).map(|(_, sent)| sent)
    }

    /// The next to be forgotten, and when.
    pub(crate) fn first_to_forget(&self) -> Option<(Timestamp, InstructionId)> {
        self.to_forget.first().map(|(timer, ())| timer)
    }

    pub(crate) fn put(&mut self, sent: Sent) {
        self.remove(sent.id);
        self.to_forget.insert((sent.forget_at, sent.id), ());
        self.by_id.insert(sent.id, Arc::new(sent));
    }

    pub(crate) fn remove(&mut self, id: InstructionId) {
        if let Some(sent) = self.by_id.take(&id) {
            self.to_forget.remove(&(sent.forget_at, id));
        }
    }
}
