//! One quick pass that checks and indexes the JSON that programs usually send.
//!
//! It accepts only what [`check`](super::check) would, and refuses nothing: whatever it does not
//! accept goes on to `check`, which decides and words the refusal.

use memchr::memchr2;
use smallvec::SmallVec;

use super::MAX_DEPTH;
use super::index::Skip;

/// Each name is compared with all before it in its object.
const MAX_MEMBERS: usize = 32;

/// The index grows by doubling, which must not take a multiple of a long text.
const MAX_VALUES: usize = 1024;

/// No number this short is too large for a double.
const MAX_DIGITS: usize = 32;

/// An index of every value and name of `text`, if it is valid JSON on one line and has no
/// exponent, no escaped surrogate, and no name with an escape or a leading `$`.
pub(super) fn scan(text: &str) -> Option<Vec<Skip>> {
    let line = text.trim_end_matches(['\r', '\n']).as_bytes();
    // With no early exit, this compiles to vector instructions.
    if line.iter().fold(u8::MAX, |least, byte| least.min(*byte)) < b' ' {
        return None;
    }
    let mut scanner = Scanner {
        length: line.len(),
        index: Vec::with_capacity(64),
        names: SmallVec::new(),
    };
    let rest = scanner.value(line, 0)?;
    rest.is_empty().then_some(scanner.index)
}

/// Each method steps over one thing at the start of `rest`, and returns what follows it.
struct Scanner<'a> {
    length: usize,
    index: Vec<Skip>,
    /// The member names of the objects that are still open.
    names: SmallVec<[&'a [u8]; MAX_MEMBERS]>,
}

impl<'a> Scanner<'a> {
    /// A value inside `depth` arrays and objects, with the spaces around it.
    fn value(&mut self, rest: &'a [u8], depth: usize) -> Option<&'a [u8]> {
        let place = self.index.len();
        if place >= MAX_VALUES {
            return None;
        }
        self.index.push(Skip::default());
        let rest = match spaces(rest) {
            [b'"', rest @ ..] => string(rest)?,
            [b'[', rest @ ..] => self.container(rest, b']', depth + 1)?,
            [b'{', rest @ ..] => self.container(rest, b'}', depth + 1)?,
            [b't', b'r', b'u', b'e', rest @ ..]
            | [b'f', b'a', b'l', b's', b'e', rest @ ..]
            | [b'n', b'u', b'l', b'l', rest @ ..] => rest,
            [b'-', rest @ ..] | rest => number(rest)?,
        };
        *self.index.get_mut(place)? = Skip::new(self.length - rest.len(), self.index.len());
        Some(spaces(rest))
    }

    /// The content of an array or an object, and its closing `bracket`.
    fn container(&mut self, rest: &'a [u8], bracket: u8, depth: usize) -> Option<&'a [u8]> {
        if depth > MAX_DEPTH {
            return None;
        }
        let first_name = self.names.len();
        let mut rest = spaces(rest);
        if rest.first() != Some(&bracket) {
            loop {
                if bracket == b'}' {
                    rest = self.name(rest, first_name)?;
                }
                rest = self.value(rest, depth)?;
                let [b',', more @ ..] = rest else { break };
                rest = more;
            }
        }
        self.names.truncate(first_name);
        rest.strip_prefix(&[bracket])
    }

    /// A member's name, which must differ from the names from `first` on, and its colon.
    fn name(&mut self, rest: &'a [u8], first: usize) -> Option<&'a [u8]> {
        let rest = spaces(rest).strip_prefix(b"\"")?;
        let (name, rest) = rest.split_at_checked(memchr2(b'"', b'\\', rest)?)?;
        let earlier = self.names.get(first..)?;
        let is_same = |other: &&[u8]| other.first() == name.first() && *other == name;
        if earlier.len() == MAX_MEMBERS || name.starts_with(b"$") || earlier.iter().any(is_same) {
            return None;
        }
        self.names.push(name);
        let rest = rest.strip_prefix(b"\"")?;
        (self.index).push(Skip::new(self.length - rest.len(), self.index.len() + 1));
        spaces(rest).strip_prefix(b":")
    }
}

fn spaces(mut rest: &[u8]) -> &[u8] {
    while let [b' ', more @ ..] = rest {
        rest = more;
    }
    rest
}

/// The content of a string, and its closing quote.
fn string(mut rest: &[u8]) -> Option<&[u8]> {
    loop {
        rest = match rest.get(memchr2(b'"', b'\\', rest)?..)? {
            [b'"', rest @ ..] => return Some(rest),
            [_, b'u', b'd' | b'D', ..] => return None,
            [_, b'u', rest @ ..] => {
                let (digits, rest) = rest.split_at_checked(4)?;
                digits.iter().all(u8::is_ascii_hexdigit).then_some(rest)?
            }
            [_, escaped, rest @ ..] if br#""\/bfnrt"#.contains(escaped) => rest,
            _ => return None,
        };
    }
}

/// A number with no sign.
fn number(rest: &[u8]) -> Option<&[u8]> {
    let rest = rest.strip_prefix(b"0").or_else(|| digits(rest))?;
    rest.strip_prefix(b".").map_or(Some(rest), digits)
}

fn digits(rest: &[u8]) -> Option<&[u8]> {
    let count = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    rest.get(count..)
        .filter(|_| (1..=MAX_DIGITS).contains(&count))
}
