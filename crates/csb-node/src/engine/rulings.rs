//! Putting instructions before the arbiter, and carrying out what it rules (DEL-004).

use std::collections::HashSet;
use std::time::Duration;

use csb_conflict::{
    Conflict, ConflictId, ConflictLog, Contender, Event as Ruled, Party, Ruling, Severity, Standing,
};
use csb_envelope::json::Value;
use csb_envelope::{Code, InstructionId, Timestamp};
use csb_mem::{Event, EventKind};
use serde_json::json;

use crate::engine::Engine;
use crate::engine::phase::{Placement, Transition};
use crate::engine::standing::{Finding, Localised};
use crate::engine::state::host_events::HostEventKind;
use crate::engine::state::task::{Phase, Task};
use crate::engine::state::timeline::Timeline;

impl Engine<'_> {
    /// Has the arbiter rule on a task that has passed every other check. One that awaits a mapping
    /// only has its place kept. The caller passes the result to [`set_phase`](Self::set_phase).
    pub(super) fn submit_to_arbiter(&mut self, localised: Localised) -> (Task, Placement) {
        let mut task = localised.task;
        task.private |= self.state.config.private;
        let mut placement = Placement {
            phase: Phase::Admitted,
            conflict: None,
            overlap: None,
        };
        if let Some(approvals) = task.approvals.as_mut().filter(|it| !it.are_met()) {
            approvals
                .arrival
                .get_or_insert_with(|| self.state.arbiter.keep_place(self.now));
            placement.phase = Phase::AwaitingApproval;
        }
        // The Origin or a vote chose it while it awaited approval, and it has kept its place since.
        if *task.phase() == Phase::AwaitingApproval
            && self.state.arbiter.standing(task.id).is_some()
        {
            return (task, placement);
        }
        if let Some(local) = task.local.as_mut().filter(|_| localised.awaits_mapping) {
            local.arrival = Some(self.state.arbiter.keep_place(self.now));
            placement.phase = Phase::AwaitingMapping;
            return (task, placement);
        }
        let ruling = match contender(&task).map(|it| self.state.arbiter.submit(it, self.now)) {
            Some(Ok(ruling)) => ruling,
            Some(Err(refusal)) => {
                return (
                    task,
                    Placement {
                        phase: Phase::Refused(refusal),
                        ..placement
                    },
                );
            }
            None => return (task, placement),
        };
        match &ruling {
            Ruling::Admitted { .. } => {}
            Ruling::Pending { conflict, .. } => {
                placement.phase = Phase::AwaitingRuling(conflict.id())
            }
            Ruling::Lost { refusal, log, .. } => {
                placement.phase = Phase::Refused(refusal.clone());
                self.notify_loser(log.conflict().newcomer(), log);
            }
        }
        match ruling.conflict() {
            // Instructions that merely share a resource are the common case, so the log of their
            // overlap is a few ids in the verdict's own record. A public record must not tell which
            // resource a private instruction is on.
            Some(low) if low.severity() == Severity::Low => {
                placement.overlap = (task.private || !low.is_private()).then(|| overlap(low));
            }
            opposed => placement.conflict = opposed.map(Conflict::id),
        }
        (task, placement)
    }

    /// Submits a task that has waited for a mapping or an approval, or has expired by a wrong clock.
    pub(super) fn resubmit(&mut self, localised: Localised) {
        if let Err(refusal) = self.state.check_mapped_job(&localised.task) {
            self.set_phase(
                localised.task,
                Transition::Stop(refusal, HostEventKind::Refused, None),
            );
            return self.follow_events();
        }
        self.follow_approvals(&localised.task);
        let standing = self.state.arbiter.standing(localised.task.id);
        let (task, placement) = self.submit_to_arbiter(localised);
        let (task, _) = self.set_phase(task, Transition::Resubmit(placement));
        self.follow_events();
        // The host heard of no contest while the instruction kept its place and awaited approval.
        if standing == Some(Standing::Contested) && *task.phase() == Phase::Admitted {
            self.tell_host(HostEventKind::Contested, &task, None);
        }
    }

    /// Ends instructions whose time was up `at` some moment. The arbiter goes first, since it knows why
    /// one that waited has ended, and what one that was live had won. They leave it together, so that
    /// none of them takes another's place.
    pub(super) fn expire(&mut self, ids: &[InstructionId], at: Timestamp) {
        for id in ids {
            self.state.time.edit(Timeline::note_expiry);
            self.state.arbiter.expire(*id, at);
        }
        self.follow_events();
        for id in ids {
            if let Some(task) = self.open_task(*id) {
                self.end_at_expiry(task);
                self.follow_events();
            }
        }
    }

    /// An instruction that lost its authority in time is stopped, even if its review comes too late.
    fn end_at_expiry(&mut self, task: Task) {
        let last_moment = self.now.min(task.expires_at - Duration::from_millis(1));
        let transition = match self
            .was_reviewing_before(task.expires_at)
            .then(|| self.state.examine(&task, last_moment))
        {
            Some(Finding::LostAuthority(why)) if why.code() != Code::Expired => {
                Transition::Stop(why, HostEventKind::Revoked, None)
            }
            _ => Transition::Expire,
        };
        if *task.phase() == Phase::AwaitingApproval && matches!(transition, Transition::Expire) {
            self.notify_unapproved(&task);
        }
        self.set_phase(task, transition);
    }

    /// Withdraws what has ended from the arbiter, and acts on what the arbiter and the outbox have
    /// to say. Rulings raise notices, so they go first.
    pub(super) fn follow_events(&mut self) {
        loop {
            // All go at one stroke, or one that is revoked could make way for another.
            if !self.to_withdraw.is_empty() {
                let ended = std::mem::take(&mut self.to_withdraw);
                self.state.arbiter.withdraw_all(ended, self.now);
            }
            match self.state.arbiter.poll_event() {
                Some(ruled) => self.follow_ruling(ruled),
                None => break,
            }
        }
        while let Some(event) = self.state.outbox.poll_event() {
            self.follow_delivery(event);
        }
        if let Some((kind, task, conflict)) = self.end_of_wait.take() {
            self.tell_host(kind, &task, conflict);
        }
    }

    fn follow_ruling(&mut self, ruled: Ruled) {
        let conflict_id = ruled.conflict_id();
        match &ruled {
            Ruled::Admitted { party, .. } => {
                if let Some(task) = self.open_task(party.id()) {
                    match self.state.check_keeps_terms(&task, self.now) {
                        Ok(current) => {
                            let task = task.with_approvals_of(current);
                            self.follow_approvals(&task);
                            self.set_phase(task, Transition::Win(conflict_id))
                        }
                        Err(refusal) => self.set_phase(
                            task,
                            Transition::Stop(refusal, HostEventKind::Revoked, conflict_id),
                        ),
                    };
                }
            }
            Ruled::Lost {
                party,
                refusal,
                log,
                ..
            }
            | Ruled::Superseded {
                party,
                refusal,
                log,
                ..
            } => {
                if let Some(task) = self.open_task(party.id()) {
                    self.set_phase(
                        task,
                        Transition::Stop(refusal.clone(), HostEventKind::Superseded, conflict_id),
                    );
                    self.notify_loser(party, log);
                }
            }
            Ruled::Contested { party, .. } => {
                self.tell_of_contest(HostEventKind::Contested, party, conflict_id)
            }
            Ruled::Uncontested { party, .. } => {
                self.tell_of_contest(HostEventKind::Uncontested, party, conflict_id)
            }
            Ruled::VoteOpened(conflict) | Ruled::Escalated(conflict) | Ruled::Queued(conflict) => {
                self.record_sides(conflict, None);
                self.notify_conflict(conflict);
            }
            Ruled::Urgent { conflict, jobs, .. } => self.notify_urgent(conflict, jobs),
            Ruled::Renewed(conflict) => self.record_sides(conflict, None),
            Ruled::Logged(log) if log.conflict().severity() != Severity::Low => {
                self.record_sides(log.conflict(), Some(log));
                self.stop_asking(log.conflict());
                self.follow_to_next_conflict(log.conflict().newcomer());
            }
            Ruled::DesignFlaw(flaw) => {
                let event = Event::new(EventKind::DesignFlaw)
                    .with("what", "filed")
                    .with("conflict_id", conflict_id.map(String::from));
                self.record(event.with("flaw", json!(flaw)), flaw.is_private());
                self.tell_host_of_flaw(flaw);
                self.notify_design_flaw(flaw);
            }
            // The task ends in the same step, so that none is live without the arbiter knowing it. It
            // keeps what it had won, in case the clock is ahead and it is reinstated.
            Ruled::Expired { party, awards, .. } => {
                if let Some(mut task) = self.open_task(party.id()) {
                    task.awards = awards.clone();
                    self.end_at_expiry(task);
                }
            }
            // An overdue decision changes nothing.
            _ => {}
        }
    }

    fn open_task(&self, id: InstructionId) -> Option<Task> {
        let task = self.state.instructions.find(id);
        task.filter(|task| task.phase().is_open())
    }

    fn tell_of_contest(
        &mut self,
        kind: HostEventKind,
        party: &Party,
        conflict: Option<ConflictId>,
    ) {
        if let Some(task) = self
            .open_task(party.id())
            .filter(|task| !task.phase().is_pending())
        {
            self.tell_host(kind, &task, conflict);
        }
    }

    /// A newcomer whose conflict has closed may now wait on another, which its verdict must name.
    fn follow_to_next_conflict(&mut self, newcomer: &Party) {
        if let Some(Standing::Pending(next)) = self.state.arbiter.standing(newcomer.id())
            && let Some(task) = self.open_task(newcomer.id())
            && matches!(task.phase(), Phase::AwaitingRuling(last) if *last != next)
        {
            self.set_phase(task, Transition::AwaitNext(next));
        }
    }

    /// One task for each delegation among `parties`. An incumbent that ended so long ago that it is
    /// forgotten keeps the record of the opening, and gets no more.
    fn sides<'p>(&self, parties: impl Iterator<Item = &'p Party>) -> Vec<Task> {
        let mut seen = HashSet::new();
        parties
            .filter_map(|party| self.state.instructions.find(party.id()))
            .filter(|task| seen.insert((task.grant(), task.sender().cloned())))
            .collect()
    }

    /// Records `conflict` for its listed and unlisted sides, as one run.
    fn record_sides(&mut self, conflict: &Conflict, log: Option<&ConflictLog>) {
        let summary = format!(
            "{conflict}; {}",
            log.map_or_else(|| conflict.stage().to_string(), |log| log.detail().into())
        );
        // The log names every sender, so a copy for each would grow with the square.
        let mut logs = std::iter::repeat_n(log, self.sides(conflict.sides()).len()).flatten();
        let sides = self.sides(conflict.sides().chain(conflict.unlisted()));
        let count = sides.len();
        for (task, number) in sides.into_iter().zip(1_usize..) {
            // Lets a reader notice that retention has erased a side.
            let side = conflict.is_private().then(|| json!([number, count]));
            let event = self
                .state
                .event_about(EventKind::Conflict, &task)
                .with("side", side)
                .with("conflict_id", String::from(conflict.id()))
                .with("summary", summary.as_str())
                .with("log", logs.next().map(|log| json!(log)));
            self.record(event, conflict.is_private());
        }
    }
}

fn overlap(low: &Conflict) -> Value {
    let with: Vec<_> = low.incumbents().map(Party::id).collect();
    json!({"id": low.id(), "level": low.severity(), "with": with, "count": low.incumbent_count()})
}

/// `task` as the arbiter sees it. Prose alone displaces nothing, so it needs an `instruction`.
pub(super) fn contender(task: &Task) -> Option<Contender> {
    let (mut instruction, signed) = (task.instruction.clone()?, task.signed()?);
    // A call's resource is its tool, so two calls of a tool named `set` need not set the same thing.
    if task.is_call() {
        instruction.remove_args();
    }
    // An agent's workers contend as that agent, or each new one would escape its limits and its lost cases.
    let sender = task
        .account()
        .filter(|it| !it.is_origin())
        .unwrap_or(signed.key.owner());
    let (sender, origin) = (sender.clone(), signed.principals.first()?.clone());
    let arrival = task.local.as_ref().and_then(|local| local.arrival);
    let arrival = arrival.or(task.approvals.as_ref().and_then(|it| it.arrival));
    let contender = Contender::new(
        task.id,
        sender,
        origin,
        task.local_level(),
        instruction,
        task.expires_at,
    )
    .with_hops(task.hops())
    .with_arrival(arrival)
    .with_hold(task.lacks_approvals())
    .with_grants(u8::try_from(signed.principals.len() - 1).unwrap_or(u8::MAX))
    .with_scopes(task.local_scopes().cloned())
    .with_principals(signed.principals.iter().cloned())
    .with_private(task.private);
    Some(contender)
}
