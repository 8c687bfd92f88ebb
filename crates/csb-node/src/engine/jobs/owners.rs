//! Who may continue an agent's task or conversation: only the chain that opened it.

use csb_envelope::{Code, Did, Refusal};

use crate::engine::intake::Guarded;
use crate::engine::job::{Job, Named, Owner};
use crate::engine::state::State;
use crate::engine::state::jobs::{JobRow, Ownership, context_key, task_key};

/// The longest name of a conversation that a sender may open.
const MAX_CONTEXT_BYTES: usize = 1024;

impl State {
    /// The agent's names for the task and the conversation that a message of `sender` is in.
    pub(super) fn check_place(
        &self,
        guarded: &Guarded,
        sender: Option<&Did>,
        is_instruction_only: bool,
    ) -> Result<Named, Refusal> {
        let is_theirs = |owner: &Owner| sender.is_some_and(|sender| owner.chain.contains(sender));
        let unalias = |name: &String, real: fn(&JobRow) -> Option<String>| {
            let job = Job::id_in_alias(name).and_then(|id| self.jobs.find(id));
            let job = job.filter(|job| job.agent == guarded.intake.agent && is_theirs(&job.owner));
            job.and_then(|job| real(&job))
                .unwrap_or_else(|| name.clone())
        };
        let task = guarded
            .task
            .as_ref()
            .map(|name| unalias(name, |job| job.task.clone()));
        let context = guarded
            .context
            .as_ref()
            .map(|name| unalias(name, |job| job.context.clone()));

        let of_task = task.as_ref().map(|task| {
            let known = self.jobs.owners.get(&task_key(&guarded.intake.agent, task));
            known
                .filter(|known| is_theirs(&known.owner))
                .ok_or_else(|| not_theirs("task", "taskId"))
        });
        let context_of_task = of_task.transpose()?.and_then(|known| known.context);
        let other_context = context
            .as_deref()
            .filter(|it| context_of_task.as_deref() != Some(it));
        let new_context = match other_context.and_then(|it| self.jobs.owners.get(&context_key(it)))
        {
            Some(known) if !is_theirs(&known.owner) => {
                return Err(not_theirs("conversation", "contextId"));
            }
            Some(_) => None,
            None => other_context,
        };
        if is_instruction_only {
            // A sender may have opened the conversation under a grant that let it say anything.
            guarded.check_ids_are_plain(other_context)?;
        }
        if new_context.is_some_and(|name| name.len() > MAX_CONTEXT_BYTES) {
            let reason = format!("the `contextId` is over {MAX_CONTEXT_BYTES} bytes");
            return Err(Refusal::new(
                Code::TooLarge,
                reason,
                "Use a short one, such as a UUID.",
            ));
        }
        Ok(Named { task, context })
    }

    /// Notes that `job` is in its task and its conversation. It owns a conversation that nobody did,
    /// and a task that it has opened, even under a name that the agent has used before.
    pub(super) fn take_place(&mut self, job: &JobRow) {
        let task = job
            .task_key()
            .map(|key| (key, !job.continues, job.context.clone()));
        let context = job
            .context
            .as_deref()
            .map(|name| (context_key(name), false, None));
        for (key, is_new, context) in task.into_iter().chain(context) {
            let known = self.jobs.owners.get(&key).filter(|_| !is_new);
            let (owner, context) =
                known.map_or((job.owner.clone(), context), |it| (it.owner, it.context));
            self.jobs.owners.insert(
                key,
                Ownership {
                    owner,
                    context,
                    latest: job.id,
                },
            );
        }
    }
}

fn not_theirs(what: &str, member: &str) -> Refusal {
    Refusal::new(
        Code::WrongHolder,
        format!("the sender is not in the chain that opened this {what}"),
        format!(
            "Send a new instruction with no `{member}`, or ask the {what}'s sender to continue it."
        ),
    )
}
