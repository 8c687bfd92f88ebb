//! The pages that were used lately.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::page::Page;
use crate::entries::Link;

/// What a slot costs beside its page's entries.
const SLOT_BYTES: usize = 160;

/// Opened pages, up to a number of bytes. A page is found only by its id and version together, so
/// none is ever out of date.
pub(crate) struct Cache {
    slots: BTreeMap<u64, Slot>,
    bytes: usize,
    capacity: usize,
    /// The id at which the search for a page to evict goes on. It spares each used page once.
    hand: u64,
}

struct Slot {
    version: u64,
    page: Arc<Page>,
    is_used: bool,
}

impl Default for Cache {
    fn default() -> Self {
        Self::with_capacity(32 << 20)
    }
}

impl Cache {
    pub(super) fn with_capacity(capacity: usize) -> Self {
        Self {
            slots: BTreeMap::new(),
            bytes: 0,
            capacity,
            hand: 0,
        }
    }

    pub(super) fn get(&mut self, link: Link) -> Option<Arc<Page>> {
        let slot = self.slots.get_mut(&link.id);
        let slot = slot.filter(|slot| slot.version == link.version)?;
        slot.is_used = true;
        Some(slot.page.clone())
    }

    pub(super) fn insert(&mut self, link: Link, page: Arc<Page>) {
        let is_used = self.slots.get(&link.id).is_some_and(|slot| slot.is_used);
        self.remove(link.id);
        // One large value must not push out the tree.
        if size(&page) > self.capacity / 4 {
            return;
        }
        self.bytes += size(&page);
        while self.bytes > self.capacity && !self.slots.is_empty() {
            self.move_hand();
        }
        let slot = Slot {
            version: link.version,
            page,
            is_used,
        };
        self.slots.insert(link.id, slot);
    }

    pub(super) fn remove(&mut self, id: u64) {
        self.bytes -= self.slots.remove(&id).map_or(0, |slot| size(&slot.page));
    }

    fn move_hand(&mut self) {
        let Some((&id, slot)) = self.slots.range_mut(self.hand..).next() else {
            self.hand = 0;
            return;
        };
        self.hand = id + 1;
        if !std::mem::take(&mut slot.is_used) {
            self.remove(id);
        }
    }
}

fn size(page: &Page) -> usize {
    SLOT_BYTES + page.entries.footprint()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_stays_within_its_capacity_and_keeps_a_page_that_is_in_use() {
        let mut cache = Cache::with_capacity(100_000);
        let link = |id| Link { id, version: 1 };
        for id in 0..1000 {
            cache.insert(link(id), Arc::new(Page::of_large_value(&[0; 4000])));
            assert!(cache.get(link(0)).is_some());
        }
        assert!((15..25).contains(&cache.slots.len()));
        assert!(cache.get(Link { id: 0, version: 2 }).is_none());
    }
}
