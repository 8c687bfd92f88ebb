use std::time::Duration;

use csb_envelope::duration;
use serde::{Deserialize, Deserializer, de};

pub(crate) const DAY: u64 = 86_400;
/// 365.25 days, as in a file's `3years`.
pub(crate) const YEAR: u64 = 31_557_600;

/// The numbers of DEL-007. The defaults are the protocol's; files write durations like `30d`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Policy {
    /// How long a public delegation stays hot after it ends: 30 days.
    #[serde(deserialize_with = "a_day_or_more")]
    pub hot_ttl: Duration,
    /// How long after a delegation ends its payloads are erased: 3 years.
    #[serde(deserialize_with = "a_day_or_more")]
    pub retention: Duration,
}

impl Policy {
    /// The least that a file may say for either number, and the least `retention` that erases: a day.
    pub const SHORTEST: Duration = Duration::from_secs(DAY);
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            hot_ttl: Duration::from_secs(30 * DAY),
            retention: Duration::from_secs(3 * YEAR),
        }
    }
}

/// Erasure cannot be undone, and `6m` is six minutes.
fn a_day_or_more<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let length = duration::deserialize(deserializer)?;
    if length >= Policy::SHORTEST {
        return Ok(length);
    }
    let minutes = length.as_secs() / 60;
    Err(de::Error::custom(match length.as_secs() % 60 {
        0 if (1..=120).contains(&minutes) => {
            format!("that is {minutes} min, which is under a day; for months write \"{minutes}mo\"")
        }
        _ => "that is under a day; write a day or more, like \"30d\", \"6mo\" or \"3y\"".into(),
    }))
}
