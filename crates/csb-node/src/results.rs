//! Signed results and receipts, by which the two ends of an instruction check each other's
//! records (§5.3.1, steps 6 and 7).

use std::sync::Arc;

use csb_envelope::{
    Code, DelegationRef, Did, Digest, InstructionId, Level, Refusal, SandboxLevel, Timestamp, json,
};
use csb_mem::{AuditId, Event, EventKind};
use csb_sig::{Message, Statement, Token};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::state::{Change, Outcome, Phase, Row, Task, Timer};
use crate::step::Step;
use crate::{Config, Error, Imported, Node};

pub(crate) const RESULT: &str = "result";
pub(crate) const RECEIPT: &str = "receipt";

/// An executor's signed word on an instruction, checked against the sender's own record of it.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct TaskResult {
    instruction_id: InstructionId,
    executor: Did,
    status: TaskStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    finished: Option<TaskStatus>,
    level: Level,
    cross_domain: bool,
    sandbox: Option<SandboxLevel>,
    output_hash: Option<Digest>,
    executor_audit_id: AuditId,
    sender_audit_id: AuditId,
}

csb_envelope::wire_enum! {
    /// How an instruction stands at its executor, as a [`TaskResult`] tells it.
    ///
    /// The order is that in which an instruction can pass through them.
    #[non_exhaustive]
    pub enum TaskStatus as "task's status" {
        /// It awaits a person or a vote.
        Pending = "pending",
        /// It was pending, and then refused.
        Refused = "refused",
        /// It is live, and may have started.
        Admitted = "admitted",
        /// It lost a conflict, its authority or its time before it finished.
        Stopped = "stopped",
        /// The host reports that it succeeded.
        Completed = "completed",
        /// The host reports that it failed.
        Failed = "failed",
    }
}

impl TaskResult {
    /// The instruction concerned.
    pub fn instruction_id(&self) -> InstructionId {
        self.instruction_id
    }

    /// The principal that signed it.
    pub fn executor(&self) -> &Did {
        &self.executor
    }

    /// How the instruction stood.
    pub fn status(&self) -> TaskStatus {
        self.status
    }

    /// For an instruction that was stopped: whether its work went on, and then completed or failed.
    pub fn finished(&self) -> Option<TaskStatus> {
        self.finished
    }

    /// The level that the executor gave it.
    pub fn level(&self) -> Level {
        self.level
    }

    /// Whether the executor ran it as a cross-domain instruction.
    pub fn is_cross_domain(&self) -> bool {
        self.cross_domain
    }

    /// The sandbox that it was given.
    pub fn sandbox(&self) -> Option<SandboxLevel> {
        self.sandbox
    }

    /// Whether `output` is what the executor signed for.
    pub fn covers(&self, output: impl AsRef<[u8]>) -> bool {
        self.output_hash == Some(Digest::of(output))
    }

    /// The record of the verdict, in the executor's ledger.
    pub fn executor_audit_id(&self) -> AuditId {
        self.executor_audit_id
    }

    /// The record of the sending, in this node's ledger.
    pub fn sender_audit_id(&self) -> AuditId {
        self.sender_audit_id
    }
}

/// What a sender keeps of an instruction, to check its result.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Sent {
    id: InstructionId,
    executor: Did,
    msg_hash: Option<Digest>,
    level: Level,
    delegations: Vec<DelegationRef>,
    chain: Vec<Did>,
    private: bool,
    pub(crate) audit_id: AuditId,
    forget_at: Timestamp,
    /// The newest result taken in: its date and its status.
    result: Option<(Timestamp, TaskStatus)>,
    /// Whether that result says that the work finished after it was stopped.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    finished_late: bool,
}

impl Sent {
    pub(crate) fn new(
        message: &Message,
        executor: Did,
        event: &Event,
        audit_id: AuditId,
        config: &Config,
    ) -> Self {
        let invocation = message.invocation();
        let window = if event.cross_domain {
            Task::REPORT_WINDOW
        } else {
            config.quotas.retry_window
        };
        Self {
            id: message.id(),
            executor,
            msg_hash: invocation.msg_hash(),
            level: invocation.level(),
            delegations: event.delegations.clone(),
            chain: event.chain.clone(),
            private: invocation.chain().is_private(),
            audit_id,
            forget_at: invocation.expires_at() + window,
            result: None,
            finished_late: false,
        }
    }
}

impl Row for Sent {
    type Key = InstructionId;
    type Tag = ();

    const PLURAL: &str = "sent instructions";

    fn key(&self) -> InstructionId {
        self.id
    }

    fn owner(&self) -> Option<&Did> {
        None
    }

    fn expires_at(&self) -> Timestamp {
        self.forget_at
    }

    fn timer(&self) -> Timer {
        Timer::Forget(self.forget_at)
    }

    fn tags(&self) -> impl Iterator<Item = ()> {
        std::iter::empty()
    }
}

impl Task {
    pub(crate) fn status(&self) -> TaskStatus {
        match self.phase {
            Phase::AwaitingMapping | Phase::AwaitingRuling(_) => TaskStatus::Pending,
            Phase::Refused(_) => TaskStatus::Refused,
            Phase::Admitted | Phase::Started => TaskStatus::Admitted,
            Phase::Lapsed | Phase::Stopped(_) => TaskStatus::Stopped,
            Phase::Finished(outcome) => outcome.status(),
        }
    }
}

impl Outcome {
    fn status(self) -> TaskStatus {
        match self.failed {
            true => TaskStatus::Failed,
            false => TaskStatus::Completed,
        }
    }
}

impl Node {
    /// Signs how an instruction stands here, for its sender to [import](Self::import).
    ///
    /// It names the message's hash and this node's record, and is marked if it is cross-domain.
    pub fn result(&self, id: InstructionId) -> Result<Token, Error> {
        self.sign_result(&*self.write(|step| step.rechecked(id))?)
    }

    pub(crate) fn sign_result(&self, task: &Task) -> Result<Token, Error> {
        let late = task.late_report.as_deref().copied();
        let output = match task.phase {
            Phase::Finished(outcome) => outcome.output,
            _ => late.and_then(|outcome| outcome.output),
        };
        let claims = [
            ("aud", json!(task.sender())),
            ("instruction_id", json!(task.id)),
            ("msg_hash", json!(task.msg_hash)),
            ("status", json!(task.status())),
            ("finished", json!(late.map(Outcome::status))),
            ("level", json!(task.local_level())),
            ("cross_domain", json!(task.local.is_some())),
            ("sandbox", json!(task.sandbox())),
            ("output_hash", json!(output)),
            ("audit_id", json!(task.audit_id)),
        ];
        Ok(Statement::sign(
            &self.identity()?,
            RESULT,
            claims,
            self.now(),
        )?)
    }

    /// Signs this sender's own record of an instruction, for its executor to [import](Self::import).
    pub fn receipt(&self, id: InstructionId) -> Result<Token, Error> {
        let sent = self.write(|step| step.sent(id))?;
        let claims = [
            ("aud", json!(sent.executor)),
            ("instruction_id", json!(id)),
            ("msg_hash", json!(sent.msg_hash)),
            ("audit_id", json!(sent.audit_id)),
        ];
        Ok(Statement::sign(
            &self.identity()?,
            RECEIPT,
            claims,
            self.now(),
        )?)
    }
}

impl Step<'_> {
    fn sent(&self, id: InstructionId) -> Result<Arc<Sent>, Refusal> {
        self.state.sent.find(&id).cloned().ok_or_else(|| {
            Refusal::new(
                Code::Expired,
                format!("{id} was not sent from here, or was sent long ago"),
                "Use the home that sent it, within a day of its expiry.",
            )
        })
    }

    pub(crate) fn take_result(&mut self, token: &Token) -> Result<Imported, Refusal> {
        let statement = Statement::verify(token, RESULT, &self.state.directory, self.now)?
            .addressed_to(&self.node.did)?;
        let members = statement.members();
        let sent = self.sent(members.required("instruction_id", json::parsed)?)?;
        let result = TaskResult {
            instruction_id: sent.id,
            executor: statement.issuer().clone(),
            status: members.required("status", json::parsed)?,
            finished: members.optional("finished", json::parsed)?,
            level: members.required("level", json::parsed)?,
            cross_domain: members.required("cross_domain", json::flag)?,
            sandbox: members.optional("sandbox", json::parsed)?,
            output_hash: members.optional("output_hash", json::parsed)?,
            executor_audit_id: members.required("audit_id", json::parsed)?,
            sender_audit_id: sent.audit_id,
        };
        check_agreement(
            sent.id,
            [
                ("executor", result.executor == sent.executor),
                (
                    "message",
                    Some(members.required("msg_hash", json::parsed)?) == sent.msg_hash,
                ),
                ("level", result.level <= sent.level),
            ],
        )?;

        let late = (result.finished).map(|how| format!(", though its work {how} after that"));
        let summary = format!(
            "{} reports {} as {}{}, and its record agrees with {}",
            result.executor,
            sent.id,
            result.status,
            late.unwrap_or_default(),
            sent.audit_id
        );
        let imported = Imported::new(RESULT, summary).with_result(result.clone());
        // Other signers date in whole seconds. Of two with one date, the one further along is newer.
        let newest = Some((statement.issued_at(), result.status));
        let finished_late = result.finished.is_some();
        if (newest, finished_late) <= (sent.result, sent.finished_late) {
            return Ok(imported.unchanged());
        }
        let mut event = Event::new(EventKind::ResultReceived)
            .by(&self.node.did)
            .with_token(token.as_str());
        (event.delegations, event.chain) = (sent.delegations.clone(), sent.chain.clone());
        (event.instruction_id, event.level, event.cross_domain) =
            (Some(sent.id), Some(result.level), result.cross_domain);
        let event = event
            .with("what", RESULT)
            .with("executor", result.executor.as_str())
            .with("outcome", result.status.as_str())
            .with("finished", result.finished.map(TaskStatus::as_str));
        self.record(
            event.with("their_audit_id", result.executor_audit_id.to_string()),
            sent.private,
        );
        self.state.change(Change::Sent(Arc::new(Sent {
            result: newest,
            finished_late,
            ..Sent::clone(&sent)
        })));
        Ok(imported)
    }

    pub(crate) fn take_receipt(&mut self, token: &Token) -> Result<Imported, Refusal> {
        let statement = Statement::verify(token, RECEIPT, &self.state.directory, self.now)?
            .addressed_to(&self.node.did)?;
        let members = statement.members();
        let task = self.task(members.required("instruction_id", json::parsed)?)?;
        let theirs: AuditId = members.required("audit_id", json::parsed)?;
        check_agreement(
            task.id,
            [
                ("sender", task.sender() == Some(statement.issuer())),
                (
                    "message",
                    members.required("msg_hash", json::parsed::<Digest>)? == task.msg_hash,
                ),
            ],
        )?;

        let summary = format!(
            "the record {theirs} of {} agrees with {}",
            statement.issuer(),
            task.audit_id
        );
        if task.receipted {
            return Ok(Imported::new(RECEIPT, summary).unchanged());
        }
        let event = self
            .event_about(EventKind::ResultReceived, &task)
            .with_token(token.as_str());
        self.record(
            event
                .with("what", RECEIPT)
                .with("their_audit_id", theirs.to_string()),
            task.private,
        );
        self.state.change(Change::Task(Arc::new(Task {
            receipted: true,
            ..Task::clone(&task)
        })));
        Ok(Imported::new(RECEIPT, summary))
    }
}

fn check_agreement<const N: usize>(
    id: InstructionId,
    points: [(&str, bool); N],
) -> Result<(), Refusal> {
    match points.iter().find(|(_, agrees)| !agrees) {
        Some((point, _)) => Err(Refusal::new(
            Code::MessageAltered,
            format!("the other end's record of {id} differs from this one in its {point}"),
            "Keep the statement as evidence, and compare both ledgers.",
        )),
        None => Ok(()),
    }
}
