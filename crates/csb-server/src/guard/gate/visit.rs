//! One call's part in a job: waiting for its turn, hearing of a stop, and recording what it sees.

use std::sync::Arc;
use std::time::Duration;

use csb_envelope::{Code, Refusal, Timestamp};
use csb_node::{Job, Stage, Started, Verdict};
use tokio::sync::watch;
use tokio::time::sleep;

use super::entry::Entry;
use super::watch::{Standing, TurnBefore};
use super::{Gate, Line, Sighting, State};

/// How long past its instruction's expiry a call stays open, for an answer that is on its way.
const LAST_CHANCE: Duration = Duration::from_secs(1);

/// How often a call that outlives its job looks at the clock.
const CLOCK_PERIOD: Duration = Duration::from_millis(250);

/// How long the agent must go on denying a task. One of its workers may not have heard of it yet.
const DENIAL_TIME: Duration = Duration::from_secs(20);

/// A view of one job. While one that is [attending](Self::attending) lasts, the job's follower leaves
/// starting and polling to it, and only cancels.
pub(in crate::guard) struct Visit<L: Line> {
    pub(super) gate: Arc<Gate<L>>,
    channel: watch::Sender<Standing<L>>,
    number: u64,
    is_attending: bool,
    denied_since: Option<Timestamp>,
}

/// How a job's wait has ended.
pub(in crate::guard) enum Turn {
    Started(Box<Started>),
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
            denied_since: None,
        }
    }

    /// For a call that only reads how `job` stands.
    pub(in crate::guard) fn watching(gate: Arc<Gate<L>>, job: Job) -> Self {
        let (number, channel) = (job.number(), gate.publish(job));
        Self::of(gate, channel, number)
    }

    /// For a call that starts `job`, or has its message to send.
    pub(in crate::guard) fn attending(gate: Arc<Gate<L>>, job: Job, line: L) -> Self {
        let mut visit = Self::watching(gate, job);
        visit
            .channel
            .send_modify(|it| (it.visits, it.line) = (it.visits + 1, Some(line)));
        visit.is_attending = true;
        visit
    }

    /// Lets the follower use a `task` that the store could not take.
    pub(super) fn remember_task(&self, task: String) {
        self.channel.send_modify(|it| it.seen_task = Some(task));
    }

    /// Another view that keeps the follower from polling, unless there are already `most`.
    pub(super) fn companion(&self, most: usize) -> Option<Self> {
        let mut other = Self::of(self.gate.clone(), self.channel.clone(), self.number);
        other.is_attending = self.channel.send_if_modified(|it| {
            let has_room = it.visits < most;
            it.visits += usize::from(has_room);
            has_room
        });
        other.is_attending.then_some(other)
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
        standing.is_gone
            || standing.job.stage() == Stage::Ended
            || standing.job.number() != self.number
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
                Ok(Turn::Started(started.into()))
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

    pub(super) fn take(&self, job: Option<Job>) {
        match job {
            Some(job) => _ = self.gate.publish(job),
            None => self.gate.forget(&self.channel),
        }
    }

    /// Makes ready to send the job's message. False if the job has lost its authority meanwhile.
    ///
    /// A message to a task that waits claims that task from the jobs in it. Work under way stays bound
    /// to the instruction that ordered it, whatever is sent after.
    pub(in crate::guard) async fn prepare(&mut self, line: &L) -> bool {
        let job = self.job();
        if let Some(task) = job.task() {
            let before = line.look(task, None).await;
            self.note_turn(&before);
            if before.state.is_waiting() && self.gate.jobs_in(task).await.len() > 1 {
                _ = self
                    .gate
                    .ask(move |node| node.jobs().claim_task(&job, true))
                    .await;
            }
        }
        let may_send = self.job().ending().is_none();
        if !may_send {
            self.record(State::NotActed("it lost its authority before it was sent".into()).into())
                .await;
        }
        may_send
    }

    /// Takes in a sighting of a task that the job continues. Returns whether it may only show the
    /// question from before the job's message, which some agents leave there for a while.
    fn note_turn(&self, sighting: &Sighting) -> bool {
        self.channel.send_if_modified(|it| {
            it.turn_before = match (&it.turn_before, sighting.state.is_waiting()) {
                _ if !it.job.continues() || sighting.state == State::Working => TurnBefore::Over,
                (TurnBefore::Unseen, true) => TurnBefore::Waiting(sighting.mark.clone()),
                (TurnBefore::Waiting(mark), true) if *mark != sighting.mark => TurnBefore::Over,
                (same, _) => same.clone(),
            };
            false
        });
        sighting.state == State::Asking && self.channel.borrow().turn_before != TurnBefore::Over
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

    /// Records the answer to the job's own message, or an event of that answer. `has_waited` says that
    /// the agent was asked to answer only once it had done.
    pub(in crate::guard) async fn record_answer(
        &mut self,
        mut sighting: Sighting,
        has_waited: bool,
    ) {
        let job = self.job();
        if sighting.named.is_none() && job.continues() && !job.is_accepted() {
            _ = self
                .gate
                .ask(move |node| node.jobs().claim_task(&job, false))
                .await;
        }
        if self.note_turn(&sighting) && !has_waited {
            sighting.state = State::Working;
        }
        self.record(sighting).await;
    }

    /// Records what a poll, a search or a cancel has found.
    pub(in crate::guard) async fn record_poll(&mut self, mut sighting: Sighting) {
        let (Standing { job, seen_task, .. }, now) = (self.standing(), self.gate.node.now());
        self.denied_since =
            (sighting.state == State::Absent).then(|| self.denied_since.unwrap_or(now));
        if !job.continues() && seen_task.is_some() {
            sighting.named.get_or_insert_default();
        }
        // A task that was there before goes its way whether or not this job's message has reached it.
        let has_message = job.is_accepted() || sighting.named.is_some();
        let is_stale = self.note_turn(&sighting);
        sighting.state = match sighting.state {
            State::Absent
                if self
                    .denied_since
                    .is_some_and(|since| now < since + DENIAL_TIME) =>
            {
                return;
            }
            _ if job.is_claimed() && !job.ends_its_task() => return,
            State::Asking if is_stale || !has_message => State::Working,
            State::Completed if !has_message => {
                sighting.text = None;
                State::Failed("its task ended with no sign that the agent took the message".into())
            }
            state => state,
        };
        self.record(sighting).await;
    }

    async fn record(&mut self, sighting: Sighting) {
        let standing = self.standing();
        // The agent may have reported its own outcome first, and its task still needs an owner.
        if standing.job.number() != self.number
            || (self.is_over(&standing) && sighting.named.is_none())
        {
            return;
        }
        // A task that waits for a message has not been stopped.
        let report = (sighting.report())
            .filter(|_| sighting.state != State::Asking || !standing.must_stop());
        let mut named = sighting.named.filter(|_| !standing.job.is_accepted());
        if let Some(named) = &mut named {
            named.task = named.task.take().or(standing.seen_task);
        }
        let entry = Entry {
            job: standing.job,
            named,
            report,
            reply: sighting.reply,
        };
        if entry.named.is_some() || entry.report.is_some() {
            entry.write(self).await;
        }
    }
}

impl<L: Line> Drop for Visit<L> {
    fn drop(&mut self) {
        self.leave();
    }
}
