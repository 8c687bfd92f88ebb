//! One pass that holds JSON to the strict rules, and builds nothing.

use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::{MAX_DEPTH, Value, invalid};
use crate::{Code, Quoted, Refusal};

/// What the standard library's `BTreeMap<String, Value>` allocates: nodes with room for 11 members,
/// which hold at least 5 once there are several, and which have 12 pointers if they have children.
const NODE_ROOM: usize = 11;
const NODE_LEAST: usize = 5;
const LEAF_BYTES: usize = 16 + NODE_ROOM * (size_of::<String>() + size_of::<Value>());
const BRANCH_BYTES: usize = LEAF_BYTES + (NODE_ROOM + 1) * size_of::<usize>();

/// What the pass learns of valid JSON.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Measures {
    /// The number of arrays and objects.
    pub(super) containers: usize,
    /// The bytes that a [`Value`] of it would keep, at most.
    kept: usize,
    /// The most that a growing array, or the parser's buffer for escapes, needs besides.
    growing: usize,
    unescaping: usize,
}

impl Measures {
    /// The peak memory of building a [`Value`], at most.
    pub(super) fn tree_bytes(self) -> usize {
        self.kept
            .saturating_add(self.growing)
            .saturating_add(self.unescaping)
    }

    fn keep(&mut self, bytes: usize) {
        self.kept = self.kept.saturating_add(bytes);
    }
}

/// Refuses invalid JSON, duplicate members and nesting past [`MAX_DEPTH`].
pub(super) fn check(text: &str) -> Result<Measures, Refusal> {
    let mut state = State::default();
    let mut reader = serde_json::Deserializer::from_str(text);
    let outcome = (&mut state).deserialize(&mut reader);
    match outcome.and_then(|()| reader.end()) {
        Ok(()) => Ok(state.measures),
        Err(_) if state.depth > MAX_DEPTH => Err(Refusal::new(
            Code::TooLarge,
            format!("the JSON nests deeper than {MAX_DEPTH} levels"),
            "Flatten the data, or send it as a file part.",
        )),
        Err(error) => Err(invalid(&error)),
    }
}

#[derive(Default)]
struct State {
    depth: usize,
    measures: Measures,
    /// The member names of the objects that are still open, end to end, and where each lies.
    names: Vec<u8>,
    spans: Vec<(u32, u32)>,
}

impl State {
    fn open<E: de::Error>(&mut self) -> Result<(), E> {
        self.depth += 1;
        self.measures.containers += 1;
        if self.depth > MAX_DEPTH {
            return Err(E::custom("too deep"));
        }
        Ok(())
    }

    /// Checks that the names from `first` on all differ.
    fn check_names<E: de::Error>(&mut self, first: usize) -> Result<(), E> {
        let name = |&(start, end): &(u32, u32)| {
            let name = self.names.get(start as usize..end as usize);
            name.unwrap_or_default()
        };
        let spans = self.spans.get_mut(first..).unwrap_or_default();
        spans.sort_unstable_by_key(name);
        let mut neighbours = spans.iter().zip(spans.iter().skip(1));
        match neighbours.find(|(a, b)| name(a) == name(b)) {
            Some((twice, _)) => Err(fault("duplicate", &String::from_utf8_lossy(name(twice)))),
            None => Ok(()),
        }
    }
}

fn fault<E: de::Error>(what: &str, name: &str) -> E {
    E::custom(format!("{what} member {}", Quoted::new(name)))
}

impl<'de> DeserializeSeed<'de> for &mut State {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut State {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<(), E> {
        self.measures.keep(text.len());
        Ok(())
    }

    /// A string with escapes is decoded in a buffer that doubles as it grows.
    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.measures.keep(text.len());
        self.measures.unescaping = self.measures.unescaping.max(text.len().saturating_mul(3));
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<(), A::Error> {
        self.open()?;
        let mut count = 0_usize;
        while access.next_element_seed(&mut *self)?.is_some() {
            count += 1;
        }
        if count > 0 {
            let slots = count.next_power_of_two().max(4);
            let bytes = slots.saturating_mul(size_of::<Value>());
            self.measures.keep(bytes);
            self.measures.growing = self.measures.growing.max(bytes / 2);
        }
        self.depth -= 1;
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<(), A::Error> {
        self.open()?;
        let (first, names_before) = (self.spans.len(), self.names.len());
        while access.next_key_seed(Name(self))?.is_some() {
            access.next_value_seed(&mut *self)?;
        }
        match self.spans.len() - first {
            0 => {}
            1 => self.measures.keep(LEAF_BYTES),
            count => {
                self.check_names(first)?;
                self.measures.keep(match count {
                    ..=NODE_ROOM => LEAF_BYTES,
                    _ => (count / NODE_LEAST + 1).saturating_mul(BRANCH_BYTES),
                });
            }
        }
        self.spans.truncate(first);
        self.names.truncate(names_before);
        self.depth -= 1;
        Ok(())
    }
}

/// Reads a member's name.
struct Name<'a>(&'a mut State);

impl Name<'_> {
    fn remember<E: de::Error>(&mut self, name: &str) -> Result<(), E> {
        // serde_json gives such names a meaning of its own when it reads a value.
        if name.starts_with("$serde_json::private::") {
            return Err(fault("reserved", name));
        }
        let State { names, spans, .. } = self.0;
        let start = names.len();
        names.extend_from_slice(name.as_bytes());
        let offset = |offset| u32::try_from(offset).map_err(E::custom);
        spans.push((offset(start)?, offset(names.len())?));
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Name<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl<'de> Visitor<'de> for Name<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a member's name")
    }

    fn visit_borrowed_str<E: de::Error>(mut self, name: &'de str) -> Result<(), E> {
        self.remember(name)?;
        self.0.visit_borrowed_str(name)
    }

    fn visit_str<E: de::Error>(mut self, name: &str) -> Result<(), E> {
        self.remember(name)?;
        self.0.visit_str(name)
    }
}
