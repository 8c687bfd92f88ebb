//! What an instruction asks for, as the rules compare it and as the indexes name it.

use csb_envelope::{Digest, Instruction, Level};

use crate::action::Word;
use crate::outline::Outline;
use crate::{Party, Policy};

/// What an instruction wants: its resource and action, and its `args` if the action is exclusive.
/// Two spellings of one wish are one stance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stance {
    pub(crate) outline: Outline,
    pub(crate) word: Word,
    pub(crate) args: Option<Digest>,
}

impl Stance {
    pub(crate) fn of(asked: &Instruction, policy: &Policy) -> Self {
        let word = Word::of(asked.action());
        Self {
            outline: Outline::of(asked.resource()),
            args: policy.is_exclusive(&word).then(|| asked.args_digest()),
            word,
        }
    }

    /// Opposite actions meet anywhere in one branch of the tree. An exclusive action gives one
    /// resource its value, which says nothing of the resources above and below it.
    pub(crate) fn opposes(&self, other: &Self, policy: &Policy) -> bool {
        let (here, there) = (&self.outline, &other.outline);
        if self.word == other.word {
            self.args != other.args
                && (here == there
                    || here.without_query().as_ref() == Some(there)
                    || there.without_query().as_ref() == Some(here))
        } else {
            policy.opposites_of(&self.word).any(|it| *it == other.word) && here.overlaps(there)
        }
    }

    /// The same wish for the whole of `rival`'s resource, if that is the wider.
    pub(crate) fn widened_to(mut self, rival: &Party) -> Self {
        self.outline = self.outline.cut(rival.outline().depth());
        self
    }

    /// Awards and precedents hold this digest, so it is a stored format.
    pub(crate) fn digest(&self) -> Digest {
        self.digest_as(self.outline.as_str(), self.word.as_str())
    }

    /// Each digest that a stored row may have for this stance, which is that of `asked`. A row that
    /// 0.1.0 stored has the resource and the action as they were written.
    pub(crate) fn digests(&self, asked: &Instruction) -> Vec<Digest> {
        let synonyms = self.word.synonyms().iter().copied();
        let actions = synonyms.chain([self.word.as_str(), asked.action()]);
        let written = actions.map(|action| self.digest_as(asked.resource().as_str(), action));
        written.chain([self.digest()]).collect()
    }

    /// The digests of the same wish for this resource and for each one above it.
    pub(crate) fn digests_upwards(&self) -> impl Iterator<Item = Digest> {
        (self.outline.lineage()).map(|above| self.digest_as(above.as_str(), self.word.as_str()))
    }

    fn digest_as(&self, resource: &str, action: &str) -> Digest {
        // UTF-8 has no 0xFF, so the two divide only one way.
        let topic = Digest::of_all(&[resource.as_bytes(), &[0xFF], action.as_bytes()]);
        let args = self.args.unwrap_or(LOWEST_DIGEST);
        Digest::of_all(&[topic.as_bytes(), args.as_bytes()])
    }
}

impl Party {
    pub(crate) fn stance(&self, policy: &Policy) -> Stance {
        Stance::of(self.instruction(), policy)
    }

    pub(crate) fn outline(&self) -> Outline {
        Outline::of(self.instruction().resource())
    }

    pub(crate) fn word(&self) -> Word {
        Word::of(self.instruction().action())
    }

    /// Whether this is above `inform`, and opposed to `stance`.
    pub(crate) fn opposes(&self, stance: &Stance, policy: &Policy) -> bool {
        self.level() > Level::Inform && stance.opposes(&self.stance(policy), policy)
    }
}

/// The first and the last digest in an index.
pub(crate) const LOWEST_DIGEST: Digest = Digest::from_bytes([0; 32]);
pub(crate) const HIGHEST_DIGEST: Digest = Digest::from_bytes([u8::MAX; 32]);

/// A resource or an action in a key: the first half of its hash, as an instruction's id is.
pub(crate) type Name = u128;

pub(crate) fn name(text: &str) -> Name {
    let digest = Digest::of(text);
    Name::from_be_bytes(digest.as_bytes().first_chunk().copied().unwrap_or_default())
}

pub(crate) fn resource_name(party: &Party) -> Name {
    name(party.outline().as_str())
}
