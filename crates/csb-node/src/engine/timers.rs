//! What happens by itself: expiry, forgetting, and the rest of any review.

use std::time::Duration;

use csb_envelope::Timestamp;
use csb_mem::{DelegationStatus, EventKind};
use csb_sig::{KeyRecord, KeyRef, KeyState};
use serde_json::json;

use crate::engine::Engine;
use crate::engine::state::State;
use crate::engine::state::tally::Refusals;
use crate::engine::state::timeline::{Timeline, period_end};

/// The longest wait between two steps of a host that follows the timers.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// Nonces and budgets' old marks are pruned once in this many seconds, since no answer depends on it.
const PRUNING_SECONDS: u64 = 60;

impl State {
    /// When a step next has something to do. It is `now` or earlier while work is left over.
    pub(crate) fn next_due(&self, now: Timestamp) -> Timestamp {
        let pruning = self
            .nonces
            .next_prune()
            .into_iter()
            .chain(self.budgets.next_prune())
            .min();
        let forgetting = [
            self.instructions.next_to_forget(),
            self.grants.next_to_forget(),
            self.wallet.next_to_forget(),
            self.sent.first_to_forget().map(|(at, _)| at),
            pruning.map(|at| {
                Timestamp::from_secs((at.as_secs() + 1).next_multiple_of(PRUNING_SECONDS))
            }),
        ];
        let forgetting = forgetting.into_iter().flatten().min();
        let timers = [
            self.is_reviewing().then_some(now),
            forgetting.map(|at| self.time.timeline().when_to_forget(at)),
            self.arbiter.poll_timeout(),
            self.outbox.poll_timeout(),
            self.next_expiry(),
            self.tally.due_at(now),
            self.rotation_reminder(now).map(|(due, _)| due),
        ];
        timers
            .into_iter()
            .flatten()
            .fold(now + LONGEST_WAIT, Timestamp::min)
    }

    /// Whether a change has left instructions to review, or parked statements to try again.
    pub(crate) fn is_reviewing(&self) -> bool {
        !self.reviews.is_empty() || self.following.has_retries()
    }

    /// Whether a grant has ended, or may have, with no record of that yet.
    pub(crate) fn has_unrecorded_endings(&self, now: Timestamp) -> bool {
        !self.reviews.is_empty() || self.grants.next_end().is_some_and(|at| at <= now)
    }

    pub(super) fn next_expiry(&self) -> Option<Timestamp> {
        let ends = [
            self.instructions.next_end(),
            self.grants.next_end(),
            self.keys.next_end(),
        ];
        ends.into_iter().flatten().min()
    }

    /// The node's newest key if that is about to end, and when to say so next.
    fn rotation_reminder(&self, now: Timestamp) -> Option<(Timestamp, &KeyRecord)> {
        let key = self.directory().principal(&self.did)?.keys().last()?;
        let due = period_end(self.last_rotation_reminder, LONGEST_WAIT, now);
        (key.state(now, &self.config.tokens) == KeyState::Grace).then_some((due, key))
    }

    /// Forgets up to `batch` things of each kind whose time has passed.
    fn forget_what_has_ended(&mut self, now: Timestamp, batch: usize) {
        let horizon = self.time.timeline().horizon(now);
        repeat(batch, || {
            self.instructions
                .due_to_forget(horizon)
                .map(|task| self.forget_task(&task))
        });
        repeat(batch, || {
            self.instructions.forget_spent_id(horizon).then_some(())
        });
        // The record of an instruction's end names its grant, so the instructions go first.
        if self.instructions.next_end().is_none_or(|at| now < at) {
            repeat(batch, || {
                self.grants
                    .due_to_forget(horizon)
                    .map(|known| self.grants.remove(known.digest()))
            });
        }
        repeat(batch, || {
            let due = self.sent.first_to_forget().filter(|(at, _)| *at <= horizon);
            due.map(|(_, id)| self.sent.remove(id))
        });
        repeat(batch, || self.wallet.forget_one(horizon));
        self.nonces.prune(horizon);
        self.budgets.prune(horizon);
    }
}

impl Engine<'_> {
    /// Fires up to `batch` timers of each kind, and reviews as many things.
    pub(super) fn fire_timers(&mut self, batch: usize) {
        let now = self.now;
        if self.state.next_due(now) > now {
            return;
        }
        self.has_fired_timers = true;
        if self.state.next_expiry().is_some_and(|at| at <= now) {
            self.state.time.edit(Timeline::note_expiry);
        }
        if self.reviewing_since.is_some() {
            self.continue_reviews(batch);
        }

        if self.state.following.has_retries() {
            self.retry_parked(batch);
        }
        self.state.arbiter.handle_timeout(now);
        self.state.outbox.handle_timeout(now);
        self.follow_events();
        repeat(batch, || {
            self.state
                .instructions
                .due_to_end(now)
                .map(|task| self.expire(&[task.id], now))
        });
        repeat(batch, || {
            let known = self.state.grants.due_to_end(now);
            known.map(|known| self.end_grant(&known, DelegationStatus::Expired))
        });
        repeat(batch, || {
            self.state
                .keys
                .take_ended(now)
                .map(|key| self.archive_key(key))
        });
        self.state.forget_what_has_ended(now, batch);
        self.close_tally_if_due();
        if let Some((_, key)) = self
            .state
            .rotation_reminder(now)
            .filter(|(due, _)| *due <= now)
        {
            self.remind_to_rotate(&key.clone());
            self.state.last_rotation_reminder = now;
        }
        self.follow_events();
    }

    /// Step 6 of §6.4.2.
    fn archive_key(&mut self, key: KeyRef) {
        if self.state.keys.is_archived(&key) {
            return;
        }
        if let Some(record) = self.state.keys.record(&key).cloned() {
            let until = record.revoked_at().unwrap_or(record.ends_at());
            self.note(EventKind::Key, "archived", |event| {
                event
                    .with("subject", key.owner().as_str())
                    .with("kid", key.kid())
                    .with("public_key", record.public_key().to_string())
                    .with("since", record.since().as_millis())
                    .with("until", until.as_millis())
            });
        }
        self.state.keys.archive(key);
    }

    /// Counts refusals that were given with no step of their own.
    pub(super) fn add_to_tally(&mut self, refusals: Refusals) {
        if refusals.since.is_some() {
            self.close_tally_if_due();
            self.state.tally.edit(|period| period.add(refusals));
        }
    }

    fn close_tally_if_due(&mut self) {
        if self
            .state
            .tally
            .due_at(self.now)
            .is_none_or(|at| self.now < at)
        {
            return;
        }
        let Refusals { since, counts } = self.state.tally.close();
        if !counts.is_empty() {
            self.note(EventKind::Tally, "refusals", |event| {
                event
                    .with("since", since.map(Timestamp::as_millis))
                    .with("counts", json!(counts))
            });
        }
    }
}

/// Runs `work` until it has nothing to do, `limit` times at most.
fn repeat<T>(limit: usize, work: impl FnMut() -> Option<T>) {
    std::iter::from_fn(work).take(limit).for_each(drop);
}
