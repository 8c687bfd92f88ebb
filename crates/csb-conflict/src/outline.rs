//! Resources as the rules compare them: folded as the path check folds them, in a tree.

use csb_envelope::{Digest, Resource, ResourcePath};
use csb_table::Key;

/// How many segments tell two resources apart. The limit bounds a key's size and a search's steps.
const MAX_DEPTH: usize = 32;

/// The first segments of a resource's [outline](ResourcePath::outline), joined by `/`. The root is
/// empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Outline(String);

/// A resource's outline, and what [`PathOutline`](csb_envelope::PathOutline) has besides.
pub(crate) struct Reading {
    pub(crate) outline: Outline,
    pub(crate) query: Option<String>,
    pub(crate) is_partial: bool,
}

impl Reading {
    pub(crate) fn of(resource: &Resource) -> Self {
        let text = resource.as_str();
        let is_folded = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'/');
        if !text.bytes().all(is_folded)
            && let Ok(path) = text.parse::<ResourcePath>()
        {
            let path = path.outline();
            return Self {
                outline: Outline::join(path.names.iter().map(String::as_str)),
                query: path.query,
                is_partial: path.is_partial,
            };
        }
        // It has nothing to fold, or was stored before the path check refused its kind.
        Self {
            outline: Outline::join(text.split('/').filter(|it| !it.is_empty())),
            query: None,
            is_partial: false,
        }
    }
}

impl Outline {
    pub(crate) fn of(resource: &Resource) -> Self {
        Reading::of(resource).outline
    }

    fn join<'a>(segments: impl Iterator<Item = &'a str>) -> Self {
        Self(Vec::from_iter(segments.take(MAX_DEPTH)).join("/"))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn depth(&self) -> usize {
        self.segments().count()
    }

    /// The ancestor with `depth` segments, or this if it has no more.
    pub(crate) fn cut(&self, depth: usize) -> Self {
        Self::join(self.segments().take(depth))
    }

    /// The root, each ancestor, and last this.
    pub(crate) fn lineage(&self) -> impl Iterator<Item = Self> {
        (0..=self.depth()).map(|depth| self.cut(depth))
    }

    /// Whether this is `other` or lies below it.
    pub(crate) fn is_within(&self, other: &Self) -> bool {
        self.cut(other.depth()) == *other
    }

    pub(crate) fn route(&self) -> Route {
        // The top bit is left for `Route::past_descendants`.
        let hash = |segment| u64::from_be_bytes(Digest::of(segment).prefix()) >> 1;
        Route(self.segments().map(hash).collect())
    }

    fn segments(&self) -> impl Iterator<Item = &str> {
        self.0.split_terminator('/')
    }
}

/// An outline in a key: a hash of each segment. All that lies below a resource sorts right after it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Route(Vec<u64>);

impl Route {
    /// The routes above this one, from the root down.
    pub(crate) fn ancestors(&self) -> impl Iterator<Item = Self> {
        (0..self.0.len()).map(|depth| Self(self.0.iter().copied().take(depth).collect()))
    }

    /// A route that sorts after all of this one's descendants, and before any other later route.
    pub(crate) fn past_descendants(&self) -> Self {
        Self(self.0.iter().copied().chain([u64::MAX]).collect())
    }
}

impl Key for Route {
    fn write(&self, bytes: &mut Vec<u8>) {
        for segment in self.0.iter().copied().map(Some).chain([None]) {
            segment.write(bytes);
        }
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        let mut segments = Vec::new();
        while let Some(segment) = Option::read(bytes)? {
            segments.push(segment);
        }
        Some(Self(segments))
    }
}
