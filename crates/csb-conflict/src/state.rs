//! Everything that an arbiter remembers, as rows of tables.

use std::sync::Arc;

use csb_envelope::{Did, Digest, InstructionId, Timestamp};
use csb_table::{Key, Single, Table, Tables};
use serde::{Deserialize, Serialize};

use crate::award::Award;
use crate::contender::Place;
use crate::stance::Stance;
use crate::{Conflict, ConflictId, Party, Policy, Side, Stage, VoterLevel};

mod expiring;
mod live;
mod open;
mod waits;
mod winners;

pub(crate) use expiring::Row;
pub(crate) use waits::{Awaited, Turn};

use expiring::Expiring;
use live::Live;
use open::Open;
use waits::Waits;
use winners::Winners;

/// How the indexes name resources and actions. In version 0 they are named as they were written.
const INDEX_VERSION: u8 = 1;

/// One effect on an [`Arbiter`](crate::Arbiter)'s state, to be stored and replayed in order.
///
/// Its serde form is stable, and needs a self-describing format such as JSON. It holds the text of
/// instructions, private ones too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Change(pub(crate) Effect);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Effect {
    Sequence(u64),
    Voter(Did, Option<VoterLevel>),
    PutLive(Arc<Party>),
    /// Also forgets its awards.
    RemoveLive(InstructionId),
    PutConflict(Arc<Conflict>),
    /// Also ends its contests.
    RemoveConflict(ConflictId),
    Contest(ConflictId, InstructionId),
    /// Only in a snapshot: a contest whose incumbent has ended.
    EndedContest(ConflictId, Place),
    Ballot(ConflictId, Did, Side),
    Escalations(Digest, Option<Row<Vec<Timestamp>>>),
    Cooldown(Digest, Option<Row<()>>),
    Precedent(Digest, Option<Row<Digest>>),
    Flaw(Digest, Option<Row<()>>),
    Award(InstructionId, Arc<Award>),
    ForgetAwards(InstructionId),
    Turn(Turn, Option<Timestamp>),
    Round(u64),
}

/// Only [`State::apply`] writes to it, so a replica that is given the same effects is the same.
#[derive(Clone, Debug)]
pub(crate) struct State {
    /// The last number given to an arrival or a conflict.
    sequence: Single<u64>,
    index_version: Single<u8>,
    roster: Table<Did, VoterLevel>,
    pub(crate) live: Live,
    pub(crate) open: Open,
    pub(crate) waits: Waits,
    pub(crate) winners: Winners,
    /// By source: when it interrupted the Origin, oldest first.
    pub(crate) escalations: Expiring<Vec<Timestamp>>,
    /// By triggering agent, and by agent and irreversible instruction for [`Event::Urgent`](crate::Event::Urgent).
    pub(crate) cooldowns: Expiring<()>,
    /// By source: the stance that the Origin chose.
    pub(crate) precedents: Expiring<Digest>,
    /// By source.
    pub(crate) flaws: Expiring<()>,
    /// When the first row of those four ends, so that asking costs one read.
    next_to_forget: Single<Option<Timestamp>>,
}

impl State {
    pub(crate) fn open(tables: &Tables) -> Self {
        let part = tables.part(b'c');
        Self {
            sequence: part.single(0),
            roster: part.table(1),
            next_to_forget: part.single(2),
            index_version: part.single(3),
            live: Live::in_part(part),
            open: Open::in_part(part),
            waits: Waits::in_part(part),
            winners: Winners::in_part(part),
            escalations: Expiring::in_part(part, [50, 51, 52]),
            cooldowns: Expiring::in_part(part, [53, 54, 55]),
            precedents: Expiring::in_part(part, [56, 57, 58]),
            flaws: Expiring::in_part(part, [59, 60, 61]),
        }
    }

    /// Builds the indexes anew if they are of another version. That changes no answer.
    pub(crate) fn upgrade_indexes(&mut self) {
        if self.index_version.get() != INDEX_VERSION {
            self.live.reindex();
            self.open.reindex();
            for id in self.winners.forget_resources() {
                if let Some(winner) = self.party(id) {
                    self.winners.put(&winner, self.winners.awards(id));
                }
            }
            self.index_version.set(INDEX_VERSION);
        }
    }

    pub(crate) fn apply(&mut self, effect: Effect) {
        self.upgrade_indexes();
        match effect {
            Effect::Sequence(sequence) => self.count_to(sequence),
            Effect::Voter(voter, Some(trust)) => self.roster.insert(voter, trust),
            Effect::Voter(voter, None) => self.roster.remove(&voter),
            Effect::PutLive(party) => {
                self.count_to(party.sequence());
                if self.live.remove(party.id()) {
                    self.open.redescribe(&party);
                }
                self.live.insert(party);
            }
            Effect::RemoveLive(id) => {
                self.live.remove(id);
                self.winners.remove(id);
            }
            Effect::PutConflict(conflict) => {
                self.open.put(&conflict);
                if let Stage::Joined { question } = conflict.stage {
                    (self.waits).add(conflict.waiter(), Awaited::Question(question));
                }
            }
            Effect::RemoveConflict(id) => {
                if let Some((waiter, question)) = self.open.remove(id) {
                    self.waits.remove(waiter, question);
                }
            }
            Effect::Contest(conflict, id) => {
                if let Some(place) = self.live.place_of(id) {
                    self.contest(conflict, place);
                }
            }
            Effect::EndedContest(conflict, place) => self.contest(conflict, place),
            Effect::Ballot(id, voter, side) => self.open.cast(id, voter, side),
            Effect::Escalations(source, row) => self.remember(|it| it.escalations.set(source, row)),
            Effect::Cooldown(agent, row) => self.remember(|it| it.cooldowns.set(agent, row)),
            Effect::Precedent(source, row) => self.remember(|it| it.precedents.set(source, row)),
            Effect::Flaw(source, row) => self.remember(|it| it.flaws.set(source, row)),
            Effect::Award(id, award) => {
                if let Some(winner) = self.party(id) {
                    self.winners.add(&winner, award);
                }
            }
            Effect::ForgetAwards(id) => self.winners.remove(id),
            Effect::Turn(turn, since) => self.waits.set_turn(turn, since),
            Effect::Round(round) => self.waits.set_round(round),
        }
    }

    pub(crate) fn snapshot(&self) -> impl Iterator<Item = Effect> {
        let contests = self.waits.contests().map(|(conflict, place)| {
            match self.live.place_of(place.1) == Some(place) {
                true => Effect::Contest(conflict, place.1),
                false => Effect::EndedContest(conflict, place),
            }
        });
        let escalations = self.escalations.rows();
        let (cooldowns, precedents) = (self.cooldowns.rows(), self.precedents.rows());
        let round = Some(self.waits.round()).filter(|round| *round > 0);
        std::iter::once(Effect::Sequence(self.sequence.get()))
            .chain((self.roster()).map(|(voter, trust)| Effect::Voter(voter, Some(trust))))
            .chain(self.live.iter().map(Effect::PutLive))
            .chain(self.open.iter().map(Arc::new).map(Effect::PutConflict))
            .chain(contests)
            .chain(escalations.map(|(key, row)| Effect::Escalations(key, row)))
            .chain(cooldowns.map(|(key, row)| Effect::Cooldown(key, row)))
            .chain(precedents.map(|(key, row)| Effect::Precedent(key, row)))
            .chain(self.flaws.rows().map(|(key, row)| Effect::Flaw(key, row)))
            .chain((self.winners.iter()).map(|(id, award)| Effect::Award(id, award)))
            .chain((self.waits.turns()).map(|(turn, since)| Effect::Turn(turn, Some(since))))
            .chain(round.map(Effect::Round))
    }

    pub(crate) fn next_sequence(&self) -> u64 {
        self.sequence.get().saturating_add(1)
    }

    pub(crate) fn roster(&self) -> impl Iterator<Item = (Did, VoterLevel)> {
        self.roster.iter()
    }

    /// The unexpired live instructions above `inform` that oppose `stance`.
    pub(crate) fn opposed_to<'a>(
        &'a self,
        stance: &Stance,
        policy: &'a Policy,
        now: Timestamp,
    ) -> impl Iterator<Item = Arc<Party>> + use<'a> {
        // A question may write nothing, so until the first change upgrades the indexes it reads all.
        let is_indexed = self.index_version.get() == INDEX_VERSION;
        let all = (!is_indexed)
            .then(|| self.live.iter())
            .into_iter()
            .flatten();
        let found =
            Vec::from_iter(all.filter(|it| !it.is_expired(now) && it.opposes(stance, policy)));
        let indexed = is_indexed.then(|| self.live.opposed_to(stance, policy, now));
        indexed.into_iter().flatten().chain(found)
    }

    /// A live or pending instruction.
    pub(crate) fn party(&self, id: InstructionId) -> Option<Arc<Party>> {
        let pending = || self.open.newcomer(self.open.awaited_by(id)?);
        self.live.find(id).or_else(pending)
    }

    /// The conflict whose newcomer is `id`.
    pub(crate) fn awaited_by(&self, id: InstructionId) -> Option<Conflict> {
        self.open.find(self.open.awaited_by(id)?)
    }

    /// The incumbents of `conflict` that are still live, by id.
    pub(crate) fn incumbents(&self, conflict: ConflictId) -> impl Iterator<Item = Arc<Party>> {
        (self.waits.incumbents(conflict)).filter_map(|place| self.live.at(place))
    }

    pub(crate) fn has_incumbent(&self, conflict: ConflictId, now: Timestamp) -> bool {
        self.incumbents(conflict).any(|it| !it.is_expired(now))
    }

    /// When the next row of bookkeeping ends.
    pub(crate) fn next_to_forget(&self) -> Option<Timestamp> {
        self.next_to_forget.get()
    }

    /// The next row of bookkeeping to end, and the effect that forgets it.
    pub(crate) fn first_to_forget(&self) -> Option<(Timestamp, Effect)> {
        let forget = |first: Option<(Timestamp, Digest)>, effect: fn(Digest) -> Effect| {
            first.map(|(until, key)| (until, effect(key)))
        };
        [
            forget(self.escalations.first(), |k| Effect::Escalations(k, None)),
            forget(self.cooldowns.first(), |k| Effect::Cooldown(k, None)),
            forget(self.precedents.first(), |k| Effect::Precedent(k, None)),
            forget(self.flaws.first(), |k| Effect::Flaw(k, None)),
        ]
        .into_iter()
        .flatten()
        .min_by_key(|(until, _)| *until)
    }

    fn remember(&mut self, write: impl FnOnce(&mut Self)) {
        write(self);
        let next = self.first_to_forget().map(|(until, _)| until);
        self.next_to_forget.set(next);
    }

    fn count_to(&mut self, sequence: u64) {
        if sequence > self.sequence.get() {
            self.sequence.set(sequence);
        }
    }

    fn contest(&mut self, conflict: ConflictId, incumbent: Place) {
        if let Some(newcomer) = self.open.newcomer(conflict) {
            let waiter = (newcomer.sequence(), conflict);
            self.waits.add(waiter, Awaited::Incumbent(incumbent));
        }
    }
}

fn clear<K: Key, V: csb_table::Row>(table: &mut Table<K, V>) {
    for key in Vec::from_iter(table.iter().map(|(key, _)| key)) {
        table.remove(&key);
    }
}
