//! The `one_of` operator.

use csb_envelope::json::{self, Value};

/// Values as text. As a tree, one could take 200 times the memory.
#[derive(Debug)]
pub(super) struct Options {
    written: Box<[Choice]>,
    /// The places in `written`, in the order of their values, with no value twice.
    sorted: Box<[usize]>,
}

/// Whether it is a string, and then its text. Any other value has its JCS form, so that `1` is `1.0`.
type Choice = (bool, Box<str>);

impl Options {
    pub(super) fn new(values: impl IntoIterator<Item = Value>) -> Self {
        let choice = |value| match value {
            Value::String(text) => Some((true, text.into())),
            other => Some((false, canonical(&other)?.into())),
        };
        let written: Box<[Choice]> = values.into_iter().filter_map(choice).collect();
        let mut sorted: Vec<usize> = (0..written.len()).collect();
        sorted.sort_by_key(|place| written.get(*place));
        sorted.dedup_by_key(|place| written.get(*place));
        Self {
            written,
            sorted: sorted.into(),
        }
    }

    pub(super) fn include_text(&self, text: &str) -> bool {
        self.has((true, text))
    }

    /// Whether they include `value`, which is no string.
    pub(super) fn include(&self, value: &impl serde::Serialize) -> bool {
        canonical(value).is_some_and(|json| self.has((false, &json)))
    }

    fn has(&self, choice: (bool, &str)) -> bool {
        let at =
            |place: &usize| (self.written.get(*place)).map(|(is_text, text)| (*is_text, &**text));
        self.sorted.binary_search_by_key(&Some(choice), at).is_ok()
    }

    /// The values, in the order in which they were written.
    pub(super) fn values(&self) -> impl Iterator<Item = Value> {
        self.written
            .iter()
            .filter_map(|(is_text, text)| match is_text {
                true => Some(Value::from(&**text)),
                false => serde_json::from_str(text).ok(),
            })
    }
}

pub(super) fn canonical(value: &impl serde::Serialize) -> Option<String> {
    String::from_utf8(json::canonical(value).ok()?).ok()
}
