//! Scopes in an option or a form.

use crate::near_miss::LIST_SEPARATORS;
use crate::{Quoted, Refusal, Scope, Scopes};

/// The scopes in `texts`, each of which is one scope or a list.
///
/// A list is divided by `,`, `，`, `、` or `；`, or is a JSON array. A scope that would not
/// [match what was meant](Scope::check_spelling), such as `docs*`, is refused.
///
/// A signed scope may have any characters, so two kinds of text are taken exactly as they are:
/// one of the scopes in `held`, which are those of the grant in use, and a JSON string.
///
/// ```
/// use csb_envelope::{Scopes, typed};
///
/// assert_eq!(typed::scopes(["文档，部署"], &[])?, Scopes::new(["文档", "部署"])?);
/// assert!(typed::scopes(["docs*"], &[]).is_err());
/// assert_eq!(typed::scopes([r#""docs*""#], &[])?, Scopes::new(["docs*"])?);
/// # Ok::<(), csb_envelope::Refusal>(())
/// ```
pub fn scopes(
    texts: impl IntoIterator<Item = impl AsRef<str>>,
    held: &[Scope],
) -> Result<Scopes, Refusal> {
    let mut found = Vec::new();
    for text in texts {
        collect(text.as_ref(), held, &mut found)?;
    }
    Scopes::new(found)
}

/// Like [`scopes`], where there is room for only one.
pub fn scope(text: &str) -> Result<Scope, Refusal> {
    match scopes([text], &[])?.as_slice() {
        [only] => Ok(only.clone()),
        _ => Err(Refusal::malformed(
            format!("{} is a list of scopes", Quoted::new(text)),
            "Give one scope.",
        )),
    }
}

/// Adds the scopes of `text` to `found`, until there are too many for a list.
fn collect(text: &str, held: &[Scope], found: &mut Vec<Scope>) -> Result<(), Refusal> {
    let text = text.trim();
    if text.is_empty() || found.len() > Scopes::MAX {
        return Ok(());
    }
    if let Some(signed) = held.iter().find(|scope| scope.as_str() == text) {
        found.push(signed.clone());
        return Ok(());
    }
    if let Ok(exact) = serde_json::from_str::<String>(text) {
        found.push(exact.parse()?);
        return Ok(());
    }
    if let Ok(items) = serde_json::from_str::<Vec<String>>(text) {
        return items.iter().try_for_each(|item| collect(item, held, found));
    }
    // One separator at a time, so that an item which has another can still be a held scope.
    // A `;` may be part of one scope, as in `docs;v=1`, so it divides nothing and is refused below.
    let mut marks = LIST_SEPARATORS.iter().filter(|mark| **mark != ';');
    match marks.find(|mark| text.contains(**mark)) {
        Some(mark) => (text.split(*mark)).try_for_each(|item| collect(item, held, found)),
        None => single(text).map(|scope| found.push(scope)),
    }
}

fn single(text: &str) -> Result<Scope, Refusal> {
    if text.starts_with(['"', '\'', '“', '‘', '[', '「', '『', '【'])
        || text.ends_with(['"', '\'', '”', '’', '」', '』', '】', '。'])
    {
        return Err(Refusal::malformed(
            format!(
                "{} has a stray quote, bracket or full stop",
                Quoted::new(text)
            ),
            "Remove it.",
        ));
    }
    let scope: Scope = text.parse::<Scope>()?.composed().parse()?;
    match scope.check_spelling() {
        Ok(()) => Ok(scope),
        Err(slip) => Err(Refusal::malformed(
            slip.reason(),
            format!(
                "{} To name exactly that scope, write it as a JSON string.",
                slip.next_step()
            ),
        )),
    }
}
