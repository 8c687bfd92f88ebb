//! Strict JSON: what two parsers could read differently is refused.
//!
//! Reading requests and tables needs nothing from here. This module is for code that reads other
//! JSON of the protocol, such as a token's claims, and wants the same rules and refusals.
//!
//! | To | Use |
//! |---|---|
//! | Build a tree of values | [`parse_object`], or [`parse_trusted_object`] for the operator's own file |
//! | Read a tree's members | [`Members`], with a reader such as [`text`], [`count`] or [`list`] |
//! | Read a stranger's JSON without building it | [`Document`], then [`Raw`], with [`Member`] or [`Flat`] |
//! | Keep JSON as text | [`Lazy`] for a request's lifetime, [`Compact`] for longer |
//! | Hash or sign it | [`canonical`] |
//!
//! ```
//! use csb_envelope::json::{self, Members};
//!
//! let job = json::parse_object(br#"{"tries": 3, "steps": ["build", 7]}"#)?;
//! let members = Members::of(&job);
//! assert_eq!(members.required("tries", json::count)?, 3);
//!
//! let refusal = members.required("steps", |steps| json::list(steps, json::text)).unwrap_err();
//! assert_eq!(refusal.reason(), "`steps`: item 2: expected a string, found the number 7");
//! # Ok::<(), csb_envelope::Refusal>(())
//! ```

use std::fmt;
use std::str::FromStr;

use serde::Serialize;
use serde_json::Number;
pub use serde_json::{Map, Value};

use crate::{Code, Quoted, Refusal, Scopes, Timestamp};

mod check;
mod compact;
mod document;
mod flat;
mod index;
mod jcs;
mod lazy;
mod usual;

pub use compact::Compact;
pub use document::{Document, Member, Raw};
pub use flat::Flat;
pub(crate) use jcs::digest_in_order;
pub use lazy::Lazy;
pub(crate) use lazy::Span;

/// The deepest nesting of arrays and objects.
pub const MAX_DEPTH: usize = 64;

/// The bytes of memory that the values of any JSON may take, however short it is. Any token fits.
///
/// Code that builds several documents from one message can hold the sum of their
/// [`tree_bytes`](Document::tree_bytes) to this.
pub const TREE_ALLOWANCE: usize = 2 << 20;

/// The memory that [`parse_object`] may take besides, for each byte that it reads.
const TREE_BYTES_PER_BYTE: usize = 8;

/// The values of JSON no longer than this, such as a token's claims, always fit in the allowance.
const NEVER_TOO_DENSE: usize = 12 << 10;

/// The largest integer that a double can tell from its neighbours.
const EXACT: u64 = 1 << 53;

/// A JSON object.
pub type Object = Map<String, Value>;

/// Parses one JSON object, refusing duplicate members and nesting past [`MAX_DEPTH`].
///
/// Small values take far more memory than their text. JSON whose values would take more than
/// 8 times its size plus 2 MiB is refused as `too_large`, before any is built.
pub fn parse_object(bytes: &[u8]) -> Result<Object, Refusal> {
    Document::parse(bytes)?.check_density()?;
    build(bytes)
}

/// Like [`parse_object`], with no limit on memory. Never pass it what a stranger sent.
pub fn parse_trusted_object(bytes: &[u8]) -> Result<Object, Refusal> {
    Document::parse(bytes)?;
    build(bytes)
}

fn build(checked: &[u8]) -> Result<Object, Refusal> {
    serde_json::from_slice(checked).map_err(|error| invalid(&error))
}

fn invalid(fault: &dyn fmt::Display) -> Refusal {
    Refusal::malformed(
        format!("invalid JSON: {fault}"),
        "Send one JSON object in UTF-8, with each member named once.",
    )
}

impl Document<'_> {
    /// Refuses JSON whose values [`parse_object`] would not build.
    pub fn check_density(&self) -> Result<(), Refusal> {
        let length = self.root().source().len();
        if length <= NEVER_TOO_DENSE
            || self.tree_bytes().saturating_sub(TREE_ALLOWANCE) / TREE_BYTES_PER_BYTE <= length
        {
            return Ok(());
        }
        Err(Refusal::new(
            Code::TooLarge,
            format!(
                "the JSON has so many small values that it is over the memory limit of \
                 {TREE_BYTES_PER_BYTE} times its size plus {TREE_ALLOWANCE} bytes"
            ),
            "Use fewer arrays and objects, or split it up.",
        ))
    }
}

/// The RFC 8785 (JCS) form of `value`.
pub fn canonical(value: &impl Serialize) -> Result<Vec<u8>, Refusal> {
    serde_json_canonicalizer::to_vec(value).map_err(no_canonical_form)
}

fn no_canonical_form(error: serde_json::Error) -> Refusal {
    Refusal::malformed(
        format!("the value has no canonical JSON form: {error}"),
        "Use only finite numbers and string keys.",
    )
}

/// Refuses an integer that a double cannot tell from its neighbours, and so neither can a hash.
pub(crate) fn check_integers(value: &Value) -> Result<(), Refusal> {
    match value {
        Value::Number(number) if is_inexact(number) => Err(inexact_integer()),
        Value::Array(items) => items.iter().try_for_each(check_integers),
        Value::Object(members) => members.values().try_for_each(check_integers),
        _ => Ok(()),
    }
}

/// Like [`check_integers`]. It also refuses 22 or more digits, which parsing rounds to a float.
pub(crate) fn check_raw_integers(value: Raw<'_>) -> Result<(), Refusal> {
    if !value.is_number() {
        let mut children = value.children(value.is_array() || value.is_object());
        return children.try_for_each(check_raw_integers);
    }
    let written = value.source().trim_start_matches('-');
    let is_integer = written.bytes().all(|byte| byte.is_ascii_digit());
    let is_inexact = if is_integer {
        !written.parse().is_ok_and(|integer: u64| integer <= EXACT)
    } else {
        written.parse().is_ok_and(|number| is_inexact(&number))
    };
    if is_inexact {
        return Err(inexact_integer());
    }
    Ok(())
}

/// A2A SDKs respell numbers, so `1e20` counts as an integer. From `1e21` up, JCS and every SDK
/// write an exponent, and the number is an ordinary float.
fn is_inexact(number: &Number) -> bool {
    match number.as_i128() {
        Some(integer) => integer.unsigned_abs() > u128::from(EXACT),
        None => number
            .as_f64()
            .is_some_and(|float| float.abs() > EXACT as f64 && float.abs() < 1e21),
    }
}

fn inexact_integer() -> Refusal {
    Refusal::malformed(
        "an integer is beyond ±2^53, where JSON readers round it",
        "Send the number as a string.",
    )
}

/// Typed access to an object's members, with refusals that name the member at fault.
///
/// A member that is `null` counts as absent.
#[derive(Clone, Copy, Debug)]
pub struct Members<'a>(&'a Object);

impl<'a> Members<'a> {
    /// Reads from `object`.
    pub fn of(object: &'a Object) -> Self {
        Self(object)
    }

    /// The member `name` as it was written, even if it is `null`.
    pub fn find(self, name: &str) -> Option<&'a Value> {
        self.0.get(name)
    }

    /// The member `name`, which must be present and pass `read`.
    pub fn required<T>(
        self,
        name: &str,
        read: impl FnOnce(&'a Value) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        self.optional(name, read)?.ok_or_else(|| missing(name))
    }

    /// The member `name`, which must pass `read` if it is present.
    pub fn optional<T>(
        self,
        name: &str,
        read: impl FnOnce(&'a Value) -> Result<T, Refusal>,
    ) -> Result<Option<T>, Refusal> {
        self.find(name)
            .filter(|value| !value.is_null())
            .map(|value| read(value).map_err(|refusal| refusal.within(format_args!("`{name}`"))))
            .transpose()
    }
}

/// Reads a string.
pub fn text(value: &Value) -> Result<&str, Refusal> {
    value.as_str().ok_or_else(|| mistyped(value, "a string"))
}

/// Reads a string that is not empty.
pub fn name(value: &Value) -> Result<&str, Refusal> {
    match text(value)? {
        "" => Err(empty()),
        name => Ok(name),
    }
}

/// Reads a string and parses it.
pub fn parsed<T: FromStr<Err = Refusal>>(value: &Value) -> Result<T, Refusal> {
    text(value)?.parse()
}

/// Reads `true` or `false`.
pub fn flag(value: &Value) -> Result<bool, Refusal> {
    value
        .as_bool()
        .ok_or_else(|| mistyped(value, "true or false"))
}

/// Reads a whole number from 0 to 2^53, whether it is written `1` or `1.0`.
#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "range checked"
)]
pub fn count(value: &Value) -> Result<u64, Refusal> {
    value
        .as_f64()
        .filter(|number| number.fract() == 0.0 && (0.0..=9_007_199_254_740_992.0).contains(number))
        .map(|number| number as u64)
        .ok_or_else(|| mistyped(value, "a whole number from 0 up"))
}

/// Reads a time in milliseconds since 1970.
pub fn millis(value: &Value) -> Result<Timestamp, Refusal> {
    serde::Deserialize::deserialize(value).map_err(|_| mistyped(value, "milliseconds since 1970"))
}

/// Reads a time in seconds since 1970, as JWT claims have it.
pub fn seconds(value: &Value) -> Result<Timestamp, Refusal> {
    value
        .as_f64()
        .and_then(Timestamp::from_secs_f64)
        .ok_or_else(|| mistyped(value, "seconds since 1970"))
}

/// Reads an object.
pub fn object(value: &Value) -> Result<&Object, Refusal> {
    value
        .as_object()
        .ok_or_else(|| mistyped(value, "an object"))
}

/// Reads an array.
pub fn array(value: &Value) -> Result<&[Value], Refusal> {
    value
        .as_array()
        .map(Vec::as_slice)
        .ok_or_else(|| mistyped(value, "an array"))
}

/// Reads an array whose items must each pass `read`. A refusal counts items from 1.
pub fn list<'a, T>(
    value: &'a Value,
    read: impl Fn(&'a Value) -> Result<T, Refusal>,
) -> Result<Vec<T>, Refusal> {
    read_items(array(value)?.iter(), read)
}

fn read_items<I, T>(
    items: impl Iterator<Item = I>,
    read: impl Fn(I) -> Result<T, Refusal>,
) -> Result<Vec<T>, Refusal> {
    let read_at = |(item, position): (_, usize)| {
        read(item).map_err(|refusal| refusal.within(format_args!("item {position}")))
    };
    items.zip(1..).map(read_at).collect()
}

/// Reads an array of scopes.
pub fn scopes(value: &Value) -> Result<Scopes, Refusal> {
    Scopes::new(list(value, text)?)
}

#[cold]
fn missing(name: &str) -> Refusal {
    Refusal::malformed(format!("`{name}` is missing"), format!("Add `{name}`."))
}

pub(crate) fn empty() -> Refusal {
    Refusal::malformed("it is empty", "Give it a value.")
}

fn mistyped(found: &Value, wanted: &str) -> Refusal {
    Refusal::malformed(
        format!("expected {wanted}, found {}", type_name(found)),
        format!("Change it to {wanted}."),
    )
}

fn type_name(value: &Value) -> String {
    match value {
        Value::Null => "null".into(),
        Value::Bool(flag) => flag.to_string(),
        Value::Number(number) => format!("the number {number}"),
        Value::String(text) => format!("the string {}", Quoted::new(text)),
        Value::Array(_) => "an array".into(),
        Value::Object(_) => "an object".into(),
    }
}
