//! One call's part in a job: waiting for its turn, hearing of a stop, and recording what it sees.

use std::sync::Arc;
use std::time::Duration;

use csb_envelope::{Code, Refusal};
use csb_node::{Job, Named, Report, Stage, Started, Verdict};
use tokio::sync::watch;
use tokio::time::sleep;

use super::watch::{OUTAGE_PAUSE, Standing};
use super::{Gate, Line, Sighting, State};

/// How long past its instruction's expiry a call stays open, for an answer that is on its way.
const LAST_CHANCE: Duration = Duration::from_secs(1);

/// How often a call that outlives its job looks at the clock.
const CLOCK_PERIOD: Duration = Duration::from_millis(250);

/// How many times in a row the agent must deny a task. One of its workers may not have heard of it yet.
const DENIALS: usize = 3;

/// A view of one job. While one that is [attending](Self::attending) lasts, the job's follower leaves
/// starting and polling to it, and only cancels.
pub(in crate::guard) struct Visit<L: Line> {
    pub(super) gate: Arc<Gate<L>>,
    channel: watch::Sender<Standing<L>>,
    number: u64,
    is_attending: bool,
    denials: usize,
}

/// How a job's wait has ended.
pub(in crate::guard) enum Turn {
    Started(Started),
    /// It has ended, or another replica has started it.
    Missed,
}

impl<L: Line> Visit<L> {
    pub(super) fn of(gate: Arc<Gate<L>>, channel: watch::Sender<Standing<L>>, number: u64) -> Self {
        Self {
            gate,
            channel,
            number,
            is_attending: false,
            denials: 0,
        }
    }

    /// For a call that only reads how `job` stands.
    pub(in crate::guard) fn watching(gate: Arc<Gate<L>>, job: Job) -> Self {
        let (number, channel) = (job.number(), gate.publish(job));
        Self::of(gate, channel, number)
    }

    pub(super) fn attending(gate: Arc<Gate<L>>, job: Job, line: L) -> Self {
        let mut visit = Self::watching(gate, job);
        visit
            .channel
            .send_modify(|it| (it.visits, it.line) = (it.visits + 1, Some(line)));
        visit.is_attending = true;
        visit
    }

    /// Hands the job to its follower.
    pub(in crate::guard) fn leave(&mut self) {
        if std::mem::take(&mut self.is_attending) {
            self.channel.send_modify(|it| it.visits -= 1);
        }
    }

    pub(in crate::guard) fn job(&self) -> Job {
        self.channel.borrow().job.clone()
    }

    pub(super) fn standing(&self) -> Standing<L> {
        self.channel.borrow().clone()
    }

    pub(in crate::guard) fn knows_task(&self) -> bool {
        self.channel.borrow().task().is_some()
    }

    pub(super) fn is_over(&self, standing: &Standing<L>) -> bool {
        standing.job.stage() == Stage::Ended || standing.job.number() != self.number
    }

    /// Like every wait here, it is safe to cancel.
    pub(super) async fn until(&self, mut is_so: impl FnMut(&Standing<L>) -> bool) {
        _ = self.channel.subscribe().wait_for(|it| is_so(it)).await;
    }

    /// Waits until the job has ended, or `is_so`.
    pub(in crate::guard) async fn until_over_or(&self, is_so: impl Fn(&Job) -> bool) {
        self.until(|it| self.is_over(it) || is_so(&it.job)).await;
    }

    /// Starts a job that is no longer held.
    pub(in crate::guard) async fn turn(&self) -> Result<Turn, Refusal> {
        let (gate, job) = (self.gate.clone(), self.job());
        if job.number() != self.number {
            return Ok(Turn::Missed);
        }
        let started = self
            .gate
            .ask(move |node| node.jobs().start(&gate.intake, &job))
            .await?;
        match started {
            Some(started) => {
                self.gate.publish(started.job.clone());
                Ok(Turn::Started(started))
            }
            None => self.refresh().await.map(|()| Turn::Missed),
        }
    }

    pub(super) async fn refresh(&self) -> Result<(), Refusal> {
        let id = self.job().id();
        let job = self.gate.ask(move |node| node.jobs().find(id)).await?;
        self.take(job);
        Ok(())
    }

    fn take(&self, job: Option<Job>) {
        job.into_iter().for_each(|job| _ = self.gate.publish(job));
    }

    /// Before a message goes to a task that waits for one, claims that task from the jobs in it.
    /// Work under way stays bound to the instruction that ordered it, whatever is sent after.
    pub(in crate::guard) async fn claim_task(&self, line: &L) {
        let job = self.job();
        if let Some(task) = job.task()
            && self.gate.jobs_in(task).await.len() > 1
            && line.look(task).await.state.is_waiting()
        {
            _ = self
                .gate
                .ask(move |node| node.jobs().claim_task(&job, true))
                .await;
        }
    }

    /// Waits until the job has lost its authority.
    pub(in crate::guard) async fn until_stopped(&self) {
        self.until(|it| {
            it.is_overdue || (it.job.number() == self.number && it.job.ending().is_some())
        })
        .await;
    }

    /// How the job's instruction stands.
    pub(in crate::guard) async fn verdict(&self) -> Verdict {
        let Standing {
            job, is_overdue, ..
        } = self.standing();
        if is_overdue {
            let reason = format!("the instruction expired at {}", job.expires_at());
            return Refusal::new(Code::Expired, reason, "Send it again, with a longer life.")
                .into();
        }
        crate::blocking::verdict(&self.gate.node, move |node| node.recheck(job.id())).await
    }

    /// Waits until no call for the job may stay open, so that a hung agent keeps no socket.
    pub(in crate::guard) async fn out_of_time(&self) {
        self.until(|it| it.is_overdue || it.job.ending().is_some() || self.is_over(it))
            .await;
        while self.gate.node.now() < self.job().expires_at() {
            sleep(CLOCK_PERIOD).await;
        }
        sleep(LAST_CHANCE).await;
    }

    /// Records the answer to the job's own message, or an event of that answer.
    pub(in crate::guard) async fn record_answer(&mut self, sighting: Sighting) {
        let job = self.job();
        // Only the message's own answer shows that the agent took it. A poll names the task either way.
        if sighting.named.is_none() && job.continues() && !job.is_accepted() {
            _ = self
                .gate
                .ask(move |node| node.jobs().claim_task(&job, false))
                .await;
        }
        self.record(sighting).await;
    }

    /// Records what a poll found. Returns whether the agent has now denied the task for good.
    pub(in crate::guard) async fn record_poll(&mut self, mut sighting: Sighting) -> bool {
        let job = self.job();
        self.denials = if sighting.state == State::Absent {
            self.denials + 1
        } else {
            0
        };
        let is_doubted = match sighting.state {
            State::Absent => self.denials < DENIALS,
            // Until the agent has taken the message, a question may be from the turn before.
            State::Asking => !job.is_accepted() && sighting.named.is_none(),
            _ => false,
        };
        if sighting.state == State::Working && sighting.named.is_none() {
            sighting.named = Some(Named::default());
        }
        if !is_doubted && (!job.is_claimed() || job.ends_its_task()) {
            self.record(sighting).await;
        }
        self.denials >= DENIALS
    }

    async fn record(&mut self, sighting: Sighting) {
        let standing = self.standing();
        if self.is_over(&standing) {
            return;
        }
        // A task that waits for a message has not been stopped.
        let report = (sighting.report())
            .filter(|_| sighting.state != State::Asking || !standing.must_stop());
        let mut named = sighting.named.filter(|_| !standing.job.is_accepted());
        if let Some(named) = &mut named {
            named.task = named.task.take().or(standing.seen_task);
            self.channel
                .send_modify(|it| it.seen_task.clone_from(&named.task));
        }
        let entry = Entry {
            job: standing.job,
            named,
            report,
            reply: sighting.reply,
        };
        if entry.named.is_some() || entry.report.is_some() {
            entry.write(&self.gate).await;
        }
    }
}

impl<L: Line> Drop for Visit<L> {
    fn drop(&mut self) {
        self.leave();
    }
}

/// Something that was seen, on its way to the node.
#[derive(Clone)]
struct Entry {
    job: Job,
    named: Option<Named>,
    report: Option<Report>,
    reply: Option<String>,
}

impl Entry {
    /// An outage of the store holds up no caller. The entry is then tried again until it is written,
    /// and meanwhile counts as a visit, so that no follower sees the same again.
    async fn write<L: Line>(self, gate: &Arc<Gate<L>>) {
        if self.clone().try_write(gate).await {
            return;
        }
        let mut visit = Visit::watching(gate.clone(), self.job.clone());
        visit.channel.send_if_modified(|it| {
            visit.is_attending = it.visits < MAX_UNWRITTEN;
            it.visits += usize::from(visit.is_attending);
            visit.is_attending
        });
        if visit.is_attending {
            gate.in_background(async move {
                sleep(OUTAGE_PAUSE).await;
                while !self.clone().try_write(&visit.gate).await {
                    sleep(OUTAGE_PAUSE).await;
                }
            });
        }
    }

    async fn try_write<L: Line>(self, gate: &Arc<Gate<L>>) -> bool {
        let Self {
            job,
            named,
            report,
            reply,
        } = self;
        let written = gate.ask(move |node| match (report, &named) {
            (Some(report), named) => {
                node.jobs()
                    .finish(&job, named.as_ref(), report, reply.as_deref())
            }
            (None, Some(named)) => node.jobs().accept(&job, named),
            (None, None) => Ok(None),
        });
        written
            .await
            .map(|job| job.map(|job| gate.publish(job)))
            .is_ok()
    }
}

/// The most entries of one job that wait for the store. A follower can learn any later one again.
const MAX_UNWRITTEN: usize = 4;
