use csb_envelope::{Did, Digest, InstructionId, Level, SandboxLevel};
use csb_mem::AuditId;
use csb_trust::TaskStatus;
use serde::Serialize;

/// An executor's signed word on an instruction, checked against the sender's own record of it.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct TaskResult {
    pub(super) instruction_id: InstructionId,
    pub(super) executor: Did,
    pub(super) status: TaskStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) finished: Option<TaskStatus>,
    pub(super) level: Level,
    pub(super) cross_domain: bool,
    pub(super) sandbox: Option<SandboxLevel>,
    pub(super) output_hash: Option<Digest>,
    pub(super) executor_audit_id: AuditId,
    pub(super) sender_audit_id: AuditId,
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
