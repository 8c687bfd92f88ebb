//! A domain with a registry, whose calls pass over a wire that a test can cut or tamper with.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use csb_envelope::{Code, Level, Refusal};
use csb_node::registry::{Address, Call, Registry, Synced, Transport};
use csb_node::{Builder, ManualClock, Node, Verdict};
use csb_sig::{Chain, Identity, Order, SecretKey};
use serde_json::Value;
use tempfile::TempDir;

use crate::world::{START, World, scopes, terms};

pub(crate) const REGISTRY: &str = "agent:registry";

type Tamper = Box<dyn FnMut(Call, &mut Value) + Send>;

#[derive(Default)]
pub(crate) struct Wire {
    pub(crate) registry: Option<Registry>,
    /// The members whose calls do not arrive.
    pub(crate) cut: BTreeSet<String>,
    /// How many more calls arrive before one loses its answer.
    pub(crate) loses_answer_after: Option<usize>,
    /// Changes each request, and each answer.
    pub(crate) on_request: Option<Tamper>,
    pub(crate) on_answer: Option<Tamper>,
    pub(crate) calls: usize,
}

struct Line(String, Arc<Mutex<Wire>>);

impl Transport for Line {
    fn call(
        &self,
        address: &Address,
        call: Call,
        body: &[u8],
        wait: Duration,
    ) -> Result<Vec<u8>, Refusal> {
        let (mut wire, down) = (
            self.1.lock().unwrap(),
            Refusal::new(Code::Unavailable, "no route", "Wait."),
        );
        wire.calls += 1;
        let registry = wire
            .registry
            .clone()
            .filter(|_| !wire.cut.contains(&self.0));
        let tampered = |json: &[u8], tamper: &mut Option<Tamper>| {
            let mut json = serde_json::from_slice(json).unwrap();
            tamper.iter_mut().for_each(|tamper| tamper(call, &mut json));
            json.to_string().into_bytes()
        };
        let body = tampered(body, &mut wire.on_request);
        let answer = registry
            .ok_or(down.clone())?
            .call(address, call, &body, wait)?;
        let is_lost = wire.loses_answer_after == Some(0);
        wire.loses_answer_after = wire.loses_answer_after.and_then(|left| left.checked_sub(1));
        match is_lost {
            true => Err(down),
            false => Ok(tampered(&answer, &mut wire.on_answer)),
        }
    }
}

pub(crate) struct Domain {
    pub(crate) clock: ManualClock,
    pub(crate) origin: Node,
    pub(crate) registry: Node,
    wire: Arc<Mutex<Wire>>,
    homes: TempDir,
}

pub(crate) fn address() -> Address {
    Address::new("https://registry.example").unwrap()
}

impl Domain {
    /// An Origin that follows a registry which it has endorsed.
    pub(crate) fn new() -> Self {
        let (clock, wire, homes) = (
            ManualClock::new(START),
            Arc::default(),
            TempDir::new().unwrap(),
        );
        let stand_in = Node::in_memory("did:csb:home:agent:none").unwrap();
        let mut domain = Self {
            clock,
            wire,
            homes,
            origin: stand_in.clone(),
            registry: stand_in,
        };
        domain.origin = domain.create("origin:yilan");
        domain.serve(domain.create(REGISTRY));
        pin(&domain.registry, &domain.origin);
        domain
            .origin
            .endorse(&domain.registry.document().unwrap())
            .unwrap();
        domain.origin.follower().follow(&address()).unwrap();
        domain
    }

    pub(crate) fn serve(&mut self, registry: Node) {
        self.wire().registry = Some(registry.registry().unwrap());
        self.registry = registry;
    }

    pub(crate) fn wire(&self) -> MutexGuard<'_, Wire> {
        self.wire.lock().unwrap()
    }

    pub(crate) fn builder(&self, name: &str) -> Builder {
        let line = Line(name.into(), self.wire.clone());
        Node::builder()
            .with_clock(self.clock.clone())
            .with_transport(line)
    }

    pub(crate) fn home(&self, name: &str) -> PathBuf {
        self.homes.path().join(name.replace(':', "-"))
    }

    pub(crate) fn create(&self, name: &str) -> Node {
        self.builder(name)
            .create(self.home(name), &format!("did:csb:home:{name}"))
            .unwrap()
    }

    pub(crate) fn open(&self, name: &str) -> Node {
        self.builder(name).open(self.home(name)).unwrap()
    }

    /// A new agent in memory, which joins.
    pub(crate) fn agent(&self, id: &str) -> Node {
        let name = format!("agent:{id}");
        self.join(
            self.builder(&name)
                .in_memory(&format!("did:csb:home:{name}"))
                .unwrap(),
        )
    }

    /// An agent that is endorsed and does not follow, so it signs under any grant.
    pub(crate) fn sender(&self) -> Node {
        let sender = self
            .builder("")
            .in_memory("did:csb:home:agent:sender")
            .unwrap();
        self.origin.endorse(&sender.document().unwrap()).unwrap();
        sync(&self.origin);
        sender
    }

    /// The newest key in the home of `node`, as a thief or a dishonest operator has it.
    pub(crate) fn identity(&self, node: &Node) -> Identity {
        identity_in(
            &self.home(node.did().as_str().trim_start_matches("did:csb:home:")),
            node,
        )
    }

    /// The Origin endorses `agent`, which pins the Origin and follows.
    pub(crate) fn join(&self, agent: Node) -> Node {
        self.origin.endorse(&agent.document().unwrap()).unwrap();
        sync(&self.origin);
        pin(&agent, &self.origin);
        agent.follower().follow(&address()).unwrap();
        agent
    }

    /// The Origin with two members, for the helpers that take a [`World`].
    pub(crate) fn world(&self, agent: Node, executor: Node) -> World {
        World {
            clock: self.clock.clone(),
            origin: self.origin.clone(),
            agent,
            executor,
        }
    }

    pub(crate) fn grant(&self, holder: &Node) -> Chain {
        self.origin.grant(terms(holder).can_delegate()).unwrap()
    }

    /// Has the Origin revoke a new grant of `holder`'s, and publish that.
    pub(crate) fn revoked_grant(&self, holder: &Node) -> Chain {
        let chain = self.grant(holder);
        self.origin.revoke(&chain).unwrap();
        sync(&self.origin);
        chain
    }

    /// A backup of `node`, under a name that [`open`](Self::open) takes as a home.
    pub(crate) fn copy(&self, node: &Node, name: &str) -> PathBuf {
        node.backup(self.home(name)).unwrap();
        self.home(name)
    }

    /// The node that `backup` holds, in the new home `name`, with nothing of what has happened since.
    pub(crate) fn put_back(&self, backup: &Path, member: &str, name: &str) -> Node {
        self.builder(member)
            .force_restore(backup, self.home(name))
            .unwrap()
            .0
    }
}

pub(crate) fn identity_in(home: &Path, node: &Node) -> Identity {
    let document = node.document().unwrap();
    let (kid, key) = document.keys().next().unwrap();
    let pem = std::fs::read_to_string(home.join(format!("keys/{key}.pem"))).unwrap();
    Identity::new(node.did().clone(), SecretKey::from_pem(&pem).unwrap()).with_kid(kid)
}

pub(crate) fn pin(node: &Node, other: &Node) {
    node.pin(&other.document().unwrap()).unwrap();
}

#[track_caller]
pub(crate) fn sync(node: &Node) -> Synced {
    node.follower().sync().unwrap().unwrap()
}

#[track_caller]
pub(crate) fn sync_fails(node: &Node, code: Code, words: &str) {
    let error = node.follower().sync().unwrap_err();
    assert!(
        error.code() == code && error.to_string().contains(words),
        "{error}"
    );
}

pub(crate) fn send(sender: &Node, chain: &Chain, executor: &Node) -> Verdict {
    let order = Order::new(executor.did(), scopes("docs"), Level::Execute).with_text("Go");
    executor.admit(sender.instruct(chain, order).unwrap())
}
