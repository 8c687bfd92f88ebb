//! Carries out judgments: closes conflicts, admits winners and ends losers.

use std::collections::HashSet;
use std::sync::Arc;

use csb_envelope::{Code, Refusal, Timestamp};

use super::opening::incumbents;
use super::{Arbiter, Ruling};
use crate::contender::Place;
use crate::ground::Ground;
use crate::log::Resolver;
use crate::rules::{Bout, Hearing, Judgment};
use crate::state::{Awaited, Effect};
use crate::{Conflict, ConflictLog, Event, Party, Side, Stage, Step, wording};

impl Arbiter {
    /// The only way to become live: by a hearing against what is live at this moment.
    pub(super) fn rule(&mut self, newcomer: Arc<Party>, now: Timestamp) -> Ruling {
        let judgment = self.hearing(&newcomer, now).judge();
        if newcomer.is_on_hold() && self.must_stand_aside(&newcomer, &judgment) {
            self.forget_awards(newcomer.id());
            return Ruling::Admitted { log: None };
        }
        let log = match judgment {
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
                let question = self.question_for(&newcomer, undecided, now);
                return match question {
                    Some(question) => self.join(conflict, question, now),
                    None => self.hold(conflict, incumbents(first, others), now),
                };
            }
            Judgment::Behind(bout, question) => {
                let conflict = self.frame(&newcomer, &bout, &[], now);
                return self.join(conflict, question, now);
            }
            Judgment::OverLimit(bout) => {
                let conflict = self.frame(&newcomer, &bout, &[], now);
                return self.refuse_to_hold(conflict, now);
            }
        };
        self.warn_of_late_job(&newcomer, now);
        self.commit(Effect::PutLive(newcomer));
        Ruling::Admitted { log }
    }

    /// An instruction that cannot run yet must not stop another, or stand in its way, by the rules alone.
    fn must_stand_aside(&self, on_hold: &Party, judgment: &Judgment) -> bool {
        match judgment {
            Judgment::Clear(_) => self.state.winners.awards(on_hold.id()).is_empty(),
            Judgment::Wins(first, others) => {
                !(first.is_upheld() && others.iter().all(Bout::is_upheld))
            }
            _ => false,
        }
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
        let contested = Vec::from_iter(self.state.incumbents(conflict.id));
        let opposed = Vec::from_iter(self.hearing(&party, now).opposed());
        let beaten: HashSet<_> = contested.iter().map(|party| party.substance()).collect();
        let is_origins = matches!(resolver, Resolver::Origin(_));
        let losers = (opposed.iter())
            .filter(|rival| beaten.contains(&rival.substance()))
            .filter(|rival| is_origins || !self.state.winners.is_upheld_by_origin(rival.id()));
        let losers: Vec<_> = losers.cloned().collect();
        let is_repeat =
            |loser: &&Arc<Party>| !self.state.waits.is_incumbent(loser.place(), conflict.id);
        let repeats = losers.iter().filter(is_repeat).count();
        if repeats > 0 {
            let ground = Ground::RepeatsEnd { count: repeats };
            conflict.steps.push(Step::new(ground, None));
        }
        let log = self.close(conflict, Some(winner), resolver, &losers, now);
        self.rule_afresh(party, log, now);
    }

    /// Rules afresh on a newcomer whose last incumbent has gone, or whose question has closed.
    pub(super) fn revisit(&mut self, conflict: Conflict, now: Timestamp) {
        if conflict.newcomer.is_expired(now) {
            return self.expire_pending(conflict, now);
        }
        if self.renew(&conflict, now) {
            return;
        }
        let cause = match conflict.stage {
            Stage::Joined { question } => Ground::QuestionClosed { question },
            _ => Ground::IncumbentsEnded,
        };
        let party = conflict.newcomer.clone();
        let log = self.lapse(conflict, cause, now);
        self.rule_afresh(party, log, now);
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
            self.forget_awards(party.id());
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

    pub(super) fn expire_pending(&mut self, conflict: Conflict, now: Timestamp) {
        let (id, party) = (conflict.id, conflict.newcomer.clone());
        let log = self.lapse(conflict, Ground::NewcomerExpired, now);
        let refusal = Refusal::new(
            Code::Expired,
            format!("it expired while it waited on {id}"),
            "Send it again if it is still wanted.",
        );
        self.report(party, Ruling::Lost { refusal, log }, None);
    }

    /// Closes an open conflict with no winner.
    pub(super) fn lapse(
        &mut self,
        mut conflict: Conflict,
        cause: Ground,
        now: Timestamp,
    ) -> Arc<ConflictLog> {
        conflict.steps.push(Step::new(cause, None));
        self.close(conflict, None, Resolver::Rules, &[], now)
    }

    /// Closes a conflict against its newcomer, on the ground in its last step.
    pub(super) fn turn_away(&mut self, conflict: Conflict, now: Timestamp) -> Ruling {
        let log = self.close(conflict, Some(Side::Incumbent), Resolver::Rules, &[], now);
        let refusal = wording::defeat(log.conflict().newcomer(), &log);
        Ruling::Lost { refusal, log }
    }

    pub(super) fn end_live(&mut self, place: Place, now: Timestamp) {
        self.commit(Effect::RemoveLive(place.1));
        self.release(Awaited::Incumbent(place), now);
    }

    pub(super) fn hearing<'a>(&'a self, newcomer: &'a Party, now: Timestamp) -> Hearing<'a> {
        Hearing::new(&self.policy, &self.state, newcomer, now)
    }

    fn refuse_to_hold(&mut self, mut conflict: Conflict, now: Timestamp) -> Ruling {
        let pending = self.state.open.count_from(conflict.newcomer.sender());
        let step = Step::new(Ground::PendingLimit { pending }, Some(Side::Incumbent));
        let reason = step.detail().to_owned();
        conflict.steps.push(step);
        let log = self.close(conflict, Some(Side::Incumbent), Resolver::Rules, &[], now);
        let next_step = "Send it again once one of the pending instructions is settled.";
        let refusal = Refusal::new(Code::RateLimit, reason, next_step);
        Ruling::Lost { refusal, log }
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
        // A conflict that the rules settle as it arises was never stored.
        let was_open = conflict.stage != Stage::Settled;
        let contested = was_open.then(|| self.state.incumbents(id));
        let contested = Vec::from_iter(contested.into_iter().flatten());
        if was_open || !losers.is_empty() {
            conflict.carry(contested.iter().chain(losers).cloned());
        }
        let log = Arc::new(ConflictLog::new(conflict, winner, resolver, now));
        self.events.push_back(Event::Logged(log.clone()));
        if was_open {
            self.commit(Effect::RemoveConflict(id));
            self.release(Awaited::Question(id), now);
        }
        for loser in losers {
            self.end_live(loser.place(), now);
            self.events.push_back(Event::Superseded {
                party: loser.clone(),
                refusal: wording::defeat(loser, &log),
                log: log.clone(),
            });
        }
        for party in contested {
            let stays = self.state.live.place_of(party.id()).is_some() && !party.is_expired(now);
            if stays && !self.state.waits.is_contested(party.place()) {
                let log = log.clone();
                self.events.push_back(Event::Uncontested { party, log });
            }
        }
        log
    }
}
