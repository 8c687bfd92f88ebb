//! The notice that asks for an approval.

use csb_envelope::json::Value;
use csb_envelope::{Did, Digest, Instruction, InstructionId, Timestamp};
use serde_json::json;

use super::{Draft, Facts, Privacy};
use crate::{Kind, Priority};

/// An instruction that awaits approval.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) id: InstructionId,
    pub(crate) sender: Did,
    /// `None` if it is private.
    pub(crate) asked: Option<Instruction>,
    pub(crate) expires_at: Timestamp,
}

impl Request {
    pub(super) fn data(&self) -> Value {
        json!({
            "instruction_id": self.id,
            "sender": self.sender,
            "instruction": self.asked,
            "expires_at": self.expires_at,
        })
    }
}

impl Draft {
    /// HIGH, for each approver who can count: `sender` wants the instruction `id` approved before
    /// `expires_at`. `invocation` is the hash of its token, so a reused `jti` makes another notice.
    ///
    /// Raise it with [`Outbox::ask`](crate::Outbox::ask), and call
    /// [`Outbox::stop_asking`](crate::Outbox::stop_asking) once an answer is of no use.
    pub fn approval_requested(
        (id, invocation): (InstructionId, Digest),
        sender: &Did,
        instruction: &Instruction,
        expires_at: Timestamp,
        privacy: Privacy,
    ) -> Self {
        let facts = Facts::Approval(Request {
            id,
            sender: sender.clone(),
            asked: (privacy == Privacy::Public).then(|| instruction.clone()),
            expires_at,
        });
        let cause = format!("{id}\0{invocation}");
        Self::new(Kind::ApprovalRequested, Priority::High, cause, facts)
    }
}
