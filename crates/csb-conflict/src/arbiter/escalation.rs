//! When the Origin may be interrupted (§4.3.3, §4.3.4), and design flaws (§4.7).

use std::sync::Arc;
use std::time::Duration;

use csb_envelope::{Digest, Level, Timestamp};

use super::{Arbiter, Ruling};
use crate::ground::Ground;
use crate::rules::Judgment;
use crate::state::{Effect, Row};
use crate::{
    Conflict, DesignFlaw, Event, FlawCause, Party, QueueReason, Side, Source, Stage, Step,
};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const FLAW_MEMORY: Duration = Duration::from_secs(30 * DAY.as_secs());

impl Arbiter {
    /// Asks the Origin, or queues the conflict until it may.
    pub(super) fn escalate(&mut self, mut conflict: Conflict, now: Timestamp) -> Ruling {
        if !self.policy.origin_enabled {
            let step = Step::new(Ground::FailsafeOff, Some(Side::Incumbent));
            conflict.steps.push(step);
            return self.turn_away(conflict, now);
        }
        let agent = Digest::of(conflict.newcomer.sender().as_str());
        if let Some((reason, until)) = self.obstacle(&conflict.source, &agent, now) {
            return self.queue(conflict, reason, until, now);
        }
        let mut times = self.escalations_today(&conflict.source, now);
        times.push(now);
        times.sort_unstable();
        let cooldown = self.policy.cooldown;
        let until = times.last().map_or(now, |last| *last + DAY.max(cooldown));
        let row = Row {
            until,
            value: times,
        };
        self.commit(Effect::Escalations(conflict.source.digest(), Some(row)));
        let until = now + cooldown;
        self.commit(Effect::Cooldown(agent, Some(Row { until, value: () })));
        let until = now + self.policy.decision_period;
        conflict.stage = Stage::Escalated { until };
        let step = Step::new(Ground::Escalated { until }, None);
        conflict.steps.push(step);
        self.wait(conflict, Some(Event::Escalated))
    }

    /// Escalates a conflict that has waited, unless the rules can settle it by now, as they may
    /// after a decision on the same source.
    pub(super) fn retry_or_escalate(&mut self, conflict: Conflict, now: Timestamp) {
        let party = conflict.newcomer.clone();
        if let Judgment::Open(..) | Judgment::Behind(..) = self.hearing(&party, now).judge() {
            let was_voting = matches!(conflict.stage, Stage::Voting { .. });
            let ruling = self.escalate(conflict, now);
            if was_voting && let Ruling::Pending { conflict } = &ruling {
                self.warn_if_urgent(conflict, &party, now);
            }
            self.report(party, ruling, None);
        } else {
            let log = self.lapse(conflict, Ground::RulesCanSettle, now);
            self.rule_afresh(party, log, now);
        }
    }

    /// Raises [`Event::Urgent`] if `question` is queued, and keeps `newcomer` waiting while a rival
    /// does what cannot be undone. The queue may outlast both.
    pub(super) fn warn_if_urgent(
        &mut self,
        question: &Arc<Conflict>,
        newcomer: &Party,
        now: Timestamp,
    ) {
        if !matches!(question.stage, Stage::Queued { .. }) {
            return;
        }
        // Those that the newcomer would beat run on too, for as long as it waits.
        let rivals = self.hearing(newcomer, now).opposed();
        let mut jobs = Vec::from_iter(rivals.take(Conflict::MAX_INCUMBENTS + 1));
        // A crowd may hide one further on, so its first stands for that.
        let crowd = jobs
            .first()
            .filter(|_| jobs.len() > Conflict::MAX_INCUMBENTS)
            .cloned();
        jobs.retain(|it| {
            it.instruction().is_irreversible() && self.note_warning(newcomer, it, now)
        });
        if crowd.is_some_and(|first| self.note_warning(newcomer, &first, now)) || !jobs.is_empty() {
            let conflict = question.clone();
            self.events.push_back(Event::Urgent { conflict, jobs });
        }
    }

    /// The same for an irreversible `job` that starts while a question against it is queued.
    pub(super) fn warn_of_late_job(&mut self, job: &Arc<Party>, now: Timestamp) {
        if !job.instruction().is_irreversible() || job.level() == Level::Inform {
            return;
        }
        let stance = job.stance(&self.policy);
        let questions = self.state.open.queued_against(&stance, &self.policy, now);
        for conflict in Vec::from_iter(questions.take(Conflict::MAX_INCUMBENTS).map(Arc::new)) {
            if self.note_warning(&conflict.newcomer, job, now) {
                let jobs = vec![job.clone()];
                self.events.push_back(Event::Urgent { conflict, jobs });
            }
        }
    }

    /// Returns false if the sender of `newcomer` has caused a warning of `job` within the cooldown.
    /// Each conflict that it wins starts afresh, since the last warning named one that is settled.
    fn note_warning(&mut self, newcomer: &Party, job: &Party, now: Timestamp) -> bool {
        let wins = self.state.winners.awards(newcomer.id()).len();
        let key = Digest::of(format!("{} {} {wins}", newcomer.sender(), job.sequence()));
        let is_news = self.state.cooldowns.current(&key, now).is_none();
        if is_news {
            let until = now + self.policy.cooldown;
            self.commit(Effect::Cooldown(key, Some(Row { until, value: () })));
        }
        is_news
    }

    pub(super) fn mark_overdue(&mut self, mut conflict: Conflict) {
        conflict.stage = Stage::Overdue;
        conflict.steps.push(Step::new(Ground::Overdue, None));
        let _pending = self.wait(conflict, Some(Event::Overdue));
    }

    pub(super) fn file_flaw(&mut self, conflict: &mut Conflict, cause: FlawCause, now: Timestamp) {
        if !self.policy.file_design_flaws {
            return;
        }
        conflict.design_flaw = true;
        let source = conflict.source.digest();
        let flaws = &self.state.flaws;
        if flaws.about(&conflict.source, now).is_some() {
            return;
        }
        if let Some((_, oldest)) = flaws.in_the_way(&source, self.policy.max_sources) {
            self.commit(Effect::Flaw(oldest, None));
        }
        let until = now + FLAW_MEMORY;
        self.commit(Effect::Flaw(source, Some(Row { until, value: () })));
        let flaw = DesignFlaw::new(conflict, cause, now);
        self.events.push_back(Event::DesignFlaw(flaw));
    }

    /// What keeps `source` from the Origin, and a time after `now` at which to look again.
    fn obstacle(
        &self,
        source: &Source,
        agent: &Digest,
        now: Timestamp,
    ) -> Option<(QueueReason, Timestamp)> {
        let (state, policy) = (&self.state, &self.policy);
        let history = state.escalations.about(source, now);
        let by_source = history.and_then(|row| Some(*row.value.last()? + policy.cooldown));
        let by_agent = state.cooldowns.current(agent, now).map(|row| row.until);
        if let Some(until) = by_source.max(by_agent).filter(|until| now < *until) {
            return Some((QueueReason::Cooldown, until));
        }
        let today = self.escalations_today(source, now);
        if today.len() >= policy.max_daily_escalations {
            let until = today.first().map_or(Timestamp::MAX, |first| *first + DAY);
            return Some((QueueReason::DailyLimit, until));
        }
        // Forgetting another source's count to make room would let it past its daily limit.
        let (until, _) = state
            .escalations
            .in_the_way(&source.digest(), policy.max_sources)?;
        (now < until).then_some((QueueReason::SourceLimit, until))
    }

    fn escalations_today(&self, source: &Source, now: Timestamp) -> Vec<Timestamp> {
        let row = self.state.escalations.about(source, now);
        let times = row.into_iter().flat_map(|row| row.value);
        times.filter(|time| now < *time + DAY).collect()
    }

    fn queue(
        &mut self,
        mut conflict: Conflict,
        reason: QueueReason,
        until: Timestamp,
        now: Timestamp,
    ) -> Ruling {
        if reason == QueueReason::DailyLimit {
            self.file_flaw(&mut conflict, FlawCause::RepeatedEscalation, now);
        }
        // However often a conflict is put back, each reason is one step and there is one event.
        let step = Step::new(Ground::Queued { reason }, None);
        if conflict.steps.iter().all(|it| it.detail() != step.detail()) {
            conflict.steps.push(step);
        }
        let was_queued = matches!(conflict.stage, Stage::Queued { .. });
        conflict.stage = Stage::Queued { until, reason };
        self.wait(conflict, (!was_queued).then_some(Event::Queued))
    }
}
