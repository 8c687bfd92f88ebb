//! One list, newest first, out of the pages of several sources.

use std::collections::{BTreeMap, VecDeque};

use csb_envelope::Timestamp;
use serde::{Deserialize, Serialize};

/// The most items on a page.
pub(super) const PAGE: usize = 25;

/// Where a list goes on in each source. A source that has no place here is at its start.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Cursor<C>(BTreeMap<String, Option<C>>);

/// One source's page.
pub(super) struct Part<C, T> {
    pub(super) source: String,
    /// Each with its time, and the place to go on from after it.
    pub(super) items: VecDeque<(Timestamp, C, T)>,
    pub(super) next: Option<C>,
    /// Nothing that follows is newer than this.
    pub(super) reached: Timestamp,
}

impl<C> Default for Cursor<C> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<C: Clone> Cursor<C> {
    /// The place to ask `source` for, which is `None` at its start. There is none once it has ended.
    pub(super) fn place_in(&self, source: &str) -> Option<Option<C>> {
        self.0
            .get(source)
            .map_or(Some(None), |place| place.clone().map(Some))
    }

    /// The newest of `parts`, which were read from here, and where to go on if more may follow.
    ///
    /// It stops short of an item that something unread may have to come before.
    pub(super) fn merge<T>(mut self, mut parts: Vec<Part<C, T>>) -> (Vec<T>, Option<Self>) {
        let mut page = Vec::new();
        while page.len() < PAGE {
            let spent = parts
                .iter()
                .filter(|it| it.items.is_empty() && it.next.is_some());
            let unread = spent.map(|it| it.reached).max();
            let newest = parts
                .iter_mut()
                .max_by_key(|it| it.items.front().map(|item| item.0));
            let Some(part) =
                newest.filter(|it| it.items.front().is_some_and(|item| Some(item.0) >= unread))
            else {
                break;
            };
            if let Some((_, place, item)) = part.items.pop_front() {
                self.0.insert(part.source.clone(), Some(place));
                page.push(item);
            }
        }
        let has_more = parts
            .iter()
            .any(|it| !it.items.is_empty() || it.next.is_some());
        let spent = parts.into_iter().filter(|it| it.items.is_empty());
        self.0.extend(spent.map(|it| (it.source, it.next)));
        (page, has_more.then_some(self))
    }
}
