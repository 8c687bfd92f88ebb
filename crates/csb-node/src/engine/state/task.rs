//! One instruction that the node has taken on, and the phases that it passes through.

use std::time::Duration;

use csb_conflict::ConflictId;
use csb_envelope::{
    Code, Did, Digest, Domain, Instruction, InstructionId, Level, LocalEntry, Refusal,
    SandboxLevel, Scope, Scopes, Timestamp,
};
use csb_mem::AuditId;
use csb_sig::KeyRef;
use csb_sig::rules::Charge;
use csb_trust::TaskStatus;
use serde::{Deserialize, Serialize};

use crate::engine::state::duties::{Approvals, Spending};

/// An instruction that the node has taken on: all that is needed to check it again, but not its text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Task {
    pub(crate) id: InstructionId,
    pub(crate) basis: Basis,
    pub(crate) msg_hash: Digest,
    /// What was asked for, in the sender's own names.
    pub(crate) level: Level,
    pub(crate) scopes: Scopes,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) instruction: Option<Instruction>,
    /// For an MCP call, the scope that it needs here. Its `instruction` is abridged once rules have decided it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) call_scope: Option<Scope>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) caused_by: Option<InstructionId>,
    /// What a cross-domain instruction gets here instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) local: Option<Box<Local>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) private: bool,
    /// Whether the sender has signed for its own record of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) receipted: bool,
    pub(crate) expires_at: Timestamp,
    pub(crate) forget_at: Timestamp,
    /// The record of its verdict.
    pub(crate) audit_id: AuditId,
    /// The other records by which the host may know this attempt: earlier verdicts, and its start.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) known_by: Vec<AuditId>,
    /// Whether an earlier attempt under its id was reported as not acted on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_later_attempt: bool,
    phase: Phase,
    /// Whether `[resources]` must list its resource. What 0.1.0 took on goes on without that.
    #[serde(default)]
    pub(crate) must_be_listed: bool,
    /// How the work ended, if the host reported that after it was stopped or had expired.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) late_report: Option<Box<Outcome>>,
    /// The decisions and votes that it had won when it expired.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) awards: Option<csb_conflict::Awards>,
    /// Whether rules keep the message's own parts from the host.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) withholds_text: bool,
    /// Whether it met constraints that have no rules.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_plain_conditions: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) spending: Option<Spending>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) approvals: Option<Box<Approvals>>,
    /// Whether a guard took it on, so that it has a job.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_guarded: bool,
    /// Whether that guard has started it, so that only the agent can confirm a stop.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_with_agent: bool,
}

/// What the host has reported of an instruction's work.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub(crate) failed: bool,
    /// Whether it failed with nothing done.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) not_acted: bool,
    /// Whether it failed because it was cut short.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) canceled: bool,
    pub(crate) output: Option<Digest>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Basis {
    Signed(Signed),
    Legacy {
        peer: String,
        entry: Box<LocalEntry>,
        /// The other domains that it came from or through.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        domains: Vec<Domain>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Signed {
    pub(crate) key: KeyRef,
    /// The last grant's digest, which fixes the whole chain. `None` for an Origin's own instruction.
    pub(crate) grant: Option<Digest>,
    pub(crate) principals: Vec<Did>,
    pub(crate) lifetime_ms: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) sandbox_hint: Option<SandboxLevel>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Local {
    pub(crate) level: Level,
    pub(crate) scopes: Option<Scopes>,
    pub(crate) sandbox: Option<SandboxLevel>,
    pub(crate) hops: u8,
    pub(crate) reason: String,
    /// Its place before the arbiter, if it had to wait for a mapping.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) arrival: Option<csb_conflict::Arrival>,
}

/// Where an instruction is in its life. In a running node, only `Engine::set_phase` moves it on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    /// In this phase and the next it may await approval too.
    AwaitingMapping,
    AwaitingRuling(ConflictId),
    AwaitingApproval,
    /// It was never live, so its `jti` is free and it spent no use.
    Refused(Refusal),
    Admitted,
    Started,
    /// Its time ran out before the host reported on it.
    Lapsed,
    Stopped(Refusal),
    Finished(Outcome),
}

impl Phase {
    pub(crate) fn is_pending(&self) -> bool {
        matches!(
            self,
            Self::AwaitingMapping | Self::AwaitingRuling(_) | Self::AwaitingApproval
        )
    }

    pub(crate) fn is_open(&self) -> bool {
        self.is_pending() || matches!(self, Self::Admitted | Self::Started)
    }
}

impl Outcome {
    pub(crate) fn status(self) -> TaskStatus {
        match self.failed {
            true if self.not_acted => TaskStatus::NotActed,
            true => TaskStatus::Failed,
            false => TaskStatus::Completed,
        }
    }
}

impl Task {
    /// How long the two ends of a cross-domain instruction, or of one that was cut off, may take
    /// to report on it.
    pub(crate) const REPORT_WINDOW: Duration = Duration::from_secs(24 * 3600);

    /// A local task with no `instruction`, which has passed no check of this executor yet.
    pub(crate) fn new(
        id: InstructionId,
        basis: Basis,
        msg_hash: Digest,
        level: Level,
        scopes: Scopes,
        expires_at: Timestamp,
        retry_window: Duration,
    ) -> Self {
        Self {
            id,
            basis,
            msg_hash,
            level,
            scopes,
            instruction: None,
            call_scope: None,
            caused_by: None,
            local: None,
            private: false,
            receipted: false,
            expires_at,
            forget_at: expires_at + retry_window,
            audit_id: AuditId::new(0),
            known_by: Vec::new(),
            is_later_attempt: false,
            phase: Phase::Admitted,
            must_be_listed: true,
            late_report: None,
            awards: None,
            withholds_text: false,
            has_plain_conditions: false,
            spending: None,
            approvals: None,
            is_guarded: false,
            is_with_agent: false,
        }
    }

    pub(crate) fn phase(&self) -> &Phase {
        &self.phase
    }

    /// A copy in another phase. To move a stored instruction on, use `Engine::set_phase`.
    pub(crate) fn in_phase(self, phase: Phase) -> Self {
        Self { phase, ..self }
    }

    pub(crate) fn without_instruction(&self) -> Self {
        Self {
            instruction: None,
            ..self.clone()
        }
    }

    /// A copy without what retention erases. It keeps its id and how it ended.
    pub(crate) fn erased(&self) -> Self {
        let mut task = self.without_instruction();
        // An amount is an argument.
        task.spending = None;
        // A reason can quote arguments, as that of a lost conflict does.
        if let Phase::Refused(refusal) | Phase::Stopped(refusal) = &mut task.phase {
            let reason = "retention has erased the reason";
            *refusal = Refusal::new(refusal.code(), reason, "Send a new instruction.");
        }
        task
    }

    /// When the node may forget it, once it has ended.
    pub(crate) fn kept_until(&self) -> Timestamp {
        match self.local.is_some() || matches!(self.phase, Phase::Stopped(_)) {
            _ if self.is_stop_unconfirmed() => Timestamp::MAX,
            true => self.forget_at.max(self.expires_at + Self::REPORT_WINDOW),
            false => self.forget_at,
        }
    }

    /// A copy as it stands once the host has reported `outcome`. What had ended stays ended.
    pub(crate) fn finished(&self, outcome: Outcome) -> Self {
        let mut task = self.clone();
        match task.phase {
            Phase::Lapsed | Phase::Stopped(_) => task.late_report = Some(outcome.into()),
            _ => task.phase = Phase::Finished(outcome),
        }
        task
    }

    pub(crate) fn status(&self) -> TaskStatus {
        match self.phase {
            Phase::AwaitingMapping | Phase::AwaitingRuling(_) | Phase::AwaitingApproval => {
                TaskStatus::Pending
            }
            Phase::Refused(_) => TaskStatus::Refused,
            Phase::Admitted | Phase::Started => TaskStatus::Admitted,
            _ if self.is_stop_unconfirmed() => TaskStatus::StopUnconfirmed,
            Phase::Lapsed | Phase::Stopped(_) => TaskStatus::Stopped,
            Phase::Finished(outcome) => outcome.status(),
        }
    }

    /// Whether it has ended while its agent, as far as anyone has seen, works on.
    pub(crate) fn is_stop_unconfirmed(&self) -> bool {
        let is_cut_off = matches!(self.phase, Phase::Lapsed | Phase::Stopped(_));
        self.is_with_agent && is_cut_off && self.late_report.is_none()
    }

    /// The code with which it ended against its will.
    pub(crate) fn ending(&self) -> Option<Code> {
        match &self.phase {
            Phase::Refused(why) | Phase::Stopped(why) => Some(why.code()),
            Phase::Lapsed => Some(Code::Expired),
            _ => None,
        }
    }

    /// Whether the node keeps its message while it waits.
    pub(crate) fn keeps_message(&self) -> bool {
        self.approvals.is_some() || self.is_guarded || self.is_call()
    }

    /// Whether the host needs more to carry it out than the task has.
    pub(crate) fn needs_message(&self) -> bool {
        !self.withholds_text || self.is_call()
    }

    pub(crate) fn is_call(&self) -> bool {
        self.call_scope.is_some()
    }

    /// Whether it is as if it had never come: it takes no use or amount, and its `jti` is free.
    pub(crate) fn is_void(&self) -> bool {
        matches!(self.phase, Phase::Refused(_)) || self.was_not_acted_on()
    }

    pub(crate) fn was_not_acted_on(&self) -> bool {
        match &self.phase {
            Phase::Finished(outcome) => outcome.not_acted,
            _ => self.late_report.as_ref().is_some_and(|late| late.not_acted),
        }
    }

    pub(crate) fn with_approvals_of(self, other: Self) -> Self {
        Self {
            approvals: other.approvals,
            ..self
        }
    }

    pub(crate) fn lacks_approvals(&self) -> bool {
        self.approvals.as_ref().is_some_and(|it| !it.are_met())
    }

    pub(crate) fn awaits_approval(&self) -> bool {
        self.phase.is_pending() && self.lacks_approvals()
    }

    pub(crate) fn charges(&self) -> &[Charge] {
        self.spending.as_ref().map_or(&[], |it| &it.charges)
    }

    pub(crate) fn check_runnable(&self) -> Result<(), Refusal> {
        if self.local_level() > Level::Inform {
            return Ok(());
        }
        Err(Refusal::new(
            Code::LevelExceeded,
            "the instruction only informs",
            "Take note, and run nothing.",
        ))
    }

    pub(crate) fn signed(&self) -> Option<&Signed> {
        match &self.basis {
            Basis::Signed(signed) => Some(signed),
            Basis::Legacy { .. } => None,
        }
    }

    pub(crate) fn sender(&self) -> Option<&Did> {
        self.signed().map(|signed| signed.key.owner())
    }

    /// Whose quotas it counts against: its sender's or, if that is a worker, its parent's.
    pub(crate) fn account(&self) -> Option<&Did> {
        match self.signed()? {
            signed if signed.key.is_bound() => signed.principals.iter().nth_back(1),
            signed => Some(signed.key.owner()),
        }
    }

    pub(crate) fn grant(&self) -> Option<Digest> {
        self.signed()?.grant
    }

    pub(crate) fn principals(&self) -> &[Did] {
        self.signed().map_or(&[], |signed| &signed.principals)
    }

    pub(crate) fn local_level(&self) -> Level {
        self.local.as_ref().map_or(self.level, |local| local.level)
    }

    pub(crate) fn local_scopes(&self) -> Option<&Scopes> {
        self.local
            .as_ref()
            .map_or(Some(&self.scopes), |local| local.scopes.as_ref())
    }

    pub(crate) fn hops(&self) -> u8 {
        self.local.as_ref().map_or(0, |local| local.hops)
    }

    pub(crate) fn sandbox(&self) -> Option<SandboxLevel> {
        self.local.as_ref()?.sandbox
    }
}
