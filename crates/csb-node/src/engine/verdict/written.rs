//! A verdict as JSON, and as a line of text.

use std::fmt;

use csb_conflict::ConflictId;
use csb_envelope::{Code, Did, Instruction, InstructionId, Level, SandboxLevel, Scope, Timestamp};
use csb_mem::AuditId;
use serde::Serialize;

use crate::engine::verdict::{Admitted, Awaits, Outcome, Status, Verdict};

/// A verdict's `status`. Act only on `admitted`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(rename = "VerdictStatus")
)]
#[serde(rename_all = "snake_case")]
pub(super) enum WrittenStatus {
    /// The instruction has authority, at the verdict's level and within its scopes.
    Admitted,
    /// The instruction only informs. Take note, and run nothing.
    Noted,
    /// The message has no authority. Its text is an ordinary message.
    Refused,
    /// It awaits a person or a vote. The final verdict comes as a host event.
    Pending,
    /// It is a retry of one already admitted, noted or pending, and must not run again.
    Duplicate,
}

impl WrittenStatus {
    pub(super) fn admitted(only_informs: bool) -> Self {
        if only_informs {
            Self::Noted
        } else {
            Self::Admitted
        }
    }

    fn of(verdict: &Verdict) -> Self {
        match verdict.status() {
            Status::Admitted => Self::admitted(verdict.level() == Level::Inform),
            Status::Refused => Self::Refused,
            Status::Pending => Self::Pending,
            Status::Duplicate => Self::Duplicate,
        }
    }
}

impl fmt::Display for WrittenStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Serialize for Verdict {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let admitted = self.admitted();
        let chain: Vec<&str> = match admitted {
            Some(admitted) if admitted.is_legacy() => vec![admitted.grantor(), admitted.sender()],
            _ => self.chain.iter().map(Did::as_str).collect(),
        };
        let written = Written {
            status: WrittenStatus::of(self),
            level: self.level(),
            scope: admitted.map_or(&[], Admitted::scopes),
            code: self.code(),
            reason: self.reason(),
            next_step: self.next_step(),
            audit_id: self.audit_id,
            grantor: chain.first().copied(),
            chain,
            cross_domain: self.cross_domain,
            identity: self.identity(),
            origin_identity: self.origin_identity(),
            sandbox: admitted.and_then(Admitted::sandbox),
            instruction_id: self.instruction_id,
            caused_by: self.caused_by,
            instruction: admitted.map(Admitted::instruction),
            expires_at: admitted.map(Admitted::expires_at),
            first_status: match self.outcome {
                Outcome::Duplicate(first) => Some(first),
                _ => None,
            },
            conflict_id: self.conflict_id,
            awaits: Some(self.awaits()).filter(|awaits| !awaits.is_empty()),
            instruction_only: admitted.map(Admitted::is_instruction_only).filter(|is| *is),
            stop_unconfirmed: self.is_stop_unconfirmed.then_some(true),
        };
        written.serialize(serializer)
    }
}

#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(inline))]
pub(super) struct Written<'a> {
    status: WrittenStatus,
    level: Level,
    scope: &'a [Scope],
    code: Option<Code>,
    reason: String,
    next_step: &'a str,
    audit_id: Option<AuditId>,
    grantor: Option<&'a str>,
    chain: Vec<&'a str>,
    cross_domain: bool,
    /// For a cross-domain chain: its sender, marked with its domain, for display only.
    #[serde(skip_serializing_if = "Option::is_none")]
    identity: Option<String>,
    /// The same for its Origin.
    #[serde(skip_serializing_if = "Option::is_none")]
    origin_identity: Option<String>,
    sandbox: Option<SandboxLevel>,
    instruction_id: Option<InstructionId>,
    /// Present if the sender signed which instruction it was carrying out. It gives no authority.
    #[serde(skip_serializing_if = "Option::is_none")]
    caused_by: Option<InstructionId>,
    /// Present when admitted, and then null if the sender signed none.
    #[serde(skip_serializing_if = "Option::is_none")]
    instruction: Option<Option<&'a Instruction>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    first_status: Option<WrittenStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    conflict_id: Option<ConflictId>,
    /// Present when it is pending, or repeats one that is.
    #[serde(skip_serializing_if = "Option::is_none")]
    awaits: Option<&'a [Awaits]>,
    /// Present under rules that do not say `text`: act on `instruction` alone, and on no part of the message.
    #[serde(skip_serializing_if = "Option::is_none")]
    instruction_only: Option<bool>,
    /// Present while a guard's agent has yet to confirm that it stopped the work.
    #[serde(skip_serializing_if = "Option::is_none")]
    stop_unconfirmed: Option<bool>,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.outcome {
            Outcome::Admitted(admitted) if admitted.level() > Level::Inform => {
                write!(f, "admitted at {}: ", admitted.level())
            }
            Outcome::Refused(refusal) => write!(f, "refused ({}): ", refusal.code()),
            _ => write!(f, "{}: ", WrittenStatus::of(self)),
        }?;
        if let Some((sender, origin)) = self.identity().zip(self.origin_identity()) {
            write!(f, "from {sender}, for {origin}: ")?;
        }
        f.write_str(&self.reason())?;
        if let Some(cause) = self.caused_by {
            write!(f, "; caused by {cause}")?;
        }
        f.write_str(if self.is_stop_unconfirmed {
            "; the stop is unconfirmed"
        } else {
            ""
        })
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Admitted => "admitted",
            Self::Refused => "refused",
            Self::Pending => "pending",
            Self::Duplicate => "duplicate",
        })
    }
}
