use std::time::Duration;

use csb_conflict::ConflictId;
use csb_envelope::{
    Did, Digest, Domain, Instruction, InstructionId, Level, LocalEntry, Refusal, SandboxLevel,
    Scopes, Timestamp,
};
use csb_mem::AuditId;
use csb_sig::KeyRef;
use serde::{Deserialize, Serialize};

use super::{Row, Timer};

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
    pub(crate) phase: Phase,
    /// Whether `[resources]` must list its resource. What 0.1.0 took on goes on without that.
    #[serde(default)]
    pub(crate) must_be_listed: bool,
    /// How the work ended, if the host reported that after it was stopped or had expired.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) late_report: Option<Box<Outcome>>,
    /// The decisions and votes that it had won when it expired.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) awards: Option<csb_conflict::Awards>,
}

/// What the host has reported of an instruction's work.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub(crate) failed: bool,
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    AwaitingMapping,
    AwaitingRuling(ConflictId),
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
        matches!(self, Self::AwaitingMapping | Self::AwaitingRuling(_))
    }

    pub(crate) fn is_open(&self) -> bool {
        self.is_pending() || matches!(self, Self::Admitted | Self::Started)
    }
}

impl Task {
    /// How long the two ends of a cross-domain instruction, or of one that was cut off, may take
    /// to report on it.
    pub(crate) const REPORT_WINDOW: Duration = Duration::from_secs(24 * 3600);

    /// When the node may forget it, once it has ended.
    pub(crate) fn kept_until(&self) -> Timestamp {
        match self.local.is_some() || matches!(self.phase, Phase::Stopped(_)) {
            true => self.forget_at.max(self.expires_at + Self::REPORT_WINDOW),
            false => self.forget_at,
        }
    }

    /// The task as it stands once the host has reported `outcome`. What had ended stays ended.
    pub(crate) fn finished(&self, outcome: Outcome) -> Self {
        let mut task = self.clone();
        match task.phase {
            Phase::Lapsed | Phase::Stopped(_) => task.late_report = Some(outcome.into()),
            _ => task.phase = Phase::Finished(outcome),
        }
        task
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

/// What an open task's authority rests on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reliance {
    /// The chain that ends in this grant, and so each of its principals.
    Grant(Digest),
    /// An Origin that instructs in its own right.
    Origin(Did),
    /// This domain's declaration, tables and settings.
    Trust,
    /// Other domains' declarations too.
    IndirectTrust,
}

impl Row for Task {
    type Key = InstructionId;
    type Tag = Reliance;

    const PLURAL: &str = "instructions";

    fn key(&self) -> InstructionId {
        self.id
    }

    fn owner(&self) -> Option<&Did> {
        self.sender()
    }

    fn expires_at(&self) -> Timestamp {
        self.expires_at
    }

    fn timer(&self) -> Timer {
        match self.phase.is_open() {
            true => Timer::End(self.expires_at),
            false => Timer::Forget(self.kept_until()),
        }
    }

    fn tags(&self) -> impl Iterator<Item = Reliance> {
        let authority = self.signed().map(|signed| {
            let own = || Reliance::Origin(signed.key.owner().clone());
            signed.grant.map_or_else(own, Reliance::Grant)
        });
        (authority.into_iter())
            .chain(self.local.as_ref().map(|_| Reliance::Trust))
            .chain((self.hops() > 1).then_some(Reliance::IndirectTrust))
            .filter(|_| self.phase.is_open())
    }
}
