//! Carries out judgments: opens and closes conflicts, admits winners and ends losers.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use csb_envelope::{Code, InstructionId, Refusal, Timestamp};

use super::{Arbiter, Ruling};
use crate::log::Resolver;
use crate::rules::{Bout, Hearing, Judgment};
use crate::state::Effect;
use crate::{
    Conflict, ConflictId, ConflictKind, ConflictLog, Event, FlawCause, Party, Rule, Severity, Side,
    Source, Stage, Step, wording,
};

impl Arbiter {
    /// The only way to become live: by a hearing against what is live at this moment.
    pub(super) fn rule(&mut self, newcomer: Arc<Party>, now: Timestamp) -> Ruling {
        let log = match self.hearing(&newcomer, now).judge() {
            Judgment::Clear(overlap) => overlap.map(|bout| {
                let conflict = self.frame(&newcomer, &bout, &[], now);
                self.close(conflict, None, Resolver::Rules, &[], now)
            }),
            Judgment::Wins(first, others) => {
                let conflict = self.frame(&newcomer, &first, &others, now);
                let (winner, losers) = (Some(Side::Newcomer), incumbents(first, others));
                Some(self.close(conflict, winner, Resolver::Rules, &losers, now))
            }
            Judgment::Loses(bout) => {
                let conflict = self.frame(&newcomer, &bout, &[], now);
                return self.turn_away(conflict, now);
            }
            Judgment::Open(first, others) => {
                let conflict = self.frame(&newcomer, &first, &others, now);
                let undecided = std::iter::once(&first).chain(&others);
                return match self.question_for(&newcomer, undecided, now) {
                    Some(question) => self.join(conflict, question, now),
                    None => self.hold(conflict, incumbents(first, others), now),
                };
            }
        };
        self.commit(Effect::PutLive(newcomer));
        Ruling::Admitted { log }
    }

    /// Gives an open conflict to `winner`, by a vote, or by a decision that has `named` one of them.
    pub(super) fn award(
        &mut self,
        mut conflict: Conflict,
        winner: Side,
        named: Option<&Party>,
        resolver: Resolver<'_>,
        now: Timestamp,
    ) {
        let party = conflict.newcomer.clone();
        let named = (winner == Side::Newcomer).then_some(&*party).or(named);
        self.uphold(&conflict, winner, named, resolver.method());
        if winner == Side::Incumbent {
            let log = self.close(conflict, Some(winner), resolver, &[], now);
            let refusal = wording::defeat(&party, &log);
            return self.report(party, Ruling::Lost { refusal, log }, None);
        }
        // A repeat shares its original's fate, or an agent could outlast any ruling by resending.
        let contested = self.state.incumbents(conflict.id);
        let beaten: HashSet<_> = contested.map(|party| party.substance()).collect();
        let opposed = self.hearing(&party, now).opposed();
        let is_origins = matches!(resolver, Resolver::Origin(_));
        let losers = opposed
            .filter(|rival| beaten.contains(&rival.substance()))
            .filter(|rival| is_origins || !self.state.is_upheld_by_origin(rival.id()));
        let losers: Vec<_> = losers.cloned().collect();
        drop(beaten);
        let is_repeat = |loser: &&Arc<Party>| !self.state.is_incumbent(loser.id(), conflict.id);
        let repeats = losers.iter().filter(is_repeat).count();
        if repeats > 0 {
            let detail = format!("{repeats} more that only repeat an incumbent end with it");
            conflict.steps.push(Step::new(Rule::Repeat, None, detail));
        }
        let log = self.close(conflict, Some(winner), resolver, &losers, now);
        self.rule_afresh(party, log, now);
    }

    /// Rules afresh on a newcomer if the last incumbent of its conflict has gone, or the question
    /// that it joined has closed.
    pub(super) fn revisit(&mut self, id: ConflictId, now: Timestamp) {
        if self.state.incumbents(id).next().is_none()
            && let Some(conflict) = self.state.conflict(id).cloned()
        {
            if conflict.newcomer.is_expired(now) {
                return self.expire(&conflict, now);
            }
            let cause = match conflict.stage {
                Stage::Joined { question } => &format!("{question}, which it joined, has closed"),
                _ => "the last incumbent ended",
            };
            let log = self.lapse(&conflict, cause, now);
            self.rule_afresh(conflict.newcomer.clone(), log, now);
        }
    }

    pub(super) fn rule_afresh(&mut self, party: Arc<Party>, log: Arc<ConflictLog>, now: Timestamp) {
        let ruling = self.rule(party.clone(), now);
        self.report(party, ruling, Some(log));
    }

    /// Tells the host what became of a pending instruction.
    pub(super) fn report(
        &mut self,
        party: Arc<Party>,
        ruling: Ruling,
        awaited: Option<Arc<ConflictLog>>,
    ) {
        if matches!(ruling, Ruling::Lost { .. }) {
            self.forget_awards(&party);
        }
        self.events.extend(match ruling {
            Ruling::Admitted { .. } => awaited.map(|log| Event::Admitted { party, log }),
            Ruling::Lost { refusal, log } => Some(Event::Lost {
                party,
                refusal,
                log,
            }),
            Ruling::Pending { .. } => None,
        });
    }

    pub(super) fn expire(&mut self, conflict: &Conflict, now: Timestamp) {
        let log = self.lapse(conflict, "the newcomer expired", now);
        let refusal = Refusal::new(
            Code::Expired,
            format!("it expired while it waited on {}", conflict.id),
            "Send it again if it is still wanted.",
        );
        let party = conflict.newcomer.clone();
        self.report(party, Ruling::Lost { refusal, log }, None);
    }

    /// Closes an open conflict with no winner.
    pub(super) fn lapse(
        &mut self,
        conflict: &Conflict,
        cause: &str,
        now: Timestamp,
    ) -> Arc<ConflictLog> {
        let mut conflict = conflict.clone();
        conflict.steps.push(Step::new(Rule::Lapse, None, cause));
        self.close(conflict, None, Resolver::Rules, &[], now)
    }

    /// Closes a conflict against its newcomer, on the ground in its last step.
    pub(super) fn turn_away(&mut self, conflict: Conflict, now: Timestamp) -> Ruling {
        let log = self.close(conflict, Some(Side::Incumbent), Resolver::Rules, &[], now);
        let refusal = wording::defeat(log.conflict().newcomer(), &log);
        Ruling::Lost { refusal, log }
    }

    pub(super) fn end_live(&mut self, id: InstructionId) {
        let contests = self.state.contests(id);
        let conflicts = contests.filter_map(|conflict| self.state.conflict(conflict));
        self.disturbed
            .extend(conflicts.map(|conflict| (conflict.newcomer.sequence(), conflict.id)));
        self.commit(Effect::RemoveLive(id));
    }

    pub(super) fn hearing<'a>(&'a self, newcomer: &'a Party, now: Timestamp) -> Hearing<'a> {
        Hearing::new(&self.policy, &self.state, newcomer, now)
    }

    /// Names and describes a new conflict, and files it if it is one of boundaries.
    fn frame(
        &mut self,
        newcomer: &Arc<Party>,
        first: &Bout,
        others: &[Bout],
        now: Timestamp,
    ) -> Conflict {
        let sequence = self.state.sequence.saturating_add(1);
        self.commit(Effect::Sequence(sequence));
        let bouts = std::iter::once(first).chain(others);
        let shown = bouts.clone().take(Conflict::MAX_SHOWN);
        let mut incumbents = bouts.map(|bout| &*bout.incumbent);
        let mut conflict = Conflict {
            id: ConflictId::new(&self.executor, sequence, now, [newcomer, &first.incumbent]),
            kind: first.kind,
            severity: first.grade.severity(),
            source: Source::of(newcomer, incumbents.clone()),
            opened_at: now,
            stage: Stage::Settled,
            newcomer: newcomer.clone(),
            incumbents: shown.clone().map(|bout| bout.incumbent.clone()).collect(),
            incumbent_count: 1 + others.len(),
            steps: shown.flat_map(|b| wording::steps(newcomer, b)).collect(),
            vote: None,
            design_flaw: false,
            private: newcomer.is_private() || incumbents.any(Party::is_private),
        };
        if conflict.kind == ConflictKind::Boundary && conflict.severity > Severity::Low {
            self.file_flaw(&mut conflict, FlawCause::ScopeBoundary, now);
        }
        conflict
    }

    /// Makes the newcomer wait for a vote or the Origin.
    fn hold(&mut self, conflict: Conflict, incumbents: Vec<Arc<Party>>, now: Timestamp) -> Ruling {
        let ruling = self.refer(conflict, &incumbents, now);
        if let Some(conflict) = ruling.conflict() {
            self.events.extend(unlisted(conflict, &incumbents));
        }
        if let Ruling::Pending { conflict } = &ruling {
            for party in incumbents {
                let newly = !self.state.is_contested(party.id());
                self.commit(Effect::Contest(conflict.id, party.id()));
                if newly {
                    let conflict = conflict.clone();
                    self.events.push_back(Event::Contested { party, conflict });
                }
            }
        }
        ruling
    }

    /// Puts a new conflict to a vote or the Origin, unless its newcomer may not wait.
    fn refer(
        &mut self,
        mut conflict: Conflict,
        incumbents: &[Arc<Party>],
        now: Timestamp,
    ) -> Ruling {
        if self.is_at_pending_limit(&conflict) {
            return self.refuse_to_hold(conflict, now);
        }
        if self.prepare_vote(&mut conflict, incumbents, now) {
            self.wait(conflict, Some(Event::VoteOpened))
        } else {
            self.escalate(conflict, now)
        }
    }

    pub(super) fn is_at_pending_limit(&self, conflict: &Conflict) -> bool {
        self.state.pending_from(conflict.newcomer.sender()) >= self.policy.max_pending_per_sender
    }

    pub(super) fn refuse_to_hold(&mut self, mut conflict: Conflict, now: Timestamp) -> Ruling {
        let pending = self.state.pending_from(conflict.newcomer.sender());
        let reason = format!("the sender has reached its limit of {pending} pending");
        let step = Step::new(Rule::PendingLimit, Some(Side::Incumbent), &reason);
        conflict.steps.push(step);
        let log = self.close(conflict, Some(Side::Incumbent), Resolver::Rules, &[], now);
        let next_step = "Send it again once one of the pending instructions is settled.";
        let refusal = Refusal::new(Code::RateLimit, reason, next_step);
        Ruling::Lost { refusal, log }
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

    /// Logs a conflict, ends `losers`, and forgets the conflict if it was open.
    fn close(
        &mut self,
        mut conflict: Conflict,
        winner: Option<Side>,
        resolver: Resolver<'_>,
        losers: &[Arc<Party>],
        now: Timestamp,
    ) -> Arc<ConflictLog> {
        let id = conflict.id;
        conflict.private |= losers.iter().any(|loser| loser.is_private());
        let log = Arc::new(ConflictLog::new(conflict, winner, resolver, now));
        self.events.push_back(Event::Logged(log.clone()));
        let sides = self.state.incumbents(id).chain(losers);
        self.events.extend(unlisted(log.conflict(), sides));
        for loser in losers {
            self.end_live(loser.id());
            self.events.push_back(Event::Superseded {
                party: loser.clone(),
                refusal: wording::defeat(loser, &log),
                log: log.clone(),
            });
        }
        if self.state.conflict(id).is_some() {
            let survivors: Vec<_> = self.state.incumbents(id).cloned().collect();
            let joined = self.state.joined(id);
            self.disturbed
                .extend(joined.map(|joined| (joined.newcomer.sequence(), joined.id)));
            self.commit(Effect::RemoveConflict(id));
            for party in survivors {
                if !self.state.is_contested(party.id()) && !party.is_expired(now) {
                    let log = log.clone();
                    self.events.push_back(Event::Uncontested { party, log });
                }
            }
        }
        log
    }
}

fn incumbents(first: Bout, others: Vec<Bout>) -> Vec<Arc<Party>> {
    let bouts = std::iter::once(first).chain(others);
    bouts.map(|bout| bout.incumbent).collect()
}

/// Those of `sides` that `conflict` does not describe, each once.
fn unlisted<'a>(
    conflict: &Conflict,
    sides: impl IntoIterator<Item = &'a Arc<Party>>,
) -> Option<Event> {
    let is_listed = |side: &Party| conflict.incumbents().any(|shown| shown.id() == side.id());
    let mut seen = BTreeSet::new();
    let sides = sides
        .into_iter()
        .filter(|side| !is_listed(side) && seen.insert(side.id()));
    let parties: Vec<_> = sides.cloned().collect();
    (!parties.is_empty()).then(|| Event::Unlisted {
        parties,
        conflict: Arc::new(conflict.clone()),
    })
}
