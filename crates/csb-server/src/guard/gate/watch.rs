//! Passing each change of a job on to the calls and followers of this process that wait for it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use csb_envelope::{InstructionId, Refusal};
use csb_node::{Job, Stage};
use tokio::sync::watch;
use tokio::time::sleep;

use super::{Gate, Line};

/// Other processes revoke and decide too, and cannot wake this one.
const PERIOD: Duration = Duration::from_millis(100);

/// How long it waits after the store has failed it.
pub(super) const OUTAGE_PAUSE: Duration = Duration::from_secs(1);

/// A job as last read, and what only this process knows of it.
#[derive(Clone)]
pub(super) struct Standing<L> {
    pub(super) job: Job,
    /// How many calls to the agent, or callers who wait to make one, are open for it here.
    pub(super) visits: usize,
    /// The line of the call that brought it, which may hold more than its stored route.
    pub(super) line: Option<L>,
    /// Its task, if that was seen while the store was down.
    pub(super) seen_task: Option<String>,
    /// Whether it has expired while the store was down.
    pub(super) is_overdue: bool,
    /// Whether the store no longer has it, as after a forced restore.
    pub(super) is_gone: bool,
    pub(super) turn_before: TurnBefore,
}

/// What is known of the question that a job's task had before the job's message came.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum TurnBefore {
    Unseen,
    /// The task waited, with a status of this mark.
    Waiting(Option<String>),
    /// The task has moved on from it.
    Over,
}

impl<L> Standing<L> {
    pub(super) fn task(&self) -> Option<&str> {
        self.job.task().or(self.seen_task.as_deref())
    }

    pub(super) fn must_stop(&self) -> bool {
        self.is_overdue || self.job.ends_its_task()
    }
}

/// The channels to those who wait. Each lasts only as long as its job is open, or its subscriber stays.
pub(super) struct Watched<L>(Mutex<Channels<L>>);

struct Channels<L> {
    jobs: HashMap<InstructionId, watch::Sender<Standing<L>>>,
    /// For each task with subscribers, the job whose stop has ended it.
    tasks: HashMap<String, watch::Sender<Option<Job>>>,
}

impl<L> Default for Watched<L> {
    fn default() -> Self {
        Self(Mutex::new(Channels {
            jobs: HashMap::new(),
            tasks: HashMap::new(),
        }))
    }
}

impl<L> Watched<L> {
    fn lock(&self) -> MutexGuard<'_, Channels<L>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<L: Line> Gate<L> {
    /// Takes up every open job, and from then on reads what changes.
    pub(super) async fn watch_changes(self: Arc<Self>) {
        let mut seen = None;
        loop {
            let next = match seen {
                None => self.take_up_open_jobs().await,
                Some(seen) => self.pass_on_changes(seen).await,
            };
            match next {
                Ok(next) => seen = Some(next),
                Err(_) => {
                    seen = None;
                    self.mark_overdue();
                    sleep(OUTAGE_PAUSE).await;
                }
            }
            self.watched
                .lock()
                .tasks
                .retain(|_, subscribers| !subscribers.is_closed());
            sleep(PERIOD).await;
        }
    }

    async fn take_up_open_jobs(self: &Arc<Self>) -> Result<u64, Refusal> {
        let seen = self.ask(|node| node.jobs().last_change()).await?;
        let (mut after, mut other_agent) = (0, None);
        loop {
            let page = self.ask(move |node| node.jobs().open(after)).await?;
            let Some(last) = page.last() else { break };
            after = last.number();
            for job in page {
                match job.agent() == self.intake.agent {
                    true => _ = self.publish(job),
                    false => other_agent = Some(job),
                }
            }
        }
        if let Some(agent) = other_agent.as_ref().map(Job::agent) {
            tracing::warn!(
                "this home has open jobs for the agent {agent:?}, which this guard leaves alone; \
                 if that is this agent under an earlier address, start with --agent-name {agent:?}"
            );
        }
        Ok(seen)
    }

    async fn pass_on_changes(self: &Arc<Self>, mut seen: u64) -> Result<u64, Refusal> {
        loop {
            let page = self.ask(move |node| node.jobs().changed(seen)).await?;
            let is_last = page.len() < csb_node::Jobs::PAGE;
            seen = page.last().map_or(seen, Job::change);
            for job in page
                .into_iter()
                .filter(|job| job.agent() == self.intake.agent)
            {
                self.publish(job);
            }
            if is_last {
                return Ok(seen);
            }
        }
    }

    /// While the store is down the last verdict stands, but not past its own end.
    fn mark_overdue(&self) {
        let now = self.node.now();
        for channel in self.watched.lock().jobs.values() {
            channel.send_if_modified(|it| {
                let is_due = it.job.stage() == Stage::Running && it.job.expires_at() <= now;
                is_due && !std::mem::replace(&mut it.is_overdue, true)
            });
        }
    }

    /// Tells those who wait how `job` stands, unless they know better, and has it followed if it is
    /// new here. Gives its channel.
    pub(super) fn publish(self: &Arc<Self>, job: Job) -> watch::Sender<Standing<L>> {
        let mut channels = self.watched.lock();
        if let Some(subscribers) = job
            .task()
            .filter(|_| job.ends_its_task())
            .and_then(|task| channels.tasks.get(task))
        {
            subscribers.send_replace(Some(job.clone()));
        }
        let (id, number) = (job.id(), job.number());
        let known = channels
            .jobs
            .get(&id)
            .map(|channel| (channel.borrow().job.number(), channel.clone()));
        let fresh = |job| {
            watch::Sender::new(Standing {
                job,
                visits: 0,
                line: None,
                seen_task: None,
                is_overdue: false,
                is_gone: false,
                turn_before: TurnBefore::Unseen,
            })
        };
        match known {
            Some((later, _)) if later > number => fresh(job),
            Some((same, channel)) if same == number => {
                if job.stage() == Stage::Ended {
                    channels.jobs.remove(&id);
                }
                channel.send_if_modified(|known| {
                    let is_news = known.job.change() < job.change();
                    if is_news {
                        (known.job, known.is_overdue) = (job, false);
                    }
                    is_news
                });
                channel
            }
            earlier => {
                // A retry takes the place only of an attempt that has ended. Those who wait for that
                // one see so by the new number.
                if let Some((_, channel)) = earlier {
                    channel.send_modify(|known| known.job = job.clone());
                    channels.jobs.remove(&id);
                }
                let channel = fresh(job.clone());
                if job.stage() != Stage::Ended {
                    channels.jobs.insert(id, channel.clone());
                    self.in_background(self.clone().follow(channel.clone(), number));
                }
                channel
            }
        }
    }

    /// Lets go of a job that the store no longer has.
    pub(super) fn forget(&self, channel: &watch::Sender<Standing<L>>) {
        self.watched
            .lock()
            .jobs
            .retain(|_, known| !known.same_channel(channel));
        channel.send_modify(|it| it.is_gone = true);
    }

    /// Gives the job whose stop ends `task`, once there is one.
    pub(in crate::guard) async fn stop_of(&self, task: &str) -> Job {
        let mut stops = self
            .watched
            .lock()
            .tasks
            .entry(task.into())
            .or_default()
            .subscribe();
        if let Some(stopped) = self
            .jobs_in(task)
            .await
            .into_iter()
            .find(Job::ends_its_task)
        {
            return stopped;
        }
        let stopped = stops
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|job| job.clone());
        match stopped {
            Some(job) => job,
            None => std::future::pending().await,
        }
    }
}
