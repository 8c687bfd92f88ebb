//! The ledger on PostgreSQL.
//!
//! A writer holds an exclusive lock on the table `format`, which orders the commits of every
//! replica and holds up no reader. It reads at READ COMMITTED, so it sees every commit that had
//! the lock before it. A reader sees one snapshot.

mod connection;
mod pool;

use std::sync::Arc;

use ::postgres::error::SqlState;
use ::postgres::types::Type;

use self::connection::{Connection, Fault, Parameter};
use self::pool::Lease;
pub(crate) use self::pool::Pool;
use super::{Row, Scan, Value, Visit};
use crate::error::{Failure, Fallible};
use crate::{Error, schema};

/// The most rows, and about the most bytes, that go in one statement.
const BULK_ROWS: usize = 2048;
const BULK_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub(crate) struct Transaction(Lease);

impl Transaction {
    pub(super) fn read(pool: &Arc<Pool>, is_query: bool) -> Fallible<Self> {
        Self::begin(
            pool,
            is_query,
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
        )
    }

    pub(super) fn write(pool: &Arc<Pool>) -> Fallible<Self> {
        // The server ends a replica that freezes with the lock, so that the others go on.
        let sql = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED;
             SET LOCAL idle_in_transaction_session_timeout = {};
             LOCK TABLE format IN EXCLUSIVE MODE;
             UPDATE format SET version = {format} WHERE version < {format}",
            pool.at.timeout.as_millis() * 2,
            format = schema::FORMAT,
        );
        Self::begin(pool, false, &sql)
    }

    fn begin(pool: &Arc<Pool>, is_query: bool, sql: &str) -> Fallible<Self> {
        let (lease, version) = pool
            .begin(is_query, &format!("{sql}; SELECT version FROM format"))
            .map_err(|fault| match fault.state() {
                Some(&SqlState::UNDEFINED_TABLE) => Error::Unavailable(format!(
                    "the schema `{}` holds no csb store that this user can see, so the URL or the schema's name may be mistaken",
                    pool.at.schema
                )).into(),
                _ => Failure::from(fault),
            })?;
        let version = version.and_then(|version| version.parse().ok());
        schema::check_version(
            version.ok_or_else(|| Failure::damaged("its `format` table was edited"))?,
        )?;
        Ok(Self(lease))
    }

    /// Nobody else sees the tables until the commit, so this needs no lock.
    pub(super) fn create(pool: &Arc<Pool>) -> Fallible<Self> {
        let name = &pool.at.schema;
        let (lease, current) = pool.begin(
            false,
            "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT current_schema()",
        )?;
        // Even with IF NOT EXISTS, making a schema takes a right that its owner may lack.
        let make = match current {
            Some(_) => String::new(),
            None => format!("CREATE SCHEMA \"{name}\";"),
        };
        let made = lease.connection()?.batch(format!(
            "{make} CREATE TABLE format (version BIGINT PRIMARY KEY); INSERT INTO format VALUES ({}); {}",
            schema::FORMAT,
            schema::for_postgres()
        ));
        match made {
            Ok(_) => Ok(Self(lease)),
            Err(fault) if fault.state() == Some(&SqlState::DUPLICATE_TABLE) => Err(Error::Invalid(format!(
                "the schema `{name}` has a store's tables already, and they are never overwritten; name another schema, or drop that one if nothing uses it"
            )).into()),
            Err(fault) => Err(fault.into()),
        }
    }

    pub(super) fn query(
        &self,
        sql: &'static str,
        values: &[Value<'_>],
        visit: Visit<'_>,
    ) -> Fallible<()> {
        let rows = self
            .connection()?
            .query(sql, values.iter().map(parameter).collect())?;
        for row in &rows {
            if !visit(&Row::Postgres(row))? {
                break;
            }
        }
        Ok(())
    }

    /// Each page is its own statement, which keeps it inside the timeout and frees the connection.
    pub(super) fn scan(
        &self,
        scan: &Scan,
        after: &Value<'_>,
        mut left: usize,
        mut visit: impl FnMut(&Row<'_>) -> Fallible<()>,
    ) -> Fallible<()> {
        let (sql, mut after) = (format!("{} LIMIT ?2", scan.sql), parameter(after));
        loop {
            let page = scan.page.min(left);
            let limit = parameter(&(page as u64).into());
            let rows = self.connection()?.query(sql.clone(), vec![after, limit])?;
            rows.iter().try_for_each(|row| visit(&Row::Postgres(row)))?;
            left = left.saturating_sub(rows.len());
            match rows.last() {
                Some(last) if rows.len() == page && left > 0 => {
                    after = parameter(&Row::Postgres(last).value(scan.key)?);
                }
                _ => return Ok(()),
            }
        }
    }

    /// Gives `sql` an array for each column of `rows`.
    pub(super) fn query_all<'a, R: AsRef<[Value<'a>]>>(
        &self,
        sql: &'static str,
        rows: impl Iterator<Item = R>,
        visit: Visit<'_>,
    ) -> Fallible<()> {
        let mut rows = rows.peekable();
        while let Some(first) = rows.peek() {
            let mut columns: Vec<_> = first.as_ref().iter().map(Column::like).collect();
            let mut bytes = 0;
            for row in rows.by_ref().take(BULK_ROWS) {
                for (column, value) in columns.iter_mut().zip(row.as_ref()) {
                    bytes += column.push(value)?;
                }
                if bytes >= BULK_BYTES {
                    break;
                }
            }
            let columns = columns.into_iter().map(Column::into_parameter).collect();
            for row in &self.connection()?.query(sql, columns)? {
                visit(&Row::Postgres(row))?;
            }
        }
        Ok(())
    }

    pub(super) fn commit(self) -> Fallible<()> {
        Ok(self.0.commit()?)
    }

    fn connection(&self) -> Result<&Connection, Fault> {
        self.0.connection()
    }
}

enum Column {
    Integers(Vec<i64>),
    Bytes(Vec<Option<Vec<u8>>>),
}

impl Column {
    fn like(value: &Value<'_>) -> Self {
        match value {
            Value::Integer(_) => Self::Integers(Vec::new()),
            Value::Bytes(_) | Value::Null => Self::Bytes(Vec::new()),
        }
    }

    /// Returns the value's size.
    fn push(&mut self, value: &Value<'_>) -> Fallible<usize> {
        match (self, value) {
            (Self::Integers(column), Value::Integer(integer)) => column.push(*integer),
            (Self::Bytes(column), Value::Null) => column.push(None),
            (Self::Bytes(column), Value::Bytes(bytes)) => {
                column.push(Some(bytes.to_vec()));
                return Ok(bytes.len());
            }
            _ => return Err(Failure::damaged("a column holds values of two types")),
        }
        Ok(8)
    }

    fn into_parameter(self) -> Parameter {
        match self {
            Self::Integers(column) => Box::new(column),
            Self::Bytes(column) => Box::new(column),
        }
    }
}

fn parameter(value: &Value<'_>) -> Parameter {
    match value {
        Value::Integer(integer) => Box::new(*integer),
        Value::Bytes(bytes) => Box::new(bytes.to_vec()),
        Value::Null => Box::new(None::<Vec<u8>>),
    }
}

pub(super) fn value(row: &::postgres::Row, column: usize) -> Option<Value<'_>> {
    if *row.columns().get(column)?.type_() == Type::INT8 {
        return row.try_get(column).ok().map(Value::Integer);
    }
    let bytes: Option<&[u8]> = row.try_get(column).ok()?;
    Some(bytes.map_or(Value::Null, Value::from))
}
