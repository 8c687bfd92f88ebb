use std::collections::{HashMap, VecDeque};

use csb_envelope::{Code, Did, Digest, Refusal, Timestamp};
use serde::{Deserialize, Serialize};

use crate::Policy;

/// Remembers nonces, so that no token passes twice (§6.3).
///
/// A nonce is forgotten only once its token is too old to pass, and its `iat` then becomes the
/// issuer's floor: nothing dated at or before the floor is accepted. So neither overflow nor a
/// clock that steps back lets a token through again. Each issuer costs at most
/// [`Policy::max_nonces`] entries, and [`Policy::nonce_capacity`] once it slows down.
#[derive(Clone, Debug)]
pub struct ReplayGuard {
    policy: Policy,
    issuers: HashMap<Did, Window>,
}

#[derive(Clone, Debug, Default)]
struct Window {
    /// The newest `iat` under which each nonce was seen.
    seen: HashMap<Fingerprint, Timestamp>,
    arrivals: VecDeque<Arrival>,
    /// Those that came while the clock was ahead. They wait here, so that later ones can be forgotten.
    ahead: Vec<Arrival>,
    floor: Option<Timestamp>,
}

type Fingerprint = (u64, u64);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Arrival(Fingerprint, Timestamp, Timestamp);

/// One piece of a [`ReplayGuard`]'s memory, for a host that stores it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReplayRow(Did, Row);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Row {
    Seen(Arrival),
    Floor(Timestamp),
    /// The floor comes down to this time.
    Rewound(Timestamp),
}

impl ReplayGuard {
    /// A guard that has seen nothing.
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            issuers: HashMap::new(),
        }
    }

    /// Spends the `nonce` of a token whose signature and `iat` have been checked.
    ///
    /// Store the returned row before acting, and [`restore`](Self::restore) it after a restart.
    pub fn consume(
        &mut self,
        issuer: &Did,
        nonce: &str,
        issued_at: Timestamp,
        now: Timestamp,
    ) -> Result<ReplayRow, Refusal> {
        let fingerprint = fingerprint(nonce);
        let window = self.issuers.entry(issuer.clone()).or_default();
        window.make_room(now, &self.policy);
        let lifetime = self
            .policy
            .nonce_lifetime
            .max(self.policy.clock_tolerance * 3);
        if (window.seen.get(&fingerprint)).is_some_and(|used| now.since(*used) < lifetime) {
            return Err(Refusal::new(
                Code::Replayed,
                format!("{issuer} has already used this nonce"),
                "To retry, sign again with a new nonce and the same `jti`.",
            ));
        }
        if let Some(floor) = window.floor.filter(|floor| issued_at <= *floor) {
            return Err(Refusal::new(
                Code::Replayed,
                format!(
                    "nonces of {issuer} up to {floor} are forgotten, and the clock has gone back since"
                ),
                "Correct the executor's clock, then sign again. If it is right, and was ahead before, have the operator run `csb clock reset` (`Node::reset_clock`).",
            ));
        }
        if window.arrivals.len() >= self.policy.max_nonces {
            return Err(Refusal::new(
                Code::RateLimit,
                format!(
                    "{issuer} has {} nonces that are still fresh",
                    window.arrivals.len()
                ),
                "Slow down, and sign again in a few seconds.",
            ));
        }
        let arrival = Arrival(fingerprint, issued_at, now);
        window.remember(arrival);
        Ok(ReplayRow(issuer.clone(), Row::Seen(arrival)))
    }

    /// Takes back a stored row.
    pub fn restore(&mut self, ReplayRow(issuer, row): ReplayRow) {
        let window = self.issuers.entry(issuer).or_default();
        match row {
            Row::Floor(floor) => window.floor = window.floor.max(Some(floor)),
            Row::Rewound(to) => window.floor = window.floor.min(Some(to)),
            Row::Seen(arrival @ Arrival(_, _, seen_at)) => {
                window.make_room(seen_at, &self.policy);
                window.remember(arrival);
            }
        }
    }

    /// Rows from which [`restore`](Self::restore) rebuilds this guard.
    pub fn rows(&self) -> impl Iterator<Item = ReplayRow> {
        self.issuers.iter().flat_map(|(issuer, window)| {
            let rows = window
                .floor
                .map(Row::Floor)
                .into_iter()
                .chain((window.arrivals.iter().chain(&window.ahead).copied()).map(Row::Seen));
            rows.map(|row| ReplayRow(issuer.clone(), row))
        })
    }

    /// Lowers every floor that a clock which ran ahead has left above `now`. Returns the rows to store.
    ///
    /// A token that was signed and forgotten in that time could pass again when its date comes.
    pub fn rewind(&mut self, now: Timestamp) -> Vec<ReplayRow> {
        let to = now - self.policy.clock_tolerance;
        // Every issuer gets a row, since another replica may have pruned further than this one.
        let rows = self.issuers.keys();
        let rows: Vec<_> = rows
            .map(|did| ReplayRow(did.clone(), Row::Rewound(to)))
            .collect();
        rows.iter().cloned().for_each(|row| self.restore(row));
        rows
    }

    /// Forgets the nonces that are older than [`Policy::nonce_lifetime`].
    ///
    /// What is forgotten raises a floor, so give it only a time that is sure to have come.
    pub fn prune(&mut self, now: Timestamp) {
        for window in self.issuers.values_mut() {
            let due = window.ahead.extract_if(.., |arrival| arrival.1 <= now);
            window.arrivals.extend(due);
            window.forget_while(now, &self.policy, |Arrival(_, _, seen_at), held| {
                held > self.policy.nonce_capacity
                    || now.since(seen_at) >= self.policy.nonce_lifetime
            });
            if window.arrivals.len() < window.arrivals.capacity() / 4 {
                window.arrivals.shrink_to_fit();
                window.seen.shrink_to_fit();
            }
        }
    }
}

impl Window {
    fn remember(&mut self, arrival: Arrival) {
        let Arrival(fingerprint, issued_at, _) = arrival;
        let newest = self.seen.entry(fingerprint).or_default();
        *newest = issued_at.max(*newest);
        self.arrivals.push_back(arrival);
    }

    fn make_room(&mut self, now: Timestamp, policy: &Policy) {
        self.forget_while(now, policy, |_, held| {
            held > policy.nonce_capacity || held >= policy.max_nonces
        });
    }

    /// Forgets the oldest nonces, while `is_due` says so of each and of how many are held.
    fn forget_while(
        &mut self,
        now: Timestamp,
        policy: &Policy,
        is_due: impl Fn(Arrival, usize) -> bool,
    ) {
        while let Some(&arrival @ Arrival(fingerprint, issued_at, _)) = self.arrivals.front() {
            if issued_at.since(now) > policy.clock_tolerance {
                self.ahead.extend(self.arrivals.pop_front());
                continue;
            }
            let could_pass = now.since(issued_at) <= policy.clock_tolerance;
            if could_pass || !is_due(arrival, self.arrivals.len()) {
                return;
            }
            self.arrivals.pop_front();
            self.floor = self.floor.max(Some(issued_at));
            if self
                .seen
                .get(&fingerprint)
                .is_some_and(|newest| *newest <= issued_at)
            {
                self.seen.remove(&fingerprint);
            }
        }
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
