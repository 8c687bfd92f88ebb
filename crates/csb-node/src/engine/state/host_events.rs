//! The events that the host has not acknowledged. None is ever dropped.

use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use csb_conflict::{ConflictId, DesignFlaw};
use csb_envelope::{Did, InstructionId, Timestamp};
use csb_table::{Part, Single, Table};
use serde::{Deserialize, Serialize};

use crate::engine::state::counts::Counts;
use crate::engine::state::task::Task;

/// What a [`HostEvent`](crate::HostEvent) tells of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HostEventKind {
    /// A pending instruction is admitted. [`Node::resume`](crate::Node::resume) gives its content back.
    Admitted,
    /// A pending instruction is refused.
    Refused,
    /// A live instruction lost a conflict, and must stop.
    Superseded,
    /// A live instruction has an opposed one waiting. It stays live.
    Contested,
    /// A live instruction no longer has an opposed one waiting.
    Uncontested,
    /// A live instruction lost its authority, by a revocation, a block or a change of trust, and must stop.
    Revoked,
    /// A started instruction ran past its time, and must stop.
    Expired,
    /// A source of conflicts should be filed with the design committee (§4.7).
    DesignFlaw,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredEvent {
    pub(crate) id: u64,
    pub(crate) at: Timestamp,
    pub(crate) kind: HostEventKind,
    /// The task as it stood just afterwards.
    pub(crate) task: Option<Task>,
    pub(crate) conflict: Option<ConflictId>,
    pub(crate) design_flaw: Option<DesignFlaw>,
}

#[derive(Debug)]
pub(crate) struct EventQueue {
    by_id: Table<u64, Arc<StoredEvent>>,
    by_instruction: Table<(InstructionId, u64)>,
    /// Legacy peers, who have no DID, are counted together.
    by_sender: Counts<Option<Did>>,
    last_id: Single<u64>,
}

impl EventQueue {
    pub(super) fn new(part: Part<'_>) -> Self {
        Self {
            by_id: part.table(0),
            by_instruction: part.table(1),
            by_sender: Counts::new(part.table(2)),
            last_id: part.single(3),
        }
    }

    /// The events whose ids come after `after`, oldest first.
    pub(crate) fn after(&self, after: u64) -> impl Iterator<Item = Arc<StoredEvent>> {
        self.by_id
            .range((Excluded(after), Unbounded))
            .map(|(_, event)| event)
    }

    /// The events about `instruction`, oldest first.
    pub(crate) fn about(
        &self,
        instruction: InstructionId,
    ) -> impl DoubleEndedIterator<Item = Arc<StoredEvent>> {
        let own = (self.by_instruction).range((instruction, 0)..=(instruction, u64::MAX));
        own.filter_map(|((_, id), ())| self.by_id.get(&id))
    }

    /// The id of the latest event of `kind` about `instruction`.
    pub(crate) fn latest(&self, kind: HostEventKind, instruction: InstructionId) -> Option<u64> {
        let latest = self.about(instruction).rfind(|event| event.kind == kind);
        latest.map(|event| event.id)
    }

    /// How many are about the instructions of `sender`.
    pub(crate) fn count(&self, sender: Option<&Did>) -> usize {
        self.by_sender.get(&sender.cloned())
    }

    /// An id that no event has had.
    pub(crate) fn next_id(&self) -> u64 {
        self.last_id.get() + 1
    }

    /// Makes sure that no later event gets `id` or a lower one.
    pub(crate) fn retire_id(&mut self, id: u64) {
        if self.last_id.get() < id {
            self.last_id.set(id);
        }
    }

    /// Stores a new event, or a change to one.
    pub(crate) fn put(&mut self, event: StoredEvent) {
        self.retire_id(event.id);
        if let Some(task) = event
            .task
            .as_ref()
            .filter(|_| !self.by_id.contains(&event.id))
        {
            self.by_instruction.insert((task.id, event.id), ());
            self.by_sender.increment(task.account().cloned());
        }
        self.by_id.insert(event.id, Arc::new(event));
    }

    /// Returns false if there was no such event.
    pub(crate) fn remove(&mut self, id: u64) -> bool {
        let event = self.by_id.take(&id);
        if let Some(task) = event.as_ref().and_then(|event| event.task.as_ref()) {
            self.by_instruction.remove(&(task.id, id));
            self.by_sender.decrement(task.account().cloned());
        }
        event.is_some()
    }
}
