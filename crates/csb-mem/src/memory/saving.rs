//! A memory as bytes: a line that names the format, then everything else under AES-256-GCM.
//!
//! Inside is a run of pieces, each after its length in 8 big-endian bytes: the node's DID, and then
//! each record's leaf and payload. An erased payload is empty.

use csb_envelope::Did;
use zeroize::Zeroizing;

use super::Memory;
use crate::{DataKey, Error, Leaf, Record};

const HEADER: &[u8] = b"csb memory 1\n";

impl Memory {
    /// The node's DID and every record, encrypted under `key`. Keep the key apart from them.
    ///
    /// The names, language and policy are settings, and are not saved.
    pub fn save(&self, key: &DataKey) -> Result<Vec<u8>, Error> {
        let mut body = Zeroizing::new(Vec::new());
        put(&mut body, self.node.as_str().as_bytes());
        for record in self.records() {
            put(&mut body, &record.leaf().to_bytes());
            put(&mut body, record.payload().unwrap_or_default());
        }
        Ok([HEADER, &key.seal(HEADER, &body)?].concat())
    }

    /// Reads and [verifies](Self::verify) what [`save`](Self::save) gave.
    ///
    /// Another key, or any change to the bytes, is [`Error::Unsealable`]. An older save still loads,
    /// and only a [`head`](Self::head) that was kept somewhere else shows that it is older.
    pub fn load(saved: &[u8], key: &DataKey) -> Result<Self, Error> {
        let unreadable = || {
            Error::invalid(
                "this is not a memory that this release saved; give the bytes of `Memory::save` unchanged, or upgrade csb-mem",
            )
        };
        let sealed = saved.strip_prefix(HEADER).ok_or_else(unreadable)?;
        let body = Zeroizing::new(key.open(HEADER, sealed)?);
        let mut rest = body.as_slice();
        let node = take(&mut rest).and_then(|did| str::from_utf8(did).ok()?.parse::<Did>().ok());
        let mut memory = Self::new(&node.ok_or_else(unreadable)?);
        while !rest.is_empty() {
            let leaf = take(&mut rest).and_then(Leaf::from_bytes);
            let (leaf, payload) = leaf.zip(take(&mut rest)).ok_or_else(unreadable)?;
            let record = Record::from_parts(leaf, (!payload.is_empty()).then(|| payload.into()))?;
            let event = record.event()?;
            memory.keep(record, event.as_ref());
        }
        memory.verify()?;
        Ok(memory)
    }
}

fn put(body: &mut Vec<u8>, piece: &[u8]) {
    body.extend((piece.len() as u64).to_be_bytes());
    body.extend(piece);
}

fn take<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u64::from_be_bytes(rest.split_off(..8)?.try_into().ok()?);
    rest.split_off(..usize::try_from(length).ok()?)
}
