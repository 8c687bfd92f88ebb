//! What a node does when its clock goes back. [`Timeline`] says which times are in doubt.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use csb_conflict::Ruling;
use csb_envelope::{Code, Refusal, Timestamp};
use csb_mem::EventKind;
use csb_sig::{KeyRef, Link};

use crate::rulings::contender;
use crate::state::{Change, Phase, Task, Timeline};
use crate::step::Step;
use crate::{DelegationStatus, Error, HostEventKind, Node};

/// The next step of every refusal that is due to a clock which was ahead.
const HOW_TO_RESET: &str = "Correct the executor's clock. If it is right, and was ahead before, have the operator run `csb clock reset` (`Node::reset_clock`).";

impl Node {
    /// Tells the node that its clock is right, and that any later time which it has seen was wrong.
    ///
    /// A node whose clock goes back keeps refusing what had expired, and every token dated before
    /// the nonces that it has forgotten. After a clock ran ahead for more than five minutes, that
    /// can shut honest senders out. This lets them in again, and reinstates the grants that have
    /// not expired after all. Revocations, blocks and spent uses stay.
    ///
    /// Check the clock first: if it is behind, this revives authority that really has ended.
    pub fn reset_clock(&self) -> Result<(), Error> {
        self.write(|step| {
            let (now, seen) = (step.now, step.latest());
            step.note(EventKind::Setting, "clock_reset", |event| {
                event.with("from", seen.as_millis())
            });
            step.state.change(Change::Time(Timeline::starting_at(now)));
            for row in step.state.replay.rewind(now) {
                step.state.journal(Change::Nonce(row));
            }
            let row = step.state.uses.rewind(now);
            step.state.journal(Change::Use(row));
            let ahead = now + std::time::Duration::from_millis(1)..=Timestamp::MAX;
            step.reinstate_keys(&ahead);
            step.reinstate_grants(&ahead);
            Ok(())
        })
    }
}

impl Step<'_> {
    /// The time by which authority ends. It does not go back with the clock.
    pub(crate) fn latest(&self) -> Timestamp {
        self.state.timeline.latest(self.now)
    }

    /// Checks that neither `links` nor the sender's `key` had ended before the clock went back.
    pub(crate) fn check_never_expired(&self, key: &KeyRef, links: &[Link]) -> Result<(), Refusal> {
        let (state, latest) = (&self.state, self.latest());
        let mut known = (links.iter()).filter_map(|link| state.grants.find(&link.grant().digest()));
        let expired = known.find(|known| known.status() == DelegationStatus::Expired);
        let mut ending = expired.map(|known| (Code::Expired, known.ends_at()));
        if self.now < latest {
            let keys = links.iter().map(Link::key).chain([key]);
            let keys = keys.filter_map(|key| state.directory.standing(key, self.now).ok());
            let grants = (links.iter()).map(|link| (Code::Expired, link.grant().expires_at()));
            let mut ends = keys.map(|at| (Code::KeyExpired, at)).chain(grants);
            ending = ends.find(|(_, at)| *at <= latest).or(ending);
        }
        ending.map_or(Ok(()), |(code, at)| {
            let reason = format!(
                "its authority ends at {at}, and the executor's clock had passed that before it went back"
            );
            Err(Refusal::new(code, reason, HOW_TO_RESET))
        })
    }

    /// Reads the clock, and undoes the expiries of a leap that it has come back from.
    pub(crate) fn follow_clock(&mut self) {
        let Some(not_yet) = self.state.timeline.observe(self.now) else {
            return;
        };
        self.reinstate_keys(&not_yet);
        self.reinstate_grants(&not_yet);
        self.reinstate_tasks(&not_yet);
    }

    fn reinstate_keys(&mut self, not_yet: &RangeInclusive<Timestamp>) {
        let directory = self.state.directory.clone();
        for principal in directory.principals() {
            for record in principal.keys() {
                let key = record.reference(principal.did());
                if record.revoked_at().is_none()
                    && not_yet.contains(&record.ends_at())
                    && self.state.archived.contains(&key)
                {
                    (self.state).change(Change::KeyReinstated(key, record.ends_at()));
                }
            }
        }
    }

    fn reinstate_grants(&mut self, not_yet: &RangeInclusive<Timestamp>) {
        let mut expired = self.state.grants.select(|known| {
            known.status() == DelegationStatus::Expired && not_yet.contains(&known.ends_at())
        });
        expired.sort_by_key(|known| known.lineage.len());
        for known in expired {
            self.reinstate_grant(&known);
        }
    }

    /// Reinstates the instructions whose end the host has not acted on.
    fn reinstate_tasks(&mut self, not_yet: &RangeInclusive<Timestamp>) {
        // What was admitted during the leap was ruled on without them, and keeps its place.
        let admitted_since = self.state.arbiter.live();
        let taken: HashSet<_> = admitted_since
            .filter(|party| self.now < party.arrived_at())
            .map(|party| party.instruction().resource().clone())
            .collect();
        let is_taken = |task: &Task| {
            (task.instruction.as_ref()).is_some_and(|asked| taken.contains(asked.resource()))
        };
        let mut ended = (self.state.tasks).select(|task| {
            not_yet.contains(&task.expires_at) && task.late_report.is_none() && !is_taken(task)
        });
        // Those that were live go first, so that those which waited on them wait again.
        ended.sort_by_key(|task| (matches!(task.phase, Phase::Refused(_)), task.audit_id));
        for task in ended {
            match &task.phase {
                Phase::Lapsed => _ = self.make_live_again(&task, Phase::Admitted),
                Phase::Stopped(why) if why.code() == Code::Expired => self.restart(&task),
                Phase::Refused(why) if why.code() == Code::Expired => self.wait_again(&task),
                _ => {}
            }
            self.drain();
        }
    }

    fn restart(&mut self, task: &Task) {
        if let Some(told) = self.unacknowledged(HostEventKind::Expired, task)
            && self.make_live_again(task, Phase::Started)
        {
            self.state.change(Change::HostEventGone(told));
            let event = self.event_about(EventKind::Started, task);
            self.record(event.with("reinstated", true), task.private);
        }
    }

    /// Returns false if `task` has lost its authority in another way, or would now be opposed.
    fn make_live_again(&mut self, task: &Task, phase: Phase) -> bool {
        let live = Task {
            phase: Phase::Admitted,
            ..task.clone()
        };
        let Ok(live) = self.reconsider(&live) else {
            return false;
        };
        let ruling = contender(&live).map(|it| self.state.arbiter.submit(it, self.now));
        if !matches!(ruling, None | Some(Ok(Ruling::Admitted { .. }))) {
            self.state.arbiter.withdraw(task.id, self.now);
            return false;
        }
        (self.state).change(Change::Task(Arc::new(Task { phase, ..live })));
        true
    }

    /// Submits afresh an instruction that expired while it was pending.
    fn wait_again(&mut self, task: &Task) {
        let waiting = Task {
            phase: Phase::AwaitingMapping,
            ..task.clone()
        };
        let last = self.links_of(task).ok().and_then(|it| it.last().cloned());
        if let Some(told) = self.unacknowledged(HostEventKind::Refused, task)
            && let Ok(waiting) = self.reconsider(&waiting)
            && (last.as_ref()).is_none_or(|last| self.state.uses.check(last).is_ok())
        {
            self.state.change(Change::HostEventGone(told));
            self.spend_use(last.as_ref());
            let (task, conflict) = self.enter(waiting, None);
            self.drain();
            self.announce_end_of_wait(&task, conflict);
        }
    }
}
