//! The `glob` operator.

/// Whether `c` is white space or a control character, which a `*` never stands for.
pub(super) fn is_gap(c: char) -> bool {
    c.is_whitespace() || c.is_control()
}

pub(super) fn has_gap(text: &str) -> bool {
    // With no early exit, this compiles to vector instructions.
    let is_plain = (text.bytes()).fold(true, |so_far, byte| so_far & byte.is_ascii_graphic());
    !is_plain && text.contains(is_gap)
}

/// `pattern` with one `*` for each run of them. It is then at most about twice as long as any text
/// that it matches, so matching every item of a list takes time linear in the list.
pub(super) fn simplify(pattern: &str) -> Box<str> {
    let mut kept = Vec::from_iter(pattern.chars());
    kept.dedup_by(|a, b| (*a, *b) == ('*', '*'));
    String::from_iter(kept).into()
}

/// Whether `pattern` matches the whole of `text`, in time linear in both.
///
/// Only a gap of the pattern can match a gap of the text, so the two are matched word by word.
pub(super) fn matches(pattern: &str, text: &str) -> bool {
    if !has_gap(text) {
        return matches_word(pattern, text);
    }
    pattern.matches(is_gap).eq(text.matches(is_gap))
        && (pattern.split(is_gap).zip(text.split(is_gap)))
            .all(|(pattern, word)| matches_word(pattern, word))
}

/// The earliest place of each piece leaves the most room for the rest, so nothing is tried twice.
fn matches_word(pattern: &str, word: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else {
        return pattern == word;
    };
    if rest.is_empty() {
        return word.starts_with(start);
    }
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = (word.strip_prefix(start)).and_then(|word| word.strip_suffix(end));
    let mut pieces = middle.split('*').filter(|piece| !piece.is_empty());
    between
        .and_then(|between| pieces.try_fold(between, |left, piece| Some(left.split_once(piece)?.1)))
        .is_some()
}
