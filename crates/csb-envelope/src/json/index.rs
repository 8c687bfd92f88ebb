//! Where the arrays, objects and strings of valid JSON end.

use memchr::memchr;
use smallvec::SmallVec;

/// What it takes to step over a value without reading it. An index lists them in the order in
/// which their values start.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Skip {
    /// The offset just past the value.
    pub(super) end: u32,
    /// The place in the index of the first value that starts after that.
    pub(super) next: u32,
}

impl Skip {
    pub(super) fn new(end: usize, next: usize) -> Self {
        Self {
            end: narrow(end),
            next: narrow(next),
        }
    }
}

/// Indexes the arrays and objects of `bytes`, which are valid JSON with at most about `count`.
pub(super) fn containers(bytes: &[u8], count: usize) -> Vec<Skip> {
    let mut containers = Vec::with_capacity(count);
    let (mut open, mut at) = (SmallVec::<[usize; 8]>::new(), 0);
    while let Some(byte) = bytes.get(at) {
        at += 1;
        match byte {
            b'"' => at = string_end(bytes, at),
            b'[' | b'{' => {
                open.push(containers.len());
                containers.push(Skip::default());
            }
            b']' | b'}' => {
                let closed = Skip::new(at, containers.len());
                if let Some(own) = open.pop().and_then(|index| containers.get_mut(index)) {
                    *own = closed;
                }
            }
            _ => {}
        }
    }
    containers
}

/// The offset just past the quote that closes a string whose content starts at `at`.
pub(super) fn string_end(bytes: &[u8], mut at: usize) -> usize {
    while let Some(length) = bytes.get(at..).and_then(|rest| memchr(b'"', rest)) {
        let before = bytes.get(at..at + length).unwrap_or_default();
        at += length + 1;
        let backslashes = before.iter().rev().take_while(|byte| **byte == b'\\');
        if backslashes.count().is_multiple_of(2) {
            return at;
        }
    }
    bytes.len()
}

/// Text past 4 GiB is refused before it is indexed.
pub(super) fn narrow(offset: usize) -> u32 {
    u32::try_from(offset).unwrap_or(u32::MAX)
}
