//! Undoing what was done while the clock was ahead.
//!
//! A clock that jumps forward looks like time passing, so timers fire and new dates are set by it.
//! The outbox notes the latest time that it has used, and keeps a copy of each notice that a timer
//! acts on. When the clock reads earlier again, it takes those back and brings the dates forward.

use std::time::Duration;

use csb_envelope::Timestamp;

use super::Outbox;
use super::change::{Effect, Lease, TimedOut};
use super::held::Held;
use crate::{Notice, Status};

/// A smaller step back changes nothing, since replicas' clocks differ a little.
pub(super) const TOLERANCE: Duration = Duration::from_secs(60);

/// How long the clock may stay ahead before what its timers did is final.
const KEEP_COPIES: Duration = Duration::from_secs(86_400);

impl Outbox {
    /// Whether the clock has gone back. [`handle_timeout`](Self::handle_timeout) then has work,
    /// whatever [`poll_timeout`](Self::poll_timeout) says.
    pub fn is_ahead_of(&self, now: Timestamp) -> bool {
        self.tables.clock.since(now) > TOLERANCE
    }

    /// Call this before recording any date that is reckoned from `now`.
    pub(super) fn note_time(&mut self, now: Timestamp) {
        if now.since(self.tables.clock) >= Duration::from_secs(1) {
            self.record(Effect::Clock(now));
        }
    }

    /// Keeps `notice`, on which a timer that was `due` is about to act.
    pub(super) fn keep_copy(&mut self, notice: Notice, due: Timestamp, now: Timestamp) {
        self.note_time(now);
        self.record(Effect::KeepCopy(Box::new(TimedOut {
            notice,
            due,
            keep_until: now + KEEP_COPIES,
        })));
    }

    pub(super) fn rewind(&mut self, now: Timestamp) {
        self.record(Effect::Clock(now));
        self.rewind_channels(now);
        let is_ahead = |held: &&Held| held.raised_at.max(held.progress.not_before) > now;
        let ahead = self.tables.held.values().filter(is_ahead).cloned();
        for held in ahead.collect::<Vec<_>>() {
            self.rewind_notice(held, now);
        }
        let is_early = |copy: &&TimedOut| copy.due > now;
        let early = self.tables.copies.values().filter(is_early).cloned();
        for TimedOut { notice, .. } in early.collect::<Vec<_>>() {
            let id = notice.id();
            self.record(Effect::ForgetCopy { id });
            self.record(Effect::Release { id });
            self.record(Effect::Forget { id });
            self.accept(notice, now);
        }
    }

    /// A service that still wants a pause will ask for it again.
    fn rewind_channels(&mut self, now: Timestamp) {
        let (until, mut effects) = (self.lease_end(now), Vec::new());
        for (channel, usage) in &self.tables.channels {
            effects.extend((usage.paused_until > now).then(|| Effect::Pause {
                channel: channel.clone(),
                until: now,
            }));
            let too_long = usage.leases.iter().filter(|(_, lease)| lease.until > until);
            effects.extend(too_long.map(|(&number, lease)| Effect::Lease {
                channel: channel.clone(),
                number,
                lease: Lease {
                    until,
                    ..lease.clone()
                },
            }));
        }
        effects.into_iter().for_each(|effect| self.record(effect));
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
