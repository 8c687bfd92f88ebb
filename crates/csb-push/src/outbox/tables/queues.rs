use std::ops::Bound::{Excluded, Unbounded};
use std::ops::RangeInclusive;

use csb_envelope::{Did, InstructionId, Timestamp};
use csb_table::{Part, Table};
use serde::{Deserialize, Serialize};

use super::numbered::Numbered;
use super::timers::{Timer, Timers};
use super::{Edit, Shared};
use crate::outbox::change::Effect;
use crate::outbox::held::{Held, Progress, Stage};
use crate::outbox::page::Cursor;
use crate::{Kind, NoticeId, Priority, Status};

/// Every notice that has not arrived. A `u64` is the number of a notice's row, unless it is named.
#[derive(Clone, Debug)]
pub(in crate::outbox) struct Queues {
    all: Numbered<NoticeId, Entry>,
    /// Kept apart, so that a try does not rewrite its notice.
    progress: Table<u64, Progress>,

    /// By recipient, then most urgent and oldest first.
    pub(in crate::outbox) in_order: Table<Cursor, (u64, NoticeId)>,
    /// How many of each recipient's notices take room.
    lengths: Table<Did, usize>,
    /// The MEDIUM reminders of grants, by place.
    grant_reminders: Table<(Did, u64), NoticeId>,
    /// Those that await a try, by when they may have it and their place. Parked ones cost a
    /// dispatcher nothing.
    waiting: Table<(Did, Priority, Timestamp, u64), u64>,
    /// By the number of their lease.
    leased: Table<(u64, NoticeId)>,
    /// Those that must be applied, by place.
    statements: Table<(Did, u64, u64)>,
    pub(in crate::outbox) statement_counts: Table<Did, usize>,

    /// Those that ask for a vote or a decision and are not moot, by conflict.
    questions: Table<(String, NoticeId)>,
    /// By the latest date that a clock which comes back must undo.
    by_latest_date: Table<(Timestamp, u64)>,
    /// Those that carry no statement, by when they were raised.
    pub(in crate::outbox) erasable: Table<(Timestamp, u64), NoticeId>,
    by_quote: Table<(InstructionId, NoticeId)>,
}

/// What does not change while a notice is held.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) notice: Shared,
    pub(super) place: u64,
    pub(super) raised_at: Timestamp,
    pub(super) expires_at: Option<Timestamp>,
}

impl Entry {
    fn with(self, progress: Progress) -> Held {
        Held {
            notice: self.notice,
            place: self.place,
            raised_at: self.raised_at,
            expires_at: self.expires_at,
            progress,
        }
    }
}

impl Queues {
    pub(super) fn open(part: Part<'_>) -> Self {
        Self {
            all: Numbered::open(part, 10, 11),
            progress: part.table(12),
            in_order: part.table(13),
            lengths: part.table(14),
            waiting: part.table(15),
            leased: part.table(16),
            statements: part.table(17),
            statement_counts: part.table(18),
            questions: part.table(20),
            by_latest_date: part.table(21),
            erasable: part.table(22),
            by_quote: part.table(23),
            grant_reminders: part.table(24),
        }
    }

    pub(in crate::outbox) fn contains(&self, id: NoticeId) -> bool {
        self.all.numbers.contains(&id)
    }

    pub(in crate::outbox) fn get(&self, id: NoticeId) -> Option<Held> {
        self.at(self.all.numbers.get(&id)?)
    }

    pub(in crate::outbox) fn at(&self, number: u64) -> Option<Held> {
        let entry = self.all.rows.get(&number)?;
        Some(entry.with(self.progress.get(&number).unwrap_or_default()))
    }

    pub(in crate::outbox) fn len_of(&self, recipient: &Did) -> usize {
        self.lengths.get(recipient).unwrap_or(0)
    }

    pub(in crate::outbox) fn oldest_first(
        &self,
        recipient: &Did,
        priority: Priority,
    ) -> impl Iterator<Item = NoticeId> + use<'_> {
        let queue = self.in_order.range(Cursor::span(recipient, priority));
        queue.map(|(_, (_, id))| id)
    }

    /// The MEDIUM reminders of grants, oldest first.
    pub(in crate::outbox) fn grant_reminders_for(
        &self,
        recipient: &Did,
    ) -> impl Iterator<Item = NoticeId> + use<'_> {
        let places = (recipient.clone(), 0)..=(recipient.clone(), u64::MAX);
        self.grant_reminders.range(places).map(|(_, id)| id)
    }

    pub(in crate::outbox) fn next_place(&self, recipient: &Did, priority: Priority) -> u64 {
        let mut queue = self.in_order.range(Cursor::span(recipient, priority));
        (queue.next_back()).map_or(0, |(last, _)| last.place.saturating_add(1))
    }

    pub(in crate::outbox) fn has_waiting(&self, recipient: &Did, priority: Priority) -> bool {
        let from = (recipient.clone(), priority, Timestamp::default(), 0);
        let first = self.waiting.range(from..).next();
        first.is_some_and(|((to, own, ..), _)| own == priority && to == *recipient)
    }

    /// The notices of `recipient` that may have their next try at one of `times`, soonest first.
    pub(in crate::outbox) fn waiting(
        &self,
        recipient: &Did,
        priority: Priority,
        times: RangeInclusive<Timestamp>,
    ) -> impl Iterator<Item = Held> + use<'_> {
        let key = |at: &Timestamp, place| (recipient.clone(), priority, *at, place);
        let entries = (self.waiting).range(key(times.start(), 0)..=key(times.end(), u64::MAX));
        entries.map_while(|(_, number)| self.at(number))
    }

    pub(in crate::outbox) fn leased_under(&self, lease: u64) -> Vec<NoticeId> {
        let range = (lease, NoticeId::MIN)..=(lease, NoticeId::MAX);
        self.leased.range(range).map(|((_, id), ())| id).collect()
    }

    pub(in crate::outbox) fn statements_for(
        &self,
        recipient: &Did,
    ) -> impl Iterator<Item = Held> + use<'_> {
        let entries = self.statements.range(statements_of(recipient));
        entries.map_while(|((.., number), ())| self.at(number))
    }

    pub(in crate::outbox) fn asking_about(&self, conflict: &str) -> Vec<Held> {
        let range = (conflict.into(), NoticeId::MIN)..=(conflict.into(), NoticeId::MAX);
        let entries = self.questions.range(range);
        entries.filter_map(|((_, id), ())| self.get(id)).collect()
    }

    /// Each conflict that a notice still asks about, at one read each.
    pub(in crate::outbox) fn conflicts_asked_about(&self) -> impl Iterator<Item = String> {
        let first_after = |bound| Some(self.questions.range((bound, Unbounded)).next()?.0.0);
        std::iter::successors(first_after(Unbounded), move |last| {
            first_after(Excluded((last.clone(), NoticeId::MAX)))
        })
    }

    pub(in crate::outbox) fn dated_after(&self, now: Timestamp) -> impl Iterator<Item = Held> {
        let later = self.by_latest_date.range((now, u64::MAX)..);
        later.map_while(|((_, number), ())| self.at(number))
    }

    pub(in crate::outbox) fn quoting(&self, instruction: InstructionId) -> Vec<NoticeId> {
        let range = (instruction, NoticeId::MIN)..=(instruction, NoticeId::MAX);
        self.by_quote.range(range).map(|((_, id), ())| id).collect()
    }

    pub(super) fn insert(&mut self, entry: Entry, timers: &mut Timers) {
        let (number, replaced) = self.all.insert(entry.notice.id(), entry.clone());
        if let Some(replaced) = replaced {
            self.unindex(number, replaced, timers);
        }
        self.index_entry(Edit::Add, number, &entry, timers);
        self.index_progress(Edit::Add, number, &entry.with(Progress::default()));
    }

    pub(super) fn set_progress(&mut self, id: NoticeId, progress: Progress) {
        let Some((number, entry)) = self.all.get(&id) else {
            return;
        };
        let before = entry.with(self.progress.get(&number).unwrap_or_default());
        self.index_progress(Edit::Remove, number, &before);
        self.progress.insert(number, progress.clone());
        self.index_progress(Edit::Add, number, &Held { progress, ..before });
    }

    pub(super) fn remove(&mut self, id: NoticeId, timers: &mut Timers) {
        if let Some((number, entry)) = self.all.take(&id) {
            self.unindex(number, entry, timers);
        }
    }

    pub(super) fn snapshot(&self) -> impl Iterator<Item = Effect> {
        self.all.rows.iter().flat_map(|(number, entry)| {
            let id = entry.notice.id();
            let hold = Effect::Hold {
                notice: entry.notice,
                place: entry.place,
                raised_at: entry.raised_at,
                expires_at: entry.expires_at,
            };
            let progress = self.progress.get(&number);
            std::iter::once(hold).chain(progress.map(|progress| Effect::Progress { id, progress }))
        })
    }

    fn unindex(&mut self, number: u64, entry: Entry, timers: &mut Timers) {
        let progress = self.progress.take(&number).unwrap_or_default();
        self.index_entry(Edit::Remove, number, &entry, timers);
        self.index_progress(Edit::Remove, number, &entry.with(progress));
    }

    fn index_entry(&mut self, edit: Edit, number: u64, entry: &Entry, timers: &mut Timers) {
        let (notice, place) = (&entry.notice, entry.place);
        let (id, recipient) = (notice.id(), || notice.recipient().clone());
        let cursor = Cursor::new(notice.recipient(), notice.priority(), place);
        edit.apply(&mut self.in_order, cursor, (number, id));
        if notice.takes_room() {
            edit.count(&mut self.lengths, recipient());
        }
        if notice.kind() == Kind::ExpiryReminder && notice.priority() == Priority::Medium {
            edit.apply(&mut self.grant_reminders, (recipient(), place), id);
        }
        if let Some(at) = entry.expires_at {
            timers.edit(edit, at, Timer::Expiry(number));
        }
        if notice.must_be_applied() {
            edit.apply(&mut self.statements, (recipient(), place, number), ());
            edit.count(&mut self.statement_counts, recipient());
        }
        if notice.statement().is_none() {
            edit.apply(&mut self.erasable, (entry.raised_at, number), id);
        }
        for instruction in notice.quoted_instructions() {
            edit.apply(&mut self.by_quote, (instruction, id), ());
        }
    }

    fn index_progress(&mut self, edit: Edit, number: u64, held: &Held) {
        let (notice, progress, place) = (&held.notice, &held.progress, held.place);
        let (id, recipient) = (notice.id(), || notice.recipient().clone());
        match progress.stage {
            Stage::Waiting => {
                let key = (recipient(), notice.priority(), progress.not_before, place);
                edit.apply(&mut self.waiting, key, number);
            }
            Stage::Leased(lease) => edit.apply(&mut self.leased, (lease, id), ()),
            Stage::Resting => {}
        }

        if let Some(conflict) = notice.conflict_asked_about().filter(|_| !progress.moot) {
            edit.apply(&mut self.questions, (conflict.into(), id), ());
        }
        let latest = match held.status() {
            Status::Waiting | Status::Parked => held.raised_at.max(progress.not_before),
            Status::Sending | Status::Relayed => held.raised_at,
        };
        edit.apply(&mut self.by_latest_date, (latest, number), ());
    }
}

fn statements_of(recipient: &Did) -> RangeInclusive<(Did, u64, u64)> {
    (recipient.clone(), 0, 0)..=(recipient.clone(), u64::MAX, u64::MAX)
}
