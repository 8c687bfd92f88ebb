use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use csb_envelope::{Did, Digest, InstructionId, Timestamp};
use serde::{Deserialize, Serialize};

use crate::award::Award;
use crate::expiring::{Expiring, Row};
use crate::live::Live;
use crate::{Conflict, ConflictId, Party, Policy, Side, Stage, VoterLevel};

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
    /// Also removes it from the conflicts that contest it, and forgets its awards.
    RemoveLive(InstructionId),
    PutConflict(Arc<Conflict>),
    /// Also ends its contests.
    RemoveConflict(ConflictId),
    Contest(ConflictId, InstructionId),
    Ballot(ConflictId, Did, Side),
    Escalations(Digest, Option<Row<Vec<Timestamp>>>),
    Cooldown(Digest, Option<Row<()>>),
    Precedent(Digest, Option<Row<Digest>>),
    Flaw(Digest, Option<Row<()>>),
    Award(InstructionId, Arc<Award>),
    ForgetAwards(InstructionId),
}

/// Everything that an arbiter remembers. Only [`State::apply`] writes to it, so a replica that is
/// given the same effects is the same.
#[derive(Clone, Debug, Default)]
pub(crate) struct State {
    /// The last number given to an arrival or a conflict.
    pub(crate) sequence: u64,
    pub(crate) roster: BTreeMap<Did, VoterLevel>,
    pub(crate) live: Live,
    conflicts: BTreeMap<ConflictId, Arc<Conflict>>,
    incumbents: BTreeMap<ConflictId, BTreeSet<InstructionId>>,
    /// By source: when it interrupted the Origin, oldest first.
    pub(crate) escalations: Expiring<Vec<Timestamp>>,
    /// By triggering agent.
    pub(crate) cooldowns: Expiring<()>,
    /// By source: the stance that the Origin chose.
    pub(crate) precedents: Expiring<Digest>,
    /// By source.
    pub(crate) flaws: Expiring<()>,
    /// By live or pending instruction: what it has won, oldest first.
    awards: BTreeMap<InstructionId, Vec<Arc<Award>>>,

    // Indexes of `conflicts` and `incumbents`.
    contests: BTreeMap<InstructionId, BTreeSet<ConflictId>>,
    by_newcomer: BTreeMap<InstructionId, ConflictId>,
    by_sender: BTreeMap<Did, BTreeSet<ConflictId>>,
    by_due: BTreeMap<(Timestamp, u64), ConflictId>,
    by_question: BTreeMap<ConflictId, BTreeSet<ConflictId>>,
}

impl State {
    pub(crate) fn apply(&mut self, effect: Effect, policy: &Policy) {
        match effect {
            Effect::Sequence(sequence) => self.sequence = self.sequence.max(sequence),
            Effect::Voter(voter, Some(trust)) => drop(self.roster.insert(voter, trust)),
            Effect::Voter(voter, None) => drop(self.roster.remove(&voter)),
            Effect::PutLive(party) => {
                self.sequence = self.sequence.max(party.sequence());
                self.live.insert(party, policy);
            }
            Effect::RemoveLive(id) => {
                self.live.remove(id, policy);
                self.awards.remove(&id);
                for conflict in self.contests.remove(&id).unwrap_or_default() {
                    unlink(&mut self.incumbents, &conflict, &id);
                }
            }
            Effect::PutConflict(conflict) => self.put_conflict(conflict),
            Effect::RemoveConflict(id) => {
                self.take_conflict(id);
                for incumbent in self.incumbents.remove(&id).unwrap_or_default() {
                    unlink(&mut self.contests, &incumbent, &id);
                }
            }
            Effect::Contest(conflict, id) => {
                self.incumbents.entry(conflict).or_default().insert(id);
                self.contests.entry(id).or_default().insert(conflict);
            }
            Effect::Ballot(id, voter, side) => {
                let conflict = self.conflicts.get_mut(&id).map(Arc::make_mut);
                if let Some(vote) = conflict.and_then(|conflict| conflict.vote.as_mut()) {
                    vote.cast(voter, side);
                }
            }
            Effect::Escalations(source, row) => self.escalations.set(source, row),
            Effect::Cooldown(agent, row) => self.cooldowns.set(agent, row),
            Effect::Precedent(source, row) => self.precedents.set(source, row),
            Effect::Flaw(source, row) => self.flaws.set(source, row),
            Effect::Award(id, award) => self.awards.entry(id).or_default().push(award),
            Effect::ForgetAwards(id) => drop(self.awards.remove(&id)),
        }
    }

    pub(crate) fn snapshot(&self) -> impl Iterator<Item = Effect> {
        let roster = self.roster.iter();
        let contests = self.incumbents.iter().flat_map(|(conflict, incumbents)| {
            incumbents.iter().map(|id| Effect::Contest(*conflict, *id))
        });
        let escalations = self.escalations.rows();
        let (cooldowns, precedents) = (self.cooldowns.rows(), self.precedents.rows());
        let awards = self
            .awards
            .iter()
            .flat_map(|(id, awards)| awards.iter().map(|award| Effect::Award(*id, award.clone())));
        std::iter::once(Effect::Sequence(self.sequence))
            .chain(roster.map(|(voter, trust)| Effect::Voter(voter.clone(), Some(*trust))))
            .chain(self.live.iter().cloned().map(Effect::PutLive))
            .chain(self.conflicts().cloned().map(Effect::PutConflict))
            .chain(contests)
            .chain(escalations.map(|(key, row)| Effect::Escalations(key, row)))
            .chain(cooldowns.map(|(key, row)| Effect::Cooldown(key, row)))
            .chain(precedents.map(|(key, row)| Effect::Precedent(key, row)))
            .chain(self.flaws.rows().map(|(key, row)| Effect::Flaw(key, row)))
            .chain(awards)
    }

    pub(crate) fn conflict(&self, id: ConflictId) -> Option<&Arc<Conflict>> {
        self.conflicts.get(&id)
    }

    pub(crate) fn conflicts(&self) -> impl Iterator<Item = &Arc<Conflict>> {
        self.conflicts.values()
    }

    /// The conflict whose newcomer is `id`.
    pub(crate) fn awaited_by(&self, id: InstructionId) -> Option<&Arc<Conflict>> {
        self.conflict(*self.by_newcomer.get(&id)?)
    }

    /// The incumbents of `conflict` that are still live.
    pub(crate) fn incumbents(&self, conflict: ConflictId) -> impl Iterator<Item = &Arc<Party>> {
        let ids = self.incumbents.get(&conflict).into_iter().flatten();
        ids.filter_map(|id| self.live.find(*id))
    }

    /// The conflicts in which `id` is an incumbent.
    pub(crate) fn contests(&self, id: InstructionId) -> impl Iterator<Item = ConflictId> {
        self.contests.get(&id).into_iter().flatten().copied()
    }

    /// The conflicts whose newcomers have joined `question`.
    pub(crate) fn joined(&self, question: ConflictId) -> impl Iterator<Item = &Arc<Conflict>> {
        let ids = self.by_question.get(&question).into_iter().flatten();
        ids.filter_map(|id| self.conflict(*id))
    }

    pub(crate) fn awards(&self, id: InstructionId) -> &[Arc<Award>] {
        self.awards.get(&id).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn is_upheld_by_origin(&self, id: InstructionId) -> bool {
        self.awards(id).iter().any(|award| award.is_origins())
    }

    pub(crate) fn is_incumbent(&self, id: InstructionId, conflict: ConflictId) -> bool {
        let contests = self.contests.get(&id);
        contests.is_some_and(|contests| contests.contains(&conflict))
    }

    pub(crate) fn is_contested(&self, id: InstructionId) -> bool {
        self.contests.contains_key(&id)
    }

    pub(crate) fn pending_from(&self, sender: &Did) -> usize {
        self.by_sender.get(sender).map_or(0, BTreeSet::len)
    }

    /// The conflict whose timer fires first; of several, the one whose newcomer came first.
    pub(crate) fn first_due(&self) -> Option<&Arc<Conflict>> {
        self.conflict(*self.by_due.values().next()?)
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

    fn put_conflict(&mut self, conflict: Arc<Conflict>) {
        let (id, newcomer) = (conflict.id, &conflict.newcomer);
        self.take_conflict(id);
        self.by_newcomer.insert(newcomer.id(), id);
        let sender = newcomer.sender().clone();
        self.by_sender.entry(sender).or_default().insert(id);
        let due = (conflict.due_at(), newcomer.sequence());
        self.by_due.insert(due, id);
        if let Stage::Joined { question } = conflict.stage {
            self.by_question.entry(question).or_default().insert(id);
        }
        self.conflicts.insert(id, conflict);
    }

    fn take_conflict(&mut self, id: ConflictId) {
        if let Some(conflict) = self.conflicts.remove(&id) {
            let newcomer = &conflict.newcomer;
            self.by_newcomer.remove(&newcomer.id());
            unlink(&mut self.by_sender, newcomer.sender(), &id);
            let due = (conflict.due_at(), newcomer.sequence());
            self.by_due.remove(&due);
            if let Stage::Joined { question } = conflict.stage {
                unlink(&mut self.by_question, &question, &id);
            }
        }
    }
}

/// Removes `value` from the set at `key`, and the set once it is empty.
fn unlink<K: Ord, V: Ord>(index: &mut BTreeMap<K, BTreeSet<V>>, key: &K, value: &V) {
    if let Some(values) = index.get_mut(key) {
        values.remove(value);
        if values.is_empty() {
            index.remove(key);
        }
    }
}
