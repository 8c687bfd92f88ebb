//! A job as a guard and an owner see it.

use std::sync::Arc;

use csb_envelope::{Code, Did, Digest, InstructionId, Timestamp};
use csb_mem::AuditId;
use csb_trust::TaskStatus;
use serde::{Deserialize, Serialize};

use crate::engine::state::jobs::{JobRow, Stage};
use crate::engine::state::task::Task;

const ALIAS_PREFIX: &str = "csb-";

/// One attempt at an instruction that a guard has taken on for its agent, as it stood when it was read.
#[derive(Clone, Debug)]
pub struct Job(pub(crate) Arc<JobRow>);

impl Job {
    /// Its instruction.
    pub fn id(&self) -> InstructionId {
        self.0.id
    }

    /// The guard's [name](crate::Intake::new) for the agent.
    pub fn agent(&self) -> &str {
        &self.0.agent
    }

    /// What tells this attempt from the others at the same instruction. Later jobs have higher numbers.
    pub fn number(&self) -> u64 {
        self.0.number
    }

    /// The number of its latest change, among those of all jobs.
    pub fn change(&self) -> u64 {
        self.0.change
    }

    /// Where it is in its life.
    pub fn stage(&self) -> Stage {
        self.0.stage
    }

    /// How its instruction stands.
    pub fn status(&self) -> TaskStatus {
        self.0.status
    }

    /// Who ordered it.
    pub fn owner(&self) -> &Owner {
        &self.0.owner
    }

    /// When its instruction expires.
    pub fn expires_at(&self) -> Timestamp {
        self.0.expires_at
    }

    /// The record that is named in the verdict which the agent got.
    pub fn audit_id(&self) -> AuditId {
        self.0.audit_id
    }

    /// The agent's task: the one that its message continues, or else the one that the agent has named.
    pub fn task(&self) -> Option<&str> {
        self.0.task.as_deref()
    }

    /// The agent's conversation, likewise.
    pub fn context(&self) -> Option<&str> {
        self.0.context.as_deref()
    }

    /// Whether its message was sent to a task that was there before.
    pub fn continues(&self) -> bool {
        self.0.continues
    }

    /// Whether the agent has been seen to take its message.
    pub fn is_accepted(&self) -> bool {
        self.0.is_accepted
    }

    /// Whether a later message waits for the agent's answer, to take over its task.
    pub fn is_claimed(&self) -> bool {
        self.0.claimed_by.is_some()
    }

    /// Why and when it was refused or had to stop.
    pub fn ending(&self) -> Option<(Code, Timestamp)> {
        self.0.ending
    }

    /// Whether its loss of authority ends its task.
    ///
    /// It does not if the job only added a note to another's work. Nor does an expiry or a lost
    /// conflict while the task is [claimed](Self::is_claimed), though a revocation does not wait.
    pub fn ends_its_task(&self) -> bool {
        let may_wait =
            |code| self.is_claimed() && matches!(code, Code::Expired | Code::ConflictLost);
        let was_sent = matches!(
            self.status(),
            TaskStatus::StopUnconfirmed | TaskStatus::Stopped
        );
        let is_note = self.0.only_informs && self.continues();
        was_sent && !is_note && self.ending().is_some_and(|(code, _)| !may_wait(code))
    }

    /// A name for its task and conversation that a caller can use before the agent has named them.
    /// The node takes it in a message's place of either.
    pub fn alias(&self) -> String {
        format!("{ALIAS_PREFIX}{}", self.id())
    }

    /// The instruction that `name` stands for, if it is an [alias](Self::alias).
    pub fn id_in_alias(name: &str) -> Option<InstructionId> {
        name.strip_prefix(ALIAS_PREFIX)?.parse().ok()
    }
}

/// The chain that ordered some work. [`View::may_read`](crate::View::may_read) says who may see that work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub(crate) chain: Vec<Did>,
    pub(crate) grant: Option<Digest>,
    pub(crate) private: bool,
}

impl Owner {
    pub(crate) fn of(task: &Task) -> Self {
        Self {
            chain: task.principals().into(),
            grant: task.grant(),
            private: task.private,
        }
    }
}

/// The names that an agent has given a job's work, which show that it took the message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Named {
    /// The task, by which the work can be followed and cancelled.
    pub task: Option<String>,
    /// The conversation.
    pub context: Option<String>,
}

/// An open job, for people. From [`View::jobs`](crate::View::jobs).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct JobSummary {
    /// Its instruction.
    pub instruction_id: InstructionId,
    /// Every principal, Origin first.
    pub chain: Vec<Did>,
    /// The guard's name for the agent.
    pub agent: String,
    /// Where it is in its life.
    pub stage: Stage,
    /// The agent's task, once that is known.
    pub task_id: Option<String>,
    /// When its instruction expires.
    pub expires_at: Timestamp,
    /// Why it must stop.
    pub code: Option<Code>,
    /// Since when it must stop.
    pub stopped_at: Option<Timestamp>,
    /// What the guard met when it last tried to stop it.
    pub trouble: Option<String>,
}

impl JobSummary {
    pub(crate) fn of(job: &JobRow) -> Self {
        Self {
            instruction_id: job.id,
            chain: job.owner.chain.clone(),
            agent: job.agent.clone(),
            stage: job.stage,
            task_id: job.task.clone(),
            expires_at: job.expires_at,
            code: job.ending.map(|(code, _)| code),
            stopped_at: job.ending.map(|(_, at)| at),
            trouble: job.trouble.clone(),
        }
    }
}
