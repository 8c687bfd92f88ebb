//! The node's [`Timeline`]. Most readings of the clock are not worth a commit, so this process may
//! know a later one than the store does.

use std::cell::Cell;

use csb_envelope::Timestamp;
use csb_table::{Part, Single};

use crate::engine::state::timeline::Timeline;

#[derive(Debug)]
pub(crate) struct Time {
    row: Single<Timeline>,
    /// The row as of one version.
    stored: (Timeline, Option<u64>),
    /// A reader takes a reading too, or a node that is only read would seem to leap.
    current: Cell<Timeline>,
}

impl Time {
    pub(super) fn new(part: Part<'_>) -> Self {
        Self {
            row: part.single(0),
            stored: Default::default(),
            current: Cell::default(),
        }
    }

    pub(super) fn refresh(&mut self) {
        let version = Some(self.row.version());
        if self.stored.1 != version {
            self.stored = (self.row.get(), version);
            self.current.set(self.stored.0);
        }
    }

    pub(crate) fn timeline(&self) -> Timeline {
        self.current.get()
    }

    /// Changes the timeline in this process, and gives what `edit` returns.
    pub(crate) fn edit<T>(&mut self, edit: impl FnOnce(&mut Timeline) -> T) -> T {
        edit(self.current.get_mut())
    }

    /// Takes a reading of the clock, unless it must be stored or acted on. Returns whether it did.
    pub(crate) fn try_observe(&self, now: Timestamp) -> bool {
        let mut timeline = self.timeline();
        let is_routine =
            timeline.observe(now).is_none() && !timeline.is_news(&self.stored.0, false);
        if is_routine {
            self.current.set(timeline);
        }
        is_routine
    }

    pub(crate) fn store(&mut self, timeline: Timeline) {
        self.row.set(timeline);
        self.stored = (timeline, Some(self.row.version()));
        self.current.set(timeline);
    }

    /// Stores the timeline if other processes need it. `is_committing` says that this is free.
    pub(crate) fn store_if_news(&mut self, is_committing: bool) {
        if self.timeline().is_news(&self.stored.0, is_committing) {
            self.store(self.timeline());
        }
    }
}
