//! An arbiter with a clock, and a short way to write instructions.

use std::sync::Arc;
use std::time::Duration;

use csb_conflict::{
    Arbiter, Conflict, ConflictId, Contender, Event, Policy, Rule, Ruling, Standing, VoterLevel,
};
use csb_envelope::json::Value;
use csb_envelope::{Did, Instruction, InstructionId, Level, Refusal, Scopes, Timestamp};
use csb_table::{MemoryStorage, Tables};

pub(crate) const START: Timestamp = Timestamp::from_secs(1_800_000_000);
pub(crate) const SECOND: u64 = 1000;
pub(crate) const MINUTE: u64 = 60 * SECOND;
pub(crate) const DAY: u64 = 24 * 60 * MINUTE;

pub(crate) fn agent(name: &str) -> Did {
    format!("did:csb:home:agent:{name}").parse().unwrap()
}

pub(crate) fn origin(domain: &str, name: &str) -> Did {
    format!("did:csb:{domain}:origin:{name}").parse().unwrap()
}

pub(crate) fn yilan() -> Did {
    origin("home", "yilan")
}

pub(crate) fn at(millis: u64) -> Timestamp {
    START + Duration::from_millis(millis)
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Order {
    pub(crate) sender: Did,
    pub(crate) origin: Did,
    pub(crate) via: Vec<Did>,
    pub(crate) hops: u8,
    pub(crate) grants: u8,
    pub(crate) level: Level,
    pub(crate) scopes: Vec<&'static str>,
    pub(crate) resource: String,
    pub(crate) action: String,
    pub(crate) value: Option<Value>,
    pub(crate) irreversible: bool,
    pub(crate) private: bool,
    pub(crate) on_hold: bool,
    pub(crate) lasts: u64,
}

/// A local agent's instruction at `execute`, on one grant, that outlasts most tests.
pub(crate) fn order(sender: &str, action: &str) -> Order {
    Order {
        sender: agent(sender),
        origin: yilan(),
        via: Vec::new(),
        hops: 0,
        grants: 1,
        level: Level::Execute,
        scopes: vec!["docs"],
        resource: "job".into(),
        action: action.into(),
        value: None,
        irreversible: false,
        private: false,
        on_hold: false,
        lasts: 10 * DAY,
    }
}

impl Order {
    pub(crate) fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub(crate) fn level(self, level: Level) -> Self {
        self.with(|order| order.level = level)
    }

    pub(crate) fn grants(self, grants: u8) -> Self {
        self.with(|order| order.grants = grants)
    }

    pub(crate) fn scopes(self, scopes: &[&'static str]) -> Self {
        self.with(|order| order.scopes = scopes.into())
    }

    pub(crate) fn on(self, resource: impl ToString) -> Self {
        self.with(|order| order.resource = resource.to_string())
    }

    pub(crate) fn value(self, value: impl Into<Value>) -> Self {
        self.with(|order| order.value = Some(value.into()))
    }

    pub(crate) fn lasts(self, millis: u64) -> Self {
        self.with(|order| order.lasts = millis)
    }

    pub(crate) fn irreversible(self) -> Self {
        self.with(|order| order.irreversible = true)
    }

    pub(crate) fn private(self) -> Self {
        self.with(|order| order.private = true)
    }

    pub(crate) fn on_hold(self) -> Self {
        self.with(|order| order.on_hold = true)
    }

    pub(crate) fn foreign(self, domain: &str, hops: u8) -> Self {
        let sender = format!("did:csb:{domain}:agent:{}", self.sender.id());
        Self {
            sender: sender.parse().unwrap(),
            origin: origin(domain, "owner"),
            hops,
            ..self
        }
    }

    /// Makes it the Origin's own.
    pub(crate) fn own(self) -> Self {
        Self {
            sender: self.origin.clone(),
            grants: 0,
            ..self
        }
    }

    pub(crate) fn contender(&self, id: InstructionId, now: Timestamp) -> Contender {
        let mut instruction = Instruction::new(&self.resource, &self.action).unwrap();
        if let Some(value) = &self.value {
            instruction = instruction.with_arg("value", value.clone());
        }
        if self.irreversible {
            instruction = instruction.irreversible();
        }
        let (sender, origin) = (self.sender.clone(), self.origin.clone());
        let expiry = now + Duration::from_millis(self.lasts);
        Contender::new(id, sender, origin, self.level, instruction, expiry)
            .with_hops(self.hops)
            .with_grants(self.grants)
            .with_scopes(Scopes::new(&self.scopes).ok())
            .with_principals(self.via.clone())
            .with_private(self.private)
            .with_hold(self.on_hold)
    }
}

pub(crate) fn arbiter_on(storage: &Arc<MemoryStorage>, policy: &str) -> Arbiter {
    let tables = Tables::stored(storage.clone());
    Arbiter::in_tables(agent("exec"), policy.parse().unwrap(), &tables)
}

pub(crate) struct Scene {
    pub(crate) arbiter: Arbiter,
    pub(crate) now: Timestamp,
    pub(crate) sent: u64,
}

#[derive(Debug)]
pub(crate) struct Sent {
    pub(crate) id: InstructionId,
    pub(crate) ruling: Ruling,
}

impl Scene {
    pub(crate) fn new() -> Self {
        Self::with_policy("{}")
    }

    pub(crate) fn with_policy(policy: &str) -> Self {
        Self {
            arbiter: Arbiter::new(agent("exec"), policy.parse::<Policy>().unwrap()),
            now: START,
            sent: 0,
        }
    }

    /// A scene on stored tables, and their storage.
    pub(crate) fn stored() -> (Self, Arc<MemoryStorage>) {
        let (mut scene, storage) = (Self::new(), Arc::default());
        scene.arbiter = arbiter_on(&storage, "{}");
        (scene, storage)
    }

    /// Enrols `v0`, `v1` and so on.
    pub(crate) fn with_roster(mut self, levels: &[VoterLevel]) -> Self {
        let voters = levels.iter().enumerate();
        let voters = voters.map(|(n, level)| (agent(&format!("v{n}")), *level));
        self.arbiter.set_roster(voters).unwrap();
        self
    }

    pub(crate) fn send(&mut self, order: Order) -> Sent {
        self.sent += 1;
        let id = InstructionId::new(&order.sender, &self.sent.to_string());
        let ruling = self.arbiter.submit(order.contender(id, self.now), self.now);
        let ruling = ruling.unwrap();
        Sent { id, ruling }
    }

    /// Two instructions that no rule can part: `a` continues and `b` stops.
    pub(crate) fn tie(&mut self) -> (Sent, Sent) {
        let incumbent = self.send(order("a", "continue"));
        (incumbent, self.send(order("b", "stop")))
    }

    /// Lets time pass, firing each timer exactly when it is due.
    pub(crate) fn wait(&mut self, millis: u64) {
        self.now = self.now + Duration::from_millis(millis);
        let mut calls = 0;
        while let Some(due) = self.arbiter.poll_timeout().filter(|due| *due <= self.now) {
            self.arbiter.handle_timeout(due);
            calls += 1;
            assert!(calls < 100_000, "the timers make no progress");
        }
    }

    pub(crate) fn withdraw(&mut self, sent: &Sent) -> Option<Standing> {
        self.arbiter.withdraw(sent.id, self.now)
    }

    pub(crate) fn decide(&mut self, newcomer: &Sent, winner: &Sent) {
        let conflict = self.awaited(newcomer).id();
        let result = self.arbiter.decide(conflict, &yilan(), winner.id, self.now);
        result.unwrap();
    }

    pub(crate) fn vote(&mut self, voter: &str, on: &Sent, side: &Sent) -> Result<(), Refusal> {
        let conflict = on.conflict_id();
        self.arbiter
            .vote(conflict, &agent(voter), side.id, self.now)
    }

    pub(crate) fn standing(&self, sent: &Sent) -> Option<Standing> {
        self.arbiter.standing(sent.id)
    }

    pub(crate) fn awaited(&self, newcomer: &Sent) -> Arc<Conflict> {
        match self.standing(newcomer) {
            Some(Standing::Pending(id)) => self.arbiter.conflict(id).unwrap(),
            other => panic!("not pending but {other:?}"),
        }
    }

    pub(crate) fn events(&mut self) -> Vec<Event> {
        std::iter::from_fn(|| self.arbiter.poll_event()).collect()
    }

    /// The kinds of the events since the last look.
    pub(crate) fn news(&mut self) -> Vec<&'static str> {
        self.events().iter().map(name).collect()
    }
}

impl Sent {
    pub(crate) fn status(&self) -> &'static str {
        status(&self.ruling)
    }

    pub(crate) fn conflict(&self) -> &Conflict {
        self.ruling.conflict().unwrap()
    }

    pub(crate) fn conflict_id(&self) -> ConflictId {
        self.conflict().id()
    }

    pub(crate) fn chain(&self) -> Vec<Rule> {
        let steps = self.conflict().steps();
        steps.iter().map(|step| step.rule()).collect()
    }

    /// The status, and the last rule of the chain.
    pub(crate) fn outcome(&self) -> (&'static str, Rule) {
        (self.status(), *self.chain().last().unwrap())
    }
}

pub(crate) fn status(ruling: &Ruling) -> &'static str {
    match ruling {
        Ruling::Admitted { .. } => "admitted",
        Ruling::Lost { .. } => "lost",
        Ruling::Pending { .. } => "pending",
    }
}

pub(crate) fn name(event: &Event) -> &'static str {
    match event {
        Event::Admitted { .. } => "admitted",
        Event::Lost { .. } => "lost",
        Event::Superseded { .. } => "superseded",
        Event::Expired { .. } => "expired",
        Event::Contested { .. } => "contested",
        Event::Uncontested { .. } => "uncontested",
        Event::VoteOpened(_) => "vote",
        Event::Escalated(_) => "escalated",
        Event::Queued(_) => "queued",
        Event::Urgent { .. } => "urgent",
        Event::Overdue(_) => "overdue",
        Event::DesignFlaw(_) => "flaw",
        Event::Logged(_) => "log",
        Event::Renewed(_) => "renewed",
        other => panic!("unknown event {other:?}"),
    }
}
