//! The two ways in which real agents break JSON.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, Visitor};

/// `text` with `null` for each `NaN` and `Infinity`, which Python writes by default.
pub(super) fn without_nan(text: &str) -> Cow<'_, str> {
    const WORDS: [&str; 3] = ["NaN", "Infinity", "-Infinity"];
    if !text.contains("NaN") && !text.contains("Infinity") {
        return text.into();
    }
    let (mut mended, mut rest, mut in_string) =
        (String::with_capacity(text.len()), text.chars(), false);
    loop {
        let after_word = WORDS
            .iter()
            .filter(|_| !in_string)
            .find_map(|word| rest.as_str().strip_prefix(word));
        if let Some(after) = after_word {
            mended += "null";
            rest = after.chars();
        }
        let Some(next) = rest.next() else {
            return mended.into();
        };
        mended.push(next);
        match next {
            '"' => in_string = !in_string,
            '\\' => mended.extend(rest.next()),
            _ => {}
        }
    }
}

/// A string that may have half a surrogate pair, as JavaScript writes when it cuts an emoji in two.
#[derive(Debug, Default)]
pub(in crate::guard::a2a) struct Text(pub(in crate::guard::a2a) String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // serde_json checks surrogates only in what is asked for as a string.
        deserializer.deserialize_bytes(Self::default())
    }
}

impl Visitor<'_> for Text {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Self, E> {
        Ok(Self(String::from_utf8_lossy(bytes).into()))
    }
}
