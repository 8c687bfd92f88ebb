//! The live instructions, indexed so that finding a newcomer's rivals never visits any other.

use std::cmp::Reverse;
use std::sync::Arc;

use csb_envelope::json::Value;
use csb_envelope::{Digest, InstructionId, Level, Resource, Timestamp};
use csb_table::{Part, Table};

use super::clear;
use crate::aim::AimKey;
use crate::contender::{HIGHEST_ID, LOWEST_ID, Place};
use crate::stance::{HIGHEST_DIGEST, LOWEST_DIGEST, Name, Stance, name};
use crate::{Party, Policy};

/// No row depends on the policy: an instruction is listed whether or not anything could oppose it.
#[derive(Clone, Debug)]
pub(crate) struct Live {
    parties: Table<Place, Arc<Party>>,
    sequences: Table<InstructionId, u64>,
    by_expiry: Table<(Timestamp, Place)>,
    /// By resource as written, the latest first. Each has its expiry, and the digest of its `args` once it is
    /// in `by_args`.
    arrivals: Table<(Name, Position), (Timestamp, Option<Digest>)>,
    /// Those above `inform` with their expiries, by aim, the strongest first.
    by_action: Table<(AimKey, Position), Timestamp>,
    /// The same by resource as written, action and `args`. An instruction that has its resource to itself
    /// enters only when a second one comes.
    by_args: Table<(Name, Name, Digest, Position), Timestamp>,
    /// The index of a store whose `INDEX_VERSION` is 0. It is only ever emptied.
    unfolded: Table<UnfoldedKey, Value>,
}

/// A resource as written, then an action and its `args` if the list is of those.
type UnfoldedKey = (Name, Option<(Name, Option<Digest>)>, Position);

/// A rank within a list, and then the instruction, latest first.
type Position = (u64, Reverse<u64>, InstructionId);

/// No instruction has either of these positions.
const FIRST: Position = (0, Reverse(u64::MAX), LOWEST_ID);
const LAST: Position = (u64::MAX, Reverse(0), HIGHEST_ID);

impl Live {
    pub(super) fn in_part(part: Part<'_>) -> Self {
        Self {
            parties: part.table(10),
            sequences: part.table(11),
            by_expiry: part.table(12),
            unfolded: part.table(13),
            arrivals: part.table(14),
            by_action: part.table(15),
            by_args: part.table(16),
        }
    }

    /// Adds an instruction whose id is not live.
    pub(super) fn insert(&mut self, party: Arc<Party>) {
        self.index(&party);
        (self.by_expiry).insert((party.expires_at(), party.place()), ());
        self.sequences.insert(party.id(), party.sequence());
        self.parties.insert(party.place(), party);
    }

    /// Returns whether `id` was live.
    pub(super) fn remove(&mut self, id: InstructionId) -> bool {
        let sequence = self.sequences.take(&id);
        let Some(party) = sequence.and_then(|sequence| self.parties.take(&(sequence, id))) else {
            return false;
        };
        self.by_expiry.remove(&(party.expires_at(), party.place()));
        let resource = name(party.instruction().resource().as_str());
        let listed = self.arrivals.take(&(resource, arrival(&party)));
        if let Some((action, position)) = by_strength(&party) {
            self.by_action.remove(&(party.aim().key(), position));
            if let Some((_, Some(args))) = listed {
                self.by_args.remove(&(resource, action, args, position));
            }
        }
        true
    }

    pub(super) fn reindex(&mut self) {
        clear(&mut self.unfolded);
        clear(&mut self.arrivals);
        clear(&mut self.by_action);
        clear(&mut self.by_args);
        for place in Vec::from_iter(self.by_expiry.iter().map(|((_, place), ())| place)) {
            if let Some(party) = self.at(place) {
                self.index(&party);
            }
        }
    }

    fn index(&mut self, party: &Party) {
        let expiry = party.expires_at();
        let resource = name(party.instruction().resource().as_str());
        if self.latest_on(resource).is_none() {
            (self.arrivals).insert((resource, arrival(party)), (expiry, None));
        } else {
            if let Some(alone) = self.alone_on(resource) {
                self.index_with_args(resource, &alone);
            }
            self.index_with_args(resource, party);
        }
        if let Some((_, position)) = by_strength(party) {
            self.by_action.insert((party.aim().key(), position), expiry);
        }
    }

    fn index_with_args(&mut self, resource: Name, party: &Party) {
        let (expiry, args) = (party.expires_at(), party.instruction().args_digest());
        (self.arrivals).insert((resource, arrival(party)), (expiry, Some(args)));
        if let Some((action, position)) = by_strength(party) {
            (self.by_args).insert((resource, action, args, position), expiry);
        }
    }

    pub(crate) fn place_of(&self, id: InstructionId) -> Option<Place> {
        Some((self.sequences.get(&id)?, id))
    }

    pub(crate) fn at(&self, place: Place) -> Option<Arc<Party>> {
        self.parties.get(&place)
    }

    pub(crate) fn find(&self, id: InstructionId) -> Option<Arc<Party>> {
        self.at(self.place_of(id)?)
    }

    /// By id.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Arc<Party>> {
        (self.sequences.iter()).filter_map(|(id, sequence)| self.at((sequence, id)))
    }

    pub(crate) fn first_to_expire(&self) -> Option<(Timestamp, Place)> {
        self.by_expiry.first().map(|(key, ())| key)
    }

    /// The instructions on one resource with their expiries, the latest to arrive first.
    pub(crate) fn arrivals_on(
        &self,
        resource: &Resource,
    ) -> impl Iterator<Item = (Place, Timestamp)> + use<'_> {
        let resource = name(resource.as_str());
        let arrivals = self.arrivals.range((resource, FIRST)..=(resource, LAST));
        arrivals.map(|((_, position), (expiry, _))| (place(position), expiry))
    }

    /// The unexpired instructions above `inform` that oppose `stance`. Within an action the widest
    /// resource comes first, and on it the strongest, so that a weak newcomer loses early.
    pub(super) fn opposed_to<'a>(
        &'a self,
        stance: &Stance,
        policy: &'a Policy,
        now: Timestamp,
    ) -> impl Iterator<Item = Arc<Party>> + use<'a> {
        let opposites = (stance.aim.opposite_keys(policy).into_iter())
            .map(|keys| keys.into_inner())
            .flat_map(|(first, last)| self.by_action.range((first, FIRST)..=(last, LAST)))
            .map(|((_, position), expiry)| (position, expiry));
        let (mut alone, mut lists) = (None, Vec::new());
        if let Some((resource, args)) = &stance.value {
            let (resource, action) = (name(resource.as_str()), name(stance.aim.word.as_str()));
            let is_rival = |it: &Arc<Party>| {
                !it.is_expired(now) && it.word() == stance.aim.word && it.opposes(stance, policy)
            };
            alone = self.alone_on(resource).filter(is_rival);
            let key = |args, position| (resource, action, args, position);
            lists.push(key(LOWEST_DIGEST, FIRST)..=key(*args, FIRST));
            lists.push(key(*args, LAST)..=key(HIGHEST_DIGEST, LAST));
        }
        let other_args = (lists.into_iter())
            .flat_map(|list| self.by_args.range(list))
            .map(|((.., position), expiry)| (position, expiry));
        (opposites.chain(other_args))
            .filter(move |(_, expiry)| now < *expiry)
            .filter_map(|(position, _)| self.at(place(position)))
            .chain(alone)
    }

    /// The latest arrival on `resource`, and whether it is in `by_args`.
    fn latest_on(&self, resource: Name) -> Option<(Place, bool)> {
        let mut arrivals = self.arrivals.range((resource, FIRST)..=(resource, LAST));
        let ((_, position), (_, args)) = arrivals.next()?;
        Some((place(position), args.is_some()))
    }

    fn alone_on(&self, resource: Name) -> Option<Arc<Party>> {
        let (place, is_listed) = self.latest_on(resource)?;
        (!is_listed).then(|| self.at(place))?
    }
}

fn place((_, Reverse(sequence), id): Position) -> Place {
    (sequence, id)
}

fn arrival(party: &Party) -> Position {
    let lateness = !party.arrived_at().as_millis();
    (lateness, Reverse(party.sequence()), party.id())
}

/// The action of an instruction above `inform`, and its position among those who ask for that.
///
/// Rank and level sort as the default rules prefer them. Of equals the irreversible come first, so
/// that a conflict which names only some of a crowd names those.
fn by_strength(party: &Party) -> Option<(Name, Position)> {
    let ((hops, grants), asked) = (party.rank(), party.instruction());
    let level = Level::Override.distance(party.level());
    let strength = [1, hops, grants, level, u8::from(!asked.is_irreversible())];
    let strength = (strength.into_iter()).fold(0, |sum, byte| sum << 8 | u64::from(byte));
    let position = (strength, Reverse(party.sequence()), party.id());
    (party.level() > Level::Inform).then(|| (name(party.word().as_str()), position))
}
