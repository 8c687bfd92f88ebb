//! Finding the path of trust to a domain.

use std::sync::Arc;

use csb_envelope::{Code, Domain, Refusal, Timestamp};

use crate::graph::{Found, Graph, Search};
use crate::{Trust, TrustPath};

/// Who trusts whom, as it was when [`Trust::graph`] was called. Searching it reads no table.
#[derive(Clone, Debug)]
pub struct TrustGraph {
    graph: Arc<Graph>,
    local: Domain,
    max_hops: u8,
}

impl TrustGraph {
    /// Every domain that some declaration lists, trusted or not, in no order.
    pub fn listed_domains(&self) -> impl Iterator<Item = &Domain> {
        self.graph.listed()
    }

    /// The path that [`Trust::path_to`] would find, with no way to or through a `blocked` domain.
    pub fn path_avoiding(
        &self,
        domain: &Domain,
        blocked: Option<&dyn Fn(&Domain) -> bool>,
        now: Timestamp,
    ) -> Option<TrustPath> {
        match self.search(domain, blocked, now)? {
            Found::Path(path) => Some(path),
            Found::TooFar => None,
        }
    }

    fn search(
        &self,
        domain: &Domain,
        blocked: Option<&dyn Fn(&Domain) -> bool>,
        now: Timestamp,
    ) -> Option<Found> {
        let search = Search {
            from: &self.local,
            to: domain,
            now,
            blocked,
        };
        self.graph.search(&search, self.max_hops)
    }
}

impl Trust {
    /// The shortest path of unexpired declarations from the local domain to `domain` that keeps
    /// to every hop limit.
    pub fn path_to(&self, domain: &Domain, now: Timestamp) -> Result<TrustPath, Refusal> {
        self.path_avoiding(domain, None, now)
    }

    /// The declarations in force, for many searches that need not hold up the tables.
    pub fn graph(&self) -> TrustGraph {
        TrustGraph {
            graph: self.declarations.graph(),
            local: self.local.clone(),
            max_hops: self.policy.max_hops(),
        }
    }

    /// Like [`path_to`](Self::path_to), with no way to or through a `blocked` domain.
    pub(crate) fn path_avoiding(
        &self,
        domain: &Domain,
        blocked: Option<&dyn Fn(&Domain) -> bool>,
        now: Timestamp,
    ) -> Result<TrustPath, Refusal> {
        let (local, max_hops) = (&self.local, self.policy.max_hops());
        if domain == local {
            return Ok(TrustPath::within(local));
        }
        if blocked.is_some_and(|blocked| blocked(domain)) {
            return Err(untrusted(format!("{local} has blocked {domain}")));
        }
        let entry = self.declarations.own_entry(domain);
        let direct = (entry.as_ref()).and_then(|entry| TrustPath::direct(local, entry, now));
        if let Some(path) = direct.filter(|path| path.hops() <= max_hops) {
            return Ok(path);
        }
        match (self.graph().search(domain, blocked, now), entry) {
            (Some(Found::Path(path)), _) => Ok(path),
            (Some(Found::TooFar), _) => Err(Refusal::new(
                Code::ChainLimit,
                format!(
                    "every path of trust from {local} to {domain} is longer than {max_hops} hops \
                     or than a declaration's `max_delegation_hops`"
                ),
                "Ask the executor's Origin to declare direct trust in that domain.",
            )),
            (None, Some(entry)) => Err(untrusted(format!(
                "the trust of {local} in {domain} expired at {}",
                entry.expires_at()
            ))),
            (None, None) => Err(untrusted(format!(
                "no path of unexpired declarations leads from {local} to {domain}"
            ))),
        }
    }
}

fn untrusted(reason: String) -> Refusal {
    Refusal::new(
        Code::TrustInsufficient,
        reason,
        "Ask the executor's Origin to declare trust in that domain.",
    )
}
