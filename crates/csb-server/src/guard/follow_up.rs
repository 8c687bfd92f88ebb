//! A message that continues a task: who may send it, and what it means for the task's earlier turns.

use std::sync::Weak;

use csb_envelope::{Code, Level, Refusal};
use csb_node::Verdict;
use serde_json::Value;

use super::Guard;
use super::agent::Agent;
use super::call::Call;
use super::progress::Progress;
use super::turn::{Claim, Turn};

/// What is known of a follow-up before the agent gets it.
pub(super) struct FollowUp {
    /// The task's id, as the invocation signed it.
    pub(super) task: String,
    /// The earlier turns, if they only wait for this message.
    pub(super) claims: Vec<Claim>,
    /// Whether a question in the agent's answer may be an earlier turn's.
    pub(super) may_answer_early: bool,
}

impl Guard {
    /// `None` if `call` continues no `task`, and so opens its own.
    pub(super) async fn follow_up(
        &self,
        agent: &Agent,
        call: &Call,
        task: Option<&str>,
        verdict: &Verdict,
    ) -> Result<Option<FollowUp>, Refusal> {
        let Some(id) = task else {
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

        let turns = known.iter().flat_map(|task| &task.turns);
        let mut turns: Vec<_> = turns.filter_map(Weak::upgrade).collect();
        // Work under way stays bound to the instruction that ordered it, whatever is sent after.
        let is_busy = !turns.is_empty() && !is_waiting(agent, id).await;
        if is_busy || verdict.level() == Level::Inform {
            turns.clear();
        }
        Ok(Some(FollowUp {
            task: id.into(),
            claims: turns.into_iter().map(Turn::claim).collect(),
            may_answer_early: is_busy || !is_blocking(&call.without_content()),
        }))
    }
}

/// The agent is asked, since the last poll may be seconds old.
async fn is_waiting(agent: &Agent, task: &str) -> bool {
    let mut progress = Progress::default();
    progress.note(&agent.fetch_task(task).await.unwrap_or_default());
    progress.is_waiting()
}

/// Whether every agent would hold this call until its task stops. A2A 0.3 has no default, and
/// some parsers read a string or a number as a boolean.
fn is_blocking(call: &Value) -> bool {
    let configuration = call
        .pointer("/params/configuration")
        .unwrap_or(&Value::Null);
    let is_unset_or =
        |name, value: bool| configuration.get(name).is_none_or(|given| given == value);
    (call["method"] == "SendMessage" || configuration["blocking"] == true)
        && is_unset_or("blocking", true)
        && is_unset_or("returnImmediately", false)
        && is_unset_or("return_immediately", false)
}
