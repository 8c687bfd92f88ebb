//! The `one_of` operator.

use std::borrow::Cow;

use csb_envelope::json::{self, Raw, Value};

/// Values in their JCS form, so that `1` is `1.0`. As a tree, one could take 200 times the memory.
#[derive(Debug)]
pub(super) struct Options {
    written: Box<[Box<str>]>,
    /// The places in `written`, in the order of their texts, with no value twice.
    sorted: Box<[usize]>,
}

impl Options {
    pub(super) fn new(values: impl IntoIterator<Item = Value>) -> Self {
        let written: Box<[Box<str>]> = (values.into_iter())
            .filter_map(|value| Some(canonical(&value)?.into()))
            .collect();
        let mut sorted: Vec<usize> = (0..written.len()).collect();
        sorted.sort_by_key(|place| written.get(*place));
        sorted.dedup_by_key(|place| written.get(*place));
        Self {
            written,
            sorted: sorted.into(),
        }
    }

    pub(super) fn include(&self, value: Raw<'_>) -> bool {
        let source = value.source();
        let text = match source.starts_with('"') && !source.contains('\\') {
            true => Some(Cow::Borrowed(source)),
            false => canonical(&value).map(Cow::Owned),
        };
        text.is_some_and(|text| self.include_canonical(&text))
    }

    pub(super) fn include_text(&self, text: &str) -> bool {
        canonical(&text).is_some_and(|text| self.include_canonical(&text))
    }

    fn include_canonical(&self, text: &str) -> bool {
        let at = |place: &usize| self.written.get(*place).map(|text| &**text);
        self.sorted.binary_search_by_key(&Some(text), at).is_ok()
    }

    /// The values, in the order in which they were written.
    pub(super) fn values(&self) -> impl Iterator<Item = Value> {
        (self.written.iter()).filter_map(|text| serde_json::from_str(text).ok())
    }
}

fn canonical(value: &impl serde::Serialize) -> Option<String> {
    String::from_utf8(json::canonical(value).ok()?).ok()
}
