//! Readers of one setting's value, for [`Reader::set`](super::Reader::set).

use std::time::Duration;

use crate::json::{self, Value};
pub use crate::typed::{count, flag};
use crate::typed::{fold, unquoted};
use crate::{Quoted, Refusal};

/// A day, as [`time()`] takes it.
pub const DAY: Duration = Duration::from_secs(86_400);

/// Reads a whole number from 1 up.
pub fn positive<T: TryFrom<u64>>(value: &Value) -> Result<T, Refusal> {
    match count::<u64>(value)? {
        0 => Err(Refusal::malformed("it is 0", "Use 1 or more.")),
        _ => count(value),
    }
}

/// Reads a number from 0 to 1.
pub fn ratio(value: &Value) -> Result<f64, Refusal> {
    let ratio = unquoted(value).as_f64();
    ratio
        .filter(|ratio| (0.0..=1.0).contains(ratio))
        .ok_or_else(|| Refusal::malformed("it is not a number from 0 to 1", "Write 60% as 0.6."))
}

/// Reads a length of time with its unit, such as `"90s"`.
pub fn duration(value: &Value) -> Result<Duration, Refusal> {
    let advice = match value.as_str().map(crate::duration::parse) {
        Some(Ok(duration)) => return Ok(duration),
        Some(Err(advice)) => advice,
        None => "write the time with its unit, in quotes, like \"90s\" or \"24h\"",
    };
    Err(Refusal::malformed(
        format!("{} is no length of time: {advice}", describe(value)),
        "Correct it, or remove it to use the default.",
    ))
}

/// Reads a number of `unit`s, for a setting whose name gives the unit. It may have a fraction.
pub fn time(value: &Value, unit: Duration) -> Result<Duration, Refusal> {
    let number = unquoted(value);
    let time = match number.as_u64().map(u32::try_from) {
        Some(Ok(whole)) => unit.checked_mul(whole),
        _ => (number.as_f64())
            .and_then(|number| Duration::try_from_secs_f64(number * unit.as_secs_f64()).ok()),
    };
    time.ok_or_else(|| {
        Refusal::malformed(
            format!("{} is not a number from 0 up", describe(value)),
            "Give the number alone, since the setting's name has the unit.",
        )
    })
}

/// Reads a number of milliseconds.
pub fn millis(value: &Value) -> Result<Duration, Refusal> {
    time(value, Duration::from_millis(1))
}

/// Reads a number of seconds.
pub fn seconds(value: &Value) -> Result<Duration, Refusal> {
    time(value, Duration::from_secs(1))
}

/// Reads a number of days.
pub fn days(value: &Value) -> Result<Duration, Refusal> {
    time(value, DAY)
}

/// Reads names that are joined by `|`, as the protocol prints a choice, in lower case.
pub fn alternatives(value: &Value) -> Result<Vec<String>, Refusal> {
    let text = fold(json::text(value)?);
    let names = text.split(['|', ',', '、']).map(str::trim);
    Ok(names.filter(|it| !it.is_empty()).map(Into::into).collect())
}

/// Reads a whole number that the protocol prints between `before` and `after`, or the number alone.
pub fn number_in<T: TryFrom<u64>>(value: &Value, before: &str, after: &str) -> Result<T, Refusal> {
    let phrase = value.as_str().map(squeeze).unwrap_or_default();
    let number = (phrase.strip_prefix(&squeeze(before)))
        .and_then(|rest| rest.strip_suffix(&squeeze(after)))
        .map_or_else(|| unquoted(value), |number| unquoted(&number.into()));
    match number.is_number() {
        true => count(&number),
        false => Err(Refusal::malformed(
            format!("expected \"{before}N{after}\" with a whole number for N"),
            "Write it that way, or give the number alone.",
        )),
    }
}

/// Whether `given` is another spelling of `wanted`.
pub(super) fn is_same(given: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Bool(wanted) => flag(given) == Ok(*wanted),
        Value::String(wanted) => given.as_str().map(squeeze) == Some(squeeze(wanted)),
        _ => unquoted(given).as_f64() == wanted.as_f64(),
    }
}

pub(super) fn describe(value: &Value) -> String {
    match value {
        Value::String(text) => Quoted::new(text).to_string(),
        Value::Array(_) | Value::Object(_) => "a list".into(),
        plain => plain.to_string(),
    }
}

fn squeeze(text: &str) -> String {
    fold(text).replace(char::is_whitespace, "")
}
