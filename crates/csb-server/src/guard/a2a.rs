//! The gate's adapter for A2A 0.3 and 1.0, over JSON-RPC.
//!
//! `call` reads what a caller sent. `send` takes a message through the gate, and `tasks` answers the
//! calls about a task. Both reach the agent over a `line`, and read its answers with `answer`.

use std::sync::{Arc, OnceLock};

use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use csb_envelope::{Code, Refusal};
use csb_node::{Intake, Node};
use tokio_util::sync::DropGuard;

use self::agent::Agent;
pub(super) use self::agent::{AgentService, Door};
use self::call::{Call, Operation};
use self::line::AgentLine;
use self::profile::Profiles;
use self::reply::{Fault, Reply};
use super::gate::{self, Surroundings};
use crate::body::{Purpose, Received, SMALL_BYTES};
use crate::failure::Failure;
use crate::{blocking, body, card, unread};

mod agent;
mod answer;
mod call;
mod caller;
mod line;
mod params;
mod profile;
mod reply;
mod route;
mod send;
mod stand_in;
mod tasks;

type Gate = gate::Gate<AgentLine>;
type Visit = gate::Visit<AgentLine>;

/// What the operator has said of the agent's side of A2A.
#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) path: String,
    pub(super) address: Address,
    pub(super) tenant: Option<String>,
    pub(super) passed_metadata: Vec<String>,
    pub(super) keeps_calls_blocking: bool,
    /// Whether the door that takes calls also leads to the card. In a router, each route has its own.
    pub(super) reaches_card: bool,
}

/// Where the card tells clients to call.
#[derive(Clone, Debug)]
pub(super) enum Address {
    /// Where the agent says, since the guard is inside it.
    Agents,
    /// Where the card was asked for.
    Called,
    Fixed(String),
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            path: "/".into(),
            address: Address::Agents,
            tenant: None,
            passed_metadata: Vec::new(),
            keeps_calls_blocking: false,
            reaches_card: false,
        }
    }
}

pub(super) struct Adapter {
    node: Node,
    intake: Intake,
    settings: Arc<Settings>,
    surroundings: Surroundings,
    profiles: Arc<Profiles>,
    gate: OnceLock<(Arc<Gate>, DropGuard)>,
}

impl Adapter {
    pub(super) fn new(
        node: Node,
        intake: Intake,
        settings: Settings,
        surroundings: Surroundings,
    ) -> Arc<Self> {
        Arc::new(Self {
            node,
            intake,
            settings: settings.into(),
            surroundings,
            profiles: Arc::default(),
            gate: OnceLock::new(),
        })
    }

    /// Opens the gate, unless it is open. Jobs that have no call here reach the agent through `door`.
    pub(super) fn start(&self, door: &Door) {
        self.gate(door);
    }

    fn gate(&self, door: &Door) -> &Arc<Gate> {
        let open = || {
            let (agent, node) = (self.agent(door.clone()), self.node.clone());
            // The operator should hear at once of what the card asks for and will not get.
            let reader = agent.clone();
            tokio::spawn(async move { reader.profile().await });
            let reopen = move |route: &str| AgentLine::reopen(agent.clone(), node.clone(), route);
            Gate::open(
                self.node.clone(),
                self.intake.clone(),
                self.surroundings.clone(),
                reopen,
            )
        };
        &self.gate.get_or_init(open).0
    }

    fn agent(&self, door: Door) -> Agent {
        Agent::new(door, self.settings.clone(), self.profiles.clone())
    }

    pub(super) async fn handle(self: Arc<Self>, door: Door, request: Request) -> Response {
        let (head, body) = unread::discard(request).into_parts();
        match (&head.method, head.uri.path()) {
            (&Method::GET, card::PATH) => self.card(door, &head).await,
            (&Method::POST, path) if path == self.settings.path => {
                match body::receive(&self.node, &head, body, Purpose::Other).await {
                    Ok(request) => self.dispatch(door, head, request).await,
                    Err(busy) if busy.code() == Code::RateLimit => {
                        Failure::from(busy).into_response()
                    }
                    Err(refusal) => Reply::default()
                        .error(Fault::InvalidRequest, &refusal)
                        .into_response(),
                }
            }
            _ => Failure::not_found(
                "there is no such route, and the agent takes only A2A over JSON-RPC",
                "Send calls to the address in /.well-known/agent-card.json.",
            )
            .into_response(),
        }
    }

    async fn dispatch(self: Arc<Self>, door: Door, head: Parts, request: Received) -> Response {
        let (gate, agent) = (self.gate(&door).clone(), self.agent(door));
        let (call, request) = match self.parse(request).await {
            Ok(parsed) => parsed,
            Err(error) => return error.into_response(),
        };
        let Call {
            operation,
            reply,
            tenant,
        } = call;
        // Anything but a send is done with its body, and must not keep its room while the card is read.
        let request = matches!(operation, Operation::Send(_)).then_some(request);
        let line =
            match AgentLine::open(agent, self.node.clone(), &head, reply.version, tenant).await {
                Ok(line) => line,
                Err(refusal) => return reply.error(Fault::InvalidParams, &refusal).into_response(),
            };
        match (operation, request) {
            (Operation::Send(message), Some(request)) => {
                let send = send::Sending {
                    gate,
                    line,
                    reply,
                    _adapter: self,
                };
                send.answer(*message, request, head).await
            }
            (operation, _) => {
                tasks::Asking { gate, line, reply }
                    .answer(operation, &head)
                    .await
            }
        }
    }

    /// A long body is parsed off the async threads, where it would hold up other connections.
    async fn parse(&self, request: Received) -> Result<(Call, Received), reply::Rpc> {
        let (settings, is_small) = (self.settings.clone(), request.bytes().len() <= SMALL_BYTES);
        let parse = move || {
            Ok((
                Call::parse(request.bytes(), &settings.passed_metadata)?,
                request,
            ))
        };
        if is_small {
            return parse();
        }
        let parsed = blocking::call(&self.node, |_| Ok(parse())).await;
        parsed.map_err(|refusal| Reply::default().error(Fault::Internal, &refusal))?
    }

    async fn card(&self, door: Door, head: &Parts) -> Response {
        let url = match &self.settings.address {
            Address::Agents => None,
            Address::Called => Some(card::called_url(&head.headers)),
            Address::Fixed(url) => Some(url.clone()),
        };
        let url = url.map(|url| format!("{}{}", url.trim_end_matches('/'), self.settings.path));
        match self.agent(door).read_card(Some(head)).await {
            Ok(read) => {
                let guarded =
                    read.profile
                        .guarded_card(&read.card, self.node.did(), url.as_deref());
                card::respond(&guarded, &head.headers, read.cache_control.as_ref())
            }
            Err(problem) => {
                let next_step = "Check that the agent is running. If its card is elsewhere, have the operator give `--upstream-card URL`.";
                let refusal = Refusal::new(Code::Unavailable, problem.to_string(), next_step);
                Failure(StatusCode::BAD_GATEWAY, refusal).into_response()
            }
        }
    }
}

impl std::fmt::Debug for Adapter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Adapter")
            .field("intake", &self.intake)
            .finish_non_exhaustive()
    }
}
