//! What a node does when its clock goes back. [`Timeline`] says which times are in doubt.
//!
//! All that a leap had expired comes back in one step, since a verdict given halfway could be wrong.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use csb_conflict::Ruling;
use csb_envelope::{InstructionId, Timestamp};
use csb_mem::{DelegationStatus, EventKind};

use crate::engine::Engine;
use crate::engine::phase::Transition;
use crate::engine::rulings::contender;
use crate::engine::state::State;
use crate::engine::state::delegation::Delegation;
use crate::engine::state::task::{Phase, Task};

impl State {
    /// Takes a reading of the clock for a reader. Returns false if that needs a step.
    pub(crate) fn try_observe(&self, now: Timestamp) -> bool {
        let (tasks, grants) = self.overtaken(now);
        tasks.is_empty() && grants.is_empty() && self.time.try_observe(now)
    }

    /// The open instructions and the active grants whose ends had come before the clock went back to
    /// `now`, and whose timers have not fired.
    ///
    /// An instruction counts even if that time is in doubt, since the arbiter may have admitted its rival.
    fn overtaken(&self, now: Timestamp) -> (Vec<InstructionId>, Vec<Arc<Delegation>>) {
        let timeline = self.time.timeline();
        let (passed, reached) = (timeline.passed(), timeline.last_reading());
        if reached <= now {
            return Default::default();
        }
        let tasks = self
            .instructions
            .open((now, u64::MAX))
            .map(|(_, task)| task);
        let tasks = tasks.take_while(|task| task.expires_at <= reached);
        let grants = self
            .grants
            .active_past(now)
            .take_while(|known| known.ends_at <= passed);
        (tasks.map(|task| task.id).collect(), grants.collect())
    }
}

impl Engine<'_> {
    /// Takes the operator's word that the clock is right. `last_true` is when it last read true
    /// before it ran ahead, if it did.
    pub(crate) fn reset_clock(&mut self, last_true: Option<Timestamp>) {
        let (now, timeline) = (self.now, self.state.time.timeline());
        self.note(EventKind::Setting, "clock_reset", |event| {
            event.with("from", timeline.latest(now).as_millis())
        });
        self.state.time.store(timeline.reset_to(now, last_true));
        _ = self.state.nonces.rewind(now);
        _ = self.state.uses.rewind(now);
        self.reinstate_keys(&(now + Duration::from_millis(1)..=Timestamp::MAX));
        self.cut_to_their_lifetimes();
    }

    /// Reads the clock, and undoes the expiries of a leap that it has come back from.
    pub(super) fn follow_clock(&mut self) {
        let reached = self.state.time.timeline().last_reading();
        if reached <= self.now {
            self.state.time.edit(|timeline| timeline.observe(self.now));
            return;
        }
        // No waiter may take the place of an instruction that is about to be reinstated.
        self.state.arbiter.set_paused(true);
        self.reviewing_since = self.state.reviews.rewind(self.now);
        let (tasks, grants) = self.state.overtaken(self.now);
        self.expire(&tasks, reached);
        for known in grants {
            self.end_grant(&known, DelegationStatus::Expired);
        }
        if let Some(not_yet) = self.state.time.edit(|timeline| timeline.observe(self.now)) {
            self.reinstate_keys(&not_yet);
            self.reinstate_grants(&not_yet);
            self.reinstate_tasks(&not_yet);
        }
        self.pause_conflicts_for_reviews();
        // The arbiter dates its left-over work when that arose, which may now be ahead.
        self.state.arbiter.handle_timeout(self.now);
        self.follow_events();
    }

    /// An instruction that was admitted by a clock far ahead would stay live until that time came.
    fn cut_to_their_lifetimes(&mut self) {
        let cut = self
            .state
            .instructions
            .open((self.now, 0))
            .filter_map(|(_, mut task)| {
                let expires_at = self.now + Duration::from_millis(task.signed()?.lifetime_ms);
                (expires_at < std::mem::replace(&mut task.expires_at, expires_at)).then_some(task)
            });
        for task in cut.collect::<Vec<_>>() {
            self.amend(&task);
        }
    }

    fn reinstate_keys(&mut self, not_yet: &RangeInclusive<Timestamp>) {
        let directory = self.state.directory().clone();
        for principal in directory.principals() {
            for record in principal.keys() {
                let key = record.reference(principal.did());
                if record.revoked_at().is_none()
                    && not_yet.contains(&record.ends_at())
                    && self.state.keys.is_archived(&key)
                {
                    self.state.keys.reinstate(key, record.ends_at());
                }
            }
        }
    }

    fn reinstate_grants(&mut self, not_yet: &RangeInclusive<Timestamp>) {
        let ended = self
            .state
            .grants
            .ended_and_kept_past(*not_yet.start() + Task::REPORT_WINDOW);
        let mut expired: Vec<_> = ended
            .filter(|known| {
                known.status == DelegationStatus::Expired && not_yet.contains(&known.ends_at)
            })
            .collect();
        expired.sort_by_key(|known| known.lineage.len());
        for known in expired {
            self.reinstate_grant(&known);
        }
    }

    /// Reinstates the instructions whose end the host has not acted on.
    fn reinstate_tasks(&mut self, not_yet: &RangeInclusive<Timestamp>) {
        let state = &*self.state;
        // What was admitted during the leap was ruled on without them, and keeps its place.
        let is_taken = |task: &Task| {
            let asked = task.instruction.as_ref();
            asked.and_then(|asked| state.arbiter.last_arrival_near(asked, self.now))
                > Some(self.now)
        };
        let ended = state
            .instructions
            .ended((*not_yet.start(), 0))
            .map(|(_, task)| task);
        let mut ended: Vec<_> = ended
            .filter(|task| {
                not_yet.contains(&task.expires_at) && task.late_report.is_none() && !is_taken(task)
            })
            .collect();
        // Those that were live go first, so that those which waited on them wait again.
        ended.sort_by_key(|task| (matches!(task.phase(), Phase::Refused(_)), task.audit_id));
        for task in ended {
            let is_unheard = self.state.event_of_expiry(task.id, task.phase()).is_some();
            // Its kept parts went when it expired, and the host may have no other copy.
            let has_lost_parts =
                task.is_guarded || (task.approvals.is_some() && !task.withholds_text);
            match task.phase() {
                Phase::Lapsed | Phase::Refused(_) if has_lost_parts => {}
                Phase::Lapsed => self.make_live_again(&task),
                Phase::Stopped(_) if is_unheard => self.make_live_again(&task),
                Phase::Refused(_) if is_unheard => self.wait_again(&task),
                _ => {}
            }
            self.follow_events();
        }
    }

    /// Does nothing if `task` has lost its authority in another way, or would now be opposed.
    fn make_live_again(&mut self, task: &Task) {
        let Ok(mut task) = self.state.check_keeps_terms(task, self.now) else {
            return;
        };
        let ruling = contender(&task).map(|it| self.state.arbiter.submit(it, self.now));
        if !matches!(ruling, None | Some(Ok(Ruling::Admitted { .. }))) {
            return self.to_withdraw.push(task.id);
        }
        if let Some(awards) = task.awards.take() {
            self.state.arbiter.restore_awards(task.id, awards);
        }
        self.set_phase(task, Transition::Reinstate);
    }

    /// Submits afresh an instruction that expired while it was pending. One that awaited approval has
    /// lost its content, and must be sent again.
    fn wait_again(&mut self, task: &Task) {
        let grant = self.state.grant_of(task);
        let pending = task.clone().in_phase(Phase::AwaitingMapping);
        if let Ok(mut waiting) = self.state.reassess(&pending, self.now)
            && !waiting.task.lacks_approvals()
            && (self
                .state
                .budgets
                .check(task.charges(), self.state.latest(self.now)))
            .is_ok()
            && grant.is_none_or(|grant| self.state.uses.check(&grant.link).is_ok())
        {
            waiting.task = waiting.task.in_phase(task.phase().clone());
            self.resubmit(waiting);
        }
    }
}
