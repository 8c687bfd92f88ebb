//! Asking approvers, and telling a sender that its wait was in vain.

use std::collections::BTreeSet;

use csb_envelope::{Did, InstructionId};
use csb_push::{Draft, Priority};

use super::commands;
use crate::engine::Engine;
use crate::engine::state::State;
use crate::engine::state::task::Task;

impl Engine<'_> {
    pub(in crate::engine) fn ask_approvers(&mut self, task: &Task) {
        self.ask(task, wanted_approvers(task));
    }

    pub(in crate::engine) fn stop_asking_approvers(&mut self, id: InstructionId) {
        self.state.outbox.stop_asking(id, |_| false);
    }

    /// Withdraws the requests that were needed `before`, and raises those that `task` needs anew.
    pub(in crate::engine) fn ask_as_needed(&mut self, before: &Task, task: &Task) {
        let (asked, wanted) = (wanted_approvers(before), wanted_approvers(task));
        (self.state.outbox).stop_asking(task.id, |did| wanted.contains(did));
        self.ask(task, wanted.difference(&asked).copied());
    }

    /// Tells the sender of a decline or an expiry, as urgently as of a lost conflict.
    pub(in crate::engine) fn notify_unapproved(&mut self, task: &Task) {
        let draft = Draft::task_result(task.id, "refused", None, self.privacy(task.private));
        self.raise(&draft.with_priority(Priority::Medium), task.sender());
    }

    fn ask<'d>(&mut self, task: &Task, approvers: impl IntoIterator<Item = &'d Did>) {
        let (Some(approvals), Some(sender), Some(asked)) =
            (&task.approvals, task.sender(), &task.instruction)
        else {
            return;
        };
        let (answered, privacy) = ((task.id, approvals.invocation), self.privacy(task.private));
        let draft = Draft::approval_requested(answered, sender, asked, task.expires_at, privacy)
            .with_commands(commands::answer(task.id, &self.state.did));
        let mut approvers = Vec::from_iter(approvers);
        approvers.retain(|did| {
            self.state
                .check_blocks(std::slice::from_ref(did), &[])
                .is_ok()
        });

        // Sub-agents cost nothing to make, and nor do the agents of another domain.
        let source = match sender.is_in(&self.state.did.domain()) {
            true => task.principals().get(1).unwrap_or(sender).to_string(),
            false => sender.domain().to_string(),
        };
        let State { outbox, config, .. } = &mut *self.state;
        outbox.ask(&draft, &source, approvers, &config.notices, self.now);
    }
}

/// Those whose approval would bring `task` nearer to running.
fn wanted_approvers(task: &Task) -> BTreeSet<&Did> {
    let approvals = task.approvals.iter().filter(|_| task.phase().is_pending());
    approvals.flat_map(|it| it.wanted()).collect()
}
