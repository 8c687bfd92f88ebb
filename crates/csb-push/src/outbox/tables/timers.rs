use csb_envelope::Timestamp;
use csb_table::{Part, Table};
use serde::{Deserialize, Serialize};

use super::Edit;

/// Everything that the outbox must do at a set time, soonest first.
#[derive(Clone, Debug)]
pub(in crate::outbox) struct Timers(Table<(Timestamp, u8, u64), Timer>);

/// What is due, by the number of its row.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::outbox) enum Timer {
    Expiry(u64),
    Reminder(u64),
    Lease(String, u64),
    Copy(u64),
}

impl Timers {
    pub(super) fn open(part: Part<'_>) -> Self {
        Self(part.table(0))
    }

    pub(in crate::outbox) fn next_due(&self) -> Option<Timestamp> {
        self.0.first().map(|((at, ..), _)| at)
    }

    /// Takes the soonest timer, if it is due.
    pub(in crate::outbox) fn pop_due(&mut self, now: Timestamp) -> Option<Timer> {
        let (key, timer) = self.0.first().filter(|((at, ..), _)| *at <= now)?;
        self.0.remove(&key);
        Some(timer)
    }

    pub(super) fn edit(&mut self, edit: Edit, at: Timestamp, timer: Timer) {
        let key = match timer {
            Timer::Expiry(number) => (at, 0, number),
            Timer::Reminder(number) => (at, 1, number),
            Timer::Lease(_, number) => (at, 2, number),
            Timer::Copy(number) => (at, 3, number),
        };
        edit.apply(&mut self.0, key, timer);
    }
}
