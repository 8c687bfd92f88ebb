use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Did, Quoted, Scopes};

/// The name of one delegation. A `delegation_id` is unique only for its issuer, so it takes both.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct DelegationRef {
    issuer: Did,
    id: Arc<str>,
}

impl DelegationRef {
    /// The delegation that `issuer` calls `id`.
    pub fn new(issuer: Did, id: &str) -> Self {
        Self {
            issuer,
            id: id.into(),
        }
    }

    /// Who granted it.
    pub fn issuer(&self) -> &Did {
        &self.issuer
    }

    /// Its `delegation_id`.
    pub fn id(&self) -> &str {
        &self.id
    }
}

impl fmt::Display for DelegationRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} from {}", Quoted::new(&self.id), self.issuer)
    }
}

wire_enum! {
    /// The three kinds of delegation (DEL-001).
    #[non_exhaustive]
    pub enum DelegationKind as "kind of delegation" {
        /// Everything: the scope `*`.
        Global = "global",
        /// The named scopes.
        Scoped = "scoped",
        /// One instruction.
        SingleUse = "single_use",
    }
}

impl DelegationKind {
    /// The kind of a grant with these terms.
    pub fn of(scopes: &Scopes, max_uses: Option<u64>) -> Self {
        match max_uses {
            Some(1) => Self::SingleUse,
            _ if scopes.is_global() => Self::Global,
            _ => Self::Scoped,
        }
    }
}
