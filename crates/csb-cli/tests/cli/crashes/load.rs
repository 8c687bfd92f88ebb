//! A mix of calls that invites double admission, and a record of all that the server answered.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use csb::mem::{AuditId, EventKind};
use csb::{Chain, Did, Instruction, InstructionId, Level, Node, Order, Scopes, Terms};
use serde_json::{Value, json};

use crate::serving::Served;
use crate::world::{Home, outcome, text};

/// The size of a large instruction's arguments. Those fill the journal, so that commits write pages,
/// and are soon forgotten, so that commits free them.
const BULK: u32 = 10_000;

const CONFIG: &str = "tokens.clock_tolerance = '10m'\nquotas.retry_window = '0s'";

pub(super) struct Random(pub(super) u64);

impl Random {
    pub(super) fn below(&mut self, bound: u64) -> u64 {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (self.0 >> 33) % bound
    }
}

pub(super) struct Load {
    random: Random,
    origin: Node,
    agent: Node,
    executor: Did,
    lasting: Chain,
    single_use: Chain,
    /// The `jti` of the latest ordinary instruction.
    jti: u64,
    /// Calls to make again, as a sender would.
    unanswered: Vec<Call>,
    answered: Vec<(Call, Value)>,
}

#[derive(Clone)]
pub(super) struct Call {
    body: String,
    kind: Kind,
    /// Whether an earlier try had no answer, and so may have been committed.
    is_in_doubt: bool,
}

#[derive(Clone)]
enum Kind {
    Instruction(InstructionId),
    Large(InstructionId),
    Replay(InstructionId),
    /// With a request under the grant that it revokes.
    Revocation(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Answered {
    Yes,
    Unavailable,
    No,
}

impl Call {
    pub(super) fn make(&self, served: &Served) -> Option<Value> {
        let route = match self.kind {
            Kind::Revocation(_) => "POST /v1/import",
            _ => "POST /v1/admit",
        };
        let length = format!("content-length: {}", self.body.len());
        Some(served.try_call(route, &length, &self.body)?.1)
    }
}

fn docs() -> Scopes {
    Scopes::new(["docs"]).unwrap()
}

impl Load {
    /// Makes the executor's `home`, which trusts this load's senders.
    pub(super) fn new(home: &Home, seed: u64) -> Self {
        let executor = Node::create(&home.path, &home.did).unwrap();
        home.write("config.toml", CONFIG);
        let [origin, agent] = ["origin:o", "agent:a"].map(|name| {
            let node = Node::in_memory(&format!("did:csb:home:{name}")).unwrap();
            executor.pin(&node.document().unwrap()).unwrap();
            node
        });
        let mut load = Self {
            random: Random(!seed),
            origin,
            agent,
            executor: executor.did().clone(),
            lasting: Chain::new(),
            single_use: Chain::new(),
            jti: 0,
            unanswered: Vec::new(),
            answered: Vec::new(),
        };
        (load.lasting, load.single_use) = (load.grant(None), load.grant(Some(1)));
        load
    }

    fn grant(&self, max_uses: Option<u64>) -> Chain {
        let terms =
            Terms::new(self.agent.did(), docs(), Level::Execute).with_audience(&self.executor);
        let terms = max_uses.into_iter().fold(terms, Terms::with_max_uses);
        self.origin.grant(terms).unwrap()
    }

    fn order(&self) -> Order {
        Order::new(&self.executor, docs(), Level::Execute).with_text("go")
    }

    fn sign(&self, chain: &Chain, order: Order, kind: fn(InstructionId) -> Kind) -> (String, Kind) {
        let message = self.agent.instruct(chain, order).unwrap();
        (message.to_string(), kind(message.id()))
    }

    fn large(&self) -> (String, Kind) {
        let args = json!({"text": "x".repeat(BULK as usize)});
        let claim = json!({"resource": "docs", "action": "write", "args": args});
        let order = self
            .order()
            .with_instruction(Instruction::from_json(&claim).unwrap());
        self.sign(
            &self.lasting,
            order.with_lifetime(Duration::from_secs(2)),
            Kind::Large,
        )
    }

    /// Gives a large instruction to `csb admit`, beside the server.
    pub(super) fn admit_by_command(&mut self, home: &Home) -> Answered {
        let (body, kind) = self.large();
        let run = home.feed("--json admit -", &body);
        let answer = serde_json::from_str(&(run.out + &run.err)).unwrap();
        let call = Call {
            body,
            kind,
            is_in_doubt: false,
        };
        self.note(call, Some(answer))
    }

    pub(super) fn next_call(&mut self) -> Call {
        if let Some(call) = self.unanswered.pop() {
            return call;
        }
        let mut latest = self.answered.iter().rev();
        let replay = latest.find_map(|(call, _)| match call.kind {
            Kind::Instruction(id) => Some((call.body.clone(), Kind::Replay(id))),
            _ => None,
        });
        let (body, kind) = match (self.random.below(16), replay) {
            (0..6, _) => self.large(),
            (6 | 7, Some(replay)) => replay,
            (8, _) => {
                let chain = self.grant(None);
                let request = self.sign(&chain, self.order(), Kind::Instruction).0;
                (
                    self.origin.revoke(&chain).unwrap().to_string(),
                    Kind::Revocation(request),
                )
            }
            (choice @ 9..12, _) => {
                if choice == 9 {
                    self.single_use = self.grant(Some(1));
                }
                self.sign(&self.single_use, self.order(), Kind::Instruction)
            }
            (choice, _) => {
                // Half of these are retries of the one before.
                self.jti += choice % 2;
                let order = self.order().with_jti(self.jti.to_string());
                self.sign(&self.lasting, order, Kind::Instruction)
            }
        };
        Call {
            body,
            kind,
            is_in_doubt: false,
        }
    }

    pub(super) fn note(&mut self, mut call: Call, answer: Option<Value>) -> Answered {
        let is_unavailable =
            |it: &Value| [&it["code"], &it["error"]["code"]].contains(&&json!("unavailable"));
        let answered = match answer {
            None => Answered::No,
            Some(answer) if is_unavailable(&answer) => Answered::Unavailable,
            Some(answer) => {
                self.answered.push((call, answer));
                return Answered::Yes;
            }
        };
        call.is_in_doubt |= answered == Answered::No;
        self.unanswered.push(call);
        answered
    }

    pub(super) fn unanswered(&self) -> usize {
        self.unanswered.len()
    }

    /// Holds the home to every answer, and returns how many there were.
    pub(super) fn check(&self, home: &Home, served: &Served) -> usize {
        home.run("audit verify --deep").ok();
        let node = Node::open(&home.path).unwrap();
        let records = node.ledger().records(AuditId::new(1), usize::MAX).unwrap();
        let events: HashMap<_, _> = records
            .iter()
            .map(|record| {
                (
                    record.leaf().id().to_string(),
                    record.event().unwrap().unwrap(),
                )
            })
            .collect();

        let (mut admitted, mut used) = (HashSet::new(), HashSet::new());
        for event in events.values().filter(|it| it.kind == EventKind::Admitted) {
            assert!(
                admitted.insert(event.instruction_id),
                "admitted twice: {event:?}"
            );
            let grant = &event.delegations[0];
            let is_lasting = grant.id() == self.lasting.last().unwrap().id();
            assert!(is_lasting || used.insert(grant), "used twice: {grant}");
        }

        let mut seen = HashSet::new();
        for (call, answer) in &self.answered {
            let (id, allowed): (_, &[_]) = match &call.kind {
                Kind::Instruction(id) => (id, &["admitted", "duplicate", "used_up"]),
                Kind::Large(id) => (id, &["admitted", "expired"]),
                Kind::Replay(id) => (id, &["replayed"]),
                Kind::Revocation(request) => {
                    assert_eq!(answer["kind"], "revocation");
                    let (_, verdict) = served.call("POST /v1/admit", "", request);
                    assert_eq!(outcome(&verdict), "revoked", "{verdict}");
                    continue;
                }
            };
            // A call that was `unavailable` has spent nothing, so it is no replay the next time.
            let is_repeat = call.is_in_doubt && outcome(answer) == "replayed";
            assert!(allowed.contains(&outcome(answer)) || is_repeat, "{answer}");
            seen.insert(outcome(answer));
            let kind = match text(&answer["status"]) {
                "admitted" => EventKind::Admitted,
                "duplicate" => EventKind::Duplicate,
                // Past ten a minute, stale messages are only counted.
                _ if answer["audit_id"].is_null() => continue,
                _ => EventKind::Refused,
            };
            let event = &events[text(&answer["audit_id"])];
            assert_eq!(
                (event.kind, event.instruction_id),
                (kind, Some(*id)),
                "{answer}"
            );
        }
        for wanted in ["admitted", "duplicate", "used_up", "replayed"] {
            assert!(seen.contains(wanted), "never saw {wanted}");
        }
        self.answered.len()
    }
}
