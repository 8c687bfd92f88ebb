//! What the operator sets in `config.toml`.

pub(crate) mod resources;

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use csb_envelope::{Language, Refusal, Resource, Scope};
use serde::Deserialize;

/// A node's numbers and tables. The defaults are the protocol's.
///
/// A home keeps it in `config.toml`, where every member is optional and an unknown one is an
/// error. A node that is open follows that file as it is edited, and admits nothing while it is mistaken.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The language of memory entries.
    pub language: Language,
    /// Seals every delegation as private, whatever its grants say.
    pub private: bool,
    /// The scope that an instruction needs for a resource, by the longest prefix that matches.
    ///
    /// Once it lists anything, all else is refused, unless it has the catch-all key `*`.
    #[serde(deserialize_with = "resources::deserialize")]
    pub resources: BTreeMap<Resource, Scope>,
    /// What one principal can make the node hold.
    pub quotas: Quotas,
    /// Clock tolerance, chain length, key lifetimes and nonces (DEL-006).
    pub tokens: csb_sig::Policy,
    /// Hop limits and the sandbox (DEL-005).
    pub domains: csb_trust::Policy,
    /// What counts as a conflict, and how one is settled (DEL-004).
    pub conflicts: csb_conflict::Policy,
    /// How long memories stay hot, and when they are erased (DEL-007).
    pub memory: csb_mem::Policy,
    /// Recipients, channels and peers for notices (DEL-008). A home keeps it in `notices.toml`.
    #[serde(skip)]
    pub notices: csb_push::Config,
}

/// Reads TOML. A mistake is reported with its line.
impl FromStr for Config {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        toml::from_str(text).map_err(|error| {
            let before = error
                .span()
                .and_then(|span| text.get(..span.start))
                .unwrap_or_default();
            Refusal::malformed(
                format!(
                    "line {}: {}",
                    before.matches('\n').count() + 1,
                    error.message().replace(char::is_control, " ")
                ),
                "Correct that line, or remove it to use the default.",
            )
        })
    }
}

/// Bounds on what a node keeps in its working state. Past one, the answer is `rate_limit`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Quotas {
    /// Unexpired instructions per sender: 1,000,000.
    pub instructions: usize,
    /// Unexpired grants per issuer: 100,000.
    pub grants: usize,
    /// Revocations per principal: 200,000. Past it they still count, but the node takes no new
    /// grant whose chain includes that principal.
    pub revocations: usize,
    /// Revocations per principal of grants that the node has not seen: 100,000.
    pub unseen_revocations: usize,
    /// Ids of a sender's past instructions, kept while their grants live so that none runs twice:
    /// 10,000,000.
    pub spent_ids: usize,
    /// Unacknowledged host events about one sender's instructions: 100,000. None is dropped. Past
    /// the quota, that sender's new instructions are refused.
    pub host_events: usize,
    /// How long after its expiry an instruction can still be rechecked and reported on: 1 h. A
    /// sender at its quota gives up its expired ones sooner.
    #[serde(with = "csb_envelope::duration")]
    pub retry_window: Duration,
}

impl Default for Quotas {
    fn default() -> Self {
        Self {
            instructions: 1_000_000,
            grants: 100_000,
            revocations: 200_000,
            unseen_revocations: 100_000,
            spent_ids: 10_000_000,
            host_events: 100_000,
            retry_window: Duration::from_secs(3600),
        }
    }
}
