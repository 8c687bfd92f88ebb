//! The one shape that every index is stored in: a key, a slot and a value.

use csb_mem::storage::{IndexKey, Order};
use rusqlite::params;

use crate::Error;
use crate::error::{Failure, Fallible};
use crate::pool::Transaction;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Table {
    /// A term, a block, and which of the block's records have the term.
    Postings,
    /// A delegation, the record that began it, and its `Life`.
    Lives,
    /// Zero, a block, and the block's earliest and latest times.
    Spans,
    /// Zero, a word of 64 records, and their times.
    Times,
}

macro_rules! sql_for {
    ($table:expr, $before:literal, $after:literal) => {
        match $table {
            Table::Postings => concat!($before, "postings", $after),
            Table::Lives => concat!($before, "lives", $after),
            Table::Spans => concat!($before, "spans", $after),
            Table::Times => concat!($before, "times", $after),
        }
    };
}

impl Table {
    pub(crate) const ALL: [Self; 4] = [Self::Lives, Self::Postings, Self::Spans, Self::Times];

    pub(crate) fn name(self) -> &'static str {
        sql_for!(self, "", "")
    }

    /// The query for every row, in order.
    pub(crate) fn whole(self) -> &'static str {
        sql_for!(self, "SELECT key, slot, value FROM ", " ORDER BY key, slot")
    }
}

pub(crate) struct Rows<'a> {
    pub(crate) views: &'a Transaction,
    key: &'a IndexKey,
    sum: u128,
}

impl<'a> Rows<'a> {
    pub(crate) fn new(views: &'a Transaction, key: &'a IndexKey, sum: u128) -> Self {
        Self { views, key, sum }
    }

    /// The sum of every row's HMAC (the MSet-Add-Hash of Clarke et al., 2003).
    ///
    /// Kept sealed, it shows in one pass that the rows are still what the ledger gave.
    pub(crate) fn sum(&self) -> u128 {
        self.sum
    }

    /// The key under which `name` is stored.
    pub(crate) fn blind(&self, name: &[u8]) -> i64 {
        let hash = self.key.blind(&[b"name", name]);
        i64::from_be_bytes(hash.first_chunk().copied().unwrap_or_default())
    }

    pub(crate) fn hash(&self, table: Table, key: i64, slot: u64, value: &[u8]) -> u128 {
        let pieces = [
            b"row",
            &[table as u8][..],
            &key.to_be_bytes(),
            &slot.to_be_bytes(),
            value,
        ];
        u128::from_be_bytes(self.key.blind(&pieces))
    }

    /// Visits `key`'s rows from `slot` on, while `visit` says to go on.
    pub(crate) fn seek(
        &self,
        table: Table,
        key: i64,
        slot: u64,
        order: Order,
        mut visit: impl FnMut(u64, &[u8]) -> Fallible<bool>,
    ) -> Fallible<()> {
        in_views(|| {
            let mut sql = self.views.sql(match order {
                Order::Ascending => sql_for!(
                    table,
                    "SELECT slot, value FROM ",
                    " WHERE key = ?1 AND slot >= ?2 ORDER BY slot"
                ),
                Order::Descending => sql_for!(
                    table,
                    "SELECT slot, value FROM ",
                    " WHERE key = ?1 AND slot <= ?2 ORDER BY slot DESC"
                ),
            })?;
            let mut rows = sql.query(params![key, i64::try_from(slot).unwrap_or(i64::MAX)])?;
            while let Some(row) = rows.next()? {
                if !visit(row.get(0)?, blob(row, 1)?)? {
                    break;
                }
            }
            Ok(())
        })
    }

    pub(crate) fn scan(
        &self,
        table: Table,
        mut visit: impl FnMut(i64, u64, &[u8]) -> Fallible<()>,
    ) -> Fallible<()> {
        in_views(|| {
            let mut sql = self.views.sql(table.whole())?;
            let mut rows = sql.query([])?;
            while let Some(row) = rows.next()? {
                visit(row.get(0)?, row.get(1)?, blob(row, 2)?)?;
            }
            Ok(())
        })
    }

    /// Replaces one row's value. An empty value stands for no row.
    pub(crate) fn update(
        &mut self,
        table: Table,
        key: i64,
        slot: u64,
        change: impl FnOnce(&[u8]) -> Vec<u8>,
    ) -> Fallible<()> {
        let mut old = Vec::new();
        self.seek(table, key, slot, Order::Ascending, |found, value| {
            old.extend(if found == slot { value } else { &[] });
            Ok(false)
        })?;
        let new = change(&old);
        let hash = |value: &[u8]| {
            if value.is_empty() {
                0
            } else {
                self.hash(table, key, slot, value)
            }
        };
        self.sum = self.sum.wrapping_sub(hash(&old)).wrapping_add(hash(&new));
        in_views(|| {
            if new.is_empty() {
                let sql = sql_for!(table, "DELETE FROM ", " WHERE key = ?1 AND slot = ?2");
                self.views.sql(sql)?.execute(params![key, slot])?;
            } else {
                let sql = sql_for!(
                    table,
                    "INSERT INTO ",
                    " VALUES (?1, ?2, ?3) ON CONFLICT (key, slot) DO UPDATE SET value = ?3"
                );
                self.views.sql(sql)?.execute(params![key, slot, new])?;
            }
            Ok(())
        })
    }
}

pub(crate) fn clear(views: &Transaction) -> Fallible<()> {
    in_views(|| {
        for table in Table::ALL {
            views
                .sql(sql_for!(table, "DELETE FROM ", ""))?
                .execute([])?;
        }
        Ok(())
    })
}

pub(crate) fn blob<'r>(row: &'r rusqlite::Row<'_>, column: usize) -> Fallible<&'r [u8]> {
    row.get_ref(column)?
        .as_blob()
        .map_err(|_| Failure::view("a row cannot be read"))
}

/// Runs SQL on the views, where damage needs no backup.
pub(crate) fn in_views<T>(sql: impl FnOnce() -> Fallible<T>) -> Fallible<T> {
    sql().map_err(|failure| match failure.0 {
        Error::Damaged(fault) => Failure::view(fault),
        other => other.into(),
    })
}
