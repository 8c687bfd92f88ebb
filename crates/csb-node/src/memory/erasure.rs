//! Erasure in the working state, which has copies of what the ledger's records hold.

use std::sync::Arc;

use csb_envelope::Refusal;
use csb_store::Erased;

use crate::state::{Change, Phase, State, Task};

impl State {
    /// Forgets what erased instructions asked for, and the notices that quote them or are as old.
    ///
    /// An instruction keeps its id and how it ended, so a retry is still refused and the host is
    /// still told. A notice that carries a signed statement stays until it has arrived.
    pub(super) fn forget_erased(&mut self, erased: &Erased) {
        let is_erased = |task: &Task| {
            task.instruction.is_some()
                && (erased.includes(task.id) || erased.is_due(task.expires_at))
        };
        for task in self
            .tasks
            .select(|task| !task.phase.is_open() && is_erased(task))
        {
            self.change(Change::Task(without_content(&task)));
        }

        let events = self.host_events.iter();
        let events = events.filter(|event| event.task.as_deref().is_some_and(is_erased));
        for mut event in events.cloned().collect::<Vec<_>>() {
            Arc::make_mut(&mut event).task = event.task.as_deref().map(without_content);
            self.change(Change::HostEvent(event));
        }

        for id in erased.instructions() {
            self.outbox.erase_quotes_of(id);
        }
        while self
            .outbox
            .erase_oldest(|raised_at| erased.is_due(raised_at))
        {}
    }
}

fn without_content(task: &Task) -> Arc<Task> {
    let mut task = task.clone();
    task.instruction = None;
    // A reason can quote arguments, as that of a lost conflict does.
    if let Phase::Refused(refusal) | Phase::Stopped(refusal) = &mut task.phase {
        let reason = "retention has erased the reason";
        *refusal = Refusal::new(refusal.code(), reason, "Send a new instruction.");
    }
    Arc::new(task)
}
