//! The tables, and the format version that names them.

use rusqlite::Connection;

use crate::error::{Failure, Fallible};
use crate::pool::Transaction;
use crate::{Error, engine};

/// SQLite's `user_version`, or PostgreSQL's `format`. It covers the tables and everything stored in them.
///
/// Formats 1 and 2 have a table `snapshot` in place of `pages`: see [`earlier`](crate::earlier).
pub(crate) const FORMAT: u32 = 3;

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

    -- One row per recent commit: its sealed changes to the working state, and the ledger's head after it.
    CREATE TABLE journal (
        step INTEGER PRIMARY KEY,
        mark INTEGER NOT NULL,
        size INTEGER NOT NULL,
        root BLOB NOT NULL,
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

/// The working state's tree, in sealed pages. A page's version is the mark of the commit that wrote it.
const PAGES: &str = "
    CREATE TABLE pages (
        id INTEGER PRIMARY KEY,
        version INTEGER NOT NULL,
        sealed BLOB NOT NULL
    ) STRICT";

/// The same table in PostgreSQL, where a replica also asks for the pages that some commits wrote.
const POSTGRES_PAGES: [&str; 3] = [
    "CREATE TABLE pages (id BIGINT PRIMARY KEY, version BIGINT NOT NULL, sealed BYTEA NOT NULL)",
    "CREATE INDEX ON pages (version)",
    // Keeps a page in its row, where otherwise any value over 2 KB goes to a second table.
    "ALTER TABLE pages ALTER sealed SET STORAGE MAIN",
];

pub(crate) fn create(transaction: &Transaction) -> Fallible<()> {
    let connection = transaction.connection()?;
    connection.execute_batch(TABLES)?;
    connection.execute_batch(PAGES)?;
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
        + &POSTGRES_PAGES.join(";")
}

/// Adds the table `pages` to a store of an earlier format, and marks the store as [`FORMAT`].
pub(crate) fn add_pages(transaction: &engine::Transaction) -> Fallible<()> {
    let Some(file) = transaction.file() else {
        alter(transaction, &POSTGRES_PAGES)?;
        return transaction.execute("UPDATE format SET version = ?1", &[FORMAT.into()]);
    };
    let connection = file.connection()?;
    connection.execute_batch(PAGES)?;
    Ok(connection.pragma_update(None, "user_version", FORMAT)?)
}

/// Runs `statements` that change the tables. They go as queries, which are never queued, since a
/// server prepares a statement before it runs those in the queue.
pub(crate) fn alter(
    transaction: &engine::Transaction,
    statements: &[&'static str],
) -> Fallible<()> {
    let run = |sql: &&'static str| transaction.exists(sql, &[]).map(drop);
    statements.iter().try_for_each(run)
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
