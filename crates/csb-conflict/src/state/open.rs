//! The open conflicts, each with one pending newcomer.

use std::ops::Bound::{Excluded, Unbounded};
use std::ops::RangeInclusive;
use std::sync::Arc;

use csb_envelope::{Did, Digest, InstructionId, Resource, Timestamp};
use csb_table::{Part, Table};
use serde::{Deserialize, Serialize};

use super::clear;
use crate::aim::{Aim, AimKey};
use crate::conflict::Waiter;
use crate::contender::Place;
use crate::outline::Outline;
use crate::stance::{HIGHEST_DIGEST, LOWEST_DIGEST, Name, Stance, name, resource_name};
use crate::{Conflict, ConflictId, Party, Policy, Side, Stage};

/// A *question* is an open conflict that has joined no other.
#[derive(Clone, Debug)]
pub(crate) struct Open {
    rows: Table<ConflictId, Arc<Row>>,
    /// One copy of each incumbent that any conflict describes. It may have ended since.
    described: Table<Place, Arc<Party>>,
    described_in: Table<(Place, ConflictId)>,
    by_newcomer: Table<InstructionId, ConflictId>,
    by_sender: Table<(Did, ConflictId)>,
    count_by_sender: Table<Did, usize>,
    by_due: Table<(Timestamp, Waiter)>,
    questions_by_age: Table<(Timestamp, ConflictId)>,
    questions_by_request: Table<(Request, Waiter)>,
    /// The open votes on each resource, by when they end.
    votes: Table<(Name, Timestamp, ConflictId)>,
    /// The queued questions, by what their newcomers ask for.
    queued: Table<(AimKey, ConflictId)>,
}

/// The resource, the action with its item, and the `args` that a newcomer asks for.
type Request = (Name, Name, Digest);

#[derive(Debug, Serialize, Deserialize)]
struct Row {
    /// It has no incumbents: `described` has those at `places`.
    conflict: Conflict,
    places: Vec<Place>,
    /// The newcomer's, as `questions_by_request` has it. `None` if it has joined a question.
    args: Option<Digest>,
}

impl Open {
    pub(super) fn in_part(part: Part<'_>) -> Self {
        Self {
            rows: part.table(20),
            described: part.table(21),
            described_in: part.table(22),
            by_newcomer: part.table(23),
            by_sender: part.table(24),
            count_by_sender: part.table(25),
            by_due: part.table(26),
            questions_by_age: part.table(27),
            questions_by_request: part.table(28),
            votes: part.table(29),
            queued: part.table(19),
        }
    }

    /// Adds a conflict, or replaces it with a later stage of itself.
    pub(super) fn put(&mut self, conflict: &Conflict) {
        let (id, waiter) = (conflict.id, conflict.waiter());
        let places = Vec::from_iter(conflict.incumbents().map(Party::place));
        let old = self.rows.get(&id);
        let args = match &old {
            Some(old) => {
                self.remove_timers(&old.conflict);
                old.args
            }
            None => self.index(conflict),
        };
        let old_places = old.as_ref().map_or(&[][..], |old| &old.places);
        if old_places != places {
            self.stop_describing(old_places, id);
            for incumbent in &conflict.incumbents {
                self.described_in.insert((incumbent.place(), id), ());
                if self.described.get(&incumbent.place()).as_ref() != Some(incumbent) {
                    self.described.insert(incumbent.place(), incumbent.clone());
                }
            }
        }
        self.by_due.insert((conflict.due_at(), waiter), ());
        if let Some(vote) = vote_of(conflict) {
            self.votes.insert(vote, ());
        }
        if let Some(key) = queue_key(conflict) {
            self.queued.insert(key, ());
        }
        let row = Row {
            conflict: conflict.with_incumbents(Vec::new()),
            places,
            args,
        };
        self.rows.insert(id, Arc::new(row));
    }

    /// Returns the conflict's waiter and its question, if it was open.
    pub(super) fn remove(&mut self, id: ConflictId) -> Option<(Waiter, ConflictId)> {
        let row = self.rows.take(&id)?;
        let (conflict, sender) = (&row.conflict, row.conflict.newcomer.sender());
        self.stop_describing(&row.places, id);
        self.remove_timers(conflict);
        self.by_newcomer.remove(&conflict.newcomer.id());
        self.by_sender.remove(&(sender.clone(), id));
        match self.count_from(sender) {
            0 | 1 => self.count_by_sender.remove(sender),
            count => self.count_by_sender.insert(sender.clone(), count - 1),
        }
        if let Some(args) = row.args {
            self.questions_by_age.remove(&(conflict.opened_at, id));
            let request = request(&conflict.newcomer, args);
            (self.questions_by_request).remove(&(request, conflict.waiter()));
        }
        Some((conflict.waiter(), conflict.question()))
    }

    pub(super) fn cast(&mut self, id: ConflictId, voter: Did, side: Side) {
        if let Some(mut conflict) = self.find(id)
            && let Some(vote) = &mut conflict.vote
        {
            vote.cast(voter, side);
            self.put(&conflict);
        }
    }

    /// Brings the description of a live instruction up to date, if it has one.
    pub(super) fn redescribe(&mut self, party: &Arc<Party>) {
        if self.described.contains(&party.place()) {
            self.described.insert(party.place(), party.clone());
        }
    }

    pub(super) fn reindex(&mut self) {
        clear(&mut self.questions_by_request);
        clear(&mut self.votes);
        clear(&mut self.queued);
        for (_, row) in self.rows.iter() {
            if let Some(args) = row.args {
                let request = request(&row.conflict.newcomer, args);
                (self.questions_by_request).insert((request, row.conflict.waiter()), ());
            }
            if let Some(vote) = vote_of(&row.conflict) {
                self.votes.insert(vote, ());
            }
            if let Some(key) = queue_key(&row.conflict) {
                self.queued.insert(key, ());
            }
        }
    }

    /// Adds the index rows that no later stage changes, and returns the row's `args`.
    fn index(&mut self, conflict: &Conflict) -> Option<Digest> {
        let (id, newcomer) = (conflict.id, &*conflict.newcomer);
        self.by_newcomer.insert(newcomer.id(), id);
        self.by_sender.insert((newcomer.sender().clone(), id), ());
        let count = self.count_from(newcomer.sender()) + 1;
        (self.count_by_sender).insert(newcomer.sender().clone(), count);
        let args = (conflict.question() == id).then(|| newcomer.instruction().args_digest())?;
        self.questions_by_age.insert((conflict.opened_at, id), ());
        (self.questions_by_request).insert((request(newcomer, args), conflict.waiter()), ());
        Some(args)
    }

    fn remove_timers(&mut self, conflict: &Conflict) {
        self.by_due.remove(&(conflict.due_at(), conflict.waiter()));
        if let Some(vote) = vote_of(conflict) {
            self.votes.remove(&vote);
        }
        if let Some(key) = queue_key(conflict) {
            self.queued.remove(&key);
        }
    }

    fn stop_describing(&mut self, places: &[Place], id: ConflictId) {
        for &place in places {
            self.described_in.remove(&(place, id));
            let others = (place, ConflictId::LOWEST)..=(place, ConflictId::HIGHEST);
            if self.described_in.range(others).next().is_none() {
                self.described.remove(&place);
            }
        }
    }

    pub(crate) fn find(&self, id: ConflictId) -> Option<Conflict> {
        let row = self.rows.get(&id)?;
        let incumbents = row.places.iter().filter_map(|at| self.described.get(at));
        Some(row.conflict.with_incumbents(incumbents.collect()))
    }

    pub(crate) fn newcomer(&self, id: ConflictId) -> Option<Arc<Party>> {
        Some(self.rows.get(&id)?.conflict.newcomer.clone())
    }

    /// The conflict whose vote or decision settles `id`.
    pub(crate) fn question_of(&self, id: ConflictId) -> Option<ConflictId> {
        Some(self.rows.get(&id)?.conflict.question())
    }

    /// By id.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Conflict> {
        self.rows.iter().filter_map(|(id, _)| self.find(id))
    }

    /// The conflict whose newcomer is `id`.
    pub(crate) fn awaited_by(&self, id: InstructionId) -> Option<ConflictId> {
        self.by_newcomer.get(&id)
    }

    /// The conflicts whose newcomers `sender` sent.
    pub(crate) fn of_sender(&self, sender: &Did) -> impl Iterator<Item = ConflictId> {
        let [first, last] =
            [ConflictId::LOWEST, ConflictId::HIGHEST].map(|id| (sender.clone(), id));
        self.by_sender.range(first..=last).map(|((_, id), ())| id)
    }

    pub(crate) fn count_from(&self, sender: &Did) -> usize {
        self.count_by_sender.get(sender).unwrap_or(0)
    }

    /// The conflict whose timer fires first; of several, the one whose newcomer came first.
    pub(crate) fn first_due(&self) -> Option<(Timestamp, ConflictId)> {
        self.by_due.first().map(|((due, (_, id)), ())| (due, id))
    }

    /// A vote whose time is up at `now`, and whose newcomer is on `resource` or above it. A vote
    /// ends nothing else.
    pub(crate) fn vote_over(&self, resource: &Resource, now: Timestamp) -> Option<ConflictId> {
        self.votes.first()?;
        let outline = Outline::of(resource);
        let above = outline.lineage().map(|above| name(above.as_str()));
        // An index that is not yet upgraded has the resource as it was written.
        above.chain([name(resource.as_str())]).find_map(|resource| {
            let first = (resource, Timestamp::default(), ConflictId::LOWEST);
            let mut over = (self.votes).range(first..=(resource, now, ConflictId::HIGHEST));
            over.next().map(|((.., id), ())| id)
        })
    }

    /// The questions that opened after `last`, oldest first.
    pub(crate) fn questions_after(
        &self,
        last: Option<(Timestamp, ConflictId)>,
    ) -> impl Iterator<Item = ConflictId> {
        let rest = (last.map_or(Unbounded, Excluded), Unbounded);
        self.questions_by_age.range(rest).map(|((_, id), ())| id)
    }

    /// The questions whose newcomers have this `stance`.
    pub(crate) fn questions_like(&self, stance: &Stance) -> impl Iterator<Item = ConflictId> {
        let (resource, action) = (name(stance.aim.outline.as_str()), action_name(&stance.aim));
        let [first, last] = [LOWEST_DIGEST, HIGHEST_DIGEST]
            .map(|end| (resource, action, stance.args().unwrap_or(end)));
        self.questions(first..=last)
    }

    /// The queued questions whose newcomers have not expired, and oppose `stance`.
    pub(crate) fn queued_against<'a>(
        &'a self,
        stance: &'a Stance,
        policy: &'a Policy,
        now: Timestamp,
    ) -> impl Iterator<Item = Conflict> + use<'a> {
        let other_args = stance.value.is_some().then(|| stance.aim.namesakes());
        (stance
            .aim
            .opposite_keys(policy)
            .into_iter()
            .chain(other_args))
        .map(RangeInclusive::into_inner)
        .map(|(first, last)| (first, ConflictId::LOWEST)..=(last, ConflictId::HIGHEST))
        .flat_map(|keys| self.queued.range(keys))
        .filter_map(|((_, id), ())| self.find(id))
        .filter(move |it| !it.newcomer.is_expired(now) && it.newcomer.opposes(stance, policy))
    }

    /// The questions whose newcomers are on one resource.
    pub(crate) fn questions_on(
        &self,
        outline: &Outline,
    ) -> impl Iterator<Item = ConflictId> + use<'_> {
        let resource = name(outline.as_str());
        self.questions((resource, 0, LOWEST_DIGEST)..=(resource, Name::MAX, HIGHEST_DIGEST))
    }

    fn questions(&self, requests: RangeInclusive<Request>) -> impl Iterator<Item = ConflictId> {
        let first = (*requests.start(), (0, ConflictId::LOWEST));
        let last = (*requests.end(), (u64::MAX, ConflictId::HIGHEST));
        let questions = self.questions_by_request.range(first..=last);
        questions.map(|((_, (_, id)), ())| id)
    }
}

fn request(party: &Party, args: Digest) -> Request {
    (resource_name(party), action_name(&party.aim()), args)
}

/// No word has a space.
fn action_name(aim: &Aim) -> Name {
    let item = aim.item().unwrap_or_default();
    name(&format!("{} {item}", aim.word.as_str()))
}

fn queue_key(conflict: &Conflict) -> Option<(AimKey, ConflictId)> {
    let is_queued = matches!(conflict.stage, Stage::Queued { .. });
    is_queued.then(|| (conflict.newcomer.aim().key(), conflict.id))
}

/// The key of `conflict` among the open votes, if it is one.
fn vote_of(conflict: &Conflict) -> Option<(Name, Timestamp, ConflictId)> {
    let Stage::Voting { until } = conflict.stage else {
        return None;
    };
    Some((resource_name(&conflict.newcomer), until, conflict.id))
}
