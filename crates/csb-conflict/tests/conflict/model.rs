//! The default policy written the slow, obvious way: flat lists, full scans, nothing forgotten.

use std::collections::{BTreeMap, BTreeSet};

use csb_envelope::{Did, InstructionId, Level};

use crate::scene::{DAY, MINUTE, Order, SECOND};

#[derive(Clone, Debug)]
pub(crate) struct Held {
    pub(crate) id: InstructionId,
    pub(crate) order: Order,
    pub(crate) arrived: u64,
    pub(crate) number: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Wait {
    pub(crate) newcomer: Held,
    pub(crate) against: Vec<InstructionId>,
    pub(crate) stage: &'static str,
    /// Tells it from a later wait of the same newcomer.
    serial: usize,
    /// The rounds in which it is looked at again, one for each ending of an incumbent.
    rounds: BTreeSet<u64>,
    due: u64,
    source: Source,
    /// Each voter's weight, and whether it chose the newcomer.
    voters: BTreeMap<Did, (u32, Option<bool>)>,
}

type Source = (String, BTreeSet<Did>);

#[derive(Default)]
pub(crate) struct Model {
    pub(crate) now: u64,
    pub(crate) roster: Vec<(Did, u32)>,
    pub(crate) live: Vec<Held>,
    pub(crate) waits: Vec<Wait>,
    pub(crate) escalations: Vec<(Source, Did, u64)>,
    decisions: Vec<(Source, Order, u64)>,
    /// Each repeat, with the serial of the wait that it joined.
    pub(crate) joined: Vec<(Held, usize)>,
    /// Each winner, what it prevailed over as shown and as widened, and whether the Origin said so.
    awards: Vec<(InstructionId, [Order; 2], bool)>,
    waits_opened: usize,
    /// What ends in one round frees its waiters in the next.
    round: u64,
    /// By the serial of a wait that has closed: the round of those who joined it.
    closed: BTreeMap<usize, u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Bout {
    Win,
    Loss,
    Tie,
    High,
}

impl Model {
    pub(crate) fn submit(&mut self, held: Held) {
        self.tick();
        self.rule(held);
        self.tick();
    }

    pub(crate) fn withdraw(&mut self, id: InstructionId) {
        self.live.retain(|held| held.id != id);
        self.waits.retain(|wait| wait.newcomer.id != id);
        self.joined.retain(|(held, _)| held.id != id);
        self.tick();
    }

    pub(crate) fn set_hold(&mut self, id: InstructionId, on_hold: bool) {
        let waiting = self.waits.iter_mut().map(|wait| &mut wait.newcomer);
        let joined = self.joined.iter_mut().map(|(held, _)| held);
        for held in waiting.chain(joined).filter(|held| held.id == id) {
            held.order.on_hold = on_hold;
        }
    }

    /// Whether the ballot counted.
    pub(crate) fn vote(&mut self, id: InstructionId, voter: &Did, for_newcomer: bool) -> bool {
        let wait = self.waits.iter_mut().find(|wait| wait.newcomer.id == id);
        let wait = wait.unwrap();
        match wait.voters.get_mut(voter) {
            Some((_, ballot @ None)) if wait.stage == "voting" => *ballot = Some(for_newcomer),
            _ => return false,
        }
        let (yes, no, uncast, quorate) = count(wait);
        if uncast == 0 || (quorate && yes.abs_diff(no) > uncast) {
            let wait = self.take(id);
            self.close_vote(wait);
        }
        self.tick();
        true
    }

    pub(crate) fn decide(&mut self, id: InstructionId, for_newcomer: bool) {
        let wait = self.take(id);
        let mut incumbents = self.incumbents(&wait);
        incumbents.sort_by_key(|held| held.id);
        for incumbent in incumbents {
            let pair = source([&wait.newcomer, &incumbent]);
            let winner = if for_newcomer {
                &wait.newcomer
            } else {
                &incumbent
            };
            self.decisions.push((pair, winner.order.clone(), self.now));
        }
        self.award(wait, for_newcomer, true);
        self.tick();
    }

    pub(crate) fn tick(&mut self) {
        let now = self.now;
        self.live.retain(|h| now < h.arrived + h.order.lasts);
        self.joined.retain(|(h, _)| now < h.arrived + h.order.lasts);
        let end = |wait: &Wait| wait.newcomer.arrived + wait.newcomer.order.lasts;
        loop {
            let live = Vec::from_iter(self.live.iter().map(|held| held.id));
            for wait in &mut self.waits {
                if wait.against.iter().any(|id| !live.contains(id)) {
                    wait.rounds.insert(self.round + 1);
                }
                wait.against.retain(|id| live.contains(id));
            }
            for (_, serial) in &self.joined {
                if self.waits.iter().all(|wait| wait.serial != *serial) {
                    self.closed.entry(*serial).or_insert(self.round + 1);
                }
            }
            let freed = (self.waits.iter()).filter_map(|w| Some((*w.rounds.first()?, &w.newcomer)));
            let released = (self.joined.iter())
                .filter_map(|(held, serial)| Some((*self.closed.get(serial)?, held)));
            let turn = freed
                .chain(released)
                .min_by_key(|(round, held)| (*round, held.number));
            if let Some((round, held)) = turn.map(|(round, held)| (round, held.clone())) {
                self.round = round;
                let wait = self.waits.iter_mut().find(|w| w.newcomer.id == held.id);
                if let Some(wait) = wait.filter(|wait| !wait.against.is_empty()) {
                    wait.rounds.remove(&round);
                    continue;
                }
                self.waits.retain(|wait| wait.newcomer.id != held.id);
                self.joined.retain(|(other, _)| other.id != held.id);
                if now < held.arrived + held.order.lasts {
                    self.rule(held);
                }
                continue;
            }
            let due_at = |wait: &Wait| wait.due.min(end(wait));
            let due = self.waits.iter().filter(|wait| due_at(wait) <= now);
            let next = due.min_by_key(|wait| (due_at(wait), wait.newcomer.number));
            let Some(id) = next.map(|wait| wait.newcomer.id) else {
                return;
            };
            let wait = self.take(id);
            match wait.stage {
                _ if end(&wait) <= now => {}
                "voting" => self.close_vote(wait),
                "queued" => self.reconsider(wait),
                _ => self.keep(wait, "overdue", u64::MAX),
            }
        }
    }

    fn rule(&mut self, newcomer: Held) {
        let bouts = self.bouts(&newcomer);
        if bouts.iter().any(|(_, bout)| *bout == Bout::Loss) {
            return;
        }
        let is_its_question = |wait: &&Wait| {
            agree(&wait.newcomer.order, &newcomer.order)
                && self.now < wait.newcomer.arrived + wait.newcomer.order.lasts
                && bouts
                    .iter()
                    .any(|(held, bout)| *bout != Bout::Win && wait.against.contains(&held.id))
        };
        let question = self.waits.iter().filter(is_its_question);
        if let Some(question) = question.min_by_key(|wait| wait.newcomer.number)
            && !is_own(&newcomer.order)
            && !self.has_won(newcomer.id, false)
        {
            let earlier = newcomer.arrived.saturating_sub(question.newcomer.arrived);
            let mut repeat = newcomer;
            repeat.arrived -= earlier;
            repeat.order.lasts += earlier;
            return self.joined.push((repeat, question.serial));
        }
        self.waits_opened += 1;
        let open = bouts.iter().filter(|(_, bout)| *bout != Bout::Win);
        let open = Vec::from_iter(open.map(|(held, _)| held));
        if open.is_empty() {
            let is_chosen = self.has_won(newcomer.id, false)
                && (bouts.iter()).all(|(held, _)| {
                    self.force(&newcomer, held, is_high(&newcomer.order, &held.order)) > 0
                });
            if newcomer.order.on_hold && !is_chosen {
                return;
            }
            self.live.retain(|h| !opposed(&h.order, &newcomer.order));
            return self.live.push(newcomer);
        }
        let wait = Wait {
            source: source(open.iter().copied().chain([&newcomer])),
            against: open.iter().map(|held| held.id).collect(),
            newcomer,
            stage: "",
            serial: self.waits_opened,
            rounds: BTreeSet::new(),
            due: 0,
            voters: BTreeMap::new(),
        };
        let voters = self
            .roster
            .iter()
            .filter(|(did, _)| !wait.source.1.contains(did));
        let voters = BTreeMap::from_iter(voters.map(|(did, w)| (did.clone(), (*w, None))));
        let high = bouts.iter().any(|(_, bout)| *bout == Bout::High);
        if !high && voters.values().filter(|(weight, _)| *weight > 0).count() >= 3 {
            self.keep(Wait { voters, ..wait }, "voting", self.now + 30 * SECOND);
        } else {
            self.escalate(wait);
        }
    }

    fn bouts(&self, newcomer: &Held) -> Vec<(Held, Bout)> {
        let rivals = self.live.iter();
        let rivals = rivals.filter(|held| opposed(&held.order, &newcomer.order));
        rivals
            .map(|held| (held.clone(), self.bout(newcomer, held)))
            .collect()
    }

    /// 3 for a decision on that very resource, 2 for any other, and 1 for a vote.
    fn force(&self, winner: &Held, loser: &Held, is_high: bool) -> u8 {
        let loser = &loser.order;
        let awards = self.awards.iter().filter(|(id, ..)| *id == winner.id);
        let forces = awards.map(|(_, [shown, widened], origin)| match () {
            () if is_own(loser) => 0,
            () if *origin && is_same(loser, shown) => 3,
            () if is_part_of(loser, widened) && !is_high => 1 + u8::from(*origin),
            () => 0,
        });
        forces.max().unwrap_or(0)
    }

    fn bout(&self, newcomer: &Held, incumbent: &Held) -> Bout {
        let (n, i) = (&newcomer.order, &incumbent.order);
        let force = |winner, loser| self.force(winner, loser, is_high(n, i));
        let bout = match (force(newcomer, incumbent), force(incumbent, newcomer)) {
            (3, _) => return Bout::Win,
            (0, 0) => self.weigh(newcomer, incumbent),
            (own, other) if own < other => return Bout::Loss,
            _ => Bout::Win,
        };
        let is_within = below(place(i), place(n));
        let is_part = place(i) != place(n) || i.resource.contains('?') && !n.resource.contains('?');
        let is_leaf = is_within && is_part && !is_own(i) && n.hops <= i.hops;
        let reaches =
            n.resource == i.resource || (is_within && covers(n, i) && !n.resource.contains('?'));
        match bout {
            Bout::Loss if is_leaf => Bout::High,
            Bout::Loss => bout,
            _ if is_own(n) || (reaches && !self.has_won(incumbent.id, true)) => bout,
            _ => Bout::High,
        }
    }

    fn has_won(&self, id: InstructionId, only_by_origin: bool) -> bool {
        let mut awards = self.awards.iter();
        awards.any(|(winner, _, origin)| *winner == id && (*origin || !only_by_origin))
    }

    fn weigh(&self, newcomer: &Held, incumbent: &Held) -> Bout {
        let (n, i) = (&newcomer.order, &incumbent.order);
        let by = |wins| if wins { Bout::Win } else { Bout::Loss };
        if is_own(n) != is_own(i) {
            return by(is_own(n));
        }
        if n.hops > i.hops {
            return Bout::Loss;
        }
        if is_high(n, i) {
            return Bout::High;
        }
        if rank(n) != rank(i) {
            return by(rank(n) < rank(i));
        }
        if n.level != i.level {
            return by(n.level > i.level);
        }
        let is_later = newcomer.number > incumbent.number;
        let is_apart = match is_later {
            true => newcomer.arrived > incumbent.arrived + 5 * SECOND,
            false => incumbent.arrived > newcomer.arrived + 5 * SECOND,
        };
        let is_contested = self
            .waits
            .iter()
            .any(|wait| wait.against.contains(&incumbent.id));
        let is_shielded = (is_contested || self.has_won(incumbent.id, false)) && !is_own(n);
        if n.sender == i.sender || (is_apart && !(is_later && is_shielded)) {
            return by(is_later);
        }
        if wild(n) != wild(i) {
            return by(wild(i));
        }
        let shared = n.scopes.iter().filter(|s| i.scopes.contains(s)).count();
        if is_apart || shared * 10 < (n.scopes.len() + i.scopes.len() - shared) * 7 {
            return Bout::Tie;
        }
        let pair = source([newcomer, incumbent]);
        if let Some((_, chosen, time)) = self.decisions.iter().rfind(|(s, ..)| *s == pair)
            && self.now < time + 30 * MINUTE
            && (is_same(chosen, n) || is_same(chosen, i))
        {
            return by(is_same(chosen, n));
        }
        let rivals = self.live.iter().filter(|held| opposed(&held.order, n));
        let (_, agents) = source(rivals.chain([newcomer]));
        if agents.len() >= 3 {
            Bout::Loss
        } else {
            Bout::Tie
        }
    }

    fn close_vote(&mut self, wait: Wait) {
        let is_upheld = wait.against.iter().any(|id| self.has_won(*id, true));
        match count(&wait) {
            (yes, no, _, true) if yes > no && !is_upheld => self.award(wait, true, false),
            (yes, no, _, true) if yes < no => self.award(wait, false, false),
            _ => self.reconsider(wait),
        }
    }

    fn award(&mut self, wait: Wait, for_newcomer: bool, by_origin: bool) {
        let plain = |held: &Held| {
            folded(&held.order)
                .lasts(0)
                .with(|o| (o.private, o.on_hold) = (false, false))
        };
        // The loser's wish, for the whole of the winner's resource.
        let lost = |loser: &Held, winner: &Held| {
            let (widest, _) = source([loser, winner]);
            let widest = if word(&loser.order) == "set" {
                loser.order.resource.clone()
            } else {
                widest
            };
            [loser.order.clone(), loser.order.clone().on(widest)]
        };
        let joined = self.joined.iter().filter(|(held, serial)| {
            *serial == wait.serial && plain(held) == plain(&wait.newcomer)
        });
        // A decision for the incumbents names the first.
        let named = self.live.iter().find(|held| held.id == wait.against[0]);
        let named = named.filter(|_| by_origin && !for_newcomer).map(plain);
        for newcomer in joined.map(|(held, _)| held).chain([&wait.newcomer]) {
            for incumbent in self.incumbents(&wait) {
                if named.as_ref().is_some_and(|it| *it != plain(&incumbent)) {
                    continue;
                }
                self.awards.push(match for_newcomer {
                    true => (newcomer.id, lost(&incumbent, newcomer), by_origin),
                    false => (incumbent.id, lost(newcomer, &incumbent), by_origin),
                });
            }
        }
        if !for_newcomer {
            return;
        }
        let beaten = Vec::from_iter(self.incumbents(&wait).iter().map(plain));
        let stays = |held: &&Held| {
            !beaten.contains(&plain(held)) || (!by_origin && self.has_won(held.id, true))
        };
        self.live = self.live.iter().filter(stays).cloned().collect();
        self.rule(wait.newcomer);
    }

    fn reconsider(&mut self, wait: Wait) {
        // Its incumbents are still contested while the rules look again.
        self.waits.push(wait.clone());
        let bouts = self.bouts(&wait.newcomer);
        self.waits.pop();
        if bouts.iter().any(|b| b.1 == Bout::Loss) || bouts.iter().all(|b| b.1 == Bout::Win) {
            self.rule(wait.newcomer);
        } else {
            self.escalate(wait);
        }
    }

    fn escalate(&mut self, wait: Wait) {
        let (now, sender) = (self.now, wait.newcomer.order.sender.clone());
        let past = self.escalations.iter();
        let related = past
            .clone()
            .filter(|(s, who, _)| *s == wait.source || *who == sender);
        let cooled = related.map(|(.., time)| time + 5 * MINUTE).max();
        let today = Vec::from_iter(past.filter(|(s, _, t)| *s == wait.source && now < t + DAY));
        if let Some(until) = cooled.filter(|until| now < *until) {
            self.keep(wait, "queued", until);
        } else if today.len() >= 3 {
            self.keep(wait, "queued", today[0].2 + DAY);
        } else {
            self.escalations.push((wait.source.clone(), sender, now));
            self.keep(wait, "escalated", now + MINUTE);
        }
    }

    fn incumbents(&self, wait: &Wait) -> Vec<Held> {
        let live = self.live.iter();
        live.filter(|held| wait.against.contains(&held.id))
            .cloned()
            .collect()
    }

    fn keep(&mut self, wait: Wait, stage: &'static str, due: u64) {
        self.waits.push(Wait { stage, due, ..wait });
    }

    fn take(&mut self, id: InstructionId) -> Wait {
        let index = self.waits.iter().position(|wait| wait.newcomer.id == id);
        self.waits.remove(index.unwrap())
    }
}

pub(crate) fn opposed(one: &Order, other: &Order) -> bool {
    let (here, there) = (place(one), place(other));
    let contrary = match (word(one), word(other)) {
        ("continue" | "start", "stop") | ("stop", "continue" | "start") => {
            below(here, there) || below(there, here)
        }
        ("set", "set") => one.value != other.value && one.resource == other.resource,
        _ => false,
    };
    contrary && one.level.min(other.level) > Level::Inform
}

fn rank(order: &Order) -> (u8, u8) {
    (order.hops, order.grants)
}

fn is_own(order: &Order) -> bool {
    rank(order) == (0, 0)
}

fn wild(order: &Order) -> bool {
    order.scopes.contains(&"*")
}

fn covers(a: &Order, b: &Order) -> bool {
    wild(a) || b.scopes.iter().all(|s| a.scopes.contains(s))
}

fn is_high(n: &Order, i: &Order) -> bool {
    (n.origin != i.origin && n.hops == i.hops)
        || (n.level == Level::Override && i.level == Level::Override)
        || (!covers(n, i) && !covers(i, n))
        || (i.irreversible && rank(n) >= rank(i))
}

fn agree(one: &Order, other: &Order) -> bool {
    is_part_of(one, other) && is_part_of(other, one)
}

fn is_same(one: &Order, other: &Order) -> bool {
    agree(one, other) && one.resource.contains('?') == other.resource.contains('?')
}

fn is_part_of(part: &Order, whole: &Order) -> bool {
    let is_within = match word(part) {
        "set" => part.resource == whole.resource,
        _ => below(place(part), place(whole)),
    };
    (word(part), &part.value) == (word(whole), &whole.value) && is_within
}

fn below(path: &str, prefix: &str) -> bool {
    let rest = path.strip_prefix(prefix);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn word(order: &Order) -> &str {
    match &*order.action {
        "停止" => "stop",
        "设置" => "set",
        "Continue" => "continue",
        other => other,
    }
}

fn place(order: &Order) -> &str {
    match &*order.resource {
        "JOB" | "job?x" => "job",
        other => other,
    }
}

fn folded(order: &Order) -> Order {
    let resource = order.resource.to_lowercase();
    (order.clone().on(resource)).with(|it| it.action = word(order).into())
}

fn source<'a>(parties: impl IntoIterator<Item = &'a Held>) -> Source {
    let orders = Vec::from_iter(parties.into_iter().map(|held| &held.order));
    let agents = orders.iter().map(|order| order.sender.clone());
    let resources = orders.iter().map(|order| place(order).to_owned());
    (resources.min_by_key(String::len).unwrap(), agents.collect())
}

/// The weight for, against and not cast, and whether there is a quorum.
fn count(wait: &Wait) -> (u32, u32, u32, bool) {
    let voters = wait.voters.values();
    let [yes, no, uncast] = [Some(true), Some(false), None].map(|side| {
        voters
            .clone()
            .filter(|v| v.1 == side)
            .map(|v| v.0)
            .sum::<u32>()
    });
    let ballots = voters.filter(|v| v.0 > 0 && v.1.is_some()).count();
    let quorate = ballots >= 3 && (yes + no) * 10 >= (yes + no + uncast) * 6;
    (yes, no, uncast, quorate)
}
