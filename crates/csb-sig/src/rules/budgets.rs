//! Counting what has been spent.
//!
//! A counter keeps a running sum, and a mark of what that sum was after each earlier moment of
//! spending. What a window holds is then one subtraction, however many charges it has had.

mod balance;

use std::time::Duration;

use csb_envelope::{Code, Digest, Quoted, Refusal, Timestamp, duration};
use csb_table::{Single, Table, Tables};
use serde::{Deserialize, Serialize};

pub use self::balance::{Balance, Limit};
use super::{Amount, Charge, RuleSource};

/// How many marks one call to [`Budgets::prune`] drops.
const PRUNE_BATCH: usize = 16;

/// How long a mark outlasts its window. Without it, a clock that steps back would find all that was
/// ever spent within the window.
const GRACE: Duration = Duration::from_secs(3600);

/// Spending that is dated further ahead than this was dated by a wrong clock, not another replica's.
const CLOCK_SPREAD: Duration = Duration::from_secs(60);

/// The counters of one executor's budgets. Each is kept for good, so a renewed grant is not refilled.
///
/// [`check`](Self::check) an instruction's charges, and under the same lock [`spend`](Self::spend)
/// them, or [`hold`](Self::hold) them while it is pending. A hold counts in every window, and is
/// dated only when it is spent, so no window has more than its total of admitted instructions.
#[derive(Clone, Debug, Default)]
pub struct Budgets {
    counters: Table<Digest, Counter>,
    /// What a counter's `spent` was at the end of each moment before its `last_spent_at`.
    marks: Table<(Digest, Timestamp), Amount>,
    to_prune: Table<(Timestamp, Digest)>,
    /// To when each rewind brought its counter back, by the rewind's number.
    rewinds: Table<(Digest, u64), Timestamp>,
    next_rewind: Single<u64>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Counter {
    spent: Amount,
    held: Amount,
    last_spent_at: Timestamp,
    /// The longest window that it has had, in seconds, which is how long its marks are kept.
    longest_window: Option<u64>,
    prune_at: Option<Timestamp>,
}

/// When some charges were [spent](Budgets::spend), which a [refund](Budgets::refund) needs to find them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpentAt {
    time: Timestamp,
    /// The number of the first rewind that can have moved them.
    next_rewind: u64,
}

impl Budgets {
    /// Counters in memory, which are forgotten when they are dropped.
    pub fn new() -> Self {
        Self::default()
    }

    /// The counters that are in `tables`, under the letter `b`.
    pub fn in_tables(tables: &Tables) -> Self {
        let part = tables.part(b'b');
        Self {
            counters: part.table(0),
            marks: part.table(1),
            to_prune: part.table(2),
            rewinds: part.table(3),
            next_rewind: part.single(4),
        }
    }

    /// How the budget `name` of `source` stands against `limit`.
    pub fn balance(
        &self,
        source: &RuleSource,
        name: &str,
        limit: Limit,
        now: Timestamp,
    ) -> Balance {
        let (spent, held) = self.taken(counter_key(source, name), limit, now);
        Balance {
            source: source.clone(),
            budget: name.into(),
            limit,
            spent,
            held,
            left: limit.total - spent - held,
        }
    }

    /// What counts against `limit` at `now`: the spent and the held.
    fn taken(&self, key: Digest, limit: Limit, now: Timestamp) -> (Amount, Amount) {
        let counter = self.counters.get(&key).unwrap_or_default();
        let before_window = match limit.per() {
            _ if counter.spent > Amount::MAX_SUM => Amount::ZERO,
            Some(window) if counter.last_spent_at + window <= now => counter.spent,
            Some(window) => self.spent_by(key, now - window),
            None => Amount::ZERO,
        };
        (counter.spent - before_window, counter.held)
    }

    /// What had been spent by `time`. Spending whose mark is gone counts as made at the next mark.
    fn spent_by(&self, key: Digest, time: Timestamp) -> Amount {
        let mut marks = self.marks.range((key, Timestamp::default())..=(key, time));
        marks.next_back().map_or(Amount::ZERO, |(_, spent)| spent)
    }

    /// Checks that every one of `charges` fits. The code is `over_budget` if one does not.
    pub fn check(&self, charges: &[Charge], now: Timestamp) -> Result<(), Refusal> {
        charges.iter().try_for_each(|charge| {
            let (spent, held) = self.taken(key_of(charge), charge.limit, now);
            match spent + held + charge.amount <= charge.limit.total {
                true => Ok(()),
                false => Err(over_budget(charge, spent, held)),
            }
        })
    }

    /// Sets `charges` aside for an instruction that is pending.
    pub fn hold(&mut self, charges: &[Charge]) {
        self.edit_each(charges, |_, _, counter, amount| {
            counter.held = counter.held + amount
        });
    }

    /// Undoes a [`hold`](Self::hold).
    pub fn release(&mut self, charges: &[Charge]) {
        self.edit_each(charges, |_, _, counter, amount| {
            counter.held = counter.held - amount
        });
    }

    /// Takes `charges` for an instruction that is admitted at `now`.
    pub fn spend(&mut self, charges: &[Charge], now: Timestamp) -> SpentAt {
        self.edit_each(charges, |budgets, key, counter, amount| {
            budgets.add(key, counter, amount, now);
        });
        SpentAt {
            time: now,
            next_rewind: self.next_rewind.get(),
        }
    }

    fn add(&mut self, key: Digest, counter: &mut Counter, amount: Amount, now: Timestamp) {
        if let Some(window) = counter.longest_window
            && counter.spent > Amount::ZERO
            && counter.last_spent_at < now
        {
            self.marks
                .insert((key, counter.last_spent_at), counter.spent);
            if counter.prune_at.is_none() {
                self.set_prune_at(
                    key,
                    counter,
                    Some(now + Duration::from_secs(window) + GRACE),
                );
            }
        }
        counter.spent = counter.spent + amount;
        counter.last_spent_at = counter.last_spent_at.max(now);
    }

    /// Gives back `charges` that were spent at `spent_at`, for an instruction that did nothing.
    ///
    /// It rewrites one mark for each later moment of spending.
    pub fn refund(&mut self, charges: &[Charge], spent_at: SpentAt) {
        self.edit_each(charges, |budgets, key, counter, amount| {
            let rewinds = budgets
                .rewinds
                .range((key, spent_at.next_rewind)..=(key, u64::MAX));
            let spent_at = rewinds.fold(spent_at.time, |time, (_, to)| time.min(to));
            let since = budgets.marks.range((key, spent_at)..=(key, Timestamp::MAX));
            for (place, spent) in Vec::from_iter(since) {
                budgets.marks.insert(place, spent - amount);
            }
            counter.spent = counter.spent - amount;
        });
    }

    /// Brings back to the present what a clock that ran ahead has spent of the budgets of `charges`.
    /// Their windows would otherwise stay full until that time came.
    pub fn rewind(&mut self, charges: &[Charge], now: Timestamp) {
        let to = now + CLOCK_SPREAD;
        for key in charges
            .iter()
            .filter(|it| it.limit.per.is_some())
            .map(key_of)
        {
            let Some(mut counter) = self.counters.get(&key).filter(|it| it.last_spent_at > to)
            else {
                continue;
            };
            let ahead = Vec::from_iter(self.marks.range((key, to)..=(key, Timestamp::MAX)));
            ahead.iter().for_each(|(place, _)| self.marks.remove(place));
            counter.last_spent_at = to;
            let number = self.next_rewind.get();
            self.rewinds.insert((key, number), to);
            self.next_rewind.set(number + 1);
            self.set_prune_at(key, &mut counter, Some(now));
            self.counters.insert(key, counter);
        }
    }

    /// Raises each counter to what `other` has spent of it, and dates the difference `now`.
    pub fn catch_up_with(&mut self, other: &Self, now: Timestamp) {
        for (key, theirs) in other.counters.iter() {
            let mut ours = self.counters.get(&key).unwrap_or_default();
            if ours.spent < theirs.spent {
                ours.longest_window = ours.longest_window.max(theirs.longest_window);
                let missing = theirs.spent - ours.spent;
                self.add(key, &mut ours, missing, now);
                self.counters.insert(key, ours);
            }
        }
    }

    /// Drops a few marks that no window has reached for an hour.
    ///
    /// If a renewal then makes the window longer, the spending that they dated counts as the oldest
    /// that is still dated, until that has left the new window.
    pub fn prune(&mut self, now: Timestamp) {
        let Some(((_, key), ())) = self.to_prune.first().filter(|((at, _), ())| *at <= now) else {
            return;
        };
        let mut counter = self.counters.get(&key).unwrap_or_default();
        let window = Duration::from_secs(counter.longest_window.unwrap_or_default());
        let marks = self
            .marks
            .range((key, Timestamp::default())..=(key, Timestamp::MAX));
        let times: Vec<_> = marks.map(|((_, at), _)| at).take(PRUNE_BATCH + 1).collect();
        // A mark is needed until the next one has left the window too.
        let next_times = times.iter().copied().skip(1).chain([counter.last_spent_at]);
        let mut ends =
            (times.iter().zip(next_times)).map(|(at, next)| (*at, next + window + GRACE));
        let mut prune_at = None;
        for (at, needed_until) in ends.by_ref().take(PRUNE_BATCH) {
            if now < needed_until {
                prune_at = Some(needed_until);
                break;
            }
            self.marks.remove(&(key, at));
        }
        let prune_at = prune_at.or(ends.next().map(|_| now));
        self.set_prune_at(key, &mut counter, prune_at);
        self.counters.insert(key, counter);
    }

    /// The earliest time at which [`prune`](Self::prune) has work.
    pub fn next_prune(&self) -> Option<Timestamp> {
        self.to_prune.first().map(|((at, _), ())| at)
    }

    fn set_prune_at(&mut self, key: Digest, counter: &mut Counter, at: Option<Timestamp>) {
        if let Some(earlier) = std::mem::replace(&mut counter.prune_at, at) {
            self.to_prune.remove(&(earlier, key));
        }
        if let Some(at) = at {
            self.to_prune.insert((at, key), ());
        }
    }

    /// Edits each counter of `charges` once.
    fn edit_each(
        &mut self,
        charges: &[Charge],
        edit: impl Fn(&mut Self, Digest, &mut Counter, Amount),
    ) {
        for (position, charge) in charges.iter().enumerate() {
            let mut sharing =
                (charges.iter().enumerate()).filter(|(_, it)| it.shares_counter_with(charge));
            let window = sharing.clone().filter_map(|(_, it)| it.limit.per).max();
            if sharing.next().is_some_and(|(first, _)| first == position) {
                let key = key_of(charge);
                let mut counter = self.counters.get(&key).unwrap_or_default();
                counter.longest_window = counter.longest_window.max(window);
                edit(self, key, &mut counter, charge.amount);
                self.counters.insert(key, counter);
            }
        }
    }
}

fn key_of(charge: &Charge) -> Digest {
    counter_key(&charge.source, &charge.budget)
}

/// A DID has no zero byte, and the id has its length before it, so no two counters share a text.
fn counter_key(source: &RuleSource, name: &str) -> Digest {
    let (owner, id) = match source {
        RuleSource::Grant(grant) => (grant.issuer().as_str(), grant.id()),
        RuleSource::Executor => ("", ""),
        RuleSource::Partner(domain) => (domain.as_str(), ""),
    };
    let length = (id.len() as u64).to_be_bytes();
    Digest::of_all(&[
        owner.as_bytes(),
        &[0],
        &length,
        id.as_bytes(),
        name.as_bytes(),
    ])
}

fn over_budget(charge: &Charge, spent: Amount, held: Amount) -> Refusal {
    let Charge {
        source,
        amount,
        limit,
        ..
    } = charge;
    let window = limit
        .per()
        .map(|per| format!(" in any {}", duration::format(per)));
    let pending =
        (held > Amount::ZERO).then(|| format!(", with {held} held for pending instructions"));
    let asked = match *amount > Amount::MAX_TOTAL {
        true => "more than 10^27".into(),
        false => amount.to_string(),
    };
    Refusal::new(
        Code::OverBudget,
        format!(
            "it would spend {asked} of the budget {} of {source}, which has {} left of {}{}{}",
            Quoted::new(&charge.budget),
            limit.total - spent - held,
            limit.total,
            window.unwrap_or_default(),
            pending.unwrap_or_default(),
        ),
        match limit.per {
            Some(_) => {
                "Ask for less, wait until earlier spending has left the window, or ask for a larger budget."
            }
            None => "Ask for less, or ask for a larger budget.",
        },
    )
}
