//! Strict JSON: what two parsers could read differently is refused.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;
use std::str::FromStr;

use serde::Serialize;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::map::Entry;
pub use serde_json::{Map, Value};

use crate::{Code, Quoted, Refusal, Scopes, Timestamp};

mod flat;

#[doc(hidden)]
pub use flat::Flat;

/// The deepest nesting of arrays and objects.
pub const MAX_DEPTH: usize = 64;

/// A JSON object.
pub type Object = Map<String, Value>;

/// Parses one JSON object, refusing duplicate members and nesting past [`MAX_DEPTH`].
pub fn parse_object(bytes: &[u8]) -> Result<Object, Refusal> {
    let invalid = |fault: &dyn fmt::Display| {
        Refusal::malformed(
            format!("invalid JSON: {fault}"),
            "Send one JSON object in UTF-8, with each member named once.",
        )
    };
    let too_deep = Cell::new(false);
    let text = str::from_utf8(bytes).map_err(|error| invalid(&error))?;
    let mut reader = serde_json::Deserializer::from_str(text);
    let seed = Strict {
        depth: 0,
        too_deep: &too_deep,
    };
    match seed
        .deserialize(&mut reader)
        .and_then(|value| reader.end().map(|()| value))
    {
        Ok(Value::Object(object)) => Ok(object),
        Ok(other) => Err(Refusal::malformed(
            format!("the JSON is {}, not an object", type_name(&other)),
            "Send one JSON object.",
        )),
        Err(_) if too_deep.get() => Err(Refusal::new(
            Code::TooLarge,
            format!("the JSON nests deeper than {MAX_DEPTH} levels"),
            "Flatten the data, or send it as a file part.",
        )),
        Err(error) => Err(invalid(&error)),
    }
}

/// The RFC 8785 (JCS) form of `value`.
pub fn canonical(value: &impl Serialize) -> Result<Vec<u8>, Refusal> {
    serde_json_canonicalizer::to_vec(value).map_err(|error| {
        Refusal::malformed(
            format!("the value has no canonical JSON form: {error}"),
            "Use only finite numbers and string keys.",
        )
    })
}

/// Refuses an integer that a double cannot tell from its neighbours, and so neither can a hash.
///
/// A2A SDKs respell numbers, so `1e20` counts as an integer. From `1e21` up, JCS and every SDK
/// write an exponent, and the number is an ordinary float.
pub(crate) fn check_integers(value: &Value) -> Result<(), Refusal> {
    const EXACT: u64 = 1 << 53;
    let inexact = any_number(value, &|number| match number.as_i128() {
        Some(integer) => integer.unsigned_abs() > u128::from(EXACT),
        None => number
            .as_f64()
            .is_some_and(|float| float.abs() > EXACT as f64 && float.abs() < 1e21),
    });
    if inexact {
        Err(inexact_integer())
    } else {
        Ok(())
    }
}

/// Refuses 22 or more digits written as an integer, which parsing has already rounded to a float.
pub(crate) fn check_long_integers(value: &Value, source: &[u8]) -> Result<(), Refusal> {
    if !any_number(value, &|number| {
        number.as_f64().is_some_and(|float| float.abs() >= 1e21)
    }) {
        return Ok(());
    }
    let (mut in_string, mut escaped) = (false, false);
    let mut outside_strings = source.split(|&byte| {
        let was_in_string = in_string;
        in_string ^= byte == b'"' && !escaped;
        escaped = in_string && byte == b'\\' && !escaped;
        was_in_string || !matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E')
    });
    if outside_strings.any(|run| run.len() > 21 && run.iter().all(u8::is_ascii_digit)) {
        return Err(inexact_integer());
    }
    Ok(())
}

fn inexact_integer() -> Refusal {
    Refusal::malformed(
        "an integer is beyond ±2^53, where JSON readers round it",
        "Send the number as a string.",
    )
}

fn any_number(value: &Value, test: &dyn Fn(&serde_json::Number) -> bool) -> bool {
    match value {
        Value::Number(number) => test(number),
        Value::Array(items) => items.iter().any(|item| any_number(item, test)),
        Value::Object(members) => members.values().any(|member| any_number(member, test)),
        _ => false,
    }
}

/// Typed access to an object's members, with refusals that name the member at fault.
///
/// A member that is `null` counts as absent.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct Members<'a>(Source<'a>);

#[derive(Clone, Copy, Debug)]
enum Source<'a> {
    Map(&'a Object),
    Flat(&'a [(Cow<'a, str>, Value)]),
}

impl<'a> Members<'a> {
    /// Reads from `object`.
    pub fn of(object: &'a Object) -> Self {
        Self(Source::Map(object))
    }

    /// The member `name` as it was written, even if it is `null`.
    pub fn find(self, name: &str) -> Option<&'a Value> {
        match self.0 {
            Source::Map(object) => object.get(name),
            Source::Flat(members) => members
                .iter()
                .find_map(|(own, value)| (own == name).then_some(value)),
        }
    }

    /// The member `name`, which must be present and pass `read`.
    pub fn required<T>(
        self,
        name: &str,
        read: impl FnOnce(&'a Value) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        self.optional(name, read)?.ok_or_else(|| {
            Refusal::malformed(format!("`{name}` is missing"), format!("Add `{name}`."))
        })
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
#[doc(hidden)]
pub fn text(value: &Value) -> Result<&str, Refusal> {
    value.as_str().ok_or_else(|| mistyped(value, "a string"))
}

/// Reads a string that is not empty.
#[doc(hidden)]
pub fn name(value: &Value) -> Result<&str, Refusal> {
    match text(value)? {
        "" => Err(Refusal::malformed("it is empty", "Give it a value.")),
        name => Ok(name),
    }
}

/// Reads a string and parses it.
#[doc(hidden)]
pub fn parsed<T: FromStr<Err = Refusal>>(value: &Value) -> Result<T, Refusal> {
    text(value)?.parse()
}

/// Reads `true` or `false`.
#[doc(hidden)]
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
#[doc(hidden)]
pub fn count(value: &Value) -> Result<u64, Refusal> {
    value
        .as_f64()
        .filter(|number| number.fract() == 0.0 && (0.0..=9_007_199_254_740_992.0).contains(number))
        .map(|number| number as u64)
        .ok_or_else(|| mistyped(value, "a whole number from 0 up"))
}

/// Reads a time in milliseconds since 1970.
#[doc(hidden)]
pub fn millis(value: &Value) -> Result<Timestamp, Refusal> {
    serde::Deserialize::deserialize(value).map_err(|_| mistyped(value, "milliseconds since 1970"))
}

/// Reads a time in seconds since 1970, as JWT claims have it.
#[doc(hidden)]
pub fn seconds(value: &Value) -> Result<Timestamp, Refusal> {
    value
        .as_f64()
        .and_then(Timestamp::from_secs_f64)
        .ok_or_else(|| mistyped(value, "seconds since 1970"))
}

/// Reads an object.
#[doc(hidden)]
pub fn object(value: &Value) -> Result<&Object, Refusal> {
    value
        .as_object()
        .ok_or_else(|| mistyped(value, "an object"))
}

/// Reads an array.
#[doc(hidden)]
pub fn array(value: &Value) -> Result<&[Value], Refusal> {
    value
        .as_array()
        .map(Vec::as_slice)
        .ok_or_else(|| mistyped(value, "an array"))
}

/// Reads an array whose items must each pass `read`. A refusal counts items from 1.
#[doc(hidden)]
pub fn list<'a, T>(
    value: &'a Value,
    read: impl Fn(&'a Value) -> Result<T, Refusal>,
) -> Result<Vec<T>, Refusal> {
    let read_at = |(item, position): (_, usize)| {
        read(item).map_err(|refusal| refusal.within(format_args!("item {position}")))
    };
    array(value)?.iter().zip(1..).map(read_at).collect()
}

/// Reads an array of scopes.
#[doc(hidden)]
pub fn scopes(value: &Value) -> Result<Scopes, Refusal> {
    Scopes::new(list(value, text)?)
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

#[derive(Clone, Copy)]
struct Strict<'a> {
    depth: usize,
    too_deep: &'a Cell<bool>,
}

impl Strict<'_> {
    fn descend<E: de::Error>(self) -> Result<Self, E> {
        if self.depth == MAX_DEPTH {
            self.too_deep.set(true);
            return Err(E::custom("too deep"));
        }
        Ok(Self {
            depth: self.depth + 1,
            ..self
        })
    }
}

impl<'de> DeserializeSeed<'de> for Strict<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Strict<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let inner = self.descend()?;
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(inner)? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let inner = self.descend()?;
        let mut members = Map::new();
        while let Some(name) = access.next_key::<String>()? {
            let fault = |what, name| de::Error::custom(format!("{what} member {name}"));
            // serde_json gives such names a meaning of its own when it reads a stored value back.
            if name.starts_with("$serde_json::private::") {
                return Err(fault("reserved", Quoted::new(&name).to_string()));
            }
            match members.entry(name) {
                Entry::Vacant(entry) => entry.insert(access.next_value_seed(inner)?),
                Entry::Occupied(entry) => {
                    return Err(fault("duplicate", Quoted::new(entry.key()).to_string()));
                }
            };
        }
        Ok(Value::Object(members))
    }
}
