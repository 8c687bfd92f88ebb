use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;

use serde::Deserializer;
use serde::de::{self, MapAccess, Visitor};

use super::{Members, Object, Source, Strict, Value, parse_object};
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
            let mut reader = serde_json::Deserializer::from_str(str::from_utf8(bytes).ok()?);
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

/// Reads an object with few members, whose names differ and have no escape or `$`.
struct Usual;

impl Usual {
    const MAX_MEMBERS: usize = 24;
}

impl<'de> Visitor<'de> for Usual {
    type Value = Flat<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Flat<'de>, A::Error> {
        let inner = Strict {
            depth: 1,
            too_deep: &Cell::new(false),
        };
        let mut members: Vec<(Cow<'_, str>, _)> = Vec::with_capacity(16);
        while let Some(name) = access.next_key::<&str>()? {
            if members.len() == Self::MAX_MEMBERS
                || name.starts_with('$')
                || members.iter().any(|(earlier, _)| earlier == name)
            {
                return Err(de::Error::custom("unusual"));
            }
            members.push((name.into(), access.next_value_seed(inner)?));
        }
        Ok(Flat(members))
    }
}
