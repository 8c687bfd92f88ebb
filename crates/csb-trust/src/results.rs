//! Signed results and receipts, by which the two ends of an instruction check each other's
//! records (§5.3.1, steps 6 and 7).

use csb_envelope::json::{self, Value};
use csb_envelope::{Code, Did, Digest, InstructionId, Level, Quoted, Refusal, Timestamp};
use csb_sig::{Authorized, Directory, Identity, Message, Statement, Token};
use serde_json::json;

use crate::Outcome;

/// How a statement's `audit_id` starts. The number of the record follows.
const AUDIT_ID_PREFIX: &str = "log_";

/// What one end keeps of an instruction, to sign its own word on it and to check the other end's.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InstructionRecord {
    /// The instruction.
    pub id: InstructionId,
    /// Who signed it, if anyone did.
    pub sender: Option<Did>,
    /// Whom it was sent to.
    pub executor: Did,
    /// The hash of its message. With none, no result or receipt agrees with this record.
    pub msg_hash: Option<Digest>,
    /// The level that it asked for.
    pub level: Level,
    /// The number of its entry in this end's audit log.
    pub log_number: u64,
}

impl InstructionRecord {
    /// A record from a host's own storage, with no sender and no hash yet.
    pub fn new(id: InstructionId, executor: &Did, level: Level, log_number: u64) -> Self {
        Self {
            id,
            sender: None,
            executor: executor.clone(),
            msg_hash: None,
            level,
            log_number,
        }
    }

    /// The record that `sender` keeps of its `message` to `executor`.
    pub fn sent(message: &Message, sender: &Did, executor: &Did, log_number: u64) -> Self {
        let claims = message.invocation();
        Self {
            sender: Some(sender.clone()),
            msg_hash: claims.msg_hash(),
            ..Self::new(message.id(), executor, claims.level(), log_number)
        }
    }

    /// The record that an executor keeps of an instruction that it has verified.
    pub fn received(authorized: &Authorized, log_number: u64) -> Self {
        let invocation = authorized.invocation();
        let claims = invocation.claims();
        let executor = invocation.executor();
        Self {
            sender: Some(invocation.sender().clone()),
            msg_hash: claims.msg_hash(),
            ..Self::new(invocation.id(), executor, claims.level(), log_number)
        }
    }

    /// Signs, as the executor, how the instruction stands. The sender reads it as a [`SignedResult`].
    pub fn sign_result(
        &self,
        executor: &Identity,
        outcome: &Outcome,
        now: Timestamp,
    ) -> Result<Token, Refusal> {
        let claims = self.claims(self.sender.as_ref()).into_iter().chain([
            ("status", json!(outcome.status)),
            ("finished", json!(outcome.finished)),
            ("level", json!(outcome.level)),
            ("cross_domain", json!(outcome.cross_domain)),
            ("sandbox", json!(outcome.sandbox)),
            ("output_hash", json!(outcome.output_hash)),
        ]);
        Statement::sign(executor, SignedResult::KIND, claims, now)
    }

    /// Signs, as the sender, its own record. The executor reads it as a [`SignedReceipt`].
    pub fn sign_receipt(&self, sender: &Identity, now: Timestamp) -> Result<Token, Refusal> {
        let claims = self.claims(Some(&self.executor));
        Statement::sign(sender, SignedReceipt::KIND, claims, now)
    }

    fn claims(&self, other_end: Option<&Did>) -> [(&'static str, Value); 4] {
        let audit_id = format!("{AUDIT_ID_PREFIX}{}", self.log_number);
        [
            ("aud", json!(other_end)),
            ("instruction_id", json!(self.id)),
            ("msg_hash", json!(self.msg_hash)),
            ("audit_id", audit_id.into()),
        ]
    }
}

/// An executor's result whose signature has been checked.
///
/// Anyone with a known key can sign one, so its [`Outcome`] comes only from
/// [`check_against`](Self::check_against).
#[derive(Clone, Debug)]
pub struct SignedResult {
    theirs: OtherEnd,
    outcome: Outcome,
    issued_at: Timestamp,
}

impl SignedResult {
    /// The `csb_use` of its token.
    pub const KIND: &'static str = "result";

    /// Checks that a live key signed `token`, as a result for `sender`.
    pub fn verify(
        token: &Token,
        sender: &Did,
        directory: &Directory,
        now: Timestamp,
    ) -> Result<Self, Refusal> {
        let statement = Statement::verify(token, Self::KIND, directory, now)?;
        let statement = statement.addressed_to(sender)?;
        let members = statement.members();
        Ok(Self {
            theirs: OtherEnd::read(&statement)?,
            outcome: Outcome {
                status: members.required("status", json::parsed)?,
                finished: members.optional("finished", json::parsed)?,
                level: members.required("level", json::parsed)?,
                cross_domain: members.required("cross_domain", json::flag)?,
                sandbox: members.optional("sandbox", json::parsed)?,
                output_hash: members.optional("output_hash", json::parsed)?,
            },
            issued_at: statement.issued_at(),
        })
    }

    /// The instruction concerned, by which to find the sender's own record.
    pub fn instruction_id(&self) -> InstructionId {
        self.theirs.id
    }

    /// The outcome, if the executor of `sent` signed it, for that very message and at no higher a
    /// level than was asked for. Otherwise the code is `message_altered`.
    pub fn check_against(&self, sent: &InstructionRecord) -> Result<Outcome, Refusal> {
        self.theirs.check(sent, "executor", Some(&sent.executor))?;
        check_agrees(sent, "level", self.outcome.level <= sent.level)?;
        Ok(self.outcome)
    }

    /// The number of the instruction's entry in the executor's audit log.
    pub fn log_number(&self) -> u64 {
        self.theirs.log_number
    }

    /// When it was signed. Of two results with one date, the one that is further along is newer.
    pub fn issued_at(&self) -> Timestamp {
        self.issued_at
    }
}

/// A sender's receipt whose signature has been checked. It proves nothing until it is
/// [checked against](Self::check_against) the executor's own record.
#[derive(Clone, Debug)]
pub struct SignedReceipt(OtherEnd);

impl SignedReceipt {
    /// The `csb_use` of its token.
    pub const KIND: &'static str = "receipt";

    /// Checks that a live key signed `token`, as a receipt for `executor`.
    pub fn verify(
        token: &Token,
        executor: &Did,
        directory: &Directory,
        now: Timestamp,
    ) -> Result<Self, Refusal> {
        let statement = Statement::verify(token, Self::KIND, directory, now)?;
        OtherEnd::read(&statement.addressed_to(executor)?).map(Self)
    }

    /// The instruction concerned, by which to find the executor's own record.
    pub fn instruction_id(&self) -> InstructionId {
        self.0.id
    }

    /// Checks that the sender of `received` signed it, for that very message. Otherwise the code
    /// is `message_altered`.
    pub fn check_against(&self, received: &InstructionRecord) -> Result<(), Refusal> {
        self.0.check(received, "sender", received.sender.as_ref())
    }

    /// Who signed it.
    pub fn signer(&self) -> &Did {
        &self.0.signer
    }

    /// The number of the instruction's entry in the sender's audit log.
    pub fn log_number(&self) -> u64 {
        self.0.log_number
    }
}

/// What a result and a receipt both say of their signer's record.
#[derive(Clone, Debug)]
struct OtherEnd {
    signer: Did,
    id: InstructionId,
    msg_hash: Digest,
    log_number: u64,
}

impl OtherEnd {
    fn read(statement: &Statement<'_>) -> Result<Self, Refusal> {
        let members = statement.members();
        Ok(Self {
            signer: statement.issuer().clone(),
            id: members.required("instruction_id", json::parsed)?,
            msg_hash: members.required("msg_hash", json::parsed)?,
            log_number: members.required("audit_id", log_number)?,
        })
    }

    /// `expected` is who has that `role` in `ours`.
    fn check(
        &self,
        ours: &InstructionRecord,
        role: &str,
        expected: Option<&Did>,
    ) -> Result<(), Refusal> {
        check_agrees(ours, "instruction", self.id == ours.id)?;
        check_agrees(ours, role, Some(&self.signer) == expected)?;
        check_agrees(ours, "message", Some(self.msg_hash) == ours.msg_hash)
    }
}

fn log_number(value: &Value) -> Result<u64, Refusal> {
    let text = json::text(value)?;
    let digits = text.strip_prefix(AUDIT_ID_PREFIX);
    digits.and_then(|it| it.parse().ok()).ok_or_else(|| {
        Refusal::malformed(
            format!("{} is not an audit id", Quoted::new(text)),
            "Write \"log_\" and the number of the signer's record, such as log_42.",
        )
    })
}

fn check_agrees(ours: &InstructionRecord, point: &str, agrees: bool) -> Result<(), Refusal> {
    if agrees {
        return Ok(());
    }
    let id = ours.id;
    Err(Refusal::new(
        Code::MessageAltered,
        format!("the other end's record of {id} differs from this one in its {point}"),
        "Keep the statement as evidence, and compare both ledgers.",
    ))
}
