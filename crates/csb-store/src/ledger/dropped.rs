//! What readers still need of the records that a ledger in memory has dropped.

use std::collections::BTreeMap;

use csb_mem::{AuditId, Frontier, Life};

use crate::Error;
use crate::error::Fallible;

/// A ledger on disk drops nothing, and so has the default.
#[derive(Clone, Debug, Default)]
pub(crate) struct Dropped {
    /// The tree of the dropped records. Its edge is all that a proof of a later record needs of them.
    pub(crate) tree: Frontier,
    /// The life of a delegation before some of its records, among them the first that is kept.
    /// Without it a private record would be unsealed once its grant's end had been dropped.
    pub(crate) lives: BTreeMap<AuditId, Life>,
}

impl Dropped {
    /// How many of the oldest records are gone.
    pub(crate) fn count(&self) -> u64 {
        self.tree.size()
    }

    pub(crate) fn includes(&self, id: AuditId) -> bool {
        (1..=self.count()).contains(&id.position())
    }

    pub(crate) fn first_kept(&self) -> AuditId {
        AuditId::new(self.count() + 1)
    }

    /// Fails if the record `id` is gone.
    pub(crate) fn require(&self, id: AuditId) -> Fallible<()> {
        match self.includes(id) {
            true => Err(self.error().into()),
            false => Ok(()),
        }
    }

    /// Fails if any record is gone.
    pub(crate) fn require_all(&self) -> Fallible<()> {
        self.require(AuditId::new(1))
    }

    /// Fails if the ledger's head at `size` records cannot be worked out from what is kept.
    pub(crate) fn require_head(&self, size: u64) -> Fallible<()> {
        match size {
            0 => Ok(()),
            _ => self.require(AuditId::new(size.saturating_add(1))),
        }
    }

    pub(crate) fn error(&self) -> Error {
        Error::Dropped {
            first_kept: self.first_kept(),
        }
    }
}
