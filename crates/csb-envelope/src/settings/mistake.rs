use std::fmt;

use crate::Refusal;

/// A setting that cannot be taken, and where it stands. It converts to a [`Refusal`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mistake {
    path: Vec<String>,
    rival: Option<Vec<String>>,
    refusal: Refusal,
}

impl Mistake {
    pub(super) fn at(path: &[&str], refusal: Refusal) -> Self {
        Self {
            path: owned(path),
            rival: None,
            refusal: refusal.within(Place(path)),
        }
    }

    /// One setting has two values, under two of its names.
    pub(super) fn twice(path: &[&str], rival: &[&str]) -> Self {
        let reason = format!("{} gives the same setting another value", Place(rival));
        Self {
            rival: Some(owned(rival)),
            ..Self::at(path, Refusal::malformed(reason, "Remove one of the two."))
        }
    }

    /// The names that lead to the setting, outermost first, as the file spells them.
    pub fn path(&self) -> &[String] {
        &self.path
    }

    /// The path of the setting that this one contradicts, if that is the mistake.
    pub fn rival(&self) -> Option<&[String]> {
        self.rival.as_deref()
    }
}

impl From<Mistake> for Refusal {
    fn from(mistake: Mistake) -> Self {
        mistake.refusal
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. {}", self.refusal.reason(), self.refusal.next_step())
    }
}

impl std::error::Error for Mistake {}

fn owned(path: &[&str]) -> Vec<String> {
    path.iter().map(|name| (*name).into()).collect()
}

/// Displays a path as TOML writes it, with any name that is not plain quoted and cut short.
pub(super) struct Place<'a>(pub(super) &'a [&'a str]);

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = |name: &str| {
            (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_alphanumeric() || c == '_')
        };
        let shown = self.0.iter().map(|name| match is_plain(name) {
            true => (*name).to_owned(),
            false => crate::Quoted::new(name).to_string(),
        });
        write!(f, "`{}`", shown.collect::<Vec<_>>().join("."))
    }
}
