use std::cmp::Reverse;
use std::fmt::Debug;

use csb_envelope::{DelegationRef, Did, Digest, Domain, InstructionId, Timestamp};

/// What a table finds its rows by.
///
/// The bytes of two keys must sort as the keys do, and none may begin with another's. They are a
/// stored format.
pub trait Key: Clone + Debug + Ord {
    /// Appends the key to `bytes`.
    fn write(&self, bytes: &mut Vec<u8>);

    /// Takes a key from the front of `bytes`.
    fn read(bytes: &mut &[u8]) -> Option<Self>;
}

impl<const N: usize> Key for [u8; N] {
    fn write(&self, bytes: &mut Vec<u8>) {
        bytes.extend_from_slice(self);
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        let (key, rest) = bytes.split_first_chunk()?;
        *bytes = rest;
        Some(*key)
    }
}

/// Implements [`Key`] for a type by way of another that sorts alike.
macro_rules! key_as {
    ($type:ty, $other:ty, $to:expr, $from:expr) => {
        impl Key for $type {
            fn write(&self, bytes: &mut Vec<u8>) {
                let to: fn(&Self) -> $other = $to;
                to(self).write(bytes);
            }

            fn read(bytes: &mut &[u8]) -> Option<Self> {
                <$other>::read(bytes).map($from)
            }
        }
    };
}

key_as!(u8, [u8; 1], |n| n.to_be_bytes(), u8::from_be_bytes);
key_as!(u32, [u8; 4], |n| n.to_be_bytes(), u32::from_be_bytes);
key_as!(u64, [u8; 8], |n| n.to_be_bytes(), u64::from_be_bytes);
key_as!(u128, [u8; 16], |n| n.to_be_bytes(), u128::from_be_bytes);
key_as!(Reverse<u64>, u64, |n| !n.0, |n| Reverse(!n));
key_as!(Timestamp, u64, |at| at.as_millis(), Timestamp::from_millis);
key_as!(Digest, [u8; 32], |it| *it.as_bytes(), Digest::from_bytes);
key_as!(
    InstructionId,
    [u8; 16],
    |id| id.to_bytes(),
    InstructionId::from_bytes
);

/// UTF-8 has no byte 0xFF, so adding one to each byte frees zero to mark the end.
fn write_text(text: &str, bytes: &mut Vec<u8>) {
    bytes.extend(text.bytes().map(|byte| byte.wrapping_add(1)).chain([0]));
}

fn read_text(bytes: &mut &[u8]) -> Option<String> {
    let text = bytes.split_off(..bytes.iter().position(|byte| *byte == 0)?)?;
    bytes.split_off_first()?;
    String::from_utf8(text.iter().map(|byte| byte.wrapping_sub(1)).collect()).ok()
}

macro_rules! key_as_text {
    ($($type:ty),*) => {$(
        impl Key for $type {
            fn write(&self, bytes: &mut Vec<u8>) {
                write_text(self.as_str(), bytes);
            }

            fn read(bytes: &mut &[u8]) -> Option<Self> {
                read_text(bytes)?.parse().ok()
            }
        }
    )*};
}

key_as_text!(String, Did, Domain);

impl Key for DelegationRef {
    fn write(&self, bytes: &mut Vec<u8>) {
        self.issuer().write(bytes);
        write_text(self.id(), bytes);
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self::new(Did::read(bytes)?, &read_text(bytes)?))
    }
}

impl<K: Key> Key for Option<K> {
    fn write(&self, bytes: &mut Vec<u8>) {
        bytes.push(self.is_some().into());
        self.iter().for_each(|key| key.write(bytes));
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        match u8::read(bytes)? {
            0 => Some(None),
            _ => K::read(bytes).map(Some),
        }
    }
}

impl Key for () {
    fn write(&self, _: &mut Vec<u8>) {}

    fn read(_: &mut &[u8]) -> Option<Self> {
        Some(())
    }
}

macro_rules! key_as_tuple {
    ($($member:ident $index:tt),*) => {
        impl<$($member: Key),*> Key for ($($member,)*) {
            fn write(&self, bytes: &mut Vec<u8>) {
                $(self.$index.write(bytes);)*
            }

            fn read(bytes: &mut &[u8]) -> Option<Self> {
                Some(($($member::read(bytes)?,)*))
            }
        }
    };
}

key_as_tuple!(A 0, B 1);
key_as_tuple!(A 0, B 1, C 2);
key_as_tuple!(A 0, B 1, C 2, D 3);
