//! Relaying a task's events to a subscriber, until the task ends or loses its authority.

use std::pin::pin;
use std::time::Duration;

use axum::http::HeaderMap;
use axum::http::request::Parts;
use axum::response::Response;
use csb_node::Job;
use tokio::time::timeout;

use super::{Asking, TIME_LIMIT};
use crate::guard::a2a::Visit;
use crate::guard::a2a::agent::MAX_ANSWER_BYTES;
use crate::guard::a2a::answer::Answer;
use crate::guard::a2a::caller::Caller;
use crate::guard::a2a::line::{self, GET, SUBSCRIBE, Whole};
use crate::guard::a2a::stand_in::StandIn;
use crate::guard::events::{self, Events, NEWS_TIME};
use crate::server::Seat;
use crate::upstream::Lost;

/// How long a stopped task's stream is still read. An agent on the Python SDK for 0.3 freezes if it
/// cancels a task whose subscriber has left events unread.
const DRAIN_TIME: Duration = Duration::from_secs(30);

impl Asking {
    /// Streams the agent's task, or a job until it has one and then that.
    pub(super) async fn subscribe(self, subject: Result<String, Job>, head: &Parts) -> Response {
        let (mut caller, response) = Caller::new(self.reply.clone());
        let lost = self.passed_on(Err(Lost::Broken));
        // It is kept while the call to the agent is open, which may be longer than the caller stays.
        let seat = head.extensions.get::<Seat>().cloned();
        tokio::spawn(async move {
            let task = match subject {
                Ok(task) => Some(task),
                Err(job) => self.await_task(job, &mut caller).await,
            };
            if let Some(task) = task {
                self.relay(&task, &mut caller).await;
            }
            drop(seat);
        });
        response.await.unwrap_or(lost)
    }

    async fn await_task(&self, job: Job, caller: &mut Caller) -> Option<String> {
        caller.open_stream(HeaderMap::new());
        caller
            .send(self.stand_in_for(&job).await.as_answer(&self.reply).into())
            .await;
        let visit = Visit::watching(self.gate.clone(), job);
        tokio::select! {
            () = visit.until_over_or(|job| job.is_accepted() || job.ending().is_some()) => {}
            _ = self.gate.surroundings.stopping.run_until_cancelled(caller.hung_up()) => return None,
        }
        let job = visit.job();
        let task = self.task_of(&job).await;
        if task.is_none() {
            caller.finish(self.stand_in_for(&job).await.as_update(&self.reply));
        }
        task
    }

    async fn relay(&self, task: &str, caller: &mut Caller) {
        let (mut stop, mut events) = (pin!(self.gate.stop_of(task)), None);
        let relaying = async {
            events = self.open(task, caller).await;
            if let Some(events) = &mut events {
                self.relay_events(task, events, caller).await;
            }
        };
        let stopped = tokio::select! {
            biased;
            () = relaying => None,
            job = &mut stop => Some(job),
        };
        let stopped = match stopped {
            None if caller.is_streaming() => timeout(NEWS_TIME, stop).await.ok(),
            stopped => stopped,
        };
        if let Some(job) = stopped {
            caller.finish(
                StandIn::cut(task, &job, &StandIn::bare_verdict(&job), &self.reply)
                    .as_update(&self.reply),
            );
            if let Some(mut events) = events {
                _ = timeout(DRAIN_TIME, async { while events.next().await.is_some() {} }).await;
            }
        }
    }

    /// The agent's stream of `task`. If it gives none, the caller has been answered.
    async fn open(&self, task: &str, caller: &mut Caller) -> Option<Events> {
        let call = async {
            let response = self
                .line
                .call(&self.reply.id, SUBSCRIBE, line::named(task))
                .await?;
            match events::is_stream(response.headers()) {
                true => Ok(Ok(response)),
                false => Whole::read(response).await.map(Err),
            }
        };
        let answered = tokio::select! {
            answered = timeout(TIME_LIMIT, call) => answered.unwrap_or(Err(Lost::Broken)),
            () = caller.hung_up() => return None,
        };
        match answered {
            Ok(Ok(stream)) => {
                let (head, body) = stream.into_parts();
                caller.open_stream(head.headers);
                return Some(Events::new(body, MAX_ANSWER_BYTES));
            }
            _ if caller.is_streaming() => self.end_with_task(task, caller).await,
            Ok(Err(whole)) => caller.respond(self.passed_on(Ok(whole))),
            Err(lost) => caller.respond(self.passed_on(Err(lost))),
        }
        None
    }

    async fn relay_events(&self, task: &str, events: &mut Events, caller: &mut Caller) {
        loop {
            let event = tokio::select! {
                event = events.next() => event,
                () = caller.hung_up() => None,
            };
            let Some(event) = event else { break };
            let answer = Answer::read(&event.data);
            if answer.error.is_some() && self.reply.alias.is_some() {
                return self.end_with_task(task, caller).await;
            }
            let event = caller.relayed(&event, &answer);
            if answer.state().is_final() {
                self.gate.record_end_of(task, &self.line).await;
                return caller.end_stream(event);
            }
            caller.send(event).await;
        }
        if events.has_broken {
            caller.break_off(task);
        }
    }

    /// For the task of a job that waited, which may have ended before the guard could subscribe.
    async fn end_with_task(&self, task: &str, caller: &mut Caller) {
        let answer = self
            .line
            .ask(GET, &line::named(task))
            .await
            .unwrap_or_default();
        match answer.item() {
            Some((kind, item)) => {
                caller.finish(self.reply.wrapped(kind, &self.reply.as_known(item)))
            }
            None => caller.break_off(task),
        }
    }
}
