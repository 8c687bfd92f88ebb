//! The live instructions, indexed so that finding a newcomer's rivals never visits any other.

use std::cmp::Reverse;
use std::ops::RangeInclusive;
use std::sync::Arc;

use csb_envelope::{Digest, InstructionId, Level, Resource, Timestamp};
use csb_table::{Part, Table};

use crate::contender::{HIGHEST_ID, LOWEST_ID, Place};
use crate::stance::{
    HIGHEST_DIGEST, LOWEST_DIGEST, Name, args_digest, name, opposes, resource_name,
};
use crate::{Party, Policy};

/// No row depends on the policy: an instruction is listed whether or not anything could oppose it.
#[derive(Clone, Debug)]
pub(crate) struct Live {
    parties: Table<Place, Arc<Party>>,
    sequences: Table<InstructionId, u64>,
    by_expiry: Table<(Timestamp, Place)>,
    /// All the lists of one resource are neighbours. An instruction that has its resource to itself
    /// is only in the list of arrivals, and enters the others when a second one comes.
    by_resource: Table<Entry, Listing>,
}

/// A resource, one of its lists, a position in that list, and the instruction, latest first.
type Entry = (Name, List, u64, (Reverse<u64>, InstructionId));

/// - `None` lists every arrival, the latest first.
/// - An action lists those above `inform` that ask for it, the strongest first.
/// - An action with a digest lists those of them that have these `args`.
type List = Option<(Name, Option<Digest>)>;

/// An instruction's expiry and, in the list of arrivals, the digest of its `args` once it has
/// entered the other lists.
type Listing = (Timestamp, Option<Digest>);

impl Live {
    pub(super) fn in_part(part: Part<'_>) -> Self {
        Self {
            parties: part.table(10),
            sequences: part.table(11),
            by_expiry: part.table(12),
            by_resource: part.table(13),
        }
    }

    /// Adds an instruction whose id is not live.
    pub(super) fn insert(&mut self, party: Arc<Party>) {
        let (resource, expiry) = (resource_name(&party), party.expires_at());
        let latest = self.by_resource.range(whole(resource, None)).next();
        match latest {
            None => (self.by_resource).insert(arrival(resource, &party), (expiry, None)),
            Some((entry, (_, args))) => {
                if args.is_none()
                    && let Some(alone) = self.at(place(entry))
                {
                    self.enter_every_list(resource, &alone);
                }
                self.enter_every_list(resource, &party);
            }
        }
        self.by_expiry.insert((expiry, party.place()), ());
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
        let resource = resource_name(&party);
        if let Some((_, Some(args))) = self.by_resource.take(&arrival(resource, &party)) {
            for entry in by_strength(resource, &party, args) {
                self.by_resource.remove(&entry);
            }
        }
        true
    }

    fn enter_every_list(&mut self, resource: Name, party: &Party) {
        let (expiry, args) = (party.expires_at(), args_digest(party));
        (self.by_resource).insert(arrival(resource, party), (expiry, Some(args)));
        for entry in by_strength(resource, party, args) {
            self.by_resource.insert(entry, (expiry, None));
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

    /// The instructions on `resource` with their expiries, the latest to arrive first.
    pub(crate) fn arrivals_on(
        &self,
        resource: &Resource,
    ) -> impl Iterator<Item = (Place, Timestamp)> + use<'_> {
        let arrivals = self.by_resource.range(whole(name(resource.as_str()), None));
        arrivals.map(|(entry, (expiry, _))| (place(entry), expiry))
    }

    /// The unexpired instructions above `inform` that `newcomer` opposes. Within an action the
    /// strongest comes first, so that a weak newcomer loses at the first comparison.
    pub(crate) fn opposed_to<'a>(
        &'a self,
        newcomer: &'a Party,
        policy: &'a Policy,
        now: Timestamp,
    ) -> impl Iterator<Item = Arc<Party>> + use<'a> {
        let (mut alone, mut lists) = (None, Vec::new());
        if policy.is_opposable(newcomer.instruction().action()) {
            let resource = resource_name(newcomer);
            match self.by_resource.range(whole(resource, None)).next() {
                Some((entry, (_, None))) => alone = self.at(place(entry)),
                Some(_) => lists = opposed_lists(resource, newcomer, policy),
                None => {}
            }
        }
        let listed = (lists.into_iter())
            .flat_map(|list| self.by_resource.range(list))
            .filter(move |(_, (expiry, _))| now < *expiry)
            .filter_map(|(entry, _)| self.at(place(entry)));
        let alone = alone.filter(|it| !it.is_expired(now) && opposes(newcomer, it, policy));
        alone.into_iter().chain(listed)
    }
}

fn opposed_lists(resource: Name, newcomer: &Party, policy: &Policy) -> Vec<RangeInclusive<Entry>> {
    let action = newcomer.instruction().action();
    let opposites = policy.opposites_of(action);
    let mut lists = Vec::from_iter(opposites.map(|it| whole(resource, Some((name(it), None)))));
    if policy.is_exclusive(action) {
        let action = name(action);
        let [lowest, own, highest] = [LOWEST_DIGEST, args_digest(newcomer), HIGHEST_DIGEST]
            .map(|args| whole(resource, Some((action, Some(args)))));
        // No instruction has the position at either end of a list, so these leave out all of `own`.
        lists.extend([*lowest.start()..=*own.start(), *own.end()..=*highest.end()]);
    }
    lists
}

fn whole(resource: Name, list: List) -> RangeInclusive<Entry> {
    let first = (resource, list, 0, (Reverse(u64::MAX), LOWEST_ID));
    first..=(resource, list, u64::MAX, (Reverse(0), HIGHEST_ID))
}

fn place((.., (Reverse(sequence), id)): Entry) -> Place {
    (sequence, id)
}

fn arrival(resource: Name, party: &Party) -> Entry {
    let who = (Reverse(party.sequence()), party.id());
    (resource, None, !party.arrived_at().as_millis(), who)
}

/// Rank and level sort as the default rules prefer them. Of equals the irreversible come first, so
/// that a conflict which names only some of a crowd names those.
fn by_strength(resource: Name, party: &Party, args: Digest) -> impl Iterator<Item = Entry> + use<> {
    let ((hops, grants), asked) = (party.rank(), party.instruction());
    let level = Level::Override.distance(party.level());
    let strength = [1, hops, grants, level, u8::from(!asked.is_irreversible())];
    let strength = (strength.into_iter()).fold(0, |sum, byte| sum << 8 | u64::from(byte));
    let (action, who) = (
        name(asked.action()),
        (Reverse(party.sequence()), party.id()),
    );
    let lists = (party.level() > Level::Inform).then_some([None, Some(args)]);
    (lists.into_iter().flatten()).map(move |args| (resource, Some((action, args)), strength, who))
}
