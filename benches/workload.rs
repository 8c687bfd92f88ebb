//! The work that the benchmarks time: three grants, and a fresh invocation with an instruction and
//! 200 bytes of text.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use csb_envelope::{Did, Instruction, Level, Scopes, Timestamp};
use csb_node::Node;
use csb_sig::{Chain, Constraints, Identity, Order, Policy, SecretKey, Terms};

pub const EXECUTOR: &str = "did:csb:acme:agent:executor";

/// An Origin, and the three agents that its grants pass through.
pub struct Cast {
    pub identities: [Identity; 4],
    pub executor: Did,
    sent: AtomicU64,
}

impl Cast {
    pub fn new() -> Self {
        let names = [
            "origin:owner",
            "agent:planner",
            "agent:manager",
            "agent:writer",
        ];
        let identity = |name| {
            Identity::new(
                format!("did:csb:acme:{name}").parse().unwrap(),
                SecretKey::generate().unwrap(),
            )
        };
        Self {
            identities: names.map(identity),
            executor: EXECUTOR.parse().unwrap(),
            sent: AtomicU64::new(0),
        }
    }

    /// Pins all four at `node`.
    pub fn introduce(&self, node: Node) -> Node {
        self.identities
            .iter()
            .for_each(|identity| _ = node.pin(&identity.document()).unwrap());
        node
    }

    /// Three new grants, which narrow in scope and then by a constraint.
    pub fn chain(&self, now: Timestamp) -> Chain {
        let [origin, planner, manager, writer] = &self.identities;
        let links = [
            (origin, terms(planner, &["docs", "deploy"]).can_delegate()),
            (planner, terms(manager, &["docs"]).can_delegate()),
            (
                manager,
                terms(writer, &["docs"]).with_constraints(within_docs()),
            ),
        ];
        sign(links, now)
    }

    /// Two new grants, which with an invocation make as many signatures as Biscuit's three blocks.
    pub fn short_chain(&self, now: Timestamp) -> Chain {
        let [origin, _, manager, writer] = &self.identities;
        let links = [
            (origin, terms(manager, &["docs", "deploy"]).can_delegate()),
            (
                manager,
                terms(writer, &["docs"]).with_constraints(within_docs()),
            ),
        ];
        sign(links, now)
    }

    /// An order on a resource of its own, so that each adds to the live instructions.
    pub fn order(&self) -> Order {
        let resource = format!(
            "repo/docs/page-{}",
            self.sent.fetch_add(1, Ordering::Relaxed)
        );
        Order::new(
            &self.executor,
            Scopes::new(["docs"]).unwrap(),
            Level::Execute,
        )
        .with_text("Update the page. ".repeat(12).split_at(200).0)
        .with_instruction(Instruction::new(&resource, "continue").unwrap())
    }

    /// The bytes of a request under `chain`.
    pub fn request(&self, chain: &Chain, lifetime: Duration, now: Timestamp) -> Vec<u8> {
        let message = self
            .order()
            .with_lifetime(lifetime)
            .sign(&self.identities[3], chain, now);
        message.unwrap().as_ref().into()
    }
}

impl Default for Cast {
    fn default() -> Self {
        Self::new()
    }
}

fn terms(holder: &Identity, scopes: &[&str]) -> Terms {
    Terms::new(holder.did(), Scopes::new(scopes).unwrap(), Level::Execute)
}

fn within_docs() -> Constraints {
    Constraints::new().prefix("resource", "repo/docs")
}

fn sign<const N: usize>(links: [(&Identity, Terms); N], now: Timestamp) -> Chain {
    let extend = |chain: Chain, (issuer, terms)| {
        chain
            .delegate(issuer, &terms, &Policy::default(), now)
            .unwrap()
    };
    links.into_iter().fold(Chain::new(), extend)
}

/// Admits `request`, and stops the benchmark if it was not admitted.
pub fn admit(node: &Node, request: &[u8]) {
    let verdict = node.admit(request);
    assert!(verdict.admitted().is_some(), "{verdict}");
}
