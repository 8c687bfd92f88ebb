//! The guard in front of an agent. `gate` decides and remembers, and knows no transport. `a2a` and
//! `mcp` are the adapters, which each speak their protocol on both sides of it.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use csb_envelope::{Digest, Scope};
use csb_node::{Intake, Node};
use futures_util::future::BoxFuture;
use tower::util::BoxCloneSyncService;
use tower::{Layer, Service, ServiceExt};

use self::a2a::{Adapter, Address, AgentService, Door, Settings};
pub(crate) use self::gate::OWN_CALLS;
use self::gate::Surroundings;
use crate::{Api, Upstream};

mod a2a;
mod events;
mod gate;
pub mod mcp;

/// The key of the verdict in the `metadata` of a message that the guard passes on, and of a task
/// with which it answers.
pub const VERDICT_KEY: &str = "urn:csb:delegation:v0.9:verdict";

/// A guard for an A2A agent's JSON-RPC route, which lets only admitted instructions through.
///
/// The agent gets a request that is rebuilt from what the sender signed. Under constraints that
/// is the instruction alone, as one data part, unless a rule says `text`. The verdict is in the
/// message's metadata under [`VERDICT_KEY`], and in the request's extensions as a
/// [`Verdict`](csb_node::Verdict). The guard holds a pending instruction, records the start and
/// the outcome, and cancels a task whose instruction loses its authority. It keeps all of that in
/// the node, so a restart loses none of it.
///
/// Put it [`around`](Self::around) the agent, or use it as a tower layer. Below it, only the
/// JSON-RPC path and the agent card can be reached. So merge other routes in after it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Guard {
    node: Node,
    intake: Intake,
    settings: Settings,
    /// A router calls a layer once for each route, and they all share one adapter.
    adapter: Arc<OnceLock<Arc<Adapter>>>,
}

impl Guard {
    /// A guard that judges by `node`, for JSON-RPC at the path `/`.
    ///
    /// It runs only instructions that hold the scope `*`, until
    /// [`require_scope`](Self::require_scope) names the agent's own.
    pub fn new(node: Node) -> Self {
        Self {
            node,
            intake: Intake::default(),
            settings: Settings::default(),
            adapter: Arc::default(),
        }
    }

    /// Takes JSON-RPC calls at `path`, as the layer sees it.
    pub fn with_path(self, path: &str) -> Self {
        self.edit(|_, settings| settings.path = format!("/{}", path.trim_start_matches('/')))
    }

    /// Names the agent. Guards of one node share the tasks that they keep under one name.
    ///
    /// By default the name comes from the upstream's address, or in a layer from the path and the
    /// scopes. So give one if those may change, or differ between replicas.
    pub fn with_agent_name(self, name: &str) -> Self {
        self.edit(|intake, _| intake.agent = name.trim().into())
    }

    /// Calls the agent as this tenant, in place of the one in its card.
    pub fn with_tenant(self, tenant: &str) -> Self {
        self.edit(|_, settings| settings.tenant = Some(tenant.into()))
    }

    /// Runs only instructions that hold `scope`, and every other scope required so.
    pub fn require_scope(self, scope: Scope) -> Self {
        self.edit(|intake, _| intake.required_scopes.push(scope))
    }

    /// Runs only instructions that hold `scope`, or another scope accepted so. A wildcard accepts
    /// each scope that it covers.
    pub fn accept_scope(self, scope: Scope) -> Self {
        self.edit(|intake, _| intake.accepted_scopes.push(scope))
    }

    /// Runs an instruction whose action is `action` only if it holds `scope`.
    ///
    /// An action that is not named so is then refused. The agent gets the instruction alone, since
    /// the sender's text could ask for another action.
    pub fn require_scope_for(self, action: &str, scope: Scope) -> Self {
        self.edit(|intake, _| _ = intake.action_scopes.insert(action.into(), scope))
    }

    /// Where no scope is named, lets a grant for any scope instruct the agent. The agent must
    /// then check the verdict's scopes by itself.
    pub fn danger_allow_any_scope(self) -> Self {
        self.edit(|intake, _| intake.danger_any_scope = true)
    }

    /// Passes on the member `key` of the metadata of a request and its message. Nobody signed it.
    pub fn danger_pass_metadata(self, key: impl Into<String>) -> Self {
        self.edit(|_, settings| settings.passed_metadata.push(key.into()))
    }

    /// Also passes on instructions that the agent must not simply run: those at `inform`, and
    /// foreign ones whose sandbox is tighter than `full`. The agent must enforce both by itself.
    pub fn danger_agent_obeys_verdict(self) -> Self {
        self.edit(|intake, _| intake.danger_obeys_verdict = true)
    }

    /// Passes on the sender's own parts wherever no rule withholds them, in place of the instruction
    /// alone. Nothing has checked them, so the agent must act only on the verdict's instruction.
    pub fn danger_forward_unchecked_parts(self) -> Self {
        self.edit(|intake, _| intake.danger_unchecked_parts = true)
    }

    /// Passes a blocking call on as it is, for an agent that cannot be asked about its tasks. The
    /// guard then learns the task's id only at its end, and may be unable to cancel it.
    pub fn danger_keep_calls_blocking(self) -> Self {
        self.edit(|_, settings| settings.keeps_calls_blocking = true)
    }

    /// Guards `agent`, and at once takes up the work that an earlier run has left.
    ///
    /// A [`Layer`] is not told which route is the agent's, so it does that only at the first call
    /// there. So does this, outside a Tokio runtime.
    pub fn around<S>(self, agent: S) -> Guarded
    where
        S: Service<Request, Error = Infallible> + Clone + Send + Sync + 'static,
        S::Response: IntoResponse + 'static,
        S::Future: Send + 'static,
    {
        let guarded = self
            .edit(|_, settings| settings.reaches_card = true)
            .layer(agent);
        guarded.take_up_work();
        guarded
    }

    /// Guards an agent in another process, as part of the server that has `api`.
    pub(crate) fn before(
        mut self,
        upstream: Upstream,
        public_url: Option<String>,
        api: &Api,
    ) -> Guarded {
        let endpoint = &upstream.endpoint;
        let host = endpoint.authority().map_or("", |host| host.as_str());
        let rest = endpoint.path().trim_end_matches('/');
        self.name_agent(host, rest);
        self.settings.address = public_url.map_or(Address::Called, Address::Fixed);
        self.settings.reaches_card = true;
        let surroundings = Surroundings::of(api);
        let guarded = Guarded {
            adapter: Adapter::new(self.node, self.intake, self.settings, surroundings),
            door: Door::Proxy(upstream.into()),
        };
        guarded.take_up_work();
        guarded
    }

    /// Gives the agent a name unless it has one. The `rest` of its address is hashed, since it may hold a secret.
    fn name_agent(&mut self, place: &str, rest: &str) {
        if self.intake.agent.is_empty() {
            self.intake.agent = match rest {
                "" => place.into(),
                _ => format!(
                    "{place}~{:08x}",
                    u32::from_be_bytes(Digest::of(rest).prefix())
                ),
            };
        }
    }

    /// A clone that is then changed is another guard, and shares no adapter with the first.
    fn edit(mut self, change: impl FnOnce(&mut Intake, &mut Settings)) -> Self {
        change(&mut self.intake, &mut self.settings);
        self.adapter = Arc::default();
        self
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
        let adapter = self.adapter.get_or_init(|| {
            let mut guard = self.clone();
            let Intake {
                required_scopes,
                accepted_scopes,
                action_scopes,
                ..
            } = &self.intake;
            let scopes = required_scopes
                .iter()
                .chain(accepted_scopes)
                .chain(action_scopes.values());
            let scopes = Vec::from_iter(scopes.map(Scope::as_str)).join(" ");
            guard.name_agent(&self.settings.path, &scopes);
            Adapter::new(
                guard.node,
                guard.intake,
                guard.settings,
                Surroundings::default(),
            )
        });
        let agent: AgentService =
            BoxCloneSyncService::new(agent.map_response(IntoResponse::into_response));
        Guarded {
            adapter: adapter.clone(),
            door: Door::Layer(agent),
        }
    }
}

/// An agent's service behind a [`Guard`]. It needs a Tokio runtime.
#[derive(Clone, Debug)]
pub struct Guarded {
    adapter: Arc<Adapter>,
    door: Door,
}

impl Guarded {
    fn take_up_work(&self) {
        if tokio::runtime::Handle::try_current().is_ok() {
            self.adapter.start(&self.door);
        }
    }
}

impl Service<Request> for Guarded {
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let Self { adapter, door } = self.clone();
        Box::pin(async { Ok(adapter.handle(door, request).await) })
    }
}
