use std::collections::BTreeSet;
use std::fmt;

use csb_envelope::{Did, Digest, Resource, Timestamp};
use serde::{Deserialize, Serialize};

use crate::outline::Outline;
use crate::{Conflict, ConflictId, Party, Wording};

/// What cooldowns, daily limits and precedents are counted by: a resource and the agents at odds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Source {
    resource: Resource,
    #[serde(rename = "conflicting_agents")]
    agents: Vec<Did>,
}

impl Source {
    pub(crate) fn of<'a>(newcomer: &'a Party, others: impl IntoIterator<Item = &'a Party>) -> Self {
        let parties = Vec::from_iter([newcomer].into_iter().chain(others));
        let agents: BTreeSet<_> = parties.iter().map(|party| party.sender()).collect();
        // Counted by the newcomer's own resource, each leaf under one incumbent would be a new source.
        let widest = parties.iter().min_by_key(|party| party.outline().depth());
        Self {
            resource: widest.unwrap_or(&newcomer).instruction().resource().clone(),
            agents: agents.into_iter().cloned().collect(),
        }
    }

    /// The widest of the sides' resources, as that side wrote it.
    pub fn resource(&self) -> &Resource {
        &self.resource
    }

    /// The senders, sorted, each once.
    pub fn agents(&self) -> &[Did] {
        &self.agents
    }

    /// A fixed-size name for this source, the same at every executor and for each spelling of the
    /// resource.
    pub fn digest(&self) -> Digest {
        self.digest_as(Outline::of(&self.resource).as_str())
    }

    /// The key of a row that 0.1.0 stored.
    pub(crate) fn digest_as_written(&self) -> Digest {
        self.digest_as(self.resource.as_str())
    }

    fn digest_as(&self, resource: &str) -> Digest {
        let resource = Digest::of(resource);
        let mut pieces = vec![resource.as_bytes().as_slice()];
        for agent in &self.agents {
            pieces.extend([agent.as_str().as_bytes(), b" "]);
        }
        Digest::of_all(&pieces)
    }
}

/// A conflict that points at how authority was laid out, for the design committee (§4.7).
///
/// A source is filed once and then remembered for 30 days. A host that keeps these records for
/// longer can recognise a repeat by [`Source::digest`]. `Display` is one line, safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct DesignFlaw {
    #[serde(flatten)]
    source: Source,
    cause: FlawCause,
    conflict: ConflictId,
    filed_at: Timestamp,
    private: bool,
}

impl DesignFlaw {
    pub(crate) fn new(conflict: &Conflict, cause: FlawCause, now: Timestamp) -> Self {
        Self {
            source: conflict.source.clone(),
            cause,
            conflict: conflict.id,
            filed_at: now,
            private: conflict.private,
        }
    }

    /// Where the conflicts arise.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// Why it was filed.
    pub fn cause(&self) -> FlawCause {
        self.cause
    }

    /// The conflict that showed it.
    pub fn conflict(&self) -> ConflictId {
        self.conflict
    }

    /// When it was filed.
    pub fn filed_at(&self) -> Timestamp {
        self.filed_at
    }

    /// Whether that conflict is private.
    pub fn is_private(&self) -> bool {
        self.private
    }
}

impl fmt::Display for DesignFlaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Wording::PLAIN.flaw(self))
    }
}

/// Why a [`DesignFlaw`] was filed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FlawCause {
    /// Opposed instructions met in a boundary conflict.
    ScopeBoundary,
    /// The source passed its daily limit of escalations.
    RepeatedEscalation,
}
