//! Text as people type it, in an option, a form or an unsigned file.
//!
//! Text that can mean only one thing is taken. Signed text is exact, and never comes here.

use unicode_normalization::UnicodeNormalization;

use crate::{Quoted, Refusal};

/// The value among `choices` that `text` names, whatever its case, width and surrounding space.
/// A hyphen or a space may stand for an underscore. The refusal calls the value a `noun`.
pub fn choice<T: Copy>(text: &str, noun: &str, choices: &[(&str, T)]) -> Result<T, Refusal> {
    let find = |text: &str| {
        let named = |(name, _): &&(&str, T)| folded(name).eq(folded(text));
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

/// `name` without the differences that [`choice`] ignores.
fn folded(name: &str) -> impl Iterator<Item = char> {
    name.trim().nfkc().map(|letter| match letter {
        '-' | ' ' => '_',
        _ => letter.to_ascii_lowercase(),
    })
}
