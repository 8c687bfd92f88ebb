//! What a guard keeps in the node, so that it survives a restart and is shared by replicas.

use std::sync::Arc;

use csb_envelope::{Code, Envelope, InstructionId};

use crate::engine::intake::{Guarded, Intake, Submission};
use crate::engine::job::{Job, Named, Owner};
use crate::engine::jobs::Begun;
use crate::engine::report::Report;
use crate::engine::request::Request;
use crate::engine::state::jobs::{Stage, task_key};
use crate::engine::verdict::Verdict;
use crate::error::Error;
use crate::node::Node;
use crate::node::reporting::signed_parts;

/// The jobs of a node's guards, from [`Node::jobs`]. A job is an instruction that a guard has taken on
/// for an agent. `csb-server` has such a guard; this is for writing another.
///
/// 1. [`admit`](Self::admit) each message. A job that is [`Stage::Running`] has been started, so send it.
/// 2. Say when the agent [accepts](Self::accept) it, and how it [ends](Self::finish).
/// 3. Meanwhile read what is [`open`](Self::open) once, and then what has [`changed`](Self::changed).
///    [`start`](Self::start) what is [`Stage::Ready`], and cancel what is [`Stage::StopUnconfirmed`].
///
/// Every replica may do all of that for every job: a start and a finish each succeed once.
#[derive(Clone, Copy, Debug)]
pub struct Jobs<'a>(&'a Node);

/// A job that has been started, and the verdict with the parts to send.
#[derive(Clone, Debug)]
#[expect(
    clippy::exhaustive_structs,
    reason = "it names the two halves of a pair"
)]
pub struct Started {
    /// The job, at [`Stage::Running`].
    pub job: Job,
    /// Its verdict, which is admitted.
    pub verdict: Verdict,
}

impl Node {
    /// The instructions that guards have taken on for their agents.
    pub fn jobs(&self) -> Jobs<'_> {
        Jobs(self)
    }
}

impl Jobs<'_> {
    /// Like [`Node::authenticate`], for a caller who asks about its own work. That may be a
    /// [worker](Node::spawn), while its grant counts here.
    pub fn authenticate(self, token: &str) -> Result<csb_envelope::Did, Error> {
        self.0.authenticate_for_jobs(token, false)
    }

    /// The same for a caller who only stops work. That needs no word from a registry.
    pub fn authenticate_to_stop(self, token: &str) -> Result<csb_envelope::Did, Error> {
        self.0.authenticate_for_jobs(token, true)
    }

    /// The most jobs on a page.
    pub const PAGE: usize = 256;

    /// Like [`Node::admit`], with the checks of `intake`, and a check that the sender owns the task
    /// and the conversation that `message` names.
    ///
    /// In the verdict's commit it opens a job, and starts that if it is admitted. A duplicate comes
    /// with the job that it repeats. What is refused or only noted has none.
    pub fn admit(
        self,
        intake: &Intake,
        message: &Envelope,
        submission: Submission,
    ) -> (Verdict, Option<Job>) {
        let _span = tracing::info_span!("admit", executor = %self.0.did()).entered();
        let judge = || {
            let (node, now) = (self.0, self.0.now());
            node.0.config.refresh()?;
            let request = Request::read(message, &node.0.grant_cache, submission.began..=now);
            let mut request =
                match request.and_then(|it| it.invocation.check_signs_ids().map(|()| it)) {
                    Ok(request) => request,
                    Err(refusal) => return Ok((node.refuse_without_step(refusal), None)),
                };
            request.guarded = Some(Guarded {
                intake: intake.clone(),
                submission,
                task: message.task_id().map(String::from),
                context: message.context_id().map(String::from),
            });
            node.judge_signed(&request, now)
        };
        judge().unwrap_or_else(|failure: Error| (failure.into_refusal().into(), None))
    }

    /// Starts a job that is [`Stage::Ready`]. `None` if another guard has, or if it may not run.
    pub fn start(self, intake: &Intake, job: &Job) -> Result<Option<Started>, Error> {
        let started = self
            .0
            .write_by_current_config(|engine| engine.start_job(job, intake));
        let Some(Begun { task, job, message }) = unless_too_late(started)?.flatten() else {
            return Ok(None);
        };
        let parts = message
            .filter(|_| !task.withholds_text)
            .and_then(|it| signed_parts(&it, &task).ok()?);
        if !task.withholds_text && parts.is_none() {
            self.finish(
                &job,
                None,
                Report::not_acted("its message was not kept"),
                None,
            )?;
            return Ok(None);
        }
        Ok(Some(Started {
            job,
            verdict: Verdict::of(task, parts),
        }))
    }

    /// Cancels a job that has not been started. It spends nothing. Gives the job as it stands.
    pub fn withdraw(self, job: &Job) -> Result<Option<Job>, Error> {
        unless_too_late(self.0.write(|engine| engine.withdraw_job(job)))?;
        self.find(job.id())
    }

    /// Notes that the agent has taken the message of `job`, and what it has `named` the work. The
    /// job's chain then owns those names. Gives the job as it stands.
    pub fn accept(self, job: &Job, named: &Named) -> Result<Option<Job>, Error> {
        let accepted = unless_too_late(self.0.write(|engine| engine.accept_job(job, named)))?;
        accepted.map_or_else(|| self.find(job.id()), |job| Ok(Some(job)))
    }

    /// Records how `job` ended, in one commit with what the agent has `named`. It does nothing to a
    /// job that has ended. Gives the job as it stands.
    ///
    /// If the job was held, the node keeps `reply` for a caller who [asks later](Self::reply).
    pub fn finish(
        self,
        job: &Job,
        named: Option<&Named>,
        report: Report,
        reply: Option<&str>,
    ) -> Result<Option<Job>, Error> {
        let finished = self
            .0
            .finish_if(job.id(), report.clone(), |engine, report| {
                named
                    .map(|named| engine.accept_job(job, named))
                    .transpose()?;
                engine.prepare_report(job, report, reply)
            });
        // A note takes no report, and neither does an instruction that the node has forgotten.
        if unless_too_late(finished)?.is_none() {
            unless_too_late(self.0.write(|engine| {
                let job = engine.state.started_job(job)?;
                engine.end_job_unsigned(job, &report);
                Ok(())
            }))?;
        }
        self.find(job.id())
    }

    /// Has `job`, whose task waits for a message, claim that task from the other jobs in it. They
    /// are completed if the agent accepts the message. With `false`, it gives the claim up.
    pub fn claim_task(self, job: &Job, claims: bool) -> Result<(), Error> {
        unless_too_late(self.0.write(|engine| engine.claim_task(job, claims))).map(drop)
    }

    /// Says why the stop of `job` is still unconfirmed. After 30 s, the Origin gets a notice.
    pub fn note_trouble(self, job: &Job, trouble: &str) -> Result<(), Error> {
        let now = self.0.now();
        if self
            .0
            .read(|state| state.is_new_trouble(job, trouble, now))?
        {
            unless_too_late(self.0.write(|engine| engine.note_trouble(job, trouble)))?;
        }
        Ok(())
    }

    /// The latest job of the instruction `id`. Retention erases one that has ended.
    pub fn find(self, id: InstructionId) -> Result<Option<Job>, Error> {
        self.0.read(|state| state.jobs.find(id).map(Job))
    }

    /// The [route](Submission::new) of a job that has not ended. It can hold the caller's credentials.
    pub fn route(self, job: &Job) -> Result<Option<Arc<str>>, Error> {
        self.0.read(|state| state.contents.routes.get(&job.id()))
    }

    /// What was given to [`finish`](Self::finish), for as long as the instruction can be rechecked.
    pub fn reply(self, job: &Job) -> Result<Option<Arc<str>>, Error> {
        self.0.read(|state| state.contents.replies.get(&job.id()))
    }

    /// Who opened the `task` of `agent`.
    pub fn owner_of(self, agent: &str, task: &str) -> Result<Option<Owner>, Error> {
        self.0
            .read(|state| Some(state.jobs.owners.get(&task_key(agent, task))?.owner))
    }

    /// The open jobs in the `task` of `agent`.
    pub fn in_task(self, agent: &str, task: &str) -> Result<Vec<Job>, Error> {
        self.0.read(|state| {
            state
                .jobs
                .open_in(task_key(agent, task))
                .take(Self::PAGE)
                .map(Job)
                .collect()
        })
    }

    /// The [change](Job::change) to read on from, after reading what is [`open`](Self::open).
    pub fn last_change(self) -> Result<u64, Error> {
        self.0.read(|state| state.jobs.last_change())
    }

    /// A page of the jobs that have not ended, after the one with this [number](Job::number). An empty page is the last.
    pub fn open(self, after: u64) -> Result<Vec<Job>, Error> {
        self.0.read(|state| {
            state
                .jobs
                .open_after(after)
                .take(Self::PAGE)
                .map(Job)
                .collect()
        })
    }

    /// A page of the jobs whose latest [change](Job::change) came after this one, in that order.
    ///
    /// It first does the work that has come due, so it sees expiries and edits of `config.toml`.
    pub fn changed(self, after: u64) -> Result<Vec<Job>, Error> {
        _ = self.0.0.config.refresh();
        self.0.catch_up()?;
        self.0.read(|state| {
            state
                .jobs
                .changed_after(after)
                .take(Self::PAGE)
                .map(Job)
                .collect()
        })
    }

    /// How many jobs are at `stage`. Those that have ended are not counted.
    pub fn count(self, stage: Stage) -> Result<usize, Error> {
        self.0.read(|state| state.jobs.count(stage))
    }
}

/// Guards race for each step of a job, so that a refusal is no error. An outage is one.
fn unless_too_late<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(Error::Refused(refusal)) if refusal.code() != Code::Unavailable => Ok(None),
        outcome => outcome.map(Some),
    }
}
