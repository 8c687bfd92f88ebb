use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::response::Response;
use csb_envelope::{Code, InstructionId, Level};
use csb_node::{Report, Status, Verdict};
use futures_util::stream;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Guard;
use super::agent::Agent;
use super::answer::Answer;
use super::events::{self, Events};
use super::follow_up::FollowUp;
use super::progress::Progress;
use super::reply::{Fault, Reply};
use super::tasks::{Owner, Task};
use super::turn::Turn;
use super::watch::Standing;
use crate::server::Seat;

/// A task that outlives its call is asked after at this interval, doubling up to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// How long a stopped instruction's answer is still awaited, to cancel its task or record its end.
const LATE_ANSWER: Duration = Duration::from_secs(600);

/// How long a caller who has stopped reading is offered a stream's last event.
const LAST_EVENT: Duration = Duration::from_secs(5);

/// One instruction in the agent's hands, until it ends or loses its authority.
pub(super) struct Run<'a> {
    guard: &'a Guard,
    agent: Agent,
    reply: Reply,
    id: InstructionId,
    verdict: Verdict,
    follow_up: Option<FollowUp>,
    turn: Arc<Turn>,
    standing: Standing,
    progress: Progress,
    cut: CancellationToken,
    /// Kept while the call to the agent is open, so that callers who hang up cannot use up the
    /// open files.
    seat: Option<Seat>,
}

impl<'a> Run<'a> {
    pub(super) fn new(
        guard: &'a Guard,
        agent: Agent,
        reply: Reply,
        id: InstructionId,
        verdict: Verdict,
        follow_up: Option<FollowUp>,
    ) -> Self {
        let continued = follow_up
            .as_ref()
            .and_then(|follow_up| guard.tasks.find(&follow_up.task));
        // The task's subscribers carry over from its earlier turns.
        let cut = continued
            .map(|task| task.cut)
            .filter(|cut| !cut.is_cancelled());
        Self {
            standing: guard.watcher.watch(id, &verdict),
            turn: Turn::new(id),
            progress: Progress::default(),
            cut: cut.unwrap_or_default(),
            seat: None,
            guard,
            agent,
            reply,
            id,
            verdict,
            follow_up,
        }
    }

    pub(super) async fn carry_out(
        mut self,
        call: String,
        caller: oneshot::Sender<Response>,
        seat: Option<Seat>,
    ) {
        self.seat = seat;
        let mut caller = Some(caller);
        let answer = {
            let mut answer = pin!(Answer::of(self.agent.clone(), call, self.verdict.clone()));
            tokio::select! {
                answer = &mut answer => Some(answer),
                verdict = stopped(&mut self.standing) => {
                    let response = self.reply.verdict(&verdict, None, None);
                    caller.take().map(|caller| caller.send(response));
                    let stop_agent = async {
                        if self.task_id().is_some() {
                            self.cancel().await;
                        }
                    };
                    tokio::join!(timeout(LATE_ANSWER, answer), stop_agent).0.ok()
                }
            }
        };
        let respond = |response| _ = caller.map(|caller| caller.send(response));
        match answer {
            None => {}
            Some(Answer::Stream(response)) => {
                let (head, body) = response.into_parts();
                let (sender, mut receiver) = mpsc::channel(1);
                let relayed = stream::poll_fn(move |context| receiver.poll_recv(context));
                respond(Response::from_parts(head, Body::from_stream(relayed)));
                self.relay(Events::new(body), sender).await;
            }
            Some(Answer::Whole(response)) => {
                if let Ok(answer) = serde_json::from_slice(response.body()) {
                    self.note(&answer).await;
                }
                if self
                    .follow_up
                    .as_ref()
                    .is_some_and(|follow_up| follow_up.may_answer_early)
                {
                    self.progress.doubt_interruption();
                }
                let status = response.status();
                if status.is_client_error() && !self.progress.has_ended() {
                    self.progress
                        .fail(Report::failed(&format!("the agent answered {status}")));
                }
                let is_reported = self.report().await;
                respond(response.map(Body::from));
                if !is_reported {
                    self.follow().await;
                }
            }
            Some(Answer::None(refusal, report)) => {
                if let Some(report) = report {
                    self.progress.fail(report);
                }
                let is_reported = self.report().await;
                respond(self.reply.error(Fault::Agent, &refusal));
                if !is_reported {
                    self.follow().await;
                }
            }
        }
    }

    /// Passes events on. It reads on after the caller has left, to learn the outcome.
    async fn relay(&mut self, mut events: Events, caller: mpsc::Sender<Result<Bytes, Infallible>>) {
        let verdict = loop {
            let event = tokio::select! {
                biased;
                verdict = stopped(&mut self.standing) => break verdict,
                event = events.next() => event,
            };
            let Some(event) = event else {
                let is_reported = self.report().await;
                drop(caller);
                if !is_reported {
                    self.follow().await;
                }
                return;
            };
            if let Some(answer) = events::decode(&event) {
                self.note(&answer).await;
            }
            if self.progress.has_ended() {
                self.report().await;
                _ = timeout(LATE_ANSWER, caller.send(Ok(event))).await;
                return;
            }
            tokio::select! {
                biased;
                verdict = stopped(&mut self.standing) => break verdict,
                _ = caller.send(Ok(event)) => {}
            }
        };

        let task = self.progress.task.as_ref();
        let last = verdict
            .refusal()
            .map(|refusal| self.reply.cut(task, &verdict, refusal));
        let tell_caller = async move {
            if let Some(last) = last {
                _ = timeout(LAST_EVENT, caller.send(Ok(last))).await;
            }
        };
        let stop_agent = async {
            // A task cannot be cancelled until its id is known.
            while self.task_id().is_none()
                && let Ok(Some(event)) = timeout(LATE_ANSWER, events.next()).await
            {
                self.note(&events::decode(&event).unwrap_or_default()).await;
            }
            self.cancel().await;
        };
        tokio::join!(tell_caller, stop_agent);
    }

    /// Asks after a task that is still working when its call has ended.
    async fn follow(&mut self) {
        self.seat = None;
        let Some(task) = self.task_id() else {
            return;
        };
        self.progress.doubt_arrival();
        self.give_up_claims();
        let mut pause = FIRST_PAUSE;
        loop {
            let answer = tokio::select! {
                biased;
                verdict = self.standing.leaves(Status::Admitted) => {
                    if !is_finished(&verdict) {
                        self.cancel().await;
                    }
                    return;
                }
                () = self.guard.stopping.cancelled() => return,
                answer = async { sleep(pause).await; self.agent.fetch_task(&task).await } => answer,
            };
            self.note(&answer.unwrap_or_default()).await;
            if self.report().await {
                return;
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn cancel(&mut self) {
        self.give_up_claims();
        // A revocation does not wait to learn whether the agent accepts a later message.
        let is_taken = match self.standing.leaves(Status::Admitted).await.code() {
            Some(Code::Expired | Code::ConflictLost) => self.turn.is_taken().await,
            _ => self.turn.is_taken_now(),
        };
        // A note that was added to a task has ordered none of its work.
        if is_taken || (self.only_informs() && self.follow_up.is_some()) {
            return;
        }
        self.cut.cancel();
        if let Some(task) = self.task_id().filter(|_| !self.progress.has_ended()) {
            let answer = self.agent.cancel_task(&task).await;
            self.note(&answer.unwrap_or_default()).await;
        }
        if self.progress.has_ended() {
            self.report().await;
        } else {
            tracing::warn!(id = %self.id, "an instruction lost its authority, and the agent did not confirm that it stopped");
        }
    }

    /// The task that the agent has named, or else the one that the message continues.
    fn task_id(&self) -> Option<String> {
        let named = self.progress.task.as_ref().map(|task| &task.id);
        named
            .or(self.follow_up.as_ref().map(|follow_up| &follow_up.task))
            .cloned()
    }

    fn only_informs(&self) -> bool {
        self.verdict.level() == Level::Inform
    }

    async fn note(&mut self, answer: &Value) {
        let was_named = self.progress.task.is_some();
        self.progress.note(answer);
        if let Some(task) = self.progress.task.clone().filter(|_| !was_named) {
            self.begin_turn(&task.id).await;
        }
        // The agent answered with no task, so the earlier turns go on.
        if self.progress.has_ended() {
            self.give_up_claims();
        }
    }

    /// Only the call's own answer shows that the agent accepted it. A poll names the task either way.
    fn give_up_claims(&mut self) {
        if let Some(follow_up) = &mut self.follow_up {
            follow_up.claims.clear();
        }
    }

    /// The agent has taken the message into `task`, which ends the turns that waited for it.
    async fn begin_turn(&mut self, task: &str) {
        let turn = (!self.only_informs()).then(|| Arc::downgrade(&self.turn));
        let claims = self.follow_up.as_mut().and_then(|follow_up| {
            let claims = std::mem::take(&mut follow_up.claims);
            (follow_up.task == task).then_some(claims)
        });
        let known = Task {
            instruction: self.id,
            owner: claims.is_none().then(|| Owner {
                chain: self.verdict.principals().into(),
                record: self.verdict.audit_id(),
            }),
            turns: turn.into_iter().collect(),
            cut: self.cut.clone(),
        };
        self.guard.tasks.insert(task, known);
        for claim in claims.unwrap_or_default() {
            self.guard.finish(claim.take(), Report::completed()).await;
        }
    }

    /// Records the outcome, and says whether there is one yet.
    async fn report(&self) -> bool {
        let Some(report) = self.progress.report() else {
            return false;
        };
        let is_later_turns = self.progress.has_failed() && self.turn.is_taken().await;
        if !self.only_informs() && !is_later_turns {
            self.guard.finish(self.id, report).await;
        }
        true
    }
}

/// The verdict that takes the instruction's authority away.
async fn stopped(standing: &mut Standing) -> Verdict {
    let verdict = standing.leaves(Status::Admitted).await;
    if is_finished(&verdict) {
        std::future::pending::<()>().await;
    }
    verdict
}

/// An agent may report its own outcome to the node, and its answer is then still due.
fn is_finished(verdict: &Verdict) -> bool {
    verdict.is_finished() || verdict.code() == Some(Code::UsedUp)
}
