//! The guards' jobs, and who owns each task and conversation of their agents.
//!
//! Each change of a job gets a higher number, so a guard finds what any replica has changed by
//! reading on from the last number that it saw.

use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use csb_envelope::{Code, DelegationRef, Did, Digest, InstructionId, Timestamp};
use csb_mem::{AuditId, Event};
use csb_table::{Part, Single, Table};
use csb_trust::TaskStatus;
use serde::{Deserialize, Serialize};

use crate::engine::intake::Intake;
use crate::engine::job::Owner;
use crate::engine::state::counts::Counts;
use crate::engine::state::task::Task;

/// Where a [`Job`](crate::Job) is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(rename = "JobStage")
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stage {
    /// Its instruction is pending.
    Held,
    /// Its wait is over, and a guard must start it.
    Ready,
    /// It has been started, so the agent may have it.
    Running,
    /// It has lost its authority, and the agent has yet to confirm that it stopped.
    StopUnconfirmed,
    /// Nothing more is to be done for it.
    Ended,
}

impl Stage {
    /// Its key among the counts, which is a stored format.
    fn key(self) -> u8 {
        self as u8
    }

    pub(crate) fn is_with_agent(self) -> bool {
        matches!(self, Self::Running | Self::StopUnconfirmed)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct JobRow {
    pub(crate) id: InstructionId,
    pub(crate) agent: String,
    /// The number of its first change. A retry has the same id and another number.
    pub(crate) number: u64,
    pub(crate) change: u64,
    pub(crate) changed_at: Timestamp,
    pub(crate) stage: Stage,
    pub(crate) status: TaskStatus,
    pub(crate) owner: Owner,
    pub(crate) expires_at: Timestamp,
    /// The record in the verdict that the agent gets. It is 0 until the job is started.
    pub(crate) audit_id: AuditId,
    pub(crate) was_held: bool,
    pub(crate) only_informs: bool,
    /// Whether its message was sent to a task that was there before.
    pub(crate) continues: bool,
    /// Whether the agent has been seen to take its message.
    pub(crate) is_accepted: bool,
    pub(crate) task: Option<String>,
    pub(crate) context: Option<String>,
    /// Why and when it ended against its will.
    pub(crate) ending: Option<(Code, Timestamp)>,
    /// The later job that takes over its waiting task, if the agent accepts that.
    pub(crate) claimed_by: Option<InstructionId>,
    /// Why its stop is still unconfirmed.
    pub(crate) trouble: Option<String>,
    /// What its scopes must meet, while those await a mapping.
    pub(crate) intake: Option<Intake>,
    /// Its grants, while its stop is unconfirmed. The node may forget them before the agent answers.
    pub(crate) lineage: Vec<DelegationRef>,
}

impl JobRow {
    pub(crate) fn was_started(&self) -> bool {
        self.audit_id != AuditId::new(0)
    }

    pub(crate) fn task_key(&self) -> Option<Digest> {
        Some(task_key(&self.agent, self.task.as_ref()?))
    }
}

/// Who opened a task or a conversation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Ownership {
    pub(crate) owner: Owner,
    /// For a task, its conversation.
    pub(crate) context: Option<String>,
    /// For a task, the latest job in it, with which retention erases this row.
    pub(crate) latest: InstructionId,
}

pub(crate) fn task_key(agent: &str, task: &str) -> Digest {
    Digest::of_all(&[b"task", Digest::of(agent).as_bytes(), task.as_bytes()])
}

/// All agents share these names, since one that nobody owns is free for any sender. A guard that
/// is renamed must not set its conversations free.
pub(crate) fn context_key(context: &str) -> Digest {
    Digest::of_all(&[b"context", context.as_bytes()])
}

#[derive(Debug)]
pub(crate) struct JobTables {
    rows: Table<InstructionId, Arc<JobRow>>,
    by_change: Table<u64, InstructionId>,
    last_change: Single<u64>,
    /// The jobs that have not ended, by their numbers.
    open: Table<u64, InstructionId>,
    open_by_task: Table<(Digest, InstructionId)>,
    open_by_stage: Counts<u8>,
    pub(crate) owners: Table<Digest, Ownership>,
    /// When each Origin last got a notice of an unconfirmed stop.
    pub(crate) last_told: Table<Did, Timestamp>,
}

impl JobTables {
    pub(super) fn new(part: Part<'_>) -> Self {
        Self {
            rows: part.table(0),
            by_change: part.table(1),
            last_change: part.single(2),
            open: part.table(3),
            open_by_task: part.table(4),
            open_by_stage: Counts::new(part.table(5)),
            owners: part.table(6),
            last_told: part.table(7),
        }
    }

    pub(crate) fn find(&self, id: InstructionId) -> Option<Arc<JobRow>> {
        self.rows.get(&id)
    }

    pub(crate) fn last_change(&self) -> u64 {
        self.last_change.get()
    }

    pub(crate) fn changed_after(&self, change: u64) -> impl Iterator<Item = Arc<JobRow>> {
        (self.by_change.range((Excluded(change), Unbounded))).filter_map(|(_, id)| self.find(id))
    }

    pub(crate) fn open_after(&self, number: u64) -> impl Iterator<Item = Arc<JobRow>> {
        (self.open.range((Excluded(number), Unbounded))).filter_map(|(_, id)| self.find(id))
    }

    pub(crate) fn open_in(&self, task: Digest) -> impl Iterator<Item = Arc<JobRow>> {
        let [first, last] = [0, u8::MAX].map(|byte| (task, InstructionId::from_bytes([byte; 16])));
        (self.open_by_task.range(first..=last)).filter_map(|((_, id), ())| self.find(id))
    }

    /// How many jobs are at `stage`. Those that have ended are not counted.
    pub(crate) fn count(&self, stage: Stage) -> usize {
        self.open_by_stage.get(&stage.key())
    }

    /// Stores a job, in place of any with its id. A new one has the number 0.
    pub(crate) fn put(&mut self, mut job: JobRow, now: Timestamp) -> Arc<JobRow> {
        if let Some(old) = self.find(job.id) {
            if *old == job {
                return old;
            }
            self.unlist(&old);
        }
        // By the clock, so that the numbers go on rising after a restore.
        let by_clock = now.as_millis().saturating_mul(1000);
        (job.change, job.changed_at) = (by_clock.max(self.last_change() + 1), now);
        if job.number == 0 {
            job.number = job.change;
        }
        self.last_change.set(job.change);
        self.by_change.insert(job.change, job.id);
        if job.stage != Stage::Ended {
            self.open.insert(job.number, job.id);
            self.open_by_stage.increment(job.stage.key());
            if let Some(task) = job.task_key() {
                self.open_by_task.insert((task, job.id), ());
            }
        }
        let job = Arc::new(job);
        self.rows.insert(job.id, job.clone());
        job
    }

    /// Forgets a job, and who owns its task unless a later job is in it. The owner of a conversation
    /// is kept for good, since the agent may keep the conversation, and one with no owner is free.
    pub(crate) fn remove(&mut self, job: &JobRow) {
        self.unlist(job);
        self.rows.remove(&job.id);
        let is_last = |key: &Digest| self.owners.get(key).is_some_and(|it| it.latest == job.id);
        if let Some(key) = job.task_key().filter(is_last) {
            self.owners.remove(&key);
        }
    }

    /// Makes every later change come after `change`.
    pub(crate) fn skip_to(&mut self, change: u64) {
        self.last_change.set(change.max(self.last_change()));
    }

    fn unlist(&mut self, job: &JobRow) {
        self.by_change.remove(&job.change);
        if job.stage != Stage::Ended {
            self.open.remove(&job.number);
            self.open_by_stage.decrement(job.stage.key());
            if let Some(task) = job.task_key() {
                self.open_by_task.remove(&(task, job.id));
            }
        }
    }

    /// Puts a record of `task` in its grant's trail, even if the node has forgotten that grant.
    pub(crate) fn with_lineage(&self, mut event: Event, task: &Task) -> Event {
        if task.is_with_agent && task.grant().is_some() && event.delegations.is_empty() {
            event.delegations = self
                .find(task.id)
                .map(|job| job.lineage.clone())
                .unwrap_or_default();
        }
        event
    }
}
