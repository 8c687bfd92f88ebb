use std::fmt;

use crate::Refusal;

/// A setting that cannot be taken, and where it stands. It converts to a [`Refusal`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mistake {
    path: Vec<String>,
    rival: Option<Vec<String>>,
    refusal: Box<Refusal>,
    /// The steps of `path` as the reason names them, where `refusal` does not yet.
    place: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Step {
    Name(String),
    /// A place in a list, from 0.
    Item(usize),
    /// A place in a list of rules, from 0.
    Rule(usize),
}

impl Mistake {
    pub(super) fn at(path: &[&str], refusal: Refusal) -> Self {
        Self {
            path: owned(path),
            rival: None,
            refusal: refusal.within(Place(path)).into(),
            place: Vec::new(),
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

    /// The same mistake, as seen from the table that has it in its member `name`. The reason calls
    /// an item of `rules` by its number, as "rule 2".
    #[must_use]
    pub fn under(mut self, name: &str) -> Self {
        self.path.insert(0, name.into());
        match self.place.first() {
            Some(&Step::Item(position)) if name == "rules" => {
                self.place.remove(0);
                self.place.insert(0, Step::Rule(position));
            }
            _ => self.place.insert(0, Step::Name(name.into())),
        }
        self
    }

    /// The same mistake, as seen from the list that has it at `position`, from 0.
    #[must_use]
    pub fn at_item(mut self, position: usize) -> Self {
        self.path.insert(0, position.to_string());
        self.place.insert(0, Step::Item(position));
        self
    }

    /// The names that lead to the setting, outermost first, as the file spells them. An item of a
    /// list is named by its position, from 0.
    pub fn path(&self) -> &[String] {
        &self.path
    }

    /// The path of the setting that this one contradicts, if that is the mistake.
    pub fn rival(&self) -> Option<&[String]> {
        self.rival.as_deref()
    }
}

/// A mistake in the value that is being read. Each reader above it says [where](Mistake::under) that is.
impl From<Refusal> for Mistake {
    fn from(refusal: Refusal) -> Self {
        Self {
            path: Vec::new(),
            rival: None,
            refusal: refusal.into(),
            place: Vec::new(),
        }
    }
}

impl From<Mistake> for Refusal {
    fn from(mistake: Mistake) -> Self {
        let runs = mistake
            .place
            .chunk_by(|a, b| matches!((a, b), (Step::Name(_), Step::Name(_))));
        runs.rev().fold(*mistake.refusal, |refusal, run| match run {
            [Step::Item(position)] => refusal.within(format_args!("item {}", position + 1)),
            [Step::Rule(position)] => refusal.within(format_args!("rule {}", position + 1)),
            names => {
                let names = names.iter().filter_map(|step| match step {
                    Step::Name(name) => Some(name.as_str()),
                    Step::Item(_) | Step::Rule(_) => None,
                });
                refusal.within(Place(&Vec::from_iter(names)))
            }
        })
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let refusal = Refusal::from(self.clone());
        write!(f, "{}. {}", refusal.reason(), refusal.next_step())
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
