//! One page of the tree, and its sealed form.

use csb_mem::storage::Keyring;

use crate::engine::{Bulk, Row, Scan, Transaction};
use crate::entries::{Cell, Entries, Link, Reader, Writer};
use crate::error::{Failure, Fallible};

/// The most bytes of entries that a page takes, unless its keys are very long.
///
/// SQLite keeps a row of up to 4,061 bytes within one of its own pages. The rest is for the page's
/// header, its seal and the other columns.
pub(crate) const PAGE_BYTES: usize = 3980;

/// A level and a length.
const HEADER_BYTES: usize = 3;

pub(crate) const PAGES: Scan = Scan {
    sql: "SELECT id, version, sealed FROM pages WHERE id > ?1 ORDER BY id",
    key: 0,
    page: 64,
};

pub(crate) const PUT_PAGES: Bulk = Bulk {
    each: "INSERT INTO pages VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET version = ?2, sealed = ?3",
    all: "INSERT INTO pages SELECT * FROM unnest(?1::int8[], ?2::int8[], ?3::bytea[])
          ON CONFLICT (id) DO UPDATE SET version = excluded.version, sealed = excluded.sealed",
};

/// A leaf, a branch, or one large value under the empty key.
///
/// A branch's key for a child is a prefix of the child's first row's key, and comes after every
/// row of the children before. So no part of a removed row's key stays in a branch.
pub(super) struct Page {
    /// How far the page is above the leaves.
    pub(super) level: u64,
    pub(super) entries: Entries,
}

impl Page {
    pub(super) fn of_large_value(value: &[u8]) -> Self {
        let mut entries = Entries::default();
        entries.push(&[], Cell::Value(value));
        Self { level: 0, entries }
    }

    pub(super) fn large_value(&self) -> Fallible<&[u8]> {
        match self.entries.get(0) {
            Some((_, Cell::Value(value))) => Ok(value),
            _ => Err(malformed()),
        }
    }

    pub(super) fn is_leaf(&self) -> bool {
        self.level == 0
    }

    /// The index of the child that `key` belongs in.
    pub(super) fn child_for(&self, key: &[u8]) -> usize {
        let reached = self.entries.count_while(|first| first <= key);
        reached.saturating_sub(1)
    }

    pub(super) fn child(&self, index: usize) -> Fallible<Link> {
        link_at(&self.entries, index)
    }

    pub(super) fn links(&self) -> impl Iterator<Item = Link> {
        (0..self.entries.len()).filter_map(|index| match self.entries.get(index)? {
            (_, Cell::Link(link)) => Some(link),
            _ => None,
        })
    }

    /// Pads the page to one size, which lets SQLite overwrite it in place.
    pub(super) fn seal(&self, keys: &Keyring, link: Link) -> Fallible<Vec<u8>> {
        let mut bytes = Vec::with_capacity(HEADER_BYTES + PAGE_BYTES);
        let mut writer = Writer(&mut bytes);
        writer.number(self.level);
        writer.bytes(self.entries.as_bytes());
        bytes.resize(bytes.len().max(HEADER_BYTES + PAGE_BYTES), 0);
        Ok(keys.seal(&context(link), &bytes)?)
    }

    pub(super) fn open(keys: &Keyring, link: Link, sealed: &[u8]) -> Fallible<Self> {
        let bytes = unseal(keys, link, sealed)?;
        let mut reader = Reader(&bytes);
        let level = reader.number().ok_or_else(malformed)?;
        let entries = reader.bytes().and_then(Entries::parse);
        let entries = entries.ok_or_else(malformed)?;
        Ok(Self { level, entries })
    }
}

/// The child at `index` of a branch's `entries`.
pub(super) fn link_at(entries: &Entries, index: usize) -> Fallible<Link> {
    match entries.get(index) {
        Some((_, Cell::Link(link))) => Ok(link),
        _ => Err(malformed()),
    }
}

/// What a row of the `pages` table says that it is.
pub(super) fn link_in(row: &Row<'_>) -> Fallible<Link> {
    Ok(Link {
        id: row.integer(0)?,
        version: row.integer(1)?,
    })
}

/// Seals some of the pages after the id `after` under the newest key. Returns the last, if any.
pub(crate) fn reseal(
    transaction: &Transaction,
    keys: &Keyring,
    after: u64,
) -> Fallible<Option<u64>> {
    const BATCH_BYTES: usize = 2 << 20;
    let (mut last, mut resealed, mut bytes) = (None, Vec::new(), 0);
    transaction.scan(&PAGES, after.into(), Some(256), |row| {
        if bytes >= BATCH_BYTES {
            return Ok(());
        }
        let (link, sealed) = (link_in(row)?, row.bytes(2)?);
        if !keys.is_current(&sealed) {
            bytes += sealed.len();
            let sealed = keys.seal(&context(link), &unseal(keys, link, &sealed)?)?;
            resealed.push([link.id.into(), link.version.into(), sealed.into()]);
        }
        last = Some(link.id);
        Ok(())
    })?;
    transaction.execute_each(&PUT_PAGES, resealed)?;
    Ok(last)
}

fn unseal(keys: &Keyring, link: Link, sealed: &[u8]) -> Fallible<Vec<u8>> {
    let bytes = keys.open(&context(link), sealed);
    bytes.map_err(|_| damaged(link, "was edited"))
}

/// Binds a page to its id and version.
fn context(link: Link) -> Vec<u8> {
    format!("page {} {}", link.id, link.version).into_bytes()
}

pub(super) fn damaged(link: Link, how: &str) -> Failure {
    Failure::damaged(format!("page {} of its working state {how}", link.id))
}

pub(super) fn malformed() -> Failure {
    Failure::damaged("a page of its working state cannot be read")
}
