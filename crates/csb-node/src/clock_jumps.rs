//! What a node does when its clock goes back. [`Timeline`](crate::state::Timeline) says
//! which times are in doubt.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use csb_conflict::Ruling;
use csb_envelope::{Code, Refusal, Timestamp};
use csb_mem::{AuditId, EventKind};
use csb_sig::{KeyRecord, KeyRef, Link};

use crate::rulings::contender;
use crate::state::{Change, Phase, Task};
use crate::step::Step;
use crate::{DelegationStatus, Error, HostEventKind, Node};

/// The next step of every refusal that is due to a clock which was ahead.
const HOW_TO_RESET: &str = "Correct the executor's clock. If it is right, and was ahead before, have the operator run `csb clock reset` (`Node::reset_clock`), and then get a new grant.";

impl Node {
    /// Tells the node that its clock is right, and that any later time which it has seen was wrong.
    ///
    /// A node whose clock goes back keeps refusing what had expired, and every token dated before
    /// the nonces that it has forgotten. After a clock ran ahead for more than five minutes, that
    /// can shut honest senders out. This lets them in again, under new grants: one that expired by
    /// the wrong clock stays expired, and so do revocations and blocks.
    ///
    /// Check the clock first: if it is behind, this revives keys and trust that really have ended.
    pub fn reset_clock(&self) -> Result<(), Error> {
        let last_true = self.last_record_before_the_future()?;
        self.write(|step| {
            let (now, seen) = (step.now, step.latest());
            step.note(EventKind::Setting, "clock_reset", |event| {
                event.with("from", seen.as_millis())
            });
            let timeline = step.state.timeline.reset_to(now, last_true);
            step.state.change(Change::Time(timeline));
            let row = step.state.replay.rewind(now);
            step.state.journal(Change::Nonce(row));
            let row = step.state.uses.rewind(now);
            step.state.journal(Change::Use(row));
            let ahead = now + Duration::from_millis(1)..=Timestamp::MAX;
            step.reinstate_keys(&ahead);
            step.cut_to_their_lifetimes();
            Ok(())
        })
    }

    /// The date of the record just before the latest run of records that are dated ahead, if any.
    fn last_record_before_the_future(&self) -> Result<Option<Timestamp>, Error> {
        let now = self.now() + self.config().tokens.clock_tolerance;
        if self.read(|state| state.timeline.latest(now))? == now {
            return Ok(None);
        }
        let mut has_met_future = false;
        for position in (1..=self.ledger().head()?.size()).rev() {
            let record = match self.ledger().record(AuditId::new(position)) {
                Err(csb_store::Error::Dropped { .. }) => break,
                record => record?,
            };
            match record.map(|record| record.leaf().at()) {
                Some(at) if now < at => has_met_future = true,
                Some(at) if has_met_future => return Ok(Some(at)),
                _ => {}
            }
        }
        Ok(None)
    }
}

impl Step<'_> {
    /// The time by which authority ends. It does not go back with the clock.
    pub(crate) fn latest(&self) -> Timestamp {
        self.state.timeline.latest(self.now)
    }

    /// Checks that neither `links` nor the sender's `key` had ended before the clock went back.
    pub(crate) fn check_never_expired(&self, key: &KeyRef, links: &[Link]) -> Result<(), Refusal> {
        let (state, now) = (&self.state, self.now);
        let grants = links.iter().map(Link::grant).filter_map(|grant| {
            let known = state.grants.find(&grant.digest());
            let expired = known.filter(|known| known.status() == DelegationStatus::Expired);
            let has_passed =
                grant.expires_at() <= state.timeline.latest_for(grant.issued_at(), now);
            let end = expired.map(|known| known.ends_at());
            Some((
                Code::Expired,
                end.or(has_passed.then(|| grant.expires_at()))?,
            ))
        });
        // With no grant, ids are spent under the sender's key, which a reset must then not revive.
        let latest = match links {
            [] => state
                .timeline
                .latest_for(state.key_record(key).map_or(now, KeyRecord::since), now),
            _ => self.latest(),
        };
        let keys = (links.iter().map(Link::key).chain([key]))
            .filter(|_| now < latest)
            .filter_map(|key| state.key_record(key).map(KeyRecord::ends_at))
            .filter(|at| *at <= latest)
            .map(|at| (Code::KeyExpired, at));
        let ending = keys.chain(grants).next();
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

    /// An instruction that was admitted by a clock far ahead would stay live until that time came.
    fn cut_to_their_lifetimes(&mut self) {
        for task in self.state.tasks.select(|task| task.phase.is_open()) {
            let lifetime = task.signed().map_or(u64::MAX, |signed| signed.lifetime_ms);
            let expires_at = self.now + Duration::from_millis(lifetime);
            if expires_at < task.expires_at {
                self.state.arbiter.shorten(task.id, expires_at);
                (self.state).change(Change::Task(Arc::new(Task {
                    expires_at,
                    ..Task::clone(&task)
                })));
            }
        }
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
        let Ok(mut live) = self.reconsider(&live) else {
            return false;
        };
        let ruling = contender(&live).map(|it| self.state.arbiter.submit(it, self.now));
        if !matches!(ruling, None | Some(Ok(Ruling::Admitted { .. }))) {
            self.state.arbiter.withdraw(task.id, self.now);
            return false;
        }
        if let Some(awards) = live.awards.take() {
            self.state.arbiter.restore_awards(task.id, awards);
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
