use std::time::Duration;

use csb_envelope::{Code, Did, Digest, Refusal, Timestamp};
use csb_table::{Single, Table, Tables};
use serde::{Deserialize, Serialize};

use crate::Policy;

/// How many nonces a new one can push out. Two for one works off a backlog without a pause.
const FORGOTTEN_PER_NONCE: usize = 2;

/// How many nonces and issuers one call of [`ReplayGuard::prune`] deals with.
const PRUNE_BATCH: usize = 16;

/// The longest that pruning leaves an issuer alone, so that a new policy reaches idle issuers too.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// Remembers nonces, so that no token passes twice (§6.3).
///
/// A nonce is forgotten only once its token is too old to pass, and its `iat` then becomes the
/// issuer's floor: nothing dated at or before the floor is accepted. So neither overflow nor a
/// clock that steps back lets a token through again. Each issuer costs at most
/// [`Policy::max_nonces`] entries, and [`Policy::nonce_capacity`] once it slows down.
#[derive(Clone, Debug)]
pub struct ReplayGuard {
    policy: Policy,
    issuers: Table<Did, Issuer>,
    issuer_count: Single<u64>,
    /// The newest `iat` under which each nonce was seen.
    seen: Table<(IssuerId, Fingerprint), Timestamp>,
    /// Each issuer's nonces, by their place in its queue.
    queues: Table<(IssuerId, u64), Arrival>,
    /// Those that came while the clock was ahead, by `iat`. They wait here, so that later ones can
    /// be forgotten.
    ahead: Table<(IssuerId, Timestamp, Fingerprint), Arrival>,
    /// When pruning next looks at each issuer. No answer depends on these times.
    visits: Table<(Timestamp, Did)>,
    /// The time to which each [`rewind`](Self::rewind) lowered the floors, in order.
    rewinds: Table<u64, Timestamp>,
}

type IssuerId = u64;
type Fingerprint = (u64, u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Issuer {
    id: IssuerId,
    /// Its queue has the places `front..back`.
    front: u64,
    back: u64,
    floor: Option<Timestamp>,
    /// How many rewinds `floor` reflects.
    rewinds: u64,
    /// Its time in `visits`.
    visit: Option<Timestamp>,
}

impl Issuer {
    fn held(&self) -> usize {
        usize::try_from(self.back.saturating_sub(self.front)).unwrap_or(usize::MAX)
    }
}

/// A nonce, its token's `iat`, and when it came.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Arrival(Fingerprint, Timestamp, Timestamp);

/// One piece of a [`ReplayGuard`]'s memory, to copy to another guard.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReplayRow(Option<Did>, Row);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Row {
    Seen(Arrival),
    Floor(Timestamp),
    /// The floor comes down to this time. With no issuer, every floor does.
    Rewound(Timestamp),
}

impl ReplayGuard {
    /// A guard in memory that has seen nothing.
    pub fn new(policy: Policy) -> Self {
        Self::in_tables(policy, &Tables::in_memory())
    }

    /// The guard whose memory is in `tables`, under the letter `n`.
    pub fn in_tables(policy: Policy, tables: &Tables) -> Self {
        let part = tables.part(b'n');
        Self {
            policy,
            issuers: part.table(0),
            issuer_count: part.single(1),
            seen: part.table(2),
            queues: part.table(3),
            ahead: part.table(4),
            visits: part.table(5),
            rewinds: part.table(6),
        }
    }

    /// Spends the `nonce` of a token whose signature and `iat` have been checked.
    ///
    /// Unless the guard's tables are stored, store the returned row before acting, and
    /// [`restore`](Self::restore) it after a restart.
    pub fn consume(
        &mut self,
        issuer: &Did,
        nonce: &str,
        issued_at: Timestamp,
        now: Timestamp,
    ) -> Result<ReplayRow, Refusal> {
        let arrival = Arrival(fingerprint(nonce), issued_at, now);
        self.update(issuer, |guard, known| {
            let has_room = guard.make_room(known, now);
            let last_used = guard.seen.get(&(known.id, arrival.0));
            guard.check_unused(issuer, known, last_used, arrival)?;
            if !has_room {
                return Err(Refusal::new(
                    Code::RateLimit,
                    format!("{issuer} has {} nonces that are still fresh", known.held()),
                    "Slow down, and sign again in a few seconds.",
                ));
            }
            guard.remember(known, last_used, arrival);
            Ok(ReplayRow(Some(issuer.clone()), Row::Seen(arrival)))
        })
    }

    /// Adds a row of another guard.
    pub fn restore(&mut self, ReplayRow(issuer, row): ReplayRow) {
        match (issuer, row) {
            (Some(issuer), row) => self.update(&issuer, |guard, known| match row {
                Row::Floor(floor) => known.floor = known.floor.max(Some(floor)),
                Row::Rewound(to) => known.floor = known.floor.min(Some(to)),
                Row::Seen(arrival @ Arrival(fingerprint, _, seen_at)) => {
                    guard.make_room(known, seen_at);
                    let last_used = guard.seen.get(&(known.id, fingerprint));
                    guard.remember(known, last_used, arrival);
                }
            }),
            (None, Row::Rewound(to)) => self.rewinds.insert(self.rewind_count(), to),
            (None, Row::Seen(_) | Row::Floor(_)) => {}
        }
    }

    /// Rows from which [`restore`](Self::restore) rebuilds this guard.
    pub fn rows(&self) -> impl Iterator<Item = ReplayRow> {
        self.issuers.iter().flat_map(|(issuer, stored)| {
            let Issuer { id, floor, .. } = self.rewound(stored);
            let queue = self.queues.range((id, 0)..=(id, u64::MAX));
            let arrivals = queue.map(|(_, arrival)| arrival).chain(self.ahead_of(id));
            let rows = floor.map(Row::Floor).into_iter();
            rows.chain(arrivals.map(Row::Seen))
                .map(move |row| ReplayRow(Some(issuer.clone()), row))
        })
    }

    /// Lowers every floor that a clock which ran ahead has left above `now`.
    ///
    /// A token that was signed and forgotten in that time could pass again when its date comes.
    pub fn rewind(&mut self, now: Timestamp) -> ReplayRow {
        let row = ReplayRow(None, Row::Rewound(now - self.policy.clock_tolerance));
        self.restore(row.clone());
        row
    }

    /// Forgets a few of the nonces that are older than [`Policy::nonce_lifetime`], or beyond
    /// [`Policy::nonce_capacity`]. Returns whether more is due.
    ///
    /// What is forgotten raises a floor, so give it only a time that is sure to have come.
    pub fn prune(&mut self, now: Timestamp) -> bool {
        let mut budget = PRUNE_BATCH;
        while let Some((visit, ())) = self.visits.first().filter(|((at, _), ())| *at <= now) {
            if budget == 0 {
                return true;
            }
            budget -= 1;
            self.update(&visit.1, |guard, known| {
                while guard.prune_one(known, now) && budget > 0 {
                    budget -= 1;
                }
                known.visit = guard.next_visit(known, now);
            });
        }
        false
    }

    /// The earliest time at which [`prune`](Self::prune) has work. It can be called any time later.
    pub fn next_prune(&self) -> Option<Timestamp> {
        self.visits.first().map(|((at, _), ())| at)
    }

    /// Runs `change` on an issuer's row, and writes the row and its visit if they have changed.
    fn update<T>(&mut self, issuer: &Did, change: impl FnOnce(&mut Self, &mut Issuer) -> T) -> T {
        let stored = self.issuers.get(issuer);
        let mut known = match stored {
            Some(stored) => self.rewound(stored),
            None => self.new_issuer(),
        };
        let visit = known.visit;
        let outcome = change(self, &mut known);
        if known.visit != visit {
            if let Some(at) = visit {
                self.visits.remove(&(at, issuer.clone()));
            }
            if let Some(at) = known.visit {
                self.visits.insert((at, issuer.clone()), ());
            }
        }
        if stored != Some(known) {
            self.issuers.insert(issuer.clone(), known);
        }
        outcome
    }

    fn new_issuer(&mut self) -> Issuer {
        let id = self.issuer_count.get();
        self.issuer_count.set(id + 1);
        Issuer {
            id,
            rewinds: self.rewind_count(),
            ..Issuer::default()
        }
    }

    fn rewind_count(&self) -> u64 {
        let last = self.rewinds.iter().next_back();
        last.map_or(0, |(number, _)| number + 1)
    }

    /// `issuer`, with its floor lowered by the rewinds that came after its row was written.
    fn rewound(&self, mut issuer: Issuer) -> Issuer {
        for (number, to) in self.rewinds.range(issuer.rewinds..) {
            issuer.floor = issuer.floor.min(Some(to));
            issuer.rewinds = number + 1;
        }
        issuer
    }

    fn check_unused(
        &self,
        issuer: &Did,
        known: &Issuer,
        last_used: Option<Timestamp>,
        Arrival(_, issued_at, now): Arrival,
    ) -> Result<(), Refusal> {
        let policy = &self.policy;
        let lifetime = policy
            .nonce_lifetime
            .max(policy.clock_tolerance.saturating_mul(3));
        if last_used.is_some_and(|used| now.since(used) < lifetime) {
            return Err(Refusal::new(
                Code::Replayed,
                format!("{issuer} has already used this nonce"),
                "To retry, sign again with a new nonce and the same `jti`.",
            ));
        }
        match known.floor.filter(|floor| issued_at <= *floor) {
            Some(floor) => Err(Refusal::new(
                Code::Replayed,
                format!(
                    "nonces of {issuer} up to {floor} are forgotten, and the clock has gone back since"
                ),
                "Correct the executor's clock, then sign again. If it is right, and was ahead before, have the operator run `csb clock reset` (`Node::reset_clock`).",
            )),
            None => Ok(()),
        }
    }

    fn remember(&mut self, issuer: &mut Issuer, last_used: Option<Timestamp>, arrival: Arrival) {
        let Arrival(fingerprint, issued_at, now) = arrival;
        if last_used < Some(issued_at) {
            self.seen.insert((issuer.id, fingerprint), issued_at);
        }
        self.push_back(issuer, arrival);
        let visit = self.visit_for(issuer, arrival, now);
        issuer.visit = Some(issuer.visit.map_or(visit, |planned| planned.min(visit)));
    }

    /// Takes a few nonces off a queue that is too long. Returns whether another may join it.
    fn make_room(&mut self, issuer: &mut Issuer, now: Timestamp) -> bool {
        for _ in 0..FORGOTTEN_PER_NONCE {
            let is_full = issuer.held() >= self.policy.max_nonces;
            if !is_full && issuer.held() <= self.policy.nonce_capacity {
                return true;
            }
            match self.front(issuer) {
                Some(oldest) if self.too_old_from(oldest) <= now => self.forget(issuer, oldest),
                Some(oldest @ Arrival(fingerprint, issued_at, _))
                    if issued_at.since(now) > self.policy.clock_tolerance =>
                {
                    self.pop_front(issuer);
                    let key = (issuer.id, issued_at, fingerprint);
                    self.ahead.insert(key, oldest);
                }
                _ => return !is_full,
            }
        }
        true
    }

    /// Forgets one nonce, or queues one whose date has come. Returns whether either was due.
    fn prune_one(&mut self, issuer: &mut Issuer, now: Timestamp) -> bool {
        let oldest = self.front(issuer);
        if let Some(oldest) = oldest.filter(|oldest| self.kept_until(issuer, *oldest) <= now) {
            self.forget(issuer, oldest);
            return true;
        }
        let waiting = self.ahead_of(issuer.id).next();
        match waiting {
            Some(arrival @ Arrival(fingerprint, issued_at, _)) if issued_at <= now => {
                self.ahead.remove(&(issuer.id, issued_at, fingerprint));
                self.push_back(issuer, arrival);
                true
            }
            _ => false,
        }
    }

    fn next_visit(&self, issuer: &Issuer, now: Timestamp) -> Option<Timestamp> {
        let oldest = self.front(issuer);
        let for_oldest = oldest.map(|oldest| self.visit_for(issuer, oldest, now));
        let for_waiting = self.ahead_of(issuer.id).next().map(|waiting| waiting.1);
        for_oldest.into_iter().chain(for_waiting).min()
    }

    fn visit_for(&self, issuer: &Issuer, arrival: Arrival, now: Timestamp) -> Timestamp {
        let latest = now.max(arrival.2) + LONGEST_WAIT;
        self.kept_until(issuer, arrival).min(latest)
    }

    /// When `arrival` can be forgotten, once it is at the front of the queue.
    fn kept_until(&self, issuer: &Issuer, arrival: Arrival) -> Timestamp {
        let too_old = self.too_old_from(arrival);
        match issuer.held() > self.policy.nonce_capacity {
            true => too_old,
            false => too_old.max(arrival.2 + self.policy.nonce_lifetime),
        }
    }

    /// The first moment at which the token of `arrival` cannot pass.
    fn too_old_from(&self, Arrival(_, issued_at, _): Arrival) -> Timestamp {
        issued_at + self.policy.clock_tolerance + Duration::from_millis(1)
    }

    /// Forgets the nonce at the front of the queue.
    fn forget(&mut self, issuer: &mut Issuer, Arrival(fingerprint, issued_at, _): Arrival) {
        self.pop_front(issuer);
        issuer.floor = issuer.floor.max(Some(issued_at));
        let key = (issuer.id, fingerprint);
        if self.seen.get(&key).is_some_and(|last| last <= issued_at) {
            self.seen.remove(&key);
        }
    }

    fn front(&self, issuer: &Issuer) -> Option<Arrival> {
        self.queues.get(&(issuer.id, issuer.front))
    }

    fn pop_front(&mut self, issuer: &mut Issuer) {
        self.queues.remove(&(issuer.id, issuer.front));
        issuer.front += 1;
    }

    fn push_back(&mut self, issuer: &mut Issuer, arrival: Arrival) {
        self.queues.insert((issuer.id, issuer.back), arrival);
        issuer.back += 1;
    }

    fn ahead_of(&self, id: IssuerId) -> impl Iterator<Item = Arrival> {
        let start = |id| (id, Timestamp::default(), (0, 0));
        let waiting = self.ahead.range(start(id)..start(id + 1));
        waiting.map(|(_, arrival)| arrival)
    }
}

/// 128 bits of the nonce's hash. A collision could only refuse the issuer's own token.
fn fingerprint(nonce: &str) -> Fingerprint {
    let digest = Digest::of(nonce);
    let half = |bytes: Option<&[u8; 8]>| u64::from_be_bytes(bytes.copied().unwrap_or_default());
    (
        half(digest.as_bytes().first_chunk()),
        half(digest.as_bytes().last_chunk()),
    )
}
