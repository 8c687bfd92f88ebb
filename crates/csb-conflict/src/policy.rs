use std::collections::BTreeSet;
use std::time::Duration;

use csb_envelope::json::{self, Value};
use csb_envelope::{Level, Refusal, settings};

use crate::Rule;
use crate::action::{Opposites, Word};

mod read;

/// What counts as a conflict and how one is settled. The default is the protocol's.
///
/// It is read from one object that holds any of the protocol's `conflict_resolution` (§4.3.2),
/// `restriction_equivalence` (§4.4) and `consensus_vote` (§4.5), and any of `opposites`,
/// `exclusive_actions` and `limits`. What is left out keeps its default, and an unknown member is
/// refused. Parse JSON text, or deserialise the same shape from a format such as TOML.
///
/// ```
/// let policy: csb_conflict::Policy = r#"{
///     "conflict_resolution": {"primary_rules": {"priority": ["level", "grantor_type"]}},
///     "opposites": [["continue", "stop"], ["lock", "unlock"]]
/// }"#.parse()?;
/// assert_ne!(policy, csb_conflict::Policy::default());
/// # Ok::<(), csb_envelope::Refusal>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    opposites: Opposites,
    exclusive_actions: BTreeSet<Word>,
    pub(crate) primary_rules: Vec<Rule>,
    /// Strongest first.
    pub(crate) level_hierarchy: Vec<Level>,
    pub(crate) time_tolerance: Duration,
    pub(crate) max_level_gap: u8,
    pub(crate) min_scope_overlap: f64,
    pub(crate) max_chain_length: u8,
    pub(crate) precedent_window: Duration,
    pub(crate) consensus_threshold: f64,
    pub(crate) consensus_min_agents: usize,
    pub(crate) vote_enabled: bool,
    pub(crate) vote_min_ballots: usize,
    pub(crate) vote_quorum: f64,
    pub(crate) vote_timeout: Duration,
    pub(crate) vote_weighted: bool,
    pub(crate) origin_enabled: bool,
    pub(crate) decision_period: Duration,
    pub(crate) cooldown: Duration,
    pub(crate) max_daily_escalations: usize,
    escalation_hooks: Vec<String>,
    pub(crate) file_design_flaws: bool,
    pub(crate) max_pending_per_sender: usize,
    pub(crate) max_sources: usize,
}

impl Policy {
    /// Reads a policy from parsed JSON.
    pub fn from_json(value: &Value) -> Result<Self, Refusal> {
        Ok(settings::read(json::object(value)?)?)
    }

    /// Whether two instructions with this action and different `args` are opposed.
    pub(crate) fn is_exclusive(&self, action: &Word) -> bool {
        self.exclusive_actions.contains(action)
    }

    /// The channels that `escalation_hook` names, for the host that delivers escalations.
    pub fn escalation_hooks(&self) -> impl Iterator<Item = &str> {
        self.escalation_hooks.iter().map(String::as_str)
    }

    pub(crate) fn opposites_of(&self, action: &Word) -> impl Iterator<Item = &Word> + use<'_> {
        self.opposites.of(action)
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            opposites: Opposites::default(),
            exclusive_actions: [Word::of("set")].into(),
            primary_rules: vec![Rule::Grantor, Rule::Level, Rule::Time, Rule::Scope],
            level_hierarchy: Level::ALL.iter().rev().copied().collect(),
            time_tolerance: Duration::from_secs(5),
            max_level_gap: 1,
            min_scope_overlap: 0.7,
            max_chain_length: 3,
            precedent_window: Duration::from_secs(30 * 60),
            consensus_threshold: 0.6,
            consensus_min_agents: 3,
            vote_enabled: true,
            vote_min_ballots: 3,
            vote_quorum: 0.6,
            vote_timeout: Duration::from_secs(30),
            vote_weighted: true,
            origin_enabled: true,
            decision_period: Duration::from_secs(60),
            cooldown: Duration::from_secs(5 * 60),
            max_daily_escalations: 3,
            escalation_hooks: ["feishu", "wecom", "email"].map(String::from).into(),
            file_design_flaws: true,
            max_pending_per_sender: 64,
            max_sources: 10_000,
        }
    }
}
