//! Text as people type it, in an option, a form or an unsigned file.
//!
//! Text that can mean only one thing is taken. Signed text is exact, and never comes here.
//! Use `parse` for that, and for whatever a program wrote.

use unicode_normalization::UnicodeNormalization;

use crate::json::{self, Value};
use crate::{Quoted, Refusal, Timestamp};

mod number;
mod principal;
mod scopes;

pub use number::{check_digits_kept, number};
pub(crate) use principal::spellings;
pub use principal::{did, domain, near_match, principal};
pub use scopes::{scope, scopes};

/// No name of a choice is longer, however it is typed.
const MAX_CHOICE_BYTES: usize = 256;

/// The value among `choices` that `text` names, whatever its case, width and surrounding space.
/// A hyphen or a space may stand for an underscore. The refusal calls the value a `noun`.
pub fn choice<T: Copy>(text: &str, noun: &str, choices: &[(&str, T)]) -> Result<T, Refusal> {
    // Stored rows come through here too, and folding costs far more than comparing.
    if let Some((_, value)) = choices.iter().find(|(name, _)| *name == text) {
        return Ok(*value);
    }
    let find = |text: &str| {
        if text.len() > MAX_CHOICE_BYTES {
            return None;
        }
        let named = |(name, _): &&(&str, T)| folded(name) == folded(text);
        choices.iter().find(named).map(|(_, value)| *value)
    };
    find(text).ok_or_else(|| {
        let shown = Quoted::new(text);
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        let names = names.join(", ");
        // The protocol prints a member's choices in place of its value: "exact | prefix | custom".
        match text.split_once(['|', '｜']) {
            Some((first, _)) if find(first).is_some() => Refusal::malformed(
                format!("{shown} lists choices, but only one {noun} may be given"),
                format!("Choose one of {names}."),
            ),
            _ => Refusal::malformed(
                format!("{shown} is not a {noun} ({names})"),
                "Use one of those names.",
            ),
        }
    })
}

/// Reads `true` or `false`, also in quotes and in any case.
pub fn flag(value: &Value) -> Result<bool, Refusal> {
    match value.as_str().map(fold).as_deref() {
        Some("true" | "yes") => Ok(true),
        Some("false" | "no") => Ok(false),
        _ => json::flag(value),
    }
}

/// Reads a whole number from 0 up that fits in `T`, also in quotes.
pub fn count<T: TryFrom<u64>>(value: &Value) -> Result<T, Refusal> {
    let value = unquoted(value);
    let count = value.as_u64().map_or_else(|| json::count(&value), Ok)?;
    T::try_from(count).map_err(|_| {
        let most = u64::MAX >> (64 - 8 * size_of::<T>().clamp(1, 8));
        Refusal::malformed(
            format!("{count} is too large"),
            format!("Use a number from 0 to {most}."),
        )
    })
}

/// Reads a time: milliseconds since 1970, also in quotes, or RFC 3339 text.
pub fn timestamp(value: &Value) -> Result<Timestamp, Refusal> {
    match unquoted(value) {
        Value::String(text) => text.trim().parse(),
        number => json::millis(&number),
    }
}

/// Reads a string that is not blank, without the space around it.
pub(crate) fn name(value: &Value) -> Result<&str, Refusal> {
    let name = Some(json::text(value)?.trim()).filter(|name| !name.is_empty());
    name.ok_or_else(json::empty)
}

/// Parses the operator's own file, which an editor may have begun with a byte order mark.
pub(crate) fn file(text: &str) -> Result<json::Object, Refusal> {
    json::parse_trusted_object(text.trim_start_matches('\u{feff}').as_bytes())
}

/// The number in a string, or else the value as it is.
pub(crate) fn unquoted(value: &Value) -> Value {
    // JSON's numbers have no leading zero or `+`.
    let read = |text: String| {
        text.parse::<u64>()
            .map(Into::into)
            .or_else(|_| text.parse())
            .ok()
    };
    let number = value.as_str().map(fold).and_then(read);
    number.map_or_else(|| value.clone(), Value::Number)
}

/// `text` without its case, the width of a Chinese keyboard's characters, or space around it.
pub(crate) fn fold(text: &str) -> String {
    text.trim().nfkc().flat_map(char::to_lowercase).collect()
}

/// `name` without the differences that [`choice`] ignores.
fn folded(name: &str) -> String {
    fold(name).replace(['-', ' '], "_")
}
