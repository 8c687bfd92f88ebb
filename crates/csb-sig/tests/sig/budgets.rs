//! Counters against a naive list of charges, and amounts.

use std::time::Duration;

use csb_envelope::{Code, Timestamp};
use csb_sig::rules::{Amount, Budgets, Charge, SpentAt};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::cast::*;

const ONE: u128 = 1_000_000_000;
const MINUTE: Duration = Duration::from_secs(60);
const NAMES: [&str; 2] = ["a", "b"];

fn amount(billionths: u128) -> Amount {
    let text = format!("{}.{:09}", billionths / ONE, billionths % ONE);
    text.parse().unwrap()
}

fn charge(name: &str, taken: u128, total: u128, per: Option<Duration>) -> Charge {
    let (taken, total, per) = (amount(taken), amount(total), per.map(|it| it.as_secs()));
    let charge =
        json!({"source": "executor", "budget": name, "amount": taken, "total": total, "per": per});
    serde_json::from_value(charge).unwrap()
}

/// A charge on a budget of 1,000 in every `window`.
fn of(whole: u128, window: Duration) -> [Charge; 1] {
    [charge("a", whole * ONE, 1000 * ONE, Some(window))]
}

fn spent(budgets: &Budgets, window: Duration, now: Timestamp) -> String {
    let [it] = of(0, window);
    let balance = budgets.balance(it.source(), it.budget(), it.limit(), now);
    balance.spent().to_string()
}

fn prune_all(budgets: &mut Budgets, now: Timestamp) {
    while budgets.next_prune().is_some_and(|at| at <= now) {
        budgets.prune(now);
    }
}

#[derive(Clone, Debug)]
enum Step {
    /// Asks so many units of each counter, to spend or to hold.
    Ask([Option<u128>; 2], bool),
    Admit(Index),
    GiveBack(Index),
    Wait(Duration),
    /// Goes to a millisecond before, to or after the moment when a charge leaves its window.
    Edge(Index, u32),
    Back(Duration),
    Renew(usize, Option<Duration>),
    Prune,
    Rewind,
}

fn window() -> impl Strategy<Value = Option<Duration>> {
    select(vec![None, Some(10 * MINUTE), Some(HOUR), Some(3 * HOUR)])
}

fn step(is_steady: bool) -> impl Strategy<Value = Step> {
    let units = || prop::option::weighted(0.8, 0..4_u128);
    let span = || select(vec![MS, SECOND, 2 * MINUTE, 9 * MINUTE, HOUR, 5 * HOUR]);
    let back = move |span| {
        if is_steady {
            Step::Prune
        } else {
            Step::Back(span)
        }
    };
    prop_oneof![
        10 => ([units(), units()], prop::bool::weighted(0.25)).prop_map(|(units, holds)| Step::Ask(units, holds)),
        2 => any::<Index>().prop_map(Step::Admit),
        3 => any::<Index>().prop_map(Step::GiveBack),
        5 => span().prop_map(Step::Wait),
        2 => (any::<Index>(), 0..3_u32).prop_map(|(which, side)| Step::Edge(which, side)),
        3 => span().prop_map(back),
        1 => (0..2_usize, window()).prop_map(|(name, per)| Step::Renew(name, per)),
        2 => Just(Step::Prune),
        2 => Just(Step::Rewind),
    ]
}

struct Entry {
    charges: Vec<Charge>,
    units: [Option<u128>; 2],
    /// `None` while it is held. Otherwise its date on each counter.
    spent: Option<([Timestamp; 2], SpentAt)>,
}

/// The real counters, beside every charge that they have had.
struct Pair {
    budgets: Budgets,
    entries: Vec<Entry>,
    unit: u128,
    now: Timestamp,
    furthest: Timestamp,
    per: [Option<Duration>; 2],
    longest: [Option<Duration>; 2],
    /// A window that starts before this may count too much, after a step back or a longer `per`.
    exact_from: [Timestamp; 2],
}

impl Pair {
    const TOTAL: u128 = 10;

    fn charge(&self, name: usize, units: u128) -> Charge {
        charge(
            NAMES[name],
            units * self.unit,
            Self::TOTAL * self.unit,
            self.per[name],
        )
    }

    fn sum(&self, name: usize, counts: impl Fn(Option<Timestamp>) -> bool) -> u128 {
        let entries = self.entries.iter();
        let counted = entries.filter(|it| counts(it.spent.map(|(dates, _)| dates[name])));
        counted.filter_map(|it| it.units[name]).sum()
    }

    fn in_window(&self, name: usize) -> u128 {
        let is_in = |at| self.per[name].is_none_or(|per| self.now < at + per);
        self.sum(name, |at| at.is_some_and(is_in))
    }

    fn is_exact(&self, name: usize) -> bool {
        self.per[name].is_none_or(|per| {
            Some(per) <= self.longest[name] && self.exact_from[name] + per <= self.now
        })
    }

    fn ask(&mut self, units: [Option<u128>; 2], holds: bool) {
        let asked = || (0..2).filter_map(|name| Some((name, units[name]?)));
        // A counter that two grants of a chain share comes twice.
        let twice = asked().chain(asked().take(1));
        let charges: Vec<_> = twice
            .map(|(name, units)| self.charge(name, units))
            .collect();
        let fits = asked().all(|(name, units)| {
            self.in_window(name) + self.sum(name, |at| at.is_none()) + units <= Self::TOTAL
        });
        if let Err(refusal) = self.budgets.check(&charges, self.now) {
            assert_eq!(refusal.code(), Code::OverBudget);
            return assert!(!fits || asked().any(|(name, _)| !self.is_exact(name)));
        }
        assert!(fits);
        for (name, _) in asked() {
            if self.per[name] > self.longest[name] {
                self.longest[name] = self.per[name];
                if self.entries.iter().any(|it| it.units[name].is_some()) || self.furthest > NOW {
                    self.exact_from[name] = self.furthest;
                }
            }
        }
        let spent = (!holds).then(|| ([self.now; 2], self.budgets.spend(&charges, self.now)));
        if holds {
            self.budgets.hold(&charges);
        }
        self.entries.push(Entry {
            charges,
            units,
            spent,
        });
    }

    fn take(&mut self, step: Step) {
        let (now, count) = (self.now, self.entries.len());
        let recent = |which: Index| count - 1 - which.index(count.min(6));
        match step {
            Step::Ask(units, holds) => self.ask(units, holds),
            Step::Admit(_) | Step::GiveBack(_) | Step::Edge(..) if count == 0 => {}
            Step::Admit(which) => {
                let entry = &mut self.entries[recent(which)];
                if entry.spent.is_none() {
                    self.budgets.release(&entry.charges);
                    entry.spent = Some(([now; 2], self.budgets.spend(&entry.charges, now)));
                }
            }
            Step::GiveBack(which) => {
                let entry = self.entries.remove(recent(which));
                match entry.spent {
                    Some((_, spent_at)) => self.budgets.refund(&entry.charges, spent_at),
                    None => self.budgets.release(&entry.charges),
                }
            }
            Step::Wait(span) => self.now = now + span,
            Step::Edge(which, side) => {
                if let (Some((dates, _)), Some(per)) =
                    (self.entries[recent(which)].spent, self.per[0])
                {
                    self.now = now.max(dates[0] + per + side * MS - MS);
                }
            }
            Step::Back(span) => (self.now, self.exact_from) = (now - span, [self.furthest; 2]),
            Step::Renew(name, per) => self.per[name] = per,
            Step::Prune => prune_all(&mut self.budgets, now),
            Step::Rewind => {
                self.budgets
                    .rewind(&[self.charge(0, 0), self.charge(1, 0)], now);
                for (dates, _) in self.entries.iter_mut().filter_map(|it| it.spent.as_mut()) {
                    for name in (0..2).filter(|name| self.per[*name].is_some()) {
                        dates[name] = dates[name].min(now + MINUTE);
                    }
                }
            }
        }
        self.furthest = self.furthest.max(self.now);
    }

    fn compare(&self, name: usize) {
        let it = self.charge(name, 0);
        let balance = self
            .budgets
            .balance(it.source(), it.budget(), it.limit(), self.now);
        let (spent, held) = (self.in_window(name), self.sum(name, |at| at.is_none()));
        let most = match self.is_exact(name) {
            true => spent,
            false => self.sum(name, |at| at.is_some()),
        };
        let range = amount(spent * self.unit)..=amount(most * self.unit);
        assert!(
            range.contains(&balance.spent()),
            "{balance:?}, not {range:?}"
        );
        assert_eq!(balance.held(), amount(held * self.unit));
        assert_eq!(
            balance.left(),
            it.limit().total() - balance.spent() - balance.held()
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(15), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn counters_agree_with_a_list_of_charges(
        unit in select(vec![1, ONE / 10, 19_990_000_001, 10_u128.pow(35) - 1]),
        per in [window(), window()],
        steps in any::<bool>().prop_flat_map(|is_steady| prop::collection::vec(step(is_steady), 1..150)),
    ) {
        let mut pair = Pair {
            budgets: Budgets::new(), entries: Vec::new(), unit, per,
            now: NOW, furthest: NOW, longest: [None; 2], exact_from: Default::default(),
        };
        pair.ask([Some(0); 2], false);
        for step in steps {
            pair.take(step);
            (0..2).for_each(|name| pair.compare(name));
        }
    }
}

#[test]
fn old_marks_are_dropped_and_a_longer_window_then_counts_too_much() {
    let mut budgets = Budgets::new();
    for minute in 1..=300 {
        budgets.spend(&of(1, 10 * MINUTE), NOW + minute * MINUTE);
    }
    let end = NOW + 300 * MINUTE;
    assert_eq!(spent(&budgets, 100 * MINUTE, end), "100");
    prune_all(&mut budgets, end);
    assert_eq!(spent(&budgets, 100 * MINUTE, end), "300");
    // The marks of the last hour stay, for a clock that steps back.
    assert_eq!(spent(&budgets, 10 * MINUTE, end), "10");
    assert_eq!(spent(&budgets, 10 * MINUTE, end - HOUR), "70");
    prune_all(&mut budgets, end + DAY);
    assert_eq!(budgets.next_prune(), None);
    assert_eq!(spent(&budgets, 10 * MINUTE, end + DAY), "0");
}

#[test]
fn a_refund_finds_its_spending_after_a_clock_came_back_in_stages() {
    let mut budgets = Budgets::new();
    budgets.spend(&of(100, HOUR), NOW + 10 * DAY);
    budgets.rewind(&of(0, HOUR), NOW + 5 * DAY);
    let halfway = budgets.spend(&of(20, HOUR), NOW + 5 * DAY);
    budgets.rewind(&of(0, HOUR), NOW);
    budgets.spend(&of(30, HOUR), NOW + HOUR);
    budgets.refund(&of(20, HOUR), halfway);
    assert_eq!(spent(&budgets, HOUR, NOW + HOUR), "130");
    assert_eq!(spent(&budgets, HOUR, NOW + HOUR + MINUTE), "30");

    // What is spent when that time really comes was never moved.
    let later = budgets.spend(&of(7, HOUR), NOW + 6 * DAY);
    budgets.refund(&of(7, HOUR), later);
    assert_eq!(spent(&budgets, HOUR, NOW + 6 * DAY), "0");
}

#[test]
fn the_largest_total_is_never_passed_however_many_windows_go_by() {
    let (mut budgets, most) = (Budgets::new(), 10_u128.pow(36));
    let all = [charge("a", most, most, Some(SECOND))];
    let mut admitted = 0;
    for now in (0..400).map(|second| NOW + second * SECOND) {
        if budgets.check(&all, now).is_ok() {
            budgets.spend(&all, now);
            admitted += 1;
        }
        let more = [charge("a", 1, most, Some(SECOND))];
        refused(budgets.check(&more, now), Code::OverBudget, &["0 left"]);
    }
    assert!(admitted >= 100);
}

#[test]
fn amounts_are_exact_and_have_at_most_nine_decimals() {
    let number = |number: f64| Amount::from_number(number).map(|it| it.to_string());
    let [tenth, fifth, sum] = [0.1, 0.2, 0.3].map(|it| Amount::from_number(it).unwrap());
    assert_eq!(tenth + fifth, sum);
    for (given, text) in [
        (-0.0, "0"),
        (1e-9, "0.000000001"),
        (100.0, "100"),
        (5e9, "5000000000"),
        (1e21, "1000000000000000000000"),
    ] {
        assert_eq!(number(given).unwrap(), text);
    }
    for bad in [0.1 + 0.2, 1e-10, -1.0, -1e-9, f64::NAN, f64::INFINITY] {
        assert_eq!(number(bad), None, "{bad}");
    }
    for bad in ["", ".5", "-1", "+1", "1e3", "1,5", " 1", "1.2.3", "１"] {
        refused(bad.parse::<Amount>(), Code::Malformed, &["not an amount"]);
    }
    assert!(Amount::from_number(f64::MAX).unwrap() + sum > amount(10_u128.pow(36)));
    assert_eq!(format!("{:6.2}", Amount::from(1234)), "  1234");
}
