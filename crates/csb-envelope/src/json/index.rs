//! Where the arrays, objects and strings of valid JSON end.

use memchr::memchr;
use smallvec::SmallVec;

/// The arrays and objects of one text, in the order in which they open.
pub(super) type Containers = SmallVec<[Container; 12]>;

/// What it takes to step over an array or an object without reading it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Container {
    /// The offset just past its closing bracket.
    pub(super) end: u32,
    /// The index of the first container that opens after that.
    pub(super) next: u32,
}

impl Container {
    pub(super) fn new(end: usize, next: usize) -> Self {
        Self {
            end: narrow(end),
            next: narrow(next),
        }
    }
}

/// Indexes `bytes`, which are known to be valid JSON with `count` arrays and objects.
pub(super) fn containers(bytes: &[u8], count: usize) -> Containers {
    let mut containers = Containers::with_capacity(count);
    let (mut open, mut at) = (SmallVec::<[usize; 8]>::new(), 0);
    while let Some(byte) = bytes.get(at) {
        at += 1;
        match byte {
            b'"' => at = string_end(bytes, at),
            b'[' | b'{' => {
                open.push(containers.len());
                containers.push(Container::default());
            }
            b']' | b'}' => {
                let closed = Container::new(at, containers.len());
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
#[inline]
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
