//! What a budget allows, and how it stands.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::rules::{Amount, RuleSource};

/// The most that a budget allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Limit {
    pub(super) total: Amount,
    /// The length of its window in seconds, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) per: Option<u64>,
}

impl Limit {
    pub(in crate::rules) fn new(total: Amount, per: Option<Duration>) -> Self {
        Self {
            total,
            per: per.map(|window| window.as_secs()),
        }
    }

    /// The most that may be spent.
    pub fn total(self) -> Amount {
        self.total
    }

    /// The length of every window over which the total holds. `None` if it holds for good.
    pub fn per(self) -> Option<Duration> {
        self.per.map(Duration::from_secs)
    }

    /// Whether all spending that keeps to this limit keeps to `other` too.
    pub fn is_within(self, other: Self) -> bool {
        let window = |limit: Self| limit.per.unwrap_or(u64::MAX);
        self.total <= other.total && window(self) >= window(other)
    }
}

/// How one budget stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Balance {
    pub(super) source: RuleSource,
    pub(super) budget: Arc<str>,
    #[serde(flatten)]
    pub(super) limit: Limit,
    /// What admitted instructions have taken, within the window if there is one.
    pub(super) spent: Amount,
    /// What pending instructions hold.
    pub(super) held: Amount,
    /// The most that the next instruction can take.
    pub(super) left: Amount,
}

impl Balance {
    /// Whose budget it is.
    pub fn source(&self) -> &RuleSource {
        &self.source
    }

    /// The budget's name.
    pub fn budget(&self) -> &str {
        &self.budget
    }

    /// Its total and its window.
    pub fn limit(&self) -> Limit {
        self.limit
    }

    /// What admitted instructions have taken, within the window if there is one.
    pub fn spent(&self) -> Amount {
        self.spent
    }

    /// What pending instructions hold.
    pub fn held(&self) -> Amount {
        self.held
    }

    /// The most that the next instruction can take.
    pub fn left(&self) -> Amount {
        self.left
    }
}
