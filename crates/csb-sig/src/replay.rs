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
        window.forget(now, &self.policy);
        if window.seen.contains_key(&fingerprint) {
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
                "Correct the executor's clock, then sign again.",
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
            Row::Seen(arrival @ Arrival(_, _, seen_at)) => {
                window.forget(seen_at, &self.policy);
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
                .chain(window.arrivals.iter().copied().map(Row::Seen));
            rows.map(|row| ReplayRow(issuer.clone(), row))
        })
    }

    /// Frees the memory of issuers that have gone quiet.
    pub fn prune(&mut self, now: Timestamp) {
        for window in self.issuers.values_mut() {
            window.forget(now, &self.policy);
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

    fn forget(&mut self, now: Timestamp, policy: &Policy) {
        while let Some(&Arrival(fingerprint, issued_at, seen_at)) = self.arrivals.front() {
            let could_pass = now.since(issued_at) <= policy.clock_tolerance;
            let has_room = self.arrivals.len() <= policy.nonce_capacity
                && self.arrivals.len() < policy.max_nonces;
            if could_pass || (has_room && now.since(seen_at) < policy.nonce_lifetime) {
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
