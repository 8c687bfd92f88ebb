use std::time::Duration;

use csb_envelope::{Code, Refusal, Timestamp};
use csb_mem::EventKind;
use csb_sig::KeyState;
use serde_json::json;

use crate::state::{Change, Phase, Row, State};
use crate::step::Step;
use crate::{DelegationStatus, Error, HostEventKind, Node};

/// How long unauthenticated refusals are counted before one record sums them up.
const TALLY_PERIOD: Duration = Duration::from_secs(60);

const CHORES_PERIOD: Duration = Duration::from_secs(600);

impl Node {
    /// Fires every timer that is due, and returns when the next one is.
    ///
    /// Timers close votes, move queued conflicts on, expire grants, instructions and keys, and
    /// release reminders. Every call that writes fires them too, so nothing outlives its time
    /// because they are late. A host calls this to have those things happen promptly: at the returned
    /// time, and after any other call, here or in another process, that may have set an earlier timer.
    ///
    /// Once an hour it also [erases](Self::erase_due) what retention has ended, as no other call does.
    /// After a leap of the clock, that waits until the clock has stayed there for five minutes.
    pub fn tick(&self) -> Result<Timestamp, Error> {
        let (next, horizon) = self.write_by_current_config(|step| {
            let state = &step.state;
            Ok((state.next_due(step.now), state.timeline.horizon(step.now)))
        })?;
        self.erase_from_time_to_time(horizon);
        Ok(next)
    }
}

impl State {
    pub(crate) fn next_due(&self, now: Timestamp) -> Timestamp {
        let forgetting = [
            self.tasks.next_to_forget(),
            self.spent.next_to_forget(),
            self.grants.next_to_forget(),
            self.sent.next_to_forget(),
        ];
        let forgetting = forgetting.into_iter().flatten().min();
        let timers = [
            forgetting.map(|at| self.timeline.when_to_forget(at)),
            self.arbiter.poll_timeout(),
            self.outbox.poll_timeout(),
            self.tasks.next_end(),
            self.grants.next_end(),
            self.key_ends.first().map(|(ends_at, _)| *ends_at),
            self.tally
                .since
                .map(|since| period_end(since, TALLY_PERIOD, now)),
        ];
        timers.into_iter().flatten().fold(
            period_end(self.last_chores, CHORES_PERIOD, now),
            Timestamp::min,
        )
    }
}

/// A period also ends once the clock has gone back by its length, or it would last until the clock
/// had caught up. A smaller step ends nothing, since replicas' clocks differ a little.
fn period_end(start: Timestamp, period: Duration, now: Timestamp) -> Timestamp {
    if start.since(now) >= period {
        now
    } else {
        start + period
    }
}

impl Step<'_> {
    pub(crate) fn fire_timers(&mut self) {
        if self.state.next_due(self.now) > self.now {
            return;
        }
        let (tasks, grants) = (self.state.tasks.next_end(), self.state.grants.next_end());
        let key = self.state.key_ends.first().map(|(ends_at, _)| *ends_at);
        if [tasks, grants, key]
            .into_iter()
            .flatten()
            .any(|at| at <= self.now)
        {
            self.state.timeline.note_expiry();
        }
        // The arbiter goes first, since it knows why an instruction that waited has ended.
        self.state.arbiter.handle_timeout(self.now);
        for task in self.state.tasks.due_to_end(self.now) {
            self.state.arbiter.expire(task.id, self.now);
        }
        self.state.outbox.handle_timeout(self.now);
        self.drain();
        self.expire_tasks();
        self.drain();
        for grant in self.state.grants.due_to_end(self.now) {
            self.end_grant(&grant, DelegationStatus::Expired, |event| event);
        }
        self.archive_keys();
        self.forget_what_has_ended();
        self.close_tally();
        if period_end(self.state.last_chores, CHORES_PERIOD, self.now) <= self.now {
            self.do_chores();
        }
        self.drain();
    }

    fn expire_tasks(&mut self) {
        let mut ended = Vec::new();
        for task in self.state.tasks.due_to_end(self.now) {
            match task.phase {
                // Most instructions end so, and their record already says when.
                Phase::Admitted => self.state.change(Change::TaskPhase(task.id, Phase::Lapsed)),
                _ => {
                    let reason = format!("the instruction expired at {}", task.expires_at);
                    let refusal =
                        Refusal::new(Code::Expired, reason, "Send it again, with a longer life.");
                    self.stop(&task, refusal, HostEventKind::Expired, None);
                }
            }
            ended.push(task.id);
        }
        self.state.arbiter.withdraw_all(ended, self.now);
    }

    fn forget_what_has_ended(&mut self) {
        let horizon = self.state.timeline.horizon(self.now);
        for task in self.state.tasks.due_to_forget(horizon) {
            self.forget_task(&task);
        }
        if self
            .state
            .spent
            .next_to_forget()
            .is_some_and(|at| at <= horizon)
        {
            self.state.change(Change::SpentForgotten(horizon));
        }
        for grant in self.state.grants.due_to_forget(horizon) {
            self.state.change(Change::GrantForgotten(grant.key()));
        }
        for sent in self.state.sent.due_to_forget(horizon) {
            self.state.change(Change::SentForgotten(sent.key()));
        }
    }

    /// Step 6 of §6.4.2.
    fn archive_keys(&mut self) {
        while self
            .state
            .key_ends
            .first()
            .is_some_and(|(ends_at, _)| *ends_at <= self.now)
            && let Some((_, key)) = self.state.key_ends.pop_first()
        {
            if self.state.archived.contains(&key) {
                continue;
            }
            if let Some(record) = self.state.key_record(&key).cloned() {
                self.note(EventKind::Key, "archived", |event| {
                    event
                        .with("subject", key.owner().as_str())
                        .with("kid", key.kid())
                        .with("public_key", record.public_key().to_string())
                        .with("since", record.since().as_millis())
                        .with(
                            "until",
                            record.revoked_at().unwrap_or(record.ends_at()).as_millis(),
                        )
                });
            }
            self.state.change(Change::KeyArchived(key));
        }
    }

    fn close_tally(&mut self) {
        let Some(since) = self
            .state
            .tally
            .since
            .filter(|since| period_end(*since, TALLY_PERIOD, self.now) <= self.now)
        else {
            return;
        };
        if !self.state.tally.counts.is_empty() {
            let counts = json!(self.state.tally.counts);
            self.note(EventKind::Tally, "refusals", |event| {
                event
                    .with("since", since.as_millis())
                    .with("counts", counts)
            });
        }
        self.state.change(Change::TallyFrom(None));
    }

    fn do_chores(&mut self) {
        self.state.last_chores = self.now;
        let horizon = self.state.timeline.horizon(self.now);
        while self.state.replay.prune(horizon) {}
        while self.state.uses.prune(horizon) {}
        self.state.tasks.shrink();
        self.state.grants.shrink();
        self.state.sent.shrink();

        let directory = self.state.directory.clone();
        let own = directory
            .principal(&self.node.did)
            .and_then(|principal| principal.keys().last());
        if let Some(key) =
            own.filter(|key| key.state(self.now, directory.policy()) == KeyState::Grace)
        {
            self.remind_to_rotate(key);
        }
    }
}
