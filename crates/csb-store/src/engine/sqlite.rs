//! The ledger on SQLite.

use rusqlite::types::{Assign, Null, ValueRef};
use rusqlite::{ToSql, params_from_iter};

use super::{Row, Transaction, Value, Visit};
use crate::error::Fallible;
use crate::{pool, schema};

pub(super) fn checked(transaction: pool::Transaction) -> Fallible<Transaction> {
    schema::check_not_newer(transaction.connection()?)?;
    Ok(Transaction::Sqlite(transaction))
}

pub(super) fn create(transaction: pool::Transaction) -> Fallible<Transaction> {
    schema::create(&transaction)?;
    Ok(Transaction::Sqlite(transaction))
}

pub(super) fn query(
    transaction: &pool::Transaction,
    sql: &str,
    values: &[Value<'_>],
    visit: Visit<'_>,
) -> Fallible<()> {
    let mut sql = transaction.sql(sql)?;
    let mut rows = sql.query(params_from_iter(values))?;
    while let Some(row) = rows.next()?
        && visit(&Row::Sqlite(row))?
    {}
    Ok(())
}

pub(super) fn value<'a>(row: &'a rusqlite::Row<'_>, column: usize) -> Option<Value<'a>> {
    match row.get_ref(column).ok()? {
        ValueRef::Integer(integer) => Some(Value::Integer(integer)),
        ValueRef::Blob(bytes) => Some(bytes.into()),
        ValueRef::Null => Some(Value::Null),
        ValueRef::Real(_) | ValueRef::Text(_) => None,
    }
}

impl ToSql for Value<'_> {
    fn to_sql(&self, slot: Assign<'_>) -> rusqlite::Result<()> {
        match self {
            Self::Integer(integer) => integer.to_sql(slot),
            Self::Bytes(bytes) => (**bytes).to_sql(slot),
            Self::Null => Null.to_sql(slot),
        }
    }
}
