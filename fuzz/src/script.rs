//! Plays steps on a fresh node, and checks every answer.
//!
//! A step is an object with any of `pin`, `import`, `admit`, `finish` and `wait` (in seconds).
//! `$instruction` and `$conflict` name the latest of each.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use csb_envelope::{Code, Envelope, InstructionId, Level};
use csb_node::{Admitted, Config, Error, ManualClock, Node, Report, Status, Verdict};
use csb_sig::SecretKey;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cast::{self, EXECUTOR, EXECUTOR_SEED, START};
use crate::invariants::{accepted, check_refusal};
use crate::mint::Mint;
use crate::model::{self, ALIAS};

pub struct Script {
    pub node: Node,
    pub mint: Mint,
    clock: ManualClock,
    home: Option<TempDir>,
    admitted: Vec<InstructionId>,
    /// Issuers and nonces of the admitted invocations, with their dates.
    nonces: BTreeSet<[String; 3]>,
    /// Admissions under each grant.
    uses: BTreeMap<String, f64>,
    /// Issuers and ids of the grants that their own issuers have revoked.
    revoked: BTreeSet<[String; 2]>,
}

impl Script {
    pub fn new(config: Config) -> Self {
        Self::start(config, None)
    }

    /// A script whose node has a home, and is opened afresh after each wait.
    pub fn on_disk() -> Self {
        Self::start(Config::default(), Some(TempDir::new().unwrap()))
    }

    fn start(config: Config, home: Option<TempDir>) -> Self {
        let clock = ManualClock::new(START);
        let builder = Node::builder()
            .with_clock(clock.clone())
            .with_config(config)
            .with_key(SecretKey::from_bytes(&EXECUTOR_SEED));
        let node = match &home {
            Some(home) => builder.create(home, EXECUTOR),
            None => builder.in_memory(EXECUTOR),
        };
        let node = node.unwrap();
        for identity in cast::pinned()
            .iter()
            .filter(|known| known.did() != node.did())
        {
            node.pin(&identity.document()).unwrap();
        }
        node.add_alias(ALIAS, cast::named("ruolan").unwrap().did())
            .unwrap();
        Self {
            node,
            mint: Mint::default(),
            clock,
            home,
            admitted: Vec::new(),
            nonces: BTreeSet::new(),
            uses: BTreeMap::new(),
            revoked: BTreeSet::new(),
        }
    }

    pub fn play(&mut self, steps: &[Value]) {
        for step in steps {
            if let Some(document) = step
                .get("pin")
                .and_then(|file| accepted(self.mint.text(file).parse()))
            {
                answered(self.node.pin(&document));
            }
            if let Some(statement) = step.get("import") {
                self.import(statement);
            }
            if let Some(request) = step.get("admit") {
                let request = self.mint.text(request);
                self.admit(&request);
            }
            if let Some(&id) = step.get("finish").and(self.admitted.last()) {
                answered(self.node.finish(id, Report::completed()));
                assert!(self.node.recheck(id).admitted().is_none());
            }
            if let Some(seconds) = step["wait"].as_u64() {
                self.clock
                    .advance(Duration::from_secs(seconds.min(1 << 28)));
                if let Some(home) = &self.home {
                    self.node = Node::builder()
                        .with_clock(self.clock.clone())
                        .open(home)
                        .unwrap();
                }
                self.mint.now = self.node.now();
                self.node.tick().unwrap();
            }
        }
    }

    fn import(&mut self, statement: &Value) {
        let text = self.mint.text(statement);
        let Some(imported) = answered(self.node.import(&text)) else {
            return;
        };
        assert!(
            !imported.to_string().contains(char::is_control),
            "{imported:?}"
        );
        if let Some(signed) = self
            .mint
            .signed(&text)
            .filter(|_| imported.kind() == "revocation")
        {
            let (issuer, id) = (
                model::did(&signed.claims["delegation_iss"]),
                &signed.claims["delegation_id"],
            );
            assert_eq!(model::did(&signed.claims["iss"]), signed.by.did().as_str());
            if issuer == signed.by.did().as_str() {
                self.revoked.insert([issuer.into(), id.to_string()]);
            }
        }
    }

    fn admit(&mut self, request: &str) {
        let verdict = self.node.admit(request);
        serde_json::to_string(&verdict).unwrap();
        verdict.refusal().inspect(|refusal| check_refusal(refusal));
        assert_ne!(verdict.code(), Some(Code::Unavailable), "{verdict}");
        assert_eq!(
            verdict.admitted().is_some(),
            verdict.status() == Status::Admitted
        );
        if let Some(id) = verdict.instruction_id() {
            self.mint.bind("instruction", json!(id));
        }
        if let Some(id) = verdict.conflict_id() {
            self.mint.bind("conflict", json!(id));
        }
        match verdict.admitted() {
            Some(admitted) => {
                self.check_admission(request, &verdict, admitted);
                assert_eq!(self.node.admit(request).code(), Some(Code::Replayed));
            }
            None => assert_eq!(verdict.level(), Level::Inform),
        }
    }

    fn check_admission(&mut self, request: &str, verdict: &Verdict, admitted: &Admitted) {
        let envelope: Envelope = request.parse().unwrap();
        let authority = envelope.authority().unwrap();
        let tokens: Vec<&str> = authority.grants().chain(authority.token()).collect();
        let claims = model::check_authority(&self.mint, &tokens);
        let (invocation, grants) = claims.split_last().unwrap();

        assert!(verdict.audit_id().is_some());
        let deciding = model::deciding_rules(grants, invocation);
        model::check_parts(&deciding, invocation, admitted.parts());
        let mut signed = self.mint.tokens();
        if !signed.any(|(_, token)| token.claims["csb_use"] == "approval") {
            model::check_free_of(&deciding, &["approval"]);
        }
        assert!(admitted.level() <= model::level(invocation));
        assert!(
            claims
                .iter()
                .all(|token| admitted.expires_at() <= model::time(&token["exp"]))
        );
        let is_foreign = claims
            .iter()
            .any(|token| !model::did(&token["iss"]).starts_with("did:csb:home:"));
        assert_eq!(
            (verdict.is_cross_domain(), admitted.sandbox().is_some()),
            (is_foreign, is_foreign)
        );
        assert!(!is_foreign || admitted.level() <= Level::Request);

        let spent = [
            model::did(&invocation["iss"]).into(),
            invocation["nonce"].to_string(),
            invocation["iat"].to_string(),
        ];
        assert!(self.nonces.insert(spent), "a nonce passed twice");
        for (grant, text) in grants.iter().zip(tokens) {
            let name = [
                model::did(&grant["iss"]).into(),
                grant["delegation_id"].to_string(),
            ];
            assert!(!self.revoked.contains(&name), "{grant} is revoked");
            let uses = self.uses.entry(text.into()).or_default();
            *uses += 1.0;
            assert!(
                grant["max_uses"].as_f64().is_none_or(|most| *uses <= most),
                "{grant} is used up"
            );
        }
        self.admitted.push(admitted.id());
    }

    /// By two pairs from the default table of opposites.
    pub fn check_none_opposed(&self) {
        let verdicts = self.node.recheck_all(&self.admitted).unwrap();
        let live = verdicts
            .iter()
            .filter_map(Verdict::admitted)
            .filter(|live| live.level() > Level::Inform);
        let orders: Vec<_> = live.filter_map(Admitted::instruction).collect();
        for stop in orders.iter().filter(|order| order.action() == "stop") {
            let mut beside = orders
                .iter()
                .filter(|order| order.resource() == stop.resource());
            assert!(
                !beside.any(|order| matches!(order.action(), "continue" | "start")),
                "{orders:?}"
            );
        }
    }
}

/// Input may be refused, but it must never make the node fail.
#[track_caller]
fn answered<T>(outcome: Result<T, Error>) -> Option<T> {
    accepted(outcome.map_err(|error| match error {
        Error::Refused(refusal) if refusal.code() != Code::Unavailable => refusal,
        failure => panic!("{failure}"),
    }))
}
