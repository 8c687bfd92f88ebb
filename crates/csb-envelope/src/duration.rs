//! Lengths of time as people write them, such as `90s` or `24h`. Also a module for serde's `with`.

use std::time::Duration;

use serde::{Deserializer, Serializer, de};

/// The length of time in `text`, or else advice on how to write one.
pub fn parse(text: &str) -> Result<Duration, &'static str> {
    // `humantime` reads `30M` as thirty months, where whoever typed it likely meant minutes.
    if text.contains('M') {
        return Err("`M` could be minutes or months; write it like 30m or 90d");
    }
    humantime::parse_duration(text)
        .map_err(|_| "write a number and a unit, like 90s, 30m, 24h or 7d")
}

/// The text that [`parse`] reads as `duration`.
pub fn format(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

/// Writes a string with [`format()`].
pub fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&format(*duration))
}

/// Reads a string with [`parse`].
pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    struct Text;
    impl de::Visitor<'_> for Text {
        type Value = Duration;

        fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            formatter.write_str("a time with its unit, in quotes, like \"90s\" or \"24h\"")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Duration, E> {
            parse(text).map_err(E::custom)
        }
    }
    deserializer.deserialize_str(Text)
}
