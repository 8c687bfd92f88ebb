//! Checks the views against the ledger.

use csb_mem::storage::{Field, Keyring, Order};
use csb_mem::{AuditId, TreeHead};
use rusqlite::Connection;

use super::bits::{BLOCK, Bits};
use super::rows::{Rows, Table, blob, in_views};
use super::select::Selector;
use super::{Coverage, index_key, indexer, pool_of_one, vectors};
use crate::error::{Failure, Fallible};
use crate::pool::Transaction;
use crate::{Store, engine, ledger};

/// A ledger that has been verified, at the moment of its `head`.
pub(crate) struct Truth<'a> {
    pub(crate) store: &'a Store,
    pub(crate) ledger: &'a engine::Transaction,
    pub(crate) keys: &'a Keyring,
    pub(crate) head: TreeHead,
}

impl Truth<'_> {
    /// Checks `views`, and returns how many records they cover.
    ///
    /// Rows that still add up to their sealed sum are the ones that the indexer wrote. Otherwise,
    /// or if `deep`, they are made again and compared, which finds the record concerned.
    pub(crate) fn check(
        &self,
        views: &Transaction,
        coverage: &Coverage,
        deep: bool,
    ) -> Fallible<u64> {
        let (key, size) = (index_key(self.keys)?, coverage.head.size());
        if !coverage.is_under(&key, self.ledger.dropped().count()) {
            // No query will use them.
            return Ok(0);
        }
        let sealed_sum = coverage.sum(self.keys)?;
        if !ledger::extends(self.ledger, coverage.head, self.head)? {
            return Err(coverage.foreign(self.head));
        }
        let (rows, mut sum) = (Rows::new(views, &key, 0), 0_u128);
        for table in Table::ALL {
            let mut count = 0_u64;
            rows.scan(table, |key, slot, value| {
                sum = sum.wrapping_add(rows.hash(table, key, slot, value));
                // Keys are uniform, so the key reached is the share done.
                if table == Table::Postings && count.is_multiple_of(1 << 14) {
                    self.store.report(
                        "checking the views",
                        key.abs_diff(i64::MIN) / (u64::MAX / size.max(1)),
                        size,
                    );
                }
                count += 1;
                Ok(())
            })?;
        }
        self.store.report("checking the views", size, size);
        if deep || sum != sealed_sum {
            self.compare(views, size)?;
        }
        if sum != sealed_sum {
            return Err(Failure::view(
                "their rows were edited while they were being written",
            ));
        }
        self.check_vectors(&rows)?;
        Ok(size)
    }

    fn compare(&self, views: &Transaction, size: u64) -> Fallible<()> {
        // An empty name is a temporary file, which SQLite removes.
        let scratch = Connection::open("")?;
        scratch.execute_batch("PRAGMA cache_size = -16384")?;
        let (scratch, key) = (pool_of_one(scratch)?.write()?, index_key(self.keys)?);
        let dropped = self.ledger.dropped();
        let (mut rows, mut done) = (Rows::new(&scratch, &key, 0), dropped.count());
        while done < size {
            done = indexer::index(&mut rows, dropped, done, size, |first, limit| {
                self.store
                    .report("making the views again", first.position() - 1, size);
                ledger::records(self.ledger, self.keys, first, limit)
            })?;
        }
        self.store.report("making the views again", size, size);
        in_views(|| {
            Table::ALL
                .into_iter()
                .try_for_each(|table| compare_table(table, views, &scratch))
        })
    }

    fn check_vectors(&self, rows: &Rows<'_>) -> Fallible<()> {
        let Some((model, size)) = vectors::extent(rows.views)? else {
            return Ok(());
        };
        Selector::either(Field::Entry, "").blocks(rows, Order::Ascending, 0, |block, bits| {
            for position in bits.positions(block).filter(|position| *position <= size) {
                vectors::read(rows.views, self.keys, &model, AuditId::new(position))?;
            }
            Ok(true)
        })
    }
}

type Row = ((i64, u64), Vec<u8>);

fn compare_table(table: Table, stored: &Transaction, made: &Transaction) -> Fallible<()> {
    let (mut stored, mut made) = (stored.sql(table.whole())?, made.sql(table.whole())?);
    let (mut stored, mut made) = (stored.query([])?, made.query([])?);
    let next = |rows: &mut rusqlite::Rows<'_>| -> Fallible<Option<Row>> {
        rows.next()?
            .map(|row| Ok(((row.get(0)?, row.get(1)?), blob(row, 2)?.into())))
            .transpose()
    };
    loop {
        let (stored, made) = (next(&mut stored)?, next(&mut made)?);
        let Some(place) = stored.iter().chain(&made).map(|(place, _)| *place).min() else {
            return Ok(());
        };
        if stored != made {
            let [stored, made] =
                [stored, made].map(|row| row.filter(|row| row.0 == place).unwrap_or_default().1);
            return Err(Failure::view(format!(
                "the `{}` table {}",
                table.name(),
                describe(table, place.1, &stored, &made)
            )));
        }
    }
}

fn describe(table: Table, slot: u64, stored: &[u8], made: &[u8]) -> String {
    let id = AuditId::new;
    match table {
        Table::Postings => {
            let (stored, made) = (Bits::from_bytes(stored), Bits::from_bytes(made));
            let first =
                |of: &Bits, not: &Bits| of.clone().without(not).positions(slot).next().map(id);
            match (first(&made, &stored), first(&stored, &made)) {
                (Some(id), _) => format!("leaves record {id} out of a term that it has"),
                (_, Some(id)) => format!("lists record {id} under a term that it does not have"),
                _ => format!(
                    "has a stray row for the records from {}",
                    id(slot.saturating_mul(BLOCK).max(1))
                ),
            }
        }
        Table::Lives => format!(
            "misstates the status of the delegation that begins at record {}",
            id(slot)
        ),
        Table::Spans => format!(
            "misstates the times of the records from {}",
            id(slot.saturating_mul(BLOCK).max(1))
        ),
        Table::Times => {
            let same = stored.iter().zip(made).take_while(|(a, b)| a == b).count() as u64;
            format!(
                "misstates the time of record {}",
                id(slot.saturating_mul(64).saturating_add(same / 8).max(1))
            )
        }
    }
}
