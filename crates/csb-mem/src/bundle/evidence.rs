use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use csb_envelope::json::Value;
use csb_envelope::{Did, InstructionId, Timestamp};
use csb_sig::rules::{Charge, Quorum, RuleSource};
use serde::Serialize;

use crate::{AuditId, Delegation, EventKind, Step, TreeHead};

/// What a verified [`Bundle`](crate::Bundle) shows.
///
/// The grants and instructions are their signers' word. That they arrived, when, and what came of
/// them is the word of [`recorded_by`](Self::recorded_by).
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Evidence {
    /// Who authorised whom to do what, and where that stood at `as_of`.
    pub delegation: Delegation,
    /// The node whose ledger it is.
    pub recorded_by: Did,
    /// When the node signed the checkpoint.
    pub as_of: Timestamp,
    /// The ledger's size and root then.
    pub head: TreeHead,
    /// What happened, oldest first.
    pub trail: Vec<Step>,
    /// Each instruction that was admitted or held, oldest first, with what allowed it.
    pub instructions: Vec<InstructionEvidence>,
    /// The records of the trail that are proven to exist and are not shown, with their kinds
    /// where the node gives them.
    pub withheld: BTreeMap<AuditId, Option<EventKind>>,
    /// Principals who signed something here with a key that has since been revoked.
    pub revoked_signers: BTreeSet<Did>,
    /// Records on the node's word alone: with a token from outside the chain, which no trusted key
    /// could check, or about an instruction that no invocation here bears out. Never an admission.
    pub unchecked: BTreeSet<AuditId>,
}

/// What allowed one instruction, as the checker has worked it out from the signed tokens.
///
/// An instruction that is sent again after `not_acted` or a refusal has one of these for each time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct InstructionEvidence {
    /// The instruction.
    pub instruction_id: InstructionId,
    /// The instruction that its sender says it was carrying out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caused_by: Option<InstructionId>,
    /// The record that holds its invocation.
    pub arrived: AuditId,
    /// The record that admitted it, if one did.
    pub admitted: Option<AuditId>,
    /// A record of its work, where none admitted it. **Its approvals and amounts are then unproven.** The
    /// admission may be withheld, or lost to a restore, or the node may have run it without one.
    pub ran_unadmitted: Option<AuditId>,
    /// The record in which the node says that nothing was done, and gives its amounts back.
    pub not_acted: Option<AuditId>,
    /// The deciding rule of each grant that has rules, root first, and then the executor's own.
    pub rules: Vec<DecidingRule>,
    /// What those rules take from budgets.
    pub charges: Vec<Charge>,
    /// The approvals that those rules need. All were met if it was admitted.
    pub quorums: Vec<Quorum>,
    /// The answers that counted, one for each approver.
    pub answers: Vec<SignedAnswer>,
    /// When the node says that its budgets' windows ended, if its clock had gone back from there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counted_at: Option<Timestamp>,
    /// Its chain has no rules, and it meets the other constraints only as 0.1.0 read them: it has
    /// an argument that looks like a constrained one, or a path that is no longer taken as plain.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub by_earlier_reading: bool,
}

/// The first rule of one set that an instruction meets in full.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DecidingRule {
    /// Who set it. That an executor had such a rule of its own is that executor's word.
    pub source: RuleSource,
    /// Its place in its set, from 1.
    pub number: usize,
    /// The rule, as it was written.
    pub rule: Arc<Value>,
}

/// One approver's answer on an instruction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SignedAnswer {
    /// Who signed it.
    pub approver: Did,
    /// False if it declines.
    pub approves: bool,
    /// The record that holds its token.
    pub record: AuditId,
    /// Why its key is believed.
    pub key: KeyBasis,
}

csb_envelope::wire_enum! {
    /// Why the checker believes that a key is an approver's.
    #[non_exhaustive]
    pub enum KeyBasis as "basis of a key" {
        /// The checker was given it, or a key that announcements link to it.
        Given = "given",
        /// An Origin whose key is believed has endorsed it, so it is that Origin's word.
        Endorsed = "endorsed",
        /// It has since been revoked, and the bundle does not show that the node knew in time.
        Revoked = "revoked",
        /// Nothing vouches for it. Such an answer counts only if it declines.
        Unknown = "unknown",
    }
}
