//! Real nodes doing things at random, with each executor's model told of all that reaches it.

use std::collections::BTreeSet;

use csb_envelope::{Code, Instruction, Level, Timestamp};
use csb_node::{Block, ManualClock, Node, Report};
use csb_sig::{Chain, Message, Order, Terms};
use csb_store::Checks;
use csb_trust::TrustedDomain;
use serde_json::json;

use super::executor::{Executor, domain};
use super::facts::*;
use super::model::Blocked;
use crate::domains::scope;
use crate::world::{DAY, HOUR, START, scopes, secs};

pub(super) struct History {
    random: u64,
    pub(super) clock: ManualClock,
    pub(super) facts: Facts,
    pub(super) actors: Vec<Node>,
    pub(super) executors: Vec<Executor>,
    /// The executor where things happen for now, so that steps meet.
    pub(super) here: usize,
    last_sent: Option<(usize, Message, usize, Timestamp)>,
    seen: BTreeSet<String>,
}

impl History {
    pub(super) fn new(seed: u64) -> Self {
        let clock = ManualClock::new(START);
        let names = DOMAINS
            .iter()
            .flat_map(|name| ROLES.map(|role| format!("did:csb:{name}:{role}")));
        let actors: Vec<_> = names
            .map(|did| {
                Node::builder()
                    .with_clock(clock.clone())
                    .in_memory(&did)
                    .unwrap()
            })
            .collect();
        let key = |(owner, node): (usize, &Node)| Key {
            owner,
            kid: node.document().unwrap().keys().next().unwrap().0.into(),
            ends_at: START + DAY * 90,
            revoked: false,
        };
        let mut history = Self {
            random: seed,
            facts: Facts {
                now: START,
                latest: START,
                keys: actors.iter().enumerate().map(key).collect(),
                grants: Vec::new(),
            },
            executors: (0..DOMAINS.len())
                .map(|at| Executor::new(at, &actors, &clock, seed))
                .collect(),
            actors,
            clock,
            here: 0,
            last_sent: None,
            seen: BTreeSet::new(),
        };
        for _ in 0..6 {
            history.declare();
        }
        history
    }

    /// Checks each ledger, and returns the names of all that happened.
    pub(super) fn finish(mut self) -> BTreeSet<String> {
        for executor in self.executors {
            executor.node.ledger().audit(&Checks::new()).unwrap();
            self.seen.extend(executor.model.seen);
            self.seen
                .extend(executor.shop.books.seen.into_iter().map(String::from));
        }
        self.seen
    }

    /// Does one thing, unless what it picks cannot be done just now, and checks every executor.
    pub(super) fn step(&mut self) {
        let done = match self.below(100) {
            0..13 => self.grant(),
            13..50 => self.instruct(),
            50..53 => self.try_what_has_ended(),
            53..57 => self.retry(),
            57..60 => self.replay(),
            60..63 => self.revoke(),
            63..68 => self.declare(),
            68..71 => self.deliver_late(),
            71..75 => self.decide_mapping(),
            75..78 => self.toggle_block(),
            78..82 => self.rotate(),
            82..86 => self.decide(),
            86..89 => self.complete(),
            89..95 => self.move_clock(),
            95..98 => self.mishap(),
            _ => {
                self.here = self.below(DOMAINS.len());
                None
            }
        };
        self.seen.extend(done.map(String::from));
        for executor in &mut self.executors {
            executor.compare(&self.facts);
        }
    }

    pub(super) fn step_shop(&mut self) {
        let executor = &mut self.executors[self.here];
        executor.shop.step(&executor.node, &self.facts);
    }

    pub(super) fn below(&mut self, bound: usize) -> usize {
        self.random = self
            .random
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        usize::try_from(self.random >> 33).unwrap() % bound
    }

    pub(super) fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// One of the last few of `count`, so that steps meet.
    fn recent(&mut self, count: usize) -> Option<usize> {
        (count > 0).then(|| count - 1 - self.below(count.min(6)))
    }

    fn recent_grant(&mut self) -> Option<Grant> {
        let at = self.recent(self.facts.grants.len())?;
        Some(self.facts.grants[at].clone())
    }

    fn other_domain(&mut self, than: usize) -> usize {
        (than + 1 + self.below(DOMAINS.len() - 1)) % DOMAINS.len()
    }

    fn grant(&mut self) -> Option<&'static str> {
        let now = self.facts.now;
        let (issuer, chain, mut path, expires_at) = match self.below(4) {
            0 => self
                .recent_grant()
                .map(|it| (it.holder, it.chain, it.path, it.expires_at))?,
            _ => {
                let source = self.one_of(&[self.here, 0, 1, 2]);
                (origin_of(source), Chain::new(), Vec::new(), now + DAY * 2)
            }
        };
        let holder = origin_of(domain_of(issuer)) + 1 + self.below(2);
        let terms = Terms::new(self.actors[holder].did(), scopes("*"), Level::Execute)
            .with_lifetime(expires_at.since(now));
        let single_use = self.below(6) == 0;
        let terms = match single_use {
            true => terms
                .with_audience(self.executors[self.here].node.did())
                .with_max_uses(1),
            false => (0..DOMAINS.len())
                .map(domain)
                .fold(terms, Terms::with_audience)
                .can_delegate(),
        };
        // An issuer refuses what it can tell is void.
        let chain = self.actors[issuer].delegate(&chain, terms).ok()?;
        path.push(self.facts.grants.len());
        self.facts.grants.push(Grant {
            chain,
            path,
            holder,
            key: self.facts.key_of(issuer),
            issued_at: now,
            expires_at,
            single_use,
        });
        None
    }

    fn instruct(&mut self) -> Option<&'static str> {
        use Scope::{Confirmable, Denied, Mapped, Unmapped};
        let grant = self.recent_grant().filter(|_| self.below(20) > 0);
        let (sender, path) = grant.map_or((origin_of(self.here), Vec::new()), |it| {
            (it.holder, it.path)
        });
        let scope = match domain_of(sender) == self.here {
            true => Mapped,
            false => self.one_of(&[
                Mapped,
                Mapped,
                Mapped,
                Confirmable,
                Confirmable,
                Denied,
                Unmapped,
            ]),
        };
        let ask = Ask {
            jti: self.random.to_string(),
            scope,
            resource: self.below(2),
            stops: self.below(2) == 0,
        };
        self.send(sender, path, ask)
    }

    /// Sends under a grant that has ended here, however long ago.
    fn try_what_has_ended(&mut self) -> Option<&'static str> {
        let ended = Vec::from_iter(self.executors[self.here].model.ended.iter().copied());
        let at = self.recent(ended.len())?;
        let grant = self.facts.grants[ended[at]].clone();
        let ask = Ask {
            jti: self.random.to_string(),
            scope: Scope::Mapped,
            resource: 0,
            stops: false,
        };
        self.send(grant.holder, grant.path, ask)
    }

    fn retry(&mut self) -> Option<&'static str> {
        let at = self.recent(self.executors[self.here].model.tasks.len())?;
        let first = self.executors[self.here].model.tasks[at].clone();
        let is_remembered = (self.facts.grants_of(&first))
            .all(|grant| self.facts.latest < grant.expires_at)
            && self.facts.key_fault(first.key).is_none();
        is_remembered.then_some(())?;
        self.send(first.sender, first.path, first.ask)
    }

    fn send(&mut self, sender: usize, path: Vec<usize>, ask: Ask) -> Option<&'static str> {
        let life = self.one_of(&[secs(600), HOUR]);
        let (facts, executor) = (&self.facts, &mut self.executors[self.here]);
        let chain = path
            .last()
            .map_or(Chain::new(), |last| facts.grants[*last].chain.clone());
        let action = if ask.stops { "stop" } else { "continue" };
        let order = Order::new(
            executor.node.did(),
            scopes(ask.scope.name()),
            Level::Execute,
        )
        .with_text("go")
        .with_jti(&ask.jti)
        .with_lifetime(life)
        .with_instruction(Instruction::new(&format!("r{}", ask.resource), action).unwrap());
        let message = self.actors[sender].instruct(&chain, order).ok()?;
        let key = facts.key_of(sender);
        let task = Task {
            id: message.id(),
            ask,
            sender,
            key,
            path,
            level: Level::Inform,
            arrived: facts.now,
            expires_at: facts.now + life,
            phase: Phase::Refused,
        };
        executor
            .model
            .admit(task, &executor.node.admit(&message), facts);
        self.last_sent = Some((self.here, message, key, facts.now));
        None
    }

    fn replay(&mut self) -> Option<&'static str> {
        let ((at, message, key, sent_at), now) = (self.last_sent.as_ref()?, self.facts.now);
        let code = self.executors[*at].node.admit(message).code().unwrap();
        let is_fresh = now.since(*sent_at).max(sent_at.since(now)) <= secs(5);
        match self.facts.key_fault(*key) {
            Some(fault) => assert_eq!(code, fault),
            None if is_fresh => assert_eq!(code, Code::Replayed),
            None => assert!(matches!(code, Code::ClockSkew | Code::Expired), "{code}"),
        }
        (code == Code::Replayed).then_some("replayed")
    }

    fn revoke(&mut self) -> Option<&'static str> {
        let grant = self.recent_grant()?;
        let above = self.one_of(&grant.path);
        let issuer = self.facts.keys[self.facts.grants[above].key].owner;
        let revoker = self.one_of(&[issuer, issuer, grant.holder]);
        let token = self.actors[revoker].revoke(&grant.chain).unwrap();
        let says = Says::Revoked(*grant.path.last()?);
        let is_signer = |key: &Key| key.owner == revoker && key.kid == token.kid();
        let key = self.facts.keys.iter().position(is_signer)?;
        // Its issuer signs with another key only once the grant's own is gone, and the grant with it.
        (key == grant.key || self.facts.keys[grant.key].owner != revoker).then_some(())?;
        self.post(key, token.to_string(), self.facts.now, says)
    }

    fn declare(&mut self) -> Option<&'static str> {
        // The model orders declarations and decisions by date alone, so none is ever dated ahead.
        (self.facts.now == self.facts.latest).then_some(())?;
        let from = self.below(DOMAINS.len());
        let (to, life) = (
            self.other_domain(from),
            self.one_of(&[0, 900, 900_000, 900_000, 900_000]),
        );
        let origin = &self.actors[origin_of(from)];
        let declared = match life {
            0 => origin.withdraw(&domain(to)),
            _ => origin.declare(TrustedDomain::new(domain(to), self.facts.now + secs(life))),
        };
        let declaration = declared.unwrap();
        let entries = declaration.trusted_domains().iter().map(|entry| {
            let number = (0..DOMAINS.len()).find(|number| domain(*number) == *entry.domain());
            (number.unwrap(), entry.expires_at())
        });
        let (text, says) = (
            json!(declaration).to_string(),
            Says::Trusts(entries.collect()),
        );
        self.post(
            self.facts.key_of(origin_of(from)),
            text,
            declaration.issued_at(),
            says,
        )
    }

    fn post(
        &mut self,
        key: usize,
        text: String,
        dated: Timestamp,
        says: Says,
    ) -> Option<&'static str> {
        let letter = Letter {
            text,
            key,
            dated,
            says,
        };
        for at in 0..DOMAINS.len() {
            match self.below(5) {
                0 => self.executors[at].undelivered.push(letter.clone()),
                _ => self.executors[at].deliver(letter.clone(), &self.facts),
            }
        }
        None
    }

    fn deliver_late(&mut self) -> Option<&'static str> {
        let at = self.recent(self.executors[self.here].undelivered.len())?;
        let comes_again = self.below(3) == 0;
        let executor = &mut self.executors[self.here];
        let Letter { says, dated, .. } = &executor.undelivered[at];
        (matches!(says, Says::Revoked(_)) || *dated <= self.facts.now + secs(5)).then_some(())?;
        let letter = executor.undelivered.remove(at);
        executor
            .undelivered
            .extend(comes_again.then(|| letter.clone()));
        executor.deliver(letter.clone(), &self.facts);
        Some(match letter.says {
            Says::Revoked(_) => "late:revocation",
            Says::Trusts(_) => "late:declaration",
        })
    }

    fn decide_mapping(&mut self) -> Option<&'static str> {
        (self.facts.now == self.facts.latest).then_some(())?;
        let waiting = self.executors[self.here]
            .model
            .in_phase(Phase::AwaitsMapping)
            .next();
        let source = waiting.map(|task| domain_of(task.sender));
        let (yes, from) = (
            self.below(2) == 0,
            source.unwrap_or_else(|| self.other_domain(self.here)),
        );
        let (origin, executor) = (
            &self.actors[origin_of(self.here)],
            &mut self.executors[self.here],
        );
        let (at, name) = (Some(executor.node.did()), scope(Scope::Confirmable.name()));
        let token = match yes {
            true => origin.confirm_mapping(at, &domain(from), &name, &scope("docs")),
            false => origin.decline_mapping(at, &domain(from), &name),
        };
        let imported = executor
            .node
            .import_signed(token.unwrap().as_str())
            .unwrap();
        assert_eq!(
            imported.changed(),
            executor.model.decide_mapping(from, yes, &self.facts)
        );
        if imported.changed() && !yes {
            executor.model.decline(from, &self.facts);
        }
        (imported.changed() && yes && source.is_some()).then_some("confirmed")
    }

    fn toggle_block(&mut self) -> Option<&'static str> {
        let new = match self.below(3) {
            0 => Blocked::Domain(self.other_domain(self.here)),
            _ => Blocked::Actor(self.below(self.actors.len())),
        };
        let block = |blocked| match blocked {
            Blocked::Actor(actor) => Block::Principal(self.actors[actor].did().clone()),
            Blocked::Domain(number) => Block::Domain(domain(number)),
        };
        let Executor { node, model, .. } = &mut self.executors[self.here];
        match model.blocked {
            Some(old) => assert!(node.unblock(&block(old)).unwrap()),
            None => node.block(block(new)).unwrap(),
        }
        model.blocked = model.blocked.is_none().then_some(new);
        None
    }

    fn rotate(&mut self) -> Option<&'static str> {
        let issuer = self
            .recent_grant()
            .map(|it| self.facts.keys[it.key].owner)?;
        let anyone = self.below(self.actors.len());
        let (owner, revoked) = (self.one_of(&[issuer, anyone, anyone]), self.below(2) == 0);
        let (old, now, node) = (
            self.facts.key_of(owner),
            self.facts.now,
            &self.actors[owner],
        );
        let rotation = node.rotate_key().unwrap();
        let old = &mut self.facts.keys[old];
        (old.ends_at, old.revoked) = (old.ends_at.min(now + DAY), revoked);
        let revocation = revoked.then(|| node.revoke_key(node.did(), &old.kid).unwrap());
        for token in rotation.announcement().into_iter().chain(&revocation) {
            for executor in &self.executors {
                assert!(
                    executor
                        .node
                        .import_signed(token.as_str())
                        .unwrap()
                        .changed()
                );
            }
        }
        self.facts.keys.push(Key {
            owner,
            kid: rotation.kid().into(),
            ends_at: now + DAY * 90,
            revoked: false,
        });
        None
    }

    fn decide(&mut self) -> Option<&'static str> {
        let is_for_newcomer = self.below(2) == 0;
        let (origin, executor) = (origin_of(self.here), &mut self.executors[self.here]);
        let conflict = executor.node.conflicts().unwrap().pop()?;
        let (newcomer, incumbent) = (conflict.newcomer().id(), conflict.incumbents().next()?.id());
        (executor.model.task(incumbent)?.phase == Phase::Live).then_some(())?;
        (executor.model.blocked != Some(Blocked::Actor(origin))).then_some(())?;
        let side = if is_for_newcomer { newcomer } else { incumbent };
        let token = self.actors[origin].decide(executor.node.did(), conflict.id(), side);
        executor
            .node
            .import_signed(token.unwrap().as_str())
            .unwrap();
        executor.compare(&self.facts);
        let loser = if is_for_newcomer { incumbent } else { newcomer };
        assert!(!executor.model.task(loser).unwrap().phase.is_open());
        Some("decided")
    }

    fn complete(&mut self) -> Option<&'static str> {
        let at = self.recent(self.executors[self.here].model.tasks.len())?;
        let Executor { node, model, .. } = &mut self.executors[self.here];
        let task = Some(&mut model.tasks[at]).filter(|task| task.phase == Phase::Live)?;
        let finished = node.finish(task.id, Report::completed());
        assert_eq!(finished.is_ok(), task.level > Level::Inform);
        finished.ok()?;
        task.phase = Phase::Ended;
        None
    }
}
