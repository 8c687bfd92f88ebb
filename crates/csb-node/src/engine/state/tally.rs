//! Refusals that anyone could cause without end, counted for a while and then recorded as one.

use std::collections::BTreeMap;
use std::time::Duration;

use csb_envelope::{Code, Did, Timestamp};
use csb_table::{Part, Single, Table};
use serde::{Deserialize, Serialize};

use crate::engine::state::timeline::period_end;

/// How long refusals are counted before one record sums them up.
const PERIOD: Duration = Duration::from_secs(60);

/// How many stale or blocked messages of one sender get a record each in one period. Anyone who
/// has seen a message can send it again, so the rest are only counted.
const RECORDS_PER_SENDER: u32 = 10;

/// How many refusals there have been of each code, since the first of them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Refusals {
    pub(crate) since: Option<Timestamp>,
    pub(crate) counts: BTreeMap<Code, u64>,
}

impl Refusals {
    /// When these must be summed up in a record.
    pub(crate) fn due_at(&self, now: Timestamp) -> Option<Timestamp> {
        self.since.map(|since| period_end(since, PERIOD, now))
    }

    pub(crate) fn count(&mut self, code: Code, now: Timestamp) {
        self.since.get_or_insert(now);
        *self.counts.entry(code).or_default() += 1;
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.since = self.since.or(other.since);
        for (code, count) in other.counts {
            *self.counts.entry(code).or_default() += count;
        }
    }
}

#[derive(Debug)]
pub(crate) struct Tally {
    period: Single<Refusals>,
    /// How many records each sender has had, and in the period that began when.
    recorded: Table<Did, (Option<Timestamp>, u32)>,
}

impl Tally {
    pub(super) fn new(part: Part<'_>) -> Self {
        Self {
            period: part.single(0),
            recorded: part.table(1),
        }
    }

    /// When the period that is open ends.
    pub(crate) fn due_at(&self, now: Timestamp) -> Option<Timestamp> {
        self.period.get().due_at(now)
    }

    fn since(&self) -> Option<Timestamp> {
        self.period.get().since
    }

    pub(crate) fn edit(&mut self, edit: impl FnOnce(&mut Refusals)) {
        let mut period = self.period.get();
        edit(&mut period);
        self.period.set(period);
    }

    /// Ends the period, and returns what it counted.
    pub(crate) fn close(&mut self) -> Refusals {
        let period = self.period.get();
        self.period.set(Refusals::default());
        period
    }

    /// Whether the next stale or blocked message of `sender` gets a record.
    pub(crate) fn has_record_for(&self, sender: &Did) -> bool {
        self.recorded(sender) < RECORDS_PER_SENDER
    }

    /// Uses up one of the records of `sender`. Returns false if none is left.
    pub(crate) fn take_record_for(&mut self, sender: &Did, now: Timestamp) -> bool {
        let has_record = self.has_record_for(sender);
        if has_record {
            let count = self.recorded(sender) + 1;
            self.edit(|period| _ = period.since.get_or_insert(now));
            self.set_recorded(sender.clone(), count);
        }
        has_record
    }

    pub(crate) fn set_recorded(&mut self, sender: Did, count: u32) {
        self.recorded.insert(sender, (self.since(), count));
    }

    fn recorded(&self, sender: &Did) -> u32 {
        let current = self
            .recorded
            .get(sender)
            .filter(|(since, _)| *since == self.since());
        current.map_or(0, |(_, count)| count)
    }
}
