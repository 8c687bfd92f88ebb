use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use percent_encoding::percent_decode_str;

use crate::Did;

/// The aliases, such as `若兰 🌸`, by which sentences and queries name principals.
#[derive(Clone, Debug, Default)]
pub struct Names {
    principals: BTreeMap<String, Did>,
    /// Each principal's first alias in order.
    shown: HashMap<Did, String>,
}

impl Names {
    /// The principal that has exactly this alias.
    pub fn principal(&self, alias: &str) -> Option<&Did> {
        self.principals.get(alias)
    }

    /// Every alias, in order.
    pub fn aliases(&self) -> impl Iterator<Item = (&str, &Did)> {
        self.principals
            .iter()
            .map(|(alias, did)| (alias.as_str(), did))
    }

    /// What to call `did`: an alias, or else its last segment decoded. It is not escaped.
    pub fn name<'a>(&'a self, did: &'a Did) -> Cow<'a, str> {
        match self.alias(did) {
            Some(alias) => alias.into(),
            None => percent_decode_str(did.id()).decode_utf8_lossy(),
        }
    }

    /// The alias by which `did` is shown, if it has one.
    pub fn alias(&self, did: &Did) -> Option<&str> {
        self.shown.get(did).map(String::as_str)
    }
}

impl<'a> FromIterator<(&'a str, &'a Did)> for Names {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a Did)>>(aliases: I) -> Self {
        let principals: BTreeMap<String, Did> = aliases
            .into_iter()
            .map(|(alias, did)| (alias.into(), did.clone()))
            .collect();
        let shown = principals
            .iter()
            .rev()
            .map(|(alias, did)| (did.clone(), alias.clone()));
        Self {
            shown: shown.collect(),
            principals,
        }
    }
}
