//! The tables, and the format version that names them.

use rusqlite::Connection;

use crate::Error;
use crate::error::{Failure, Fallible};
use crate::pool::Transaction;

/// SQLite's `user_version`, or PostgreSQL's `format`. It covers the tables and everything stored in them.
///
/// Format 2 has the tables of format 1, and more kinds of state. The first write marks a store as
/// format 2, so that an earlier release, which would drop that state, refuses it.
pub(crate) const FORMAT: u32 = 2;

/// The `user_version` of a file whose store has been moved. No release will ever write to it.
const MOVED: u32 = 0x7fff_ffff;

/// SQLite's `application_id`: "CSB1".
const APPLICATION: u32 = 0x4353_4231;

const TABLES: &str = "
    -- The truth: one row per record, only ever appended. A private payload is sealed, and an
    -- erased one is null.
    CREATE TABLE ledger (
        position INTEGER PRIMARY KEY,
        leaf BLOB NOT NULL,
        subtree BLOB NOT NULL,
        payload BLOB
    ) STRICT;

    -- Each delegation's latest record.
    CREATE TABLE threads (
        thread BLOB PRIMARY KEY,
        position INTEGER NOT NULL
    ) STRICT, WITHOUT ROWID;

    -- One row per commit: its sealed changes to the working state, and the ledger's head after it.
    CREATE TABLE journal (
        step INTEGER PRIMARY KEY,
        mark INTEGER NOT NULL,
        size INTEGER NOT NULL,
        root BLOB NOT NULL,
        changes BLOB NOT NULL
    ) STRICT;

    -- The whole working state as of one step, in sealed parts.
    CREATE TABLE snapshot (
        part INTEGER PRIMARY KEY,
        step INTEGER NOT NULL,
        last INTEGER NOT NULL,
        changes BLOB NOT NULL
    ) STRICT;

    -- The data keys, each sealed under the store's key.
    CREATE TABLE data_keys (
        number INTEGER PRIMARY KEY,
        sealed BLOB NOT NULL
    ) STRICT;

    -- The erasures that are recorded, and whose payloads may not all be gone yet.
    CREATE TABLE erasing (
        position INTEGER PRIMARY KEY
    ) STRICT;
";

pub(crate) fn create(transaction: &Transaction) -> Fallible<()> {
    let connection = transaction.connection()?;
    connection.execute_batch(TABLES)?;
    connection.pragma_update(None, "application_id", APPLICATION)?;
    connection.pragma_update(None, "user_version", FORMAT)?;
    Ok(())
}

/// The same tables, in PostgreSQL's words.
#[cfg(feature = "postgres")]
pub(crate) fn for_postgres() -> String {
    TABLES
        .replace(" STRICT", "")
        .replace(", WITHOUT ROWID", "")
        .replace("INTEGER", "BIGINT")
        .replace("BLOB", "BYTEA")
}

#[cfg(feature = "postgres")]
pub(crate) fn mark_moved(transaction: &Transaction) -> Fallible<()> {
    Ok(transaction
        .connection()?
        .pragma_update(None, "user_version", MOVED)?)
}

pub(crate) fn check(connection: &Connection) -> Fallible<()> {
    if pragma(connection, "application_id")? == APPLICATION
        && (1..=FORMAT).contains(&pragma(connection, "user_version")?)
    {
        return Ok(());
    }
    Err(Failure::damaged("the file is not a csb store"))
}

/// Runs in every transaction too, since a newer release may upgrade a store that is open here.
pub(crate) fn check_not_newer(connection: &Connection) -> Fallible<()> {
    check_version(pragma(connection, "user_version")?)
}

/// Like [`check_not_newer`], in a transaction that may write, which marks an older store as current.
pub(crate) fn upgrade(connection: &Connection) -> Fallible<()> {
    let version = pragma(connection, "user_version")?;
    check_version(version)?;
    if (1..FORMAT).contains(&version) {
        connection.pragma_update(None, "user_version", FORMAT)?;
    }
    Ok(())
}

pub(crate) fn check_version(version: u32) -> Fallible<()> {
    match version {
        MOVED => Err(Error::Moved.into()),
        found if found > FORMAT => Err(Error::NewerFormat {
            found,
            supported: FORMAT,
        }
        .into()),
        _ => Ok(()),
    }
}

pub(crate) fn pragma(connection: &Connection, name: &str) -> Fallible<u32> {
    Ok(connection
        .prepare_cached(&format!("PRAGMA {name}"))?
        .query_row([], |row| row.get(0))?)
}
