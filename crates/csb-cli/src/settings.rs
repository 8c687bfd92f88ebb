//! `csb import` of settings in JSON, which it writes into the home's TOML files.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use csb::{Config, Refusal};
use csb_envelope::json::{self, Object, Value};
use csb_envelope::{Quoted, settings};
use serde_json::json;
use toml_edit::{DocumentMut, Item, Table, TableLike, Value as Toml};

use crate::context::Context;
use crate::input;
use crate::output::one_line;

/// Whether `file` has a member that `config.toml` or `notices.toml` would take.
pub(crate) fn recognises(file: &Object) -> bool {
    file.keys().any(|name| is_setting(name))
}

/// Refuses a file of another kind that also has a block of settings, which its reader would pass over.
pub(crate) fn check_none_in(path: &Path, text: &str) -> Result<(), Refusal> {
    let file = json::parse_trusted_object(text.as_bytes())?;
    // The protocol's blocks all have two words. A v0.8 file may have a `memory` or a `language` of its own.
    match file
        .keys()
        .find(|name| name.contains('_') && is_setting(name))
    {
        None => Ok(()),
        Some(name) => Err(Refusal::malformed(
            format!(
                "{} also holds the settings {}",
                input::name(path),
                Quoted::new(name)
            ),
            "Import those from a file of their own.",
        )),
    }
}

fn is_setting(name: &str) -> bool {
    settings::knows::<Config>(name) || is_for_notices(name)
}

fn is_for_notices(name: &str) -> bool {
    csb::push::Config::BLOCKS.contains(&name)
}

/// Changes the settings that `text` gives, and keeps the rest of each file with its comments.
/// Nothing is written unless all of it can be honoured.
pub(crate) fn import(path: &Path, text: &str, context: &Context) -> Result<()> {
    let (for_config, for_notices) = read(text).map_err(|it| it.within(input::name(path)))?;
    context.node()?;
    let home = context.home()?;
    // Two imports at once would each write the file without the other's changes.
    let turn = File::open(home.join("did"))?;
    turn.lock()?;

    let mut edits = Vec::new();
    if !for_config.is_empty() {
        let mut edit = Edit::of(&home, "config.toml", &for_config)?;
        edit.drop_other_spellings(&for_config)?;
        edits.push(edit);
    }
    if !for_notices.is_empty() {
        let edit = Edit::of(&home, "notices.toml", &for_notices)?;
        let whole = edit.document.to_string().parse::<csb::push::Config>();
        whole.map_err(|error| refusal_of(error).within(edit.path.display()))?;
        edits.push(edit);
    }
    for edit in edits.iter().filter(|edit| edit.is_change()) {
        (edit.save()).with_context(|| format!("cannot write {}", edit.path.display()))?;
    }

    context.warn_of_unsent(&context.node()?);
    let summary = (edits.iter().map(Edit::summary).collect::<Vec<_>>()).join("; ");
    let changed = edits.iter().any(Edit::is_change);
    context.show(
        &json!({"kind": "settings", "summary": summary, "changed": changed, "warnings": []}),
        one_line(&summary),
    )
}

/// The settings for `config.toml`, and those for `notices.toml`. They are checked by themselves, so
/// that a mistake in them is not blamed on the home's files.
fn read(text: &str) -> Result<(Object, Object), Refusal> {
    let (for_notices, for_config): (Object, Object) = json::parse_object(text.as_bytes())?
        .into_iter()
        .partition(|(name, _)| is_for_notices(name));
    settings::read::<Config>(&for_config)?;
    csb::push::Config::from_json(&for_notices).map_err(refusal_of)?;
    Ok((for_config, for_notices))
}

fn refusal_of(error: csb::push::ConfigError) -> Refusal {
    let mistakes = error.to_string().replace('\n', " ");
    Refusal::malformed(mistakes.trim_end_matches('.'), "Nothing was changed.")
}

/// One of the home's files, with new settings in it.
struct Edit {
    path: PathBuf,
    before: String,
    document: DocumentMut,
    given: Vec<String>,
    /// The settings that were removed, since they gave a new one another value under another name.
    dropped: Vec<String>,
}

impl Edit {
    fn of(home: &Path, name: &str, given: &Object) -> Result<Self> {
        let path = home.join(name);
        let before = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            bytes => input::decode(&bytes?)?,
        };
        let mut document = match json::parse_object(before.as_bytes()) {
            Ok(file) => as_toml(&file)?,
            Err(_) => before.parse().map_err(|_| {
                let reason = format!("{} is not valid TOML", path.display());
                Refusal::malformed(reason, "Mend it first. `csb notices` names the line.")
            })?,
        };
        merge(document.as_table_mut(), as_toml(given)?.as_table())
            .map_err(|it| it.within(path.display()))?;
        Ok(Self {
            path,
            before,
            document,
            given: given.keys().cloned().collect(),
            dropped: Vec::new(),
        })
    }

    /// A setting has several names, and what is `given` replaces it under each.
    fn drop_other_spellings(&mut self, given: &Object) -> Result<()> {
        loop {
            let file: Object = toml::from_str(&self.document.to_string())?;
            let Err(mistake) = settings::read::<Config>(&file) else {
                return Ok(());
            };
            let both = mistake.rival().map(|rival| [mistake.path(), rival]);
            let old = (both.into_iter().flatten()).find(|path| find(given, path).is_none());
            match old.filter(|path| remove(self.document.as_table_mut(), path)) {
                Some(path) => self.dropped.push(path.join(".")),
                None => return Err(Refusal::from(mistake).within(self.path.display()).into()),
            }
        }
    }

    fn is_change(&self) -> bool {
        self.document.to_string() != self.before
    }

    /// A node that is open follows the file, so it must never see half of it.
    fn save(&self) -> std::io::Result<()> {
        // The file may be a link into a folder that is under version control.
        let path = fs::canonicalize(&self.path).unwrap_or_else(|_| self.path.clone());
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        if let Ok(old) = fs::metadata(&path) {
            file.as_file().set_permissions(old.permissions())?;
        }
        file.write_all(self.document.to_string().as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        Ok(())
    }

    fn summary(&self) -> String {
        let mut summary = format!("set {} in {}", self.given.join(", "), self.path.display());
        if !self.dropped.is_empty() {
            summary += &format!(", in place of {}", self.dropped.join(", "));
        }
        if !self.is_change() {
            summary += " (nothing changed)";
        }
        summary
    }
}

fn as_toml(file: &Object) -> Result<DocumentMut, Refusal> {
    let document = toml::to_string(file).ok().and_then(|it| it.parse().ok());
    document.ok_or_else(|| {
        Refusal::malformed(
            "a setting is null, or is a number that is too large",
            "Give it a value, or leave it out.",
        )
    })
}

/// Writes each value of `given` into `table`, where the comments around an old value stay.
fn merge(table: &mut dyn TableLike, given: &Table) -> Result<(), Refusal> {
    for (name, new) in given {
        if !table.contains_key(name) {
            table.insert(
                name,
                if new.is_table() {
                    Item::Table(implicit_table())
                } else {
                    new.clone()
                },
            );
        }
        let Some(old) = table.get_mut(name) else {
            continue;
        };
        match (old, new) {
            (Item::Table(old), Item::Table(new)) => merge(old, new)?,
            (Item::Value(Toml::InlineTable(old)), Item::Table(new)) => merge(old, new)?,
            (Item::Value(old), Item::Value(new)) if !old.is_inline_table() => {
                let comments = old.decor().clone();
                *old = new.clone();
                *old.decor_mut() = comments;
            }
            // Replacing it would lose a setting that the import does not give.
            _ => {
                return Err(Refusal::malformed(
                    format!(
                        "{} is one value in one file, and a table in the other",
                        Quoted::new(name)
                    ),
                    "Make that change by hand.",
                ));
            }
        }
    }
    Ok(())
}

/// A table whose heading is written only if it has values of its own.
fn implicit_table() -> Table {
    let mut table = Table::new();
    table.set_implicit(true);
    table
}

fn find<'a>(file: &'a Object, path: &[String]) -> Option<&'a Value> {
    let (first, rest) = path.split_first()?;
    (rest.iter()).try_fold(file.get(first)?, |table, name| table.get(name))
}

/// Returns whether there was a value at `path`.
fn remove(table: &mut dyn TableLike, path: &[String]) -> bool {
    match path {
        [] => false,
        [name] => table.remove(name).is_some(),
        [name, rest @ ..] => (table.get_mut(name).and_then(Item::as_table_like_mut))
            .is_some_and(|inner| remove(inner, rest)),
    }
}
