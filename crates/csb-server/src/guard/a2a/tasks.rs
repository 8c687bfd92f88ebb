//! Calls about a task. Only its chain, its Origin and the node may read or cancel it.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use csb_envelope::json::Object;
use csb_envelope::{Code, Refusal};
use csb_node::{Job, Stage};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::Gate;
use super::call::Operation;
use super::line::{self, AgentLine, CANCEL, GET, LIST, SUBSCRIBE, Whole};
use super::reply::{Fault, Reply, Rpc};
use super::stand_in::StandIn;
use crate::api::caller::Authenticate;
use crate::upstream::Lost;
use crate::{api, blocking};

mod subscription;

/// Carries the bearer token, because `Authorization` may be the agent's own.
const TOKEN_HEADER: &str = "csb-authorization";

/// How long the agent may take over a caller's question.
const TIME_LIMIT: Duration = Duration::from_secs(30);

/// One call that sends no message.
pub(super) struct Asking {
    pub(super) gate: Arc<Gate>,
    pub(super) line: AgentLine,
    pub(super) reply: Reply,
}

/// What a task's id stands for.
enum Subject {
    /// The agent's own task, by the agent's name for it.
    Task(String),
    /// A job that has no task.
    Job(Job),
    Closed(StandIn),
}

const TO_READ: Authenticate = |node, token| node.jobs().authenticate(token);

impl Asking {
    pub(super) async fn answer(mut self, operation: Operation, head: &Parts) -> Response {
        let (methods, mut params) = match operation {
            Operation::Get(params) => (GET, params),
            Operation::Cancel(params) => (CANCEL, params),
            Operation::Subscribe(params) => (SUBSCRIBE, params),
            Operation::List(params) => return self.list(params, head).await,
            Operation::Send(_) => return self.no_task().into_response(),
        };
        let id = params.remove("id");
        let authenticate: Authenticate = match methods {
            CANCEL => |node, token| node.jobs().authenticate_to_stop(token),
            _ => TO_READ,
        };
        let id = id.as_ref().and_then(Value::as_str).unwrap_or_default();
        let subject = match self.subject(id, head, authenticate).await {
            Ok(subject) => subject,
            Err(error) => return error.into_response(),
        };
        let task = match subject {
            Subject::Job(job) if methods == SUBSCRIBE && job.stage() != Stage::Ended => {
                return self.subscribe(Err(job), head).await;
            }
            Subject::Task(task) if methods == SUBSCRIBE => {
                return self.subscribe(Ok(task), head).await;
            }
            Subject::Task(task) => {
                params.insert("id".into(), task.into());
                return self.pass_on(methods, params).await;
            }
            Subject::Job(job) if methods == CANCEL && job.stage() != Stage::Ended => {
                return self.withdraw(job).await.into_response();
            }
            Subject::Job(job) => self.stand_in_for(&job).await,
            Subject::Closed(task) => task,
        };
        let has_ended = Refusal::malformed("the task has ended", "Read it with GetTask.");
        match methods {
            CANCEL if !task.is_canceled() => self.reply.error(Fault::NotCancelable, &has_ended),
            SUBSCRIBE => self.reply.error(Fault::Unsupported, &has_ended),
            _ => task.as_task(&self.reply),
        }
        .into_response()
    }

    async fn reader(&self, head: &Parts, authenticate: Authenticate) -> Result<api::Caller, Rpc> {
        let reader =
            api::Caller::from_header(&self.gate.node, &head.headers, TOKEN_HEADER, authenticate)
                .await;
        reader.map_err(|failure| match failure.1.code() {
            Code::Unavailable | Code::RateLimit => self.reply.error(Fault::Internal, &failure.1),
            _ => self.reply.error(Fault::Forbidden, &failure.1),
        })
    }

    /// Another chain's task gets the same answer as one that does not exist.
    async fn subject(
        &mut self,
        id: &str,
        head: &Parts,
        authenticate: Authenticate,
    ) -> Result<Subject, Rpc> {
        if let Some(closed) = StandIn::from_id(id) {
            return Ok(Subject::Closed(closed));
        }
        let (reader, agent, name) = (
            self.reader(head, authenticate).await?,
            self.gate.intake.agent.clone(),
            id.to_owned(),
        );
        let found = self.gate.ask(move |node| {
            let job = Job::id_in_alias(&name)
                .map(|id| node.jobs().find(id))
                .transpose()?
                .flatten();
            let job = job.filter(|job| job.agent() == agent);
            let owner = match &job {
                Some(job) => Some(job.owner().clone()),
                None => node.jobs().owner_of(&agent, &name)?,
            };
            let may_read = owner
                .map(|owner| node.view(&reader.did).may_read(&owner))
                .transpose()?;
            Ok((may_read == Some(true) || reader.is_node(node)).then_some(job))
        });
        match found
            .await
            .map_err(|outage| self.reply.error(Fault::Internal, &outage))?
        {
            None => Err(self.no_task()),
            Some(None) => Ok(Subject::Task(id.into())),
            Some(Some(job)) => {
                self.reply.alias = Some(id.into());
                Ok(self
                    .task_of(&job)
                    .await
                    .map_or(Subject::Job(job), Subject::Task))
            }
        }
    }

    /// The agent's task for `job`. A message in answer may name one that the agent never made.
    async fn task_of(&self, job: &Job) -> Option<String> {
        let task = job.task().filter(|_| job.is_accepted())?;
        self.kept_reply(job).await.is_none().then(|| task.into())
    }

    async fn kept_reply(&self, job: &Job) -> Option<Box<RawValue>> {
        let job = job.clone();
        let reply = self
            .gate
            .ask(move |node| node.jobs().reply(&job))
            .await
            .ok()??;
        RawValue::from_string((*reply).into()).ok()
    }

    async fn stand_in_for(&self, job: &Job) -> StandIn {
        let id = job.id();
        let verdict = blocking::verdict(&self.gate.node, move |node| node.recheck(id)).await;
        StandIn::of_job(job, &verdict, self.kept_reply(job).await.as_deref())
    }

    /// The answer that the send of `job` would have had, now that it has ended.
    pub(super) async fn last_word_on(&self, job: &Job) -> Rpc {
        if let Some(task) = self.task_of(job).await
            && let Ok(answer) = self.line.ask(GET, &line::named(&task)).await
            && let Some((kind, item)) = answer.item()
        {
            return self.reply.wrapped(kind, &self.reply.as_known(item));
        }
        self.stand_in_for(job).await.as_answer(&self.reply)
    }

    async fn withdraw(&self, job: Job) -> Rpc {
        match self.gate.ask(move |node| node.jobs().withdraw(&job)).await {
            Ok(Some(job)) if job.stage() == Stage::Ended => {
                self.stand_in_for(&job).await.as_task(&self.reply)
            }
            Ok(_) => {
                let reason = "the agent has the message, and has yet to name its task";
                self.reply.error(
                    Fault::NotCancelable,
                    &Refusal::malformed(reason, "Try again, or revoke its grant."),
                )
            }
            Err(outage) => self.reply.error(Fault::Internal, &outage),
        }
    }

    /// The list shows every task, whatever its seal.
    async fn list(&self, params: Object, head: &Parts) -> Response {
        match self.reader(head, TO_READ).await {
            Ok(reader) if reader.is_node(&self.gate.node) => self.pass_on(LIST, params).await,
            Ok(_) => {
                let refusal = Refusal::new(
                    Code::WrongHolder,
                    "only the executor may list tasks",
                    "Read your own by their ids.",
                );
                self.reply.error(Fault::Forbidden, &refusal).into_response()
            }
            Err(error) => error.into_response(),
        }
    }

    async fn pass_on(&self, methods: [&str; 2], params: Object) -> Response {
        let task = params.get("id").and_then(Value::as_str).map(String::from);
        let call =
            async { Whole::read(self.line.call(&self.reply.id, methods, params).await?).await };
        let answered = timeout(TIME_LIMIT, call).await.unwrap_or(Err(Lost::Broken));
        if let Some(task) = task.filter(|_| {
            answered
                .as_ref()
                .is_ok_and(|whole| whole.answer.state().is_final())
        }) {
            self.gate.record_end_of(&task, &self.line).await;
        }
        self.passed_on(answered)
    }

    fn passed_on(&self, answered: Result<Whole, Lost>) -> Response {
        let Some(Whole { response, answer }) = answered
            .ok()
            .filter(|it| !it.response.status().is_redirection())
        else {
            let refusal = Refusal::new(
                Code::Unavailable,
                "the agent gave no answer",
                "Ask again later.",
            );
            return self.reply.error(Fault::Internal, &refusal).into_response();
        };
        match self.reply.alias.as_ref().and_then(|_| answer.item()) {
            Some((_, task)) => self.reply.bare(&self.reply.as_known(task)).into_response(),
            None => response.map(Body::from),
        }
    }

    fn no_task(&self) -> Rpc {
        let refusal = Refusal::new(
            Code::WrongHolder,
            "there is no such task here for the caller",
            "Check the id, or ask the task's sender or its Origin.",
        );
        self.reply.error(Fault::NoTask, &refusal)
    }
}
