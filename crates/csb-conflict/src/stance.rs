//! What an instruction asks for, as the rules compare it and as the indexes name it.

use csb_envelope::{Digest, Level};

use crate::{Party, Policy};

/// What an instruction wants: its resource and action, and its `args` if the action is exclusive.
///
/// Awards and precedents hold this digest, so it is a stored format.
pub(crate) fn stance(party: &Party, policy: &Policy) -> Digest {
    let (resource, action) = (party.instruction().resource(), party.instruction().action());
    // UTF-8 has no 0xFF, so the two divide only one way.
    let topic = Digest::of_all(&[resource.as_str().as_bytes(), &[0xFF], action.as_bytes()]);
    let args = match policy.is_exclusive(action) {
        true => args_digest(party),
        false => LOWEST_DIGEST,
    };
    Digest::of_all(&[topic.as_bytes(), args.as_bytes()])
}

/// Whether `newcomer` opposes `incumbent`, which is on the same resource and above `inform`.
pub(crate) fn opposes(newcomer: &Party, incumbent: &Party, policy: &Policy) -> bool {
    let [action, other] = [newcomer, incumbent].map(|party| party.instruction().action());
    incumbent.level() > Level::Inform
        && (policy.opposites_of(action).any(|it| it == other)
            || action == other
                && policy.is_exclusive(action)
                && args_digest(newcomer) != args_digest(incumbent))
}

/// By JCS, `1` and `1.0` are one argument.
pub(crate) fn args_digest(party: &Party) -> Digest {
    party.instruction().args_digest()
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
    name(party.instruction().resource().as_str())
}
