//! Ways to end a hearing early when a *crowd* opposes the newcomer: more instructions than one
//! conflict takes. None of them admits a newcomer, which has to be heard against every rival.

use std::sync::Arc;

use super::{Hearing, Judgment};
use crate::{Conflict, Party, Side};

impl Hearing<'_> {
    /// An answer or a question that the crowd has already, wherever in it the sides stand.
    pub(super) fn judge_by_earlier_conflicts(&self) -> Option<Judgment> {
        self.loses_to_a_winner().or_else(|| self.waits_behind())
    }

    fn loses_to_a_winner(&self) -> Option<Judgment> {
        let winners = (self.stance.aim.outline.lineage()).flat_map(|it| self.state.winners.on(&it));
        (winners.take(Conflict::MAX_INCUMBENTS))
            .filter_map(|id| self.state.live.find(id))
            .filter(|winner| self.is_rival(winner))
            .map(|winner| self.bout(winner))
            .find(|bout| bout.winner() == Some(Side::Incumbent))
            .map(Judgment::Loses)
    }

    /// A crowd faces one question at a time on each resource, whatever the later newcomers ask for.
    fn waits_behind(&self) -> Option<Judgment> {
        if !self.may_join() {
            return None;
        }
        let open = &self.state.open;
        let is_asked = |id: &_| (open.newcomer(*id)).is_some_and(|it| !it.is_expired(self.now));
        let (question, bout) = (open.questions_on(&self.stance.aim.outline))
            .take(Conflict::MAX_INCUMBENTS)
            .filter(is_asked)
            .flat_map(|id| self.state.incumbents(id).map(move |party| (id, party)))
            .take(2 * Conflict::MAX_INCUMBENTS)
            .filter(|(_, incumbent)| self.is_rival(incumbent))
            .map(|(id, incumbent)| (id, self.bout(incumbent)))
            .find(|(_, bout)| bout.winner().is_none())?;
        Some(Judgment::Behind(bout, Arc::new(open.find(question)?)))
    }

    fn is_rival(&self, neighbour: &Party) -> bool {
        !neighbour.is_expired(self.now) && neighbour.opposes(&self.stance, self.policy)
    }
}
