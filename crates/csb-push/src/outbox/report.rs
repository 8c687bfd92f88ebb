//! What follows a try: the next channel, a retry, or parking (§8.3.2).

use std::time::Duration;

use csb_envelope::{Digest, Timestamp};

use super::Outbox;
use super::change::{Effect, Lease};
use super::clock::TOLERANCE;
use super::held::{Held, Progress, Stage};
use crate::wording::failures::ONLY_SHOWN;
use crate::{Delivery, Event, Failure, NoticeId, Priority, Receipt};

/// The longest `Retry-After` that is honoured, so that one reply cannot silence a channel for good.
const MAX_PAUSE: Duration = Duration::from_secs(86_400);

impl Outbox {
    /// Records how a claimed delivery went.
    ///
    /// A success counts even after its lease ran out. A failure then does not, since the lapse
    /// was already counted as one. Reporting twice is harmless.
    pub fn report(
        &mut self,
        delivery: &Delivery,
        outcome: &Result<Receipt, Failure>,
        now: Timestamp,
    ) {
        for notice in &delivery.notices {
            let arrived = match outcome {
                Ok(Receipt::Applied) => true,
                Ok(_) if notice.must_be_applied() => false,
                Ok(Receipt::Acknowledged) => true,
                Ok(Receipt::Relayed) => notice.priority() != Priority::High,
                Err(_) => false,
            };
            if arrived {
                self.delivered(notice.id(), Some(&delivery.channel));
            }
        }
        let outcome = match outcome {
            // Its signature was dated by a clock that was ahead, and the next will not be.
            Err(failure) if delivery.claimed_at.since(now) > TOLERANCE => {
                &Err(Failure::retryable(failure.to_string()))
            }
            outcome => outcome,
        };
        self.settle(&delivery.channel, delivery.lease, outcome, now);
    }

    /// Ends a lease, and moves on each notice that is still under it.
    pub(super) fn settle(
        &mut self,
        channel: &str,
        number: u64,
        outcome: &Result<Receipt, Failure>,
        now: Timestamp,
    ) {
        let Some(lease) = self.tables.channels.lease(channel, number) else {
            return;
        };
        self.note_time(now);
        self.record(Effect::EndLease {
            channel: channel.into(),
            number,
        });
        if lease.cost > 0 {
            self.record(Effect::Spend {
                channel: channel.into(),
                at: now,
                number,
                cost: lease.cost,
            });
        }
        if let Some(wait) = outcome.as_ref().err().and_then(Failure::retry_after) {
            let until = self
                .tables
                .channels
                .paused_until(channel)
                .max(now + wait.min(MAX_PAUSE));
            self.record(Effect::Pause {
                channel: channel.into(),
                until,
            });
        }
        // Jitter only has to spread retries, so a hash serves. A batch shares it and stays whole.
        let seed = Digest::of(format!("{}\0{number}\0{now}", lease.recipient));
        let jitter = u32::from_be_bytes(seed.prefix());
        let ended = Try {
            channel,
            lease: &lease,
            outcome,
            jitter,
            now,
        };
        for id in self.tables.queues.leased_under(number) {
            self.move_on(id, &ended);
        }
    }

    fn move_on(&mut self, id: NoticeId, ended: &Try<'_>) {
        let Some(held) = self.held(id) else {
            return;
        };
        let (retries, backoff) = self.retries(ended, held.progress.attempts);
        let (mut progress, is_spent) = ended.note(&held, retries);
        let channels = ended.lease.channels.iter();
        let open = channels.filter(|name| !progress.closed.contains(name));
        let any_open = open.clone().next().is_some();
        let next_untried = open
            .filter(|name| !progress.tried.contains(name))
            .map(|name| self.tables.channels.paused_until(name))
            .min();
        progress.stage = if any_open {
            Stage::Waiting
        } else {
            Stage::Resting
        };
        progress.not_before = ended.now;
        if next_untried.is_none_or(|at| at > ended.now) {
            // A paused channel holds up no other, and is tried as soon as its pause ends.
            progress.not_before = (ended.now + backoff).min(next_untried.unwrap_or(Timestamp::MAX));
            progress.attempts = progress.attempts.saturating_add(1);
            progress.tried.clear();
        }
        let error = progress.error.clone().unwrap_or_default();
        let is_stalled = match held.notice.must_be_applied() {
            true => is_spent || !any_open,
            false => is_spent && !progress.relayed,
        };
        if !any_open && !progress.relayed {
            let notice = held.notice().clone();
            self.events.push_back(Event::Parked { notice, error });
        } else if is_stalled && !progress.stalled {
            let notice = held.notice().clone();
            self.events.push_back(Event::Stalled { notice, error });
            progress.stalled = true;
        }
        self.record(Effect::Progress { id, progress });
    }

    /// How often each channel is retried, and the wait after `attempt`, counted from 0.
    fn retries(&self, ended: &Try<'_>, attempt: u32) -> (u32, Duration) {
        let backoff = self.policy.backoff(attempt, ended.jitter);
        let (retries, wait) = match ended.lease.priority {
            Priority::High => (self.policy.high_retries, backoff),
            Priority::Medium => (self.policy.medium_retries, backoff),
            // Tomorrow's digest would come after these notices expire, so the next one is early.
            Priority::Low => (1, self.policy.low_wait),
        };
        // A longer `Retry-After` wins through the channel's pause. A shorter one counts only at
        // first, or a service that is down for days could have itself called without rest.
        let asked = ended.outcome.as_ref().err().and_then(Failure::retry_after);
        let asked = asked.filter(|_| attempt < retries);
        (retries, asked.map_or(wait, |asked| asked.min(wait)))
    }
}

/// A try that ended without an ack.
struct Try<'a> {
    channel: &'a str,
    lease: &'a Lease,
    outcome: &'a Result<Receipt, Failure>,
    jitter: u32,
    now: Timestamp,
}

impl Try<'_> {
    /// The progress of `held` after this try, and whether the channel is kept open although it has
    /// failed for good or spent its `retries`.
    ///
    /// Each channel has its own `retries`, so that one cannot spend those of another that is paused.
    fn note(&self, held: &Held, retries: u32) -> (Progress, bool) {
        let (mut progress, channel) = (held.progress.clone(), self.channel);
        let tries = progress.tries.entry(channel.into()).or_default();
        *tries = tries.saturating_add(1);
        let Err(failure) = self.outcome else {
            if held.notice.must_be_applied() {
                progress.error = Some(format!("{channel}: {ONLY_SHOWN}"));
            }
            progress.relayed = true;
            progress.shown.push(channel.into());
            progress.closed.push(channel.into());
            return (progress, false);
        };
        let is_spent = failure.is_permanent() || *tries > retries;
        // A peer that refuses a statement may only lack the key, which another statement brings.
        let goes_on = !is_spent
            || held.notice.must_be_applied()
            || (held.still_matters() && !failure.is_permanent());
        match goes_on {
            true => progress.tried.push(channel.into()),
            false => progress.closed.push(channel.into()),
        }
        progress.error = Some(format!("{channel}: {failure}"));
        (progress, is_spent && goes_on)
    }
}
