//! Opens conflicts: describes one, and makes its newcomer wait for a vote or the Origin.

use std::sync::Arc;

use csb_envelope::Timestamp;

use super::{Arbiter, Ruling};
use crate::ground::{self, Ground};
use crate::rules::{Bout, Judgment};
use crate::stance::Stance;
use crate::state::Effect;
use crate::{
    Conflict, ConflictId, ConflictKind, Event, FlawCause, Party, Severity, Source, Stage, Step,
};

impl Arbiter {
    /// Names and describes a new conflict, and files it if it is one of boundaries.
    pub(super) fn frame(
        &mut self,
        newcomer: &Arc<Party>,
        first: &Bout,
        others: &[Bout],
        now: Timestamp,
    ) -> Conflict {
        let sequence = self.state.next_sequence();
        self.commit(Effect::Sequence(sequence));
        let id = ConflictId::new(&self.executor, sequence, now, [newcomer, &first.incumbent]);
        let mut conflict = describe(id, now, newcomer, first, others);
        self.file_if_of_boundaries(&mut conflict, now);
        conflict
    }

    /// Makes the newcomer wait for a vote or the Origin.
    pub(super) fn hold(
        &mut self,
        mut conflict: Conflict,
        incumbents: Vec<Arc<Party>>,
        now: Timestamp,
    ) -> Ruling {
        conflict.carry(incumbents.iter().cloned());
        if conflict.is_full() {
            conflict.steps.push(Step::new(Ground::Crowd, None));
        }
        let ruling = if self.prepare_vote(&mut conflict, &incumbents, now) {
            self.wait(conflict, Some(Event::VoteOpened))
        } else {
            self.escalate(conflict, now)
        };
        if let Ruling::Pending { conflict } = &ruling {
            self.contest(conflict, &incumbents);
            self.warn_if_urgent(conflict, &conflict.newcomer, now);
        }
        ruling
    }

    /// Carries a full conflict whose incumbents have all ended over to the next ones, so that the
    /// Origin is not asked again and those who joined stay where they are. Returns false if the
    /// question has changed: the rules can settle it, or an incumbent asks for something new.
    pub(super) fn renew(&mut self, old: &Conflict, now: Timestamp) -> bool {
        if !old.is_full() || old.vote.is_some() || old.question() != old.id {
            return false;
        }
        let Judgment::Open(first, others) = self.hearing(&old.newcomer, now).judge() else {
            return false;
        };
        let mut conflict = describe(old.id, old.opened_at, &old.newcomer, &first, &others);
        let shown = Vec::from_iter(old.incumbents().map(|it| it.stance(&self.policy)));
        let widened = |stance: &Stance| stance.digest_widened_to(&old.newcomer);
        // The decision would end them unseen, so on another resource none may be a grave case.
        let is_asked = |bout: &Bout| {
            let stance = bout.incumbent.stance(&self.policy);
            let is_medium = bout.grade.severity() == Severity::Medium;
            (shown.iter()).any(|it| *it == stance || (is_medium && widened(it) == widened(&stance)))
        };
        if !std::iter::once(&first).chain(&others).all(is_asked) {
            return false;
        }
        let incumbents = incumbents(first, others);
        let history = old.steps.iter().filter(|step| step.against().is_none());
        conflict.steps.extend(history.cloned());
        (conflict.stage, conflict.design_flaw) = (old.stage, old.design_flaw);
        conflict.private |= old.private;
        conflict.carry(incumbents.iter().cloned());
        self.file_if_of_boundaries(&mut conflict, now);
        self.commit(Effect::RemoveConflict(old.id));
        if let Ruling::Pending { conflict } = self.wait(conflict, Some(Event::Renewed)) {
            self.contest(&conflict, &incumbents);
            self.warn_if_urgent(&conflict, &conflict.newcomer, now);
        }
        true
    }

    /// Stores a conflict at its new stage.
    pub(super) fn wait(
        &mut self,
        conflict: Conflict,
        event: Option<fn(Arc<Conflict>) -> Event>,
    ) -> Ruling {
        let conflict = Arc::new(conflict);
        self.commit(Effect::PutConflict(conflict.clone()));
        self.events
            .extend(event.map(|event| event(conflict.clone())));
        Ruling::Pending { conflict }
    }

    fn contest(&mut self, conflict: &Arc<Conflict>, incumbents: &[Arc<Party>]) {
        for party in incumbents.iter().cloned() {
            let newly = !self.state.waits.is_contested(party.place());
            self.commit(Effect::Contest(conflict.id, party.id()));
            if newly {
                let conflict = conflict.clone();
                self.events.push_back(Event::Contested { party, conflict });
            }
        }
    }

    fn file_if_of_boundaries(&mut self, conflict: &mut Conflict, now: Timestamp) {
        if conflict.kind == ConflictKind::Boundary && conflict.severity > Severity::Low {
            self.file_flaw(conflict, FlawCause::ScopeBoundary, now);
        }
    }
}

pub(super) fn incumbents(first: Bout, others: Vec<Bout>) -> Vec<Arc<Party>> {
    let bouts = std::iter::once(first).chain(others);
    bouts.map(|bout| bout.incumbent).collect()
}

fn describe(
    id: ConflictId,
    opened_at: Timestamp,
    newcomer: &Arc<Party>,
    first: &Bout,
    others: &[Bout],
) -> Conflict {
    let bouts = std::iter::once(first).chain(others);
    let shown = bouts.clone().take(Conflict::MAX_SHOWN);
    let mut incumbents = bouts.map(|bout| &*bout.incumbent);
    Conflict {
        id,
        kind: first.kind,
        severity: first.grade.severity(),
        source: Source::of(newcomer, incumbents.clone()),
        opened_at,
        stage: Stage::Settled,
        newcomer: newcomer.clone(),
        incumbents: shown.clone().map(|bout| bout.incumbent.clone()).collect(),
        incumbent_count: 1 + others.len(),
        steps: shown.flat_map(|b| ground::steps(newcomer, b)).collect(),
        vote: None,
        design_flaw: false,
        private: newcomer.is_private() || incumbents.any(Party::is_private),
        unlisted: Default::default(),
    }
}
