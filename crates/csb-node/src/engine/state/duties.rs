//! What rules ask of one instruction: amounts to count, and approvals to await.

use std::sync::Arc;

use csb_conflict::Arrival;
use csb_envelope::{Did, Digest};
use csb_sig::KeyRef;
use csb_sig::rules::{Charge, Quorum, SpentAt};
use serde::{Deserialize, Serialize};

/// What an instruction takes from budgets.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Spending {
    pub(crate) charges: Arc<[Charge]>,
    /// When it was admitted. Until then the charges are only held.
    pub(crate) spent_at: Option<SpentAt>,
}

/// The approvals that an instruction needs, and those that it has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Approvals {
    pub(crate) quorums: Vec<Quorum>,
    /// The hash of the invocation that became pending, which each approval must name.
    pub(crate) invocation: Digest,
    /// The key with which each approver has approved.
    pub(crate) given: Vec<KeyRef>,
    /// Its place before the arbiter, so that waiting does not make it newer.
    pub(crate) arrival: Option<Arrival>,
}

impl Approvals {
    pub(crate) fn has_approved(&self, approver: &Did) -> bool {
        self.given.iter().any(|key| key.owner() == approver)
    }

    pub(crate) fn are_met(&self) -> bool {
        (self.quorums.iter()).all(|quorum| quorum.is_met(|did| self.has_approved(did)))
    }

    /// Those who have yet to approve and count in a quorum that is not met, some perhaps twice.
    pub(crate) fn wanted(&self) -> impl Iterator<Item = &Did> {
        let unmet = (self.quorums.iter()).filter(|it| !it.is_met(|did| self.has_approved(did)));
        (unmet.flat_map(Quorum::approvers)).filter(|did| !self.has_approved(did))
    }

    /// All whom a rule names, some perhaps twice.
    pub(crate) fn named(&self) -> impl Iterator<Item = &Did> {
        self.quorums.iter().flat_map(Quorum::named)
    }

    /// Those whose approval counts, some perhaps twice.
    pub(crate) fn approvers(&self) -> impl Iterator<Item = &Did> {
        self.quorums.iter().flat_map(Quorum::approvers)
    }
}
