use std::ops::Range;

use super::Field;

/// A condition on records, in the [`terms`](super::terms) that they are indexed under.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::exhaustive_enums, reason = "a view must handle each one")]
pub enum Filter {
    /// It has this term.
    Term {
        /// Whether the record is private.
        private: bool,
        /// The term's field.
        field: Field,
        /// The term's value.
        value: Vec<u8>,
    },
    /// It passes each of these, of which there is at least one.
    All(Vec<Self>),
    /// It passes one of these or more.
    Any(Vec<Self>),
    /// It passes the first and not the second.
    Without(Box<Self>, Box<Self>),
    /// It was recorded in this range of milliseconds.
    During(Range<u64>),
}

impl Filter {
    /// A term among the private records, or among the public ones.
    pub fn term(private: bool, field: Field, value: impl AsRef<[u8]>) -> Self {
        Self::Term {
            private,
            field,
            value: value.as_ref().into(),
        }
    }

    /// A term among public and private records alike.
    pub fn either(field: Field, value: impl AsRef<[u8]>) -> Self {
        let among = |private| Self::term(private, field, &value);
        Self::Any(vec![among(false), among(true)])
    }

    /// The records that pass both.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self::All(vec![self, other])
    }

    /// The records that pass this and not `other`.
    #[must_use]
    pub fn without(self, other: Self) -> Self {
        Self::Without(self.into(), other.into())
    }
}
