//! Limits that people have mistyped. Read as written, each would limit nothing.

use std::borrow::Cow;

use unicode_normalization::{UnicodeNormalization, is_nfc};

use crate::json::{Object, Value};
use crate::{Quoted, Refusal, Scope};

/// What people put between the items of a list, on English and Chinese keyboards.
pub(crate) const LIST_SEPARATORS: [char; 5] = [',', '，', '、', ';', '；'];

/// The members that limit authority in one kind of file, where other members are passed over.
///
/// [`check`](Self::check) refuses a member that looks like one of these limits but is not read.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    names: &'static [&'static str],
    next_step: &'static str,
}

impl Limits {
    /// A member whose name has one of these words ends something, in any kind of file.
    const ENDING_WORDS: [&str; 7] = [
        "revok", "revoc", "expir", "deactiv", "disabled", "suspend", "withdraw",
    ];
    const ENDING_NAMES: [&str; 9] = [
        "exp",
        "ttl",
        "until",
        "ends",
        "endsat",
        "enddate",
        "notafter",
        "validto",
        "validuntil",
    ];
    /// No name that resembles a limit is longer.
    const MAX_NAME_CHARS: usize = 64;

    /// The limits called `names`. `next_step` says how and where to write them.
    pub const fn new(names: &'static [&'static str], next_step: &'static str) -> Self {
        Self { names, next_step }
    }

    /// Refuses a member of `object` that is not in `known` and resembles a limit, or holds a
    /// member that does. A member that is `null` limits nothing, and passes.
    pub fn check(&self, object: &Object, known: &[&str]) -> Result<(), Refusal> {
        for (name, value) in object {
            let is_unset = value.is_null() || (name == "deactivated" && *value == false);
            if is_unset || known.contains(&name.as_str()) {
                continue;
            }
            if self.resembles(name) {
                return Err(Refusal::malformed(
                    format!(
                        "{} looks like a limit, but is misspelt or misplaced, and would limit nothing",
                        Quoted::new(name)
                    ),
                    self.next_step,
                ));
            }
            self.check_inside(value)
                .map_err(|refusal| refusal.within(Quoted::new(name)))?;
        }
        Ok(())
    }

    fn check_inside(&self, value: &Value) -> Result<(), Refusal> {
        match value {
            Value::Object(object) => self.check(object, &[]),
            Value::Array(items) => items.iter().try_for_each(|item| self.check_inside(item)),
            _ => Ok(()),
        }
    }

    fn resembles(&self, name: &str) -> bool {
        let name = letters(name);
        let is_near = |limit: &&str| {
            let limit = letters(limit);
            let slips = (limit.len() / 4).min(2);
            name.len().abs_diff(limit.len()) <= slips
                && strsim::osa_distance(&name, &limit) <= slips
        };
        Self::ENDING_WORDS.iter().any(|word| name.contains(word))
            || Self::ENDING_NAMES.contains(&name.as_str())
            || self.names.iter().any(is_near)
    }
}

/// A name without its case, width and punctuation.
fn letters(name: &str) -> String {
    let head = name.chars().take(Limits::MAX_NAME_CHARS);
    head.nfkc()
        .filter(|c| c.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

impl Scope {
    /// Refuses a scope that a person has typed as a limit, if it would not match what was meant.
    ///
    /// That is one with a `*` that is no wildcard, a comma or semicolon, a stray or invisible
    /// character, or letters that are not in Unicode's composed form (NFC).
    pub fn check_spelling(&self) -> Result<(), Refusal> {
        let (fault, next_step) = match first_slip(self) {
            Some(slip) => slip,
            None if is_nfc(self.as_str()) => return Ok(()),
            None => (
                "is not in Unicode's composed form",
                "Save the text as NFC, with each accent joined to its letter.",
            ),
        };
        let reason = format!("{} {fault}", Quoted::new(self));
        Err(Refusal::malformed(reason, next_step))
    }

    /// The text in NFC, so that two spellings of one name compare equal.
    pub fn composed(&self) -> Cow<'_, str> {
        match is_nfc(self.as_str()) {
            true => self.as_str().into(),
            false => self.as_str().nfc().collect::<String>().into(),
        }
    }
}

/// What is wrong with the characters of `scope`, and what to do about it.
fn first_slip(scope: &Scope) -> Option<(&'static str, &'static str)> {
    let text = scope.as_str();
    let plain: String = text.nfkc().collect();
    let is_padded = |segment: &str| segment.trim() != segment;
    if plain.matches('*').count() > usize::from(scope.is_wildcard()) {
        Some((
            "has a \"*\" that is no wildcard there",
            "Remove the \"*\", or write it as in \"docs/*\". It is a wildcard only alone, or last after \"-\", \":\", \".\" or \"/\".",
        ))
    } else if text.split(Scope::SEPARATORS).any(is_padded) || text.contains(is_invisible) {
        Some((
            "has a stray space or an invisible character",
            "Remove the space, or type the scope afresh.",
        ))
    } else if plain.contains(LIST_SEPARATORS) {
        Some(("has a comma or a semicolon", "Write each scope by itself."))
    } else {
        None
    }
}

/// How the scopes begin that a mistyped `scope` may have been meant to name. A sound one has none.
pub(crate) fn intended_stems(scope: &Scope) -> Vec<String> {
    if first_slip(scope).is_none() {
        return Vec::new();
    }
    let visible = || scope.as_str().chars().filter(|c| !is_invisible(*c));
    let stem = |name: &str| {
        let stem = name
            .trim()
            .split(['*', '＊', ' '])
            .next()
            .unwrap_or_default();
        stem.trim_end_matches(Scope::SEPARATORS).to_owned()
    };
    let list: String = visible().nfc().collect();
    let names = list
        .split(LIST_SEPARATORS)
        .filter(|name| !name.trim().is_empty());
    names.map(stem).collect()
}

/// Controls, unusual spaces, and the zero-width and direction marks that pasting brings along.
fn is_invisible(c: char) -> bool {
    c.is_control()
        || (c.is_whitespace() && c != ' ')
        || matches!(c, '\u{ad}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}
