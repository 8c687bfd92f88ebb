use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use csb_envelope::{DelegationRef, Did, Timestamp};

use super::change::{Effect, Lease, TimedOut};
use super::held::{Held, Progress, Stage};
use crate::notice::Reminder;
use crate::{Notice, NoticeId, Priority};

/// The outbox's rows, and the indexes that [`apply`](Self::apply) derives from them.
#[derive(Clone, Debug, Default)]
pub(super) struct Tables {
    pub(super) held: BTreeMap<NoticeId, Held>,
    /// Each reminder until its end, with its notice until that is due.
    pub(super) reminders: BTreeMap<NoticeId, (Reminder, Option<Box<Notice>>)>,
    pub(super) channels: BTreeMap<String, Usage>,
    pub(super) next_lease: u64,
    pub(super) clock: Timestamp,
    pub(super) copies: BTreeMap<NoticeId, TimedOut>,
    /// Oldest first.
    pub(super) deferred: Vec<Notice>,
    pub(super) deferred_sent: usize,

    pub(super) queues: BTreeMap<Did, Queue>,
    pub(super) timers: BTreeSet<(Timestamp, Timer)>,
    leased: BTreeSet<(u64, NoticeId)>,
    by_delegation: BTreeSet<(DelegationRef, NoticeId)>,
    copies_by_delegation: BTreeSet<(DelegationRef, NoticeId)>,
}

/// One recipient's notices.
#[derive(Clone, Debug, Default)]
pub(super) struct Queue {
    pub(super) all: BTreeMap<(Reverse<Priority>, u64), NoticeId>,
    /// Those that await a try, so that parked ones cost a dispatcher nothing.
    waiting: BTreeMap<(Priority, Timestamp, u64), NoticeId>,
    /// Those that must be applied and have not been redirected, by place.
    pub(super) statements: BTreeSet<(u64, NoticeId)>,
}

/// What counts against one channel's limits.
#[derive(Clone, Debug, Default)]
pub(super) struct Usage {
    pub(super) leases: BTreeMap<u64, Lease>,
    /// The cost of each finished lease, by when it finished.
    pub(super) spent: BTreeMap<(Timestamp, u64), usize>,
    pub(super) paused_until: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Expiry(NoticeId),
    Reminder(NoticeId),
    Lease(String, u64),
    Copy(NoticeId),
}

impl Tables {
    pub(super) fn apply(&mut self, effect: Effect) {
        match effect {
            Effect::Hold {
                notice,
                place,
                raised_at,
                expires_at,
            } => {
                self.remove(notice.id());
                self.insert(Held {
                    notice: *notice,
                    place,
                    raised_at,
                    expires_at,
                    progress: Progress::default(),
                });
            }
            Effect::Progress { id, progress } => {
                if let Some(held) = self.remove(id) {
                    self.insert(Held { progress, ..held });
                }
            }
            Effect::Release { id } => drop(self.remove(id)),
            Effect::Remind { id, timing, unsent } => {
                self.forget(id);
                let at = if unsent.is_some() {
                    timing.from
                } else {
                    timing.until
                };
                self.timers.insert((at, Timer::Reminder(id)));
                self.by_delegation
                    .extend(timing.delegation.clone().map(|of| (of, id)));
                self.reminders.insert(id, (timing, unsent));
            }
            Effect::Forget { id } => self.forget(id),
            Effect::Lease {
                channel,
                number,
                lease,
            } => {
                self.end_lease(channel.clone(), number);
                self.next_lease = self.next_lease.max(number.saturating_add(1));
                self.timers
                    .insert((lease.until, Timer::Lease(channel.clone(), number)));
                self.usage(channel).leases.insert(number, lease);
            }
            Effect::EndLease { channel, number } => self.end_lease(channel, number),
            Effect::NextLease(number) => self.next_lease = number,
            Effect::Spend {
                channel,
                at,
                number,
                cost,
            } => {
                self.usage(channel).spent.insert((at, number), cost);
            }
            Effect::ForgetSpending { channel, before } => {
                self.usage(channel).spent.retain(|(at, _), _| *at >= before);
            }
            Effect::Pause { channel, until } => self.usage(channel).paused_until = until,
            Effect::Clock(now) => self.set_clock(now),
            Effect::KeepCopy(copy) => {
                let id = copy.notice.id();
                self.forget_copy(id);
                self.timers.insert((copy.keep_until, Timer::Copy(id)));
                self.copies_by_delegation.extend(copy.delegation_key());
                self.copies.insert(id, *copy);
            }
            Effect::ForgetCopy { id } => self.forget_copy(id),
            Effect::Defer(notice) => self.deferred.push(*notice),
            Effect::DeferredSent(count) => self.deferred_sent = count,
            Effect::ForgetDeferred => (self.deferred, self.deferred_sent) = (Vec::new(), 0),
        }
    }

    pub(super) fn snapshot(&self) -> impl Iterator<Item = Effect> {
        let held = self.held.iter().flat_map(|(&id, held)| {
            let hold = Effect::Hold {
                notice: Box::new(held.notice.clone()),
                place: held.place,
                raised_at: held.raised_at,
                expires_at: held.expires_at,
            };
            let progress = Some(held.progress.clone()).filter(|made| *made != Progress::default());
            [hold]
                .into_iter()
                .chain(progress.map(|progress| Effect::Progress { id, progress }))
        });
        let reminders = self.reminders.iter().map(|(&id, row)| {
            let (timing, unsent) = row.clone();
            Effect::Remind { id, timing, unsent }
        });
        let channels = self
            .channels
            .iter()
            .flat_map(|(name, usage)| usage.snapshot(name));
        let next_lease = (self.next_lease > 0).then_some(Effect::NextLease(self.next_lease));
        let clock = (self.clock > Timestamp::default()).then_some(Effect::Clock(self.clock));
        let copies = self.copies.values().cloned().map(Box::new);
        let deferred = self.deferred.iter().cloned().map(Box::new);
        (held.chain(reminders).chain(channels))
            .chain(next_lease)
            .chain(clock)
            .chain(copies.map(Effect::KeepCopy))
            .chain(deferred.map(Effect::Defer))
            .chain((self.deferred_sent > 0).then_some(Effect::DeferredSent(self.deferred_sent)))
    }

    /// The notices of `recipient` that await a try, by when they may have it.
    pub(super) fn waiting(
        &self,
        recipient: &Did,
        priority: Priority,
    ) -> impl Iterator<Item = &Held> {
        let range = (priority, Timestamp::default(), 0)..=(priority, Timestamp::MAX, u64::MAX);
        let ids = self
            .queues
            .get(recipient)
            .map(|queue| queue.waiting.range(range));
        ids.into_iter()
            .flatten()
            .filter_map(|(_, id)| self.held.get(id))
    }

    pub(super) fn lease(&self, channel: &str, number: u64) -> Option<&Lease> {
        self.channels.get(channel)?.leases.get(&number)
    }

    pub(super) fn leased_under(&self, number: u64) -> Vec<NoticeId> {
        let range = (number, NoticeId::MIN)..=(number, NoticeId::MAX);
        self.leased.range(range).map(|(_, id)| *id).collect()
    }

    pub(super) fn reminders_of(&self, delegation: &DelegationRef) -> Vec<NoticeId> {
        ids_under(&self.by_delegation, delegation)
    }

    pub(super) fn copies_of(&self, delegation: &DelegationRef) -> Vec<NoticeId> {
        ids_under(&self.copies_by_delegation, delegation)
    }

    pub(super) fn paused_until(&self, channel: &str) -> Timestamp {
        self.channels
            .get(channel)
            .map(|usage| usage.paused_until)
            .unwrap_or_default()
    }

    fn insert(&mut self, held: Held) {
        let (id, priority) = (held.notice.id(), held.notice.priority());
        let queue = self
            .queues
            .entry(held.notice.recipient().clone())
            .or_default();
        queue.all.insert((Reverse(priority), held.place), id);
        if held.notice.must_be_applied() && !held.progress.redirected {
            queue.statements.insert((held.place, id));
        }
        match held.progress.stage {
            Stage::Waiting => {
                queue
                    .waiting
                    .insert((priority, held.progress.not_before, held.place), id);
            }
            Stage::Leased(number) => drop(self.leased.insert((number, id))),
            Stage::Resting => {}
        }
        self.timers
            .extend(held.expires_at.map(|at| (at, Timer::Expiry(id))));
        self.held.insert(id, held);
    }

    fn remove(&mut self, id: NoticeId) -> Option<Held> {
        let held = self.held.remove(&id)?;
        let (recipient, priority) = (held.notice.recipient(), held.notice.priority());
        if let Some(queue) = self.queues.get_mut(recipient) {
            queue.all.remove(&(Reverse(priority), held.place));
            queue.statements.remove(&(held.place, id));
            queue
                .waiting
                .remove(&(priority, held.progress.not_before, held.place));
            if queue.all.is_empty() {
                self.queues.remove(recipient);
            }
        }
        if let Stage::Leased(number) = held.progress.stage {
            self.leased.remove(&(number, id));
        }
        if let Some(at) = held.expires_at {
            self.timers.remove(&(at, Timer::Expiry(id)));
        }
        Some(held)
    }

    fn forget(&mut self, id: NoticeId) {
        let Some((timing, _)) = self.reminders.remove(&id) else {
            return;
        };
        for at in [timing.from, timing.until] {
            self.timers.remove(&(at, Timer::Reminder(id)));
        }
        if let Some(delegation) = timing.delegation {
            self.by_delegation.remove(&(delegation, id));
        }
    }

    fn forget_copy(&mut self, id: NoticeId) {
        if let Some(copy) = self.copies.remove(&id) {
            self.timers.remove(&(copy.keep_until, Timer::Copy(id)));
            if let Some(key) = copy.delegation_key() {
                self.copies_by_delegation.remove(&key);
            }
        }
    }

    /// When the clock goes back, what was sent at a later date counts against its rate from `now`.
    fn set_clock(&mut self, now: Timestamp) {
        if now < std::mem::replace(&mut self.clock, now) {
            for usage in self.channels.values_mut() {
                let later = usage.spent.split_off(&(now, 0)).into_iter();
                let redated = later.map(|((_, number), cost)| ((now, number), cost));
                usage.spent.extend(redated);
            }
        }
    }

    fn end_lease(&mut self, channel: String, number: u64) {
        let usage = self.channels.get_mut(&channel);
        if let Some(lease) = usage.and_then(|usage| usage.leases.remove(&number)) {
            self.timers
                .remove(&(lease.until, Timer::Lease(channel, number)));
        }
    }

    fn usage(&mut self, channel: String) -> &mut Usage {
        self.channels.entry(channel).or_default()
    }
}

fn ids_under(
    index: &BTreeSet<(DelegationRef, NoticeId)>,
    delegation: &DelegationRef,
) -> Vec<NoticeId> {
    let range = (delegation.clone(), NoticeId::MIN)..=(delegation.clone(), NoticeId::MAX);
    index.range(range).map(|(_, id)| *id).collect()
}

impl TimedOut {
    fn delegation_key(&self) -> Option<(DelegationRef, NoticeId)> {
        let delegation = self.notice.reminder.as_ref()?.delegation.clone()?;
        Some((delegation, self.notice.id()))
    }
}

impl Queue {
    pub(super) fn oldest_first(&self, priority: Priority) -> impl Iterator<Item = NoticeId> {
        let range = (Reverse(priority), 0)..=(Reverse(priority), u64::MAX);
        self.all.range(range).map(|(_, id)| *id)
    }

    pub(super) fn next_place(&self, priority: Priority) -> u64 {
        let range = (Reverse(priority), 0)..=(Reverse(priority), u64::MAX);
        let last = self.all.range(range).next_back();
        last.map_or(0, |((_, place), _)| place.saturating_add(1))
    }
}

impl Usage {
    fn snapshot(&self, channel: &str) -> impl Iterator<Item = Effect> {
        let leases = self.leases.iter().map(|(&number, lease)| Effect::Lease {
            channel: channel.into(),
            number,
            lease: lease.clone(),
        });
        let spent = self
            .spent
            .iter()
            .map(|(&(at, number), &cost)| Effect::Spend {
                channel: channel.into(),
                at,
                number,
                cost,
            });
        let pause = (self.paused_until > Timestamp::default()).then(|| Effect::Pause {
            channel: channel.into(),
            until: self.paused_until,
        });
        leases.chain(spent).chain(pause)
    }
}
