//! Reads a [`Policy`] by the protocol's names.

use std::time::Duration;

use csb_envelope::json::{self, Value};
use csb_envelope::settings::value::{self, count, flag, millis, positive, ratio};
use csb_envelope::settings::{Mistake, Reader, Settings};
use csb_envelope::{Level, Refusal, typed};

use super::Policy;
use crate::Rule;
use crate::action::{Opposites, Word};

csb_envelope::read_as_settings!(Policy);

impl Settings for Policy {
    fn read(&mut self, file: &mut Reader<'_>) -> Result<(), Mistake> {
        self.read_primary_rules(file)?;
        self.read_auxiliary_rules(file)?;
        self.read_failsafe(file)?;
        self.read_equivalence(file)?;
        self.read_vote(file)?;
        file.set("opposites", &mut self.opposites, |pairs| {
            json::list(pairs, opposite_pair).map(Opposites::from_pairs)
        })?;
        file.set("exclusive_actions", &mut self.exclusive_actions, |list| {
            let actions = json::list(list, json::name)?;
            Ok(actions.into_iter().map(Word::of).collect())
        })?;
        let pending = &mut self.max_pending_per_sender;
        file.set("limits.max_pending_per_sender", pending, positive)?;
        file.set("limits.max_sources", &mut self.max_sources, positive)
    }
}

impl Policy {
    fn read_primary_rules(&mut self, file: &mut Reader<'_>) -> Result<(), Mistake> {
        let rules = &mut self.primary_rules;
        let name = "conflict_resolution.primary_rules.priority";
        file.set(name, rules, |list| distinct(list, primary_rule))?;
        // The protocol's `priority` leaves the scope rule out and switches it on beside the list.
        if !rules.contains(&Rule::Scope) {
            rules.push(Rule::Scope);
        }
        let newer = "conflict_resolution.primary_rules.newer_over_older";
        let precise = "conflict_resolution.primary_rules.precise_over_wildcard";
        for (switch, rule) in [(newer, Rule::Time), (precise, Rule::Scope)] {
            match file.optional(switch, flag)? {
                Some(false) => rules.retain(|listed| *listed != rule),
                Some(true) if !rules.contains(&rule) => rules.push(rule),
                _ => {}
            }
        }
        let name = "conflict_resolution.primary_rules.level_hierarchy";
        file.set(name, &mut self.level_hierarchy, every_level)
    }

    fn read_auxiliary_rules(&mut self, file: &mut Reader<'_>) -> Result<(), Mistake> {
        let name = "conflict_resolution.auxiliary_rules.context_window_minutes";
        file.set(name, &mut self.precedent_window, |minutes| {
            value::time(minutes, Duration::from_secs(60))
        })?;
        let name = "conflict_resolution.auxiliary_rules.consensus_threshold";
        file.set(name, &mut self.consensus_threshold, ratio)?;
        let name = "conflict_resolution.auxiliary_rules.consensus_min_agents";
        file.set(name, &mut self.consensus_min_agents, positive)?;
        let name = "conflict_resolution.auxiliary_rules.cooling_period_ms";
        file.set(name, &mut self.cooldown, millis)?;
        let name = "conflict_resolution.auxiliary_rules.max_daily_origin_escalations";
        file.set(name, &mut self.max_daily_escalations, |times| {
            count::<u8>(times).map(usize::from)
        })
    }

    fn read_failsafe(&mut self, file: &mut Reader<'_>) -> Result<(), Mistake> {
        let name = "conflict_resolution.origin_failsafe.enabled";
        file.set(name, &mut self.origin_enabled, flag)?;
        let name = "conflict_resolution.origin_failsafe.decision_period_ms";
        file.set(name, &mut self.decision_period, period)?;
        let name = "conflict_resolution.origin_failsafe.escalation_hook";
        file.set(name, &mut self.escalation_hooks, value::alternatives)?;
        let name = "conflict_resolution.origin_failsafe.auto_archive_design_flaw";
        file.set(name, &mut self.file_design_flaws, flag)
    }

    fn read_equivalence(&mut self, file: &mut Reader<'_>) -> Result<(), Mistake> {
        // §4.3.2 and §4.4 each name the level gap. Where both are given, both hold.
        let threshold = "conflict_resolution.auxiliary_rules.restriction_threshold";
        let gaps = [
            file.optional(threshold, count)?,
            file.optional("restriction_equivalence.level_diff_max", count)?,
        ];
        self.max_level_gap = (gaps.into_iter().flatten().min()).unwrap_or(self.max_level_gap);

        let name = "restriction_equivalence.scope_overlap_ratio";
        file.set(name, &mut self.min_scope_overlap, ratio)?;
        let name = "restriction_equivalence.permission_set_coverage";
        file.set(name, &mut self.time_tolerance, |phrase| {
            let seconds: u32 = value::number_in(phrase, "包含关系+时间戳容差±", "s")?;
            Ok(Duration::from_secs(seconds.into()))
        })?;
        let name = "restriction_equivalence.authority_chain_length";
        file.set(name, &mut self.max_chain_length, |phrase| {
            value::number_in(phrase, "≤ ", " hops")
        })
    }

    fn read_vote(&mut self, file: &mut Reader<'_>) -> Result<(), Mistake> {
        file.set("consensus_vote.enabled", &mut self.vote_enabled, flag)?;
        let ballots = &mut self.vote_min_ballots;
        file.set("consensus_vote.min_participants", ballots, positive)?;
        file.set("consensus_vote.quorum_ratio", &mut self.vote_quorum, ratio)?;
        file.set("consensus_vote.timeout_ms", &mut self.vote_timeout, period)?;
        let weighted = &mut self.vote_weighted;
        file.set("consensus_vote.weight_by_trust_level", weighted, flag)?;
        let why = "only the Origin breaks a tie";
        file.fixed("consensus_vote.tiebreaker", "origin", why)
    }
}

fn primary_rule(value: &Value) -> Result<Rule, Refusal> {
    let rules = [
        ("grantor_type", Rule::Grantor),
        ("level", Rule::Level),
        ("timestamp", Rule::Time),
        ("scope", Rule::Scope),
    ];
    typed::choice(json::text(value)?, "rule", &rules)
}

fn every_level(list: &Value) -> Result<Vec<Level>, Refusal> {
    let levels = distinct(list, |level| Level::from_typed(json::text(level)?))?;
    match Level::ALL.iter().find(|level| !levels.contains(level)) {
        Some(level) => Err(Refusal::malformed(
            format!("\"{level}\" is missing"),
            "List all four levels, strongest first.",
        )),
        None => Ok(levels),
    }
}

fn opposite_pair(value: &Value) -> Result<(&str, &str), Refusal> {
    match json::list(value, json::name)?[..] {
        [one, other] if one != other => Ok((one, other)),
        _ => Err(Refusal::malformed(
            "it is not two different actions",
            "Write each pair like [\"continue\", \"stop\"]. An action that excludes itself goes in `exclusive_actions`.",
        )),
    }
}

fn distinct<T: PartialEq>(
    list: &Value,
    read: fn(&Value) -> Result<T, Refusal>,
) -> Result<Vec<T>, Refusal> {
    let mut items = Vec::new();
    for (item, position) in json::list(list, read)?.into_iter().zip(1_usize..) {
        if items.contains(&item) {
            return Err(Refusal::malformed(
                format!("item {position} repeats an earlier one"),
                "List each name once.",
            ));
        }
        items.push(item);
    }
    Ok(items)
}

fn period(value: &Value) -> Result<Duration, Refusal> {
    positive(value).map(Duration::from_millis)
}
