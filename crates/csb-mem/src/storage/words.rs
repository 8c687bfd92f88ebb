//! Splits text into the words of the full-text index.
//!
//! Text is folded by NFKC and to lower case. Scripts that put no spaces between words are indexed
//! by each character and each pair, so a two-character Chinese name matches with no dictionary.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// Visits every word under which `text` can be found.
pub(crate) fn of_text(text: &str, visit: impl FnMut(&str)) {
    split(text, true, visit);
}

/// The words to look for, each once. A character stands alone only where it has no neighbour.
pub(crate) fn of_question(text: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    split(text, false, |word| words.push(word.into()));
    words.sort_unstable();
    words.dedup();
    words
}

/// A name without its case, punctuation and emoji, so that `若兰` is `若兰 🌸`.
pub(crate) fn bare(name: &str) -> String {
    let bare: String = fold(name)
        .chars()
        .filter(|c| class(*c) != Class::Other)
        .collect();
    if bare.is_empty() { name.into() } else { bare }
}

fn split(text: &str, every_character: bool, mut visit: impl FnMut(&str)) {
    let text = fold(text);
    let mut rest = text.as_str();
    while let Some(kind) = rest.chars().next().map(class) {
        let (run, after) = rest.split_at(rest.find(|c| class(c) != kind).unwrap_or(rest.len()));
        rest = after;
        match kind {
            Class::Other => {}
            Class::Spaced => visit(run),
            Class::Unspaced => {
                let mut previous = None;
                for (start, c) in run.char_indices() {
                    let end = start + c.len_utf8();
                    let alone = (every_character || c.len_utf8() == run.len()).then_some(start);
                    alone
                        .into_iter()
                        .chain(previous)
                        .filter_map(|from| run.get(from..end))
                        .for_each(&mut visit);
                    previous = Some(start);
                }
            }
        }
    }
}

fn fold(text: &str) -> String {
    match text.is_ascii() {
        true => text.to_ascii_lowercase(),
        false => text.nfkc().flat_map(char::to_lowercase).collect(),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Spaced,
    Unspaced,
    Other,
}

fn class(c: char) -> Class {
    match c {
        _ if c.is_ascii() => {
            if c.is_ascii_alphanumeric() {
                Class::Spaced
            } else {
                Class::Other
            }
        }
        // Thai and Lao, kana, Han, and Hangul, whose particles join the word before.
        '\u{e01}'..='\u{eff}'
        | '\u{3041}'..='\u{30fa}'
        | '\u{30fc}'
        | '\u{3400}'..='\u{4dbf}'
        | '\u{4e00}'..='\u{9fff}'
        | '\u{ac00}'..='\u{d7a3}'
        | '\u{20000}'..='\u{323af}' => Class::Unspaced,
        // Variation selectors are marks, but belong to the emoji before them.
        '\u{fe00}'..='\u{fe0f}' => Class::Other,
        _ if c.is_alphanumeric() || is_combining_mark(c) => Class::Spaced,
        _ => Class::Other,
    }
}
