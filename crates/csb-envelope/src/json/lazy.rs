use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};

use super::{Document, Raw};

/// Valid JSON that is kept as text, and becomes a `T` only when someone asks for it.
///
/// Serialising it builds no `T`. `T` is an [`Object`](super::Object) or a [`Value`](super::Value).
#[derive(Clone)]
pub struct Lazy<T> {
    /// Its text, perhaps within that of a larger value.
    shared: Arc<str>,
    span: Span,
    containers: u32,
    tree: OnceLock<Box<T>>,
}

/// A stretch of a text. One message can hold 400,000 of them, so it is small. None is near 4 GiB.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    start: u32,
    end: u32,
}

impl Span {
    pub(crate) fn new(range: Range<usize>) -> Self {
        let narrow = |offset| u32::try_from(offset).unwrap_or(u32::MAX);
        Self {
            start: narrow(range.start),
            end: narrow(range.end),
        }
    }

    pub(crate) fn of(self, text: &str) -> &str {
        (text.get(self.start as usize..self.end as usize)).unwrap_or_default()
    }
}

impl<T: Serialize + DeserializeOwned + Default> Lazy<T> {
    /// Keeps the text of `raw`, which must have the type of a `T`, or else it builds `T`'s default.
    pub fn new(raw: Raw<'_>) -> Self {
        Self {
            shared: raw.source().into(),
            span: Span::new(0..raw.source().len()),
            containers: raw.containers(),
            tree: OnceLock::new(),
        }
    }

    /// Like [`new`](Self::new) with no copy, for a value `inner` within `outer`, which this was made from.
    pub(crate) fn part(&self, outer: Raw<'_>, inner: Raw<'_>) -> Self {
        Self {
            shared: self.shared.clone(),
            span: Span::new(self.place_of(outer, inner)),
            containers: inner.containers(),
            tree: OnceLock::new(),
        }
    }

    /// Where `inner` lies in the [shared](Self::shared) text. `outer` is what this was made from.
    pub(crate) fn place_of(&self, outer: Raw<'_>, inner: Raw<'_>) -> Range<usize> {
        let start = self.span.start as usize + inner.offset().saturating_sub(outer.offset());
        start..start + inner.source().len()
    }

    pub(crate) fn shared(&self) -> &Arc<str> {
        &self.shared
    }

    /// Keeps `text`, which must be valid JSON.
    pub(crate) fn of_text(text: String) -> Self {
        Self {
            span: Span::new(0..text.len()),
            shared: text.into(),
            containers: 0,
            tree: OnceLock::new(),
        }
    }

    pub(crate) fn of(tree: T) -> Self {
        let text = serde_json::to_string(&tree).unwrap_or_default();
        Self {
            span: Span::new(0..text.len()),
            shared: text.into(),
            containers: 0,
            tree: Box::new(tree).into(),
        }
    }

    /// The value, which the first call builds.
    pub fn get(&self) -> &T {
        self.tree.get_or_init(|| self.build().into())
    }

    pub(crate) fn into_inner(mut self) -> T {
        self.tree.take().map_or_else(|| self.build(), |tree| *tree)
    }

    /// It cannot fail, since the same parser has already accepted the text.
    fn build(&self) -> T {
        serde_json::from_str(self.text()).unwrap_or_default()
    }
}

impl<T> Lazy<T> {
    fn text(&self) -> &str {
        self.span.of(&self.shared)
    }

    /// The text, for reading where it lies.
    pub fn document(&self) -> Document<'_> {
        Document::index(self.text(), self.containers as usize)
    }
}

impl<T: Serialize + DeserializeOwned + Default> Default for Lazy<T> {
    fn default() -> Self {
        Self::of(T::default())
    }
}

impl<T: Serialize + DeserializeOwned + Default + PartialEq> PartialEq for Lazy<T> {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text() || self.get() == other.get()
    }
}

impl<T: Serialize + DeserializeOwned + Default + Eq> Eq for Lazy<T> {}

impl<T> Serialize for Lazy<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.document().root().serialize(serializer)
    }
}

impl<T> fmt::Debug for Lazy<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}
