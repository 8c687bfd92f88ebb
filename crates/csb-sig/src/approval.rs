use csb_envelope::json;
use csb_envelope::{Did, Digest, InstructionId, Refusal, Timestamp};
use serde_json::json;

use crate::{Directory, Identity, KeyRef, Statement, Token};

/// An approver's signed answer on one pending instruction, whose signature has been checked.
///
/// Anyone with a known key can sign one. It counts only if a [`Quorum`](crate::rules::Quorum) names
/// its [`approver`](Self::approver), and its [`invocation`](Self::invocation) is the pending one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Approval {
    key: KeyRef,
    instruction_id: InstructionId,
    invocation: Digest,
    approves: bool,
}

impl Approval {
    /// The `csb_use` of its token.
    pub const KIND: &'static str = "approval";

    /// Signs an answer for `executor`, on the instruction `id` as the token with the hash `invocation` asked for it.
    pub fn sign(
        approver: &Identity,
        executor: &Did,
        (id, invocation): (InstructionId, Digest),
        approves: bool,
        now: Timestamp,
    ) -> Result<Token, Refusal> {
        let claims = [
            ("aud", json!(executor)),
            ("instruction_id", json!(id)),
            ("invocation", json!(invocation)),
            ("approve", approves.into()),
        ];
        Statement::sign(approver, Self::KIND, claims, now)
    }

    /// Checks that a live key signed `token`, as an answer for `executor`. A decline counts at any date.
    pub fn verify(
        token: &Token,
        executor: &Did,
        directory: &Directory,
        now: Timestamp,
    ) -> Result<Self, Refusal> {
        let statement = Statement::verify_any_date(token, Self::KIND, directory, now)?;
        let statement = statement.addressed_to(executor)?;
        let members = statement.members();
        let approves = members.required("approve", json::flag)?;
        if approves {
            statement.check_begun(directory, now)?;
        }
        Ok(Self {
            key: statement.key().clone(),
            instruction_id: members.required("instruction_id", json::parsed)?,
            invocation: members.required("invocation", json::parsed)?,
            approves,
        })
    }

    /// Who signed it.
    pub fn approver(&self) -> &Did {
        self.key.owner()
    }

    /// The key that signed it.
    pub fn key(&self) -> &KeyRef {
        &self.key
    }

    /// The instruction that it answers.
    pub fn instruction_id(&self) -> InstructionId {
        self.instruction_id
    }

    /// The [hash](crate::Invocation::digest) of the invocation, so that a reused `jti` inherits nothing.
    pub fn invocation(&self) -> Digest {
        self.invocation
    }

    /// False if it declines.
    pub fn approves(&self) -> bool {
        self.approves
    }
}
