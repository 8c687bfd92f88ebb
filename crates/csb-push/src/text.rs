//! Text that stays text in a terminal, a chat message or a mail, and fits a channel's limit.

use csb_envelope::Quoted;
use serde::{Deserialize, Deserializer};

use crate::Notice;

const MAX_BYTES: usize = 16 * 1024;

/// The most bytes that a split gives up so as not to cut a character.
const SLACK: usize = 3;

/// What each notice and each message starts with. A bot may refuse a message without its keyword.
const MARK: &str = "[CSB] ";

/// What stands between two notices in one message.
pub(crate) const GAP: &str = "\n\n";

/// Makes `text` unable to mention anyone or steer a terminal, and cuts it to [`MAX_BYTES`].
///
/// Feishu reads `<at …>` and WeCom `<@…>` inside plain text, and neither documents an escape.
pub(crate) fn inert(text: &str) -> String {
    let mut out = String::with_capacity(text.len().min(MAX_BYTES));
    for c in text.chars() {
        out.push(match c {
            '<' => '＜',
            '@' => '＠',
            '\n' => c,
            // Line separators and the controls that reorder text.
            '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => ' ',
            _ if c.is_control() => ' ',
            _ => c,
        });
        if out.len() > MAX_BYTES {
            while out.len() + '…'.len_utf8() > MAX_BYTES {
                out.pop();
            }
            out.push('…');
            break;
        }
    }
    out
}

pub(crate) fn deserialize_inert<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    String::deserialize(from).map(|text| inert(&text))
}

/// Someone else's sentence as one short line, so that it cannot pose as another part of a notice.
pub(crate) fn line(text: &str) -> String {
    const MAX_CHARS: usize = 400;
    let mut chars = text.chars().map(|c| if c == '\n' { ' ' } else { c });
    let mut line: String = chars.by_ref().take(MAX_CHARS).collect();
    line.extend(chars.next().map(|_| '…'));
    inert(&line)
}

/// Whether `text` is one short word, which needs no quotes.
pub(crate) fn is_word(text: &str) -> bool {
    (1..=96).contains(&text.chars().count())
        && text
            .chars()
            .all(|c| c.is_alphanumeric() || ".-_".contains(c))
}

/// Someone else's id or verb, in quotes unless it is one word.
pub(crate) fn word(text: &str) -> String {
    match is_word(text) {
        true => text.into(),
        false => Quoted::new(text).to_string(),
    }
}

/// A notice as a person reads it. The id lets them acknowledge it and spot a duplicate.
pub(crate) fn paragraph(notice: &Notice) -> String {
    format!("{MARK}{}\n{}", notice.text(), notice.id())
}

/// The length of [`paragraph`], without building it.
pub(crate) fn paragraph_len(notice: &Notice) -> usize {
    MARK.len() + "\nntc_".len() + 32 + notice.text().len()
}

/// Cuts [`paragraph`]s on character boundaries into marked pieces of at most `limit` bytes.
pub(crate) fn split(text: &str, limit: usize) -> Vec<String> {
    let mut text = text.strip_prefix(MARK).unwrap_or(text);
    let room = limit.saturating_sub(MARK.len());
    let mut pieces = Vec::new();
    while text.len() > room {
        let Some((piece, rest)) = (1..=room).rev().find_map(|at| text.split_at_checked(at)) else {
            break;
        };
        pieces.push([MARK, piece].concat());
        text = rest;
    }
    pieces.push([MARK, text].concat());
    pieces
}

/// The most pieces that [`split`] makes of `len` bytes.
pub(crate) fn pieces(len: usize, limit: usize) -> usize {
    match len <= limit {
        true => 1,
        false => len.div_ceil(limit.saturating_sub(MARK.len() + SLACK).max(1)),
    }
}
