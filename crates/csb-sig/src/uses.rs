use std::collections::HashMap;
use std::time::Duration;

use csb_envelope::{Code, DelegationRef, Did, Quoted, Refusal, Timestamp};
use serde::{Deserialize, Serialize};

use crate::Link;

/// Counts the uses of grants that have `max_uses`.
///
/// A count is dropped a day after its grant expires, and that expiry becomes the issuer's floor,
/// so a clock that steps back does not refill the grant.
#[derive(Clone, Debug, Default)]
pub struct UseCounter {
    counts: HashMap<DelegationRef, Count>,
    floors: HashMap<Did, Timestamp>,
    /// When the clock was last found to have been ahead. The floors spare grants issued since.
    rewound_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Count {
    used: u64,
    expires_at: Timestamp,
}

/// One piece of a [`UseCounter`]'s memory, for a host that stores it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UseRow(Row);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Row {
    Count(DelegationRef, Count),
    Floor(Did, Timestamp),
    Rewound(Timestamp),
}

impl UseCounter {
    const KEPT: Duration = Duration::from_secs(24 * 3600);

    /// A counter that has seen nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// How often `delegation` has been used, if its uses are limited.
    pub fn used(&self, delegation: &DelegationRef) -> u64 {
        self.counts.get(delegation).map_or(0, |count| count.used)
    }

    /// Checks that `link` has a use left.
    pub fn check(&self, link: &Link) -> Result<(), Refusal> {
        let grant = link.grant();
        let Some(limit) = grant.max_uses() else {
            return Ok(());
        };
        let is_spared = self
            .rewound_at
            .is_some_and(|at| at.as_secs() <= grant.issued_at().as_secs());
        let floor = self.floors.get(link.issuer()).filter(|_| !is_spared);
        if floor.is_some_and(|floor| grant.expires_at() <= *floor) {
            return Err(Refusal::new(
                Code::UsedUp,
                format!(
                    "the uses of the grant {} may be forgotten, and the clock has gone back since",
                    Quoted::new(grant.id())
                ),
                "Correct the executor's clock. If it is right, have the operator run `csb clock reset` (`Node::reset_clock`), and ask for a new grant.",
            ));
        }
        if self.used(&link.delegation()) < limit {
            return Ok(());
        }
        Err(Refusal::new(
            Code::UsedUp,
            format!(
                "the grant {} has had its {limit} of {limit} uses",
                Quoted::new(grant.id())
            ),
            "Ask for a new grant.",
        ))
    }

    /// Spends a use of `link`. Returns the row to store, if its uses are limited.
    pub fn spend(&mut self, link: &Link) -> Option<UseRow> {
        self.adjust(link, |used| used.saturating_add(1))
    }

    /// Gives back the use of an instruction that waited and was then refused.
    pub fn refund(&mut self, link: &Link) -> Option<UseRow> {
        self.adjust(link, |used| used.saturating_sub(1))
    }

    fn adjust(&mut self, link: &Link, change: fn(u64) -> u64) -> Option<UseRow> {
        link.grant().max_uses()?;
        let count = self.counts.entry(link.delegation()).or_default();
        count.used = change(count.used);
        count.expires_at = count.expires_at.max(link.grant().expires_at());
        Some(UseRow(Row::Count(link.delegation(), *count)))
    }

    /// Lets grants that are issued from `now` on be used, whatever floors a clock that ran ahead has
    /// left. Returns the row to store. The caller must itself keep an expired grant expired.
    pub fn rewind(&mut self, now: Timestamp) -> UseRow {
        self.rewound_at = Some(now);
        UseRow(Row::Rewound(now))
    }

    /// Takes back a stored row.
    pub fn restore(&mut self, row: UseRow) {
        match row.0 {
            Row::Count(delegation, count) => drop(self.counts.insert(delegation, count)),
            Row::Rewound(at) => self.rewound_at = Some(at),
            Row::Floor(issuer, floor) => {
                let known = self.floors.entry(issuer).or_default();
                *known = floor.max(*known);
            }
        }
    }

    /// Rows from which [`restore`](Self::restore) rebuilds this counter.
    pub fn rows(&self) -> impl Iterator<Item = UseRow> {
        let counts = self
            .counts
            .iter()
            .map(|(delegation, count)| Row::Count(delegation.clone(), *count));
        let floors = self
            .floors
            .iter()
            .map(|(issuer, floor)| Row::Floor(issuer.clone(), *floor));
        counts
            .chain(floors)
            .chain(self.rewound_at.map(Row::Rewound))
            .map(UseRow)
    }

    /// Drops the counts of grants that expired over a day ago.
    pub fn prune(&mut self, now: Timestamp) {
        for (delegation, count) in self
            .counts
            .extract_if(|_, count| now >= count.expires_at + Self::KEPT)
        {
            let floor = self.floors.entry(delegation.issuer().clone()).or_default();
            *floor = count.expires_at.max(*floor);
        }
    }
}
