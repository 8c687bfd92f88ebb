//! Which of a confidential instruction's values its deciding rules compare or spend. Records keep no others.

use std::collections::BTreeMap;

use csb_envelope::Instruction;
use csb_envelope::json::{Object, Raw, Value};

use super::operators::{Fields, Operator, Operators};

/// An argument whose kept part would be longer than this is left out, since it may be a whole file.
const MAX_KEPT_BYTES: usize = 8 << 10;

/// The parts of one JSON value that rules look into. A limit on length reads none of the content.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Compared {
    is_whole: bool,
    members: BTreeMap<Box<str>, Self>,
    items: Option<Box<Self>>,
}

impl Compared {
    pub(super) fn add_fields(&mut self, fields: &Fields) {
        for (name, operators) in &fields.listed {
            self.member(name).add(operators);
        }
    }

    pub(super) fn add_spent(&mut self, argument: &str) {
        self.member(argument).is_whole = true;
    }

    fn member(&mut self, name: &str) -> &mut Self {
        self.members.entry(name.into()).or_default()
    }

    fn add(&mut self, operators: &Operators) {
        for operator in &operators.all {
            match operator {
                Operator::MaxLength(_) => {}
                Operator::Each(each) => self.items.get_or_insert_default().add(each),
                Operator::Fields(fields) => self.add_fields(fields),
                _ => self.is_whole = true,
            }
        }
    }

    fn is_empty(&self) -> bool {
        !self.is_whole
            && self
                .members
                .values()
                .chain(self.items.as_deref())
                .all(Self::is_empty)
    }

    /// `instruction` with only these parts of its arguments.
    pub(super) fn abridge(&self, instruction: &Instruction) -> Instruction {
        let args = instruction.args_document();
        let kept = self
            .kept_members(args.root())
            .filter_map(|(name, compared, value)| {
                Some((name, compared.keep(value, &mut { MAX_KEPT_BYTES })?))
            });
        instruction.abridged_to(&Object::from_iter(kept))
    }

    fn kept_members<'a>(&self, object: Raw<'a>) -> impl Iterator<Item = (String, &Self, Raw<'a>)> {
        object.members().filter_map(|(name, value)| {
            let compared = self.members.get(&*name).filter(|it| !it.is_empty())?;
            Some((name.into_owned(), compared, value))
        })
    }

    /// `None` if that takes more than `room`.
    fn keep(&self, value: Raw<'_>, room: &mut usize) -> Option<Value> {
        if self.is_whole || value.is_null() {
            *room = room.checked_sub(value.source().len())?;
            return Some(value.to_value());
        }
        *room = room.checked_sub("{},".len())?;
        match self.items.as_deref().filter(|_| value.is_array()) {
            Some(each) => value.items().map(|item| each.keep(item, room)).collect(),
            None => (self.kept_members(value))
                .map(|(name, compared, value)| Some((name, compared.keep(value, room)?)))
                .collect(),
        }
    }
}
