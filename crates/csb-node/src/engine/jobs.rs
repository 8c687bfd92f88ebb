//! What a guard asks of the engine: to take an instruction on as a job, start it, and note what it saw.
//!
//! ```text
//! Held ─► Ready ─► Running ─► StopUnconfirmed
//!   └───────┴─────────┴─────────────┴─────────► Ended
//! ```

mod following;
mod owners;

use std::sync::Arc;

use csb_envelope::{Code, Level, Refusal, Timestamp};
use csb_mem::AuditId;
use csb_trust::TaskStatus;

use crate::engine::Engine;
use crate::engine::intake::{Guarded, Intake};
use crate::engine::job::{Job, Named, Owner};
use crate::engine::phase::Transition;
use crate::engine::report::Report;
use crate::engine::standing::Localised;
use crate::engine::state::State;
use crate::engine::state::host_events::HostEventKind;
use crate::engine::state::jobs::{JobRow, Stage};
use crate::engine::state::task::Task;
use crate::engine::verdict::{Status, Verdict};

/// A job that has been started after its wait.
pub(crate) struct Begun {
    pub(crate) task: Task,
    pub(crate) job: Job,
    pub(crate) message: Option<Arc<str>>,
}

impl State {
    /// Makes a guard's own checks. Gives the job to open, unless the instruction is only noted.
    pub(super) fn check_job(
        &self,
        localised: &mut Localised,
        guarded: &Guarded,
        now: Timestamp,
    ) -> Result<Option<JobRow>, Refusal> {
        let (intake, task) = (&guarded.intake, &mut localised.task);
        guarded.submission.objection.clone().map_or(Ok(()), Err)?;
        if intake.danger_observe_only && task.lacks_approvals() {
            let reason = "it would wait for approval";
            return Err(Refusal::new(
                Code::ConstraintViolation,
                reason,
                "Nobody has been asked.",
            ));
        }
        if !localised.awaits_mapping {
            if !intake.forwards(task) {
                return Ok(None);
            }
            intake.check_reach(task)?;
        }
        (task.is_guarded, task.withholds_text) = (true, intake.withholds_text(task));
        let place = self.check_place(guarded, task, now)?;
        if self
            .jobs
            .find(task.id)
            .is_some_and(|earlier| earlier.stage != Stage::Ended)
        {
            let reason = "the agent may still be at work on an earlier instruction with this `jti`";
            return Err(Refusal::new(
                Code::Replayed,
                reason,
                "Give a new instruction a new `jti`.",
            ));
        }
        Ok(Some(JobRow {
            id: task.id,
            agent: intake.agent.clone(),
            number: 0,
            change: 0,
            changed_at: Timestamp::default(),
            stage: Stage::Held,
            status: TaskStatus::Pending,
            owner: Owner::of(task),
            expires_at: task.expires_at,
            audit_id: AuditId::new(0),
            was_held: false,
            only_informs: false,
            continues: place.task.is_some(),
            is_accepted: false,
            task: place.task,
            context: place.context,
            ending: None,
            claimed_by: None,
            trouble: None,
            intake: localised.awaits_mapping.then(|| intake.clone()),
            lineage: Vec::new(),
        }))
    }

    /// The job that `verdict` has opened, or that it repeats.
    pub(crate) fn job_of(&self, verdict: &Verdict) -> Option<Job> {
        let id = verdict
            .instruction_id()
            .filter(|_| verdict.status() != Status::Refused)?;
        let is_guarded = self
            .instructions
            .find(id)
            .is_none_or(|task| task.is_guarded);
        self.jobs.find(id).filter(|_| is_guarded).map(Job)
    }

    /// Whether [`Engine::note_trouble`] would change anything.
    pub(crate) fn is_new_trouble(&self, job: &Job, trouble: &str, now: Timestamp) -> bool {
        self.current_job(job).is_ok_and(|job| {
            let is_untold = |(_, since)| {
                !self
                    .origins_to_warn(&job.owner.chain, since, now)
                    .is_empty()
            };
            job.trouble.as_deref() != Some(trouble) || job.ending.is_some_and(is_untold)
        })
    }

    /// Like [`current_job`](Self::current_job), for a job that has been started.
    pub(crate) fn started_job(&self, job: &Job) -> Result<JobRow, Refusal> {
        let current = Some(self.current_job(job)?).filter(|it| it.stage.is_with_agent());
        current.ok_or_else(|| {
            Refusal::malformed(
                format!("{} has not been started", job.id()),
                "Start it first.",
            )
        })
    }

    /// `job` as it stands, unless it has ended or a retry has taken its place.
    fn current_job(&self, job: &Job) -> Result<JobRow, Refusal> {
        let current = self.jobs.find(job.id());
        let current = current.filter(|it| it.number == job.number() && it.stage != Stage::Ended);
        current.map(Arc::unwrap_or_clone).ok_or_else(|| {
            let reason = format!("this attempt at {} has ended", job.id());
            Refusal::new(
                Code::Replayed,
                reason,
                "Leave it to the guard that ended it.",
            )
        })
    }
}

impl Engine<'_> {
    /// Stores the job of a `task` that has just arrived, and starts it unless it must wait.
    pub(super) fn open_job(&mut self, mut job: JobRow, guarded: &Guarded, task: Task) -> Task {
        self.state
            .contents
            .routes
            .insert(job.id, guarded.submission.route.clone());
        self.state.contents.replies.remove(&job.id);
        self.state.take_place(&job);
        job.was_held = task.phase().is_pending();
        if job.was_held {
            self.state.jobs.put(job, self.now);
            return task;
        }
        self.run_job(job, task).0
    }

    /// Starts a job whose wait is over. `None` if the agent does not get it.
    pub(crate) fn start_job(
        &mut self,
        job: &Job,
        intake: &Intake,
    ) -> Result<Option<Begun>, Refusal> {
        if self.state.current_job(job)?.stage != Stage::Ready {
            return Ok(None);
        }
        let mut task = self.startable(job.id())?;
        let job = self.state.current_job(job)?;
        if !intake.forwards(&task) {
            self.state.put_job(
                JobRow {
                    stage: Stage::Ended,
                    ..job
                },
                self.now,
            );
            return Ok(None);
        }
        // The guard may have been started again with other scopes.
        if let Err(refusal) = intake.check_reach(&task) {
            let report = Report::not_acted(refusal.reason()).for_attempt(task.audit_id);
            self.end_job_unsigned(job, &report);
            return Ok(None);
        }
        task.withholds_text = intake.withholds_text(&task);
        let message = self.state.contents.get(task.id);
        let (task, job) = self.run_job(job, task);
        Ok(Some(Begun { task, job, message }))
    }

    /// Ends a job that has not been started, at the wish of its chain.
    pub(crate) fn withdraw_job(&mut self, job: &Job) -> Result<(), Refusal> {
        let task = self.recheck(job.id())?;
        let (job, reason) = (
            self.state.current_job(job)?,
            "it was cancelled while it waited",
        );
        match job.stage {
            Stage::Held => {
                let refusal = Refusal::new(
                    Code::Revoked,
                    reason,
                    "Send it again if it is still wanted.",
                );
                self.set_phase(
                    task,
                    Transition::Stop(refusal, HostEventKind::Refused, None),
                );
            }
            Stage::Ready => {
                self.end_job_unsigned(job, &Report::not_acted(reason).for_attempt(task.audit_id))
            }
            _ => {}
        }
        Ok(())
    }

    fn run_job(&mut self, mut job: JobRow, mut task: Task) -> (Task, Job) {
        (job.stage, job.status) = (Stage::Running, TaskStatus::Admitted);
        (job.audit_id, job.expires_at) = (task.audit_id, task.expires_at);
        job.only_informs = task.local_level() == Level::Inform;
        let job = self.state.jobs.put(job, self.now);
        if job.only_informs {
            self.state.contents.remove(task.id);
            return (task, Job(job));
        }
        task.is_with_agent = true;
        (self.set_phase(task, Transition::Start).0, Job(job))
    }

    /// Notes that the agent has taken the message of `job`, which completes the jobs that waited for it.
    pub(crate) fn accept_job(&mut self, job: &Job, named: &Named) -> Result<Job, Refusal> {
        // It may have ended, if the agent has reported its own outcome before it answered.
        let attempt = self
            .state
            .jobs
            .find(job.id())
            .filter(|it| it.number == job.number() && it.was_started());
        let mut job = attempt.map_or_else(
            || self.state.started_job(job),
            |it| Ok(Arc::unwrap_or_clone(it)),
        )?;
        if job.is_accepted {
            return Ok(Job(job.into()));
        }
        if named.task.is_some() && named.task == job.task {
            for earlier in self.state.claimed_by(&job) {
                self.end_job_unsigned(Arc::unwrap_or_clone(earlier), &Report::completed());
            }
        }
        self.state.drop_claims(&job, self.now);
        job.continues &= named.task.is_none() || named.task == job.task;
        job.task = named.task.clone().or(job.task);
        job.context = named.context.clone().or(job.context);
        job.is_accepted = true;
        self.state.take_place(&job);
        Ok(Job(self.state.jobs.put(job, self.now)))
    }

    /// Ends `job` with no signed result, and with no record if its instruction takes no report.
    pub(crate) fn end_job_unsigned(&mut self, job: JobRow, report: &Report) {
        if let Ok(task) = self.reportable(job.id, report) {
            self.report(task, report, None);
        } else {
            let status = if job.ending.is_some() {
                TaskStatus::Stopped
            } else {
                report.outcome().status()
            };
            self.state.put_job(
                JobRow {
                    stage: Stage::Ended,
                    status,
                    ..job
                },
                self.now,
            );
        }
    }

    /// Has `report` name the attempt that `job` is, and keeps the `reply` of a job that was held.
    pub(crate) fn prepare_report(
        &mut self,
        job: &Job,
        report: &mut Report,
        reply: Option<&str>,
    ) -> Result<(), Refusal> {
        let job = self.state.started_job(job)?;
        report.attempt = self
            .state
            .instructions
            .find(job.id)
            .map(|task| task.audit_id);
        if let Some(reply) = reply.filter(|_| job.was_held && report.attempt.is_some()) {
            self.state.contents.replies.insert(job.id, reply.into());
        }
        Ok(())
    }

    /// Has `job` claim its task from the jobs that the agent has taken into it, or with `false` give that up.
    pub(crate) fn claim_task(&mut self, job: &Job, claims: bool) -> Result<(), Refusal> {
        let job = self.state.current_job(job)?;
        self.state.drop_claims(&job, self.now);
        let task = job.task_key().filter(|_| claims && !job.only_informs);
        let others = task
            .into_iter()
            .flat_map(|task| self.state.jobs.open_in(task));
        for other in others
            .filter(|it| it.id != job.id && it.stage == Stage::Running && it.is_accepted)
            .collect::<Vec<_>>()
        {
            let claimed = JobRow {
                claimed_by: Some(job.id),
                ..Arc::unwrap_or_clone(other)
            };
            self.state.jobs.put(claimed, self.now);
        }
        Ok(())
    }

    /// Notes why the stop of `job` is unconfirmed, and tells the Origin once that has lasted.
    pub(crate) fn note_trouble(&mut self, job: &Job, trouble: &str) -> Result<(), Refusal> {
        let mut job = self.state.current_job(job)?;
        if let Some((_, since)) = job.ending {
            self.notify_unconfirmed_stop(job.id, &job.owner.chain, since);
        }
        job.trouble = Some(trouble.into());
        self.state.jobs.put(job, self.now);
        Ok(())
    }
}
