//! Text for a terminal.

use std::fmt::Write;

use serde::Serialize;

/// Escapes what a terminal would act on rather than show, but for the line feed.
///
/// The escapes are JSON's, so JSON stays the same JSON.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || (character.is_control() && character != '\n') {
            _ = write!(shown, "\\u{:04x}", u32::from(character));
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Keeps someone else's text from starting a line of its own.
pub(crate) fn one_line(text: &str) -> String {
    printable(text).replace('\n', "\\n")
}

/// A value that someone is to judge: its JSON in full, as it is signed, with all that cannot be seen escaped.
pub(crate) fn exact(value: &impl Serialize) -> String {
    let json = match csb_envelope::json::canonical(value) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).into(),
        Err(_) => serde_json::json!(value).to_string(),
    };
    let mut shown = String::with_capacity(json.len());
    for character in json.chars() {
        if is_invisible(character) {
            for unit in character.encode_utf16(&mut [0; 2]) {
                _ = write!(shown, "\\u{unit:04x}");
            }
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Someone else's name for something: bare if it is plain ASCII, and otherwise [`exact`].
pub(crate) fn exact_name(name: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-/:*".contains(c);
    match !name.is_empty() && name.chars().all(is_plain) {
        true => name.into(),
        false => exact(&name),
    }
}

fn is_invisible(character: char) -> bool {
    match character {
        ' '..='~' => false,
        // Letters, marks and symbols that are drawn as nothing.
        '\u{34f}'
        | '\u{115f}'
        | '\u{1160}'
        | '\u{17b4}'
        | '\u{17b5}'
        | '\u{180b}'..='\u{180f}'
        | '\u{2800}'
        | '\u{3164}'
        | '\u{fe00}'..='\u{fe0f}'
        | '\u{ffa0}'
        | '\u{fffc}'
        | '\u{1d159}'
        | '\u{e0100}'..='\u{e01ef}' => true,
        // Rust escapes controls, formats, other spaces and the unassigned, but no accent that follows a letter.
        _ => String::from_iter(['a', character]).escape_debug().count() > 2,
    }
}

/// A heading, and under it each fact on one line beside its label. Empty facts are left out.
pub(crate) fn facts<'a>(
    heading: &str,
    facts: impl IntoIterator<Item = (&'a str, String)>,
) -> String {
    let mut text = one_line(heading);
    for (label, fact) in facts.into_iter().filter(|(_, fact)| !fact.is_empty()) {
        // A Chinese character takes two columns.
        let width = 11_usize.saturating_sub(label.chars().filter(|c| !c.is_ascii()).count());
        _ = write!(text, "\n  {label:<width$}  {}", one_line(&fact));
    }
    text
}

/// Aligned columns, or `empty` if there are no rows.
pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    empty: &str,
) -> String {
    let mut table = comfy_table::Table::new();
    table
        .load_style(comfy_table::presets::NOTHING)
        .set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| one_line(&cell))));
    table
        .column_iter_mut()
        .for_each(|column| _ = column.set_padding((0, 2)));
    if table.is_empty() {
        empty.into()
    } else {
        table.trim_fmt()
    }
}

pub(crate) fn joined(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(separator)
}

pub(crate) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}
