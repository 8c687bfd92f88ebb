//! Puts sorted changes into the tree, writing each page that they touch once.

use std::sync::Arc;

use super::Pages;
use super::page::{self, PAGE_BYTES, PUT_PAGES, Page};
use crate::engine::{Bulk, Value};
use crate::entries::{Cell, Entries, Link};
use crate::error::Fallible;

/// A longer value has a page of its own, which its neighbours' changes leave alone.
const MAX_INLINE_BYTES: usize = PAGE_BYTES / 2;

/// A page with fewer bytes is merged with a neighbour.
const SPARSE_BYTES: usize = PAGE_BYTES / 4;

/// The most pages that are held in memory for one query or statement.
const PAGES_AT_ONCE: usize = 512;

const DELETE_PAGES: Bulk = Bulk {
    each: "DELETE FROM pages WHERE id = ?1",
    all: "DELETE FROM pages WHERE id = ANY(?1)",
};

/// A key and its new value, or `None` to remove it.
pub(crate) type Change<'a> = (&'a [u8], Option<&'a [u8]>);

impl Pages<'_> {
    /// How many of the first `changes` fall within `max_leaves` leaves. It caches the pages that
    /// they touch, with one query for each level.
    pub(crate) fn prepare(
        &mut self,
        root: Option<Link>,
        changes: &[Change<'_>],
        max_leaves: usize,
    ) -> Fallible<usize> {
        let mut level: Vec<_> = root.map(|root| (root, changes)).into_iter().collect();
        let mut count = changes.len();
        while !level.is_empty() {
            level.truncate(max_leaves);
            count = level.iter().map(|(_, changes)| changes.len()).sum();
            let mut below = Vec::new();
            for level in level.chunks(PAGES_AT_ONCE) {
                let links: Vec<_> = level.iter().map(|(link, _)| *link).collect();
                for (page, &(_, mut changes)) in self.load_all(&links)?.iter().zip(level) {
                    while let Some((key, _)) = changes.first().filter(|_| !page.is_leaf()) {
                        let index = page.child_for(key);
                        below.push((page.child(index)?, take_for(page, index, &mut changes)));
                    }
                }
            }
            level = below;
        }
        Ok(count)
    }

    /// Makes `changes` in the tree at `root`, and returns its new root.
    ///
    /// The pages that it writes have `version`. `last_id` is the highest id that any page has had.
    pub(crate) fn apply(
        self,
        root: Option<Link>,
        changes: &[Change<'_>],
        version: u64,
        last_id: &mut u64,
    ) -> Fallible<Option<Link>> {
        let mut rewrite = Rewrite {
            pages: self,
            version,
            last_id,
            spare: Vec::new(),
            unsent: Vec::new(),
        };
        let root = rewrite.tree(root, changes)?;
        rewrite.finish().map(|()| root)
    }
}

/// Takes the changes that belong in child `index` of `page` from the front of `changes`.
fn take_for<'a, 'b>(page: &Page, index: usize, changes: &mut &'a [Change<'b>]) -> &'a [Change<'b>] {
    let count = match page.entries.get(index + 1) {
        _ if changes.is_empty() => 0,
        Some((next, _)) => changes.partition_point(|(key, _)| *key < next),
        None => changes.len(),
    };
    changes.split_off(..count).unwrap_or_default()
}

struct Rewrite<'a, 'b> {
    pages: Pages<'a>,
    version: u64,
    last_id: &'b mut u64,
    /// The ids of pages that have left the tree. New pages take them, and the rest are deleted.
    spare: Vec<u64>,
    unsent: Vec<[Value<'static>; 3]>,
}

/// The entries of neighbouring pages, which are to be cut into pages again.
#[derive(Default)]
struct Run {
    /// The parent's key for the first of those pages.
    key: Vec<u8>,
    entries: Entries,
}

impl Run {
    fn add(&mut self, key: &[u8], entries: &Entries) {
        if self.entries.is_empty() {
            self.key = key.into();
        }
        self.entries.extend(entries, 0..entries.len());
    }

    fn is_sparse(&self) -> bool {
        (1..SPARSE_BYTES).contains(&self.entries.as_bytes().len())
    }
}

impl Rewrite<'_, '_> {
    fn tree(&mut self, root: Option<Link>, changes: &[Change<'_>]) -> Fallible<Option<Link>> {
        let (mut level, entries) = match root {
            Some(root) => (self.pages.load(root)?.level, self.page(root, changes)?),
            None => (0, self.leaf(&Entries::default(), changes)?),
        };
        let Some(mut entries) = entries else {
            return Ok(root);
        };
        while entries.len() > usize::from(level > 0) {
            let (key, mut parent) = (Vec::new(), Entries::default());
            self.write_run(Run { key, entries }, level, &mut parent)?;
            (level, entries) = (level + 1, parent);
        }
        let root = (!entries.is_empty()).then(|| page::link_at(&entries, 0));
        root.transpose()
    }

    /// The entries of the page at `link` after `changes`, or `None` if they change nothing. If they
    /// do, the page has left the tree, and the caller must write its entries.
    fn page(&mut self, link: Link, changes: &[Change<'_>]) -> Fallible<Option<Entries>> {
        if changes.is_empty() {
            return Ok(None);
        }
        let page = self.pages.load(link)?;
        let entries = if page.is_leaf() {
            self.leaf(&page.entries, changes)?
        } else {
            self.branch(&page, changes)?
        };
        Ok(entries.inspect(|_| self.spare.push(link.id)))
    }

    fn leaf(&mut self, old: &Entries, changes: &[Change<'_>]) -> Fallible<Option<Entries>> {
        let (mut new, mut next, mut is_changed) = (Entries::with_room_for(old), 0, false);
        for &(key, value) in changes {
            let index = old.count_while(|other| other < key);
            let former = old.get(index).filter(|(other, _)| *other == key);
            let former = former.map(|(_, cell)| cell);
            if former.unwrap_or(Cell::Removed) == value.into() {
                continue;
            }
            new.extend(old, next..index);
            (next, is_changed) = (index + usize::from(former.is_some()), true);
            if let Some(Cell::Link(link)) = former {
                self.spare.push(link.id);
            }
            match value {
                Some(value) if value.len() > MAX_INLINE_BYTES => {
                    new.push(key, Cell::Link(self.write(Page::of_large_value(value))?));
                }
                Some(value) => new.push(key, Cell::Value(value)),
                None => {}
            }
        }
        new.extend(old, next..old.len());
        Ok(is_changed.then_some(new))
    }

    fn branch(&mut self, old: &Page, mut changes: &[Change<'_>]) -> Fallible<Option<Entries>> {
        let (mut new, mut run, mut is_changed) = (Entries::default(), Run::default(), false);
        let level = old.level - 1;
        for index in 0..old.entries.len() {
            let (key, child) = (old.entries.key(index), old.child(index)?);
            if let Some(entries) = self.page(child, take_for(old, index, &mut changes))? {
                is_changed = true;
                run.add(key, &entries);
            } else if run.is_sparse() {
                run.add(key, &self.take(child)?.entries);
            } else {
                self.write_run(std::mem::take(&mut run), level, &mut new)?;
                new.extend(&old.entries, index..index + 1);
            }
        }
        if let Some(last) = new.len().checked_sub(1).filter(|_| run.is_sparse()) {
            let (right, left) = (std::mem::take(&mut run), page::link_at(&new, last)?);
            run.add(new.key(last), &self.take(left)?.entries);
            run.add(&right.key, &right.entries);
            new.truncate(last);
        }
        self.write_run(run, level, &mut new)?;
        Ok(is_changed.then_some(new))
    }

    /// Takes a page that no change touches out of the tree, to merge it with a sparse neighbour.
    fn take(&mut self, link: Link) -> Fallible<Arc<Page>> {
        self.pages.load(link).inspect(|_| self.spare.push(link.id))
    }

    /// Cuts `run` into as few pages as it fits, of even size, and lists them in `parent`.
    fn write_run(&mut self, run: Run, level: u64, parent: &mut Entries) -> Fallible<()> {
        let Run { key, entries } = &run;
        let size = |range| entries.bytes_of(range).len();
        let mut start = 0;
        while start < entries.len() {
            let left = size(start..entries.len());
            let even = left / left.div_ceil(PAGE_BYTES);
            // A branch takes two children however long their keys, or the tree would have no top.
            let mut end = entries.len().min(start + if level == 0 { 1 } else { 2 });
            while size(start..end) < even && size(start..end + 1) <= PAGE_BYTES {
                end += 1;
            }
            let first = entries.key(start);
            let key = match start.checked_sub(1) {
                _ if level > 0 => first,
                Some(before) => prefix_unlike(first, entries.key(before)),
                None if first.starts_with(key) => key,
                None => prefix_unlike(first, key),
            };
            let mut page = Page {
                level,
                entries: Entries::default(),
            };
            page.entries.extend(entries, start..end);
            parent.push(key, Cell::Link(self.write(page)?));
            start = end;
        }
        Ok(())
    }

    fn write(&mut self, page: Page) -> Fallible<Link> {
        let id = self.spare.pop().unwrap_or_else(|| {
            *self.last_id += 1;
            *self.last_id
        });
        let version = self.version;
        let link = Link { id, version };
        let sealed = page.seal(self.pages.keys, link)?;
        self.unsent.push([id.into(), version.into(), sealed.into()]);
        self.pages.cache.insert(link, Arc::new(page));
        if self.unsent.len() == PAGES_AT_ONCE {
            let unsent = self.unsent.drain(..);
            self.pages.transaction.execute_each(&PUT_PAGES, unsent)?;
        }
        Ok(link)
    }

    fn finish(self) -> Fallible<()> {
        let Pages {
            transaction, cache, ..
        } = self.pages;
        self.spare.iter().for_each(|id| cache.remove(*id));
        transaction.execute_each(&DELETE_PAGES, self.spare.iter().map(|id| [(*id).into()]))?;
        transaction.execute_each(&PUT_PAGES, self.unsent)
    }
}

/// The shortest prefix of `key` that is no prefix of `other`, or else all of `key`.
fn prefix_unlike<'a>(key: &'a [u8], other: &[u8]) -> &'a [u8] {
    let shared = key.iter().zip(other).take_while(|(a, b)| a == b).count();
    key.get(..=shared).unwrap_or(key)
}
