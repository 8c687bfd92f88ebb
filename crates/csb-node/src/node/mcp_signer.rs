//! Signing an MCP client's calls.

use std::time::Duration;

use csb_envelope::{Code, Did, Digest, McpCall, Refusal, Scopes, json};
use csb_sig::{Chain, Grant, Message, Order};

use crate::error::Error;
use crate::node::Node;

/// Signs MCP calls to one executor, as an agent under a grant. From [`Node::mcp_signer`].
///
/// 1. [`sign`](Self::sign) each call, and send the message's authority object in its `_meta`.
/// 2. If the call gets no result, because it is pending or its answer is lost, [`keep`](Self::keep)
///    the message. The next identical call is then the same instruction, so it runs once at most.
#[derive(Clone, Debug)]
#[must_use]
pub struct McpSigner {
    node: Node,
    executor: Did,
    chain: Chain,
    scopes: Option<Scopes>,
    least_lifetime: Duration,
    server: String,
}

impl Node {
    /// A signer of MCP calls to `executor`, under the newest renewal of `chain`. With an empty chain, it
    /// takes one from the [wallet](Self::wallet).
    pub fn mcp_signer(&self, executor: &Did, chain: &Chain) -> McpSigner {
        McpSigner {
            node: self.clone(),
            executor: executor.clone(),
            chain: chain.clone(),
            scopes: None,
            least_lifetime: Duration::ZERO,
            server: String::new(),
        }
    }
}

impl McpSigner {
    /// The node that signs.
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// Checks, ahead of the first call, that this node has its key and may sign under the chain.
    pub fn check(&self) -> Result<(), Error> {
        let own = self.node.did();
        let reason = match self.chain.last().map(Grant::holder) {
            Some(holder) if holder != own => {
                format!("the chain's holder is {holder}, and this is the home of {own}")
            }
            None if own.is_origin() => {
                "an Origin with no grant has no limits, so it signs no MCP call".into()
            }
            _ => return self.node.identity().map(drop),
        };
        Err(Refusal::new(
            Code::WrongHolder,
            reason,
            "Sign from the home of an agent that holds a grant.",
        )
        .into())
    }

    /// Asks for `scopes` in place of each call's own, for an executor in another domain to map.
    pub fn with_scopes(mut self, scopes: Scopes) -> Self {
        self.scopes = Some(scopes);
        self
    }

    /// Gives each call at least `lifetime` to end in.
    pub fn with_least_lifetime(mut self, lifetime: Duration) -> Self {
        self.least_lifetime = lifetime;
        self
    }

    /// Names the server, so that a call which waits at one of an executor's servers is not taken for a call to another.
    pub fn with_server_name(mut self, name: &str) -> Self {
        self.server = name.into();
        self
    }

    /// Signs `call`, even if the chain does not cover it, so that the executor records the refusal.
    ///
    /// This node records only a call to another domain, whose executor may send it a result.
    pub fn sign(&self, call: &McpCall) -> Result<Message, Error> {
        let (node, now) = (&self.node, self.node.now());
        let mut order = self.order(call);
        let chain = self.chain_for(&order)?;
        let allowance = order.check_under(&chain, now).unwrap_or_default();
        let lifetime = order.lifetime_under(&chain, &allowance);

        let key = self.key(Some(call.digest()), &chain)?;
        if node.read(|state| state.unanswered.has(key))?
            && let Some(jti) =
                node.write(|engine| Ok(engine.state.unanswered.take(key, engine.now)))?
        {
            order = order.with_jti(jti);
        }
        let directory = node.last_seen_directory();
        let identity = node.identity_by(&directory)?;
        let documents = directory.documents_for(&node.signers_of(&chain), now);
        let order = order.with_lifetime(lifetime.max(self.least_lifetime));
        let message =
            order
                .with_documents(documents)
                .sign_unchecked(&identity, &chain, node.now())?;
        if !self.executor.is_in(&node.did().domain()) {
            node.write(|engine| {
                engine.record_sent(&message, &self.executor);
                Ok(())
            })?;
        }
        Ok(message)
    }

    /// Keeps the `jti` of `message` for the next identical call, until the message expires. A home
    /// keeps it across restarts.
    pub fn keep(&self, message: &Message) -> Result<(), Error> {
        let invocation = message.invocation();
        let key = self.key(invocation.msg_hash(), invocation.chain())?;
        self.node.write(|engine| {
            let kept = (message.jti().into(), invocation.expires_at());
            engine.state.unanswered.put(key, kept, engine.now);
            Ok(())
        })
    }

    /// Whether a verdict with this `status` and `code` leaves its call without a result, so that the
    /// message is to be [kept](Self::keep).
    pub fn leaves_open(status: &str, code: Option<Code>) -> bool {
        let may_pass = [Code::Unavailable, Code::RateLimit, Code::ClockSkew];
        status == "pending" || code.is_some_and(|code| may_pass.contains(&code))
    }

    /// Whether some arguments could make a call of the tool `name` pass the grants.
    pub fn may_call(&self, name: &str) -> Result<bool, Error> {
        let Ok(call) = McpCall::tool(name, json::Object::new()) else {
            return Ok(false);
        };
        let order = self.order(&call);
        let may_allow = |chain: &Chain| order.may_pass_under(chain);
        Ok(match self.chain.last() {
            Some(_) => may_allow(&self.chain),
            None => self.node.wallet().held()?.iter().any(may_allow),
        })
    }

    fn order(&self, call: &McpCall) -> Order {
        let order = Order::for_call(&self.executor, call);
        self.scopes
            .clone()
            .into_iter()
            .fold(order, Order::with_scopes)
    }

    fn chain_for(&self, order: &Order) -> Result<Chain, Error> {
        let wallet = self.node.wallet();
        if self.chain.last().is_some() {
            return wallet.newest(&self.chain);
        }
        self.check()?;
        wallet.choose(|held| {
            order
                .check_under(held, self.node.now())
                .map(|_| held.clone())
        })
    }

    /// What makes two calls identical. An approval given under some rules does not carry over to others.
    fn key(&self, call: Option<Digest>, chain: &Chain) -> Result<Digest, Refusal> {
        let rules = Vec::from_iter(chain.grants().iter().map(Grant::constraints));
        json::canonical(&(&self.executor, &self.server, call, chain.names(), rules)).map(Digest::of)
    }
}
