use std::borrow::Cow;
use std::fmt;

use serde::Deserializer;
use serde::de::{self, MapAccess, Visitor};

use super::check::check;
use super::{MAX_DEPTH, Members, Object, Source, Value, parse_object};
use crate::Refusal;

/// A small object as a list of its members, for reading a token once without building a map.
///
/// It accepts exactly what [`parse_object`] does, and leaves every unusual case to it.
#[derive(Debug)]
#[doc(hidden)]
pub struct Flat<'a>(Vec<(Cow<'a, str>, Value)>);

impl<'a> Flat<'a> {
    /// Parses one JSON object.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Refusal> {
        let usual = || {
            let text = str::from_utf8(bytes).ok()?;
            if text.len() > Usual::MAX_BYTES || (may_nest(bytes) && check(text).is_err()) {
                return None;
            }
            let mut reader = serde_json::Deserializer::from_str(text);
            let flat = reader.deserialize_map(Usual).ok()?;
            reader.end().ok().map(|()| flat)
        };
        let any = || {
            let members = parse_object(bytes)?.into_iter();
            Ok(Self(
                members.map(|(name, value)| (name.into(), value)).collect(),
            ))
        };
        usual().map_or_else(any, Ok)
    }

    /// Typed access to the members.
    pub fn members(&self) -> Members<'_> {
        Members(Source::Flat(&self.0))
    }

    /// The same members as a map.
    pub fn into_object(self) -> Object {
        let members = self.0.into_iter();
        members.map(|(name, value)| (name.into(), value)).collect()
    }
}

/// False if there can be no inner object and no nesting past the limit, so that [`Usual`] checks
/// all that there is to check.
fn may_nest(bytes: &[u8]) -> bool {
    let count = |bracket| bytes.iter().filter(|byte| **byte == bracket).count();
    count(b'{') > 1 || count(b'[') >= MAX_DEPTH
}

/// Reads an object with few members, whose names differ and have no escape or `$`.
struct Usual;

impl Usual {
    /// The claims of the longest token, which are never too dense for [`parse_object`].
    const MAX_BYTES: usize = 12 << 10;
    const MAX_MEMBERS: usize = 24;
}

impl<'de> Visitor<'de> for Usual {
    type Value = Flat<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Flat<'de>, A::Error> {
        let mut members: Vec<(Cow<'_, str>, _)> = Vec::with_capacity(16);
        while let Some(name) = access.next_key::<&str>()? {
            if members.len() == Self::MAX_MEMBERS
                || name.starts_with('$')
                || members.iter().any(|(earlier, _)| earlier == name)
            {
                return Err(de::Error::custom("unusual"));
            }
            members.push((name.into(), access.next_value()?));
        }
        Ok(Flat(members))
    }
}
