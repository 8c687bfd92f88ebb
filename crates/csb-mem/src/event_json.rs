//! An event's JSON as a record holds it: the bytes that its `Serialize` gives, written faster.
//!
//! serde_json looks at each byte of a string for an escape, and most of an event is tokens and
//! DIDs, which have none.

use csb_envelope::DelegationRef;
use serde::Serialize;
use serde_json::Result;

use crate::Event;

/// Appends the JSON of `event` to `out`.
pub(crate) fn write(out: &mut Vec<u8>, event: &Event) -> Result<()> {
    let Event {
        kind,
        actor,
        delegations,
        chain,
        scope,
        level,
        instruction_id,
        instruction,
        cross_domain,
        tokens,
        detail,
    } = event;
    out.extend_from_slice(br#"{"kind":"#);
    text(out, kind.as_str())?;
    if let Some(actor) = actor {
        text(member(out, "actor"), actor)?;
    }
    list(out, "delegations", delegations, delegation)?;
    list(out, "chain", chain, text)?;
    optional(out, "scope", scope.as_ref())?;
    optional(out, "level", level.as_ref())?;
    optional(out, "instruction_id", instruction_id.as_ref())?;
    optional(out, "instruction", instruction.as_ref())?;
    optional(out, "cross_domain", cross_domain.then_some(true))?;
    list(out, "tokens", tokens, text)?;
    optional(out, "detail", (!detail.is_empty()).then_some(detail))?;
    out.push(b'}');
    Ok(())
}

/// Starts a member that follows another.
#[inline]
fn member<'a>(out: &'a mut Vec<u8>, name: &str) -> &'a mut Vec<u8> {
    out.extend_from_slice(b",\"");
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b"\":");
    out
}

fn optional(out: &mut Vec<u8>, name: &str, value: Option<impl Serialize>) -> Result<()> {
    value.map_or(Ok(()), |value| {
        serde_json::to_writer(member(out, name), &value)
    })
}

/// Writes nothing for no items.
fn list<'a, T>(
    out: &mut Vec<u8>,
    name: &str,
    items: &'a [T],
    write: impl Fn(&mut Vec<u8>, &'a T) -> Result<()>,
) -> Result<()> {
    let Some((first, rest)) = items.split_first() else {
        return Ok(());
    };
    member(out, name).push(b'[');
    write(out, first)?;
    for item in rest {
        out.push(b',');
        write(out, item)?;
    }
    out.push(b']');
    Ok(())
}

fn delegation(out: &mut Vec<u8>, delegation: &DelegationRef) -> Result<()> {
    out.extend_from_slice(br#"{"issuer":"#);
    text(out, delegation.issuer())?;
    text(member(out, "id"), delegation.id())?;
    out.push(b'}');
    Ok(())
}

fn text(out: &mut Vec<u8>, text: &(impl AsRef<str> + ?Sized)) -> Result<()> {
    let text = text.as_ref();
    let is_escaped = |byte: u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
    // With no early exit, this compiles to vector instructions.
    if text.bytes().fold(false, |any, byte| any | is_escaped(byte)) {
        return serde_json::to_writer(out, text);
    }
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
    Ok(())
}
