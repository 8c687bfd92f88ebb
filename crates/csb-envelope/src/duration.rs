//! Lengths of time as people write them, such as `90s` or `24h`. Also a module for serde's `with`.

use std::time::Duration;

use serde::{Deserializer, Serializer, de};

/// The length of time in `text`, or else advice on how to write one.
///
/// `m` is minutes. A month, `mo`, is 30.44 days, and a year, `y`, is 365.25.
pub fn parse(text: &str) -> Result<Duration, &'static str> {
    let (mut spelled, mut rest) = (String::new(), text);
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(char::is_alphabetic).unwrap_or(rest.len()));
        let (unit, tail) = tail.split_at(
            tail.find(|c: char| !c.is_alphabetic())
                .unwrap_or(tail.len()),
        );
        spelled.extend([number, spell(unit)?]);
        rest = tail;
    }
    humantime::parse_duration(&spelled).map_err(|_| ADVICE)
}

const ADVICE: &str =
    "write a number and a unit, like 90s, 30m, 24h or 7d; months are like 6mo, and years like 3y";

/// How a mistaken unit may begin, and what it was then meant to be.
const NEAR_MISSES: [(&[&str], &str); 6] = [
    (&["mo", "mt", "个月", "個月", "月"], "write months like 6mo"),
    (&["y", "年"], "write years like 3y"),
    (&["w", "周", "星期"], "write weeks like 2w"),
    (&["d", "天", "日"], "write days like 7d"),
    (&["h", "小时"], "write hours like 24h"),
    (&["min", "分"], "write minutes like 30m"),
];

/// `unit` as `humantime` knows it.
fn spell(unit: &str) -> Result<&str, &'static str> {
    match unit {
        // `humantime` reads `30M` as thirty months, where whoever typed it likely meant minutes.
        "M" => Err("`M` could be minutes or months; write it like 30m or 6mo"),
        "mo" | "mos" => Ok("months"),
        _ if unit.is_empty() || humantime::parse_duration(&format!("1{unit}")).is_ok() => Ok(unit),
        _ => {
            let unit = unit.to_lowercase();
            let is_meant = |starts: &[&str]| starts.iter().any(|start| unit.starts_with(start));
            let meant = NEAR_MISSES.iter().find(|(starts, _)| is_meant(starts));
            Err(meant.map_or(ADVICE, |(_, advice)| advice))
        }
    }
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
