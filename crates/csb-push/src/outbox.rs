use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use csb_envelope::{DelegationRef, Did, Timestamp};
use csb_table::Tables;

use crate::notice::Reminder;
use crate::wording::failures::NO_REPORT;
use crate::{DropRule, Event, Failure, Kind, Naming, Notice, NoticeId, Policy, Priority};

mod asking;
mod backlog;
mod change;
mod claim;
mod clock;
mod erasure;
mod held;
mod lane;
mod list;
mod page;
mod report;
mod retry;
mod tables;
mod telling;

pub use backlog::Backlog;
pub use change::Change;
use change::Effect;
pub use held::{Held, Status};
pub(crate) use lane::Senders;
pub use page::Cursor;
use tables::{OutboxTables, Remembered, Timer};

/// The most items that one call takes from work that can be of any size.
const BATCH: usize = 16;

/// Every notice that has not arrived yet, and the rules for sending it (DEL-008).
///
/// This is a deterministic state machine: it does no I/O, reads no clock and draws no random
/// number. After any call that takes `&mut self`, drain [`poll_event`](Self::poll_event) and call
/// [`handle_timeout`](Self::handle_timeout) at [`poll_timeout`](Self::poll_timeout).
///
/// It holds at most [`Policy::capacity`] notices for each recipient, or more if they are HIGH, and one
/// row for each reminder until its grant or key ends. It keeps an expired notice for another day,
/// in case the clock [was ahead](Self::is_ahead_of).
///
/// No call's work grows with the number of notices or reminders. Long jobs go on in batches, and
/// the call that says when they are due keeps saying so until they are done.
#[derive(Clone, Debug)]
pub struct Outbox {
    policy: Policy,
    naming: Naming,
    tables: OutboxTables,
    events: VecDeque<Event>,
    journal: Option<Vec<Change>>,
}

impl Default for Outbox {
    fn default() -> Self {
        Self::new(Policy::default())
    }
}

impl Outbox {
    /// An empty outbox in memory.
    pub fn new(policy: Policy) -> Self {
        Self::in_tables(policy, &Tables::in_memory())
    }

    /// The outbox whose whole state is in `tables`, under the letter `o`. Opening it reads nothing.
    ///
    /// Only its events wait outside them. A clone of an outbox in a storage has the same rows.
    pub fn in_tables(policy: Policy, tables: &Tables) -> Self {
        Self {
            policy,
            naming: Naming::default(),
            tables: OutboxTables::open(tables),
            events: VecDeque::new(),
            journal: None,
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

    /// Takes `notice` for delivery, as [`tell`](Self::tell) does for a draft. This needs no knowledge of channels.
    ///
    /// Returns `false`, and changes nothing, if the notice is already held, or is a reminder that
    /// was raised before or comes too late.
    pub fn raise(&mut self, notice: Notice, now: Timestamp) -> bool {
        let id = notice.id();
        let reminder = notice.reminder.as_ref();
        if reminder.is_some_and(|it| it.until <= now || self.tables.reminders.contains(id, it)) {
            return false;
        }
        // A reminder for later touches no queue, which keeps a new grant cheap.
        if reminder.is_none_or(|timing| timing.from <= now) {
            if self.tables.queues.contains(id) {
                return false;
            }
            self.handle_timeout(now);
        }
        self.accept(Arc::new(notice), now);
        true
    }

    /// Cancels the reminders of a grant that has ended early. They are not raised again.
    ///
    /// Call it for each descendant of a revoked grant too.
    pub fn cancel_reminders(&mut self, delegation: &DelegationRef) {
        for id in self.tables.copies.of_delegation(delegation) {
            self.record(Effect::ForgetCopy { id });
        }
        for reminder in self.tables.reminders.of_delegation(delegation) {
            self.cancel(reminder);
        }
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
        self.tables.timers.next_due()
    }

    /// Releases reminders, expires notices and takes back the claims of silent dispatchers. If the
    /// clock has gone back, it first undoes what was done at the later time.
    ///
    /// Each call does one batch. While work is left, [`poll_timeout`](Self::poll_timeout) is in the
    /// past, or the outbox [is ahead](Self::is_ahead_of).
    pub fn handle_timeout(&mut self, now: Timestamp) {
        if self.is_ahead_of(now) && !self.rewind(now) {
            return;
        }
        for _ in 0..BATCH {
            match self.tables.timers.pop_due(now) {
                Some(timer) => self.fire(timer, now),
                None => break,
            };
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

    /// `None` if the timer's row cannot be read.
    fn fire(&mut self, timer: Timer, now: Timestamp) -> Option<()> {
        match timer {
            Timer::Expiry(number) => self.expire(self.tables.queues.at(number)?, now),
            Timer::Copy(number) => {
                let id = self.tables.copies.at(number)?.notice.id();
                self.record(Effect::ForgetCopy { id });
            }
            Timer::Reminder(number) => {
                let reminder = self.tables.reminders.at(number)?;
                self.remind(reminder.id, reminder.unsent(), reminder.timing, now);
            }
            Timer::Lease(channel, lease) => {
                let failure = Failure::retryable(NO_REPORT);
                self.settle(&channel, lease, &Err(failure), now);
            }
        }
        Some(())
    }

    /// Holds a new notice, or keeps a reminder back until its time.
    fn accept(&mut self, notice: Arc<Notice>, now: Timestamp) {
        let id = notice.id();
        let Some(timing) = notice.reminder.clone() else {
            return self.hold(notice, now);
        };
        let unsent = if timing.from <= now {
            self.hold(notice, now);
            None
        } else {
            Some(notice)
        };
        self.record(Effect::Remind { id, timing, unsent });
    }

    fn hold(&mut self, notice: Arc<Notice>, now: Timestamp) {
        let notice = self.reworded(notice, now);
        let (recipient, priority) = (notice.recipient(), notice.priority());
        if self.excess_of(recipient) > 0 {
            self.expire_oldest(recipient, now);
        }
        let (queues, excess) = (&self.tables.queues, self.excess_of(recipient));
        let place = queues.next_place(recipient, priority);
        let victims = self.evictable_for(&notice, excess);
        if victims.len() < excess && priority != Priority::High {
            return self.dropped(notice, DropRule::QueueFull);
        }
        for id in victims {
            self.discard(id, DropRule::Evicted);
        }
        self.record_hold(notice, place, now);
    }

    /// Up to `count` notices that may go to make room for `notice`: LOW ones, then the reminders of
    /// grants, then other MEDIUM ones, each oldest first, and none that ranks above `notice`.
    ///
    /// Every grant has a reminder, so these could crowd out the notices that need an answer.
    fn evictable_for(&self, notice: &Notice, count: usize) -> Vec<NoticeId> {
        let ranks = match (notice.priority(), notice.kind()) {
            (_, Kind::ApprovalRequested) => 0,
            (Priority::Low, _) => 1,
            (Priority::Medium, Kind::ExpiryReminder) => 2,
            _ => 3,
        };
        if count == 0 {
            return Vec::new();
        }
        // The last rank has the reminders of grants again.
        let mut seen = BTreeSet::new();
        let ranked = self.by_rank(notice.recipient()).into_iter().take(ranks);
        let distinct = ranked.flatten().filter(|id| seen.insert(*id));
        distinct.take(count).collect()
    }

    fn by_rank(&self, recipient: &Did) -> [Box<dyn Iterator<Item = NoticeId> + '_>; 3] {
        let queues = &self.tables.queues;
        [
            Box::new(queues.oldest_first(recipient, Priority::Low)),
            Box::new(queues.grant_reminders_for(recipient)),
            Box::new(queues.oldest_first(recipient, Priority::Medium)),
        ]
    }

    /// How many notices of `recipient` must go to make room for one more.
    fn excess_of(&self, recipient: &Did) -> usize {
        (self.tables.queues.len_of(recipient) + 1).saturating_sub(self.policy.capacity)
    }

    /// What has expired must not count against the capacity, even while the timers are behind.
    fn expire_oldest(&mut self, recipient: &Did, now: Timestamp) {
        for oldest in self.by_rank(recipient).map(|mut rank| rank.next()) {
            let oldest = oldest.and_then(|id| self.held(id));
            if let Some(held) = oldest.filter(|held| held.has_expired(now)) {
                self.expire(held, now);
            }
        }
    }

    fn record_hold(&mut self, notice: Arc<Notice>, place: u64, now: Timestamp) {
        self.note_time(now);
        // A peer refuses a decision for good once its question has closed, so that is not kept for ever.
        let expires = notice.priority() != Priority::High || notice.kind() == Kind::Decision;
        let until = notice
            .reminder
            .as_ref()
            .map_or(Timestamp::MAX, |timing| timing.until);
        self.record(Effect::Hold {
            notice,
            place,
            raised_at: now,
            expires_at: expires.then(|| until.min(now + self.policy.keep)),
        });
    }

    fn expire(&mut self, held: Held, now: Timestamp) {
        let (notice, due) = (held.notice, held.expires_at.unwrap_or(now));
        self.record(Effect::Release { id: notice.id() });
        let rule = match &notice.reminder {
            Some(timing) if timing.until == due => DropRule::Cancelled,
            _ => DropRule::Expired,
        };
        self.keep_copy(notice.clone(), due, now);
        self.dropped(notice, rule);
    }

    /// A reminder's timer fires when it is due, and again when it need not be remembered.
    fn remind(
        &mut self,
        id: NoticeId,
        unsent: Option<Arc<Notice>>,
        timing: Reminder,
        now: Timestamp,
    ) {
        let Some(notice) = unsent else {
            let delegation = timing.delegation;
            return self.record(Effect::Forget { id, delegation });
        };
        let (from, until) = (timing.from, timing.until);
        self.mark_sent(id, timing);
        if until <= now && notice.priority() != Priority::High {
            self.keep_copy(notice.clone(), until, now);
            self.dropped(notice, DropRule::Cancelled);
        } else {
            self.keep_copy(notice.clone(), from, now);
            self.hold(notice, now);
        }
    }

    fn cancel(&mut self, reminder: Remembered) {
        let id = reminder.id;
        if let Some(notice) = reminder.unsent() {
            self.mark_sent(id, reminder.timing);
            self.dropped(notice, DropRule::Cancelled);
        } else {
            self.cancel_unless_high(id);
        }
    }

    fn cancel_unless_high(&mut self, id: NoticeId) {
        if self.held(id).is_some_and(|held| held.expires_at.is_some()) {
            self.discard(id, DropRule::Cancelled);
        }
    }

    fn mark_sent(&mut self, id: NoticeId, timing: Reminder) {
        let unsent = None;
        self.record(Effect::Remind { id, timing, unsent });
    }

    fn delivered(&mut self, id: NoticeId, channel: Option<&str>) -> bool {
        let Some(notice) = self.release(id) else {
            return false;
        };
        let (notice, channel) = (Arc::unwrap_or_clone(notice), channel.map(String::from));
        self.events.push_back(Event::Delivered { notice, channel });
        true
    }

    fn discard(&mut self, id: NoticeId, rule: DropRule) {
        if let Some(notice) = self.release(id) {
            self.dropped(notice, rule);
        }
    }

    fn dropped(&mut self, notice: Arc<Notice>, rule: DropRule) {
        let notice = Arc::unwrap_or_clone(notice);
        self.events.push_back(Event::Dropped { notice, rule });
    }

    fn release(&mut self, id: NoticeId) -> Option<Arc<Notice>> {
        let notice = self.held(id)?.notice;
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
