//! The working state as formats 1 and 2 stored it: a snapshot, and a journal of the commits since.
//!
//! Each holds lists of changes in JSON. Such a store is read, checked, copied and resealed as it
//! is, until a replica's first write [replaces its tables](replace_tables).

use csb_mem::storage::Keyring;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::engine::{Scan, Transaction, Value};
use crate::error::{Failure, Fallible};
use crate::journal::{self, COMMITS, Cursor};
use crate::schema;

pub(crate) const PARTS: Scan = Scan {
    sql: "SELECT part, step, last, changes FROM snapshot WHERE part > ?1 ORDER BY part",
    key: 0,
    page: 8,
};

#[cfg(feature = "postgres")]
pub(crate) const PUT_PARTS: crate::engine::Bulk = crate::engine::Bulk {
    each: "INSERT INTO snapshot VALUES (?1, ?2, ?3, ?4)",
    all: "INSERT INTO snapshot SELECT * FROM unnest(?1::int8[], ?2::int8[], ?3::int8[], ?4::bytea[])",
};

/// Shows `apply` every change of the working state, oldest first.
pub(crate) fn replay<C: DeserializeOwned>(
    transaction: &Transaction,
    keys: &Keyring,
    mut apply: impl FnMut(C),
) -> Fallible<()> {
    let (mut base, mut is_whole, mut part) = (1, true, 0);
    transaction.scan(&PARTS, Value::FIRST, None, |row| {
        (base, is_whole) = (row.integer(1)?, row.integer::<i64>(2)? != 0);
        let changes = keys.open(&part_context(base, part, is_whole), &row.bytes(3)?);
        let changes = changes.map_err(|_| Failure::damaged("its snapshot was edited"))?;
        parse(&changes)?.into_iter().for_each(&mut apply);
        part += 1;
        Ok(())
    })?;
    if !is_whole {
        return Err(Failure::damaged("its snapshot was cut short"));
    }

    // The snapshot includes the changes of the commit that took it.
    let mut next = base;
    transaction.scan(&COMMITS, base.saturating_sub(1).into(), None, |row| {
        let (cursor, changes) = Cursor::open(keys, row)?;
        if cursor.step != next {
            return Err(journal::missing(next));
        }
        if cursor.step > base {
            parse(&changes)?.into_iter().for_each(&mut apply);
        }
        next += 1;
        Ok(())
    })?;
    if next == base {
        return Err(journal::missing(base));
    }
    Ok(())
}

/// Checks that the working state would load, whatever its type.
pub(crate) fn check(transaction: &Transaction, keys: &Keyring) -> Fallible<()> {
    replay(transaction, keys, drop::<IgnoredAny>)
}

/// Seals the part of the snapshot numbered `part` under the newest key. Returns the next number, if
/// there is such a part.
pub(crate) fn reseal(
    transaction: &Transaction,
    keys: &Keyring,
    part: u64,
) -> Fallible<Option<u64>> {
    let sql = "SELECT step, last, changes FROM snapshot WHERE part = ?1";
    let sealed = transaction.one(sql, &[part.into()], |row| {
        let context = part_context(row.integer(0)?, part, row.integer::<i64>(1)? != 0);
        Ok(keys.seal(&context, &keys.open(&context, &row.bytes(2)?)?)?)
    })?;
    let Some(sealed) = sealed else {
        return Ok(None);
    };
    transaction.execute(
        "UPDATE snapshot SET changes = ?2 WHERE part = ?1",
        &[part.into(), sealed.into()],
    )?;
    Ok(Some(part + 1))
}

/// Gives the store the tables and the number of the current format. The same transaction must
/// write the working state, and delete every earlier commit.
pub(crate) fn replace_tables(transaction: &Transaction) -> Fallible<()> {
    // PostgreSQL takes a dropped table even from readers that began earlier, who would see damage.
    let sql = if transaction.is_remote() {
        "DELETE FROM snapshot"
    } else {
        "DROP TABLE snapshot"
    };
    transaction.execute(sql, &[])?;
    schema::add_pages(transaction)
}

/// Gives a new store the tables and the number of format 2, so that it can take a copy of one.
#[cfg(feature = "postgres")]
pub(crate) fn restore_tables(transaction: &Transaction) -> Fallible<()> {
    let statements = if transaction.is_remote() {
        [
            "CREATE TABLE snapshot (part BIGINT PRIMARY KEY, step BIGINT NOT NULL,
             last BIGINT NOT NULL, changes BYTEA NOT NULL)",
            "DROP TABLE pages",
            "UPDATE format SET version = 2",
        ]
    } else {
        [
            "CREATE TABLE snapshot (part INTEGER PRIMARY KEY, step INTEGER NOT NULL,
             last INTEGER NOT NULL, changes BLOB NOT NULL) STRICT",
            "DROP TABLE pages",
            "PRAGMA user_version = 2",
        ]
    };
    schema::alter(transaction, &statements)
}

fn part_context(step: u64, part: u64, last: bool) -> Vec<u8> {
    format!("snapshot {step} {part} {last}").into_bytes()
}

fn parse<C: DeserializeOwned>(json: &[u8]) -> Fallible<Vec<C>> {
    // The parser's message could quote private data.
    serde_json::from_slice(json)
        .map_err(|_| Failure::damaged("its journal holds a change that cannot be read"))
}
