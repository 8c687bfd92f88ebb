use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::{Code, Quoted, Refusal};

/// A moment, in milliseconds since 1970 UTC.
///
/// Arithmetic saturates at 1970 and at [`Timestamp::MAX`]. JSON has it as a number of
/// milliseconds, and text as RFC 3339.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Timestamp(u64);

impl Timestamp {
    /// The last millisecond of the year 9999.
    pub const MAX: Self = Self(253_402_300_799_999);

    /// The moment `millis` milliseconds after 1970.
    pub const fn from_millis(millis: u64) -> Self {
        if millis > Self::MAX.0 {
            Self::MAX
        } else {
            Self(millis)
        }
    }

    /// The moment `secs` seconds after 1970.
    pub const fn from_secs(secs: u64) -> Self {
        Self::from_millis(secs.saturating_mul(1000))
    }

    /// A JWT's `NumericDate`, to the nearest millisecond. `None` if it is negative or not a number.
    pub fn from_secs_f64(secs: f64) -> Option<Self> {
        Self::from_millis_f64(secs * 1000.0)
    }

    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "saturates"
    )]
    fn from_millis_f64(millis: f64) -> Option<Self> {
        (millis >= 0.0).then(|| Self::from_millis(millis.round() as u64))
    }

    /// Milliseconds since 1970.
    pub const fn as_millis(self) -> u64 {
        self.0
    }

    /// Whole seconds since 1970.
    pub const fn as_secs(self) -> u64 {
        self.0 / 1000
    }

    /// The time from `earlier` to this moment, or zero if `earlier` is later.
    pub const fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    /// Refuses `what` as expired, unless this moment is before its `end`.
    pub(crate) fn check_before(self, end: Self, what: &str) -> Result<(), Refusal> {
        if self < end {
            return Ok(());
        }
        Err(Refusal::new(
            Code::Expired,
            format!("{what} expired {} s ago", self.since(end).as_secs()),
            "Ask its issuer for a new one.",
        ))
    }
}

fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self::from_millis(self.0.saturating_add(millis(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(0) + time.duration_since(UNIX_EPOCH).unwrap_or_default()
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        UNIX_EPOCH + Duration::from_millis(time.0)
    }
}

impl FromStr for Timestamp {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        OffsetDateTime::parse(text, &Rfc3339)
            .map(|time| {
                let millis = time.unix_timestamp_nanos() / 1_000_000;
                Self::from_millis(u64::try_from(millis).unwrap_or(0))
            })
            .map_err(|_| {
                Refusal::malformed(
                    format!("{} is not an RFC 3339 time", Quoted::new(text)),
                    "Write it like 2027-01-15T08:00:00Z.",
                )
            })
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = OffsetDateTime::UNIX_EPOCH + Duration::from_millis(self.0);
        f.pad(&time.format(&Rfc3339).map_err(|_| fmt::Error)?)
    }
}

/// Reads any non-negative number, because A2A SDKs turn `1` into `1.0`.
impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_millis_f64(f64::deserialize(deserializer)?)
            .ok_or_else(|| serde::de::Error::custom("a time in milliseconds cannot be negative"))
    }
}
