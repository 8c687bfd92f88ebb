//! Undoing what was done while the clock was ahead.
//!
//! A clock that jumps forward looks like time passing, so timers fire and new dates are set by it.
//! The outbox notes the latest time that it has used, and keeps a copy of each notice that a timer
//! acts on. When the clock reads earlier again, it takes those back and brings the dates forward.

use std::sync::Arc;
use std::time::Duration;

use csb_envelope::Timestamp;

use super::change::{Effect, Lease, TimedOut};
use super::held::Held;
use super::{BATCH, Outbox};
use crate::{Notice, Status};

/// A smaller step back changes nothing, since replicas' clocks differ a little.
pub(super) const TOLERANCE: Duration = Duration::from_secs(60);

/// How long the clock may stay ahead before what its timers did is final.
const KEEP_COPIES: Duration = Duration::from_secs(86_400);

impl Outbox {
    /// Whether the clock has gone back. [`handle_timeout`](Self::handle_timeout) then has work,
    /// whatever [`poll_timeout`](Self::poll_timeout) says.
    pub fn is_ahead_of(&self, now: Timestamp) -> bool {
        self.tables.clock.get().since(now) > TOLERANCE
    }

    /// Call this before recording any date that is reckoned from `now`.
    pub(super) fn note_time(&mut self, now: Timestamp) {
        if now.since(self.tables.clock.get()) >= Duration::from_secs(1) {
            self.record(Effect::Clock(now));
        }
    }

    /// Keeps `notice`, on which a timer that was `due` is about to act.
    pub(super) fn keep_copy(&mut self, notice: Arc<Notice>, due: Timestamp, now: Timestamp) {
        self.note_time(now);
        self.record(Effect::KeepCopy(Box::new(TimedOut {
            notice,
            due,
            keep_until: now + KEEP_COPIES,
        })));
    }

    /// Undoes one batch, and returns whether that was the last. The outbox is ahead until then.
    pub(super) fn rewind(&mut self, now: Timestamp) -> bool {
        self.rewind_channels(now);
        let ahead: Vec<_> = self.tables.queues.dated_after(now).take(BATCH).collect();
        let early = self.tables.copies.early(now).take(BATCH - ahead.len());
        let early: Vec<_> = early.collect();
        let is_last = ahead.len() + early.len() < BATCH;
        for held in ahead {
            self.rewind_notice(held, now);
        }
        for TimedOut { notice, .. } in early {
            let id = notice.id();
            self.record(Effect::ForgetCopy { id });
            self.record(Effect::Release { id });
            self.accept(notice, now);
        }
        if is_last {
            self.record(Effect::Clock(now));
        }
        is_last
    }

    /// A service that still wants a pause will ask for it again.
    fn rewind_channels(&mut self, now: Timestamp) {
        let (until, usage) = (self.lease_end(now), &self.tables.channels);
        let paused = usage.pauses.iter().filter(|(_, until)| *until > now);
        let pauses = paused.map(|(channel, _)| Effect::Pause {
            channel,
            until: now,
        });
        let too_long = usage.leases.iter().filter(|(_, lease)| lease.until > until);
        let leases = too_long.map(|((channel, number), lease)| Effect::Lease {
            channel,
            number,
            lease: Lease { until, ..lease },
        });
        for effect in pauses.chain(leases).collect::<Vec<_>>() {
            self.record(effect);
        }
    }

    /// Its tries do not count, since a receiver refuses a signature that is dated ahead.
    fn rewind_notice(&mut self, held: Held, now: Timestamp) {
        let id = held.notice.id();
        let progress = match held.status() {
            Status::Waiting | Status::Parked => held.progress.restarted(),
            Status::Sending | Status::Relayed => held.progress,
        };
        if held.raised_at > now {
            self.record_hold(held.notice, held.place, now);
        }
        self.record(Effect::Progress { id, progress });
    }
}
