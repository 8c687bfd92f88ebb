//! A message that continues a task: who may send it, and what it means for the task's earlier turns.

use csb_envelope::{Code, Refusal};
use csb_node::Verdict;
use serde_json::Value;

use super::Guard;

/// What is known of a follow-up before the agent gets it.
pub(super) struct FollowUp {
    /// The task's id, as the invocation signed it.
    pub(super) task: String,
}

impl Guard {
    /// `None` if the rebuilt `call` opens a task of its own.
    pub(super) fn follow_up(
        &self,
        call: &Value,
        verdict: &Verdict,
    ) -> Result<Option<FollowUp>, Refusal> {
        let Some(id) = call
            .pointer("/params/message/taskId")
            .and_then(Value::as_str)
        else {
            return Ok(None);
        };
        let known = self.tasks.find(id);
        let sender = verdict.principals().last();
        if let Some(owner) = known.as_ref().and_then(|task| task.owner.as_ref())
            && !sender.is_some_and(|sender| owner.chain.contains(sender))
        {
            return Err(Refusal::new(
                Code::WrongHolder,
                "the sender is not in the chain that opened this task",
                "Send a new instruction with no `taskId`, or ask the task's sender to continue it.",
            ));
        }
        Ok(Some(FollowUp { task: id.into() }))
    }
}
