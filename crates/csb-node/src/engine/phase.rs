//! The one place where an instruction changes phase.
//!
//! ```text
//! Arrive ─► AwaitingMapping ─► AwaitingRuling ◄─► AwaitingApproval ─► Admitted ─► Started ─► Finished
//!    │             │                 │                   │             │  │         │
//!    └─────────────┴────► Refused ◄──┴───────────────────┘     Lapsed ◄┘  └► Stopped ◄┘
//! ```
//!
//! An instruction skips each wait that it does not need, and one that is admitted can be
//! finished without being started. Only a clock that comes back from a leap undoes an ending.

use csb_conflict::{ConflictId, DesignFlaw};
use csb_envelope::json::Value;
use csb_envelope::{Code, Instruction, InstructionId, Refusal, Timestamp};
use csb_mem::{AuditId, Event, EventKind};
use csb_sig::Token;

use crate::engine::Engine;
use crate::engine::allowances::RulesRecord;
use crate::engine::domain_view::with_identities;
use crate::engine::report::Report;
use crate::engine::state::State;
use crate::engine::state::delegation::Delegation;
use crate::engine::state::duties::Spending;
use crate::engine::state::host_events::{HostEventKind, StoredEvent};
use crate::engine::state::task::{Basis, Phase, Task};
use crate::engine::state::timeline::Timeline;

/// Why an instruction changes phase.
pub(super) enum Transition<'a> {
    /// It gets its first verdict.
    Arrive(Placement, Arrival<'a>),
    /// It has gone before the arbiter late, after awaiting a mapping or an approval, or expiring by a wrong clock.
    Resubmit(Placement),
    /// Its conflict has closed, and it waits on another.
    AwaitNext(ConflictId),
    /// It has won the conflict that it waited on.
    Win(Option<ConflictId>),
    /// It ends against its will. If it was live, the host gets an event of this kind.
    Stop(Refusal, HostEventKind, Option<ConflictId>),
    Expire,
    Start,
    /// The host reports on it. Another domain's sender gets a signed result.
    Finish(&'a Report, Option<&'a Token>),
    /// It expired by a wrong clock, and goes back to the live phase that it had.
    Reinstate,
}

/// What only the first record of an instruction holds.
pub(super) struct Arrival<'a> {
    /// `None` in legacy mode.
    pub(super) invocation: Option<&'a str>,
    /// What an auditor needs of the rules that decided it, and no token holds.
    pub(super) rules: RulesRecord,
}

/// What an instruction has of its budgets and its grant's uses.
#[derive(Clone, Copy, PartialEq)]
enum Share {
    Nothing,
    Held,
    Spent,
}

impl Share {
    fn of(task: &Task) -> Self {
        match task.phase() {
            _ if task.is_void() => Self::Nothing,
            phase if phase.is_pending() => Self::Held,
            _ => Self::Spent,
        }
    }
}

/// Where the arbiter has put an instruction.
pub(super) struct Placement {
    pub(super) phase: Phase,
    /// The conflict that it won, lost or waits on.
    pub(super) conflict: Option<ConflictId>,
    /// The log of its overlap with instructions that only share its resource.
    pub(super) overlap: Option<Value>,
}

impl Transition<'_> {
    fn apply(&self, task: Task) -> Task {
        let ended = |refusal: Refusal| match task.phase().is_pending() {
            true => Phase::Refused(refusal),
            false => Phase::Stopped(refusal),
        };
        let phase = match self {
            Self::Arrive(placement, _) | Self::Resubmit(placement) => placement.phase.clone(),
            Self::AwaitNext(conflict) => Phase::AwaitingRuling(*conflict),
            Self::Win(_) if task.lacks_approvals() => Phase::AwaitingApproval,
            Self::Win(_) => Phase::Admitted,
            Self::Stop(refusal, ..) => ended(refusal.clone()),
            Self::Expire if *task.phase() == Phase::Admitted => Phase::Lapsed,
            Self::Expire => ended(expired(task.expires_at)),
            Self::Start => Phase::Started,
            Self::Finish(report, _) => return task.finished(report.outcome()),
            Self::Reinstate if *task.phase() == Phase::Lapsed => Phase::Admitted,
            Self::Reinstate => Phase::Started,
        };
        task.in_phase(phase)
    }

    fn conflict(&self) -> Option<ConflictId> {
        match self {
            Self::Arrive(placement, _) | Self::Resubmit(placement) => placement.conflict,
            Self::Win(conflict) | Self::Stop(_, _, conflict) => *conflict,
            _ => None,
        }
    }

    /// The record of `task`, which has just made this transition, if that needs one.
    fn record(&self, task: &Task, grant: Option<&Delegation>) -> Option<Event> {
        let verdict =
            || verdict_record(task, grant).with("conflict_id", self.conflict().map(String::from));
        let about = |kind| task_record(kind, task, grant);
        Some(match (self, task.phase()) {
            // Most instructions lapse, and the record of their verdict already says when.
            (Self::AwaitNext(_), _)
            | (Self::Expire, Phase::Lapsed)
            | (Self::Reinstate, Phase::Admitted) => return None,
            (Self::Arrive(placement, arrival), _) => {
                let event = arrival
                    .rules
                    .add_to(verdict().with("overlap", placement.overlap.clone()));
                arrival
                    .invocation
                    .iter()
                    .copied()
                    .fold(event, Event::with_token)
            }
            (Self::Resubmit(placement), _) => verdict().with("overlap", placement.overlap.clone()),
            (Self::Win(_) | Self::Stop(..) | Self::Expire, _) => verdict(),
            (Self::Start, _) => about(EventKind::Started),
            (Self::Reinstate, _) => about(EventKind::Started).with("reinstated", true),
            (Self::Finish(report, result), _) => {
                let is_confirmation = report.canceled && task.late_report.is_some();
                let kind = match report.failure {
                    Some(_) if is_confirmation => EventKind::Stopped,
                    Some(_) if report.not_acted => EventKind::NotActed,
                    Some(_) => EventKind::Failed,
                    None => EventKind::Completed,
                };
                let event = about(kind)
                    .with("reason", report.failure.as_deref())
                    .with("output_hash", report.output.map(|hash| hash.to_string()))
                    .with(
                        "late",
                        (task.late_report.is_some() && !is_confirmation).then_some(true),
                    )
                    .with("confirmed", is_confirmation.then_some(true))
                    .with(
                        "code",
                        task.ending().filter(|_| is_confirmation).map(Code::as_str),
                    );
                result
                    .iter()
                    .map(|token| token.as_str())
                    .fold(event, Event::with_token)
            }
        })
    }

    /// Whether the transition's record is the instruction's verdict from now on.
    fn is_verdict(&self) -> bool {
        !matches!(self, Self::Start | Self::Finish(..) | Self::Reinstate)
    }

    /// What the host must hear of an instruction that this transition has left in `phase`.
    fn host_event(&self, phase: &Phase) -> Option<HostEventKind> {
        match (self, phase) {
            (Self::Arrive(..), _) => None,
            (_, Phase::Refused(_)) => Some(HostEventKind::Refused),
            (Self::Win(_) | Self::Resubmit(_), Phase::Admitted) => Some(HostEventKind::Admitted),
            (Self::Stop(_, kind, _), _) => Some(*kind),
            (Self::Expire, Phase::Stopped(_)) => Some(HostEventKind::Expired),
            _ => None,
        }
    }
}

impl Engine<'_> {
    /// Moves `task` on, and sees to its record, its uses and budgets, its content, its job, the arbiter and the host's event.
    /// Returns the task as it is stored, and its new record if it has one.
    ///
    /// Call [`follow_events`](Self::follow_events) before reading the arbiter again.
    pub(super) fn set_phase(
        &mut self,
        task: Task,
        transition: Transition<'_>,
    ) -> (Task, Option<AuditId>) {
        let is_new = matches!(transition, Transition::Arrive(..));
        let before = (!is_new).then(|| task.phase().clone());
        let grant = self.state.grant_of(&task);
        let had = if is_new {
            Share::Nothing
        } else {
            Share::of(&task)
        };
        let was_asking = !is_new && task.awaits_approval();
        let mut task = transition.apply(task);
        self.settle_share(&mut task, had, grant.as_deref());

        let event = transition.record(&task, grant.as_deref());
        let event = event.map(|event| self.state.jobs.with_lineage(event, &task));
        let record = event.map(|event| self.record(event, task.private));
        match record {
            Some(record) if transition.is_verdict() => {
                let earlier = std::mem::replace(&mut task.audit_id, record);
                task.known_by.extend((!is_new).then_some(earlier));
            }
            Some(record) if matches!(transition, Transition::Start) => task.known_by.push(record),
            _ => {}
        }
        match is_new {
            true => self.state.instructions.add(&task),
            false => self.state.instructions.update(&task),
        }
        if matches!(transition, Transition::Expire) {
            self.state.time.edit(Timeline::note_expiry);
        }

        // The host needs the content only until it starts.
        let needs_content =
            task.phase().is_pending() || (*task.phase() == Phase::Admitted && task.needs_message());
        if task.keeps_message() && !needs_content {
            self.state.contents.remove(task.id);
        }
        if !is_new {
            self.state.follow_job(&task, self.now);
        }
        if was_asking && !task.awaits_approval() {
            self.stop_asking_approvers(task.id);
        }

        let was_open = before.as_ref().is_some_and(Phase::is_open);
        if was_open && !task.phase().is_open() && self.state.arbiter.standing(task.id).is_some() {
            self.to_withdraw.push(task.id);
        }

        // An ending that is undone takes back the event that told of it.
        if matches!(transition, Transition::Reinstate | Transition::Resubmit(_))
            && let Some(told) =
                before.and_then(|before| self.state.event_of_expiry(task.id, &before))
        {
            self.state.host_events.remove(told);
        }
        match (transition.host_event(task.phase()), &transition) {
            (Some(kind), Transition::Resubmit(placement)) => {
                self.end_of_wait = Some((kind, task.clone(), placement.conflict))
            }
            (Some(kind), _) => self.tell_host(kind, &task, transition.conflict()),
            (None, _) => {}
        }
        (task, record)
    }

    /// Brings the counters into line with the phase of `task`, given the share that it `had`.
    fn settle_share(&mut self, task: &mut Task, had: Share, grant: Option<&Delegation>) {
        let has = Share::of(task);
        if has == had {
            return;
        }
        match (grant, had, has) {
            (Some(grant), Share::Nothing, _) => _ = self.state.uses.spend(&grant.link),
            (Some(grant), _, Share::Nothing) => _ = self.state.uses.refund(&grant.link),
            _ => {}
        }
        let Some(Spending { charges, spent_at }) = &mut task.spending else {
            return;
        };
        let (now, budgets) = (self.state.latest(self.now), &mut self.state.budgets);
        match (had, spent_at.take()) {
            (Share::Held, _) => budgets.release(charges),
            (Share::Spent, Some(spent_at)) => budgets.refund(charges, spent_at),
            _ => {}
        }
        match has {
            Share::Held => budgets.hold(charges),
            Share::Spent => *spent_at = Some(budgets.spend(charges, now)),
            Share::Nothing => {}
        }
    }

    pub(super) fn tell_host(
        &mut self,
        kind: HostEventKind,
        task: &Task,
        conflict: Option<ConflictId>,
    ) {
        let mut task = task.clone();
        // Only a live instruction's verdict shows its arguments, which can be large.
        if !task.phase().is_open() {
            task.instruction = task.instruction.as_ref().map(Instruction::without_args);
        }
        self.push_host_event(kind, Some(task), conflict, None);
    }

    pub(super) fn tell_host_of_flaw(&mut self, flaw: &DesignFlaw) {
        self.push_host_event(HostEventKind::DesignFlaw, None, None, Some(flaw.clone()));
    }

    fn push_host_event(
        &mut self,
        kind: HostEventKind,
        task: Option<Task>,
        conflict: Option<ConflictId>,
        design_flaw: Option<DesignFlaw>,
    ) {
        let (id, at) = (self.state.host_events.next_id(), self.now);
        self.state.host_events.put(StoredEvent {
            id,
            at,
            kind,
            task,
            conflict,
            design_flaw,
        });
    }
}

impl State {
    /// The unacknowledged event which says that the instruction `id` has expired into `phase`.
    pub(super) fn event_of_expiry(&self, id: InstructionId, phase: &Phase) -> Option<u64> {
        let kind = match phase {
            Phase::Stopped(why) if why.code() == Code::Expired => HostEventKind::Expired,
            Phase::Refused(why) if why.code() == Code::Expired => HostEventKind::Refused,
            _ => return None,
        };
        self.host_events.latest(kind, id)
    }

    /// A record with all that identifies `task`.
    pub(crate) fn event_about(&self, kind: EventKind, task: &Task) -> Event {
        task_record(kind, task, self.grant_of(task).as_deref())
    }
}

pub(super) fn expired(at: Timestamp) -> Refusal {
    let reason = format!("the instruction expired at {at}");
    Refusal::new(Code::Expired, reason, "Send it again, with a longer life.")
}

/// The record of the verdict that the phase of `task` stands for.
fn verdict_record(task: &Task, grant: Option<&Delegation>) -> Event {
    let (kind, refusal) = match task.phase() {
        Phase::Refused(refusal) => (EventKind::Refused, Some(refusal)),
        Phase::Stopped(refusal) => (EventKind::Stopped, Some(refusal)),
        phase if phase.is_pending() => (EventKind::Pending, None),
        _ => (EventKind::Admitted, None),
    };
    let terms = task.local.as_ref().map(|local| local.reason.as_str());
    task_record(kind, task, grant)
        .awaiting_approval(task.awaits_approval())
        .with("confirmed", task.is_stop_unconfirmed().then_some(false))
        .with("expires_at", task.expires_at.as_millis())
        .with("code", refusal.map(|refusal| refusal.code().as_str()))
        .with("reason", refusal.map(Refusal::reason).or(terms))
}

fn task_record(kind: EventKind, task: &Task, grant: Option<&Delegation>) -> Event {
    let mut event = Event::new(kind)
        .with("msg_hash", task.msg_hash.to_string())
        .with_cause(task.caused_by)
        .with("grantee", grant.and_then(|known| known.grant().grantee()));
    event.actor = task.sender().cloned();
    event.delegations = grant.map(|grant| grant.lineage.clone()).unwrap_or_default();
    event.chain = task.principals().into();
    event.scope = task.local_scopes().cloned();
    event.level = Some(task.local_level());
    event.instruction_id = Some(task.id);
    event.instruction = task.instruction.clone();
    event.cross_domain = task.local.is_some();
    match &task.basis {
        Basis::Legacy { peer, entry, .. } => event
            .with("sandbox", task.sandbox().map(|level| level.as_str()))
            .with("legacy_peer", peer.as_str())
            .with("legacy_grantor", entry.grantor())
            .with("legacy_id", entry.id()),
        Basis::Signed(_) if event.cross_domain => with_identities(event)
            .with("sandbox", task.sandbox().map(|level| level.as_str()))
            .with(
                "requested_scope",
                task.scopes
                    .iter()
                    .map(|scope| scope.as_str())
                    .collect::<Vec<_>>(),
            )
            .with("requested_level", task.level.as_str()),
        Basis::Signed(_) => event,
    }
}
