//! Reads a [`Policy`] from the protocol's JSON, naming the member at fault.

use std::time::Duration;

use csb_envelope::json::{self, Members, Object, Value};
use csb_envelope::{Level, Quoted, Refusal};

use super::{Policy, both_ways};
use crate::Rule;

pub(super) fn policy(value: &Value) -> Result<Policy, Refusal> {
    let mut policy = Policy::default();
    // §4.3.2 and §4.4 each name the level gap. Where both are given, both hold.
    let mut level_gaps = Vec::new();
    Section::read(value, |top| {
        top.section("conflict_resolution", |section| {
            section.section("primary_rules", |rules| primary_rules(rules, &mut policy))?;
            section.section("auxiliary_rules", |rules| {
                level_gaps.extend(rules.optional("restriction_threshold", small)?);
                auxiliary_rules(rules, &mut policy)
            })?;
            section.section("origin_failsafe", |rules| failsafe(rules, &mut policy))
        })?;
        top.section("restriction_equivalence", |section| {
            level_gaps.extend(section.optional("level_diff_max", small)?);
            equivalence(section, &mut policy)
        })?;
        top.section("consensus_vote", |section| vote(section, &mut policy))?;
        top.set("opposites", &mut policy.opposites, |pairs| {
            json::list(pairs, opposite_pair).map(both_ways)
        })?;
        top.set("exclusive_actions", &mut policy.exclusive_actions, |list| {
            let actions = json::list(list, json::name)?;
            Ok(actions.into_iter().map(String::from).collect())
        })?;
        top.section("limits", |limits| {
            let pending = &mut policy.max_pending_per_sender;
            limits.set("max_pending_per_sender", pending, positive)?;
            limits.set("max_sources", &mut policy.max_sources, positive)
        })
    })?;
    policy.max_level_gap = level_gaps.into_iter().min().unwrap_or(policy.max_level_gap);
    Ok(policy)
}

fn primary_rules(section: &mut Section<'_>, policy: &mut Policy) -> Result<(), Refusal> {
    let rules = &mut policy.primary_rules;
    section.set("priority", rules, |list| distinct(list, primary_rule))?;
    // The protocol's `priority` leaves the scope rule out and switches it on beside the list.
    if !rules.contains(&Rule::Scope) {
        rules.push(Rule::Scope);
    }
    for (switch, rule) in [
        ("newer_over_older", Rule::Time),
        ("precise_over_wildcard", Rule::Scope),
    ] {
        match section.optional(switch, json::flag)? {
            Some(false) => rules.retain(|listed| *listed != rule),
            Some(true) if !rules.contains(&rule) => rules.push(rule),
            _ => {}
        }
    }
    section.set("level_hierarchy", &mut policy.level_hierarchy, |list| {
        let levels = distinct(list, json::parsed::<Level>)?;
        match Level::ALL.iter().find(|level| !levels.contains(level)) {
            Some(level) => Err(Refusal::malformed(
                format!("\"{level}\" is missing"),
                "List all four levels, strongest first.",
            )),
            None => Ok(levels),
        }
    })
}

fn auxiliary_rules(section: &mut Section<'_>, policy: &mut Policy) -> Result<(), Refusal> {
    let window = &mut policy.precedent_window;
    section.set("context_window_minutes", window, |minutes| {
        Ok(Duration::from_secs(json::count(minutes)? * 60))
    })?;
    let threshold = &mut policy.consensus_threshold;
    section.set("consensus_threshold", threshold, ratio)?;
    let agents = &mut policy.consensus_min_agents;
    section.set("consensus_min_agents", agents, positive)?;
    section.set("cooling_period_ms", &mut policy.cooldown, millis)?;
    let daily = &mut policy.max_daily_escalations;
    section.set("max_daily_origin_escalations", daily, |count| {
        small(count).map(usize::from)
    })
}

fn failsafe(section: &mut Section<'_>, policy: &mut Policy) -> Result<(), Refusal> {
    section.set("enabled", &mut policy.origin_enabled, json::flag)?;
    section.set("decision_period_ms", &mut policy.decision_period, period)?;
    section.set("escalation_hook", &mut policy.escalation_hooks, |hooks| {
        let names = json::text(hooks)?.split('|').map(str::trim);
        let names = names.filter(|name| !name.is_empty());
        Ok(names.map(String::from).collect())
    })?;
    let file = &mut policy.file_design_flaws;
    section.set("auto_archive_design_flaw", file, json::flag)
}

fn equivalence(section: &mut Section<'_>, policy: &mut Policy) -> Result<(), Refusal> {
    section.set("scope_overlap_ratio", &mut policy.min_scope_overlap, ratio)?;
    let tolerance = &mut policy.time_tolerance;
    section.set("permission_set_coverage", tolerance, |phrase| {
        let seconds = number_in(phrase, "包含关系+时间戳容差±", "s")?;
        Ok(Duration::from_secs(seconds.into()))
    })?;
    let length = &mut policy.max_chain_length;
    section.set("authority_chain_length", length, |phrase| {
        small(&number_in(phrase, "≤ ", " hops")?.into())
    })
}

fn vote(section: &mut Section<'_>, policy: &mut Policy) -> Result<(), Refusal> {
    section.set("enabled", &mut policy.vote_enabled, json::flag)?;
    section.set("min_participants", &mut policy.vote_min_ballots, positive)?;
    section.set("quorum_ratio", &mut policy.vote_quorum, ratio)?;
    section.set("timeout_ms", &mut policy.vote_timeout, period)?;
    let weighted = &mut policy.vote_weighted;
    section.set("weight_by_trust_level", weighted, json::flag)?;
    section.set("tiebreaker", &mut (), |name| match json::text(name)? {
        "origin" => Ok(()),
        other => Err(Refusal::malformed(
            format!("{} cannot break a tie", Quoted::new(other)),
            "Use \"origin\".",
        )),
    })
}

/// An object that remembers which members were asked for, so that the rest can be refused.
struct Section<'a> {
    object: &'a Object,
    known: Vec<&'static str>,
}

impl<'a> Section<'a> {
    fn read(
        value: &'a Value,
        read: impl FnOnce(&mut Self) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let mut section = Self {
            object: json::object(value)?,
            known: Vec::new(),
        };
        read(&mut section)?;
        let mut names = section.object.keys();
        match names.find(|name| !section.known.contains(&name.as_str())) {
            Some(name) => Err(Refusal::malformed(
                format!("{} is not a setting here", Quoted::new(name)),
                format!("Use one of: {}.", section.known.join(", ")),
            )),
            None => Ok(()),
        }
    }

    fn section(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&mut Self) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        self.set(name, &mut (), |value| Self::read(value, read))
    }

    fn set<T>(
        &mut self,
        name: &'static str,
        setting: &mut T,
        read: impl FnOnce(&'a Value) -> Result<T, Refusal>,
    ) -> Result<(), Refusal> {
        if let Some(value) = self.optional(name, read)? {
            *setting = value;
        }
        Ok(())
    }

    fn optional<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&'a Value) -> Result<T, Refusal>,
    ) -> Result<Option<T>, Refusal> {
        self.known.push(name);
        Members::of(self.object).optional(name, read)
    }
}

fn primary_rule(value: &Value) -> Result<Rule, Refusal> {
    match json::text(value)? {
        "grantor_type" => Ok(Rule::Grantor),
        "level" => Ok(Rule::Level),
        "timestamp" => Ok(Rule::Time),
        "scope" => Ok(Rule::Scope),
        other => Err(Refusal::malformed(
            format!("{} is not a rule", Quoted::new(other)),
            "Use one of: grantor_type, level, timestamp, scope.",
        )),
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

/// Reads a number that §4.4 prints inside a phrase, from that phrase or on its own.
fn number_in(value: &Value, before: &str, after: &str) -> Result<u32, Refusal> {
    let number = match value.as_str() {
        Some(phrase) => phrase
            .replace(char::is_whitespace, "")
            .strip_prefix(before.trim())
            .and_then(|rest| rest.strip_suffix(after.trim())?.parse().ok()),
        None => json::count(value).ok().and_then(|n| n.try_into().ok()),
    };
    number.ok_or_else(|| {
        Refusal::malformed(
            format!("expected \"{before}N{after}\" with a whole number for N"),
            "Write it that way, or give the number alone.",
        )
    })
}

fn ratio(value: &Value) -> Result<f64, Refusal> {
    let ratio = value.as_f64().filter(|ratio| (0.0..=1.0).contains(ratio));
    ratio.ok_or_else(|| Refusal::malformed("it is not a number from 0 to 1", "Write 60% as 0.6."))
}

fn small(value: &Value) -> Result<u8, Refusal> {
    u8::try_from(json::count(value)?)
        .map_err(|_| Refusal::malformed("it is over 255", "Use a number from 0 to 255."))
}

fn positive(value: &Value) -> Result<usize, Refusal> {
    match json::count(value)? {
        0 => Err(Refusal::malformed("it is 0", "Use 1 or more.")),
        count => Ok(count.try_into().unwrap_or(usize::MAX)),
    }
}

fn millis(value: &Value) -> Result<Duration, Refusal> {
    json::count(value).map(Duration::from_millis)
}

fn period(value: &Value) -> Result<Duration, Refusal> {
    positive(value).and_then(|_| millis(value))
}
