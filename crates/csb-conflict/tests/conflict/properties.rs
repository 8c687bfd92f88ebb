//! Random histories, checked at every step against the model, the promises and three
//! replicas. One of those is on stored tables, and is made anew for each call.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::Arc;

use csb_conflict::{
    Arbiter, Change, ConflictId, ConflictLog, Event, Policy, Ruling, Source, Stage, Standing,
    VoterLevel,
};
use csb_envelope::{InstructionId, Level, Refusal, Timestamp};
use csb_table::MemoryStorage;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::model::{Held, Model, opposed};
use crate::scene::{DAY, MINUTE, Order, SECOND, agent, arbiter_on, at, name, order, yilan};

const ROSTER: [(&str, VoterLevel); 6] = [
    ("a", VoterLevel::L3),
    ("v0", VoterLevel::L0),
    ("v1", VoterLevel::L1),
    ("v2", VoterLevel::L1),
    ("v3", VoterLevel::L2),
    ("v4", VoterLevel::L2),
];

#[test]
fn random_histories_keep_every_promise() {
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..Config::default()
    });
    let seen = RefCell::new(BTreeSet::new());
    let histories = any::<bool>().prop_flat_map(|tame| prop::collection::vec(step(tame), 1..70));
    let play = |steps: Vec<Step>| {
        // Replicas are slow in a debug build, so only some histories have them.
        let mut run = Run::new(steps.len().is_multiple_of(4));
        for step in steps {
            run.step(step);
            run.finish_timers();
            run.check();
        }
        run.step(Step::Wait(40 * DAY));
        run.finish_timers();
        run.check();
        if let Some(storage) = &run.storage {
            assert!(
                arbiter_on(storage, "{}")
                    .snapshot()
                    .eq(run.arbiter.snapshot())
            );
            assert!(!storage.has_bad_row());
            assert!(storage.bytes() < 200, "only counters and voters stay");
        }
        seen.borrow_mut().extend(run.seen);
        Ok(())
    };
    runner.run(&histories, play).unwrap();
    // Chance seldom asks the Origin about one source four times in a day.
    let round = [
        Step::Submit(order("a", "continue").irreversible().lasts(10 * MINUTE)),
        Step::Submit(order("b", "stop").lasts(6 * SECOND)),
        Step::Wait(25 * MINUTE),
    ];
    play(round.into_iter().cycle().take(12).collect()).unwrap();
    let reached = "admitted contested escalated expired flaw log lost overdue queued superseded \
        uncontested vote LocalOrigin NearerDomain Grantor Level Time Scope OriginPrecedent \
        AgentConsensus ConsensusVote OriginDecision Upheld DailyLimit joined urgent aside chosen";
    for case in reached.split(' ') {
        assert!(seen.borrow().contains(case), "no history reached {case}");
    }
}

#[derive(Clone, Debug)]
enum Step {
    Submit(Order),
    Withdraw(Index),
    Hold(Index, bool),
    Votes(Index, Vec<(usize, bool)>),
    Decide(Index, bool),
    Roster(usize),
    Wait(u64),
}

fn step(tame: bool) -> impl Strategy<Value = Step> {
    let pauses = vec![
        SECOND,
        5 * SECOND,
        30 * SECOND,
        5 * MINUTE,
        25 * MINUTE,
        DAY,
    ];
    let ballots = prop::collection::vec((0..ROSTER.len(), any::<bool>()), 3..14);
    prop_oneof![
        12 => any_order(tame).prop_map(Step::Submit),
        2 => any::<Index>().prop_map(Step::Withdraw),
        2 => (any::<Index>(), ballots).prop_map(|(on, ballots)| Step::Votes(on, ballots)),
        2 => (any::<Index>(), any::<bool>()).prop_map(|(on, side)| Step::Decide(on, side)),
        1 => (any::<Index>(), any::<bool>()).prop_map(|(on, hold)| Step::Hold(on, hold)),
        2 => select(vec![0, 4, 6, 6]).prop_map(Step::Roster),
        4 => select(pauses).prop_map(Step::Wait),
    ]
}

/// Tame orders are mostly alike, so that they tie and reach the later stages.
fn any_order(tame: bool) -> impl Strategy<Value = Order> {
    let senders = select(if tame {
        &["a", "a", "b", "b", "c"][..]
    } else {
        &["a", "b", "c", "d"]
    });
    let actions = select(&["continue", "stop", "stop", "start", "set", "set", "update"][..]);
    let quirks = prop::collection::vec(0..if tame { 80 } else { 26 }, 3);
    (senders, actions, 0..3, quirks).prop_map(|(sender, action, value, mut quirks)| {
        let plain = order(sender, action).scopes(&["p", "q", "r"]);
        let plain = if action == "set" {
            plain.value(value)
        } else {
            plain
        };
        quirks.sort_unstable();
        quirks.into_iter().fold(plain, |order, quirk| match quirk {
            0 => order.level(Level::Inform),
            1 => order.level(Level::Request),
            2 => order.level(Level::Override),
            3 => order.grants(2),
            4 => order.foreign("x", 1),
            5 => order.foreign("y", 1),
            6 => order.foreign("z", 2),
            7 => order.own(),
            8 => order.scopes(&["*"]),
            9 => order.scopes(&["p"]),
            10 => order.scopes(&["p", "q", "r", "s"]),
            11 => order.scopes(&["t"]),
            12 | 26..32 => order.irreversible(),
            13 => order.private(),
            14 => order.on("other"),
            15 => order.lasts(6 * SECOND),
            16 => order.lasts(10 * MINUTE),
            17 | 18 | 32..35 => order.on("job/eu"),
            19 | 35..37 => order.on("job/us"),
            20 | 37 => order.on("job/eu/1"),
            21 | 38 => order.on("JOB"),
            25 | 47 => order.on("job?x"),
            22 | 48..52 => order.on_hold(),
            23..25 | 39..47 => order.with(|order| {
                order.action = match &*order.action {
                    "stop" => "停止".into(),
                    "set" => "设置".into(),
                    "continue" => "Continue".into(),
                    other => other.into(),
                }
            }),
            _ => order,
        })
    })
}

struct Run {
    arbiter: Arbiter,
    /// Hears only the changes.
    follower: Arbiter,
    /// The stored replica's rows. Without them, the run has no replica at all.
    storage: Option<Arc<MemoryStorage>>,
    model: Model,
    orders: BTreeMap<InstructionId, Order>,
    /// What a host that reads only rulings and events believes.
    running: BTreeSet<InstructionId>,
    waiting: BTreeSet<InstructionId>,
    contested: BTreeSet<InstructionId>,
    interruptions: Vec<(Source, Timestamp)>,
    flaws: BTreeSet<Source>,
    logged: BTreeSet<ConflictId>,
    seen: BTreeSet<String>,
}

impl Run {
    fn new(has_replicas: bool) -> Self {
        Self {
            arbiter: fresh(),
            follower: fresh(),
            storage: has_replicas.then(Arc::default),
            model: Model::default(),
            orders: BTreeMap::new(),
            running: BTreeSet::new(),
            waiting: BTreeSet::new(),
            contested: BTreeSet::new(),
            interruptions: Vec::new(),
            flaws: BTreeSet::new(),
            logged: BTreeSet::new(),
            seen: BTreeSet::new(),
        }
    }

    fn step(&mut self, step: Step) {
        let now = at(self.model.now);
        match step {
            Step::Submit(order) => self.submit(order),
            Step::Withdraw(which) if !self.orders.is_empty() => {
                let id = *which.get(&Vec::from_iter(self.orders.keys().copied()));
                self.running.remove(&id);
                self.waiting.remove(&id);
                self.call(|arbiter| Ok(arbiter.withdraw(id, now))).unwrap();
                self.model.withdraw(id);
            }
            Step::Hold(which, on_hold) => {
                let open = Vec::from_iter(self.waiting.union(&self.running).copied());
                let Some(&id) = (!open.is_empty()).then(|| which.get(&open)) else {
                    return;
                };
                self.orders.get_mut(&id).unwrap().on_hold = on_hold;
                let set = |arbiter: &mut Arbiter| {
                    arbiter.set_hold(id, on_hold);
                    Ok(())
                };
                self.call(set).unwrap();
                self.model.set_hold(id, on_hold);
            }
            Step::Votes(on, ballots) => {
                for (voter, choice) in ballots {
                    let Some((newcomer, conflict, side)) = self.pick(on, choice) else {
                        return;
                    };
                    let voter = agent(ROSTER[voter].0);
                    let result = self.call(|arbiter| arbiter.vote(conflict, &voter, side, now));
                    assert_eq!(result.is_ok(), self.model.vote(newcomer, &voter, choice));
                    self.finish_timers();
                }
            }
            Step::Decide(on, choice) => {
                if let Some((newcomer, conflict, side)) = self.pick(on, choice) {
                    let foreseen = self.arbiter.foresee(conflict, &yilan(), now).unwrap();
                    let result = self.call(|arbiter| arbiter.decide(conflict, &yilan(), side, now));
                    result.unwrap();
                    let (_, standings) = foreseen.choices.iter().find(|it| it.0 == side).unwrap();
                    for (party, standing) in foreseen.sides.iter().zip(standings) {
                        let real = self.arbiter.standing(party.id());
                        let kind = |it: &Option<Standing>| it.as_ref().map(std::mem::discriminant);
                        assert_eq!(
                            kind(standing),
                            kind(&real),
                            "foresaw {standing:?}, not {real:?}"
                        );
                    }
                    self.model.decide(newcomer, choice);
                }
            }
            Step::Roster(size) => {
                let roster = ROSTER[..size].iter().map(|(n, trust)| (agent(n), *trust));
                let result = self.call(|arbiter| arbiter.set_roster(roster.clone()));
                result.unwrap();
                self.model.roster = roster.map(|(did, trust)| (did, trust as u32)).collect();
            }
            Step::Wait(millis) => {
                self.model.now += millis;
                self.model.tick();
            }
            Step::Withdraw(_) => {}
        }
    }

    fn finish_timers(&mut self) {
        let now = at(self.model.now);
        while self.arbiter.poll_timeout().is_some_and(|due| due <= now) {
            let fire = |arbiter: &mut Arbiter| {
                arbiter.handle_timeout(now);
                Ok(())
            };
            self.call(fire).unwrap();
        }
    }

    fn submit(&mut self, order: Order) {
        let (number, arrived) = (self.orders.len(), self.model.now);
        let id = InstructionId::new(&order.sender, &number.to_string());
        let (contender, now) = (order.contender(id, at(arrived)), at(arrived));
        self.orders.insert(id, order.clone());
        match self.call(|arbiter| arbiter.submit(contender.clone(), now)) {
            Ok(Ruling::Admitted { .. }) => self.start(id),
            Ok(Ruling::Pending { .. }) => assert!(self.waiting.insert(id)),
            lost => assert!(lost.is_ok()),
        }
        self.model.submit(Held {
            id,
            order,
            arrived,
            number,
        });
        self.seen
            .extend(self.model.joined.first().map(|_| "joined".into()));
    }

    /// A waiting newcomer, its conflict, and the name of the chosen side.
    fn pick(
        &self,
        on: Index,
        newcomer: bool,
    ) -> Option<(InstructionId, ConflictId, InstructionId)> {
        let waits = &self.model.waits;
        let wait = (!waits.is_empty()).then(|| on.get(waits))?;
        let id = wait.newcomer.id;
        let Some(Standing::Pending(conflict)) = self.arbiter.standing(id) else {
            panic!("{id} should be pending")
        };
        Some((id, conflict, if newcomer { id } else { wait.against[0] }))
    }

    /// Makes one call on the arbiter, on the follower's state, on a restored snapshot and on the
    /// stored rows.
    fn call<T: PartialEq + Debug>(
        &mut self,
        call: impl Fn(&mut Arbiter) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let observe = |arbiter: &mut Arbiter| {
            let result = call(arbiter);
            let events = Vec::from_iter(std::iter::from_fn(|| arbiter.poll_event()));
            (
                result,
                events,
                arbiter.take_changes(),
                arbiter.poll_timeout(),
            )
        };
        let before = (self.storage.is_some()).then(|| Vec::from_iter(self.arbiter.snapshot()));
        let original = observe(&mut self.arbiter);
        if let Some((storage, before)) = self.storage.as_ref().zip(before) {
            let mut restored = fresh();
            replay(&mut restored, before);
            let stored = arbiter_on(storage, "{}").with_journal();
            for mut replica in [restored, self.follower.clone(), stored] {
                assert_eq!(observe(&mut replica), original);
            }
            replay(&mut self.follower, original.2.clone());
            assert!(self.follower.snapshot().eq(self.arbiter.snapshot()));
        }
        let (result, events, changes, _) = original;
        assert!(result.is_ok() || (events.is_empty() && changes.is_empty()));
        events.into_iter().for_each(|event| self.hear(event));
        result
    }

    fn hear(&mut self, event: Event) {
        self.seen.insert(name(&event).into());
        match event {
            Event::Admitted { party, .. } => {
                assert_eq!(party.level(), self.orders[&party.id()].level);
                assert!(self.waiting.remove(&party.id()));
                self.start(party.id());
            }
            Event::Lost { party, .. } => assert!(self.waiting.remove(&party.id())),
            Event::Superseded { party, .. } | Event::Expired { party, .. } => {
                assert!(self.running.remove(&party.id()) || self.orders[&party.id()].on_hold);
            }
            Event::Contested { party, .. } => assert!(self.contested.insert(party.id())),
            Event::Uncontested { party, .. } => assert!(self.contested.remove(&party.id())),
            Event::Escalated(conflict) => {
                let (source, now) = (conflict.source(), at(self.model.now));
                let past = self
                    .interruptions
                    .iter()
                    .filter(|(s, _)| s.digest() == source.digest());
                let ages = Vec::from_iter(past.map(|(_, time)| now.since(*time).as_secs()));
                assert!(ages.iter().all(|age| *age >= 300));
                assert!(ages.iter().filter(|age| **age < 86_400).count() < 3);
                self.interruptions.push((source.clone(), now));
            }
            Event::Queued(conflict) => {
                if let Stage::Queued { reason, .. } = conflict.stage() {
                    self.seen.insert(format!("{reason:?}"));
                }
            }
            Event::DesignFlaw(flaw) => assert!(self.flaws.insert(flaw.source().clone())),
            Event::Logged(log) => {
                assert!(self.logged.insert(log.conflict().id()));
                let json = serde_json::to_string(&log).unwrap();
                assert_eq!(serde_json::from_str::<ConflictLog>(&json).unwrap(), *log);
                let steps = log.conflict().steps().iter();
                let decisive = steps.filter(|step| step.favours().is_some());
                self.seen
                    .extend(decisive.map(|step| format!("{:?}", step.rule())));
            }
            _ => {}
        }
    }

    fn start(&mut self, id: InstructionId) {
        if self.orders[&id].on_hold {
            let is_live = self.arbiter.standing(id).is_some();
            self.seen
                .insert(if is_live { "chosen" } else { "aside" }.into());
            if !is_live {
                return;
            }
        }
        for other in &self.running {
            assert!(!opposed(&self.orders[&id], &self.orders[other]));
        }
        assert!(self.running.insert(id));
    }

    fn check(&self) {
        let (arbiter, model) = (&self.arbiter, &self.model);
        let live = BTreeSet::from_iter(arbiter.live().map(|party| party.id()));
        assert_eq!(live, model.live.iter().map(|held| held.id).collect());
        assert_eq!(live, self.running);
        for party in arbiter.live() {
            let (id, order) = (party.id(), &self.orders[&party.id()]);
            assert_eq!((party.level(), party.hops()), (order.level, order.hops));
            let contested = model.waits.iter().any(|wait| wait.against.contains(&id));
            assert_eq!(arbiter.standing(id) == Some(Standing::Contested), contested);
            assert_eq!(self.contested.contains(&id), contested);
        }
        let open = BTreeMap::from_iter(arbiter.conflicts().map(|conflict| {
            let against = arbiter.involved(conflict.id()).skip(1).map(|p| p.id());
            let stage = serde_json::to_value(conflict.stage()).unwrap()["name"].take();
            (
                conflict.newcomer().id(),
                (stage, BTreeSet::from_iter(against)),
            )
        }));
        let expected = BTreeMap::from_iter(model.waits.iter().map(|wait| {
            let against = wait.against.iter().copied().collect();
            (wait.newcomer.id, (wait.stage.into(), against))
        }));
        assert_eq!(open, expected);
        let joined = model.joined.iter().map(|(held, _)| &held.id);
        assert!(
            BTreeSet::from_iter(open.keys().chain(joined))
                .into_iter()
                .eq(&self.waiting)
        );
        assert_eq!(self.interruptions.len(), model.escalations.len());
        assert!(arbiter.poll_timeout().is_none_or(|due| due > at(model.now)));
    }
}

fn fresh() -> Arbiter {
    Arbiter::new(agent("exec"), Policy::default()).with_journal()
}

fn replay(arbiter: &mut Arbiter, changes: impl IntoIterator<Item = Change>) {
    for change in changes {
        let json = serde_json::to_string(&change).unwrap();
        arbiter.apply(serde_json::from_str(&json).unwrap());
    }
}
