//! Numbered rows with their indexes, for grants and instructions alike.

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use csb_envelope::{Code, Did, Digest, Refusal, Timestamp};
use csb_table::{Key, Part, Single, Table};
use serde::{Deserialize, Serialize};

use crate::engine::state::counts::Counts;

/// What a row is found by: the first half of a hash, and what kind of thing was hashed.
///
/// The hash comes first, so that the tags of one thing share a page.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Tag(u64, u64, u8);

impl Tag {
    /// A tag for texts that are laid end to end. Only the last may hold a zero byte.
    pub(crate) fn of(kind: u8, first: &str, last: &str) -> Self {
        Self::from_digest(
            kind,
            Digest::of_all(&[first.as_bytes(), &[0], last.as_bytes()]),
        )
    }

    pub(crate) fn from_digest(kind: u8, digest: Digest) -> Self {
        let (high, low) = Key::read(&mut digest.as_bytes().as_slice()).unwrap_or_default();
        Self(high, low, kind)
    }

    /// The one tag of its kind.
    pub(crate) const fn only(kind: u8) -> Self {
        Self(0, 0, kind)
    }
}

impl Key for Tag {
    fn write(&self, bytes: &mut Vec<u8>) {
        (self.0, self.1, self.2).write(bytes);
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        Key::read(bytes).map(|(high, low, kind)| Self(high, low, kind))
    }
}

/// What next happens to a row by itself, and when.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Timer {
    End(Timestamp),
    Forget(Timestamp),
}

/// A row that has a timer and tags, and counts against its owner's quota.
pub(crate) trait Indexed: Serialize + serde::de::DeserializeOwned {
    /// What a quota's refusal calls these rows.
    const PLURAL: &str;

    /// It is the same for as long as the row is kept.
    fn owner(&self) -> Option<&Did>;
    fn expires_at(&self) -> Timestamp;
    fn timer(&self) -> Timer;
    /// What a statement finds the row by, so that it need not visit the others.
    fn tags(&self) -> Vec<Tag>;
}

/// Rows under numbers that count up from 1, so that new rows and their index entries are written
/// side by side. It takes the tables 0 to 6 of its part.
#[derive(Debug)]
pub(crate) struct Rows<R> {
    rows: Table<u64, Arc<R>>,
    last_number: Single<u64>,
    to_end: Table<(Timestamp, u64)>,
    to_forget: Table<(Timestamp, u64)>,
    by_tag: Table<(Tag, u64)>,
    by_owner: Table<(Tag, Timestamp, u64)>,
    owned: Counts<Tag>,
}

impl<R: Indexed> Rows<R> {
    pub(super) fn new(part: Part<'_>) -> Self {
        Self {
            rows: part.table(0),
            last_number: part.single(1),
            to_end: part.table(2),
            to_forget: part.table(3),
            by_tag: part.table(4),
            by_owner: part.table(5),
            owned: Counts::new(part.table(6)),
        }
    }

    pub(super) fn get(&self, number: u64) -> Option<Arc<R>> {
        self.rows.get(&number)
    }

    pub(super) fn last_number(&self) -> u64 {
        self.last_number.get()
    }

    /// The rows whose numbers come after `after`, oldest first.
    pub(super) fn after(&self, after: u64) -> impl Iterator<Item = (u64, Arc<R>)> {
        self.rows.range((Excluded(after), Unbounded))
    }

    /// The numbers after `after` of the rows that have `tag`.
    pub(super) fn tagged(&self, tag: Tag, after: u64) -> impl Iterator<Item = u64> {
        let range = (Excluded((tag, after)), Included((tag, u64::MAX)));
        self.by_tag.range(range).map(|((_, number), ())| number)
    }

    /// The numbers before `before` of the rows that have `tag`, newest first.
    pub(super) fn tagged_before(&self, tag: Tag, before: u64) -> impl Iterator<Item = u64> {
        let numbers = self.by_tag.range((tag, 0)..(tag, before)).rev();
        numbers.map(|((_, number), ())| number)
    }

    /// The timers after `after` of the rows that have not ended, soonest first.
    pub(super) fn to_end(&self, after: (Timestamp, u64)) -> impl Iterator<Item = (Timestamp, u64)> {
        self.to_end
            .range((Excluded(after), Unbounded))
            .map(|(timer, ())| timer)
    }

    /// The timers after `after` of the rows that have ended, soonest first.
    pub(super) fn to_forget(
        &self,
        after: (Timestamp, u64),
    ) -> impl Iterator<Item = (Timestamp, u64)> {
        self.to_forget
            .range((Excluded(after), Unbounded))
            .map(|(timer, ())| timer)
    }

    pub(super) fn next_end(&self) -> Option<Timestamp> {
        self.to_end.first().map(|((at, _), ())| at)
    }

    pub(super) fn next_to_forget(&self) -> Option<Timestamp> {
        self.to_forget.first().map(|((at, _), ())| at)
    }

    /// The number of the first row that is due to end at `now`.
    pub(super) fn due_to_end(&self, now: Timestamp) -> Option<u64> {
        first_due(&self.to_end, now)
    }

    /// The number of the first row that is due to be forgotten by `horizon`.
    pub(super) fn due_to_forget(&self, horizon: Timestamp) -> Option<u64> {
        first_due(&self.to_forget, horizon)
    }

    /// Checks that `owner` may add a row, and names the expired one that must go to make room.
    pub(super) fn check_room(
        &self,
        owner: Option<&Did>,
        quota: usize,
        now: Timestamp,
    ) -> Result<Option<u64>, Refusal> {
        let tag = owner_tag(owner);
        if self.owned.get(&tag) < quota {
            return Ok(None);
        }
        let expired = (tag, Timestamp::default(), 0)..=(tag, now, u64::MAX);
        match self.by_owner.range(expired).next() {
            Some(((_, _, number), ())) => Ok(Some(number)),
            None => Err(Refusal::new(
                Code::RateLimit,
                format!(
                    "{} has {quota} unexpired {} here",
                    owner.map_or("legacy mode", Did::as_str),
                    R::PLURAL
                ),
                "Wait for some to expire, and give new ones a shorter life.",
            )),
        }
    }

    /// Adds a row, and returns its number.
    pub(super) fn add(&mut self, row: Arc<R>) -> u64 {
        let (number, owner) = (self.last_number() + 1, owner_tag(row.owner()));
        self.last_number.set(number);
        self.owned.increment(owner);
        self.by_owner.insert((owner, row.expires_at(), number), ());
        self.set_timer(row.timer(), number);
        for tag in row.tags() {
            self.by_tag.insert((tag, number), ());
        }
        self.rows.insert(number, row);
        number
    }

    /// Puts `row` in the place of `old`, and writes only the index entries that differ.
    pub(super) fn replace(&mut self, number: u64, old: &R, row: Arc<R>) {
        if old.expires_at() != row.expires_at() {
            let owner = owner_tag(row.owner());
            self.by_owner.remove(&(owner, old.expires_at(), number));
            self.by_owner.insert((owner, row.expires_at(), number), ());
        }
        if old.timer() != row.timer() {
            self.clear_timer(old.timer(), number);
            self.set_timer(row.timer(), number);
        }
        let (had, has) = (old.tags(), row.tags());
        for tag in had.iter().filter(|tag| !has.contains(tag)) {
            self.by_tag.remove(&(*tag, number));
        }
        for tag in has.iter().filter(|tag| !had.contains(tag)) {
            self.by_tag.insert((*tag, number), ());
        }
        self.rows.insert(number, row);
    }

    pub(super) fn remove(&mut self, number: u64) {
        let Some(row) = self.rows.take(&number) else {
            return;
        };
        let owner = owner_tag(row.owner());
        self.owned.decrement(owner);
        self.by_owner.remove(&(owner, row.expires_at(), number));
        self.clear_timer(row.timer(), number);
        for tag in row.tags() {
            self.by_tag.remove(&(tag, number));
        }
    }

    fn set_timer(&mut self, timer: Timer, number: u64) {
        match timer {
            Timer::End(at) => self.to_end.insert((at, number), ()),
            Timer::Forget(at) => self.to_forget.insert((at, number), ()),
        }
    }

    fn clear_timer(&mut self, timer: Timer, number: u64) {
        match timer {
            Timer::End(at) => self.to_end.remove(&(at, number)),
            Timer::Forget(at) => self.to_forget.remove(&(at, number)),
        }
    }
}

fn first_due(timers: &Table<(Timestamp, u64)>, by: Timestamp) -> Option<u64> {
    let ((at, number), ()) = timers.first()?;
    (at <= by).then_some(number)
}

/// Legacy peers, who have no DID, are counted together.
fn owner_tag(owner: Option<&Did>) -> Tag {
    Tag::of(0, owner.map_or("", Did::as_str), "")
}
