use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Document, Object, Raw, Value};

/// An object that is kept for long, as shared text: its tree can take 200 times as much memory.
///
/// The text is what serde_json writes for the [`Object`], so equal objects have equal text.
/// Unlike a [`Lazy`](super::Lazy), it never keeps a tree that it has built.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Compact(Option<Arc<str>>);

impl Compact {
    /// Keeps `object`.
    pub fn of(object: &Object) -> Self {
        if object.is_empty() {
            return Self(None);
        }
        Self(serde_json::to_string(object).ok().map(Arc::from))
    }

    /// Keeps the text of an `object` that is in its JCS form, and builds nothing.
    pub(crate) fn of_canonical(object: Raw<'_>) -> Self {
        Self(object.members().next().map(|_| object.source().into()))
    }

    /// Whether it has no members.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// The text, for reading where it lies.
    pub fn document(&self) -> Document<'_> {
        Document::index(self.as_str(), 0)
    }

    /// Builds the object.
    pub fn to_object(&self) -> Object {
        self.document().root().to_object()
    }

    /// Builds the member `name` alone.
    pub fn get(&self, name: &str) -> Option<Value> {
        self.document().root().member(name).map(Raw::to_value)
    }

    fn as_str(&self) -> &str {
        self.0.as_deref().unwrap_or("{}")
    }
}

impl Serialize for Compact {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        AsWritten(self.document().root()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Compact {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::of(&Object::deserialize(deserializer)?))
    }
}

impl fmt::Debug for Compact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Serialises members in the order written, where a [`Raw`] sorts them as JCS does.
struct AsWritten<'a>(Raw<'a>);

impl Serialize for AsWritten<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.is_object() {
            serializer.collect_map(self.0.members().map(|(name, value)| (name, Self(value))))
        } else if self.0.is_array() {
            serializer.collect_seq(self.0.items().map(Self))
        } else {
            self.0.serialize(serializer)
        }
    }
}
