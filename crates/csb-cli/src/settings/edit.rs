//! Writing settings into one of a home's TOML files, which keeps its other settings and its comments.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use csb::{Config, OwnRules, Refusal};
use csb_envelope::json::{self, Object, Value};
use csb_envelope::{Quoted, settings};
use toml_edit::{DocumentMut, Item, Table, TableLike, Value as Toml};

use super::own_rules;
use crate::input;

/// One of the home's files, with new settings in it.
pub(super) struct Edit {
    pub(super) path: PathBuf,
    before: String,
    document: DocumentMut,
    given: Vec<String>,
    /// The settings that were removed, since they gave a new one another value under another name.
    dropped: Vec<String>,
}

impl Edit {
    pub(super) fn of(home: &Path, name: &str, given: &Object) -> Result<Self> {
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
        let mut to_merge = given.clone();
        to_merge.retain(|name, _| !own_rules::is_policy(name));
        merge(document.as_table_mut(), as_toml(&to_merge)?.as_table())
            .map_err(|it| it.within(path.display()))?;
        Ok(Self {
            path,
            before,
            document,
            given: given.keys().cloned().collect(),
            dropped: Vec::new(),
        })
    }

    /// Puts each set of rules that is `given` in place of the file's. The file's other sets stay.
    pub(super) fn replace_rules(&mut self, given: &OwnRules) -> Result<(), Refusal> {
        let old: Config =
            (self.before.parse()).map_err(|it: Refusal| it.within(self.path.display()))?;
        own_rules::replace(self.document.as_table_mut(), &old.policy, given)
    }

    /// A setting has several names, and what is `given` replaces it under each. The comments above a
    /// name that is removed go to the end of the file.
    pub(super) fn drop_other_spellings(&mut self, given: &Object) -> Result<()> {
        loop {
            let file: Object = toml::from_str(&self.text())?;
            let Err(mistake) = settings::read::<Config>(&file) else {
                return Ok(());
            };
            let both = mistake.rival().map(|rival| [mistake.path(), rival]);
            let old = (both.into_iter().flatten()).find(|path| find(given, path).is_none());
            // At the top of the file this name sets two limits, and the other would go with it.
            let old = old.filter(|path| *path != ["max_chain_length"]);
            let removed =
                old.and_then(|path| Some((path, remove(self.document.as_table_mut(), path)?)));
            let Some((path, comments)) = removed else {
                return Err(Refusal::from(mistake).within(self.path.display()).into());
            };
            self.dropped.push(path.join("."));
            if comments.contains('#') {
                let end = self.document.trailing().as_str().unwrap_or_default();
                self.document.set_trailing(format!("{end}{comments}"));
            }
        }
    }

    pub(super) fn text(&self) -> String {
        self.document.to_string()
    }

    pub(super) fn is_change(&self) -> bool {
        self.text() != self.before
    }

    /// A node that is open follows the file, so it must never see half of it.
    pub(super) fn save(&self) -> std::io::Result<()> {
        // The file may be a link into a folder that is under version control.
        let path = fs::canonicalize(&self.path).unwrap_or_else(|_| self.path.clone());
        let folder = path.parent().unwrap_or(&path);
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        let old = fs::metadata(&path);
        if let Ok(old) = &old {
            file.as_file().set_permissions(old.permissions())?;
        }
        // After `sudo`, the service that owns the home must still be able to read it.
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            let owner = old.or_else(|_| fs::metadata(folder))?;
            if file.as_file().metadata()?.uid() != owner.uid() {
                fchown(&file, Some(owner.uid()), Some(owner.gid()))?;
            }
        }
        file.write_all(self.text().as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        Ok(())
    }

    pub(super) fn summary(&self) -> String {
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

pub(super) fn as_toml(file: &Object) -> Result<DocumentMut, Refusal> {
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
            let blank = new.is_table().then(implicit_table);
            table.insert(name, blank.map_or_else(|| new.clone(), Item::Table));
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
pub(super) fn implicit_table() -> Table {
    let mut table = Table::new();
    table.set_implicit(true);
    table
}

fn find<'a>(file: &'a Object, path: &[String]) -> Option<&'a Value> {
    let (first, rest) = path.split_first()?;
    (rest.iter()).try_fold(file.get(first)?, |table, name| table.get(name))
}

/// Removes the value at `path`, if there is one, and returns the comments that stood above it.
fn remove(table: &mut dyn TableLike, path: &[String]) -> Option<String> {
    let (name, rest) = path.split_first()?;
    if !rest.is_empty() {
        return remove(table.get_mut(name)?.as_table_like_mut()?, rest);
    }
    let above = table.key(name)?.leaf_decor().prefix();
    let comments = above
        .and_then(|text| text.as_str())
        .unwrap_or_default()
        .to_owned();
    table.remove(name).map(|_| comments)
}
