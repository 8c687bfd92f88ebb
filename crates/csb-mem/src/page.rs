use std::fmt;
use std::str::FromStr;

use csb_envelope::{Quoted, Refusal};
use serde::{Serialize, Serializer};

use crate::AuditId;

/// Some results, and the way to the rest.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Page<T> {
    /// The results, in the query's order.
    pub items: Vec<T>,
    /// What to give [`Query::after`](crate::Query::after), or `None` on the last page.
    pub next: Option<Cursor>,
}

/// A place in a list, which holds however much is written meanwhile. Its text is opaque.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cursor(pub(crate) AuditId);

/// The place just past this record.
impl From<AuditId> for Cursor {
    fn from(record: AuditId) -> Self {
        Self(record)
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "c{:x}", self.0.position())
    }
}

impl FromStr for Cursor {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let position = text
            .trim()
            .strip_prefix('c')
            .and_then(|digits| u64::from_str_radix(digits, 16).ok());
        position
            .map(|position| Self(AuditId::new(position)))
            .ok_or_else(|| {
                Refusal::malformed(
                    format!("{} is not a cursor", Quoted::new(text)),
                    "Use the `next` of the page before.",
                )
            })
    }
}

impl Serialize for Cursor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
