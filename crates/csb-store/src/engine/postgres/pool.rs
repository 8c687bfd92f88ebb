//! The connections to one server.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::connection::{Connection, Fault};
use crate::Postgres;

/// Replicas and writers are not counted, so that no number of queries keeps a verdict from its connection.
const MAX_QUERIES: usize = 16;

const MAX_IDLE: usize = MAX_QUERIES + 1;

/// A server that takes connections and never answers keeps a thread for each, until it closes them.
const MAX_THREADS: usize = 128;

#[derive(Debug)]
pub(crate) struct Pool {
    /// Each connection's thread holds a clone.
    pub(super) at: Arc<Postgres>,
    shelf: Mutex<Shelf>,
    returned: Condvar,
}

#[derive(Debug, Default)]
struct Shelf {
    idle: Vec<Connection>,
    queries: usize,
}

impl Pool {
    pub(crate) fn new(at: Postgres) -> Arc<Self> {
        Arc::new(Self {
            at: Arc::new(at),
            shelf: Mutex::default(),
            returned: Condvar::new(),
        })
    }

    /// Begins a transaction with `sql`, and returns the value that it gives.
    ///
    /// An idle connection may be from before an outage, so its failure is not yet the server's.
    pub(super) fn begin(
        self: &Arc<Self>,
        is_query: bool,
        sql: &str,
    ) -> Result<(Lease, Option<String>), Fault> {
        let mut lease = self.lease(is_query)?;
        if let Some(connection) = &lease.connection {
            match connection.batch(sql.into()) {
                Err(fault) if fault.is_of_connection() => self.shelf().idle.clear(),
                outcome => return outcome.map(|value| (lease, value)),
            }
        }
        if Arc::strong_count(&self.at) > MAX_THREADS {
            return Err(Fault::other(
                "too many connections are waiting for an answer",
            ));
        }
        let connection = lease.connection.insert(Connection::open(self.at.clone())?);
        let value = connection.batch(sql.into())?;
        Ok((lease, value))
    }

    fn lease(self: &Arc<Self>, is_query: bool) -> Result<Lease, Fault> {
        let is_full = |shelf: &mut Shelf| is_query && shelf.queries >= MAX_QUERIES;
        let (mut shelf, waited) = self
            .returned
            .wait_timeout_while(self.shelf(), self.at.timeout, is_full)
            .unwrap_or_else(PoisonError::into_inner);
        if waited.timed_out() {
            return Err(Fault::other("every connection for queries is busy"));
        }
        shelf.queries += usize::from(is_query);
        Ok(Lease {
            pool: self.clone(),
            connection: shelf.idle.pop(),
            is_query,
            is_committed: false,
        })
    }

    fn shelf(&self) -> MutexGuard<'_, Shelf> {
        self.shelf.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A connection in a transaction. Dropping it rolls that back.
#[derive(Debug)]
pub(super) struct Lease {
    pool: Arc<Pool>,
    connection: Option<Connection>,
    is_query: bool,
    is_committed: bool,
}

impl Lease {
    pub(super) fn connection(&self) -> Result<&Connection, Fault> {
        self.connection
            .as_ref()
            .ok_or_else(|| Fault::other("the transaction has ended"))
    }

    pub(super) fn commit(mut self) -> Result<(), Fault> {
        self.connection()?.batch("COMMIT".into())?;
        self.is_committed = true;
        Ok(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut shelf = self.pool.shelf();
        shelf.queries -= usize::from(self.is_query);
        match self.connection.take() {
            // What broke one has most likely broken all, and each could cost a timeout to find out.
            Some(connection) if connection.has_failed() => shelf.idle.clear(),
            Some(connection) if shelf.idle.len() < MAX_IDLE => {
                if !self.is_committed {
                    connection.roll_back();
                }
                shelf.idle.push(connection);
            }
            _ => {}
        }
        if self.is_query {
            self.pool.returned.notify_one();
        }
    }
}
