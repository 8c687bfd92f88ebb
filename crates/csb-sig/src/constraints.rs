use std::fmt;
use std::sync::{Arc, OnceLock};

use csb_envelope::json::{Compact, Object, Value};
use csb_envelope::settings::Mistake;
use csb_envelope::{Did, Instruction, Refusal};
use serde::Serialize;

use crate::rules::{Allowance, Budget, Limit, Rule, RuleSet, with_inner};

/// What a grant asks of the [`Instruction`] of every invocation under it: [rules](crate::rules)
/// with their budgets, and conditions on single fields that hold beside them.
///
/// A field is `resource`, `action` or `args.<name>`. Whatever cannot be checked fails: a missing
/// field, a value of the wrong type, an unknown field or an unknown operator.
#[derive(Clone, Default, Serialize)]
#[serde(transparent)]
pub struct Constraints {
    claim: Compact,
    /// Read when first needed, which for a grant is after its signature has passed.
    #[serde(skip)]
    rule_set: OnceLock<Arc<Result<RuleSet, Mistake>>>,
}

impl Constraints {
    /// No conditions.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads the claim's own form, such as `{"args.amount":{"max":500}}` or `{"rules":[…]}`.
    ///
    /// A condition that nothing could pass is refused here, so that a misspelling is caught
    /// before it is signed.
    pub fn from_json(claim: &Object) -> Result<Self, Refusal> {
        Ok(Self::read(claim)?)
    }

    /// Like [`from_json`](Self::from_json), with the path to any mistake, by which to find its line.
    pub fn read(claim: &Object) -> Result<Self, Mistake> {
        let constraints = Self::unchecked(claim);
        constraints.validate()?;
        Ok(constraints)
    }

    /// Takes constraints that were once in force as they are. With a mistake, they allow nothing.
    pub fn from_evidence(claim: &Object) -> Self {
        Self::unchecked(claim)
    }

    pub(crate) fn unchecked(claim: &Object) -> Self {
        Self {
            claim: Compact::of(claim),
            rule_set: OnceLock::new(),
        }
    }

    /// Adds a rule after the others. The first rule that an instruction meets in full decides, and
    /// one that meets none is refused.
    #[must_use]
    pub fn with_rule(self, rule: Rule) -> Self {
        let mut claim = self.as_json();
        if let Value::Array(rules) = claim.entry("rules").or_insert(Value::Array(Vec::new())) {
            rules.push(rule.0.into());
        }
        Self::unchecked(&claim)
    }

    /// Adds a budget, for rules to [spend](Rule::spending).
    #[must_use]
    pub fn with_budget(self, name: &str, budget: Budget) -> Self {
        self.with("budgets", name, budget.0.into())
    }

    /// Requires `field` to equal one of `values`.
    #[must_use]
    pub fn one_of(self, field: &str, values: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        self.with(field, "one_of", values.into_iter().collect())
    }

    /// Requires `field` to be a number of at least `bound`.
    #[must_use]
    pub fn min(self, field: &str, bound: impl Into<Value>) -> Self {
        self.with(field, "min", bound.into())
    }

    /// Requires `field` to be a number of at most `bound`.
    #[must_use]
    pub fn max(self, field: &str, bound: impl Into<Value>) -> Self {
        self.with(field, "max", bound.into())
    }

    /// Requires `field` to be `prefix` or to lie below it, by whole `/` segments.
    #[must_use]
    pub fn prefix(self, field: &str, prefix: &str) -> Self {
        self.with(field, "prefix", prefix.into())
    }

    fn with(self, field: &str, name: &str, value: Value) -> Self {
        Self::unchecked(&with_inner(self.as_json(), field, name, value))
    }

    /// The claim's own form. Each call builds it anew.
    pub fn as_json(&self) -> Object {
        self.claim.to_object()
    }

    /// Whether they ask nothing.
    pub fn is_empty(&self) -> bool {
        self.claim.is_empty()
    }

    /// The name and limit of each budget, and the executor that counts it if one is named.
    pub fn budgets(&self) -> impl Iterator<Item = (&str, Limit, Option<&Did>)> {
        self.rule_set().into_iter().flat_map(RuleSet::budgets)
    }

    /// Checks `instruction` with no state, so a deciding rule that has `spend` or `approval` fails.
    ///
    /// [`Chain::allow`](crate::Chain::allow) says what such a rule asks.
    pub fn check(&self, instruction: Option<&Instruction>) -> Result<(), Refusal> {
        Allowance::check_alone(self, instruction)
    }

    /// Whether a rule is for the resource and the action of `instruction`, whatever its arguments.
    pub(crate) fn may_allow(&self, instruction: &Instruction) -> bool {
        Allowance::may_allow(self, instruction)
    }

    pub(crate) fn rule_set(&self) -> Result<&RuleSet, &Mistake> {
        let read = || Arc::new(RuleSet::read(&self.as_json()));
        Result::as_ref(self.rule_set.get_or_init(read))
    }

    pub(crate) fn validate(&self) -> Result<(), Mistake> {
        self.rule_set().map_err(Mistake::clone)?.lint()
    }

    /// These constraints as a grant to `executor` alone has them: with it as the `at` of each budget that has none.
    pub fn counted_at(&self, executor: &Did) -> Result<Self, Refusal> {
        self.to_claim(Some(executor))
            .map(|claim| Self::unchecked(&claim))
    }

    /// The claim to sign, with `executor` as the `at` of each budget that has none.
    pub(crate) fn to_claim(&self, executor: Option<&Did>) -> Result<Object, Refusal> {
        let mut claim = self.as_json();
        let budgets = claim.get_mut("budgets").and_then(Value::as_object_mut);
        let budgets = budgets.into_iter().flat_map(|all| all.values_mut());
        for budget in budgets.filter_map(Value::as_object_mut) {
            if !budget.contains_key("at") {
                let executor = executor.ok_or_else(|| {
                    Refusal::malformed(
                        "a budget is counted by one executor, and neither its `at` nor the grant's audience names one",
                        "Name that executor as the grant's only audience, or as the budget's `at`.",
                    )
                })?;
                budget.insert("at".into(), executor.as_str().into());
            }
        }
        Ok(claim)
    }

    /// A field on which these conditions promise more than the same operator of `parent` allows.
    pub(crate) fn first_wider(&self, parent: &Self) -> Option<String> {
        self.rule_set().ok()?.first_wider(parent.rule_set().ok()?)
    }
}

impl PartialEq for Constraints {
    fn eq(&self, other: &Self) -> bool {
        self.claim == other.claim
    }
}

impl Eq for Constraints {}

impl fmt::Debug for Constraints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Constraints").field(&self.claim).finish()
    }
}
