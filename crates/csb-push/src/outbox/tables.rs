//! The outbox's rows, and the indexes that each [`Effect`] keeps in step with them.
//!
//! The tables' numbers, keys and rows are a stored format. None depends on the policy.

use std::sync::Arc;

use csb_envelope::Timestamp;
use csb_table::{Key, Row, Single, Table, Tables};

use super::change::Effect;
use super::page::Cursor;
use crate::{Notice, NoticeId};

mod channels;
mod copies;
mod numbered;
mod queues;
mod reminders;
mod timers;

pub(super) use reminders::Remembered;
pub(super) use timers::Timer;

#[derive(Clone, Debug)]
pub(super) struct OutboxTables {
    pub(super) queues: queues::Queues,
    pub(super) reminders: reminders::Reminders,
    pub(super) copies: copies::Copies,
    pub(super) channels: channels::Usage,
    pub(super) timers: timers::Timers,
    pub(super) clock: Single<Timestamp>,
    /// The last notice that an unfinished [`resume`](crate::Outbox::resume) has looked at.
    pub(super) resumed_to: Single<Option<Cursor>>,
    /// By the hour since 1970, and a hash of the approver and the source.
    pub(super) rations: Table<(u64, NoticeId), u32>,
}

impl OutboxTables {
    pub(super) fn open(tables: &Tables) -> Self {
        let part = tables.part(b'o');
        Self {
            timers: timers::Timers::open(part),
            clock: part.single(1),
            resumed_to: part.single(2),
            rations: part.table(9),
            queues: queues::Queues::open(part),
            reminders: reminders::Reminders::open(part),
            copies: copies::Copies::open(part),
            channels: channels::Usage::open(part),
        }
    }

    pub(super) fn apply(&mut self, effect: Effect) {
        let timers = &mut self.timers;
        match effect {
            Effect::Hold {
                notice,
                place,
                raised_at,
                expires_at,
            } => {
                let entry = queues::Entry {
                    notice,
                    place,
                    raised_at,
                    expires_at,
                };
                self.queues.insert(entry, timers);
            }
            Effect::Progress { id, progress } => self.queues.set_progress(id, progress),
            Effect::Release { id } => self.queues.remove(id, timers),
            Effect::Remind { id, timing, unsent } => {
                self.reminders.insert(id, timing, unsent, timers);
            }
            Effect::Forget { id, delegation } => self.reminders.remove(&(delegation, id), timers),
            Effect::Lease {
                channel,
                number,
                lease,
            } => self.channels.set_lease(channel, number, lease, timers),
            Effect::EndLease { channel, number } => {
                self.channels.end_lease(channel, number, timers);
            }
            Effect::NextLease(number) => self.channels.next_lease.set(number),
            Effect::Spend {
                channel,
                at,
                number,
                cost,
            } => self.channels.spend(channel, at, number, cost),
            Effect::ForgetSpending { channel, before } => {
                self.channels.forget_spending(&channel, before);
            }
            Effect::Pause { channel, until } => self.channels.pauses.insert(channel, until),
            Effect::Clock(now) => {
                if now < self.clock.get() {
                    self.channels.redate_spending(now);
                }
                self.clock.set(now);
            }
            Effect::KeepCopy(copy) => self.copies.insert(*copy, timers),
            Effect::ForgetCopy { id } => self.copies.remove(id, timers),

            Effect::ResumedTo(cursor) => self.resumed_to.set(cursor),
            Effect::Ration { hour, pair, used } => match used {
                0 => self.rations.remove(&(hour, pair)),
                _ => self.rations.insert((hour, pair), used),
            },
        }
    }

    pub(super) fn snapshot(&self) -> impl Iterator<Item = Effect> {
        let clock = Some(self.clock.get()).filter(|at| *at > Timestamp::default());
        let rations = self.rations.iter();
        (self.queues.snapshot())
            .chain(self.reminders.snapshot())
            .chain(self.channels.snapshot())
            .chain(clock.map(Effect::Clock))
            .chain(self.copies.snapshot())
            .chain(self.resumed_to.get().map(Some).map(Effect::ResumedTo))
            .chain(rations.map(|((hour, pair), used)| Effect::Ration { hour, pair, used }))
    }
}

/// Whether a row's index entries are being added or removed. One function lists them for both.
#[derive(Clone, Copy)]
enum Edit {
    Add,
    Remove,
}

impl Edit {
    fn apply<K: Key, V: Row>(self, index: &mut Table<K, V>, key: K, value: V) {
        match self {
            Self::Add => index.insert(key, value),
            Self::Remove => index.remove(&key),
        }
    }

    /// Moves a count by one. A count of zero has no row.
    fn count<K: Key>(self, counts: &mut Table<K, usize>, key: K) {
        match (self, counts.get(&key).unwrap_or(0)) {
            (Self::Add, count) => counts.insert(key, count.saturating_add(1)),
            (Self::Remove, 0 | 1) => counts.remove(&key),
            (Self::Remove, count) => counts.insert(key, count - 1),
        }
    }
}

/// A notice as a table holds it, so that reading it copies no text.
type Shared = Arc<Notice>;
