use csb_envelope::{Did, Refusal};
use serde::{Deserialize, Serialize};

use super::RuleSource;
use super::rule_set::violation;

/// The approvals that one deciding rule needs: so many of the principals that it names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Quorum {
    /// Whose rule asks for it.
    pub(super) source: RuleSource,
    /// The approvers that the rule names.
    pub(super) from: Vec<Did>,
    /// Those of them who do not count, because they hold that grant or one below it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) barred: Vec<Did>,
    /// How many must approve.
    pub(super) need: usize,
}

impl Quorum {
    /// Whose rule asks for it.
    pub fn source(&self) -> &RuleSource {
        &self.source
    }

    /// How many must approve.
    pub fn need(&self) -> usize {
        self.need
    }

    /// All whom the rule names. Any of them can decline.
    pub fn named(&self) -> &[Did] {
        &self.from
    }

    /// Those whose approval counts: the named, but for holders of that grant or of one below it.
    pub fn approvers(&self) -> impl Iterator<Item = &Did> {
        self.from.iter().filter(|did| !self.barred.contains(did))
    }

    /// Whether enough of its approvers are those for whom `has_approved` holds.
    pub fn is_met(&self, has_approved: impl Fn(&Did) -> bool) -> bool {
        self.approvers().filter(|did| has_approved(did)).count() >= self.need
    }

    /// Checks that it could be met, if only those for whom `can_count` holds were to approve.
    pub fn check_attainable(&self, can_count: impl Fn(&Did) -> bool) -> Result<(), Refusal> {
        let able = self.approvers().filter(|did| can_count(did)).count();
        if able >= self.need {
            return Ok(());
        }
        Err(violation(format!(
            "it needs {} of its approvers, and {able} can count: nobody who holds the authority does, nor anyone blocked",
            self.need
        )))
    }
}
