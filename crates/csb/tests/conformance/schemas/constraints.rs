//! A grant's `constraints`. The comments become the schemas' descriptions.
//!
//! Nothing here may be null, so no member is an `Option`. Each type lists those that are required.
#![expect(dead_code, reason = "only the shapes are used")]

use std::collections::BTreeMap;

use csb::Did;
use csb_sig::rules::{MAX_APPROVERS, MAX_BUDGETS, MAX_RULES};
use schemars::JsonSchema;
use serde_json::Value;

use super::claims::OneOrMore;
use super::documents::Name;

/// What every instruction must meet: one of the `rules`, and each condition on `resource`, `action` or `args.<name>`.
#[derive(JsonSchema)]
#[schemars(extend(
    "required" = [],
    "propertyNames" = {"pattern": r"^((rules|budgets|resource|action)$|args\.)"},
    "dependentRequired" = {"budgets": ["rules"]},
))]
pub(super) struct Constraints {
    /// The first that an instruction meets in full decides.
    #[schemars(length(max = MAX_RULES))]
    rules: Vec<Rule>,
    #[schemars(extend("maxProperties" = MAX_BUDGETS))]
    budgets: BTreeMap<String, Budget>,
    #[serde(flatten)]
    plain: BTreeMap<String, PlainOperators>,
}

/// The operators that may stand outside `rules`.
#[derive(JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("required" = [], "minProperties" = 1))]
struct PlainOperators {
    one_of: Vec<Value>,
    min: f64,
    max: f64,
    /// A path, compared by whole segments.
    prefix: Name,
}

#[derive(JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("required" = ["action"]))]
struct Rule {
    /// `*`, which cannot be in a list, stands for every action that no other rule names.
    #[schemars(extend("not" = {"type": "array", "contains": {"const": "*"}}))]
    action: OneOrMore<Name>,
    resource: Operators,
    args: BTreeMap<String, Operators>,
    /// Whether unlisted arguments pass.
    other_args: bool,
    /// Whether the message's own parts reach the host.
    text: bool,
    /// By the name of a budget of the same grant.
    #[schemars(extend("minProperties" = 1))]
    spend: BTreeMap<String, Spend>,
    approval: Approvers,
}

/// All that one value must pass.
#[derive(JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("required" = []))]
struct Operators {
    one_of: Vec<Value>,
    min: f64,
    max: f64,
    /// A path, compared by whole segments.
    prefix: Name,
    /// Whether an absent or null value passes too.
    optional: bool,
    /// A `*` is any run with no white space or control character.
    glob: String,
    /// In Unicode scalar values, or in items.
    max_length: u64,
    /// An absolute POSIX or Windows folder.
    path: Name,
    /// Base URLs.
    url: OneOrMore<Name>,
    each: Box<Self>,
    fields: BTreeMap<String, Self>,
}

/// The name of the argument that holds the amount, or a fixed amount.
#[derive(JsonSchema)]
#[serde(untagged)]
enum Spend {
    Argument(String),
    Fixed(Amount),
}

#[derive(JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("required" = []))]
struct Approvers {
    /// The grant's issuer if absent.
    #[schemars(length(min = 1, max = MAX_APPROVERS))]
    from: Vec<Did>,
    /// How many of them must approve. 1 if absent.
    #[schemars(range(min = 1, max = MAX_APPROVERS))]
    need: u64,
}

#[derive(JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("required" = ["total", "at"]))]
struct Budget {
    #[schemars(extend("maximum" = 1e27))]
    total: Amount,
    /// The one executor that counts it.
    at: Did,
    /// Seconds. The total then holds over every window of that length.
    #[schemars(range(min = 1))]
    per: u64,
}

/// A number with at most 9 decimals.
#[derive(JsonSchema)]
struct Amount(#[schemars(range(min = 0))] f64);
