use std::fmt;

use csb_envelope::InstructionId;
use serde::{Deserialize, Serialize};

use crate::ground::Ground;
use crate::{Side, Wording};

/// One link of a decision chain: a rule, and what it found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(rename = "RulingStep")
)]
pub struct Step {
    rule: Rule,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    against: Option<InstructionId>,
    favours: Option<Side>,
    detail: String,
    /// What `detail` says, as data for sentences in other languages. Its members may change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(
        feature = "schema",
        schemars(with = "Option<csb_envelope::json::Object>")
    )]
    ground: Option<Ground>,
}

impl Step {
    pub(crate) fn new(ground: Ground, favours: Option<Side>) -> Self {
        Self {
            rule: ground.rule(),
            against: None,
            favours,
            detail: Wording::PLAIN.ground(&ground),
            ground: Some(ground),
        }
    }

    pub(crate) fn ground(&self) -> Option<&Ground> {
        self.ground.as_ref()
    }

    pub(crate) fn with_incumbent(mut self, incumbent: InstructionId) -> Self {
        self.against = Some(incumbent);
        self
    }

    /// The rule applied.
    pub fn rule(&self) -> Rule {
        self.rule
    }

    /// The incumbent that the newcomer was compared with. `None` if the step concerns them all.
    pub fn against(&self) -> Option<InstructionId> {
        self.against
    }

    /// The side that the rule chose. `None` if it left the matter open.
    pub fn favours(&self) -> Option<Side> {
        self.favours
    }

    /// What the rule saw, as an English clause that is safe to print. The wording may change.
    pub fn detail(&self) -> &str {
        &self.detail
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Wording::PLAIN.step(self))
    }
}

/// What a [`Step`] applied. JSON has its name in `decision_chain` (§4.6); `Display` is for people.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Rule {
    /// The grading as low, medium or high (§4.2).
    Severity,
    /// A local Origin's own instruction beats anyone else's.
    LocalOrigin,
    /// The Origin or a vote has chosen between the two, and the instruction that won has not ended.
    Upheld,
    /// A foreign newcomer loses to a nearer incumbent.
    NearerDomain,
    /// Fewer hops, then fewer grants.
    #[serde(rename = "rule_001")]
    Grantor,
    /// The higher effective level.
    #[serde(rename = "rule_002")]
    Level,
    /// The later arrival.
    #[serde(rename = "rule_003")]
    Time,
    /// Precise scopes over a wildcard.
    #[serde(rename = "rule_004")]
    Scope,
    /// Whether the two are equivalent (§4.4), so that the auxiliary rules apply.
    Equivalence,
    /// The Origin's recent decision on the same source.
    OriginPrecedent,
    /// Most of the agents are on one side.
    AgentConsensus,
    /// The weighted vote (§4.5).
    ConsensusVote,
    /// The conflict waits without interrupting the Origin (§4.3.3, §4.3.4).
    OriginQueue,
    /// The Origin is asked.
    OriginEscalation,
    /// The Origin's answer.
    OriginDecision,
    /// A repeat shares the fate of its original: it ends with a beaten incumbent, or joins the
    /// question that a newcomer has opened.
    Repeat,
    /// The sender has too many instructions pending.
    PendingLimit,
    /// One side ended before the conflict was settled.
    Lapse,
}
