//! What an instruction asks for, as the rules compare it and as the indexes name it.

use csb_envelope::{Digest, Instruction, Level, Resource};

use crate::action::Word;
use crate::aim::Aim;
use crate::outline::Outline;
use crate::{Party, Policy};

/// What an instruction wants. Two spellings of one wish are one stance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stance {
    pub(crate) aim: Aim,
    /// For an exclusive action: its resource as it was written, and the digest of its `args`.
    pub(crate) value: Option<(Resource, Digest)>,
}

impl Stance {
    pub(crate) fn of(asked: &Instruction, aim: Aim, policy: &Policy) -> Self {
        let value = || (asked.resource().clone(), asked.args_digest());
        Self {
            value: policy.is_exclusive(&aim.word).then(value),
            aim,
        }
    }

    /// Opposite actions meet anywhere in one branch of the tree. An exclusive action gives one
    /// resource its value, which says nothing of any other, however alike their names are.
    pub(crate) fn opposes(&self, other: &Self, policy: &Policy) -> bool {
        let (own, others) = (&self.aim, &other.aim);
        if own.word == others.word {
            let values = self.value.as_ref().zip(other.value.as_ref());
            values.is_some_and(|((here, one), (there, other))| here == there && one != other)
        } else {
            policy.opposites_of(&own.word).any(|it| *it == others.word) && own.meets(others)
        }
    }

    /// The digest of the same wish for the whole of `rival`'s resource, if that is the wider.
    pub(crate) fn digest_widened_to(&self, rival: &Party) -> Digest {
        let (aim, rival) = (&self.aim, rival.aim());
        if self.value.is_some() || (aim.item().is_some() && !aim.is_below(&rival)) {
            return self.digest();
        }
        let outline = aim.outline.cut(rival.outline.depth());
        self.digest_as(outline.as_str(), aim.word.as_str())
    }

    /// Awards and precedents hold this digest, so it is a stored format.
    pub(crate) fn digest(&self) -> Digest {
        let (outline, word) = (self.aim.outline.as_str(), self.aim.word.as_str());
        match (&self.value, &self.aim.query) {
            (Some((resource, _)), _) => self.digest_as(resource.as_str(), word),
            (None, Some(query)) => self.digest_as(&format!("{outline}?{query}"), word),
            (None, None) => self.digest_as(outline, word),
        }
    }

    /// Each digest that a stored row may have for this stance, which is that of `asked`. A row that
    /// 0.1.0 stored has the resource and the action as they were written.
    pub(crate) fn digests(&self, asked: &Instruction) -> Vec<Digest> {
        let synonyms = self.aim.word.synonyms().iter().copied();
        let actions = synonyms.chain([self.aim.word.as_str(), asked.action()]);
        let written = actions.map(|action| self.digest_as(asked.resource().as_str(), action));
        written.chain([self.digest()]).collect()
    }

    /// The digests of the same wish for this resource and for each one above it.
    pub(crate) fn digests_upwards(&self) -> impl Iterator<Item = Digest> {
        let Aim { outline, word, .. } = &self.aim;
        (outline.lineage()).map(|above| self.digest_as(above.as_str(), word.as_str()))
    }

    pub(crate) fn args(&self) -> Option<Digest> {
        self.value.as_ref().map(|(_, args)| *args)
    }

    fn digest_as(&self, resource: &str, action: &str) -> Digest {
        // UTF-8 has no 0xFF, so the two divide only one way.
        let topic = Digest::of_all(&[resource.as_bytes(), &[0xFF], action.as_bytes()]);
        let args = self.args().unwrap_or(LOWEST_DIGEST);
        Digest::of_all(&[topic.as_bytes(), args.as_bytes()])
    }
}

impl Party {
    pub(crate) fn stance(&self, policy: &Policy) -> Stance {
        Stance::of(self.instruction(), self.aim(), policy)
    }

    pub(crate) fn aim(&self) -> Aim {
        Aim::of(self.instruction(), self.is_local_origins_own())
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
    Name::from_be_bytes(Digest::of(text).prefix())
}

pub(crate) fn resource_name(party: &Party) -> Name {
    name(party.outline().as_str())
}
