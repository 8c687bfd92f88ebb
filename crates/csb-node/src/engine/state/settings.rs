//! What the operator and the Origin have set.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use csb_envelope::{Code, DelegationRef, Did, Domain, LocalEntry, Refusal, Timestamp};
use csb_table::{Part, Single};
use csb_trust::EarlierDecisions;
use serde::{Deserialize, Serialize};

/// Something that an executor refuses on its own say, whatever others declare (§5.5.3).
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Block {
    /// Every chain that includes this grant. The code is `revoked`.
    Delegation(DelegationRef),
    /// Every chain that includes this principal. The code is `revoked`.
    Principal(Did),
    /// Every chain with a principal of this domain, or trusted only through it. The code is
    /// `trust_insufficient`.
    Domain(Domain),
}

impl Block {
    pub(crate) fn refusal(&self) -> Refusal {
        let code = match self {
            Self::Domain(_) => Code::TrustInsufficient,
            _ => Code::Revoked,
        };
        let next_step = "Ask the executor's operator to lift the block.";
        Refusal::new(code, format!("the executor has blocked {self}"), next_step)
    }
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Delegation(delegation) => write!(f, "the grant {delegation}"),
            Self::Principal(did) => did.fmt(f),
            Self::Domain(domain) => domain.fmt(f),
        }
    }
}

/// The settings are small and change seldom, so they are one row, and are also held in memory.
#[derive(Debug)]
pub(crate) struct StoredSettings {
    row: Single<Arc<Settings>>,
    /// The row as of one version.
    loaded: (Arc<Settings>, Option<u64>),
}

impl StoredSettings {
    pub(super) fn new(part: Part<'_>) -> Self {
        Self {
            row: part.single(0),
            loaded: Default::default(),
        }
    }

    pub(super) fn refresh(&mut self) {
        let version = Some(self.row.version());
        if self.loaded.1 != version {
            self.loaded = (self.row.get(), version);
        }
    }

    pub(super) fn get(&self) -> &Arc<Settings> {
        &self.loaded.0
    }

    /// Changes the settings, and gives what `edit` returns. It stops no instruction.
    pub(crate) fn edit<T>(&mut self, edit: impl FnOnce(&mut Settings) -> T) -> T {
        let mut settings = Settings::clone(self.get());
        let value = edit(&mut settings);
        if settings != **self.get() {
            let settings = Arc::new(settings);
            self.row.set(settings.clone());
            self.loaded = (settings, Some(self.row.version()));
        }
        value
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Settings {
    pub(crate) blocks: BTreeSet<Block>,
    pub(crate) legacy_peers: BTreeSet<String>,
    pub(crate) local_entries: Vec<LocalEntry>,
    /// Empty, but in an older store that has yet to take a step.
    #[serde(flatten)]
    pub(crate) earlier_decisions: EarlierDecisions,
    /// For each principal, until when a grant may have been issued that it revoked past its quota.
    pub(crate) revocations_lost: BTreeMap<Did, Timestamp>,
}

impl Settings {
    /// The first block that covers any of `principals` or `delegations`.
    pub(crate) fn block_on(
        &self,
        principals: &[Did],
        delegations: impl IntoIterator<Item = DelegationRef>,
    ) -> Option<Block> {
        if self.blocks.is_empty() {
            return None;
        }
        let of_principals = principals
            .iter()
            .flat_map(|did| [Block::Principal(did.clone()), Block::Domain(did.domain())]);
        (delegations.into_iter().map(Block::Delegation))
            .chain(of_principals)
            .find(|candidate| self.blocks.contains(candidate))
    }

    pub(crate) fn check_domains_unblocked(&self, domains: &[Domain]) -> Result<(), Refusal> {
        let mut blocks = domains.iter().cloned().map(Block::Domain);
        let block = blocks.find(|block| self.blocks.contains(block));
        block.map_or(Ok(()), |block| Err(block.refusal()))
    }
}
