use std::sync::Arc;

use csb_conflict::{ConflictId, DesignFlaw};
use csb_envelope::{Code, Did, InstructionId, Refusal, Timestamp};
use serde::{Deserialize, Serialize};

use crate::state::{Change, Task};
use crate::step::Step;
use crate::{Error, Node, Verdict};

/// Something that happened after a verdict was returned, and that the host must act on.
///
/// It is committed with its cause, and stays until it is [acknowledged](Node::ack_event), so a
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

/// What a [`HostEvent`] tells of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HostEventKind {
    /// A pending instruction is admitted. [`Node::resume`] gives its content back.
    Admitted,
    /// A pending instruction is refused.
    Refused,
    /// A live instruction lost a conflict, and must stop.
    Superseded,
    /// A live instruction has an opposed one waiting. It stays live.
    Contested,
    /// A live instruction no longer has an opposed one waiting.
    Uncontested,
    /// A live instruction lost its authority, by a revocation, a block or a change of trust, and must stop.
    Revoked,
    /// A started instruction ran past its time, and must stop.
    Expired,
    /// A source of conflicts should be filed with the design committee (§4.7).
    DesignFlaw,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredEvent {
    pub(crate) id: u64,
    at: Timestamp,
    kind: HostEventKind,
    pub(crate) task: Option<Arc<Task>>,
    conflict: Option<ConflictId>,
    design_flaw: Option<DesignFlaw>,
}

impl HostEvent {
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

impl Node {
    /// The oldest 1,000 events that the host has not acknowledged, in order.
    pub fn events(&self) -> Result<Vec<HostEvent>, Error> {
        let stored: Vec<_> =
            self.write(|step| Ok(step.state.host_events.iter().take(1000).cloned().collect()))?;
        let open = |stored: Arc<StoredEvent>| HostEvent {
            id: stored.id,
            at: stored.at,
            kind: stored.kind,
            verdict: stored
                .task
                .as_ref()
                .map(|task| Verdict::of(task, None).in_conflict(stored.conflict)),
            design_flaw: stored.design_flaw.clone(),
        };
        Ok(stored.into_iter().map(open).collect())
    }

    /// Says that the host has acted on an event. Returns false if it was not waiting.
    pub fn ack_event(&self, event_id: u64) -> Result<bool, Error> {
        self.write(|step| {
            let is_waiting = step.state.host_events.contains(event_id);
            if is_waiting {
                step.state.change(Change::HostEventGone(event_id));
            }
            Ok(is_waiting)
        })
    }

    /// Says that the host has followed an instruction to its end by [`recheck`](Self::recheck), and
    /// so has acted on its events.
    ///
    /// They stay listed for whoever else reads them, unless their sender's
    /// [quota](crate::Quotas::host_events) is half full. They are then acknowledged.
    pub fn release_events(&self, instruction: InstructionId) -> Result<(), Error> {
        let quota = self.config().quotas.host_events;
        let crowding = self.read(|state| {
            let events = &state.host_events;
            let is_crowded = |task: &Arc<Task>| events.count(task.sender()) * 2 >= quota;
            (events.about(instruction))
                .filter(|event| event.task.as_ref().is_some_and(is_crowded))
                .map(|event| event.id)
                .collect::<Vec<_>>()
        })?;
        (crowding.into_iter()).try_for_each(|id| self.ack_event(id).map(drop))
    }
}

impl Step<'_> {
    /// An event is never dropped, so the quota holds back the sender's new instructions instead.
    pub(crate) fn check_room_for_events(&self, sender: Option<&Did>) -> Result<(), Refusal> {
        let waiting = self.state.host_events.count(sender);
        if waiting < self.node.config.quotas.host_events {
            return Ok(());
        }
        Err(Refusal::new(
            Code::RateLimit,
            format!(
                "the host has not acknowledged {waiting} events about this sender's instructions"
            ),
            "Have the executor's host act on its events and acknowledge them, as `csb events --ack` does.",
        ))
    }

    /// The id of an event of `kind` about `task` that still waits for the host.
    pub(crate) fn unacknowledged(&self, kind: HostEventKind, task: &Task) -> Option<u64> {
        let mut waiting = self.state.host_events.about(task.id).rev();
        waiting
            .find(|event| event.kind == kind)
            .map(|event| event.id)
    }

    pub(crate) fn tell_host(
        &mut self,
        kind: HostEventKind,
        task: &Arc<Task>,
        conflict: Option<ConflictId>,
    ) {
        self.push_event(kind, Some(task.clone()), conflict, None);
    }

    pub(crate) fn tell_host_of_flaw(&mut self, flaw: &DesignFlaw) {
        self.push_event(HostEventKind::DesignFlaw, None, None, Some(flaw.clone()));
    }

    fn push_event(
        &mut self,
        kind: HostEventKind,
        task: Option<Arc<Task>>,
        conflict: Option<ConflictId>,
        design_flaw: Option<DesignFlaw>,
    ) {
        let (id, at) = (self.state.host_events.last_id() + 1, self.now);
        self.state.change(Change::HostEvent(Arc::new(StoredEvent {
            id,
            at,
            kind,
            task,
            conflict,
            design_flaw,
        })));
    }
}
