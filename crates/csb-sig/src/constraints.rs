use std::borrow::Cow;
use std::cell::OnceCell;

use csb_envelope::json::{Compact, Object, Raw, Value};
use csb_envelope::{Code, Instruction, Quoted, Refusal, ResourcePath};
use serde::Serialize;

/// Conditions that a grant puts on the [`Instruction`] of every invocation under it.
///
/// A field is `resource`, `action` or `args.<name>`. Whatever cannot be checked fails: a missing
/// field, a value of the wrong type, an unknown field or an unknown operator.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Constraints(pub(crate) Compact);

impl Constraints {
    /// No conditions.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads the claim's own form, such as `{"args.amount":{"max":500}}`.
    ///
    /// A condition that nothing could pass is refused here, so that a misspelling is caught
    /// before it is signed.
    pub fn from_json(claim: &Object) -> Result<Self, Refusal> {
        let constraints = Self(Compact::of(claim));
        constraints.validate()?;
        Ok(constraints)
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

    fn with(self, field: &str, operator: &str, operand: Value) -> Self {
        let mut claim = self.as_json();
        if let Value::Object(operators) = claim.entry(field).or_insert_with(|| Object::new().into())
        {
            operators.insert(operator.into(), operand);
        }
        Self(Compact::of(&claim))
    }

    /// The claim's own form. Each call builds it anew.
    pub fn as_json(&self) -> Object {
        self.0.to_object()
    }

    /// Checks every condition.
    pub fn check(&self, instruction: Option<&Instruction>) -> Result<(), Refusal> {
        if self.0.is_empty() {
            return Ok(());
        }
        let args = OnceCell::new();
        for (field, operators) in self.0.document().root().members() {
            let field = &*field;
            let refuse = |fault: String| {
                Refusal::new(
                    Code::ConstraintViolation,
                    format!("{} {fault}", Quoted::new(field)),
                    "Send an `instruction` that meets the grant's constraints, or ask for a wider grant.",
                )
            };
            let conditions = conditions(field, operators).map_err(refuse)?;
            let value = instruction.and_then(|instruction| value_of(field, instruction, &args));
            let value = value.ok_or_else(|| refuse("is missing from the instruction".into()))?;
            if let Some(failed) = conditions
                .iter()
                .find(|condition| !condition.allows(field, &value))
            {
                return Err(refuse(format!(
                    "is {}, and must be {}",
                    brief(&value),
                    failed.describe()
                )));
            }
        }
        Ok(())
    }

    pub(crate) fn validate(&self) -> Result<(), Refusal> {
        self.0.document().root().members().try_for_each(|(field, operators)| {
            let field = &*field;
            let passable = |all: Vec<Condition<'_>>| {
                let is_pattern = |it: &Condition<'_>| matches!(it, Condition::Prefix(text) if text.ends_with('*'));
                if all.iter().any(is_pattern) {
                    return Err("has a `*`, which a prefix does not need and would take literally".into());
                }
                if is_passable(field, &all) { Ok(()) } else { Err("can never be met".into()) }
            };
            conditions(field, operators).and_then(passable).map_err(|fault| {
                Refusal::malformed(
                    format!("the constraint on {} {fault}", Quoted::new(field)),
                    "Constrain `resource`, `action` or `args.<name>` with one_of, min, max or prefix.",
                )
            })
        })
    }

    /// A field on which these conditions promise more than the same operator of `parent` allows.
    pub(crate) fn first_wider(&self, parent: &Self) -> Option<String> {
        let (own, parent) = (self.0.document(), parent.0.document());
        let is_wider = |field: &str, operators| {
            let own = conditions(field, operators).ok()?;
            let above = conditions(field, parent.root().member(field)?).ok()?;
            Some(
                above
                    .iter()
                    .any(|above| own.iter().any(|own| own.exceeds(field, above))),
            )
        };
        let mut fields = own.root().members();
        let wider = fields.find(|(field, operators)| is_wider(field, *operators) == Some(true));
        wider.map(|(field, _)| field.into())
    }
}

enum Condition<'a> {
    OneOf(Raw<'a>),
    Min(f64),
    Max(f64),
    Prefix(Cow<'a, str>),
}

fn conditions<'a>(field: &str, operators: Raw<'a>) -> Result<Vec<Condition<'a>>, String> {
    if !matches!(field, "resource" | "action") && !field.starts_with("args.") {
        return Err("is not a field of an instruction".into());
    }
    let read = |(operator, operand): (Cow<'_, str>, Raw<'a>)| {
        let condition = match &*operator {
            "one_of" => operand.array().ok().map(Condition::OneOf),
            "min" => operand.shallow().as_f64().map(Condition::Min),
            "max" => operand.shallow().as_f64().map(Condition::Max),
            "prefix" => operand
                .as_str()
                .filter(|prefix| !prefix.is_empty())
                .map(Condition::Prefix),
            _ => {
                return Err(format!(
                    "has the unknown operator {}",
                    Quoted::new(&operator)
                ));
            }
        };
        condition.ok_or_else(|| {
            let operand = brief(&operand.to_value());
            format!("gives {operator} the unusable operand {operand}")
        })
    };
    match operators
        .members()
        .map(read)
        .collect::<Result<Vec<_>, _>>()?
    {
        none if none.is_empty() => Err("has no operators".into()),
        conditions => Ok(conditions),
    }
}

/// Whether some value meets all of `conditions`. If one does, so does one of their own operands,
/// or a name just below a prefix.
fn is_passable(field: &str, conditions: &[Condition<'_>]) -> bool {
    let operands = |condition: &Condition<'_>| match *condition {
        Condition::OneOf(options) => options.items().map(Raw::to_value).collect(),
        Condition::Min(bound) | Condition::Max(bound) => vec![bound.into()],
        Condition::Prefix(ref prefix) => vec![Value::from(&**prefix), format!("{prefix}a").into()],
    };
    conditions.iter().flat_map(operands).any(|value| {
        (value.is_string() || field.starts_with("args."))
            && conditions
                .iter()
                .all(|condition| condition.allows(field, &value))
    })
}

impl Condition<'_> {
    fn allows(&self, field: &str, value: &Value) -> bool {
        match *self {
            Self::OneOf(options) => options.items().any(|option| same(field, option, value)),
            Self::Min(bound) => value.as_f64().is_some_and(|number| number >= bound),
            Self::Max(bound) => value.as_f64().is_some_and(|number| number <= bound),
            Self::Prefix(ref prefix) => value.as_str().is_some_and(|path| is_below(path, prefix)),
        }
    }

    fn exceeds(&self, field: &str, parent: &Self) -> bool {
        match (self, parent) {
            (Self::OneOf(options), _) => {
                (options.items()).any(|option| !parent.allows(field, &option.to_value()))
            }
            (Self::Min(own), Self::Min(above)) => own < above,
            (Self::Max(own), Self::Max(above)) => own > above,
            (Self::Prefix(own), Self::Prefix(above)) => !is_below(own, above),
            _ => false,
        }
    }

    fn describe(&self) -> String {
        match *self {
            Self::OneOf(options) => format!("one of {}", brief(&options.to_value())),
            Self::Min(bound) => format!("a number of at least {bound}"),
            Self::Max(bound) => format!("a number of at most {bound}"),
            Self::Prefix(ref prefix) => format!("a plain path under {}", Quoted::new(prefix)),
        }
    }
}

/// `args` holds the instruction's arguments once a field has needed them.
fn value_of(field: &str, instruction: &Instruction, args: &OnceCell<Object>) -> Option<Value> {
    match field {
        "resource" => Some(instruction.resource().as_str().into()),
        "action" => Some(instruction.action().into()),
        _ => {
            let name = field.strip_prefix("args.")?;
            args.get_or_init(|| instruction.args()).get(name).cloned()
        }
    }
}

/// Compares resources without their trailing `/`, and all else as JCS does.
fn same(field: &str, option: Raw<'_>, value: &Value) -> bool {
    match (option.as_str(), value) {
        (Some(a), Value::String(b)) if field == "resource" => {
            a.trim_end_matches('/') == b.trim_end_matches('/')
        }
        _ => same_by_jcs(option, value),
    }
}

/// Whether both have one JCS form, so that `1` is `1.0`.
fn same_by_jcs(option: Raw<'_>, value: &Value) -> bool {
    match value {
        Value::Array(items) => {
            option.is_array()
                && option.items().count() == items.len()
                && option.items().zip(items).all(|(a, b)| same_by_jcs(a, b))
        }
        Value::Object(members) => {
            let is_member = |(name, a): (Cow<'_, str>, _)| {
                members.get(&*name).is_some_and(|b| same_by_jcs(a, b))
            };
            option.is_object()
                && option.members().count() == members.len()
                && option.members().all(is_member)
        }
        Value::String(text) => option.as_str().is_some_and(|own| own == *text),
        Value::Number(number) => option.shallow().as_f64() == number.as_f64(),
        Value::Null | Value::Bool(_) => option.shallow() == *value,
    }
}

fn is_below(path: &str, prefix: &str) -> bool {
    // A bare scheme, such as `https://`, holds every URL of that scheme.
    let scheme = prefix.strip_suffix("//").filter(|rest| rest.ends_with(':'));
    ResourcePath::is_text_within(path, scheme.unwrap_or(prefix))
}

fn brief(value: &Value) -> String {
    match value {
        Value::String(text) => Quoted::new(text).to_string(),
        Value::Array(items) => {
            let shown: Vec<String> = items.iter().take(8).map(brief_scalar).collect();
            format!(
                "[{}{}]",
                shown.join(", "),
                if items.len() > 8 { ", …" } else { "" }
            )
        }
        Value::Object(_) => "an object".into(),
        scalar => scalar.to_string(),
    }
}

fn brief_scalar(value: &Value) -> String {
    if value.is_array() {
        "[…]".into()
    } else {
        brief(value)
    }
}
