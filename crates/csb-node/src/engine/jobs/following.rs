//! A job's stage follows its instruction's phase, in the same commit.

use std::sync::Arc;

use csb_envelope::{Code, Refusal, Timestamp};
use csb_trust::TaskStatus;

use crate::engine::state::State;
use crate::engine::state::jobs::{JobRow, Stage};
use crate::engine::state::task::{Phase, Task};

impl State {
    /// Brings the job of `task`, if it has one, into line with its phase.
    pub(in crate::engine) fn follow_job(&mut self, task: &Task, now: Timestamp) {
        let Some(job) = self.open_job_of(task) else {
            return;
        };
        let mut job = Arc::unwrap_or_clone(job);
        let is_sent = job.stage.is_with_agent();
        // A note that was added to a task has ordered none of its work.
        let may_be_at_work = task.late_report.is_none() && !(job.only_informs && job.continues);
        job.stage = match task.phase() {
            phase if phase.is_pending() => Stage::Held,
            Phase::Admitted | Phase::Started if is_sent => Stage::Running,
            Phase::Admitted => Stage::Ready,
            Phase::Lapsed | Phase::Stopped(_) if is_sent && may_be_at_work => {
                Stage::StopUnconfirmed
            }
            _ => Stage::Ended,
        };
        job.ending = task.ending().map(|code| job.ending.unwrap_or((code, now)));
        job.status = match task.status() {
            TaskStatus::Stopped if !is_sent => TaskStatus::Refused,
            status => status,
        };
        job.expires_at = task.expires_at;
        job.intake
            .take_if(|_| *task.phase() != Phase::AwaitingMapping);
        if job.stage == Stage::StopUnconfirmed {
            job.lineage = self
                .grant_of(task)
                .map(|known| known.lineage.clone())
                .unwrap_or_default();
        }
        self.put_job(job, now);
    }

    /// Stores `job`. Once it has ended, the caller's credentials go, and so do its claims.
    pub(super) fn put_job(&mut self, mut job: JobRow, now: Timestamp) -> Arc<JobRow> {
        if job.stage == Stage::Ended {
            (job.trouble, job.lineage) = (None, Vec::new());
            self.contents.routes.remove(&job.id);
            self.drop_claims(&job, now);
        }
        self.jobs.put(job, now)
    }

    /// The open jobs whose task `job` has claimed.
    pub(super) fn claimed_by(&self, job: &JobRow) -> Vec<Arc<JobRow>> {
        let task = job.task_key().filter(|_| job.continues);
        let in_task = task.into_iter().flat_map(|task| self.jobs.open_in(task));
        in_task
            .filter(|earlier| earlier.claimed_by == Some(job.id))
            .collect()
    }

    pub(super) fn drop_claims(&mut self, job: &JobRow, now: Timestamp) {
        for earlier in self.claimed_by(job) {
            self.jobs.put(
                JobRow {
                    claimed_by: None,
                    ..Arc::unwrap_or_clone(earlier)
                },
                now,
            );
        }
    }

    /// A foreign instruction's scopes are known only once their mapping is confirmed. Its guard's
    /// checks then come before the arbiter, as they do for any other.
    pub(in crate::engine) fn check_mapped_job(&self, task: &Task) -> Result<(), Refusal> {
        match self
            .open_job_of(task)
            .as_ref()
            .and_then(|job| job.intake.as_ref())
        {
            Some(intake) if intake.forwards(task) => intake.check_reach(task),
            _ => Ok(()),
        }
    }

    fn open_job_of(&self, task: &Task) -> Option<Arc<JobRow>> {
        let job = task.is_guarded.then(|| self.jobs.find(task.id))?;
        job.filter(|job| job.stage != Stage::Ended)
    }

    /// For a restore: takes the owners and the jobs of `old`, a store that has parted from this one.
    /// What only that store had started has lapsed here, and so is cancelled.
    pub(in crate::engine) fn take_jobs_of(&mut self, old: &Self, now: Timestamp) {
        self.jobs.skip_to(old.jobs.last_change());
        for (key, known) in old.jobs.owners.iter() {
            self.jobs.owners.insert(key, known);
        }
        for theirs in old.jobs.changed_after(0) {
            let is_further = |ours: Arc<JobRow>| match ours.stage {
                Stage::Held | Stage::Ready => !matches!(theirs.stage, Stage::Held | Stage::Ready),
                Stage::Ended => false,
                _ => ours.task.is_none(),
            };
            if self.jobs.find(theirs.id).is_none_or(is_further) {
                if let Some(route) = old.contents.routes.get(&theirs.id) {
                    self.contents.routes.insert(theirs.id, route);
                }
                self.put_job(
                    JobRow {
                        number: 0,
                        ..Arc::unwrap_or_clone(theirs)
                    },
                    now,
                );
            }
        }
        for job in self.jobs.open_after(0).collect::<Vec<_>>() {
            // A guard that is running may never have seen it, so it counts as changed.
            let mut job = Arc::unwrap_or_clone(self.jobs.put(
                JobRow {
                    change: 0,
                    ..Arc::unwrap_or_clone(job)
                },
                now,
            ));
            match self
                .instructions
                .find(job.id)
                .filter(|task| task.is_guarded)
            {
                Some(task) => self.follow_job(&task, now),
                None if job.stage == Stage::StopUnconfirmed => {}
                None => {
                    (job.stage, job.status) = (Stage::Ended, TaskStatus::Refused);
                    job.ending = Some((Code::Expired, now));
                    self.put_job(job, now);
                }
            }
        }
    }
}
