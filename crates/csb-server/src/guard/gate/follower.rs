//! Seeing a job to its end, with no caller: starting it, polling it, and pursuing its stop.

use std::sync::Arc;
use std::time::Duration;

use csb_node::Stage;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::watch::{OUTAGE_PAUSE, Standing};
use super::{Gate, Line, Sighting, State, Turn, Visit};

/// How long a job that came through another process is left to that one, whose caller may be waiting.
const HEAD_START: Duration = Duration::from_secs(1);

/// How long after an instruction's expiry a list with no task for it counts. Until then some call
/// for it may be open, to an agent that has yet to make the task.
const LISTING_DELAY: Duration = Duration::from_secs(60);

/// How long a stopped job's lost task is searched for every few seconds. A search takes several calls,
/// and at some agents can never succeed, so after that it comes once a minute.
const EAGER_SEARCH: Duration = Duration::from_secs(600);

/// What a job needs of its follower.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Duty {
    Wait,
    Start,
    Poll,
    /// Its answer was lost, and with it the name of its task.
    Find,
    FindToCancel,
    Cancel,
    Done,
}

impl Duty {
    /// The pause before its next try, when it has been the duty for `age`.
    fn pause(self, age: Duration, is_first: bool, came_here: bool) -> Duration {
        let (least, most) = match self {
            Self::Cancel | Self::FindToCancel if is_first => return Duration::ZERO,
            Self::Start if is_first && came_here => return Duration::ZERO,
            Self::Wait if !is_first => return Duration::from_secs(60),
            Self::Cancel => (100, 5),
            Self::FindToCancel if age < EAGER_SEARCH => (250, 5),
            _ if is_first && !came_here => return HEAD_START,
            Self::Poll => (250, 5),
            _ => (1000, 60),
        };
        (age / 4).clamp(Duration::from_millis(least), Duration::from_secs(most))
    }
}

impl<L: Line> Gate<L> {
    /// Does what the job on `channel` needs, until it has ended.
    pub(super) async fn follow(self: Arc<Self>, channel: watch::Sender<Standing<L>>, number: u64) {
        let mut visit = Visit::of(self.clone(), channel.clone(), number);
        let watcher = Visit::of(self.clone(), channel, number);
        loop {
            let standing = visit.standing();
            let duty = watcher.duty(&standing);
            if duty == Duty::Done {
                break;
            }
            let keep_trying = async {
                let began = Instant::now();
                let mut pause = duty.pause(Duration::ZERO, true, standing.line.is_some());
                loop {
                    sleep(pause).await;
                    Box::pin(visit.perform(duty)).await;
                    pause = duty.pause(began.elapsed(), false, true);
                }
            };
            tokio::select! {
                () = watcher.until(|it| watcher.duty(it) != duty) => {}
                () = keep_trying => {}
            }
        }
        // With no other host to acknowledge its events, they would fill the sender's quota.
        let id = visit.job().id();
        _ = self.ask(move |node| node.release_events(id)).await;
    }
}

impl<L: Line> Visit<L> {
    fn duty(&self, standing: &Standing<L>) -> Duty {
        let (job, knows_task) = (&standing.job, standing.task().is_some());
        match job.stage() {
            _ if self.is_over(standing) => Duty::Done,
            _ if L::NEEDS_CALLER && (standing.visits > 0 || !standing.must_stop()) => Duty::Wait,
            _ if standing.must_stop() && knows_task => Duty::Cancel,
            _ if standing.must_stop() => Duty::FindToCancel,
            _ if standing.visits > 0 || job.is_claimed() => Duty::Wait,
            Stage::Ready => Duty::Start,
            Stage::Running if knows_task => Duty::Poll,
            Stage::Running => Duty::Find,
            _ => Duty::Wait,
        }
    }

    async fn perform(&mut self, duty: Duty) {
        if duty == Duty::Wait {
            // The job may have ended just before it was first watched.
            _ = self.refresh().await;
            return;
        }
        let Some(line) = self.line().await else {
            _ = self.refresh().await;
            return;
        };
        let (gate, standing) = (self.gate.clone(), self.standing());
        let (job, must_stop) = (&standing.job, standing.must_stop());
        if duty == Duty::Start {
            let visit = Self::attending(gate.clone(), job.clone(), line.clone());
            let delivery = gate
                .closed
                .clone()
                .run_until_cancelled_owned(visit.deliver(line));
            gate.surroundings.under_way.spawn(delivery);
            return;
        }
        let room = if duty == Duty::Cancel {
            &gate.cancels
        } else {
            &gate.polls
        };
        let room = room.acquire().await;
        let mut sighting = match standing.task() {
            Some(task) if must_stop => line.cancel(task).await,
            Some(task) => {
                line.look(task, Some(job).filter(|it| !it.is_accepted()))
                    .await
            }
            None => line.find(job).await,
        };
        drop(room);
        let may_yet_come = gate.node.now() < job.expires_at() + LISTING_DELAY;
        if sighting.state == State::Absent && standing.task().is_none() && may_yet_come {
            sighting =
                State::Unknown("the agent has named no task for it, and lists none yet".into())
                    .into();
        }
        let trouble = trouble_in(&sighting).filter(|_| must_stop);
        self.record_poll(sighting).await;
        if let Some(trouble) = trouble {
            let job = job.clone();
            _ = gate
                .ask(move |node| node.jobs().note_trouble(&job, &trouble))
                .await;
        }
    }

    async fn line(&self) -> Option<L> {
        let Standing { job, line, .. } = self.standing();
        if line.is_some() {
            return line;
        }
        let route = self
            .gate
            .ask(move |node| node.jobs().route(&job))
            .await
            .ok()??;
        (self.gate.reopen)(&route)
    }

    /// Starts and sends a job whose caller has gone. A server that is stopping leaves it to the next.
    async fn deliver(mut self, line: L) {
        let gate = self.gate.clone();
        let stopping = &gate.surroundings.stopping;
        let Some(_room) = stopping
            .run_until_cancelled(gate.deliveries.acquire())
            .await
        else {
            gate.in_background(async move { self.until(|_| false).await });
            return;
        };
        match self.turn().await {
            Ok(Turn::Started(started)) => {
                if !self.prepare(&line).await {
                    return;
                }
                let sighting = tokio::select! {
                    sighting = line.deliver(&started) => sighting,
                    () = self.out_of_time() => return,
                };
                self.record_answer(sighting, false).await;
            }
            Ok(Turn::Missed) | Err(_) => sleep(OUTAGE_PAUSE).await,
        }
    }
}

/// Why `sighting` does not confirm a stop, unless it does or has just found the task.
fn trouble_in(sighting: &Sighting) -> Option<String> {
    match &sighting.state {
        State::Unknown(why) => Some(why.clone()),
        State::Absent => Some("the agent says that it has no such task".into()),
        state if state.is_final() || sighting.named.is_some() => None,
        _ => Some("the agent was told to cancel its task, and has not".into()),
    }
}
