use csb_conflict::DesignFlaw;
use csb_envelope::{InstructionId, Timestamp};
use serde::Serialize;

use crate::engine::state::host_events::{HostEventKind, StoredEvent};
use crate::engine::verdict::Verdict;

/// Something that happened after a verdict was returned, and that the host must act on.
///
/// It is committed with its cause, and stays until it is [acknowledged](crate::Node::ack_event), so a
/// crash can make the host see it twice but never miss it.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct HostEvent {
    id: u64,
    at: Timestamp,
    kind: HostEventKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    verdict: Option<Verdict>,
    #[serde(skip_serializing_if = "Option::is_none")]
    design_flaw: Option<DesignFlaw>,
}

impl HostEvent {
    pub(crate) fn of(stored: &StoredEvent) -> Self {
        let verdict = |task| Verdict::of(task, None).in_conflict(stored.conflict);
        Self {
            id: stored.id,
            at: stored.at,
            kind: stored.kind,
            verdict: stored.task.clone().map(verdict),
            design_flaw: stored.design_flaw.clone(),
        }
    }

    /// The number to acknowledge. Later events have higher ones.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// When it happened.
    pub fn at(&self) -> Timestamp {
        self.at
    }

    /// What happened.
    pub fn kind(&self) -> HostEventKind {
        self.kind
    }

    /// The instruction concerned.
    pub fn instruction_id(&self) -> Option<InstructionId> {
        self.verdict.as_ref()?.instruction_id()
    }

    /// How that instruction stood just afterwards. It may have changed since.
    pub fn verdict(&self) -> Option<&Verdict> {
        self.verdict.as_ref()
    }

    /// The flaw to file.
    pub fn design_flaw(&self) -> Option<&DesignFlaw> {
        self.design_flaw.as_ref()
    }
}
