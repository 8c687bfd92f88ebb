use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use csb_envelope::{Did, InstructionId};

use crate::host_events::StoredEvent;

/// The events that the host has not acknowledged. None is ever dropped.
#[derive(Debug, Default)]
pub(crate) struct EventQueue {
    by_id: BTreeMap<u64, Arc<StoredEvent>>,
    by_instruction: BTreeSet<(InstructionId, u64)>,
    /// Legacy peers, who have no DID, are counted together.
    by_sender: HashMap<Option<Did>, usize>,
    last_id: u64,
}

impl EventQueue {
    /// The events, oldest first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<StoredEvent>> {
        self.by_id.values()
    }

    pub(crate) fn contains(&self, id: u64) -> bool {
        self.by_id.contains_key(&id)
    }

    /// The events about `instruction`, oldest first.
    pub(crate) fn about(
        &self,
        instruction: InstructionId,
    ) -> impl DoubleEndedIterator<Item = &Arc<StoredEvent>> {
        let own = (self.by_instruction).range((instruction, 0)..=(instruction, u64::MAX));
        own.filter_map(|(_, id)| self.by_id.get(id))
    }

    /// How many are about the instructions of `sender`.
    pub(crate) fn count(&self, sender: Option<&Did>) -> usize {
        self.by_sender.get(&sender.cloned()).copied().unwrap_or(0)
    }

    /// The highest id that has been used.
    pub(crate) fn last_id(&self) -> u64 {
        self.last_id
    }

    pub(super) fn put(&mut self, event: Arc<StoredEvent>) {
        self.remove(event.id);
        if let Some(task) = &event.task {
            self.by_instruction.insert((task.id, event.id));
            *self.by_sender.entry(task.sender().cloned()).or_default() += 1;
        }
        self.by_id.insert(event.id, event);
    }

    pub(super) fn remove(&mut self, id: u64) {
        self.last_id = self.last_id.max(id);
        let Some(task) = self.by_id.remove(&id).and_then(|event| event.task.clone()) else {
            return;
        };
        self.by_instruction.remove(&(task.id, id));
        if let Some(count) = self.by_sender.get_mut(&task.sender().cloned()) {
            *count = count.saturating_sub(1);
        }
    }
}
