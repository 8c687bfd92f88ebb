use std::fmt;
use std::str::FromStr;

use csb_envelope::{Refusal, typed};

/// Where a delegation stands (§7.1.3).
///
/// It is written in English, and read in English or Chinese: `"已撤销".parse()` gives `Revoked`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum DelegationStatus {
    /// It has not ended.
    Active,
    /// Its uses are spent, and its last task has finished.
    Completed,
    /// It was revoked, or so was a grant above it or the key that signed it.
    Revoked,
    /// Its time ran out, or that of a key that signed it.
    Expired,
}

impl DelegationStatus {
    /// Every value, in order.
    pub const ALL: &'static [Self] = &[Self::Active, Self::Completed, Self::Revoked, Self::Expired];

    /// The name on the wire.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Completed => "completed",
            Self::Revoked => "revoked",
            Self::Expired => "expired",
        }
    }

    /// The name in Chinese.
    pub const fn chinese(self) -> &'static str {
        match self {
            Self::Active => "活跃",
            Self::Completed => "已完成",
            Self::Revoked => "已撤销",
            Self::Expired => "已过期",
        }
    }
}

impl FromStr for DelegationStatus {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        by_name(text, "status", Self::ALL, |it| [it.as_str(), it.chinese()])
    }
}

/// The one of `all` that `text` names in English or Chinese, whatever its case and stray space.
pub(crate) fn by_name<T: Copy>(
    text: &str,
    noun: &str,
    all: &[T],
    names: impl Fn(T) -> [&'static str; 2],
) -> Result<T, Refusal> {
    let named = |it: &T| names(*it).map(|name| (name, *it));
    typed::choice(text, noun, &all.iter().flat_map(named).collect::<Vec<_>>())
}

impl fmt::Display for DelegationStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

csb_envelope::serde_as_text!(DelegationStatus, as_str);

#[cfg(feature = "schema")]
impl schemars::JsonSchema for DelegationStatus {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "DelegationStatus".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "enum": Self::ALL})
    }
}
