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
    span: Range<usize>,
    containers: usize,
    tree: OnceLock<Box<T>>,
}

impl<T: Serialize + DeserializeOwned + Default> Lazy<T> {
    /// Keeps the text of `raw`, which must have the type of a `T`, or else it builds `T`'s default.
    pub fn new(raw: Raw<'_>) -> Self {
        Self {
            shared: raw.source().into(),
            span: 0..raw.source().len(),
            containers: raw.containers(),
            tree: OnceLock::new(),
        }
    }

    /// Like [`new`](Self::new) with no copy, for a value `inner` within `outer`, which this was made from.
    pub(crate) fn part(&self, outer: Raw<'_>, inner: Raw<'_>) -> Self {
        Self {
            shared: self.shared.clone(),
            span: self.span_of(outer, inner),
            containers: inner.containers(),
            tree: OnceLock::new(),
        }
    }

    /// Where `inner` lies in the [shared](Self::shared) text. `outer` is what this was made from.
    pub(crate) fn span_of(&self, outer: Raw<'_>, inner: Raw<'_>) -> Range<usize> {
        let start = self.span.start + inner.offset().saturating_sub(outer.offset());
        start..start + inner.source().len()
    }

    pub(crate) fn shared(&self) -> &Arc<str> {
        &self.shared
    }

    pub(crate) fn of(tree: T) -> Self {
        let text = serde_json::to_string(&tree).unwrap_or_default();
        Self {
            span: 0..text.len(),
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
        self.shared.get(self.span.clone()).unwrap_or_default()
    }

    /// The text, for reading where it lies.
    pub fn document(&self) -> Document<'_> {
        Document::index(self.text(), self.containers)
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
