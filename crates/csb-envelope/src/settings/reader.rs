use std::collections::BTreeMap;
use std::fmt::Display;

use super::{Mistake, Settings, is_same_name, value};
use crate::json::{Object, Value};
use crate::{Quoted, Refusal};

/// One of a setting's names, and how the value is written under that name.
pub type Spelling<T> = (&'static str, fn(&Value) -> Result<T, Refusal>);

/// A file of settings, which remembers the names that were asked for.
///
/// A name is a path with dots, such as `consensus_vote.timeout_ms`.
#[derive(Debug)]
pub struct Reader<'a> {
    file: &'a Object,
    /// The tables in which the settings that are being read may stand.
    tables: Vec<Vec<&'static str>>,
    known: Vec<Known>,
}

/// A place where a setting may stand.
#[derive(Debug)]
pub(super) struct Known {
    pub(super) path: Vec<&'static str>,
    /// Whether it is a table whose keys are the operator's own.
    pub(super) is_table: bool,
}

/// A value, and the names that lead to it as the file spells them.
type Found<'a> = (Vec<&'a str>, &'a Value);

impl<'a> Reader<'a> {
    pub(super) fn new(file: &'a Object) -> Self {
        Self {
            file,
            tables: vec![Vec::new()],
            known: Vec::new(),
        }
    }

    pub(super) fn known(&self) -> &[Known] {
        &self.known
    }

    /// Reads `part` from the table `name`.
    pub fn table_of(
        &mut self,
        name: &'static str,
        part: &mut impl Settings,
    ) -> Result<(), Mistake> {
        self.read_from(self.places(name), part)
    }

    /// Reads `part` from the table `name` and from beside it, so that a block which the protocol
    /// prints by itself can be pasted at the top of a file.
    pub fn part(&mut self, name: &'static str, part: &mut impl Settings) -> Result<(), Mistake> {
        self.read_from([self.places(name), self.tables.clone()].concat(), part)
    }

    /// Changes `setting` to the value of `name`, if the file has one.
    pub fn set<T: PartialEq>(
        &mut self,
        name: &'static str,
        setting: &mut T,
        read: fn(&Value) -> Result<T, Refusal>,
    ) -> Result<(), Mistake> {
        self.set_from(setting, &[(name, read)])
    }

    /// Like [`set`](Self::set), for a setting with several names. Those that are given must agree.
    pub fn set_from<T: PartialEq>(
        &mut self,
        setting: &mut T,
        spellings: &[Spelling<T>],
    ) -> Result<(), Mistake> {
        let mut given = Vec::new();
        for (name, read) in spellings {
            given.extend(self.read_each(name, read)?);
        }
        if let Some(value) = agreed(given)? {
            *setting = value;
        }
        Ok(())
    }

    /// The value of `name`, if the file has one.
    pub fn optional<T: PartialEq>(
        &mut self,
        name: &'static str,
        read: impl Fn(&Value) -> Result<T, Refusal>,
    ) -> Result<Option<T>, Mistake> {
        agreed(self.read_each(name, read)?)
    }

    /// Takes a setting that can have `only` one value, and refuses another because of `why`.
    pub fn fixed(
        &mut self,
        name: &'static str,
        only: impl Into<Value>,
        why: impl Display,
    ) -> Result<(), Mistake> {
        let only = only.into();
        let check = |given: &Value| match value::is_same(given, &only) {
            true => Ok(()),
            false => Err(Refusal::malformed(
                format!("{} cannot be honoured: {why}", value::describe(given)),
                format!("Write {only}, or leave it out."),
            )),
        };
        self.optional(name, check).map(drop)
    }

    /// Refuses a setting or a table that the protocol prints and that cannot be honoured at all.
    pub fn refuse(&mut self, name: &'static str, refusal: Refusal) -> Result<(), Mistake> {
        match self.find(name).first() {
            Some((path, _)) => Err(Mistake::at(path, refusal)),
            None => Ok(()),
        }
    }

    /// The members of the table `name`, whose keys are the operator's own.
    pub fn members<K: Ord, V>(
        &mut self,
        name: &'static str,
        read: impl Fn(&str, &Value) -> Result<(K, V), Refusal>,
    ) -> Result<BTreeMap<K, V>, Mistake> {
        self.learn(name, true);
        let mut table = BTreeMap::new();
        for (path, members) in self.find(name) {
            for (typed, value) in members.as_object().into_iter().flatten() {
                let at = |refusal| Mistake::at(&[&path[..], &[typed]].concat(), refusal);
                let (key, value) = read(typed, value).map_err(at)?;
                if table.insert(key, value).is_some() {
                    let reason = format!("{} is listed twice", Quoted::new(typed));
                    return Err(at(Refusal::malformed(reason, "Remove one of the two.")));
                }
            }
        }
        Ok(table)
    }

    /// The table `name`, which `read` takes as a whole and checks by itself.
    pub fn whole<T: PartialEq>(
        &mut self,
        name: &'static str,
        read: impl Fn(&Object) -> Result<T, Mistake>,
    ) -> Result<Option<T>, Mistake> {
        self.learn(name, true);
        let mut given = Vec::new();
        for (path, value) in self.find(name) {
            let place = |mistake| {
                path.iter()
                    .rfold(mistake, |it, name| Mistake::under(it, name))
            };
            let table = value.as_object().map(&read).transpose().map_err(place)?;
            given.extend(table.map(|table| (path, table)));
        }
        agreed(given)
    }

    fn read_from(
        &mut self,
        tables: Vec<Vec<&'static str>>,
        part: &mut impl Settings,
    ) -> Result<(), Mistake> {
        let outer = std::mem::replace(&mut self.tables, tables);
        let outcome = part.read(self);
        self.tables = outer;
        outcome
    }

    fn read_each<T>(
        &mut self,
        name: &'static str,
        read: impl Fn(&Value) -> Result<T, Refusal>,
    ) -> Result<Vec<(Vec<&'a str>, T)>, Mistake> {
        self.learn(name, false);
        // A table may have a setting's name, as `retention` does. Its members are checked later.
        let values = self.find(name).into_iter().filter(|it| !it.1.is_object());
        let read = |(path, value): Found<'a>| match read(value) {
            Ok(value) => Ok((path, value)),
            Err(refusal) => Err(Mistake::at(&path, refusal)),
        };
        values.map(read).collect()
    }

    fn learn(&mut self, name: &'static str, is_table: bool) {
        let places = self.places(name).into_iter();
        self.known
            .extend(places.map(|path| Known { path, is_table }));
    }

    fn find(&self, name: &'static str) -> Vec<Found<'a>> {
        let mut found = Vec::new();
        for place in self.places(name) {
            descend(self.file, &place, &mut Vec::new(), &mut found);
        }
        found
    }

    /// The paths at which `name` may stand.
    fn places(&self, name: &'static str) -> Vec<Vec<&'static str>> {
        let place = |table: &Vec<_>| table.iter().copied().chain(name.split('.')).collect();
        self.tables.iter().map(place).collect()
    }
}

fn descend<'a>(
    table: &'a Object,
    wanted: &[&str],
    path: &mut Vec<&'a str>,
    found: &mut Vec<Found<'a>>,
) {
    let Some((name, rest)) = wanted.split_first() else {
        return;
    };
    for (typed, value) in table.iter().filter(|(typed, _)| is_same_name(typed, name)) {
        path.push(typed);
        match value {
            _ if rest.is_empty() => found.push((path.clone(), value)),
            Value::Object(inner) => descend(inner, rest, path, found),
            _ => {}
        }
        path.pop();
    }
}

fn agreed<T: PartialEq>(given: Vec<(Vec<&str>, T)>) -> Result<Option<T>, Mistake> {
    let mut given = given.into_iter();
    let Some((first_path, first)) = given.next() else {
        return Ok(None);
    };
    match given.find(|(_, other)| *other != first) {
        Some((path, _)) => Err(Mistake::twice(&path, &first_path)),
        None => Ok(Some(first)),
    }
}
