//! Copies a store from one engine to another, byte for byte.

use csb_mem::storage::Keyring;

use crate::engine::{Bulk, Scan, Transaction, Value};
use crate::error::Fallible;
use crate::{earlier, journal, keys, ledger, retention, tree};

/// How to read a table and from where, its number of columns, and how to write it.
type Table = (Scan, Value<'static>, usize, Bulk);

const PAGES: Table = (tree::PAGES, Value::FIRST, 3, tree::PUT_PAGES);

/// What formats 1 and 2 have in place of [`PAGES`].
const SNAPSHOT: Table = (earlier::PARTS, Value::FIRST, 4, earlier::PUT_PARTS);

/// The tables that every format has.
const TABLES: [Table; 5] = [
    (ledger::RECORDS, Value::FIRST, 4, ledger::PUT_RECORDS),
    (
        Scan { sql: "SELECT thread, position FROM threads WHERE thread > ?1 ORDER BY thread", key: 0, page: 1024 },
Value::FIRST_BYTES, 2,
        ledger::PUT_THREADS,
    ),
    (journal::COMMITS, Value::FIRST, 5, Bulk {
            each: "INSERT INTO journal VALUES (?1, ?2, ?3, ?4, ?5)",
            all: "INSERT INTO journal
                  SELECT * FROM unnest(?1::int8[], ?2::int8[], ?3::int8[], ?4::bytea[], ?5::bytea[])",
    }),
    (keys::KEYS, Value::FIRST, 2, Bulk {
            each: "INSERT INTO data_keys VALUES (?1, ?2)",
            all: "INSERT INTO data_keys SELECT * FROM unnest(?1::int8[], ?2::bytea[])",
    }),
    (
        retention::ERASING, Value::FIRST, 1,
        Bulk { each: "INSERT INTO erasing VALUES (?1)", all: "INSERT INTO erasing SELECT * FROM unnest(?1::int8[])" },
    ),
];

/// Fills the empty tables of `to`, and gives it the format of `from`. `report` is told how many
/// rows are done; the records go first.
pub(crate) fn tables(
    from: &Transaction,
    keys: &Keyring,
    to: &Transaction,
    report: impl Fn(u64),
) -> Fallible<()> {
    let state = match journal::latest(from, keys)?.layout {
        Some(_) => PAGES,
        None => earlier::restore_tables(to).map(|()| SNAPSHOT)?,
    };
    let mut done = 0;
    for (scan, first, columns, put) in TABLES.into_iter().chain([state]) {
        let mut rows = Vec::new();
        from.scan(&scan, first, None, |row| {
            let values = (0..columns).map(|column| Ok(row.value(column)?.into_owned()));
            rows.push(values.collect::<Fallible<Vec<_>>>()?);
            done += 1;
            if rows.len() == scan.page {
                to.execute_each(&put, rows.drain(..))?;
                report(done);
            }
            Ok(())
        })?;
        to.execute_each(&put, rows)?;
    }
    report(done);
    Ok(())
}
