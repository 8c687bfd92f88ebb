//! The RFC 8785 (JCS) form of a [`Raw`] value, written as it is read.
//!
//! [`canonical`](super::canonical) gives the same bytes for any value, but holds copies of each
//! object while it sorts.

use std::borrow::Cow;
use std::io;

use serde::ser::Error as _;
use serde::{Serialize, Serializer};
use serde_json::Number;
use serde_json::ser::Formatter;
use sha2::{Digest as _, Sha256};

use super::{EXACT, Raw, no_canonical_form};
use crate::{Digest, Refusal};

impl<'a> Raw<'a> {
    /// The JCS form of this object without the member `left_out`, or `None` if that is longer
    /// than `limit`.
    pub fn canonical_without(self, left_out: &str, limit: usize) -> Option<Vec<u8>> {
        let mut members = self.sorted_members();
        members.retain(|(name, _)| name != left_out);
        let mut bytes = Capped(Vec::new(), limit);
        let mut serializer = serde_json::Serializer::with_formatter(&mut bytes, Numbers);
        serializer.collect_map(members).ok()?;
        Some(bytes.0)
    }

    fn sorted_members(self) -> Vec<(Cow<'a, str>, Self)> {
        let mut members = Vec::with_capacity(self.children(self.is_object()).count() / 2);
        members.extend(self.members());
        members.sort_unstable_by(|(a, _), (b, _)| a.encode_utf16().cmp(b.encode_utf16()));
        members
    }
}

/// Writes the value afresh, with each object's members in the order of JCS.
impl Serialize for Raw<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.is_object() {
            serializer.collect_map(self.sorted_members())
        } else if self.is_array() {
            serializer.collect_seq(self.items())
        } else if self.is_number() {
            let number: Number = self.source().parse().map_err(S::Error::custom)?;
            number.serialize(serializer)
        } else if let Some(text) = self.as_str() {
            serializer.serialize_str(&text)
        } else {
            self.shallow().serialize(serializer)
        }
    }
}

/// The hash of the JCS form of `value`, which must serialise its members in the order of JCS.
pub(crate) fn digest_in_order(value: &impl Serialize) -> Result<Digest, Refusal> {
    let mut hasher = Hasher(Sha256::new());
    let mut serializer = serde_json::Serializer::with_formatter(&mut hasher, Numbers);
    value
        .serialize(&mut serializer)
        .map_err(no_canonical_form)?;
    Ok(Digest::from_bytes(hasher.0.finalize().into()))
}

/// serde_json's compact form differs from JCS only in the order of members, and in numbers.
struct Numbers;

impl Numbers {
    fn write_integer<W: ?Sized + io::Write>(&mut self, out: &mut W, value: i128) -> io::Result<()> {
        if value.unsigned_abs() <= u128::from(EXACT) {
            return self.write_i128(out, value);
        }
        self.write_f64(out, value as f64)
    }
}

impl Formatter for Numbers {
    fn write_i64<W: ?Sized + io::Write>(&mut self, out: &mut W, value: i64) -> io::Result<()> {
        self.write_integer(out, value.into())
    }

    fn write_u64<W: ?Sized + io::Write>(&mut self, out: &mut W, value: u64) -> io::Result<()> {
        self.write_integer(out, value.into())
    }

    fn write_f64<W: ?Sized + io::Write>(&mut self, mut out: &mut W, value: f64) -> io::Result<()> {
        Ok(serde_json_canonicalizer::to_writer(&value, &mut out)?)
    }
}

struct Hasher(Sha256);

impl io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A buffer, and the length past which writing to it fails.
struct Capped(Vec<u8>, usize);

impl io::Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > self.1 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
