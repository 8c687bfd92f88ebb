//! The newest records of a ledger in memory, within a [`Bound`].
//!
//! The records stand in a few segments. When the newest is full the oldest is dropped whole, and
//! its buffers take the next records, so dropping costs a write next to nothing.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;
use std::{fmt, mem};

use csb_envelope::{Digest, Timestamp};
use csb_mem::storage::{Keyring, Recorder, Thread};
use csb_mem::{AuditId, Event, Frontier, Leaf, Life, Record};

use crate::error::Fallible;
use crate::ledger::{Draft, Finished};

/// With four, a ledger that has reached its bound keeps three quarters of it or more.
const SEGMENTS: usize = 4;

/// A node knows a grant until a day after it expires, and may add to its trail until then.
const TRAIL_STAYS_OPEN: Duration = Duration::from_secs(25 * 3600);

/// How many records a ledger in memory keeps, and how many bytes of their payloads.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bound {
    pub(super) records: usize,
    pub(super) bytes: usize,
}

impl Default for Bound {
    fn default() -> Self {
        Self {
            records: 100_000,
            bytes: 128 << 20,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Window {
    pub(super) bound: Bound,
    tree: Frontier,
    newest: Segment,
    /// The full segments, oldest first.
    older: VecDeque<Segment>,
    /// Each delegation that has a record in the window, or may yet get one.
    trails: HashMap<Thread, Trail>,
    /// The keys of `trails`, in the order in which they are looked at for forgetting.
    to_sweep: VecDeque<Thread>,
    recorder: Recorder,
}

#[derive(Debug, Default)]
struct Segment {
    /// The tree of the records before it.
    start: Frontier,
    bytes: usize,
    unread: Unread,
}

/// What of one segment is not yet in the tables.
#[derive(Default)]
pub(super) struct Unread {
    /// Each record's leaf, its subtree, and the length of its payload.
    records: Vec<(Leaf, Digest, usize)>,
    payloads: Vec<u8>,
    /// Each delegation's first record in the segment, and the life that came before it.
    pub(super) lives: Vec<(AuditId, Life)>,
}

/// A delegation as of its latest record.
#[derive(Debug)]
struct Trail {
    link: (AuditId, Digest),
    life: Life,
}

impl Window {
    pub(super) fn tree(&self) -> &Frontier {
        &self.tree
    }

    /// The tree of the records that have been dropped.
    pub(super) fn dropped(&self) -> &Frontier {
        &self.older.front().unwrap_or(&self.newest).start
    }

    pub(super) fn append(&mut self, draft: &Draft, keys: &Keyring) -> Fallible<()> {
        let link = |thread| self.trails.get(&thread).map(|trail| trail.link);
        let (record, hash) = draft.finish(&mut self.recorder, keys, &mut self.tree, link)?;
        let (leaf, bytes) = (record.leaf, record.payload.len());
        let room = (self.bound.bytes / SEGMENTS).saturating_sub(self.newest.bytes);
        self.newest.unread.push(&record, room);
        self.count(&leaf, hash, Some(&draft.event), bytes);
        Ok(())
    }

    /// Takes in the next record, which the store has put in the tables itself.
    pub(super) fn follow(&mut self, record: &Record) -> Fallible<()> {
        let (hash, bytes) = (
            record.leaf().hash(),
            record.payload().map_or(0, <[u8]>::len),
        );
        let event = record.event()?;
        self.tree.push(hash);
        self.count(record.leaf(), hash, event.as_ref(), bytes);
        Ok(())
    }

    /// Hands over what the tables lack, oldest first.
    pub(super) fn take_unread(&mut self) -> Vec<Unread> {
        let segments = self.older.iter_mut().chain([&mut self.newest]);
        segments.map(|it| mem::take(&mut it.unread)).collect()
    }

    /// Accounts for the record that has just joined the tree.
    fn count(&mut self, leaf: &Leaf, hash: Digest, event: Option<&Event>, bytes: usize) {
        if let Some(thread) = leaf.thread() {
            self.extend_trail(thread, leaf, hash, event);
        }
        self.newest.bytes += bytes;
        let records = self.tree.size() - self.newest.start.size();
        if records >= (self.bound.records / SEGMENTS) as u64
            || self.newest.bytes >= self.bound.bytes / SEGMENTS
        {
            self.begin_segment();
        }
    }

    fn extend_trail(&mut self, thread: Thread, leaf: &Leaf, hash: Digest, event: Option<&Event>) {
        let (link, mut is_new) = ((leaf.id(), hash), false);
        let trail = self.trails.entry(thread).or_insert_with(|| {
            is_new = true;
            let life = Life::default();
            Trail { link, life }
        });
        if trail.link.0.position() <= self.newest.start.size() {
            self.newest.unread.lives.push((leaf.id(), trail.life));
        }
        trail.link = link;
        if let Some(event) = event {
            trail.life.observe(leaf, event);
        }
        if is_new {
            self.to_sweep.push_back(thread);
            self.sweep(leaf.at());
        }
    }

    /// Looks at three trails for each that is added, so those that are closed never pile up.
    fn sweep(&mut self, now: Timestamp) {
        let dropped = self.dropped().size();
        let is_closed = |trail: &Trail| {
            let expiry = trail.life.expires_at;
            trail.link.0.position() <= dropped
                && expiry.is_none_or(|at| at + TRAIL_STAYS_OPEN < now)
        };
        for _ in 0..3 {
            let Some(thread) = self.to_sweep.pop_front() else {
                return;
            };
            if self.trails.get(&thread).is_none_or(is_closed) {
                self.trails.remove(&thread);
            } else {
                self.to_sweep.push_back(thread);
            }
        }
    }

    fn begin_segment(&mut self) {
        let is_full = self.older.len() + 1 >= SEGMENTS;
        let dropped = is_full.then(|| self.older.pop_front()).flatten();
        let mut unread = dropped.map(|it| it.unread).unwrap_or_default();
        unread.records.clear();
        unread.payloads.clear();
        unread.lives.clear();
        let next = Segment {
            start: self.tree.clone(),
            bytes: 0,
            unread,
        };
        self.older.push_back(mem::replace(&mut self.newest, next));
    }
}

impl Unread {
    /// The buffer doubles as a `Vec` does, but not past the `room` that its segment has left.
    fn push(&mut self, record: &Finished<'_>, room: usize) {
        let (length, payloads) = (record.payload.len(), &mut self.payloads);
        if payloads.capacity() - payloads.len() < length {
            payloads.reserve_exact(payloads.len().min(room).max(length));
        }
        payloads.extend_from_slice(&record.payload);
        self.records.push((record.leaf, record.subtree, length));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub(super) fn records(&self) -> Vec<Finished<'_>> {
        let mut payloads = self.payloads.as_slice();
        let record = |&(leaf, subtree, length): &(_, _, usize)| Finished {
            leaf,
            subtree,
            payload: payloads.split_off(..length).unwrap_or_default().into(),
        };
        self.records.iter().map(record).collect()
    }
}

impl fmt::Debug for Unread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} unread records", self.records.len())
    }
}
