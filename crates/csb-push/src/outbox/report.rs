//! What follows a try: the next channel, a retry, or parking (§8.3.2).

use std::time::Duration;

use csb_envelope::{Digest, Timestamp};

use super::Outbox;
use super::change::{Effect, Lease};
use super::held::{Progress, Stage};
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
                Ok(Receipt::Acknowledged) => true,
                Ok(Receipt::Relayed) => notice.priority() != Priority::High,
                Err(_) => false,
            };
            if arrived {
                self.delivered(notice.id(), Some(&delivery.channel));
            }
        }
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
        let Some(lease) = self.tables.lease(channel, number).cloned() else {
            return;
        };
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
                .paused_until(channel)
                .max(now + wait.min(MAX_PAUSE));
            self.record(Effect::Pause {
                channel: channel.into(),
                until,
            });
        }
        // Jitter only has to spread retries, so a hash serves. A batch shares it and stays whole.
        let seed = Digest::of(format!("{}\0{number}\0{now}", lease.recipient));
        let jitter = u32::from_be_bytes(seed.as_bytes().first_chunk().copied().unwrap_or_default());
        let ended = Try {
            channel,
            lease: &lease,
            outcome,
            jitter,
            now,
        };
        for id in self.tables.leased_under(number) {
            self.move_on(id, &ended);
        }
    }

    fn move_on(&mut self, id: NoticeId, ended: &Try<'_>) {
        let Some(held) = self.held(id) else {
            return;
        };
        let (retries, backoff) = self.retries(ended, held.progress.attempts);
        let mut progress = ended.note(held.progress.clone(), retries);
        let channels = ended.lease.channels.iter();
        let open = channels.filter(|name| !progress.closed.contains(name));
        let any_open = open.clone().next().is_some();
        let next_untried = open
            .filter(|name| !progress.tried.contains(name))
            .map(|name| self.tables.paused_until(name))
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
        if progress.stage == Stage::Resting && !progress.relayed {
            self.events.push_back(Event::Parked {
                notice: held.notice.clone(),
                error: progress.error.clone().unwrap_or_default(),
            });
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
        // A longer `Retry-After` wins through the channel's pause.
        let asked = ended.outcome.as_ref().err().and_then(Failure::retry_after);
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
    /// Each channel has its own `retries`, so that one cannot spend those of another that is paused.
    fn note(&self, mut progress: Progress, retries: u32) -> Progress {
        let tries = progress.tries.entry(self.channel.into()).or_default();
        *tries = tries.saturating_add(1);
        match self.outcome {
            Err(failure) if !failure.is_permanent() && *tries <= retries => {
                progress.tried.push(self.channel.into());
            }
            _ => progress.closed.push(self.channel.into()),
        }
        match self.outcome {
            Ok(_) => progress.relayed = true,
            Err(failure) => progress.error = Some(format!("{}: {failure}", self.channel)),
        }
        progress
    }
}
