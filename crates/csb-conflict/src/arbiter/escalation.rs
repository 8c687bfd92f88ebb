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
                let incumbents = Vec::from_iter(self.state.incumbents(conflict.id));
                self.warn_if_urgent(conflict, &party, &incumbents, now);
            }
            self.report(party, ruling, None);
        } else {
            let log = self.lapse(conflict, Ground::RulesCanSettle, now);
            self.rule_afresh(party, log, now);
        }
    }

    /// Raises [`Event::Urgent`] if `question` is queued, and keeps `newcomer` waiting while one of
    /// `incumbents` does what cannot be undone. The queue may outlast both.
    pub(super) fn warn_if_urgent(
        &mut self,
        question: &Arc<Conflict>,
        newcomer: &Party,
        incumbents: &[Arc<Party>],
        now: Timestamp,
    ) {
        if !matches!(question.stage, Stage::Queued { .. }) {
            return;
        }
        let jobs = (incumbents.iter()).filter(|it| it.instruction().is_irreversible());
        // A crowd may hide one beyond the incumbents that were heard, so its first stands for that.
        let unheard = incumbents.first().filter(|_| question.is_full());
        let (until, mut is_news) = (now + self.policy.cooldown, false);
        for job in jobs.chain(unheard) {
            let key = Digest::of(format!("{} {}", newcomer.sender(), job.sequence()));
            if self.state.cooldowns.current(&key, now).is_none() {
                self.commit(Effect::Cooldown(key, Some(Row { until, value: () })));
                is_news = true;
            }
        }
        (self.events).extend(is_news.then(|| Event::Urgent(question.clone())));
    }

    /// The same for an irreversible `job` that starts while a question against it is queued.
    pub(super) fn warn_of_late_job(&mut self, job: &Arc<Party>, now: Timestamp) {
        if !job.instruction().is_irreversible() || job.level() == Level::Inform {
            return;
        }
        let (open, stance) = (&self.state.open, job.stance(&self.policy));
        let above = stance
            .outline
            .lineage()
            .flat_map(|it| open.questions_on(&it));
        let questions = (above
            .take(Conflict::MAX_INCUMBENTS)
            .filter_map(|id| open.find(id)))
        .filter(|it| !it.newcomer.is_expired(now) && it.newcomer.opposes(&stance, &self.policy));
        for question in Vec::from_iter(questions.map(Arc::new)) {
            self.warn_if_urgent(
                &question,
                &question.newcomer,
                std::slice::from_ref(job),
                now,
            );
        }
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
