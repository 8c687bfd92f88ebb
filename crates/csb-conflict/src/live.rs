use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use csb_envelope::{Digest, InstructionId, Level, Timestamp};

use crate::{Party, Policy};

/// The live instructions, indexed so that finding a newcomer's rivals never visits any other.
///
/// Every index is a B-tree: the order is the same on each replica, no insert pauses to rehash, and
/// memory goes back as rows leave.
#[derive(Clone, Debug, Default)]
pub(crate) struct Live {
    by_id: BTreeMap<InstructionId, Arc<Party>>,
    by_expiry: BTreeMap<(Timestamp, u64), Arc<Party>>,
    by_resource: BTreeMap<(Digest, u64), Arc<Party>>,
    /// Only those that something could oppose: above `inform`, with an action in the policy.
    by_stance: BTreeMap<(Stance, Strength), Arc<Party>>,
}

impl Live {
    pub(crate) fn insert(&mut self, party: Arc<Party>, policy: &Policy) {
        self.remove(party.id(), policy);
        let (resource, sequence) = (resource_key(&party), party.sequence());
        if let Some(key) = stance_key(&party, policy) {
            self.by_stance.insert(key, party.clone());
        }
        self.by_resource.insert((resource, sequence), party.clone());
        let expiry = (party.expires_at(), sequence);
        self.by_expiry.insert(expiry, party.clone());
        self.by_id.insert(party.id(), party);
    }

    pub(crate) fn remove(&mut self, id: InstructionId, policy: &Policy) {
        let Some(party) = self.by_id.remove(&id) else {
            return;
        };
        let sequence = party.sequence();
        if let Some(key) = stance_key(&party, policy) {
            self.by_stance.remove(&key);
        }
        self.by_resource.remove(&(resource_key(&party), sequence));
        self.by_expiry.remove(&(party.expires_at(), sequence));
    }

    pub(crate) fn find(&self, id: InstructionId) -> Option<&Arc<Party>> {
        self.by_id.get(&id)
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Party>> {
        self.by_id.values()
    }

    pub(crate) fn first_to_expire(&self) -> Option<&Arc<Party>> {
        self.by_expiry.values().next()
    }

    /// The last to arrive on the resource of `newcomer`.
    pub(crate) fn latest_beside(&self, newcomer: &Party) -> Option<&Arc<Party>> {
        let resource = resource_key(newcomer);
        let mut earlier = self.by_resource.range(..=(resource, u64::MAX));
        let (key, party) = earlier.next_back()?;
        (key.0 == resource).then_some(party)
    }

    /// Those above `inform` that `newcomer` opposes. Within an action the strongest comes first, so
    /// that a weak newcomer loses at the first comparison.
    pub(crate) fn opposed_to<'a>(
        &'a self,
        newcomer: &'a Party,
        policy: &'a Policy,
    ) -> impl Iterator<Item = &'a Arc<Party>> {
        let action = newcomer.instruction().action();
        let opposites = policy.opposites_of(action).flat_map(move |opposite| {
            let topic = topic(newcomer, opposite);
            self.within(topic, Included((Stance::first(topic), Strength::FIRST)))
        });
        let own = policy
            .is_exclusive(action)
            .then(|| Stance::of(newcomer, policy));
        let other_args = own.into_iter().flat_map(move |own| {
            let first = (Stance::first(own.topic), Strength::FIRST);
            let before = self.by_stance.range(first..(own, Strength::FIRST));
            let after = self.within(own.topic, Excluded((own, Strength::LAST)));
            before.map(|(_, party)| party).chain(after)
        });
        opposites.chain(other_args)
    }

    fn within(
        &self,
        topic: Digest,
        from: std::ops::Bound<(Stance, Strength)>,
    ) -> impl Iterator<Item = &Arc<Party>> {
        self.by_stance
            .range((from, Unbounded))
            .take_while(move |((stance, _), _)| stance.topic == topic)
            .map(|(_, party)| party)
    }
}

/// What an instruction wants: its resource and action, and its `args` if the action is exclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stance {
    topic: Digest,
    args: Digest,
}

impl Stance {
    pub(crate) fn of(party: &Party, policy: &Policy) -> Self {
        let instruction = party.instruction();
        let mut stance = Self::first(topic(party, instruction.action()));
        if policy.is_exclusive(instruction.action()) {
            // By JCS, `1` and `1.0` are one argument.
            stance.args = instruction.args_digest();
        }
        stance
    }

    pub(crate) fn digest(&self) -> Digest {
        Digest::of_all(&[self.topic.as_bytes(), self.args.as_bytes()])
    }

    fn first(topic: Digest) -> Self {
        Self {
            topic,
            args: Digest::from_bytes([0; 32]),
        }
    }
}

/// Rank, level and arrival, sorted as the default rules prefer them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Strength((u8, u8), Reverse<Level>, Reverse<u64>);

impl Strength {
    const FIRST: Self = Self((0, 0), Reverse(Level::Override), Reverse(u64::MAX));
    const LAST: Self = Self((u8::MAX, u8::MAX), Reverse(Level::Inform), Reverse(0));
}

fn stance_key(party: &Party, policy: &Policy) -> Option<(Stance, Strength)> {
    let action = party.instruction().action();
    let opposable = policy.is_exclusive(action) || policy.opposites_of(action).next().is_some();
    (opposable && party.level() > Level::Inform).then(|| {
        let (level, sequence) = (Reverse(party.level()), Reverse(party.sequence()));
        let strength = Strength(party.rank(), level, sequence);
        (Stance::of(party, policy), strength)
    })
}

fn resource_key(party: &Party) -> Digest {
    Digest::of(party.instruction().resource().as_str())
}

fn topic(party: &Party, action: &str) -> Digest {
    // UTF-8 has no 0xFF, so the two divide only one way.
    let resource = party.instruction().resource().as_str();
    Digest::of_all(&[resource.as_bytes(), &[0xFF], action.as_bytes()])
}
