//! An action and the part of the tree that it bears on, and how an index finds the opposite ones.

use std::ops::RangeInclusive;

use csb_envelope::Instruction;

use crate::Policy;
use crate::action::Word;
use crate::outline::{Outline, Reading, Route};
use crate::stance::{Name, name};

/// No policy changes an aim, so the indexes may hold it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Aim {
    pub(crate) word: Word,
    pub(crate) outline: Outline,
    pub(crate) query: Option<String>,
    /// Whether it bears on what lies below its resource.
    is_wide: bool,
}

/// An aim in an index: its action, its route, `WIDE` or `NARROW`, and its item.
pub(crate) type AimKey = (Name, Route, (u8, Option<Name>));

const WIDE: u8 = 0;
const NARROW: u8 = 1;

impl Aim {
    /// Only an instruction that `is_origins_own` bears on everything from the root.
    pub(crate) fn of(asked: &Instruction, is_origins_own: bool) -> Self {
        let (word, reading) = (Word::of(asked.action()), Reading::of(asked.resource()));
        let mut aim = Self {
            is_wide: (is_origins_own || reading.outline.depth() > 0)
                && (reading.is_partial || !word.spares_descendants()),
            query: reading.query,
            outline: reading.outline,
            word,
        };
        aim.is_wide &= aim.item().is_none();
        aim
    }

    /// The query or fragment, if the action is one for which that names an item.
    pub(crate) fn item(&self) -> Option<&str> {
        self.query.as_deref().filter(|_| !self.word.controls_work())
    }

    /// Whether some resource is subject to both.
    pub(crate) fn meets(&self, other: &Self) -> bool {
        if self.outline == other.outline {
            self.item().is_none() || other.item().is_none() || self.item() == other.item()
        } else {
            let holds =
                |one: &Self, other: &Self| one.is_wide && other.outline.is_within(&one.outline);
            holds(self, other) || holds(other, self)
        }
    }

    /// Whether this is on only a part of the resource of `other`.
    pub(crate) fn is_below(&self, other: &Self) -> bool {
        match self.outline == other.outline {
            true => self.query.is_some() && other.query.is_none(),
            false => self.outline.is_within(&other.outline),
        }
    }

    pub(crate) fn key(&self) -> AimKey {
        let width = if self.is_wide { WIDE } else { NARROW };
        let item = self.item().map(name);
        (
            name(self.word.as_str()),
            self.outline.route(),
            (width, item),
        )
    }

    /// The keys of all aims with this action and outline.
    pub(crate) fn namesakes(&self) -> RangeInclusive<AimKey> {
        let (action, route, _) = self.key();
        (action, route.clone(), (WIDE, None))..=(action, route, (NARROW, Some(Name::MAX)))
    }

    /// The keys of exactly the aims that this [meets](Self::meets) and that have an opposite action.
    /// Within an action they go from the root down.
    pub(crate) fn opposite_keys(&self, policy: &Policy) -> Vec<RangeInclusive<AimKey>> {
        let mut ranges = Vec::new();
        for opposite in policy.opposites_of(&self.word) {
            let (action, route) = (name(opposite.as_str()), self.outline.route());
            let key = |route: &Route, width, item| (action, route.clone(), (width, item));
            for above in route.ancestors() {
                ranges.push(key(&above, WIDE, None)..=key(&above, WIDE, Some(Name::MAX)));
            }
            let mut first = key(&route, WIDE, None);
            if let Some(item) = self.item() {
                for item in [None, Some(name(item))] {
                    let keys = [WIDE, NARROW].map(|width| key(&route, width, item));
                    ranges.extend(keys.map(|key| key.clone()..=key));
                }
                first = key(&route, u8::MAX, None);
            }
            let last = match self.is_wide {
                true => route.past_descendants(),
                false => route,
            };
            ranges.push(first..=key(&last, u8::MAX, None));
        }
        ranges
    }
}
