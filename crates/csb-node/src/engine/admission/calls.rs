//! What admission does for an MCP call alone.

use csb_envelope::{Code, InstructionId, Refusal};
use csb_mem::EventKind;
use csb_sig::VerifiedInvocation;

use crate::engine::Engine;
use crate::engine::state::task::Phase;
use crate::engine::verdict::Verdict;

impl Engine<'_> {
    /// The verdict on a call that brings the input for which the running instruction `id` has asked.
    /// It is part of that instruction, so it is neither charged nor approved again.
    pub(super) fn admit_input(
        &mut self,
        invocation: &VerifiedInvocation,
        id: InstructionId,
    ) -> Verdict {
        let (sender, claims) = (invocation.sender(), invocation.claims());
        let task = self
            .state
            .instructions
            .find(id)
            .map(|task| self.reviewed(task));
        let Some(task) = task.filter(|task| task.sender() == Some(sender)) else {
            let reason = "the server asked another sender for this input";
            let refusal = Refusal::new(Code::WrongHolder, reason, "Make the call afresh.");
            return self.refuse(sender, claims, false, refusal);
        };
        if *task.phase() == Phase::Started {
            let input = claims.msg_hash().map(|hash| hash.to_string());
            let event = self.state.event_about(EventKind::Started, &task);
            self.record(event.with("input_hash", input), task.private);
        }
        Verdict::of(task, None)
    }
}
