use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Code, Quoted, Refusal};

/// The case-sensitive name of a permission, such as `docs`, `repo/*` or `*`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(with = "String", extend("minLength" = 1))
)]
pub struct Scope(Arc<str>);

text_newtype!(Scope);

impl Scope {
    /// The characters that divide a scope into segments.
    pub const SEPARATORS: [char; 4] = ['-', ':', '.', '/'];

    /// Whether holding this scope includes `other`.
    ///
    /// It does when the two are equal, when this is `*`, or when this ends in a separator and `*`
    /// and `other` starts with what precedes the `*`. Any other `*` is an ordinary character.
    pub fn covers(&self, other: &Self) -> bool {
        match self.stem() {
            Some(stem) => other.0.starts_with(stem),
            None => self == other,
        }
    }

    /// Whether this is `*`, which covers everything.
    pub fn is_global(&self) -> bool {
        &*self.0 == "*"
    }

    /// Whether this covers scopes other than itself.
    pub fn is_wildcard(&self) -> bool {
        self.stem().is_some()
    }

    fn stem(&self) -> Option<&str> {
        self.0
            .strip_suffix('*')
            .filter(|stem| stem.is_empty() || stem.ends_with(Self::SEPARATORS))
    }
}

impl FromStr for Scope {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        if text.is_empty() {
            return Err(Refusal::malformed(
                "a scope is empty",
                "Name the scope, or use \"*\" for everything.",
            ));
        }
        Ok(Self(text.into()))
    }
}

/// One to [`Scopes::MAX`] scopes, in the order given.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(extend("minItems" = 1, "maxItems" = Scopes::MAX))
)]
pub struct Scopes(Arc<[Scope]>);

impl Scopes {
    /// The most scopes in one list.
    pub const MAX: usize = 256;

    /// A list of the named scopes. An empty list, an empty name and too many names are refused.
    pub fn new(names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Refusal> {
        let scopes = names
            .into_iter()
            .take(Self::MAX + 1)
            .map(|name| name.as_ref().parse())
            .collect::<Result<Arc<[Scope]>, _>>()?;
        match scopes.len() {
            0 => Err(Refusal::malformed(
                "the scope list is empty",
                "Name at least one scope.",
            )),
            1..=Self::MAX => Ok(Self(scopes)),
            _ => Err(Refusal::new(
                Code::TooLarge,
                format!("the list has more than {} scopes", Self::MAX),
                "Use fewer scopes, or a wildcard such as \"docs/*\".",
            )),
        }
    }

    /// Whether one of these covers `scope`.
    pub fn covers(&self, scope: &Scope) -> bool {
        self.iter().any(|held| held.covers(scope))
    }

    /// The first of `requested` that none of these covers. `None` means that all are covered.
    pub fn first_uncovered<'a>(&self, requested: &'a Self) -> Option<&'a Scope> {
        requested.iter().find(|scope| !self.covers(scope))
    }

    /// Whether the list includes `*`.
    pub fn is_global(&self) -> bool {
        self.iter().any(Scope::is_global)
    }

    /// Whether both lists name the same scopes, in any order.
    pub fn same_set(&self, other: &Self) -> bool {
        let within = |a: &Self, b: &Self| a.iter().all(|scope| b.0.contains(scope));
        within(self, other) && within(other, self)
    }

    /// The scopes, in order.
    pub fn iter(&self) -> std::slice::Iter<'_, Scope> {
        self.0.iter()
    }

    /// The scopes, as a slice that is never empty.
    pub fn as_slice(&self) -> &[Scope] {
        &self.0
    }
}

impl From<Scope> for Scopes {
    fn from(scope: Scope) -> Self {
        Self(Arc::new([scope]))
    }
}

impl<'a> IntoIterator for &'a Scopes {
    type Item = &'a Scope;
    type IntoIter = std::slice::Iter<'a, Scope>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

/// Shows the first eight scopes, each [`Quoted`].
impl fmt::Display for Scopes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        for (index, scope) in self.iter().take(SHOWN).enumerate() {
            let comma = if index == 0 { "" } else { ", " };
            write!(f, "{comma}{}", Quoted::new(scope))?;
        }
        match self.0.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}

impl<'de> Deserialize<'de> for Scopes {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(Vec::<String>::deserialize(deserializer)?)
            .map_err(|refusal| serde::de::Error::custom(refusal.reason()))
    }
}
