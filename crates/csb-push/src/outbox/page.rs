//! A place in the list of notices, for reading that list in pages.

use std::cmp::Reverse;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use csb_envelope::{Did, Quoted, Refusal};
use csb_table::Key;
use serde::{Deserialize, Serialize};

use crate::Priority;

/// Where a [page](crate::Outbox::page) of notices ended. It stays good when that notice has gone.
///
/// Its text is hex digits, so it needs no escaping in a URL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Cursor {
    pub(super) recipient: Did,
    priority: Reverse<Priority>,
    pub(super) place: u64,
}

impl Cursor {
    pub(super) fn new(recipient: &Did, priority: Priority, place: u64) -> Self {
        Self {
            recipient: recipient.clone(),
            priority: Reverse(priority),
            place,
        }
    }

    /// The places of one recipient's notices of one priority.
    pub(crate) fn span(recipient: &Did, priority: Priority) -> RangeInclusive<Self> {
        Self::new(recipient, priority, 0)..=Self::new(recipient, priority, u64::MAX)
    }

    /// The places of all of one recipient's notices.
    pub(super) fn span_of_all(recipient: &Did) -> RangeInclusive<Self> {
        Self::new(recipient, Priority::High, 0)..=Self::new(recipient, Priority::Low, u64::MAX)
    }
}

impl Key for Cursor {
    fn write(&self, bytes: &mut Vec<u8>) {
        self.recipient.write(bytes);
        (!self.priority.0.rank()).write(bytes);
        self.place.write(bytes);
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self {
            recipient: Did::read(bytes)?,
            priority: Reverse(Priority::from_rank(!u8::read(bytes)?)?),
            place: u64::read(bytes)?,
        })
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = Vec::new();
        self.write(&mut bytes);
        bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl FromStr for Cursor {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let pairs = text.as_bytes().chunks(2);
        let bytes = pairs.map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok());
        (bytes.collect::<Option<Vec<_>>>())
            .and_then(|bytes| Self::read(&mut bytes.as_slice()))
            .filter(|cursor| cursor.to_string() == text)
            .ok_or_else(|| {
                Refusal::malformed(
                    format!("{} is not a cursor of notices", Quoted::new(text)),
                    "Pass the cursor of the page before, unchanged.",
                )
            })
    }
}

impl TryFrom<String> for Cursor {
    type Error = Refusal;

    fn try_from(text: String) -> Result<Self, Refusal> {
        text.parse()
    }
}

impl From<Cursor> for String {
    fn from(cursor: Cursor) -> Self {
        cursor.to_string()
    }
}
