//! JSON that is read where it lies.
//!
//! A tree of small objects takes over a hundred times the size of its text, so none is built for
//! a stranger. The text is checked first. The code here only finds its way through valid
//! JSON, and hands escapes and fractions to serde_json.

use std::borrow::Cow;
use std::iter;

use memchr::memchr;

use super::check::check;
use super::index::{self, Skip, narrow, string_end};
use super::{Object, Value, invalid, missing, mistyped, type_name, usual};
use crate::{Code, Refusal};

/// Valid JSON that is read where it lies, with an index of 8 bytes for each array and object.
///
/// Use it for what a stranger sent: a tree of small values can take 200 times the size of its text.
///
/// ```
/// use csb_envelope::json::{Document, Raw};
///
/// let document = Document::parse(br#"{"method": "ping", "params": [[], [], []]}"#)?;
/// let [method, id] = document.root().pick(["method", "id"]);
/// assert_eq!(method.required(Raw::text)?, "ping");
/// assert_eq!(id.optional(Raw::count)?, None);
/// # Ok::<(), csb_envelope::Refusal>(())
/// ```
#[derive(Debug)]
pub struct Document<'a> {
    text: &'a str,
    index: Vec<Skip>,
    /// Whether the index has names and all other values too, as it does for short, usual JSON.
    is_all_indexed: bool,
    has_escapes: bool,
    /// `None` unless the check has measured it.
    tree_bytes: Option<usize>,
}

impl<'a> Document<'a> {
    /// Checks that `bytes` are one JSON object, by the rules of [`parse_object`](super::parse_object).
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Refusal> {
        if u32::try_from(bytes.len()).is_err() {
            let reason = "the JSON is over the limit of 4 GiB";
            return Err(Refusal::new(Code::TooLarge, reason, "Split it up."));
        }
        let text = str::from_utf8(bytes).map_err(|error| invalid(&error))?;
        let document = match usual::scan(text) {
            Some(index) => Self {
                is_all_indexed: true,
                ..Self::new(text, index)
            },
            None => {
                let measures = check(text).map_err(|fault| pasted_extra(text).unwrap_or(fault))?;
                Self {
                    tree_bytes: Some(measures.tree_bytes()),
                    ..Self::index(text, measures.containers)
                }
            }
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
        Self::new(text, index::containers(text.as_bytes(), count))
    }

    fn new(text: &'a str, index: Vec<Skip>) -> Self {
        Self {
            text,
            index,
            is_all_indexed: false,
            has_escapes: memchr(b'\\', text.as_bytes()).is_some(),
            tree_bytes: None,
        }
    }

    /// The outermost value.
    pub fn root(&self) -> Raw<'_> {
        let start = Raw {
            document: self,
            at: 0,
            place: 0,
        };
        start.skip_separators()
    }

    /// The most memory that building all its values would take.
    pub fn tree_bytes(&self) -> usize {
        let measure = || check(self.text).map_or(usize::MAX, |measures| measures.tree_bytes());
        self.tree_bytes.unwrap_or_else(measure)
    }
}

/// One value of a [`Document`]. It is a position in the text, so copying it is free.
#[derive(Clone, Copy, Debug)]
pub struct Raw<'a> {
    document: &'a Document<'a>,
    at: u32,
    /// The place in the index of the first indexed value that starts at `at` or later.
    place: u32,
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
    #[inline]
    pub fn is_null(self) -> bool {
        self.first_byte() == Some(b'n')
    }

    pub(super) fn is_number(self) -> bool {
        matches!(self.first_byte(), Some(b'-' | b'0'..=b'9'))
    }

    /// Its JSON text, as it was written.
    #[inline]
    pub fn source(self) -> &'a str {
        let span = self.at as usize..self.end().at as usize;
        self.document.text.get(span).unwrap_or_default()
    }

    /// The string, if it is one.
    #[inline]
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        let inner = self.source().strip_prefix('"')?.strip_suffix('"')?;
        match self.document.has_escapes {
            true => self.unescaped(inner),
            false => Some(inner.into()),
        }
    }

    fn unescaped(self, inner: &'a str) -> Option<Cow<'a, str>> {
        match memchr(b'\\', inner.as_bytes()) {
            Some(_) => serde_json::from_str(self.source()).ok().map(Cow::Owned),
            None => Some(inner.into()),
        }
    }

    /// The string that it must be.
    #[inline]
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
            Some(b'"') => self.as_str().into(),
            _ => match self.source().parse::<u64>() {
                Ok(integer) => integer.into(),
                Err(_) => serde_json::from_str(self.source()).unwrap_or_default(),
            },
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
        let mut rest = self.is_object().then(|| self.inside());
        iter::from_fn(move || {
            let name = rest.take()?.skip_separators();
            if name.first_byte()? != b'"' {
                return None;
            }
            let value = name.end().skip_separators();
            rest = Some(value.end());
            Some((name.as_str()?, value))
        })
    }

    /// The members called `names`, found in one pass. What is not an object has none.
    pub fn pick<const N: usize>(self, names: [&'static str; N]) -> [Member<'a>; N] {
        let mut picked = names.map(|name| Member { name, value: None });
        self.fill(&mut picked);
        picked
    }

    fn fill(self, wanted: &mut [Member<'a>]) {
        for (name, value) in self.members() {
            if let Some(member) = wanted
                .iter_mut()
                .find(|member| same_name(member.name, &name))
            {
                member.value = Some(value);
            }
        }
    }

    /// An array's items, or an object's names and values in turn.
    pub(super) fn children(self, wanted: bool) -> impl Iterator<Item = Self> + Clone {
        let mut rest = wanted.then(|| self.inside());
        iter::from_fn(move || {
            let child = rest.take()?.skip_separators();
            if matches!(child.first_byte()?, b']' | b'}') {
                return None;
            }
            rest = Some(child.end());
            Some(child)
        })
    }

    /// Where it starts in its document's text.
    pub(super) fn offset(self) -> usize {
        self.at as usize
    }

    /// The number of arrays and objects in it, itself included, at most.
    pub(super) fn containers(self) -> u32 {
        self.end().place.saturating_sub(self.place)
    }

    /// The point just past the opening bracket of this array or object.
    fn inside(self) -> Self {
        Self {
            at: self.at.saturating_add(1),
            place: self.place.saturating_add(1),
            ..self
        }
    }

    /// The point just past this value.
    #[inline]
    fn end(self) -> Self {
        if !self.document.is_all_indexed && !self.is_array() && !self.is_object() {
            return self.end_of_scalar();
        }
        let own = self.document.index.get(self.place as usize);
        let (at, place) = own.map_or((u32::MAX, u32::MAX), |own| (own.end, own.next));
        Self { at, place, ..self }
    }

    fn end_of_scalar(self) -> Self {
        if self.first_byte() != Some(b'"') {
            return self.skip_until(|byte| is_separator(byte) || matches!(byte, b']' | b'}'));
        }
        let end = string_end(self.document.text.as_bytes(), self.at as usize + 1);
        Self {
            at: narrow(end),
            ..self
        }
    }

    #[inline]
    fn skip_separators(self) -> Self {
        self.skip_until(|byte| !is_separator(byte))
    }

    #[inline]
    fn skip_until(mut self, stop: impl Fn(u8) -> bool) -> Self {
        while self.first_byte().is_some_and(|byte| !stop(byte)) {
            self.at += 1;
        }
        self
    }

    #[inline]
    fn first_byte(self) -> Option<u8> {
        self.document.text.as_bytes().get(self.at as usize).copied()
    }

    #[cold]
    fn mistyped(self, wanted: &str) -> Refusal {
        mistyped(&self.shallow(), wanted)
    }
}

/// A member that an object may have, with refusals that name it. `null` counts as absent.
///
/// [`Raw::pick`] finds them.
#[derive(Clone, Copy, Debug)]
pub struct Member<'a> {
    pub(crate) name: &'static str,
    /// As it was written, even if it is `null`.
    pub(crate) value: Option<Raw<'a>>,
}

impl<'a> Member<'a> {
    /// Its value, if it is present.
    #[inline]
    pub fn get(self) -> Option<Raw<'a>> {
        self.value.filter(|value| !value.is_null())
    }

    /// Its value, which must pass `read` if it is present.
    #[inline]
    pub fn optional<T>(
        self,
        read: impl FnOnce(Raw<'a>) -> Result<T, Refusal>,
    ) -> Result<Option<T>, Refusal> {
        let within = |refusal| self.named_in(refusal);
        self.get().map(read).transpose().map_err(within)
    }

    /// Its value, which must be present and pass `read`.
    #[inline]
    pub fn required<T>(
        self,
        read: impl FnOnce(Raw<'a>) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        self.optional(read)?.ok_or_else(|| missing(self.name))
    }

    #[cold]
    fn named_in(self, refusal: Refusal) -> Refusal {
        refusal.within(format_args!("`{}`", self.name))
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

/// Names what came along in front of pasted JSON, where a parser says only "expected value".
#[cold]
fn pasted_extra(text: &str) -> Option<Refusal> {
    const EXTRAS: [(&str, &str); 4] = [
        ("```", "a Markdown code fence"),
        ("//", "a comment"),
        ("/*", "a comment"),
        ("\u{feff}", "a byte order mark"),
    ];
    let start = text.trim_start();
    let (_, extra) = EXTRAS.iter().find(|(mark, _)| start.starts_with(mark))?;
    Some(Refusal::malformed(
        format!("invalid JSON: it starts with {extra}"),
        "Keep only the object, from its first \"{\" to its last \"}\".",
    ))
}

/// Names nearly always differ in their length or their first byte, which need no `memcmp`.
#[inline]
pub(super) fn same_name(a: &str, b: &str) -> bool {
    a.len() == b.len() && a.as_bytes().first() == b.as_bytes().first() && a == b
}

#[inline]
fn is_separator(byte: u8) -> bool {
    matches!(byte, b',' | b':' | ..=b' ')
}
