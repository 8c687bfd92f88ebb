use std::time::Duration;

use serde::Deserialize;

pub(crate) const DAY: u64 = 86_400;
/// 365.25 days, as in a file's `3years`.
pub(crate) const YEAR: u64 = 31_557_600;

/// The numbers of DEL-007. The defaults are the protocol's; files write durations like `30d`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Policy {
    /// How long a public delegation stays hot after it ends: 30 days.
    #[serde(with = "csb_envelope::duration")]
    pub hot_ttl: Duration,
    /// How long after a delegation ends its payloads are erased: 3 years.
    #[serde(with = "csb_envelope::duration")]
    pub retention: Duration,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            hot_ttl: Duration::from_secs(30 * DAY),
            retention: Duration::from_secs(3 * YEAR),
        }
    }
}
