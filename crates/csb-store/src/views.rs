//! The views: indexes that are made from the ledger alone, and catch up with it when they are read.
//!
//! They hold positions, times and statuses, never a record's text. Terms and delegations stand
//! there as keyed hashes.

pub(crate) mod bits;
pub(crate) mod check;
mod indexer;
pub(crate) mod lives;
mod moment;
pub(crate) mod rows;
pub(crate) mod select;
pub(crate) mod vectors;

use std::io::ErrorKind;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use csb_envelope::Digest;
use csb_mem::TreeHead;
use csb_mem::storage::{IndexKey, Keyring, TERMS_VERSION};
use rusqlite::{Connection, OptionalExtension, params};

pub(crate) use self::moment::Moment;
use self::rows::{Rows, Table, in_views};
use crate::backlog::Backlog;
use crate::engine::Engine;
use crate::error::{Failure, Fallible};
use crate::ledger::Dropped;
use crate::pool::{Pool, Transaction};
use crate::{Error, Store, engine, file, journal, ledger, schema};

impl Store {
    /// Brings the views up to date. Queries do so themselves; calling this from time to time
    /// spares the next one the wait.
    pub fn index(&self) -> Result<(), Error> {
        self.view(|_| Ok(()))
    }

    /// Throws the views away, however damaged, and makes them again from the ledger.
    pub fn rebuild(&self) -> Result<(), Error> {
        self.discard_views()?.commit()?;
        self.index()
    }

    /// Returns the transaction that empties the views.
    pub(crate) fn discard_views(&self) -> Fallible<Transaction> {
        let discard = || {
            in_views(|| {
                let views = self.views.write()?;
                let tables = Table::ALL.map(Table::name).into_iter().chain([
                    "coverage",
                    "vectors",
                    "embedding",
                ]);
                for table in tables {
                    views
                        .connection()?
                        .execute_batch(&format!("DROP TABLE IF EXISTS {table}"))?;
                }
                create(views.connection()?)?;
                Ok(views)
            })
        };
        match (discard(), self.views.path()) {
            (Err(Failure(Error::ViewDamaged(_))), Some(path)) => {
                file::reset(path).and_then(|()| discard())
            }
            (outcome, _) => outcome,
        }
    }

    /// Runs `query` on views that cover every commit made before this call.
    pub(crate) fn view<T>(
        &self,
        query: impl FnOnce(&Moment<'_>) -> Fallible<T>,
    ) -> Result<T, Error> {
        if let Engine::Backlog(backlog) = &self.engine {
            return Ok(self.view_in_memory(backlog, query)?);
        }
        let mut wanted = u64::MAX;
        loop {
            let views = in_views(|| self.views.read())?;
            let coverage = Coverage::read(&views)?;
            let ledger = self.engine.read()?;
            let (keys, head) = (self.keys.ring(&ledger)?, journal::claimed_head(&ledger)?);
            let key = index_key(&keys)?;
            wanted = wanted.min(head.size());
            if let Some(coverage) = coverage.filter(|coverage| coverage.is_under(&key, 0))
                && coverage.head.size() >= wanted
                && ledger::extends(&ledger, coverage.head, head)?
            {
                let rows = Rows::new(&views, &key, 0);
                return Ok(query(&Moment::new(rows, &ledger, &keys, coverage.head))?);
            }
            drop((ledger, views));
            let views = in_views(|| self.views.write())?;
            let done = self.index_batch(&views, None, wanted)?;
            in_views(|| views.commit())?;
            self.report("indexing", done, wanted);
        }
    }

    /// Keeps one moment of the ledger throughout, since writers could drop its records faster than
    /// they are indexed.
    fn view_in_memory<T>(
        &self,
        backlog: &Backlog,
        query: impl FnOnce(&Moment<'_>) -> Fallible<T>,
    ) -> Fallible<T> {
        let views = in_views(|| self.views.write())?;
        let ledger = backlog.begin_long_read(self)?;
        let (keys, head) = (self.keys.ring(&ledger)?, journal::claimed_head(&ledger)?);
        let (key, dropped) = (index_key(&keys)?, ledger.dropped().count());
        while !Coverage::read(&views)?
            .is_some_and(|it| it.is_under(&key, dropped) && it.head == head)
        {
            let done = self.index_batch(&views, Some(&ledger), head.size())?;
            self.report("indexing", done, head.size());
        }
        let answer = query(&Moment::new(
            Rows::new(&views, &key, 0),
            &ledger,
            &keys,
            head,
        ));
        in_views(|| views.commit()).and(answer)
    }

    /// Indexes the next records, up to `wanted`, and returns the last that it took. It takes no lock
    /// that a commit needs. Unless a moment of the ledger is `held`, each read takes its own.
    fn index_batch(
        &self,
        views: &Transaction,
        held: Option<&engine::Transaction>,
        wanted: u64,
    ) -> Fallible<u64> {
        let coverage = Coverage::read(views)?;
        let (keys, head, is_ours) = self.read_in(held, |ledger, keys| {
            let head = journal::head(ledger, keys)?;
            let is_ours = coverage
                .as_ref()
                .map(|coverage| ledger::extends(ledger, coverage.head, head));
            Ok((keys.clone(), head, is_ours.transpose()?.unwrap_or(false)))
        })?;
        let (key, none) = (index_key(&keys)?, Dropped::default());
        let dropped = held.map_or(&none, engine::Transaction::dropped);
        let (done, sum) = match coverage.filter(|it| it.is_under(&key, dropped.count())) {
            // Making them again would destroy the only sign that the ledger was cut.
            Some(coverage) if !is_ours => return Err(coverage.foreign(head)),
            Some(coverage) => (coverage.head.size(), coverage.sum(&keys)?),
            None => {
                rows::clear(views)?;
                if is_ours {
                    // A replica on another machine rotated the key, a rotation was cut short, or a
                    // ledger in memory has dropped records.
                    vectors::remove_oldest(views, dropped.count())?;
                    vectors::reseal(views, &keys)?;
                } else {
                    vectors::clear(views)?;
                }
                (dropped.count(), 0)
            }
        };

        let mut rows = Rows::new(views, &key, sum);
        let wanted = wanted.min(head.size());
        let done = indexer::index(&mut rows, dropped, done, wanted, |first, limit| {
            self.report("indexing", first.position() - 1, wanted);
            self.read_in(held, |it, keys| ledger::records(it, keys, first, limit))
        })?;
        let tree = self.read_in(held, |ledger, _| ledger::frontier_at(ledger, done))?;
        Coverage::write(views, &keys, dropped.count(), tree.head(), rows.sum())?;
        Ok(done)
    }

    fn read_in<T>(
        &self,
        held: Option<&engine::Transaction>,
        query: impl FnOnce(&engine::Transaction, &Keyring) -> Fallible<T>,
    ) -> Fallible<T> {
        match held {
            Some(ledger) => query(ledger, &*self.keys.ring(ledger)?),
            None => Ok(self.read(query)?),
        }
    }
}

/// How much of which ledger the views cover.
pub(crate) struct Coverage {
    key_check: [u8; 16],
    pub(crate) head: TreeHead,
    /// [`Rows::sum`], sealed to `head`.
    sealed_sum: Vec<u8>,
}

impl Coverage {
    pub(crate) fn read(views: &Transaction) -> Fallible<Option<Self>> {
        in_views(|| {
            schema::check_not_newer(views.connection()?)?;
            let mut sql = views.sql("SELECT key_check, size, root, sum FROM coverage")?;
            let coverage = sql.query_row([], |row| {
                Ok(Self {
                    key_check: row.get(0)?,
                    head: TreeHead::new(row.get(1)?, Digest::from_bytes(row.get(2)?)),
                    sealed_sum: row.get(3)?,
                })
            });
            Ok(coverage.optional()?)
        })
    }

    fn write(
        views: &Transaction,
        keys: &Keyring,
        dropped: u64,
        head: TreeHead,
        sum: u128,
    ) -> Fallible<()> {
        let sealed = keys.seal(&Self::context(head), &sum.to_be_bytes())?;
        let (check, root) = (Self::key_check(&index_key(keys)?, dropped), head.root());
        in_views(|| {
            views.sql("DELETE FROM coverage")?.execute([])?;
            let row = params![check, head.size(), root.as_bytes(), sealed];
            views
                .sql("INSERT INTO coverage VALUES (?1, ?2, ?3, ?4)")?
                .execute(row)?;
            Ok(())
        })
    }

    /// False once the data key has been rotated, the terms have changed, or a ledger in memory has `dropped` more records.
    pub(crate) fn is_under(&self, key: &IndexKey, dropped: u64) -> bool {
        self.key_check == Self::key_check(key, dropped)
    }

    pub(crate) fn sum(&self, keys: &Keyring) -> Fallible<u128> {
        let sum = keys.open(&Self::context(self.head), &self.sealed_sum).ok();
        let sum = sum
            .and_then(|bytes| bytes.try_into().ok())
            .map(u128::from_be_bytes);
        sum.ok_or_else(|| Failure::view("the `coverage` table was edited"))
    }

    pub(crate) fn foreign(&self, head: TreeHead) -> Failure {
        Failure::view(format!(
            "the views were made from {} records that do not begin this ledger of {}, so it has been cut, rewritten or replaced by an older copy",
            self.head.size(),
            head.size()
        ))
    }

    fn key_check(key: &IndexKey, dropped: u64) -> [u8; 16] {
        key.blind(&[b"check", &[TERMS_VERSION], &dropped.to_be_bytes()])
    }

    fn context(head: TreeHead) -> Vec<u8> {
        format!("views {} {}", head.size(), head.root()).into_bytes()
    }
}

pub(crate) fn index_key(keys: &Keyring) -> Fallible<IndexKey> {
    Ok(keys.newest()?.1.index_key()?)
}

pub(crate) fn connect(path: &Path) -> Fallible<Connection> {
    // Closing a file drops the whole process's locks on it, so no thread may lock a new one yet.
    static CREATING: Mutex<()> = Mutex::new(());
    let creating = CREATING.lock().unwrap_or_else(PoisonError::into_inner);
    match file::create(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
            return Err(Failure::io(path, error));
        }
        _ => drop(creating),
    }

    // Whoever holds the lock is doing the work that this caller would, and it can be minutes.
    let connection = file::open_known::<3_600_000>(path)?;
    // A commit that a power cut undoes is only done again.
    connection.execute_batch(
        "PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON; PRAGMA cache_size = -16384;",
    )?;
    if schema::pragma(&connection, "user_version")? == 0 {
        file::use_log(&connection)?;
        connection.execute_batch("BEGIN IMMEDIATE")?;
        create(&connection)?;
        connection.execute_batch("COMMIT")?;
    }
    Ok(connection)
}

pub(crate) fn pool_of_one(connection: Connection) -> Fallible<Arc<Pool>> {
    create(&connection)?;
    connection.set_prepared_statement_cache_capacity(64);
    Ok(Pool::of_one(connection))
}

fn create(connection: &Connection) -> Fallible<()> {
    for table in Table::ALL.map(Table::name) {
        connection.execute_batch(&format!(
            "CREATE TABLE IF NOT EXISTS {table} (
                key INTEGER, slot INTEGER, value BLOB NOT NULL, PRIMARY KEY (key, slot)
            ) STRICT, WITHOUT ROWID"
        ))?;
    }
    connection.execute_batch(
        "CREATE TABLE IF NOT EXISTS coverage (
            key_check BLOB NOT NULL, size INTEGER NOT NULL, root BLOB NOT NULL, sum BLOB NOT NULL
        ) STRICT;
        CREATE TABLE IF NOT EXISTS vectors (position INTEGER PRIMARY KEY, sealed BLOB NOT NULL) STRICT;
        CREATE TABLE IF NOT EXISTS embedding (model TEXT NOT NULL, size INTEGER NOT NULL) STRICT;",
    )?;
    Ok(connection.pragma_update(None, "user_version", schema::FORMAT)?)
}
