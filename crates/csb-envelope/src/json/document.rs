//! JSON that is read where it lies.
//!
//! A tree of small objects takes over a hundred times the size of its text, so none is built for
//! a stranger. serde_json checks the text first. The code here only finds its way through valid
//! JSON, and hands each escape and number back to serde_json.

use std::borrow::Cow;
use std::iter;

use super::check::check;
use super::{Object, Value, invalid, mistyped, type_name};
use crate::{Code, Refusal};

/// Valid JSON, with an index of 8 bytes for each array and object.
#[derive(Debug)]
#[doc(hidden)]
pub struct Document<'a> {
    text: &'a str,
    /// In the order in which they open.
    containers: Vec<Container>,
    tree_bytes: usize,
}

/// What it takes to step over an array or an object without reading it.
#[derive(Clone, Copy, Debug, Default)]
struct Container {
    /// The offset just past its closing bracket.
    end: u32,
    /// The index of the first container that opens after that.
    next: u32,
}

impl<'a> Document<'a> {
    /// Checks that `bytes` are one JSON object, by the rules of [`parse_object`](super::parse_object).
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Refusal> {
        if u32::try_from(bytes.len()).is_err() {
            let reason = "the JSON is over the limit of 4 GiB";
            return Err(Refusal::new(Code::TooLarge, reason, "Split it up."));
        }
        let text = str::from_utf8(bytes).map_err(|error| invalid(&error))?;
        let measures = check(text)?;
        let document = Self {
            tree_bytes: measures.tree_bytes(),
            ..Self::index(text, measures.containers)
        };
        if !document.root().is_object() {
            let found = type_name(&document.root().shallow());
            return Err(Refusal::malformed(
                format!("the JSON is {found}, not an object"),
                "Send one JSON object.",
            ));
        }
        Ok(document)
    }

    /// Indexes `text`, which is known to be valid JSON with `count` arrays and objects.
    pub(super) fn index(text: &'a str, count: usize) -> Self {
        let bytes = text.as_bytes();
        let mut containers = Vec::with_capacity(count);
        let (mut open, mut at) = (Vec::new(), 0);
        while let Some(byte) = bytes.get(at) {
            at += 1;
            match byte {
                b'"' => at = string_end(text, at),
                b'[' | b'{' => {
                    open.push(containers.len());
                    containers.push(Container::default());
                }
                b']' | b'}' => {
                    let (end, next) = (narrow(at), narrow(containers.len()));
                    if let Some(closed) = open.pop().and_then(|index| containers.get_mut(index)) {
                        *closed = Container { end, next };
                    }
                }
                _ => {}
            }
        }
        Self {
            text,
            containers,
            tree_bytes: 0,
        }
    }

    /// The outermost value.
    pub fn root(&self) -> Raw<'_> {
        let start = Raw {
            document: self,
            at: 0,
            container: 0,
        };
        start.skip_separators()
    }

    /// The most memory that building all its values would take.
    pub fn tree_bytes(&self) -> usize {
        self.tree_bytes
    }
}

/// One value of a [`Document`].
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct Raw<'a> {
    document: &'a Document<'a>,
    at: u32,
    /// The index of the first container that opens at `at` or later.
    container: u32,
}

impl<'a> Raw<'a> {
    /// Whether it is an object.
    pub fn is_object(self) -> bool {
        self.first_byte() == Some(b'{')
    }

    /// Whether it is an array.
    pub fn is_array(self) -> bool {
        self.first_byte() == Some(b'[')
    }

    /// Whether it is `null`.
    pub fn is_null(self) -> bool {
        self.first_byte() == Some(b'n')
    }

    pub(super) fn is_number(self) -> bool {
        matches!(self.first_byte(), Some(b'-' | b'0'..=b'9'))
    }

    /// Its JSON text, as it was written.
    pub fn source(self) -> &'a str {
        let span = self.at as usize..self.end().at as usize;
        self.document.text.get(span).unwrap_or_default()
    }

    /// The string, if it is one.
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        let source = self.source();
        let inner = source.strip_prefix('"')?.strip_suffix('"')?;
        if inner.contains('\\') {
            return serde_json::from_str(source).ok().map(Cow::Owned);
        }
        Some(inner.into())
    }

    /// The string that it must be.
    pub fn text(self) -> Result<Cow<'a, str>, Refusal> {
        self.as_str().ok_or_else(|| self.mistyped("a string"))
    }

    /// Itself, which must be an object.
    pub fn object(self) -> Result<Self, Refusal> {
        let object = self.is_object().then_some(self);
        object.ok_or_else(|| self.mistyped("an object"))
    }

    /// Itself, which must be an array.
    pub fn array(self) -> Result<Self, Refusal> {
        let array = self.is_array().then_some(self);
        array.ok_or_else(|| self.mistyped("an array"))
    }

    /// The value, with an array or an object left empty.
    pub fn shallow(self) -> Value {
        match self.first_byte() {
            Some(b'[') => Value::Array(Vec::new()),
            Some(b'{') => Value::Object(Object::new()),
            _ => serde_json::from_str(self.source()).unwrap_or_default(),
        }
    }

    /// Builds the value, which can take 200 times the size of its text.
    pub fn to_value(self) -> Value {
        match self.first_byte() {
            Some(b'[') => self.items().map(Self::to_value).collect(),
            Some(b'{') => self.to_object().into(),
            _ => self.shallow(),
        }
    }

    /// Builds the members, if it is an object.
    pub fn to_object(self) -> Object {
        let build = |(name, value): (Cow<'_, str>, Self)| (name.into(), value.to_value());
        self.members().map(build).collect()
    }

    /// The member `name`, if it is an object that has one.
    pub fn member(self, name: &str) -> Option<Self> {
        self.members()
            .find_map(|(own, value)| (own == name).then_some(value))
    }

    /// The items, if it is an array.
    pub fn items(self) -> impl Iterator<Item = Self> + Clone {
        self.children(self.is_array())
    }

    /// The members in the order written, if it is an object.
    pub fn members(self) -> impl Iterator<Item = (Cow<'a, str>, Self)> {
        let mut children = self.children(self.is_object());
        iter::from_fn(move || Some((children.next()?.as_str()?, children.next()?)))
    }

    /// The members called `names`, found in one pass. What is not an object has none.
    pub fn pick<const N: usize>(self, names: [&'static str; N]) -> [Member<'a>; N] {
        let mut picked = names.map(|name| Member { name, value: None });
        for (name, value) in self.members() {
            if let Some(member) = picked.iter_mut().find(|member| member.name == name) {
                member.value = Some(value);
            }
        }
        picked
    }

    /// An array's items, or an object's names and values in turn.
    pub(super) fn children(self, wanted: bool) -> impl Iterator<Item = Self> + Clone {
        let mut rest = wanted.then(|| Self {
            at: self.at.saturating_add(1),
            container: self.container.saturating_add(1),
            ..self
        });
        iter::from_fn(move || {
            let child = rest.take()?.skip_separators();
            if matches!(child.first_byte()?, b']' | b'}') {
                return None;
            }
            rest = Some(child.end());
            Some(child)
        })
    }

    /// The number of arrays and objects in it, itself included.
    pub(super) fn containers(self) -> usize {
        self.end().container.saturating_sub(self.container) as usize
    }

    /// The place just past this value.
    fn end(self) -> Self {
        let Document {
            text, containers, ..
        } = self.document;
        let (at, container) = match self.first_byte() {
            Some(b'[' | b'{') => containers
                .get(self.container as usize)
                .map_or((u32::MAX, u32::MAX), |own| (own.end, own.next)),
            Some(b'"') => (
                narrow(string_end(text, self.at as usize + 1)),
                self.container,
            ),
            _ => return self.skip_until(|byte| is_separator(byte) || matches!(byte, b']' | b'}')),
        };
        Self {
            at,
            container,
            ..self
        }
    }

    fn skip_separators(self) -> Self {
        self.skip_until(|byte| !is_separator(byte))
    }

    fn skip_until(mut self, stop: impl Fn(u8) -> bool) -> Self {
        while self.first_byte().is_some_and(|byte| !stop(byte)) {
            self.at += 1;
        }
        self
    }

    fn first_byte(self) -> Option<u8> {
        self.document.text.as_bytes().get(self.at as usize).copied()
    }

    fn mistyped(self, wanted: &str) -> Refusal {
        mistyped(&self.shallow(), wanted)
    }
}

/// A member that an object may have, with refusals that name it. `null` counts as absent.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct Member<'a> {
    pub(crate) name: &'static str,
    /// As it was written, even if it is `null`.
    pub(crate) value: Option<Raw<'a>>,
}

impl<'a> Member<'a> {
    /// Its value, if it is present.
    pub fn get(self) -> Option<Raw<'a>> {
        self.value.filter(|value| !value.is_null())
    }

    /// Its value, which must pass `read` if it is present.
    pub fn optional<T>(
        self,
        read: impl FnOnce(Raw<'a>) -> Result<T, Refusal>,
    ) -> Result<Option<T>, Refusal> {
        let within = |refusal: Refusal| refusal.within(format_args!("`{}`", self.name));
        self.get().map(read).transpose().map_err(within)
    }

    /// Its own members called `names`. It has none unless it is an object.
    pub fn pick<const N: usize>(self, names: [&'static str; N]) -> [Self; N] {
        match self.value {
            Some(object) => object.pick(names),
            None => names.map(|name| Self { name, value: None }),
        }
    }

    /// Itself, which must be an object if it is present.
    pub fn object(self) -> Result<Self, Refusal> {
        self.optional(Raw::object).map(|_| self)
    }
}

fn is_separator(byte: u8) -> bool {
    matches!(byte, b',' | b':' | b' ' | b'\t' | b'\n' | b'\r')
}

/// The offset just past the quote that closes a string whose content starts at `at`.
fn string_end(text: &str, mut at: usize) -> usize {
    let next_quote = |rest: &str| {
        // Most strings are names, which end before a search by words would pay.
        let near = rest.bytes().take(16).position(|byte| byte == b'"');
        near.or_else(|| rest.find('"'))
    };
    while let Some(length) = text.get(at..).and_then(next_quote) {
        let before = text.as_bytes().get(at..at + length).unwrap_or_default();
        at += length + 1;
        let backslashes = before.iter().rev().take_while(|byte| **byte == b'\\');
        if backslashes.count().is_multiple_of(2) {
            return at;
        }
    }
    text.len()
}

/// Text past 4 GiB is refused before it is indexed.
fn narrow(offset: usize) -> u32 {
    u32::try_from(offset).unwrap_or(u32::MAX)
}
