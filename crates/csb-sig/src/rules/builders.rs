//! Typed builders. Each writes the JSON that is signed, which is checked when the grant is made.

use std::time::Duration;

use csb_envelope::Did;
use csb_envelope::json::{Object, Value};
use serde_json::json;

/// One thing that a holder may do. Add it with [`Constraints::with_rule`](crate::Constraints::with_rule).
///
/// An argument that it does not list is refused, and the message's own text is kept from the host.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Rule(pub(crate) Object);

impl Rule {
    /// A rule for `action`.
    pub fn new(action: &str) -> Self {
        Self(with(Object::new(), "action", action))
    }

    /// One rule for several `actions`.
    pub fn for_each_of<'a>(actions: impl IntoIterator<Item = &'a str>) -> Self {
        Self(with(Object::new(), "action", Value::from_iter(actions)))
    }

    /// A rule for every action that no other rule of the grant names.
    pub fn for_other_actions() -> Self {
        Self::new("*")
    }

    /// Limits the resource. Without this, any passes that has no white space or control character.
    pub fn with_resource(self, check: Check) -> Self {
        Self(with(self.0, "resource", check.0))
    }

    /// Lists an argument, which must then be sent unless its check is [optional](Check::optional).
    pub fn with_arg(self, name: &str, check: Check) -> Self {
        Self(with_inner(self.0, "args", name, check.0))
    }

    /// Lets arguments pass unchecked that are not listed.
    pub fn with_other_args(self) -> Self {
        Self(with(self.0, "other_args", true))
    }

    /// Lets the message's own parts reach the host, which no rule can check.
    pub fn with_text(self) -> Self {
        Self(with(self.0, "text", true))
    }

    /// Takes the value of `argument` from the same grant's `budget`.
    pub fn spending(self, budget: &str, argument: &str) -> Self {
        Self(with_inner(self.0, "spend", budget, argument))
    }

    /// Takes a fixed `amount` from the same grant's `budget`, such as 1 to count calls.
    pub fn costing(self, budget: &str, amount: impl Into<f64>) -> Self {
        Self(with_inner(self.0, "spend", budget, number(amount)))
    }

    /// Makes the instruction wait until `approvers` have agreed to it.
    pub fn with_approval(self, approvers: Approvers) -> Self {
        Self(with(self.0, "approval", approvers.0))
    }
}

/// What one value must pass. A value of another type fails: `"500"` is not a number.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Check(Object);

impl Check {
    /// Passes any value.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also passes a value that is absent or null.
    pub fn optional(self) -> Self {
        Self(with(self.0, "optional", true))
    }

    /// Requires one of `values`.
    pub fn one_of(self, values: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        Self(with(self.0, "one_of", Value::from_iter(values)))
    }

    /// Requires a number of at least `bound`.
    pub fn min(self, bound: impl Into<f64>) -> Self {
        Self(with(self.0, "min", number(bound)))
    }

    /// Requires a number of at most `bound`.
    pub fn max(self, bound: impl Into<f64>) -> Self {
        Self(with(self.0, "max", number(bound)))
    }

    /// Requires a resource's name that is `prefix` or lies below it, by whole `/` segments.
    pub fn prefix(self, prefix: &str) -> Self {
        Self(with(self.0, "prefix", prefix))
    }

    /// Requires text that matches `pattern` whole. `*` is any run with no white space or control character.
    pub fn glob(self, pattern: &str) -> Self {
        Self(with(self.0, "glob", pattern))
    }

    /// Requires text of at most `length` characters, or a list of at most that many items.
    pub fn max_length(self, length: usize) -> Self {
        Self(with(self.0, "max_length", length))
    }

    /// Requires an absolute file path at or below `root`. It knows nothing of links.
    pub fn path(self, root: &str) -> Self {
        Self(with(self.0, "path", root))
    }

    /// Requires a URL below one of `bases`, such as `https://*.example.com/api`.
    pub fn url<'a>(self, bases: impl IntoIterator<Item = &'a str>) -> Self {
        Self(with(self.0, "url", Value::from_iter(bases)))
    }

    /// Requires a list whose every item passes `check`.
    pub fn each(self, check: Self) -> Self {
        Self(with(self.0, "each", check.0))
    }

    /// Requires an object whose member `name` passes `check`. A member that is not listed fails.
    pub fn field(self, name: &str, check: Self) -> Self {
        Self(with_inner(self.0, "fields", name, check.0))
    }
}

/// How much a grant and all that derives from it may spend together.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Budget(pub(crate) Object);

impl Budget {
    /// A budget of `total` for good, which the grant's one audience counts.
    pub fn new(total: impl Into<f64>) -> Self {
        Self(with(Object::new(), "total", number(total)))
    }

    /// Holds the total over every window of this length, in whole seconds, and not for good.
    pub fn per(self, window: Duration) -> Self {
        Self(with(self.0, "per", number(window.as_secs_f64())))
    }

    /// Names the one executor that counts it. A rule that spends it fails at any other.
    pub fn at(self, executor: &Did) -> Self {
        Self(with(self.0, "at", executor.as_str()))
    }
}

/// Who must agree to an instruction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Approvers(Object);

impl Approvers {
    /// The grant's issuer.
    pub fn new() -> Self {
        Self::default()
    }

    /// Any `need` of `approvers`. One who holds the grant, or a grant below it, does not count.
    pub fn any<'a>(need: usize, approvers: impl IntoIterator<Item = &'a Did>) -> Self {
        let from = Value::from_iter(approvers.into_iter().map(Did::as_str));
        Self(with(with(Object::new(), "from", from), "need", need))
    }
}

fn with(mut object: Object, name: &str, value: impl Into<Value>) -> Object {
    object.insert(name.into(), value.into());
    object
}

pub(crate) fn with_inner(
    mut object: Object,
    outer: &str,
    name: &str,
    value: impl Into<Value>,
) -> Object {
    if let Value::Object(inner) = object.entry(outer).or_insert_with(|| json!({})) {
        inner.insert(name.into(), value.into());
    }
    object
}

/// Writes `500`, not `500.0`. What is not finite becomes null, which is refused before signing.
fn number(value: impl Into<f64>) -> Value {
    let value = value.into();
    (value.to_string().parse::<i64>()).map_or_else(|_| value.into(), Value::from)
}
