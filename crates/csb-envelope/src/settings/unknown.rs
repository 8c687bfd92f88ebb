//! Refusing the names that nobody asked for, and saying what was likely meant.

use super::mistake::Place;
use super::reader::Known;
use super::{Mistake, is_same_name};
use crate::Refusal;
use crate::json::{Object, Value};

/// No name that resembles a setting is longer.
const MAX_NAME_BYTES: usize = 64;

pub(super) fn check(file: &Object, known: &[Known]) -> Result<(), Mistake> {
    check_table(file, &[], &known.iter().collect::<Vec<_>>(), known)
}

/// `here` are those of `all` the settings that lie below `path`.
fn check_table(
    table: &Object,
    path: &[&str],
    here: &[&Known],
    all: &[Known],
) -> Result<(), Mistake> {
    let depth = path.len();
    for (name, value) in table {
        let path = [path, &[name]].concat();
        let is_named = |it: &&Known| it.path.get(depth).is_some_and(|it| is_same_name(name, it));
        let (exact, below): (Vec<&Known>, Vec<&Known>) = (here.iter().copied().filter(is_named))
            .partition(|known| known.path.len() == path.len());
        let refusal = match value {
            _ if exact.iter().any(|it| it.is_table == value.is_object()) => continue,
            _ if exact.is_empty() && below.is_empty() => {
                Refusal::malformed("there is no such setting", advice(name, depth, here, all))
            }
            Value::Object(inner) if !below.is_empty() => {
                check_table(inner, &path, &below, all)?;
                continue;
            }
            Value::Object(_) => Refusal::malformed("it is a table", "Give it one value."),
            _ => Refusal::malformed("it is one value", "Make it a table of settings."),
        };
        return Err(Mistake::at(&path, refusal));
    }
    Ok(())
}

fn advice(name: &str, depth: usize, here: &[&Known], all: &[Known]) -> String {
    let elsewhere = all.iter().find_map(|known| {
        let at = known.path.iter().position(|it| is_same_name(name, it))?;
        known.path.get(..at)
    });
    match elsewhere {
        Some([]) => return "Move it to the top of the file, outside every table.".into(),
        Some(table) => return format!("Move it into the table {}.", Place(table)),
        None => {}
    }

    let mut names = Vec::new();
    for name in here.iter().filter_map(|known| known.path.get(depth)) {
        if !names.contains(name) {
            names.push(*name);
        }
    }
    match nearest(name, names.iter().copied()) {
        Some(nearest) => format!("Write `{nearest}`, if that was meant."),
        None => format!("Remove it, or use one of: {}.", names.join(", ")),
    }
}

/// The one of `names` that `typed` is likeliest to be a misspelling of, if any is within two slips.
pub fn nearest<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let is_short = |name: &&str| name.len().max(typed.len()) <= MAX_NAME_BYTES;
    let slips = |name: &&str| strsim::osa_distance(&typed.to_lowercase(), &name.to_lowercase());
    let nearest = names.into_iter().filter(is_short).min_by_key(slips);
    nearest.filter(|name| slips(name) <= 2)
}
