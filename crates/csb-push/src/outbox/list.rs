//! Reading the notices that have not arrived. Each is read only when an iterator reaches it.

use std::ops::Bound::{Excluded, Included, Unbounded};

use csb_envelope::{Did, Timestamp};

use super::Outbox;
use super::held::Held;
use super::page::Cursor;
use crate::{NoticeId, Priority};

impl Outbox {
    /// Every notice that has not arrived, by recipient, then most urgent and oldest first.
    /// Reminders appear once their time has come.
    pub fn undelivered(&self) -> impl Iterator<Item = Held> {
        let entries = self.entries(None, None);
        entries.map_while(|(_, (number, _))| self.tables.queues.at(number))
    }

    /// The notices of one recipient, most urgent and oldest first. They stay until acknowledged.
    pub fn poll<'a>(&'a self, recipient: &Did) -> impl Iterator<Item = Held> + use<'a> {
        let entries = self.entries(Some(recipient), None);
        entries.map_while(|(_, (number, _))| self.tables.queues.at(number))
    }

    /// One page of [`undelivered`](Self::undelivered), or with a `recipient` of
    /// [`poll`](Self::poll), and the cursor to pass as `after` if more notices follow.
    ///
    /// A page covers `limit` notices, and at least one. Those that have expired by `now` are left
    /// out, so only the cursor says whether a page is the last. Each reads [as of](Self::as_of) `now`.
    pub fn page(
        &self,
        recipient: Option<&Did>,
        after: Option<&Cursor>,
        limit: usize,
        now: Timestamp,
    ) -> (Vec<Held>, Option<Cursor>) {
        let mut entries = self.entries(recipient, after);
        let (mut notices, mut last) = (Vec::new(), None);
        for (cursor, (number, _)) in entries.by_ref().take(limit.max(1)) {
            let held = self.tables.queues.at(number);
            let held = held.filter(|held| !held.has_expired(now));
            notices.extend(held.map(|held| self.as_of(held, now)));
            last = Some(cursor);
        }
        (notices, entries.next().and(last))
    }

    /// The notice `id`, if it has not arrived.
    pub fn held(&self, id: NoticeId) -> Option<Held> {
        self.tables.queues.get(id)
    }

    /// The ids of the notices of `recipient` that follow `after`, without reading the notices.
    pub(crate) fn ids_after(
        &self,
        recipient: &Did,
        after: Option<&Cursor>,
    ) -> impl Iterator<Item = (Cursor, NoticeId)> + use<'_> {
        (self.entries(Some(recipient), after)).map(|(cursor, (_, id))| (cursor, id))
    }

    /// The ids of the HIGH notices of `recipient`, newest first.
    pub(crate) fn newest_high(&self, recipient: &Did) -> impl Iterator<Item = NoticeId> + use<'_> {
        let queue = (self.tables.queues.in_order).range(Cursor::span(recipient, Priority::High));
        queue.rev().map(|(_, (_, id))| id)
    }

    fn entries(
        &self,
        recipient: Option<&Did>,
        after: Option<&Cursor>,
    ) -> impl Iterator<Item = (Cursor, (u64, NoticeId))> + use<'_> {
        let span = recipient.map(|recipient| Cursor::span_of_all(recipient).into_inner());
        let (first, last) = span.unzip();
        // A cursor from another recipient's list must not open that list.
        let from = match after.filter(|after| first.as_ref().is_none_or(|first| first <= *after)) {
            Some(after) => Excluded(after.clone()),
            None => first.map_or(Unbounded, Included),
        };
        (self.tables.queues.in_order).range((from, last.map_or(Unbounded, Included)))
    }
}
