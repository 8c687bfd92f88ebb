//! When the Origin may be interrupted (§4.3.3, §4.3.4), and design flaws (§4.7).

use std::time::Duration;

use csb_envelope::{Digest, Timestamp};

use super::{Arbiter, Ruling};
use crate::rules::Judgment;
use crate::state::{Effect, Row};
use crate::{Conflict, DesignFlaw, Event, FlawCause, QueueReason, Rule, Side, Stage, Step};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const FLAW_MEMORY: Duration = Duration::from_secs(30 * DAY.as_secs());

impl Arbiter {
    /// Asks the Origin, or queues the conflict until it may.
    pub(super) fn escalate(&mut self, mut conflict: Conflict, now: Timestamp) -> Ruling {
        if !self.policy.origin_enabled {
            let detail = "the policy has switched the Origin's failsafe off";
            let step = Step::new(Rule::OriginEscalation, Some(Side::Incumbent), detail);
            conflict.steps.push(step);
            return self.turn_away(conflict, now);
        }
        let source = conflict.source.digest();
        let agent = Digest::of(conflict.newcomer.sender().as_str());
        if let Some((reason, until)) = self.obstacle(&source, &agent, now) {
            return self.queue(conflict, reason, until, now);
        }
        let mut times = self.escalations_today(&source, now);
        times.push(now);
        times.sort_unstable();
        let cooldown = self.policy.cooldown;
        let until = times.last().map_or(now, |last| *last + DAY.max(cooldown));
        let row = Row {
            until,
            value: times,
        };
        self.commit(Effect::Escalations(source, Some(row)));
        let until = now + cooldown;
        self.commit(Effect::Cooldown(agent, Some(Row { until, value: () })));
        let until = now + self.policy.decision_period;
        conflict.stage = Stage::Escalated { until };
        let step = Step::new(Rule::OriginEscalation, None, conflict.stage.to_string());
        conflict.steps.push(step);
        self.wait(conflict, Some(Event::Escalated))
    }

    /// Escalates a conflict that has waited, unless the rules can settle it by now, as they may
    /// after a decision on the same source.
    pub(super) fn retry_or_escalate(&mut self, conflict: Conflict, now: Timestamp) {
        let party = conflict.newcomer.clone();
        if let Judgment::Open(..) | Judgment::Behind(..) = self.hearing(&party, now).judge() {
            let ruling = self.escalate(conflict, now);
            self.report(party, ruling, None);
        } else {
            let log = self.lapse(conflict, "the rules can now settle it", now);
            self.rule_afresh(party, log, now);
        }
    }

    pub(super) fn mark_overdue(&mut self, mut conflict: Conflict) {
        conflict.stage = Stage::Overdue;
        let detail = "the decision period passed with no answer";
        let step = Step::new(Rule::OriginEscalation, None, detail);
        conflict.steps.push(step);
        let _pending = self.wait(conflict, Some(Event::Overdue));
    }

    pub(super) fn file_flaw(&mut self, conflict: &mut Conflict, cause: FlawCause, now: Timestamp) {
        if !self.policy.file_design_flaws {
            return;
        }
        conflict.design_flaw = true;
        let source = conflict.source.digest();
        let flaws = &self.state.flaws;
        if flaws.current(&source, now).is_some() {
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
        source: &Digest,
        agent: &Digest,
        now: Timestamp,
    ) -> Option<(QueueReason, Timestamp)> {
        let (state, policy) = (&self.state, &self.policy);
        let history = state.escalations.current(source, now);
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
        let (until, _) = state.escalations.in_the_way(source, policy.max_sources)?;
        (now < until).then_some((QueueReason::SourceLimit, until))
    }

    fn escalations_today(&self, source: &Digest, now: Timestamp) -> Vec<Timestamp> {
        let row = self.state.escalations.current(source, now);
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
        let step = Step::new(Rule::OriginQueue, None, reason.to_string());
        if !conflict.steps.contains(&step) {
            conflict.steps.push(step);
        }
        let was_queued = matches!(conflict.stage, Stage::Queued { .. });
        conflict.stage = Stage::Queued { until, reason };
        self.wait(conflict, (!was_queued).then_some(Event::Queued))
    }
}
