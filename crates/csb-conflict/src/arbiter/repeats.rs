//! Asking again changes nothing: a repeat joins the open question, and its answer then holds.

use std::collections::BTreeSet;
use std::sync::Arc;

use csb_envelope::{InstructionId, Timestamp};

use super::{Arbiter, Ruling};
use crate::award::{Award, Awards};
use crate::ground::Ground;
use crate::rules::Bout;
use crate::stance::Stance;
use crate::state::Effect;
use crate::{Conflict, Method, Party, Side, Stage, Step};

impl Arbiter {
    /// The open conflict in which another newcomer already asks for what `newcomer` does, against
    /// an incumbent of the bouts that the rules left `undecided`.
    pub(super) fn question_for<'a>(
        &self,
        newcomer: &Party,
        undecided: impl Iterator<Item = &'a Bout> + Clone,
        now: Timestamp,
    ) -> Option<Arc<Conflict>> {
        if !self.hearing(newcomer, now).may_join() {
            return None;
        }
        let (open, waits) = (&self.state.open, &self.state.waits);
        let places = undecided.map(|bout| bout.incumbent.place());
        (open.questions_like(&newcomer.stance(&self.policy)))
            .take(Conflict::MAX_INCUMBENTS)
            .filter(|id| places.clone().any(|place| waits.is_incumbent(place, *id)))
            .filter_map(|id| open.find(id))
            .filter(|question| !question.newcomer.is_expired(now))
            .min_by_key(Conflict::waiter)
            .map(Arc::new)
    }

    /// Makes the newcomer of `conflict` wait for `question`, and troubles nobody again.
    ///
    /// It counts as having arrived with the first, or it would win on time if that one ended.
    pub(super) fn join(
        &mut self,
        mut conflict: Conflict,
        question: Arc<Conflict>,
        now: Timestamp,
    ) -> Ruling {
        self.warn_if_urgent(&question, &conflict.newcomer, now);
        conflict.newcomer = Arc::new(conflict.newcomer.arriving_with(&question.newcomer));
        conflict.stage = Stage::Joined {
            question: question.id,
        };
        let [asked, first] = [&conflict, &*question].map(|it| {
            it.newcomer
                .stance(&self.policy)
                .digest_widened_to(&it.newcomer)
        });
        let ground = match (asked == first, question.id) {
            (true, question) => Ground::JoinsRepeat { question },
            (false, question) => Ground::JoinsCrowd { question },
        };
        conflict.steps.push(Step::new(ground, None));
        self.commit(Effect::PutConflict(Arc::new(conflict)));
        Ruling::Pending { conflict: question }
    }

    /// Notes what the `winner`'s side has prevailed over, on each of its instructions that was chosen.
    ///
    /// That is the one which a decision has `named`, and any with the same substance. Ballots may
    /// each name another incumbent, so a vote for the incumbents names none and chooses them all.
    pub(super) fn uphold(
        &mut self,
        conflict: &Conflict,
        winner: Side,
        named: Option<&Party>,
        method: Method,
    ) {
        let incumbents = Vec::from_iter(self.state.incumbents(conflict.id));
        let (winners, losers) = match winner {
            Side::Newcomer => (self.askers(conflict), incumbents),
            Side::Incumbent => (incumbents, vec![conflict.newcomer.clone()]),
        };
        let is_chosen =
            |it: &Arc<Party>| named.is_none_or(|named| named.substance() == it.substance());
        for winner in winners.into_iter().filter(is_chosen) {
            // A winner was chosen for the whole of its resource, and so against every leaf of it.
            let lost = Vec::from_iter(losers.iter().map(|it| it.stance(&self.policy)));
            let over = BTreeSet::from_iter(lost.iter().map(Stance::digest));
            let widened = lost.iter().map(|it| it.digest_widened_to(&winner));
            let award = Award {
                conflict: conflict.id,
                method,
                widened: widened.filter(|it| !over.contains(it)).collect(),
                over,
            };
            self.commit(Effect::Award(winner.id(), Arc::new(award)));
        }
    }

    /// The newcomer of `question`, and those from the same sender that have joined it.
    fn askers(&self, question: &Conflict) -> Vec<Arc<Party>> {
        let open = &self.state.open;
        (open.of_sender(question.newcomer.sender()))
            .filter(|id| open.question_of(*id) == Some(question.id))
            .filter_map(|id| open.newcomer(id))
            .collect()
    }

    /// Gives a live instruction back what it had won when it [expired](crate::Event::Expired).
    /// This is for a host that has submitted it again because the clock was ahead.
    pub fn restore_awards(&mut self, id: InstructionId, awards: Awards) {
        if self.state.live.place_of(id).is_some() {
            for award in awards.0 {
                self.commit(Effect::Award(id, award));
            }
        }
    }

    /// For a pending instruction that has ended. A live one's awards go with it.
    pub(super) fn forget_awards(&mut self, id: InstructionId) {
        if self.state.winners.contains(id) {
            self.commit(Effect::ForgetAwards(id));
        }
    }
}
