use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use csb_envelope::{Code, Refusal, Scope};
use csb_node::Node;
use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::util::BoxCloneSyncService;
use tower::{Layer, Service, ServiceExt};

use self::agent::{Agent, AgentService};
use self::call::{Call, Operation};
use self::reply::{Fault, Reply};
use self::tasks::{Owner, Tasks};
use self::watch::Watcher;
use crate::api::Caller;
use crate::body::{Purpose, Received, SMALL_BYTES};
use crate::failure::Failure;
use crate::metrics::Metrics;
use crate::server::Seat;
use crate::{blocking, body, card, unread};

mod admission;
mod agent;
mod answer;
mod call;
mod events;
mod follow_up;
mod progress;
mod rebuilt;
mod reply;
mod run;
mod tasks;
mod turn;
mod watch;

/// The key of the verdict in the `metadata` of a message that the guard passes on, and of a task
/// with which it answers.
pub const VERDICT_KEY: &str = "urn:csb:delegation:v0.9:verdict";

/// Carries the bearer token, because `Authorization` may be the agent's own.
const TOKEN_HEADER: &str = "csb-authorization";

/// How much the messages that await a decision may weigh together, in KiB.
const HELD_KIB: usize = 128 << 10;

/// A tower layer for an A2A agent's JSON-RPC route, which lets only admitted instructions through.
///
/// The agent gets a request that is rebuilt from what the sender signed. Under constraints that
/// is the instruction alone, as one data part, unless a rule says `text`. The verdict is in the
/// message's metadata under [`VERDICT_KEY`], and in the request's extensions as a
/// [`Verdict`](csb_node::Verdict). The guard holds a pending instruction, records the start and
/// the outcome, and cancels a task whose instruction loses its authority.
///
/// Below the layer, only the JSON-RPC path and the agent card can be reached. So merge other
/// routes in after it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Guard {
    node: Node,
    path: String,
    scopes: Vec<Scope>,
    allows_any_scope: bool,
    passed_metadata: Vec<String>,
    agent_obeys_verdict: bool,
    forwards_unchecked_parts: bool,
    pub(crate) address: Address,
    pub(crate) metrics: Metrics,
    pub(crate) stopping: CancellationToken,
    pub(crate) jobs: TaskTracker,
    watcher: Watcher,
    tasks: Tasks,
    held: Arc<Semaphore>,
}

/// Where the card tells clients to call.
#[derive(Clone, Debug)]
pub(crate) enum Address {
    /// Where the agent says, since the guard is inside it.
    Agents,
    /// Where the card was asked for.
    Called,
    Fixed(String),
}

impl Guard {
    /// A guard that judges by `node`, for JSON-RPC at the path `/`.
    ///
    /// It runs only instructions that hold the scope `*`, until
    /// [`require_scope`](Self::require_scope) names the agent's own.
    pub fn new(node: Node) -> Self {
        Self {
            watcher: Watcher::new(node.clone()),
            node,
            path: "/".into(),
            scopes: Vec::new(),
            allows_any_scope: false,
            passed_metadata: Vec::new(),
            agent_obeys_verdict: false,
            forwards_unchecked_parts: false,
            address: Address::Agents,
            metrics: Metrics::default(),
            stopping: CancellationToken::new(),
            jobs: TaskTracker::new(),
            tasks: Tasks::default(),
            held: Arc::new(Semaphore::new(HELD_KIB)),
        }
    }

    /// Takes JSON-RPC calls at `path`, as the layer sees it.
    pub fn with_path(mut self, path: &str) -> Self {
        self.path = format!("/{}", path.trim_start_matches('/'));
        self
    }

    /// Runs only instructions that hold `scope`, and every other scope required so.
    pub fn require_scope(mut self, scope: Scope) -> Self {
        self.scopes.push(scope);
        self
    }

    /// Where no scope is required, lets a grant for any scope instruct the agent. The agent must
    /// then check the verdict's scopes by itself.
    pub fn danger_allow_any_scope(mut self) -> Self {
        self.allows_any_scope = true;
        self
    }

    /// Passes on the member `key` of the metadata of a request and its message. Nobody signed it.
    pub fn danger_pass_metadata(mut self, key: impl Into<String>) -> Self {
        self.passed_metadata.push(key.into());
        self
    }

    /// Also passes on instructions that the agent must not simply run: those at `inform`, and
    /// foreign ones whose sandbox is tighter than `full`. The agent must enforce both by itself.
    pub fn danger_agent_obeys_verdict(mut self) -> Self {
        self.agent_obeys_verdict = true;
        self
    }

    /// Passes on the sender's own parts under constraints that have no rules, in place of the
    /// instruction alone. Nothing has checked them, so the agent must act only on the verdict's instruction.
    pub fn danger_forward_unchecked_parts(mut self) -> Self {
        self.forwards_unchecked_parts = true;
        self
    }

    async fn handle(self: Arc<Self>, service: AgentService, request: Request) -> Response {
        let (head, body) = unread::discard(request).into_parts();
        match (&head.method, head.uri.path()) {
            (&Method::GET, card::PATH) => self.card(service, head).await,
            (&Method::POST, path) if path == self.path => {
                match body::receive(&self.node, &head, body, Purpose::Other).await {
                    Ok(request) => self.dispatch(service, head, request).await,
                    Err(busy) if busy.code() == Code::RateLimit => {
                        Failure::from(busy).into_response()
                    }
                    Err(refusal) => Reply::default().error(Fault::InvalidRequest, &refusal),
                }
            }
            _ => Failure::not_found(
                "there is no such route, and the agent takes only A2A over JSON-RPC",
                "Send calls to the address in /.well-known/agent-card.json.",
            )
            .into_response(),
        }
    }

    async fn dispatch(
        self: Arc<Self>,
        service: AgentService,
        mut head: Parts,
        request: Received,
    ) -> Response {
        let (call, request) = match self.clone().parse(request).await {
            Ok(parsed) => parsed,
            Err(answer) => return *answer,
        };
        // The agent's copy of the head lasts as long as the task, which is longer than the call.
        let seat = head.extensions.remove::<Seat>();
        if let Operation::Send(carrier) = call.operation {
            let agent = Agent::new(service, head, call.reply.version);
            return self.instruct(agent, call, carrier, request, seat).await;
        }
        drop(request);
        if matches!(call.operation, Operation::Cancel | Operation::List)
            && let Err(failure) = self.check_party(&head, &call).await
        {
            return call.reply.error(Fault::Forbidden, &failure.1);
        }
        let agent = Agent::new(service, head, call.reply.version);
        self.pass_on(&agent, &call).await
    }

    /// A long body is parsed off the async threads, where it would hold up other connections.
    async fn parse(self: Arc<Self>, request: Received) -> Result<(Call, Received), Box<Response>> {
        let (node, is_small) = (self.node.clone(), request.bytes().len() <= SMALL_BYTES);
        let parse = move || {
            Ok((
                Call::parse(request.bytes(), &self.passed_metadata)?,
                request,
            ))
        };
        if is_small {
            return parse();
        }
        let parsed = blocking::call(&node, |_| Ok(parse())).await;
        parsed.map_err(|refusal| Reply::default().error(Fault::Agent, &refusal))?
    }

    /// Cancelling stops work that an Origin ordered, and listing shows every task, sealed or not.
    async fn check_party(&self, head: &Parts, call: &Call) -> Result<(), Failure> {
        let caller = Caller::from_header(&self.node, &head.headers, TOKEN_HEADER).await?;
        let task = call.task_id().and_then(|id| self.tasks.find(id));
        let Owner { chain, record } = task.and_then(|task| task.owner).unwrap_or_default();
        if caller.may_see(&self.node, &chain, record) {
            return Ok(());
        }
        Err(Failure::from(Refusal::new(
            Code::WrongHolder,
            "the caller is neither the executor nor known here as a party to the task",
            "Ask the task's sender, or the executor's operator.",
        )))
    }

    async fn pass_on(&self, agent: &Agent, call: &Call) -> Response {
        let response = match agent.ask(&call.without_content()).await {
            Ok(response) => response,
            Err(refusal) => return call.reply.error(Fault::Agent, &refusal),
        };
        let task = call.task_id().and_then(|id| self.tasks.find(id));
        match task.filter(|_| events::is_stream(&response)) {
            Some(task) => events::until(response, task.cut),
            None => response,
        }
    }

    async fn card(&self, service: AgentService, head: Parts) -> Response {
        let url = match &self.address {
            Address::Agents => None,
            Address::Called => Some(card::called_url(&head.headers)),
            Address::Fixed(url) => Some(url.clone()),
        };
        let url = url.map(|url| format!("{}{}", url.trim_end_matches('/'), self.path));
        let card = Agent::new(service, head, Default::default()).card().await;
        match card.and_then(|card| card::guarded(&card, self.node.did(), url.as_deref())) {
            Some(card) => card::respond(card),
            None => {
                let refusal = Refusal::new(
                    Code::Unavailable,
                    "the agent gave no card with a JSON-RPC interface",
                    "Check that the agent is running, and where it serves its card.",
                );
                Failure(StatusCode::BAD_GATEWAY, refusal).into_response()
            }
        }
    }
}

impl<S> Layer<S> for Guard
where
    S: Service<Request, Error = Infallible> + Clone + Send + Sync + 'static,
    S::Response: IntoResponse + 'static,
    S::Future: Send + 'static,
{
    type Service = Guarded;

    fn layer(&self, agent: S) -> Guarded {
        Guarded {
            guard: Arc::new(self.clone()),
            agent: BoxCloneSyncService::new(agent.map_response(IntoResponse::into_response)),
        }
    }
}

/// An agent's service behind a [`Guard`]. It needs a Tokio runtime.
#[derive(Clone, Debug)]
pub struct Guarded {
    guard: Arc<Guard>,
    agent: AgentService,
}

impl Service<Request> for Guarded {
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let Self { guard, agent } = self.clone();
        Box::pin(async { Ok(guard.handle(agent, request).await) })
    }
}
