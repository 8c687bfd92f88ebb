//! How much of what the clock says is sure to be true.
//!
//! A clock that leaps ahead may be wrong, or the node may only have been idle. One reading cannot
//! tell which. So a leap is in doubt until the clock has stayed there for [`PROBATION`]. Meanwhile
//! things expire by the clock, but nothing is forgotten or erased, and if the clock comes back,
//! what expired in the leap is reinstated. Time that passed with no leap, or in one that has stood
//! its probation, is certain: what expired in it stays expired, whatever the clock says later.

use std::ops::RangeInclusive;
use std::time::Duration;

use csb_envelope::Timestamp;
use serde::{Deserialize, Serialize};

/// A longer gap between two readings is a leap. It also allows for replicas' clocks, which differ.
const LONGEST_STEP: Duration = Duration::from_secs(10);

const PROBATION: Duration = Duration::from_secs(300);

/// How far forgetting may run ahead of what is certain, so that a node which is often idle still
/// forgets on time. Everything is kept for longer than this after it has ended.
const FORGETTING_LEAD: Duration = Duration::from_secs(900);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Timeline {
    certain: Timestamp,
    last_reading: Timestamp,
    doubt: Option<Doubt>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reset: Option<Reset>,
}

/// The operator's word that a time which had seemed certain was wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Reset {
    /// When the clock last read true before it ran ahead.
    last_true: Timestamp,
    /// How far it ran.
    reached: Timestamp,
}

/// The leaps that have not yet stood their probation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Doubt {
    first_landing: Timestamp,
    last_landing: Timestamp,
    /// Whether anything has expired since the first of them.
    has_expiries: bool,
}

impl Timeline {
    /// The timeline once the operator has said that `now` is the true time. `last_true` is when the
    /// clock last read true before it ran ahead, if it did.
    pub(crate) fn reset_to(&self, now: Timestamp, last_true: Option<Timestamp>) -> Self {
        let reset = last_true.map(|last_true| Reset {
            last_true: (self.reset).map_or(last_true, |earlier| earlier.last_true.max(last_true)),
            reached: (self.reset).map_or(self.certain, |earlier| earlier.reached.max(self.certain)),
        });
        Self {
            certain: now,
            last_reading: now,
            doubt: None,
            reset: reset.or(self.reset),
        }
    }

    /// Takes a reading of the clock. If the clock has come back from a leap in which something
    /// expired, returns the deadlines that have not come after all.
    pub(crate) fn observe(&mut self, now: Timestamp) -> Option<RangeInclusive<Timestamp>> {
        if self.last_reading.since(now) > LONGEST_STEP {
            self.last_reading = now;
            let doubt = self.doubt.take()?;
            // It may have come only part of the way back.
            self.doubt = (now.since(self.certain) > LONGEST_STEP).then_some(Doubt {
                first_landing: now,
                last_landing: now,
                ..doubt
            });
            doubt.has_expiries.then_some(())?;
            return Some(self.latest(now) + Duration::from_millis(1)..=doubt.last_landing);
        }
        while let Some(doubt) = self.doubt
            && doubt.first_landing + PROBATION <= now
        {
            self.doubt = (doubt.first_landing < doubt.last_landing).then_some(Doubt {
                first_landing: doubt.last_landing,
                ..doubt
            });
            let reached = self
                .doubt
                .map_or(self.last_reading, |_| doubt.first_landing);
            self.certain = self.certain.max(reached);
        }
        if now.since(self.last_reading) > LONGEST_STEP {
            let first = Doubt {
                first_landing: now,
                last_landing: now,
                has_expiries: false,
            };
            self.doubt.get_or_insert(first).last_landing = now;
        }
        self.last_reading = self.last_reading.max(now);
        if self.doubt.is_none() {
            self.certain = self.certain.max(self.last_reading);
        }
        None
    }

    /// The latest time that the clock has read and that is certain. What ended by it stays ended.
    pub(crate) fn passed(&self) -> Timestamp {
        self.certain.min(self.last_reading)
    }

    /// The latest reading of the clock.
    pub(crate) fn last_reading(&self) -> Timestamp {
        self.last_reading
    }

    /// Notes that a timer has ended a grant, an instruction or a key.
    pub(crate) fn note_expiry(&mut self) {
        if let Some(doubt) = &mut self.doubt {
            doubt.has_expiries = true;
        }
    }

    /// The time by which authority ends: `now`, unless the clock is behind what is certain.
    pub(crate) fn latest(&self, now: Timestamp) -> Timestamp {
        now.max(self.certain)
    }

    /// Like [`latest`](Self::latest), for authority that was issued at `issued_at`. A reset does not
    /// revive what was issued before the clock ran ahead, since the ids and uses spent under that may be forgotten.
    pub(crate) fn latest_for(&self, issued_at: Timestamp, now: Timestamp) -> Timestamp {
        let reset = (self.reset).filter(|reset| issued_at <= reset.last_true + LONGEST_STEP);
        self.latest(now)
            .max(reset.map_or(now, |reset| reset.reached))
    }

    /// The time by which things are forgotten and erased.
    pub(crate) fn horizon(&self, now: Timestamp) -> Timestamp {
        match self.doubt {
            Some(_) => now.min(self.certain + FORGETTING_LEAD),
            None => now,
        }
    }

    /// When to look again for something that is to be forgotten `at`.
    pub(crate) fn when_to_forget(&self, at: Timestamp) -> Timestamp {
        match self.doubt {
            Some(doubt) if self.horizon(at) < at => at.max(doubt.first_landing + PROBATION),
            _ => at,
        }
    }

    /// Whether other processes must hear of this timeline, given that they know `stored`.
    /// `is_committing` says that telling them costs no commit of its own.
    pub(crate) fn is_news(&self, stored: &Self, is_committing: bool) -> bool {
        let in_doubt = |it: &Self| it.doubt.filter(|doubt| doubt.has_expiries).is_some();
        let has_moved = self.last_reading.as_secs() != stored.last_reading.as_secs();
        in_doubt(self) != in_doubt(stored) || (is_committing && has_moved)
    }
}

/// A period also ends once the clock has gone back by its length, or it would last until the clock
/// had caught up. A smaller step ends nothing, since replicas' clocks differ a little.
pub(crate) fn period_end(start: Timestamp, period: Duration, now: Timestamp) -> Timestamp {
    if start.since(now) >= period {
        now
    } else {
        start + period
    }
}
