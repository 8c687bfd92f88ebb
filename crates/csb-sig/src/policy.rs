use std::time::Duration;

use serde::Deserialize;

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

/// The numbers of DEL-006. The defaults are the protocol's; files write durations like `90d`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Policy {
    /// How far a sender's clock may differ from ours: 5 s.
    #[serde(with = "csb_envelope::duration")]
    pub clock_tolerance: Duration,
    /// The most grants in a chain: 3.
    pub max_grants: usize,
    /// How long a key lasts: 90 days.
    #[serde(with = "csb_envelope::duration")]
    pub key_lifetime: Duration,
    /// The last stretch of a key's life, in which its owner is reminded to rotate: 7 days.
    #[serde(with = "csb_envelope::duration")]
    pub key_grace: Duration,
    /// How long the old key still works after a rotation: 24 h.
    #[serde(with = "csb_envelope::duration")]
    pub key_overlap: Duration,
    /// The most keys, live and archived, that statements can add to one principal: 256.
    pub max_keys: usize,
    /// The most agents that one domain's Origins can introduce by endorsement: 10,000.
    pub max_endorsed: usize,
    /// How long a nonce is remembered: 1 h.
    #[serde(with = "csb_envelope::duration")]
    pub nonce_lifetime: Duration,
    /// How many nonces are remembered per issuer, once their tokens are too old to pass: 10,000.
    pub nonce_capacity: usize,
    /// The most nonces per issuer. Past it the issuer gets `rate_limit`: 1,000,000.
    pub max_nonces: usize,
    /// How many verified grants a [`GrantCache`](crate::GrantCache) holds: 10,000.
    pub cached_grants: usize,
    /// How many of the busiest keys get a table that halves the cost of checking a signature: 0.
    ///
    /// **The tables' code has not been audited.** At 0 it never runs, and every signature goes
    /// to `ed25519-dalek`'s `verify_strict`. Each table takes 640 KiB, and a process that has any
    /// has one more for the base point. Needs the `precompute` feature.
    #[cfg(feature = "precompute")]
    pub precomputed_keys: usize,
    #[cfg(not(feature = "precompute"))]
    #[serde(deserialize_with = "only_zero")]
    precomputed_keys: usize,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            clock_tolerance: Duration::from_secs(5),
            max_grants: 3,
            key_lifetime: Duration::from_secs(90 * DAY),
            key_grace: Duration::from_secs(7 * DAY),
            key_overlap: Duration::from_secs(DAY),
            max_keys: 256,
            max_endorsed: 10_000,
            nonce_lifetime: Duration::from_secs(HOUR),
            nonce_capacity: 10_000,
            max_nonces: 1_000_000,
            cached_grants: 10_000,
            precomputed_keys: 0,
        }
    }
}

#[cfg(not(feature = "precompute"))]
fn only_zero<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    match usize::deserialize(deserializer)? {
        0 => Ok(0),
        _ => Err(serde::de::Error::custom(
            "`precomputed_keys` needs a build with the `precompute` feature",
        )),
    }
}
