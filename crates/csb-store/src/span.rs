//! Ranges of keys, and the two ends from which one is searched.

use std::ops::Bound::{Excluded, Included, Unbounded};

use csb_table::ByteRange;

/// Comes after every key, since a table's number is below 255.
const PAST_ALL: [u8; 2] = [0xff; 2];

/// The keys from `from` up to, and not including, `to`.
#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    pub(crate) from: &'a [u8],
    pub(crate) to: &'a [u8],
}

impl<'a> Span<'a> {
    /// The keys from `from` up to `to`, or else to the last.
    pub(crate) fn new(from: &'a [u8], to: Option<&'a [u8]>) -> Self {
        let to = to.unwrap_or(&PAST_ALL);
        Self { from, to }
    }

    pub(crate) fn is_empty(self) -> bool {
        self.from >= self.to
    }

    /// The span as a range that a `BTreeMap` takes, even if it is empty.
    pub(crate) fn bounds(self) -> ByteRange<'a> {
        (Included(self.from), Excluded(self.to.max(self.from)))
    }

    /// Calls `search` with the span that has the keys of `range`.
    pub(crate) fn of<T>(range: ByteRange<'_>, search: impl FnOnce(Span<'_>) -> T) -> T {
        let (mut from, mut to) = (Vec::new(), Vec::new());
        let from = match range.0 {
            Included(key) => key,
            Excluded(key) => just_after(key, &mut from),
            Unbounded => &[],
        };
        let to = match range.1 {
            Included(key) => just_after(key, &mut to),
            Excluded(key) => key,
            Unbounded => &PAST_ALL,
        };
        search(Span { from, to })
    }
}

/// Writes the lowest key that comes after `key` into the empty `buffer`.
pub(crate) fn just_after<'a>(key: &[u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
    buffer.reserve(key.len() + 1);
    buffer.extend_from_slice(key);
    buffer.push(0);
    buffer
}

/// The end at which a search begins.
#[derive(Clone, Copy)]
pub(crate) enum End {
    Front,
    Back,
}

impl End {
    /// Takes the item at this end.
    pub(crate) fn next<I: DoubleEndedIterator>(self, items: &mut I) -> Option<I::Item> {
        match self {
            Self::Front => items.next(),
            Self::Back => items.next_back(),
        }
    }

    /// Whether a search from this end meets `key` no later than `other`.
    pub(crate) fn meets_first(self, key: &[u8], other: &[u8]) -> bool {
        match self {
            Self::Front => key <= other,
            Self::Back => key >= other,
        }
    }
}
