//! What a domain does after its first day: renewals, workers, further Origins and handovers.

mod delivering;
mod handovers;
mod origins;
mod ranks;
mod rebuilding;
mod renewing;
mod succeeding;
mod workers;
mod year;

use std::ops::Deref;

use csb_envelope::json::Object;
use csb_envelope::{Authority, Carrier, Code, DelegationRef, Envelope, Level, Part, Timestamp};
use csb_mem::{Evidence, TrustedKeys};
use csb_node::{Builder, Error, Node, Verdict};
use csb_sig::{Chain, Grant, Identity, Order, SecretKey, Statement, Token};
use serde_json::{Value, json};

use crate::registry::domain::{Domain, address, pin, sync};
use crate::world::scopes;

/// A node whose key the test has too, to sign what the node would refuse to.
#[derive(Clone)]
struct Member {
    node: Node,
    key: SecretKey,
    kid: String,
}

impl Deref for Member {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

impl Member {
    fn new(builder: Builder, did: &str) -> Self {
        let key = SecretKey::generate().unwrap();
        let node = builder
            .with_key(key.clone())
            .in_memory(&format!("did:csb:{did}"))
            .unwrap();
        Self {
            kid: key.public_key().kid(1),
            node,
            key,
        }
    }

    /// An agent that is endorsed, and follows.
    fn agent(domain: &Domain, id: &str) -> Self {
        let agent = Self::new(domain.builder(id), &format!("home:agent:{id}"));
        domain.join(agent.node.clone());
        agent
    }

    /// An Origin that `adder` adds with the scopes `cap`, and that follows.
    fn origin(domain: &Domain, adder: &Node, id: &str, cap: Option<&str>) -> Self {
        let origin = Self::new(domain.builder(id), &format!("home:origin:{id}"));
        let capped = |mut caps: csb_sig::Caps| {
            caps.max_scope = cap.map(scopes);
            caps
        };
        adder
            .origins()
            .add(&origin.document().unwrap(), capped)
            .unwrap();
        sync(adder);
        pin(&origin, &domain.origin);
        origin.follower().follow(&address()).unwrap();
        origin
    }

    fn identity(&self) -> Identity {
        Identity::new(self.did().clone(), self.key.clone()).with_kid(&self.kid)
    }

    fn rotate(&mut self) -> Token {
        self.key = SecretKey::generate().unwrap();
        let rotation = self.node.rotate_key_to(self.key.clone()).unwrap();
        self.kid = rotation.kid().into();
        rotation.announcement().unwrap().clone()
    }
}

fn order_for(executor: &Node) -> Order {
    Order::new(executor.did(), scopes("docs"), Level::Execute).with_text("Go")
}

/// The verdict on an instruction under whichever chain `sender` has picked up.
fn ask(sender: &Node, executor: &Node) -> Verdict {
    executor.admit(sender.instruct(&Chain::new(), order_for(executor)).unwrap())
}

/// The verdict on an instruction under exactly `chain`, whatever is wrong with that.
fn force(sender: &Identity, chain: &Chain, executor: &Node) -> Verdict {
    let (parts, now) = ([Part::text("Go")], executor.now());
    let unique = || SecretKey::generate().unwrap().public_key().to_string();
    let claims = json!({
        "sub": sender.did(), "aud": executor.did(), "exp": now.as_secs() + 600, "nonce": unique(), "jti": unique(),
        "scope": ["docs"], "level": "execute", "msg_hash": Part::digest(&parts).unwrap(),
        "delegation_id": chain.last().map(Grant::id), "delegation_iss": chain.last().map(Grant::issuer),
    });
    let token = signed(sender, "invocation", claims.as_object().unwrap(), now);
    let authority = Authority::signed(chain.grants().iter().map(Grant::as_str), token.as_str());
    let envelope = Envelope::new(Carrier::default(), "1", &parts).unwrap();
    executor.admit(
        envelope
            .with_authority(&authority, None)
            .unwrap()
            .to_string(),
    )
}

/// `chain` with its last grant signed anew by `signer`, with `changes` to its claims.
fn altered(chain: &Chain, signer: &Identity, changes: &Value, now: Timestamp) -> Chain {
    let (last, above) = chain.grants().split_last().unwrap();
    let mut claims = last.claims().unwrap();
    claims.extend(changes.as_object().unwrap().clone());
    let token = signed(signer, claims["csb_use"].as_str().unwrap(), &claims, now);
    above
        .iter()
        .cloned()
        .chain([token.as_str().parse().unwrap()])
        .collect()
}

fn signed(signer: &Identity, kind: &str, claims: &Object, now: Timestamp) -> Token {
    let claims = claims
        .iter()
        .map(|(name, value)| (name.as_str(), value.clone()));
    Statement::sign(signer, kind, claims, now).unwrap()
}

/// Syncs, renews what is due, and syncs again. Returns how many grants that renewed.
#[track_caller]
fn renew_due(node: &Node) -> usize {
    sync(node);
    let renewed = node.wallet().renew_due().unwrap();
    assert_eq!(renewed.problems, []);
    sync(node);
    renewed.chains.len()
}

/// What an auditor who trusts `executor` and `signers` makes of its evidence on the grant `name`.
fn evidence_of(executor: &Node, name: &DelegationRef, signers: &[&Node]) -> Evidence {
    let documents = Vec::from_iter(
        signers
            .iter()
            .chain([&executor])
            .map(|it| it.document().unwrap()),
    );
    let keys = documents
        .iter()
        .fold(TrustedKeys::new(), TrustedKeys::with_document);
    let bundle = executor.export(executor.did(), name).unwrap().unwrap();
    bundle.verify(&keys).unwrap()
}

fn sync_all<'a>(nodes: impl IntoIterator<Item = &'a Node>) {
    nodes.into_iter().for_each(|node| _ = sync(node));
}

#[track_caller]
fn fails<T: std::fmt::Debug>(outcome: Result<T, Error>, code: Code) {
    let error = outcome.unwrap_err();
    assert_eq!(error.code(), code, "{error}");
}
