//! SQLite connections, and the transactions that borrow them.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use rusqlite::{CachedStatement, Connection};

use crate::Error;
use crate::error::Fallible;

/// A file gets as many connections as there are callers. A store in memory has one, taken in turn.
#[derive(Debug)]
pub(crate) struct Pool {
    file: Option<(PathBuf, Connect)>,
    idle: Mutex<Vec<Connection>>,
    returned: Condvar,
}

pub(crate) type Connect = fn(&Path) -> Fallible<Connection>;

impl Pool {
    const MAX_IDLE: usize = 8;

    /// The connections to `path`, which is not opened until one is needed.
    pub(crate) fn of_file(path: PathBuf, connect: Connect) -> Arc<Self> {
        Arc::new(Self {
            file: Some((path, connect)),
            idle: Mutex::default(),
            returned: Condvar::new(),
        })
    }

    pub(crate) fn of_one(connection: Connection) -> Arc<Self> {
        Arc::new(Self {
            file: None,
            idle: Mutex::new(vec![connection]),
            returned: Condvar::new(),
        })
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        self.file.as_ref().map(|(path, _)| path.as_path())
    }

    /// Drops old copies of pages from the write-ahead log, unless a reader still needs them.
    pub(crate) fn empty_log(&self) -> Fallible<()> {
        if let Some((path, connect)) = &self.file {
            let connection = connect(path)?;
            // Writers wait for as long as the second step does.
            connection.busy_timeout(Duration::from_millis(50))?;
            for mode in ["PASSIVE", "TRUNCATE"] {
                connection.query_row(&format!("PRAGMA wal_checkpoint({mode})"), [], |_| Ok(()))?;
            }
        }
        Ok(())
    }

    /// Begins a transaction that sees one moment of the store, and holds up no writer of a file.
    pub(crate) fn read(self: &Arc<Self>) -> Fallible<Transaction> {
        self.begin("BEGIN")
    }

    /// Begins the one transaction that may write, waiting for any other process to end its own.
    pub(crate) fn write(self: &Arc<Self>) -> Fallible<Transaction> {
        self.begin("BEGIN IMMEDIATE")
    }

    fn begin(self: &Arc<Self>, sql: &str) -> Fallible<Transaction> {
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let must_wait = |idle: &mut Vec<_>| idle.is_empty() && self.file.is_none();
        let free = self
            .returned
            .wait_while(idle, must_wait)
            .unwrap_or_else(PoisonError::into_inner)
            .pop();
        let connection = match (free, &self.file) {
            (Some(connection), _) => connection,
            (None, Some((path, connect))) => connect(path)?,
            (None, None) => return Err(Error::unavailable("its one connection is gone").into()),
        };
        let transaction = Transaction {
            pool: self.clone(),
            connection: Some(connection),
        };
        transaction.sql(sql)?.execute([])?;
        Ok(transaction)
    }
}

/// An open transaction, which can be handed between threads. Dropping it rolls it back.
#[derive(Debug)]
pub(crate) struct Transaction {
    pool: Arc<Pool>,
    /// `None` only while it is being dropped.
    connection: Option<Connection>,
}

impl Transaction {
    pub(crate) fn connection(&self) -> Fallible<&Connection> {
        Ok(self
            .connection
            .as_ref()
            .ok_or_else(|| Error::unavailable("the transaction has ended"))?)
    }

    pub(crate) fn sql(&self, sql: &str) -> Fallible<CachedStatement<'_>> {
        Ok(self.connection()?.prepare_cached(sql)?)
    }

    pub(crate) fn commit(self) -> Fallible<()> {
        self.sql("COMMIT")?.execute([])?;
        Ok(())
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        let Some(connection) = self.connection.take() else {
            return;
        };
        let is_clean = connection.is_autocommit()
            || connection
                .prepare_cached("ROLLBACK")
                .and_then(|mut sql| sql.execute([]))
                .is_ok();
        let mut idle = self
            .pool
            .idle
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if self.pool.file.is_none() || (is_clean && idle.len() < Pool::MAX_IDLE) {
            idle.push(connection);
            self.pool.returned.notify_one();
        }
    }
}
