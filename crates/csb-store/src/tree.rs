//! A B+tree of sealed pages, which holds the rows that have left the journal.
//!
//! A parent holds each child's id and version, and a page opens only with both. The journal holds
//! the root's. So a page that was removed, swapped or put back to an earlier version is damage.

mod cache;
mod page;
mod rewrite;

use std::collections::HashMap;
use std::sync::Arc;

use csb_mem::storage::Keyring;

pub(crate) use self::cache::Cache;
use self::page::Page;
pub(crate) use self::page::{PAGE_BYTES, reseal};
#[cfg(feature = "postgres")]
pub(crate) use self::page::{PAGES, PUT_PAGES};
pub(crate) use self::rewrite::Change;
use crate::engine::{Bulk, Scan, Transaction};
use crate::entries::{Cell, Link};
use crate::error::{Failure, Fallible};
use crate::span::{End, Span};

/// The pages of one transaction, behind a cache.
pub(crate) struct Pages<'a> {
    pub(crate) transaction: &'a Transaction,
    pub(crate) keys: &'a Keyring,
    pub(crate) cache: &'a mut Cache,
}

/// The pages that the commits after step `?1` wrote, less the large ones.
pub(crate) const WRITTEN_SINCE: Scan = Scan {
    sql: "SELECT id, version, sealed FROM pages WHERE length(sealed) < 16384
          AND version = ANY(ARRAY(SELECT mark FROM journal WHERE step > ?1))",
    key: 0,
    page: 1024,
};

impl Pages<'_> {
    /// The value of `key` in the tree at `root`.
    pub(crate) fn get(&mut self, root: Link, key: &[u8]) -> Fallible<Option<Vec<u8>>> {
        let mut page = self.load(root)?;
        while !page.is_leaf() {
            page = self.load(page.child(page.child_for(key))?)?;
        }
        let index = page.entries.count_while(|other| other < key);
        let entry = page.entries.get(index).filter(|entry| entry.0 == key);
        entry.map(|(_, cell)| self.value(cell)).transpose()
    }

    /// The value that a leaf's `cell` stands for.
    pub(crate) fn value(&mut self, cell: Cell<'_>) -> Fallible<Vec<u8>> {
        match cell {
            Cell::Value(value) => Ok(value.into()),
            Cell::Link(link) => Ok(self.load(link)?.large_value()?.into()),
            Cell::Removed => Err(page::malformed()),
        }
    }

    /// Shows `visit` the rows in `span` from one `end`, until it gives an answer.
    pub(crate) fn find<T>(
        &mut self,
        root: Link,
        (span, end): (Span<'_>, End),
        visit: &mut impl FnMut(&mut Self, &[u8], Cell<'_>) -> Fallible<Option<T>>,
    ) -> Fallible<Option<T>> {
        let page = self.load(root)?;
        let first = if page.is_leaf() {
            page.entries.count_while(|key| key < span.from)
        } else {
            page.child_for(span.from)
        };
        let mut indexes = first..page.entries.count_while(|key| key < span.to);
        while let Some(index) = end.next(&mut indexes) {
            let answer = match page.entries.get(index) {
                Some((key, cell)) if page.is_leaf() => visit(self, key, cell)?,
                _ => self.find(page.child(index)?, (span, end), visit)?,
            };
            if answer.is_some() {
                return Ok(answer);
            }
        }
        Ok(None)
    }

    /// Caches what other replicas wrote after `step`, so that a read need not ask a server for it.
    pub(crate) fn cache_written_since(&mut self, step: u64) -> Fallible<()> {
        // The query has no order, so it must not go on to a second batch of rows.
        let limit = Some(WRITTEN_SINCE.page);
        self.transaction
            .scan(&WRITTEN_SINCE, step.into(), limit, |row| {
                let link = page::link_in(row)?;
                // Damage is found, and named, by the read that needs the page.
                if let Ok(page) = Page::open(self.keys, link, &row.bytes(2)?) {
                    self.cache.insert(link, Arc::new(page));
                }
                Ok(())
            })
    }

    fn load(&mut self, link: Link) -> Fallible<Arc<Page>> {
        match self.cache.get(link) {
            Some(page) => Ok(page),
            None => self.load_all(&[link])?.pop().ok_or_else(page::malformed),
        }
    }

    /// The pages at `links`, in order. Those that are not cached are read by one query.
    fn load_all(&mut self, links: &[Link]) -> Fallible<Vec<Arc<Page>>> {
        const READ: Bulk = Bulk {
            each: "SELECT id, version, sealed FROM pages WHERE id = ?1",
            all: "SELECT id, version, sealed FROM pages WHERE id = ANY(?1)",
        };
        let cached: Vec<_> = links.iter().map(|link| self.cache.get(*link)).collect();
        let missing = links.iter().zip(&cached).filter(|(_, it)| it.is_none());
        let missing: HashMap<u64, Link> = missing.map(|(link, _)| (link.id, *link)).collect();
        let mut read = HashMap::new();
        let ids = missing.keys().map(|id| [(*id).into()]);
        self.transaction.query_each(&READ, ids, |row| {
            let link = page::link_in(row)?;
            if missing.get(&link.id) != Some(&link) {
                return Err(page::damaged(link, "was replaced by another version"));
            }
            let page = Arc::new(Page::open(self.keys, link, &row.bytes(2)?)?);
            self.cache.insert(link, page.clone());
            read.insert(link.id, page);
            Ok(())
        })?;
        let found = |(link, cached): (&Link, Option<Arc<Page>>)| {
            let page = cached.or_else(|| read.remove(&link.id));
            page.ok_or_else(|| page::damaged(*link, "was removed"))
        };
        links.iter().zip(cached).map(found).collect()
    }

    /// Opens the pages at `links` and all that they lead to, and returns how many those are.
    fn count(&mut self, links: &[Link], batch: usize) -> Fallible<u64> {
        let mut count = links.len() as u64;
        for links in links.chunks(batch) {
            for page in self.load_all(links)? {
                // A leaf's links lead to values of any size.
                let batch = if page.is_leaf() { 8 } else { 64 };
                count += self.count(&page.links().collect::<Vec<_>>(), batch)?;
            }
        }
        Ok(count)
    }
}

/// Opens every page of the tree at `root`, and returns how many there are.
pub(crate) fn open_all(
    transaction: &Transaction,
    keys: &Keyring,
    root: Option<Link>,
) -> Fallible<u64> {
    let mut pages = Pages {
        transaction,
        keys,
        cache: &mut Cache::with_capacity(0),
    };
    pages.count(root.as_slice(), 1)
}

/// Checks that every page of the tree at `root` opens, and that the table has no others.
pub(crate) fn check(transaction: &Transaction, keys: &Keyring, root: Option<Link>) -> Fallible<()> {
    let count = open_all(transaction, keys, root)?;
    if transaction.one("SELECT count(*) FROM pages", &[], |row| row.integer(0))? != Some(count) {
        return Err(Failure::damaged(
            "its `pages` table has a page that is no part of its working state",
        ));
    }
    Ok(())
}

/// Deletes every page.
pub(crate) fn clear(transaction: &Transaction) -> Fallible<()> {
    transaction.execute("DELETE FROM pages", &[])
}
