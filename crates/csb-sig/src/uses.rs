use std::time::Duration;

use csb_envelope::{Code, DelegationRef, Did, Quoted, Refusal, Timestamp};
use csb_table::{Single, Table, Tables};
use serde::{Deserialize, Serialize};

use crate::Link;

/// Counts the uses of grants that have `max_uses`.
///
/// A count belongs to an issuer and a `delegation_id`, so renewing a grant does not refill it. It is
/// kept until it is [pruned](Self::prune), which a node never does. The expiry of a pruned count's
/// grant becomes its issuer's floor, so a clock that steps back does not refill that grant.
#[derive(Clone, Debug, Default)]
pub struct UseCounter {
    counts: Table<DelegationRef, Count>,
    by_expiry: Table<(Timestamp, DelegationRef)>,
    floors: Table<Did, Timestamp>,
    /// When the clock was last found to have been ahead. The floors spare grants issued since.
    rewound_at: Single<Option<Timestamp>>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Count {
    used: u64,
    expires_at: Timestamp,
}

/// One piece of a [`UseCounter`]'s memory, to copy to another counter.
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
    const PRUNE_BATCH: usize = 16;

    /// A counter in memory that has seen nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// The counter whose memory is in `tables`, under the letter `u`.
    pub fn in_tables(tables: &Tables) -> Self {
        let part = tables.part(b'u');
        Self {
            counts: part.table(0),
            by_expiry: part.table(1),
            floors: part.table(2),
            rewound_at: part.single(3),
        }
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
        let is_spared = || {
            let rewound_at = self.rewound_at.get();
            rewound_at.is_some_and(|at| at.as_secs() <= grant.issued_at().as_secs())
        };
        let floor = self.floors.get(link.issuer());
        if floor.is_some_and(|floor| grant.expires_at() <= floor) && !is_spared() {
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

    /// Spends a use of `link`. Returns the changed row, if its uses are limited.
    pub fn spend(&mut self, link: &Link) -> Option<UseRow> {
        self.adjust(link, |used| used.saturating_add(1))
    }

    /// Gives back the use of an instruction that waited and was then refused, or was not acted on.
    pub fn refund(&mut self, link: &Link) -> Option<UseRow> {
        self.adjust(link, |used| used.saturating_sub(1))
    }

    fn adjust(&mut self, link: &Link, change: fn(u64) -> u64) -> Option<UseRow> {
        link.grant().max_uses()?;
        let delegation = link.delegation();
        let old = self.counts.get(&delegation);
        let mut count = old.unwrap_or_default();
        count.used = change(count.used);
        count.expires_at = count.expires_at.max(link.grant().expires_at());
        self.replace_count(&delegation, old, count);
        Some(UseRow(Row::Count(delegation, count)))
    }

    fn replace_count(&mut self, delegation: &DelegationRef, old: Option<Count>, new: Count) {
        if old.map(|old| old.expires_at) != Some(new.expires_at) {
            if let Some(old) = old {
                self.by_expiry.remove(&(old.expires_at, delegation.clone()));
            }
            self.by_expiry
                .insert((new.expires_at, delegation.clone()), ());
        }
        self.counts.insert(delegation.clone(), new);
    }

    fn raise_floor(&mut self, issuer: &Did, floor: Timestamp) {
        if self.floors.get(issuer) < Some(floor) {
            self.floors.insert(issuer.clone(), floor);
        }
    }

    /// Lets grants that are issued from `now` on be used, whatever floors a clock that ran ahead has
    /// left. The caller must itself keep an expired grant expired.
    pub fn rewind(&mut self, now: Timestamp) -> UseRow {
        self.rewound_at.set(Some(now));
        UseRow(Row::Rewound(now))
    }

    /// Takes a row of another counter. A count replaces the one that is here.
    pub fn restore(&mut self, row: UseRow) {
        match row.0 {
            Row::Count(delegation, count) => {
                self.replace_count(&delegation, self.counts.get(&delegation), count);
            }
            Row::Rewound(at) => self.rewound_at.set(Some(at)),
            Row::Floor(issuer, floor) => self.raise_floor(&issuer, floor),
        }
    }

    /// Rows from which [`restore`](Self::restore) rebuilds this counter.
    pub fn rows(&self) -> impl Iterator<Item = UseRow> {
        let (counts, floors) = (self.counts.iter(), self.floors.iter());
        counts
            .map(|(delegation, count)| Row::Count(delegation, count))
            .chain(floors.map(|(issuer, floor)| Row::Floor(issuer, floor)))
            .chain(self.rewound_at.get().map(Row::Rewound))
            .map(UseRow)
    }

    /// Drops a few counts of grants that expired over a day ago. Returns whether more are due.
    pub fn prune(&mut self, now: Timestamp) -> bool {
        let keys = self.by_expiry.iter().map(|(key, ())| key);
        let due: Vec<_> = keys
            .take_while(|(expires_at, _)| *expires_at + Self::KEPT <= now)
            .take(Self::PRUNE_BATCH + 1)
            .collect();
        for key @ (expires_at, delegation) in due.iter().take(Self::PRUNE_BATCH) {
            self.by_expiry.remove(key);
            self.counts.remove(delegation);
            self.raise_floor(delegation.issuer(), *expires_at);
        }
        due.len() > Self::PRUNE_BATCH
    }

    /// The earliest time at which [`prune`](Self::prune) has work. It can be called any time later.
    pub fn next_prune(&self) -> Option<Timestamp> {
        let ((expires_at, _), ()) = self.by_expiry.first()?;
        Some(expires_at + Self::KEPT)
    }
}
