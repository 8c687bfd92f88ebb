use csb_envelope::{Audience, Timestamp};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::policy::{DAY, YEAR};
use crate::{Life, Policy};

/// Who may read an entry, how it is stored and how long it is kept (§7.3).
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(with = "Written")
)]
pub struct Seal {
    pub(crate) level: SealLevel,
    pub(crate) readers: Vec<Audience>,
    pub(crate) policy: Policy,
}

impl Seal {
    /// Which of the four seals it is.
    pub fn level(&self) -> SealLevel {
        self.level
    }

    /// The node's domain if it is public, and otherwise the principals who may read it.
    ///
    /// Where the authority comes from another domain, the local Origins may read it as well.
    pub fn readers(&self) -> &[Audience] {
        &self.readers
    }
}

impl Serialize for Seal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let in_units = |secs: u64, unit: u64| match secs % unit {
            0 => json!(secs / unit),
            _ => json!(secs as f64 / unit as f64),
        };
        let encrypted = self.level.is_private();
        let hot_secs = if encrypted {
            0
        } else {
            self.policy.hot_ttl.as_secs()
        };
        let written = Written {
            level: self.level,
            access_control: AccessControl {
                readers: &self.readers,
                encrypted,
                encryption_alg: encrypted.then_some("AES-256-GCM"),
            },
            retention: Retention {
                hot_ttl_days: in_units(hot_secs, DAY),
                cold_retention_years: in_units(self.policy.retention.as_secs(), YEAR),
            },
        };
        written.serialize(serializer)
    }
}

#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(inline))]
struct Written<'a> {
    level: SealLevel,
    access_control: AccessControl<'a>,
    retention: Retention,
}

#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(inline))]
struct AccessControl<'a> {
    readers: &'a [Audience],
    encrypted: bool,
    encryption_alg: Option<&'static str>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(inline))]
struct Retention {
    #[cfg_attr(feature = "schema", schemars(with = "f64"))]
    hot_ttl_days: Value,
    #[cfg_attr(feature = "schema", schemars(with = "f64"))]
    cold_retention_years: Value,
}

csb_envelope::wire_enum! {
    /// The four seals of §7.3.
    #[non_exhaustive]
    pub enum SealLevel as "seal" {
        /// Active, or lately ended. Anyone in the domain may read it.
        HotPublic = "hot_public",
        /// Ended more than 30 days ago. Anyone in the domain may read it.
        ColdPublic = "cold_public",
        /// Active and encrypted. Only its parties and the Origin may read it.
        HotPrivate = "hot_private",
        /// Ended and encrypted. Only the Origin may read it.
        ColdPrivate = "cold_private",
    }
}

impl SealLevel {
    /// The seal at `now` of a record in `life`.
    pub fn of(private: bool, life: &Life, policy: &Policy, now: Timestamp) -> Self {
        match (private, life.ended) {
            (true, None) => Self::HotPrivate,
            (true, Some(_)) => Self::ColdPrivate,
            (false, Some((_, ended_at))) if now >= ended_at + policy.hot_ttl => Self::ColdPublic,
            (false, _) => Self::HotPublic,
        }
    }

    /// Whether it is one of the two encrypted seals.
    pub fn is_private(self) -> bool {
        matches!(self, Self::HotPrivate | Self::ColdPrivate)
    }

    /// The storage tier that §7.3 gives it.
    pub fn tier(self) -> Tier {
        match self {
            Self::HotPublic | Self::HotPrivate => Tier::Hot,
            Self::ColdPublic => Tier::Warm,
            Self::ColdPrivate => Tier::Cold,
        }
    }
}

csb_envelope::wire_enum! {
    /// An entry's `level` in a memory system.
    #[non_exhaustive]
    pub enum Tier as "tier" {
        /// In current use.
        Hot = "hot",
        /// Public history.
        Warm = "warm",
        /// Private history.
        Cold = "cold",
    }
}
