use csb_envelope::{DelegationRef, InstructionId, Timestamp};
use csb_table::{Part, Table};

use super::Edit;
use super::numbered::Numbered;
use super::timers::{Timer, Timers};
use crate::NoticeId;
use crate::outbox::change::{Effect, TimedOut};

/// The notices that timers have acted on, kept in case the clock was ahead.
#[derive(Clone, Debug)]
pub(in crate::outbox) struct Copies {
    all: Numbered<NoticeId, TimedOut>,
    by_due: Table<(Timestamp, u64)>,
    by_delegation: Table<(DelegationRef, NoticeId)>,
    by_quote: Table<(InstructionId, NoticeId)>,
}

impl Copies {
    pub(super) fn open(part: Part<'_>) -> Self {
        Self {
            all: Numbered::open(part, 40, 41),
            by_due: part.table(42),
            by_delegation: part.table(43),
            by_quote: part.table(44),
        }
    }

    pub(in crate::outbox) fn get(&self, id: NoticeId) -> Option<TimedOut> {
        self.at(self.all.numbers.get(&id)?)
    }

    pub(in crate::outbox) fn at(&self, number: u64) -> Option<TimedOut> {
        self.all.rows.get(&number)
    }

    /// Those whose timers fired before they were due by the clock `now`, in the order of the timers.
    pub(in crate::outbox) fn early(&self, now: Timestamp) -> impl Iterator<Item = TimedOut> {
        let later = self.by_due.range((now, u64::MAX)..);
        later.map_while(|((_, number), ())| self.at(number))
    }

    pub(in crate::outbox) fn of_delegation(&self, delegation: &DelegationRef) -> Vec<NoticeId> {
        let range = (delegation.clone(), NoticeId::MIN)..=(delegation.clone(), NoticeId::MAX);
        let entries = self.by_delegation.range(range);
        entries.map(|((_, id), ())| id).collect()
    }

    pub(in crate::outbox) fn quoting(&self, instruction: InstructionId) -> Vec<NoticeId> {
        let range = (instruction, NoticeId::MIN)..=(instruction, NoticeId::MAX);
        self.by_quote.range(range).map(|((_, id), ())| id).collect()
    }

    pub(super) fn insert(&mut self, copy: TimedOut, timers: &mut Timers) {
        let (number, replaced) = self.all.insert(copy.notice.id(), copy.clone());
        if let Some(replaced) = replaced {
            self.index(Edit::Remove, number, &replaced, timers);
        }
        self.index(Edit::Add, number, &copy, timers);
    }

    pub(super) fn remove(&mut self, id: NoticeId, timers: &mut Timers) {
        if let Some((number, copy)) = self.all.take(&id) {
            self.index(Edit::Remove, number, &copy, timers);
        }
    }

    pub(super) fn snapshot(&self) -> impl Iterator<Item = Effect> {
        (self.all.rows.iter()).map(|(_, copy)| Effect::KeepCopy(Box::new(copy)))
    }

    fn index(&mut self, edit: Edit, number: u64, copy: &TimedOut, timers: &mut Timers) {
        let id = copy.notice.id();
        timers.edit(edit, copy.keep_until, Timer::Copy(number));
        edit.apply(&mut self.by_due, (copy.due, number), ());
        if let Some(delegation) = copy.notice.reminded_delegation() {
            edit.apply(&mut self.by_delegation, (delegation, id), ());
        }
        for instruction in copy.notice.quoted_instructions() {
            edit.apply(&mut self.by_quote, (instruction, id), ());
        }
    }
}
