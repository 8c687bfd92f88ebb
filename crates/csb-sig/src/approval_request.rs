//! What an executor shows an approver, and how the approver checks it.

use csb_envelope::{Code, Did, Digest, Envelope, InstructionId, Part, Refusal, Timestamp};
use serde::{Deserialize, Serialize};

use crate::claims::check_unexpired;
use crate::rules::{Allowance, Quorum};
use crate::{
    Approval, Authorized, Directory, Identity, Invocation, Link, Revocations, Token, VerifiedChain,
};

/// An instruction that awaits approval, in its executor's words. [`verify`](Self::verify) it before
/// showing it to anyone, since only its `message` is signed.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ApprovalRequest {
    /// The pending instruction.
    pub instruction_id: InstructionId,
    /// Where it waits.
    pub executor: Did,
    /// When it is refused, if it is still pending.
    pub expires_at: Timestamp,
    /// The approvals that it needs: all of these.
    pub quorums: Vec<Quorum>,
    /// Those who have approved so far.
    pub approved_by: Vec<Did>,
    /// The JSON text of an A2A request with the signed parts, the invocation and its grants.
    pub message: String,
    /// Key statements for the chain's principals, which an approver may lack.
    pub documents: Vec<String>,
}

impl ApprovalRequest {
    /// A request with no quorum or document yet. `message` is from [`Invocation::to_envelope`].
    pub fn new(id: InstructionId, executor: &Did, expires_at: Timestamp, message: String) -> Self {
        Self {
            instruction_id: id,
            executor: executor.clone(),
            expires_at,
            quorums: Vec::new(),
            approved_by: Vec::new(),
            message,
            documents: Vec::new(),
        }
    }

    /// Whether a quorum names `did`, who may then read and answer it.
    pub fn names(&self, did: &Did) -> bool {
        (self.quorums.iter()).any(|quorum| quorum.named().contains(did))
    }

    /// Checks the invocation, its chain and its content by the approver's own keys.
    ///
    /// An approver that holds revocations should then [check those](VerifiedRequest::check_unrevoked).
    pub fn verify(
        &self,
        directory: &Directory,
        now: Timestamp,
    ) -> Result<VerifiedRequest, Refusal> {
        let invocation = self.invocation()?;
        let directory = directory.with_documents(&self.documents, now);
        // It was fresh when the executor took it in.
        let signed = invocation.authenticate(&directory, now)?;
        let verified = signed.verify(&directory, &self.executor, invocation.issued_at())?;
        check_unexpired(invocation.expires_at(), now).map_err(|it| it.within("the instruction"))?;
        if verified.id() != self.instruction_id {
            return Err(Refusal::new(
                Code::MessageAltered,
                format!(
                    "the executor calls it {}, and it is {}",
                    self.instruction_id,
                    verified.id()
                ),
                "Do not approve it, and tell the executor's operator.",
            ));
        }
        let chain = VerifiedChain::verify(invocation.chain(), &directory, &self.executor, now)?;
        let (authorized, allowance) =
            chain.authorize_on_terms(&verified, &directory, &Revocations::new(), now)?;
        Ok(VerifiedRequest {
            authorized,
            allowance,
            task_id: invocation.signed_id("task_id"),
            context_id: invocation.signed_id("context_id"),
        })
    }

    /// Signs a refusal of it. That gives no authority, so the request need not verify.
    pub fn decline(&self, approver: &Identity, now: Timestamp) -> Result<Token, Refusal> {
        let answered = (self.instruction_id, self.invocation()?.digest());
        Approval::sign(approver, &self.executor, answered, false, now)
    }

    fn invocation(&self) -> Result<std::sync::Arc<Invocation>, Refusal> {
        Invocation::read(&Envelope::parse(self.message.as_bytes())?)
    }
}

/// Leaves out the message, which can be large and private.
impl std::fmt::Debug for ApprovalRequest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ApprovalRequest")
            .field("instruction_id", &self.instruction_id)
            .field("executor", &self.executor)
            .field("quorums", &self.quorums)
            .field("approved_by", &self.approved_by)
            .finish_non_exhaustive()
    }
}

/// A pending instruction as its sender signed it. Only this can be approved.
#[derive(Clone, Debug)]
pub struct VerifiedRequest {
    authorized: Authorized,
    allowance: Allowance,
    task_id: Option<String>,
    context_id: Option<String>,
}

impl VerifiedRequest {
    /// Checks that none of `revocations` has ended a grant of its chain.
    pub fn check_unrevoked(
        &self,
        revocations: &Revocations,
        directory: &Directory,
    ) -> Result<(), Refusal> {
        Link::each(self.authorized.links(), |_, so_far| {
            revocations.check(so_far, directory)
        })
    }

    /// The task and the context that it belongs to, if its sender signed them. They can decide what it means.
    pub fn task_and_context(&self) -> (Option<&str>, Option<&str>) {
        (self.task_id.as_deref(), self.context_id.as_deref())
    }

    /// Who asks, under which grants, and for what. Its invocation's parts are what the host will get.
    pub fn authorized(&self) -> &Authorized {
        &self.authorized
    }

    /// What its grants' rules ask. The executor's own rules may ask more.
    pub fn allowance(&self) -> &Allowance {
        &self.allowance
    }

    /// The sender's own parts, which are for people alone if the allowance [withholds](Allowance::withholds_text) them.
    pub fn senders_parts(&self) -> &[Part] {
        self.authorized.invocation().claims().parts()
    }

    /// The instruction's id, and the hash of its invocation.
    pub fn answered(&self) -> (InstructionId, Digest) {
        let invocation = self.authorized.invocation();
        (invocation.id(), invocation.claims().digest())
    }

    /// Signs an approval of it, for its executor to import.
    pub fn approve(&self, approver: &Identity, now: Timestamp) -> Result<Token, Refusal> {
        let executor = self.authorized.invocation().executor();
        Approval::sign(approver, executor, self.answered(), true, now)
    }
}
