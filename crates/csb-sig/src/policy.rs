use std::time::Duration;

mod read;

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

/// The numbers of DEL-006. The defaults are the protocol's.
///
/// It is read as [settings](csb_envelope::settings), by its fields' names, with durations like
/// `"90d"`. It also takes the protocol's `replay_protection` (§6.3.1), `key_lifecycle` (§6.4.1) and
/// `max_chain_length` (§5.3.3).
///
/// ```
/// let policy: csb_sig::Policy = r#"{
///     "max_grants": 2,
///     "replay_protection": {"timestamp": {"tolerance_ms": 8000}}
/// }"#.parse()?;
/// assert_eq!((policy.max_grants, policy.clock_tolerance.as_secs()), (2, 8));
/// # Ok::<(), csb_envelope::Refusal>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Policy {
    /// How far a sender's clock may differ from ours: 5 s.
    pub clock_tolerance: Duration,
    /// The most grants in a chain: 3.
    pub max_grants: usize,
    /// How long a key lasts: 90 days.
    pub key_lifetime: Duration,
    /// The last stretch of a key's life, in which its owner is reminded to rotate: 7 days.
    pub key_grace: Duration,
    /// How long the old key still works after a rotation: 24 h.
    pub key_overlap: Duration,
    /// The most keys, live and archived, that statements can add to one principal: 256.
    pub max_keys: usize,
    /// The most agents that one domain's Origins can introduce by endorsement: 10,000.
    /// As many again may have fallen with their endorser.
    pub max_endorsed: usize,
    /// How long a nonce is remembered: 1 h.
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
