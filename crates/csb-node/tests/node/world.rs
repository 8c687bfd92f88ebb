//! One domain's cast, on one clock.

use std::time::Duration;

use csb_envelope::{Code, Instruction, InstructionId, Level, Scopes, Timestamp};
use csb_mem::{AuditId, Event, EventKind};
use csb_node::{Builder, Config, HostEventKind, ManualClock, Node, Status, Verdict};
use csb_sig::{Chain, Message, Order, Terms};

pub(crate) const START: Timestamp = Timestamp::from_secs(1_800_000_000);
pub(crate) const EXECUTOR: &str = "did:csb:home:agent:exec";
pub(crate) const HOUR: Duration = Duration::from_secs(3600);
pub(crate) const DAY: Duration = Duration::from_secs(24 * 3600);

pub(crate) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn scopes(names: &str) -> Scopes {
    Scopes::new(names.split(' ')).unwrap()
}

pub(crate) struct World {
    pub(crate) clock: ManualClock,
    pub(crate) origin: Node,
    pub(crate) agent: Node,
    pub(crate) executor: Node,
}

impl World {
    pub(crate) fn new() -> Self {
        Self::with_config("")
    }

    pub(crate) fn with_config(toml: &str) -> Self {
        let config: Config = toml.parse().unwrap();
        Self::around(|builder| builder.with_config(config).in_memory(EXECUTOR).unwrap())
    }

    pub(crate) fn around(executor: impl FnOnce(Builder) -> Node) -> Self {
        let clock = ManualClock::new(START);
        let builder = || Node::builder().with_clock(clock.clone());
        let world = Self {
            origin: builder().in_memory("did:csb:home:origin:yilan").unwrap(),
            agent: builder().in_memory("did:csb:home:agent:ruolan").unwrap(),
            executor: executor(builder()),
            clock,
        };
        world.pin(&world.origin);
        world.pin(&world.agent);
        world
    }

    pub(crate) fn builder(&self) -> Builder {
        Node::builder().with_clock(self.clock.clone())
    }

    /// The time passes in small steps, after which a new node no longer doubts its clock.
    pub(crate) fn let_ten_minutes_pass(&self) {
        for _ in 0..60 {
            self.clock.advance(secs(10));
            self.executor.tick().unwrap();
        }
    }

    pub(crate) fn pin(&self, node: &Node) {
        self.executor.pin(&node.document().unwrap()).unwrap();
    }

    /// Another agent of the domain, which the executor has pinned.
    pub(crate) fn another(&self, id: &str) -> Node {
        self.pinned(&format!("did:csb:home:agent:{id}"))
    }

    /// A new node on the same clock, which the executor has pinned.
    pub(crate) fn pinned(&self, did: &str) -> Node {
        let node = self.builder().in_memory(did).unwrap();
        self.pin(&node);
        node
    }

    pub(crate) fn grant(&self, holder: &Node) -> Chain {
        self.origin.grant(terms(holder)).unwrap()
    }

    /// A grant that the agent can use only so many times, at the executor.
    pub(crate) fn grant_uses(&self, uses: u64) -> Chain {
        let terms = terms(&self.agent).with_audience(self.executor.did());
        self.origin.grant(terms.with_max_uses(uses)).unwrap()
    }

    pub(crate) fn order(&self) -> Order {
        Order::new(self.executor.did(), scopes("docs"), Level::Execute).with_text("请更新协议 🌸")
    }

    pub(crate) fn order_to(&self, action: &str) -> Order {
        self.order()
            .with_instruction(Instruction::new("repo/docs", action).unwrap())
    }

    pub(crate) fn message(&self, chain: &Chain) -> Message {
        self.agent.instruct(chain, self.order()).unwrap()
    }

    pub(crate) fn send(&self, sender: &Node, chain: &Chain, order: Order) -> Verdict {
        self.executor.admit(sender.instruct(chain, order).unwrap())
    }

    pub(crate) fn import(&self, statement: impl ToString) {
        assert!(
            self.executor
                .import_signed(&statement.to_string())
                .unwrap()
                .changed()
        );
    }

    /// The executor's waiting events, which are then acknowledged.
    pub(crate) fn take_events(&self) -> Vec<(HostEventKind, InstructionId)> {
        let events = self.executor.events().unwrap();
        events
            .iter()
            .for_each(|event| assert!(self.executor.ack_event(event.id()).unwrap()));
        events
            .iter()
            .filter_map(|event| Some((event.kind(), event.instruction_id()?)))
            .collect()
    }
}

pub(crate) fn terms(holder: &Node) -> Terms {
    Terms::new(holder.did(), scopes("docs"), Level::Execute)
}

#[track_caller]
pub(crate) fn admitted(verdict: &Verdict) -> InstructionId {
    verdict
        .admitted()
        .unwrap_or_else(|| panic!("{verdict}"))
        .id()
}

#[track_caller]
pub(crate) fn pending(verdict: &Verdict) -> InstructionId {
    assert_eq!(
        (verdict.status(), verdict.level()),
        (Status::Pending, Level::Inform),
        "{verdict}"
    );
    verdict.instruction_id().unwrap()
}

#[track_caller]
pub(crate) fn refused(verdict: &Verdict, code: Code) {
    assert_eq!(
        (verdict.code(), verdict.level()),
        (Some(code), Level::Inform),
        "{verdict}"
    );
}

pub(crate) fn events(node: &Node) -> Vec<Event> {
    let records = node.ledger().records(AuditId::new(1), usize::MAX).unwrap();
    records
        .iter()
        .filter_map(|record| record.event().unwrap())
        .collect()
}

pub(crate) fn events_of(node: &Node, kind: EventKind) -> Vec<Event> {
    events(node)
        .into_iter()
        .filter(|event| event.kind == kind)
        .collect()
}

pub(crate) fn sample(name: &str) -> String {
    std::fs::read_to_string(format!(
        "{}/../../docs/samples/{name}",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

/// The name of the newest key in the document of `node`.
pub(crate) fn newest_kid(node: &Node) -> String {
    node.document().unwrap().keys().next().unwrap().0.to_owned()
}
