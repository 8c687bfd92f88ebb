use csb_envelope::{Domain, Timestamp};

use crate::TrustedDomain;

/// The shortest line of declarations from the executor's domain to another (§5.2.2).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TrustPath {
    pub(crate) domains: Vec<Domain>,
    pub(crate) hops: u8,
    pub(crate) expires_at: Timestamp,
}

impl TrustPath {
    /// The path by `from`'s own `entry`, if that is one hop. No search finds a shorter one.
    pub(crate) fn direct(from: &Domain, entry: &TrustedDomain, now: Timestamp) -> Option<Self> {
        let is_direct = entry.trust_level().hops() == 1 && entry.max_hops() >= 1;
        (is_direct && now < entry.expires_at()).then(|| Self {
            domains: vec![from.clone(), entry.domain().clone()],
            hops: 1,
            expires_at: entry.expires_at(),
        })
    }

    /// The path from `domain` to itself.
    pub(crate) fn within(domain: &Domain) -> Self {
        Self {
            domains: vec![domain.clone()],
            hops: 0,
            expires_at: Timestamp::MAX,
        }
    }

    /// The domains on the way, the executor's first. Each declares trust in the next.
    pub fn domains(&self) -> &[Domain] {
        &self.domains
    }

    /// The distance. An `indirect` declaration counts as two hops.
    pub fn hops(&self) -> u8 {
        self.hops
    }

    /// When the first of its declarations expires.
    pub fn expires_at(&self) -> Timestamp {
        self.expires_at
    }
}
