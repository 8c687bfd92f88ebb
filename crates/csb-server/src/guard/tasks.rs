use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use csb_envelope::{Did, InstructionId};
use csb_mem::AuditId;
use tokio_util::sync::CancellationToken;

use super::turn::Turn;

const REMEMBERED: usize = 10_000;

/// Which of the agent's tasks belongs to which instruction, for the latest 10,000 instructions.
#[derive(Clone, Debug, Default)]
pub(super) struct Tasks(Arc<Mutex<Index>>);

#[derive(Clone, Debug)]
pub(super) struct Task {
    pub(super) instruction: InstructionId,
    /// `None` if the task began before the guard's memory.
    pub(super) owner: Option<Owner>,
    /// The instructions that may still be at work in it.
    pub(super) turns: Vec<Weak<Turn>>,
    /// Cancelled when an instruction at work in it loses its authority.
    pub(super) cut: CancellationToken,
}

/// The instruction that opened a task. No later one takes its place.
#[derive(Clone, Debug, Default)]
pub(super) struct Owner {
    pub(super) chain: Vec<Did>,
    /// Its verdict in the ledger, whose seal is the task's.
    pub(super) record: Option<AuditId>,
}

#[derive(Debug, Default)]
struct Index {
    /// A task of several turns is remembered for as long as its latest instruction.
    tasks: HashMap<String, Task>,
    ids: HashMap<InstructionId, String>,
    oldest_first: VecDeque<InstructionId>,
}

impl Tasks {
    pub(super) fn insert(&self, id: &str, mut task: Task) {
        let mut index = self.index();
        if let Some(known) = index.tasks.remove(id) {
            task.owner = known.owner;
            task.turns.extend(
                known
                    .turns
                    .into_iter()
                    .filter(|turn| turn.strong_count() > 0),
            );
        }
        if index.oldest_first.len() >= REMEMBERED
            && let Some(oldest) = index.oldest_first.pop_front()
            && let Some(id) = index.ids.remove(&oldest)
            && index
                .tasks
                .get(&id)
                .is_some_and(|task| task.instruction == oldest)
        {
            index.tasks.remove(&id);
        }
        index.oldest_first.push_back(task.instruction);
        index.ids.insert(task.instruction, id.into());
        index.tasks.insert(id.into(), task);
    }

    pub(super) fn find(&self, id: &str) -> Option<Task> {
        self.index().tasks.get(id).cloned()
    }

    pub(super) fn id_for(&self, instruction: InstructionId) -> Option<String> {
        self.index().ids.get(&instruction).cloned()
    }

    fn index(&self) -> MutexGuard<'_, Index> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
