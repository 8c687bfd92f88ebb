//! What goes into a statement, and what comes out.

use std::borrow::Cow;

use super::sqlite;
use crate::error::{Failure, Fallible};

/// One row of a result. A column of the wrong type is damage.
pub(crate) enum Row<'a> {
    Sqlite(&'a rusqlite::Row<'a>),
    #[cfg(feature = "postgres")]
    Postgres(&'a tokio_postgres::Row),
}

impl Row<'_> {
    pub(crate) fn value(&self, column: usize) -> Fallible<Value<'_>> {
        let value = match self {
            Self::Sqlite(row) => sqlite::value(row, column),
            #[cfg(feature = "postgres")]
            Self::Postgres(row) => super::postgres::value(row, column),
        };
        value.ok_or_else(mistyped)
    }

    pub(crate) fn integer<T: TryFrom<i64>>(&self, column: usize) -> Fallible<T> {
        match self.value(column)? {
            Value::Integer(integer) => integer.try_into().map_err(|_| mistyped()),
            _ => Err(mistyped()),
        }
    }

    pub(crate) fn optional_bytes(&self, column: usize) -> Fallible<Option<Cow<'_, [u8]>>> {
        match self.value(column)? {
            Value::Bytes(bytes) => Ok(Some(bytes)),
            Value::Null => Ok(None),
            Value::Integer(_) => Err(mistyped()),
        }
    }

    pub(crate) fn bytes(&self, column: usize) -> Fallible<Cow<'_, [u8]>> {
        self.optional_bytes(column)?.ok_or_else(mistyped)
    }

    pub(crate) fn array<const N: usize>(&self, column: usize) -> Fallible<[u8; N]> {
        (*self.bytes(column)?).try_into().map_err(|_| mistyped())
    }
}

fn mistyped() -> Failure {
    Failure::damaged("a column holds a value of the wrong type or size")
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Value<'a> {
    Integer(i64),
    Bytes(Cow<'a, [u8]>),
    /// Only a column of bytes is ever null.
    Null,
}

impl Value<'_> {
    /// Comes before every integer key.
    pub(crate) const FIRST: Self = Self::Integer(i64::MIN);

    /// Comes before every key of bytes.
    pub(crate) const FIRST_BYTES: Self = Self::Bytes(Cow::Borrowed(&[]));

    #[cfg(feature = "postgres")]
    pub(crate) fn into_owned(self) -> Value<'static> {
        match self {
            Self::Integer(integer) => Value::Integer(integer),
            Self::Bytes(bytes) => bytes.into_owned().into(),
            Self::Null => Value::Null,
        }
    }
}

/// No store counts as far as `i64::MAX`, so a number past it finds nothing.
impl From<u64> for Value<'_> {
    fn from(number: u64) -> Self {
        Self::Integer(number.try_into().unwrap_or(i64::MAX))
    }
}

impl From<u32> for Value<'_> {
    fn from(number: u32) -> Self {
        Self::Integer(number.into())
    }
}

impl<'a> From<&'a [u8]> for Value<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Bytes(bytes.into())
    }
}

impl<'a, const N: usize> From<&'a [u8; N]> for Value<'a> {
    fn from(bytes: &'a [u8; N]) -> Self {
        Self::Bytes(bytes.into())
    }
}

impl From<Vec<u8>> for Value<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes.into())
    }
}
