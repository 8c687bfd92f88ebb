//! What a decision would cause, found by making it in a copy of the rows that it can reach.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use csb_envelope::{Did, InstructionId, Timestamp};

use super::{Arbiter, Standing};
use crate::state::{Awaited, Effect};
use crate::{Conflict, ConflictId, Party, Source};

/// The most open conflicts in one copy, and the most live instructions for each of them.
const MAX_CONFLICTS: usize = 16;
const MAX_RIVALS: usize = 2 * Conflict::MAX_INCUMBENTS;

/// What each decision on one conflict would cause, from [`Arbiter::foresee`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Foresight {
    /// The newcomer, each live instruction that opposes it now, and the other newcomers that wait on those.
    pub sides: Vec<Arc<Party>>,
    /// Each side that a decision may name, with how each of `sides` would then stand. `None` is ended.
    /// A conflict that the decision would open gets another id when it does.
    pub choices: Vec<(InstructionId, Vec<Option<Standing>>)>,
    /// Whether more instructions are involved than were looked at.
    pub is_partial: bool,
}

impl Arbiter {
    /// What each decision of `origin` on an open conflict would cause at `now`. It changes nothing.
    pub fn foresee(&self, id: ConflictId, origin: &Did, now: Timestamp) -> Option<Foresight> {
        let asked = self.state.open.find(id)?;
        let rivals = self.rivals_of(&asked, now);
        let mut others = self.waiting_with(id, &rivals);
        let is_partial = others.len() >= MAX_CONFLICTS || rivals.len() >= MAX_RIVALS;
        others.sort_by_key(Conflict::waiter);

        let newcomers = others.iter().map(|other| other.newcomer.clone());
        let sides = Vec::from_iter(
            [asked.newcomer.clone()]
                .into_iter()
                .chain(rivals)
                .chain(newcomers),
        );
        others.push(asked);
        let copy = self.copy_of(&others, now);
        let choices = self.involved(id).filter_map(|side| {
            let mut trial = copy.clone();
            trial.decide(id, origin, side.id(), now).ok()?;
            let standings = sides.iter().map(|party| trial.standing(party.id()));
            Some((side.id(), standings.collect()))
        });
        Some(Foresight {
            choices: choices.collect(),
            sides,
            is_partial,
        })
    }

    /// The incumbents of `conflict` that are still live, and whatever else opposes its newcomer by now.
    fn rivals_of(&self, conflict: &Conflict, now: Timestamp) -> Vec<Arc<Party>> {
        let hearing = self.hearing(&conflict.newcomer, now);
        let incumbents = self.state.incumbents(conflict.id);
        let rivals = incumbents
            .filter(|it| !it.is_expired(now))
            .chain(hearing.opposed().take(MAX_RIVALS));
        let in_order: BTreeMap<_, _> = rivals.map(|it| (it.place(), it)).collect();
        in_order.into_values().collect()
    }

    /// The other conflicts that have joined `id`, or that wait on one of `rivals`.
    fn waiting_with(&self, id: ConflictId, rivals: &[Arc<Party>]) -> Vec<Conflict> {
        let (waits, mut found) = (&self.state.waits, BTreeMap::new());
        let incumbents = rivals.iter().map(|it| Awaited::Incumbent(it.place()));
        for awaited in [Awaited::Question(id)].into_iter().chain(incumbents) {
            let waiters = std::iter::successors(waits.next_waiter(awaited, None), |last| {
                waits.next_waiter(awaited, Some(*last))
            });
            for (_, other) in waiters.filter(|(_, other)| *other != id) {
                if found.len() >= MAX_CONFLICTS {
                    break;
                }
                found.extend(self.state.open.find(other).map(|open| (other, open)));
            }
        }
        found.into_values().collect()
    }

    /// An arbiter in memory with `conflicts`, their rivals, and all that a ruling on them weighs.
    fn copy_of(&self, conflicts: &[Conflict], now: Timestamp) -> Self {
        let (state, mut parties) = (&self.state, BTreeSet::new());
        let mut effects = vec![Effect::Sequence(state.next_sequence())];
        for conflict in conflicts {
            for rival in self.rivals_of(conflict, now) {
                let source = Source::of(&conflict.newcomer, [&*rival]);
                let precedent = state.precedents.about(&source, now);
                effects.push(Effect::Precedent(source.digest(), precedent));
                if parties.insert(rival.id()) {
                    effects.push(Effect::PutLive(rival));
                }
            }
            effects.push(Effect::PutConflict(Arc::new(conflict.clone())));
            let incumbents = state.incumbents(conflict.id);
            effects.extend(incumbents.map(|it| Effect::Contest(conflict.id, it.id())));
            parties.insert(conflict.newcomer.id());
        }
        for id in parties {
            let awards = state.winners.awards(id).into_iter();
            effects.extend(awards.map(|award| Effect::Award(id, award)));
        }
        let mut copy = Self::new(self.executor.clone(), self.policy.clone());
        effects.into_iter().for_each(|it| copy.state.apply(it));
        copy
    }
}
