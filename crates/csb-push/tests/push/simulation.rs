//! Days of traffic with outages, lost acks, crashes and restarts, from a seed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use csb_envelope::{DelegationRef, Did, Language, Timestamp};
use csb_push::{
    Change, ChannelTerms, Delivery, Draft, Event, Failure, NoticeId, Outbox, Policy, Priority,
    Receipt, Routes,
};
use csb_table::{MemoryStorage, Tables};
use fastrand::Rng;

use crate::fixture::*;

const RECIPIENTS: usize = 12;
const CHAT_RATE: usize = 20;

#[test]
fn ten_thousand_notices_are_all_accounted_for() {
    let world = World::run(2026, 10_000, false);
    println!("{:#?}", world.tally);
    // The run is worth something only if each hazard and each rule came up.
    for what in [
        "restart",
        "lost ack",
        "crashed send",
        "parked",
        "stalled",
        "expired",
        "evicted",
        "queue_full",
        "cancelled",
    ] {
        assert!(world.tally.contains_key(what), "no {what}");
    }
}

#[test]
fn replicas_snapshots_and_stored_tables_behave_as_the_original_at_every_step() {
    for seed in 0..2 {
        assert!(World::run(seed, 80, true).tally["delivered"] > 0);
    }
}

enum Step {
    Raise(usize),
    Report(Delivery, Result<Receipt, Failure>),
    Poll(usize),
    Revoke(DelegationRef),
    Restart,
}

struct World {
    rng: Rng,
    now: Timestamp,
    agenda: BTreeMap<(Timestamp, u64), Step>,
    routes: Routes,
    outbox: Outbox,
    /// The last snapshot and every change since, as JSON.
    disk: Vec<String>,
    replica: Option<Outbox>,
    /// The rows of a twin that is opened anew for each step.
    stored: Tables,
    raised: BTreeMap<NoticeId, Priority>,
    /// What recipients really saw, whatever the outbox believes.
    arrived: BTreeSet<NoticeId>,
    ended: BTreeSet<NoticeId>,
    under_way: BTreeMap<NoticeId, Timestamp>,
    chat_arrivals: Vec<Timestamp>,
    tally: BTreeMap<String, usize>,
}

fn recipient(number: usize) -> Did {
    agent(&format!("r{number}"))
}

fn restore(lines: &[String]) -> Outbox {
    let mut outbox = Outbox::default().with_journal();
    for line in lines {
        outbox.apply(serde_json::from_str(line).unwrap());
    }
    assert_eq!((outbox.poll_event(), outbox.take_changes()), (None, vec![]));
    outbox
}

fn lines(changes: impl IntoIterator<Item = Change>) -> Vec<String> {
    changes
        .into_iter()
        .map(|change| serde_json::to_string(&change).unwrap())
        .collect()
}

impl World {
    fn run(seed: u64, notices: usize, mirrored: bool) -> Self {
        let mut world = Self::new(seed, mirrored);
        // Half come in bursts, which overflow the queues and the chat's rate.
        for number in 0..notices {
            let burst = u32::try_from(number / 2500).unwrap();
            let at = if number % 2 == 0 {
                world.within(72 * HOUR)
            } else {
                world.within(MINUTE) + burst * 17 * HOUR
            };
            world.plan(at, Step::Raise(number));
        }
        for _ in 0..40 {
            let at = world.within(96 * HOUR);
            world.plan(at, Step::Restart);
        }
        for number in 0..RECIPIENTS {
            world.plan(T0, Step::Poll(number));
        }
        while world.step() {}

        assert_eq!(world.raised.len(), notices);
        assert!(world.raised.keys().eq(&world.ended));
        for (id, priority) in &world.raised {
            assert!(*priority != Priority::High || world.arrived.contains(id));
        }
        world.chat_arrivals.sort();
        for run in world.chat_arrivals.windows(CHAT_RATE + 1) {
            assert!(run[CHAT_RATE].since(run[0]) >= MINUTE);
        }
        assert_eq!(world.outbox.undelivered().count(), 0);
        assert!(world.outbox.snapshot().count() < 30, "rows leak");
        world
    }

    fn new(seed: u64, mirrored: bool) -> Self {
        let mut routes = Routes::new();
        for number in 0..RECIPIENTS {
            let chat = ChannelTerms::real_time()
                .with_batch_size(50)
                .with_message_limit(2048)
                .with_rate(CHAT_RATE, MINUTE);
            let mail = ChannelTerms::batch()
                .with_batch_size(200)
                .with_daily_digest();
            // Each subset of the three occurs, the empty one too.
            for (bit, name, terms) in [
                (1, "chat".into(), chat),
                (2, format!("hook{number}"), ChannelTerms::batch()),
                (4, "mail".into(), mail),
            ] {
                if number & bit != 0 {
                    routes.add(&recipient(number), &name, terms);
                }
            }
        }
        Self {
            rng: Rng::with_seed(seed),
            now: T0,
            agenda: BTreeMap::new(),
            routes,
            outbox: restore(&[]),
            disk: Vec::new(),
            replica: mirrored.then(Outbox::default),
            stored: Tables::stored(Arc::new(MemoryStorage::default())),
            raised: BTreeMap::new(),
            arrived: BTreeSet::new(),
            ended: BTreeSet::new(),
            under_way: BTreeMap::new(),
            chat_arrivals: Vec::new(),
            tally: BTreeMap::new(),
        }
    }

    fn step(&mut self) -> bool {
        let planned = self.agenda.keys().next().map(|(at, _)| *at);
        let own = [
            self.outbox.poll_timeout(),
            self.outbox.next_claim(&self.routes),
        ];
        let own = own.into_iter().flatten().min();
        let Some(next) = planned.into_iter().chain(own).min() else {
            return false;
        };
        self.now = self.now.max(next);
        if planned == Some(next) {
            let (_, step) = self.agenda.pop_first().unwrap();
            self.perform(step);
        } else {
            let routes = self.routes.clone();
            for delivery in self.transact(|outbox, now| outbox.claim(&routes, now)) {
                self.send(delivery);
            }
        }
        true
    }

    fn perform(&mut self, step: Step) {
        match step {
            Step::Raise(number) => self.raise(number),
            Step::Report(delivery, outcome) => {
                for notice in delivery.notices() {
                    self.under_way.remove(&notice.id());
                }
                self.transact(|outbox, now| outbox.report(&delivery, &outcome, now));
            }
            Step::Revoke(grant) => self.transact(|outbox, _| outbox.cancel_reminders(&grant)),
            Step::Poll(number) => self.poll(number),
            Step::Restart => {
                self.count("restart");
                self.agenda
                    .retain(|_, step| !matches!(step, Step::Report(..)));
                self.outbox = restore(&self.disk);
                if self.rng.bool() {
                    self.disk = lines(self.outbox.snapshot());
                }
            }
        }
    }

    fn raise(&mut self, number: usize) {
        let to = recipient(self.rng.usize(..RECIPIENTS));
        let priority = [Priority::High, Priority::Medium, Priority::Low][self.rng.usize(..3)];
        let notice = if self.rng.u8(..20) == 0 {
            let grant = DelegationRef::new(ann(), &number.to_string());
            let draft =
                Draft::expiry_reminder(&grant, self.now, self.now + 30 * HOUR, &Policy::default());
            let at = self.within(20 * HOUR);
            self.plan(at, Step::Revoke(grant));
            draft.unwrap().to(&to, Language::Chinese)
        } else {
            let padding = "若".repeat(if self.rng.u8(..100) == 0 { 1500 } else { 0 });
            notice(&to, priority, format!("{number}{padding}"))
        };
        self.raised.insert(notice.id(), notice.priority());
        self.count(&format!("raised {}", notice.priority()));
        assert!(self.transact(|outbox, now| outbox.raise(notice.clone(), now)));
        let held = || self.outbox.poll(&to);
        assert!(
            !number.is_multiple_of(10)
                || held().count() <= 200
                || held().all(|held| held.expires_at().is_none())
        );
    }

    fn poll(&mut self, number: usize) {
        let to = recipient(number);
        let ids: Vec<_> = self
            .outbox
            .poll(&to)
            .map(|held| held.notice().id())
            .collect();
        for id in ids {
            self.arrived.insert(id);
            match self.rng.u8(..10) {
                0 => self.count("lost ack"),
                _ => assert!(self.transact(|outbox, _| outbox.ack(id, &to))),
            }
        }
        if self.now < T0 + 120 * HOUR || self.outbox.poll(&to).next().is_some() {
            let at = self.within(48 * HOUR);
            self.plan(at, Step::Poll(number));
        }
    }

    fn send(&mut self, delivery: Delivery) {
        for notice in delivery.notices() {
            let other = self
                .under_way
                .insert(notice.id(), self.now + Policy::default().lease);
            assert!(other.is_none_or(|until| until <= self.now), "claimed twice");
        }
        let done = self.within(3 * SECOND);
        if delivery.channel() == "chat" {
            for message in delivery.messages() {
                assert!(message.len() <= 2048);
                let arrival = self.within(done.since(self.now));
                self.chat_arrivals.push(arrival);
            }
        }
        // Each channel is out for a quarter of all hours.
        let salt: u64 = delivery.channel().bytes().map(u64::from).sum();
        let out = Rng::with_seed(self.now.as_secs() / 3600 * 10_000 + salt).u8(..4) == 0;
        let dice = self.rng.u8(..100);
        if !out && dice >= 4 {
            self.arrived
                .extend(delivery.notices().iter().map(|notice| notice.id()));
        }
        let outcome = match dice {
            _ if out => Err(Failure::retryable("outage")),
            0 => Err(Failure::permanent("refused")),
            1..4 => Err(Failure::retryable("busy").with_retry_after(10 * SECOND)),
            4..6 => return self.count("crashed send"),
            6..16 => {
                self.count("lost ack");
                Err(Failure::retryable("no reply in time"))
            }
            _ if delivery.channel() == "mail" => Ok(Receipt::Relayed),
            _ => Ok(Receipt::Acknowledged),
        };
        self.plan(done, Step::Report(delivery, outcome));
    }

    fn transact<T: PartialEq + std::fmt::Debug>(
        &mut self,
        change: impl Fn(&mut Outbox, Timestamp) -> T,
    ) -> T {
        let twins = self.replica.as_ref().map(|replica| {
            [
                replica.clone().with_journal(),
                restore(&lines(self.outbox.snapshot())),
                Outbox::in_tables(Policy::default(), &self.stored).with_journal(),
            ]
        });
        let result = change(&mut self.outbox, self.now);
        let (changes, emitted) = (self.outbox.take_changes(), events(&mut self.outbox));
        for mut twin in twins.into_iter().flatten() {
            assert_eq!(change(&mut twin, self.now), result);
            assert_eq!(
                (&twin.take_changes(), &events(&mut twin)),
                (&changes, &emitted)
            );
            assert_eq!(twin.poll_timeout(), self.outbox.poll_timeout());
            assert_eq!(
                twin.next_claim(&self.routes),
                self.outbox.next_claim(&self.routes)
            );
        }
        for line in lines(changes) {
            if let Some(replica) = &mut self.replica {
                replica.apply(serde_json::from_str(&line).unwrap());
            }
            self.disk.push(line);
        }
        for event in emitted {
            match event {
                Event::Delivered { notice, .. } => {
                    assert!(self.arrived.contains(&notice.id()) && self.ended.insert(notice.id()));
                    self.count("delivered");
                }
                Event::Dropped { notice, rule, .. } => {
                    assert!(notice.priority() != Priority::High && self.ended.insert(notice.id()));
                    self.count(&rule.to_string());
                }
                Event::Stalled { .. } => self.count("stalled"),
                _ => self.count("parked"),
            }
        }
        result
    }

    fn within(&mut self, span: Duration) -> Timestamp {
        self.now + Duration::from_millis(self.rng.u64(0..=span.as_millis().try_into().unwrap()))
    }

    fn plan(&mut self, at: Timestamp, step: Step) {
        self.agenda.insert((at, self.rng.u64(..)), step);
    }

    fn count(&mut self, what: &str) {
        *self.tally.entry(what.into()).or_default() += 1;
    }
}
