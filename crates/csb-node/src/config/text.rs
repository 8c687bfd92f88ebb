//! Reading settings from TOML, so that a mistake has its line.

use csb_envelope::json::Object;
use csb_envelope::{Refusal, settings};
use toml::de::DeTable;

use crate::config::Config;

pub(super) fn read_toml(text: &str) -> Result<Config, Refusal> {
    let file: Object = toml::from_str(text).map_err(|error| not_toml(text, &error))?;
    settings::read(&file).map_err(|mistake| {
        let line = line_at(text, offset_of(mistake.path(), text));
        Refusal::from(mistake).within(format_args!("line {line}"))
    })
}

fn not_toml(text: &str, error: &toml::de::Error) -> Refusal {
    let number = line_at(text, error.span().map(|span| span.start));
    let line = text.lines().nth(number - 1).unwrap_or_default().trim();
    let next_step = match line {
        _ if line.starts_with('{') => {
            "This file is TOML. Give JSON to `csb import --settings` instead."
        }
        _ if line.starts_with("```") => "Remove the code fence that was pasted with the settings.",
        _ if line.contains(['“', '”', '‘', '’', '＝', '，', '【', '\u{a0}', '\u{3000}']) => {
            "Type its quotes, spaces and other marks in ASCII, like language = \"zh\"."
        }
        _ => "Correct that line, or remove it to use the default.",
    };
    let cause = error.message().replace(char::is_control, " ");
    Refusal::malformed(format!("line {number}: {cause}"), next_step)
}

/// Where the last name of `path` stands in `text`.
fn offset_of(path: &[String], text: &str) -> Option<usize> {
    let file = DeTable::parse(text).ok()?;
    let (last, tables) = path.split_last()?;
    let table = tables.iter().try_fold(file.get_ref(), |table, name| {
        table.get(name.as_str())?.get_ref().as_table()
    })?;
    Some(table.get_key_value(last.as_str())?.0.span().start)
}

fn line_at(text: &str, offset: Option<usize>) -> usize {
    let before = offset.and_then(|offset| text.get(..offset));
    before.unwrap_or_default().matches('\n').count() + 1
}
