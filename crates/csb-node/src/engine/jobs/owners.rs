//! Who may read and continue an agent's task or conversation: only the chain that opened it.

use csb_envelope::{Code, Refusal, Timestamp};
use csb_mem::{DelegationStatus, Reader};

use crate::engine::intake::Guarded;
use crate::engine::job::{Job, Named, Owner};
use crate::engine::state::State;
use crate::engine::state::jobs::{JobRow, Ownership, context_key, task_key};
use crate::engine::state::task::Task;

/// The longest name of a conversation that a sender may open.
const MAX_CONTEXT_BYTES: usize = 1024;

/// The most open jobs in one task, since a commit may change them all.
const MAX_JOBS_IN_TASK: usize = 64;

impl State {
    /// Whether `reader` may read and cancel the work that `owner` ordered. That is for its chain, its
    /// Origin and the node. Once a private grant is revoked or has expired, its chain may not.
    pub(crate) fn may_read_work(&self, reader: &Reader, owner: &Owner) -> bool {
        let has_ended = |grant| {
            let status = self
                .grants
                .find(grant)
                .map(|known| self.as_it_stands(known, reader.now()).status());
            !matches!(
                status,
                Some(DelegationStatus::Active | DelegationStatus::Completed)
            )
        };
        let is_sealed =
            (owner.private || self.config.private) && owner.grant.is_some_and(has_ended);
        reader.may_read_content(&owner.chain)
            && (!is_sealed
                || *reader.did() == self.did
                || reader.may_read_delegation(&owner.chain, true, true))
    }

    /// The agent's names for the task and the conversation that the message of `asking` is in.
    pub(super) fn check_place(
        &self,
        guarded: &Guarded,
        asking: &Task,
        now: Timestamp,
    ) -> Result<Named, Refusal> {
        // Each principal of the new chain can read the answer, which has what was said before.
        let is_theirs = |owner: &Owner| {
            let may_read = |did| {
                owner.chain.contains(did)
                    && self.may_read_work(&Reader::new(did, &self.did, now), owner)
            };
            owner.chain.first() == asking.principals().first()
                && asking.principals().iter().all(may_read)
        };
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
        if asking.withholds_text {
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
        let is_crowded = |task: &String| {
            self.jobs
                .open_in(task_key(&guarded.intake.agent, task))
                .nth(MAX_JOBS_IN_TASK - 1)
                .is_some()
        };
        if task.as_ref().is_some_and(is_crowded) {
            let reason = format!("the task has {MAX_JOBS_IN_TASK} messages that have not ended");
            return Err(Refusal::new(
                Code::RateLimit,
                reason,
                "Wait for the task to answer them.",
            ));
        }
        Ok(Named {
            task,
            context: context.or(context_of_task),
        })
    }

    /// Notes that `job` is in its task and its conversation. It owns a conversation that nobody did,
    /// and a task that it has opened, even under a name that the agent has used before.
    pub(super) fn take_place(&mut self, job: &JobRow) {
        let own = |context| Ownership {
            owner: job.owner.clone(),
            context,
            latest: job.id,
        };
        if let Some(key) = job.task_key() {
            let known = self.jobs.owners.get(&key).filter(|_| job.continues);
            let known = known.unwrap_or_else(|| own(job.context.clone()));
            self.jobs.owners.insert(
                key,
                Ownership {
                    latest: job.id,
                    ..known
                },
            );
        }
        if let Some(key) = job.context.as_deref().map(context_key)
            && !self.jobs.owners.contains(&key)
        {
            self.jobs.owners.insert(key, own(None));
        }
    }
}

fn not_theirs(what: &str, member: &str) -> Refusal {
    Refusal::new(
        Code::WrongHolder,
        format!("this {what} does not belong to the chain that the sender acts under"),
        format!(
            "Send a new instruction with no `{member}`, or ask the {what}'s sender to continue it."
        ),
    )
}
