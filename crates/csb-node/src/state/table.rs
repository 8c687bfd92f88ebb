use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use csb_envelope::{Code, Did, Refusal, Timestamp};

/// Rows that each have a timer and tags, and count against their owner's quota until they expire.
#[derive(Debug)]
pub(crate) struct Table<R: Row> {
    rows: HashMap<R::Key, Arc<R>>,
    to_end: BTreeSet<(Timestamp, R::Key)>,
    to_forget: BTreeSet<(Timestamp, R::Key)>,
    by_owner: HashMap<Option<Did>, BTreeSet<(Timestamp, R::Key)>>,
    by_tag: HashMap<R::Tag, HashSet<R::Key>>,
}

/// What next happens to a row by itself, and when.
pub(crate) enum Timer {
    End(Timestamp),
    Forget(Timestamp),
}

pub(crate) trait Row {
    type Key: Copy + Debug + Hash + Ord;
    /// What a statement finds its rows by, so that it need not visit the others.
    type Tag: Debug + Eq + Hash;

    /// What a quota's refusal calls these rows.
    const PLURAL: &str;

    fn key(&self) -> Self::Key;
    fn owner(&self) -> Option<&Did>;
    fn expires_at(&self) -> Timestamp;
    fn timer(&self) -> Timer;
    fn tags(&self) -> impl Iterator<Item = Self::Tag>;
}

impl<R: Row> Table<R> {
    pub(crate) fn new() -> Self {
        Self {
            rows: HashMap::new(),
            to_end: BTreeSet::new(),
            to_forget: BTreeSet::new(),
            by_owner: HashMap::new(),
            by_tag: HashMap::new(),
        }
    }

    pub(crate) fn find(&self, key: &R::Key) -> Option<&Arc<R>> {
        self.rows.get(key)
    }

    /// The rows, in no particular order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<R>> {
        self.rows.values()
    }

    /// The rows that pass `test`, in the order of their keys, so that every replica acts alike.
    pub(crate) fn select(&self, test: impl Fn(&R) -> bool) -> Vec<Arc<R>> {
        let mut rows: Vec<_> = self.iter().filter(|row| test(row)).cloned().collect();
        rows.sort_unstable_by_key(|row| row.key());
        rows
    }

    /// The rows that have any of `tags`, once each, in the order of their keys.
    pub(crate) fn tagged(&self, tags: impl IntoIterator<Item = R::Tag>) -> Vec<Arc<R>> {
        let sets = tags.into_iter().filter_map(|tag| self.by_tag.get(&tag));
        let keys: BTreeSet<_> = sets.flatten().collect();
        let rows = keys.into_iter().filter_map(|key| self.find(key));
        rows.cloned().collect()
    }

    pub(crate) fn has_tagged(&self, tag: &R::Tag) -> bool {
        self.by_tag.get(tag).is_some_and(|keys| !keys.is_empty())
    }

    pub(crate) fn next_end(&self) -> Option<Timestamp> {
        self.to_end.first().map(|(at, _)| *at)
    }

    pub(crate) fn next_to_forget(&self) -> Option<Timestamp> {
        self.to_forget.first().map(|(at, _)| *at)
    }

    pub(crate) fn due_to_end(&self, now: Timestamp) -> Vec<Arc<R>> {
        self.due(&self.to_end, now)
    }

    pub(crate) fn due_to_forget(&self, horizon: Timestamp) -> Vec<Arc<R>> {
        self.due(&self.to_forget, horizon)
    }

    fn due(&self, timers: &BTreeSet<(Timestamp, R::Key)>, by: Timestamp) -> Vec<Arc<R>> {
        let due = timers.iter().take_while(|(at, _)| *at <= by);
        due.filter_map(|(_, key)| self.find(key)).cloned().collect()
    }

    /// Checks that `owner` may add a row, and names the expired one that must go to make room.
    pub(crate) fn make_room(
        &self,
        owner: Option<&Did>,
        quota: usize,
        now: Timestamp,
    ) -> Result<Option<Arc<R>>, Refusal> {
        let owned = self.by_owner.get(&owner.cloned());
        if owned.map_or(0, BTreeSet::len) < quota {
            return Ok(None);
        }
        match owned.and_then(BTreeSet::first) {
            Some((expires_at, key)) if *expires_at <= now => Ok(self.find(key).cloned()),
            _ => Err(Refusal::new(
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

    pub(super) fn put(&mut self, row: Arc<R>) {
        let key = row.key();
        self.remove(&key);
        match row.timer() {
            Timer::End(at) => self.to_end.insert((at, key)),
            Timer::Forget(at) => self.to_forget.insert((at, key)),
        };
        self.by_owner
            .entry(row.owner().cloned())
            .or_default()
            .insert((row.expires_at(), key));
        for tag in row.tags() {
            self.by_tag.entry(tag).or_default().insert(key);
        }
        self.rows.insert(key, row);
    }

    pub(super) fn remove(&mut self, key: &R::Key) -> Option<Arc<R>> {
        let row = self.rows.remove(key)?;
        match row.timer() {
            Timer::End(at) => self.to_end.remove(&(at, *key)),
            Timer::Forget(at) => self.to_forget.remove(&(at, *key)),
        };
        if let Some(owned) = self.by_owner.get_mut(&row.owner().cloned()) {
            owned.remove(&(row.expires_at(), *key));
        }
        for tag in row.tags() {
            if let Some(keys) = self.by_tag.get_mut(&tag) {
                keys.remove(key);
            }
        }
        Some(row)
    }

    pub(crate) fn shrink(&mut self) {
        self.by_owner.retain(|_, owned| !owned.is_empty());
        self.by_tag.retain(|_, keys| !keys.is_empty());
        if self.rows.len() < self.rows.capacity() / 4 {
            self.rows.shrink_to_fit();
            self.by_tag.shrink_to_fit();
        }
    }
}
