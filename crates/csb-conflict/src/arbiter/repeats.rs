//! Asking again changes nothing: a repeat joins the open question, and its answer then holds.

use std::collections::BTreeSet;
use std::sync::Arc;

use csb_envelope::{Level, Timestamp};

use super::{Arbiter, Ruling};
use crate::award::Award;
use crate::live::Stance;
use crate::state::Effect;
use crate::{Conflict, Method, Party, Rule, Side, Stage, Step};

impl Arbiter {
    /// The open conflict in which another newcomer already asks for what `newcomer` does.
    ///
    /// A local Origin's own instruction joins none, and nor does one that has won its question.
    pub(super) fn question_for(&self, newcomer: &Party, now: Timestamp) -> Option<Arc<Conflict>> {
        if newcomer.level() == Level::Inform
            || newcomer.is_local_origins_own()
            || !self.state.awards(newcomer.id()).is_empty()
        {
            return None;
        }
        let rivals = self.hearing(newcomer, now).opposed();
        let open: BTreeSet<_> = rivals
            .flat_map(|rival| self.state.contests(rival.id()))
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

    /// Notes on each instruction of the `winner`'s side what it has prevailed over.
    pub(super) fn uphold(&mut self, conflict: &Conflict, winner: Side, method: Method) {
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
        let winners: Vec<_> = winners.into_iter().map(|winner| winner.id()).collect();
        for id in winners {
            self.commit(Effect::Award(id, award.clone()));
        }
    }

    /// For a pending instruction that has ended. A live one's awards go with it.
    pub(super) fn forget_awards(&mut self, party: &Party) {
        if !self.state.awards(party.id()).is_empty() {
            self.commit(Effect::ForgetAwards(party.id()));
        }
    }
}
