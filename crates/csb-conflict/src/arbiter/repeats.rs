//! Asking again changes nothing: a repeat joins the open question, and its answer then holds.

use std::collections::BTreeSet;
use std::sync::Arc;

use csb_envelope::{InstructionId, Timestamp};

use super::{Arbiter, Ruling};
use crate::award::{Award, Awards};
use crate::live::Stance;
use crate::rules::Bout;
use crate::state::Effect;
use crate::{Conflict, Method, Party, Rule, Side, Stage, Step};

impl Arbiter {
    /// The open conflict in which another newcomer already asks for what `newcomer` does, against
    /// an incumbent of the bouts that the rules left `undecided`.
    ///
    /// A local Origin's own instruction joins none, and nor does one that has won its question.
    pub(super) fn question_for<'a>(
        &self,
        newcomer: &Party,
        undecided: impl Iterator<Item = &'a Bout>,
        now: Timestamp,
    ) -> Option<Arc<Conflict>> {
        if newcomer.is_local_origins_own() || !self.state.awards(newcomer.id()).is_empty() {
            return None;
        }
        let open: BTreeSet<_> = undecided
            .flat_map(|bout| self.state.contests(bout.incumbent.id()))
            .collect();
        let stance = (!open.is_empty()).then(|| Stance::of(newcomer, &self.policy))?;
        open.into_iter()
            .filter_map(|id| self.state.conflict(id))
            .filter(|open| !open.newcomer.is_expired(now))
            .filter(|open| Stance::of(&open.newcomer, &self.policy) == stance)
            .min_by_key(|open| open.newcomer.sequence())
            .cloned()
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
        if self.is_at_pending_limit(&conflict) {
            return self.refuse_to_hold(conflict, now);
        }
        conflict.newcomer = Arc::new(conflict.newcomer.arriving_with(&question.newcomer));
        conflict.stage = Stage::Joined {
            question: question.id,
        };
        let detail = format!(
            "{} already asks this, so the newcomer joins it",
            question.id
        );
        conflict.steps.push(Step::new(Rule::Repeat, None, detail));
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
        let joined = self
            .state
            .joined(conflict.id)
            .map(|joined| &joined.newcomer);
        let newcomers: Vec<_> = joined.chain([&conflict.newcomer]).collect();
        let incumbents: Vec<_> = self.state.incumbents(conflict.id).collect();
        let (winners, losers) = match winner {
            Side::Newcomer => (newcomers, incumbents),
            Side::Incumbent => (incumbents, newcomers),
        };
        let stance = |loser: &Arc<Party>| Stance::of(loser, &self.policy).digest();
        let award = Arc::new(Award {
            conflict: conflict.id,
            method,
            over: losers.into_iter().map(stance).collect(),
        });
        let winners: Vec<_> = winners
            .into_iter()
            .filter(|winner| named.is_none_or(|named| named.substance() == winner.substance()))
            .map(|winner| winner.id())
            .collect();
        for id in winners {
            self.commit(Effect::Award(id, award.clone()));
        }
    }

    /// Gives a live instruction back what it had won when it [expired](crate::Event::Expired).
    /// This is for a host that has submitted it again because the clock was ahead.
    pub fn restore_awards(&mut self, id: InstructionId, awards: Awards) {
        if self.state.live.find(id).is_some() {
            for award in awards.0 {
                self.commit(Effect::Award(id, award));
            }
        }
    }

    /// For a pending instruction that has ended. A live one's awards go with it.
    pub(super) fn forget_awards(&mut self, party: &Party) {
        if !self.state.awards(party.id()).is_empty() {
            self.commit(Effect::ForgetAwards(party.id()));
        }
    }
}
