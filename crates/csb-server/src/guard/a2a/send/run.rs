//! A message in the agent's hands, for as long as its call is open.

use std::pin::pin;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use csb_envelope::{Code, Quoted, Refusal};
use csb_node::Started;
use tokio::time::{Instant, sleep, timeout};

use super::{closing, may_have_acted};
use crate::guard::a2a::Visit;
use crate::guard::a2a::agent::MAX_ANSWER_BYTES;
use crate::guard::a2a::answer::Answer;
use crate::guard::a2a::caller::Caller;
use crate::guard::a2a::line::{self, AgentLine, GET, Whole};
use crate::guard::a2a::reply::{Fault, Rpc};
use crate::guard::a2a::route::Manner;
use crate::guard::a2a::stand_in::StandIn;
use crate::guard::events::{self, Events, NEWS_TIME};
use crate::guard::gate::{Sighting, State};
use crate::upstream::Lost;

/// On an answer that is the agent's own, it says that the instruction may be sent again.
const OUTCOME_HEADER: &str = "csb-outcome";

/// How long a blocking caller waits while the agent says nothing of its task.
const PATIENCE: Duration = Duration::from_secs(10);

/// The errors with which an agent says that it has no `GetTask`.
const CANNOT_BE_ASKED: [i64; 2] = [-32601, -32004];

pub(super) struct Run<'a> {
    pub(super) line: &'a AgentLine,
    pub(super) visit: Visit,
    pub(super) caller: Caller,
}

enum Answered {
    Whole(Whole),
    Stream(Response),
}

impl Run<'_> {
    pub(super) async fn carry_out(mut self, started: Started) {
        let line = self.line;
        let manner = match self.caller.reply.is_stream {
            true => Manner::Stream,
            false => line.manner_for(&started.job),
        };
        if !self.visit.prepare(line).await {
            let verdict = self.visit.verdict().await;
            return self
                .caller
                .finish(closing(&verdict, None, &self.caller.reply));
        }
        let call_id = self.caller.reply.id.clone();
        // The message is freed once it is sent, however long the answer then takes.
        let answered = self.guarded(async move {
            let response = line.instruct(&call_id, &started, manner).await?;
            drop(started);
            match events::is_stream(response.headers()) && response.status().is_success() {
                true => Ok(Answered::Stream(response)),
                false => Whole::read(response).await.map(Answered::Whole),
            }
        });
        match answered.await {
            Some(Ok(Answered::Stream(response))) => self.relay(response).await,
            Some(Ok(Answered::Whole(whole))) => self.pass_on(whole, manner).await,
            Some(Err(lost)) => self.give_up(lost).await,
            None => {}
        }
    }

    /// Awaits the agent. If the job loses its authority meanwhile, the caller is told at once, and the
    /// wait goes on only for as long as it may yet bring the task's name.
    async fn guarded<T>(&mut self, wait: impl Future<Output = T>) -> Option<T> {
        let mut wait = pin!(wait);
        tokio::select! {
            biased;
            () = self.visit.until_stopped() => self.tell_of_stop().await,
            outcome = &mut wait => return Some(outcome),
            () = self.visit.out_of_time() => return None,
        }
        let job = self.visit.job();
        if self.visit.knows_task() && (job.is_accepted() || job.ends_its_task()) {
            return None;
        }
        tokio::select! {
            outcome = wait => Some(outcome),
            () = self.visit.out_of_time() => None,
        }
    }

    async fn tell_of_stop(&mut self) {
        let verdict = &self.visit.verdict().await;
        let (job, reply) = (self.visit.job(), &self.caller.reply);
        let last = match job
            .task()
            .map(|task| StandIn::cut(task, &job, verdict, reply))
        {
            Some(task) if job.is_accepted() && reply.is_stream => task.as_update(reply),
            Some(task) => task.as_answer(reply),
            None => closing(verdict, Some(&job), reply),
        };
        self.caller.finish(last);
    }

    async fn give_up(&mut self, lost: Lost) {
        let sighting = Sighting::from(lost);
        let refusal = match &sighting.state {
            State::NotActed(why) => not_acted(why),
            _ => may_have_acted("the agent gave no whole answer"),
        };
        self.visit.record_answer(sighting, false).await;
        self.caller
            .finish(self.caller.reply.error(Fault::Internal, &refusal));
    }

    /// Records a whole answer, and then gives it to the caller.
    async fn pass_on(&mut self, whole: Whole, manner: Manner) {
        let sighting = (whole.answer).to_message(
            &self.visit.job(),
            whole.response.status(),
            &mut self.line.said(),
        );
        let (state, task) = (
            sighting.state.clone(),
            sighting.named.as_ref().and_then(|it| it.task.clone()),
        );
        let is_blocking = !self.line.route.trimmings.wants_answer_at_once();
        self.visit
            .record_answer(sighting, is_blocking && manner == Manner::AsAsked)
            .await;
        let must_wait = is_blocking && manner == Manner::AtOnce;
        if let Some(task) = task.filter(|_| must_wait && state == State::Working)
            && let Some(last) = self.await_end(&task).await
        {
            let (head, _) = whole.response.into_parts();
            let body = last.into_response().into_body();
            let mut response = Response::from_parts(head, body);
            response
                .headers_mut()
                .remove(axum::http::header::CONTENT_LENGTH);
            return self.caller.respond(response);
        }

        let (Whole { response, answer }, reply) = (whole, &self.caller.reply);
        let status = response.status();
        let own = match (&state, answer.item()) {
            (State::NotActed(why), _) if status.is_redirection() => {
                let next_step = "It has spent nothing. Have the operator give the exact address of the agent's JSON-RPC endpoint.";
                let reason = format!("{why}, and redirects are not followed");
                Some(reply.error(
                    Fault::Internal,
                    &Refusal::new(Code::Unavailable, reason, next_step),
                ))
            }
            (State::Unknown(_), _) if !status.is_success() => Some(reply.error(
                Fault::Internal,
                &may_have_acted(&with_cause(status, &answer)),
            )),
            (_, Some((kind, item))) if reply.alias.is_some() || self.caller.is_streaming() => {
                Some(reply.wrapped(kind, &reply.as_known(item)))
            }
            _ if !self.caller.is_streaming() => None,
            _ if answer.error.is_some() => {
                Some(Rpc::Error(String::from_utf8_lossy(response.body()).into()))
            }
            (State::NotActed(why), _) => Some(reply.error(Fault::Internal, &not_acted(why))),
            _ => Some(reply.error(
                Fault::Internal,
                &may_have_acted(&with_cause(status, &answer)),
            )),
        };
        match own {
            Some(own) => self.caller.finish(own),
            None => {
                let mut response = response.map(Body::from);
                if matches!(state, State::NotActed(_)) {
                    response
                        .headers_mut()
                        .insert(OUTCOME_HEADER, HeaderValue::from_static("not_acted"));
                }
                self.caller.respond(response);
            }
        }
    }

    /// Waits for the end of `task`, as its caller's own call would have. `None` if the caller has
    /// left or has been told of a stop.
    async fn await_end(&mut self, task: &str) -> Option<Rpc> {
        let (line, began, mut subscribes) = (self.line, Instant::now(), true);
        let (mut params, mut failing_since) = (line::named(task), None);
        params.extend(
            line.route
                .trimmings
                .configuration
                .get_key_value("historyLength")
                .map(|(k, v)| (k.clone(), v.clone())),
        );
        loop {
            let answer = self.with_caller(line.ask(GET, &params)).await?;
            let sighting = line.sighting_in(&answer);
            let is_over = sighting.state.is_final() || sighting.state.is_waiting();
            let trouble = match &sighting.state {
                State::Absent => Some("the agent says that it has no such task".to_owned()),
                State::Unknown(why) => Some(why.clone()),
                _ => None,
            };
            self.visit.record_poll(sighting).await;
            // A cancel by the guard may be what has ended it, and the caller must then hear why.
            self.with_caller(async {}).await?;
            let (reply, now, answer) = (
                &self.caller.reply,
                line.node.now(),
                answer.unwrap_or_default(),
            );
            if is_over {
                return Some(reply.wrapped("task", answer.item()?.1.get()));
            }
            failing_since = trouble.as_ref().map(|_| failing_since.unwrap_or(now));
            let is_hopeless = answer
                .code()
                .is_some_and(|code| CANNOT_BE_ASKED.contains(&code))
                || failing_since.is_some_and(|since| since + PATIENCE <= now);
            if let Some(why) = trouble.filter(|_| is_hopeless) {
                return Some(reply.error(Fault::Internal, &cannot_follow(task, &why)));
            }
            // A subscription tells of the end at once. It gives way to a poll now and then, in case it has missed that.
            let pause = |least, share: u32, most| {
                (began.elapsed() / share)
                    .clamp(Duration::from_millis(least), Duration::from_secs(most))
            };
            if subscribes {
                let settled = self
                    .with_caller(timeout(pause(250, 1, 5), line.until_settled(task)))
                    .await?;
                subscribes = settled.is_err();
            } else {
                self.with_caller(sleep(pause(2, 10, 1))).await?;
            }
        }
    }

    /// Awaits `wait`, unless the caller leaves or must be told of a stop.
    async fn with_caller<T>(&mut self, wait: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.visit.until_stopped() => {}
            outcome = wait => return Some(outcome),
            () = self.caller.hung_up() => return None,
            () = self.visit.out_of_time() => return None,
        }
        self.tell_of_stop().await;
        None
    }

    /// Passes events on. It reads on after the caller has left, since some agents stop when nobody listens.
    async fn relay(&mut self, response: Response) {
        let (head, body) = response.into_parts();
        self.caller.open_stream(head.headers);
        let (mut events, mut said) = (Events::new(body, MAX_ANSWER_BYTES), self.line.said());
        let (mut is_named, mut last) = (false, Sighting::from(Lost::Broken));
        while let Some(event) = self.guarded(events.next()).await.flatten() {
            let answer = Answer::read(&event.data);
            let mut sighting = match is_named {
                true => answer.about_task(&mut said),
                false => answer.to_message(&self.visit.job(), StatusCode::OK, &mut said),
            };
            is_named |= sighting.named.is_some();
            let event = self.caller.relayed(&event, &answer);
            if sighting.state.is_final() {
                self.visit.record_answer(sighting, false).await;
                self.with_caller(async {}).await;
                return self.caller.end_stream(event);
            }
            if !matches!(sighting.state, State::Unknown(_)) {
                last = Sighting {
                    named: None,
                    ..sighting.clone()
                };
                // A question counts only as the stream's last word, since the agent may yet go on by itself.
                if sighting.state == State::Asking {
                    sighting.state = State::AwaitingAuth;
                }
                self.visit.record_answer(sighting, false).await;
            }
            tokio::select! {
                biased;
                () = self.visit.until_stopped() => {}
                () = self.caller.send(event) => {}
                () = self.visit.out_of_time() => return,
            }
        }
        if !last.state.is_waiting() {
            self.with_caller(sleep(NEWS_TIME)).await;
        }
        self.visit.record_answer(last, false).await;
        match self.visit.job().task() {
            _ if !is_named => self.give_up(Lost::Broken).await,
            Some(task) if events.has_broken => self.caller.break_off(task),
            _ => {}
        }
    }
}

fn cannot_follow(task: &str, why: &str) -> Refusal {
    tracing::warn!(
        "cannot follow a blocking call's task, since {why}; if GetTask never works, see --danger-keep-calls-blocking"
    );
    Refusal::new(
        Code::Unavailable,
        format!(
            "the agent began the task {}, and may have acted, but {why}",
            Quoted::new(task)
        ),
        "Ask for that task later. If the agent's GetTask never works, have the operator give `--danger-keep-calls-blocking`.",
    )
}

fn not_acted(why: &str) -> Refusal {
    let next_step = "It has not run, and has spent nothing. Once the agent is back, sign it again with the same `jti`.";
    Refusal::new(Code::Unavailable, why, next_step)
}

/// What the agent answered, with its own words if it gave a JSON-RPC error.
fn with_cause(status: StatusCode, answer: &Answer) -> String {
    let cause = answer.error.as_ref().map(|it| {
        format!(
            " with the error {}, {}",
            it.code,
            Quoted::new(&it.message.0)
        )
    });
    format!("the agent answered {status}{}", cause.unwrap_or_default())
}
