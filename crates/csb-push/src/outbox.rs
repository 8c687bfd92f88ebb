use std::collections::VecDeque;

use csb_envelope::{DelegationRef, Did, Timestamp};

use crate::{DropRule, Event, Failure, Notice, NoticeId, Policy, Priority};

mod change;
mod claim;
mod clock;
mod held;
mod peers;
mod report;
mod retry;
mod tables;

pub use change::Change;
use change::Effect;
pub use held::{Held, Status};
use tables::{Tables, Timer};

/// Every notice that has not arrived yet, and the rules for sending it (DEL-008).
///
/// This is a deterministic state machine: it does no I/O, reads no clock and draws no random
/// number. After any call that takes `&mut self`, drain [`poll_event`](Self::poll_event) and call
/// [`handle_timeout`](Self::handle_timeout) at [`poll_timeout`](Self::poll_timeout).
///
/// It holds at most [`Policy::capacity`] notices for each recipient, unless all are HIGH, and one
/// row for each reminder until its grant or key ends. It keeps an expired notice for another day,
/// in case the clock [was ahead](Self::is_ahead_of).
#[derive(Clone, Debug, Default)]
pub struct Outbox {
    policy: Policy,
    tables: Tables,
    events: VecDeque<Event>,
    journal: Option<Vec<Change>>,
}

impl Outbox {
    /// An empty outbox.
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            ..Self::default()
        }
    }

    /// Records every change for [`take_changes`](Self::take_changes).
    #[must_use]
    pub fn with_journal(mut self) -> Self {
        self.journal.get_or_insert_default();
        self
    }

    /// The numbers that it works by.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Takes `notice` for delivery. This needs no knowledge of channels.
    ///
    /// Returns `false`, and changes nothing, if the notice is already held, or is a reminder that
    /// was raised before or comes too late.
    pub fn raise(&mut self, notice: Notice, now: Timestamp) -> bool {
        let id = notice.id();
        let reminder = notice.reminder.as_ref();
        if self.tables.held.contains_key(&id)
            || self.tables.reminders.contains_key(&id)
            || reminder.is_some_and(|timing| timing.until <= now)
        {
            return false;
        }
        // What has expired must not count against the capacity.
        self.handle_timeout(now);
        self.accept(notice, now);
        true
    }

    /// Cancels the reminders of a grant that has ended early. They are not raised again.
    ///
    /// Call it for each descendant of a revoked grant too.
    pub fn cancel_reminders(&mut self, delegation: &DelegationRef) {
        for id in self.tables.copies_of(delegation) {
            self.record(Effect::ForgetCopy { id });
        }
        for id in self.tables.reminders_of(delegation) {
            if let Some(notice) = self.take_unsent(id) {
                self.dropped(notice, DropRule::Cancelled);
            } else if self.held(id).is_some_and(|held| held.expires_at.is_some()) {
                self.discard(id, DropRule::Cancelled);
            }
        }
    }

    /// Every notice that has not arrived, by recipient, then most urgent and oldest first.
    /// Reminders appear once their time has come.
    pub fn undelivered(&self) -> impl Iterator<Item = &Held> {
        let recipients = self.tables.queues.keys();
        recipients.flat_map(|recipient| self.poll(recipient))
    }

    /// The notices of one recipient, most urgent and oldest first. They stay until acknowledged.
    pub fn poll<'a>(&'a self, recipient: &Did) -> impl Iterator<Item = &'a Held> + use<'a> {
        let queue = self.tables.queues.get(recipient).into_iter();
        queue
            .flat_map(|queue| queue.all.values())
            .filter_map(|id| self.held(*id))
    }

    /// The notice `id`, if it has not arrived.
    pub fn held(&self, id: NoticeId) -> Option<&Held> {
        self.tables.held.get(&id)
    }

    /// Takes the ack of `recipient`, whom the caller has authenticated. For a notice that
    /// [must be applied](Notice::must_be_applied), an ack is their word that they have applied it.
    ///
    /// Returns `false` if no such notice is held for them: someone else's looks like one that is
    /// gone, and a repeated ack is harmless.
    pub fn ack(&mut self, id: NoticeId, recipient: &Did) -> bool {
        self.held(id)
            .is_some_and(|held| held.notice.recipient() == recipient)
            && self.delivered(id, None)
    }

    /// Acknowledges a notice whoever it is for. Returns `false` if it is not held.
    pub fn ack_as_operator(&mut self, id: NoticeId) -> bool {
        self.delivered(id, None)
    }

    /// When [`handle_timeout`](Self::handle_timeout) next has work.
    pub fn poll_timeout(&self) -> Option<Timestamp> {
        self.tables.timers.first().map(|(at, _)| *at)
    }

    /// Releases reminders, expires notices and takes back the claims of silent dispatchers. If the
    /// clock has gone back, it first undoes what was done at the later time.
    pub fn handle_timeout(&mut self, now: Timestamp) {
        if self.is_ahead_of(now) {
            self.rewind(now);
        }
        while self.poll_timeout().is_some_and(|at| at <= now) {
            match self.tables.timers.pop_first() {
                Some((due, Timer::Expiry(id))) => self.expire(id, due, now),
                Some((_, Timer::Copy(id))) => self.record(Effect::ForgetCopy { id }),
                Some((_, Timer::Reminder(id))) => self.remind(id, now),
                Some((_, Timer::Lease(channel, lease))) => {
                    let failure = Failure::retryable("the dispatcher did not report back");
                    self.settle(&channel, lease, &Err(failure), now);
                }
                None => {}
            }
        }
    }

    /// The next thing to record.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// The changes since the last call. Empty without [`with_journal`](Self::with_journal).
    pub fn take_changes(&mut self) -> Vec<Change> {
        self.journal
            .as_mut()
            .map(std::mem::take)
            .unwrap_or_default()
    }

    /// Replays a change of another replica, without recording it or emitting events.
    pub fn apply(&mut self, change: Change) {
        self.tables.apply(change.0);
    }

    /// The changes that rebuild this state in an empty outbox.
    pub fn snapshot(&self) -> impl Iterator<Item = Change> {
        self.tables.snapshot().map(Change)
    }

    /// Holds a new notice, or keeps a reminder back until its time.
    fn accept(&mut self, notice: Notice, now: Timestamp) {
        let id = notice.id();
        let Some(timing) = notice.reminder.clone() else {
            return self.hold(notice, now);
        };
        let unsent = if timing.from <= now {
            self.hold(notice, now);
            None
        } else {
            Some(Box::new(notice))
        };
        self.record(Effect::Remind { id, timing, unsent });
    }

    fn hold(&mut self, notice: Notice, now: Timestamp) {
        let priority = notice.priority();
        let queue = self.tables.queues.get(notice.recipient());
        let place = queue.map_or(0, |queue| queue.next_place(priority));
        let excess =
            (queue.map_or(0, |queue| queue.all.len()) + 1).saturating_sub(self.policy.capacity);
        let victims: Vec<_> = [Priority::Low, Priority::Medium]
            .into_iter()
            .filter(|lower| *lower <= priority)
            .flat_map(|lower| {
                queue
                    .into_iter()
                    .flat_map(move |queue| queue.oldest_first(lower))
            })
            .take(excess)
            .collect();
        if victims.len() < excess && priority != Priority::High {
            return self.dropped(notice, DropRule::QueueFull);
        }
        for id in victims {
            self.discard(id, DropRule::Evicted);
        }
        self.record_hold(notice, place, now);
    }

    fn record_hold(&mut self, notice: Notice, place: u64, now: Timestamp) {
        self.note_time(now);
        let priority = notice.priority();
        let until = notice
            .reminder
            .as_ref()
            .map_or(Timestamp::MAX, |timing| timing.until);
        self.record(Effect::Hold {
            notice: Box::new(notice),
            place,
            raised_at: now,
            expires_at: (priority != Priority::High).then(|| until.min(now + self.policy.keep)),
        });
    }

    fn expire(&mut self, id: NoticeId, due: Timestamp, now: Timestamp) {
        let Some(notice) = self.release(id) else {
            return;
        };
        let rule = match &notice.reminder {
            Some(timing) if timing.until == due => DropRule::Cancelled,
            _ => DropRule::Expired,
        };
        self.keep_copy(notice.clone(), due, now);
        self.dropped(notice, rule);
    }

    /// A reminder's timer fires when it is due, and again when it need not be remembered.
    fn remind(&mut self, id: NoticeId, now: Timestamp) {
        let Some(notice) = self.take_unsent(id) else {
            return self.record(Effect::Forget { id });
        };
        let timing = notice.reminder.as_ref();
        let (from, until) = timing.map_or((now, now), |timing| (timing.from, timing.until));
        if until <= now && notice.priority() != Priority::High {
            self.keep_copy(notice.clone(), until, now);
            self.dropped(notice, DropRule::Cancelled);
        } else {
            self.keep_copy(notice.clone(), from, now);
            self.hold(notice, now);
        }
    }

    fn take_unsent(&mut self, id: NoticeId) -> Option<Notice> {
        let (timing, unsent) = self.tables.reminders.get(&id)?.clone();
        let notice = unsent?;
        self.record(Effect::Remind {
            id,
            timing,
            unsent: None,
        });
        Some(*notice)
    }

    fn delivered(&mut self, id: NoticeId, channel: Option<&str>) -> bool {
        let Some(notice) = self.release(id) else {
            return false;
        };
        let channel = channel.map(String::from);
        self.events.push_back(Event::Delivered { notice, channel });
        true
    }

    fn discard(&mut self, id: NoticeId, rule: DropRule) {
        if let Some(notice) = self.release(id) {
            self.dropped(notice, rule);
        }
    }

    fn dropped(&mut self, notice: Notice, rule: DropRule) {
        self.events.push_back(Event::Dropped { notice, rule });
    }

    fn release(&mut self, id: NoticeId) -> Option<Notice> {
        let notice = self.held(id)?.notice.clone();
        self.record(Effect::Release { id });
        Some(notice)
    }

    /// The only way that state changes, so the journal cannot miss anything.
    fn record(&mut self, effect: Effect) {
        if let Some(journal) = &mut self.journal {
            journal.push(Change(effect.clone()));
        }
        self.tables.apply(effect);
    }
}
