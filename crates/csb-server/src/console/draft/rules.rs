//! A draft's rules, budgets and approvals, from their fields.

use std::time::Duration;

use csb_envelope::settings::Mistake;
use csb_envelope::{Did, Resource, ResourcePath, typed};
use csb_sig::Constraints;
use csb_sig::rules::{Approvers, Budget, Check, Rule};
use serde::Deserialize;
use serde_json::Value;

use super::{Checked, count, fault};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Limits {
    resource: String,
    rules: Vec<DraftRule>,
    budgets: Vec<DraftBudget>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct DraftRule {
    actions: String,
    resource: String,
    args: Vec<DraftArg>,
    other_args: bool,
    text: bool,
    /// The place of the budget that it spends.
    budget: Option<usize>,
    amount: Option<Amount>,
    approvers: Vec<Did>,
    need: String,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Amount {
    /// Each call costs 1.
    Call,
    /// The place of the argument that is the amount.
    #[serde(untagged)]
    Arg(usize),
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct DraftArg {
    name: String,
    kind: Kind,
    min: String,
    max: String,
    value: String,
    optional: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    #[default]
    Number,
    OneOf,
    Pattern,
    Folder,
    Site,
    Any,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct DraftBudget {
    name: String,
    total: String,
    /// Its window in seconds. With none, it holds for the grant's whole life.
    per: Option<u64>,
}

impl Limits {
    pub(super) fn constraints<'a>(
        &self,
        holder: &Did,
        counted_at: impl Fn() -> Checked<&'a Did>,
    ) -> Checked<Constraints> {
        let mut constraints = Constraints::new();
        if let Some(prefix) = prefix(&self.resource, "resource")? {
            constraints = constraints.prefix("resource", prefix.as_str());
        }
        for (place, draft) in self.budgets.iter().enumerate() {
            let field = |name| format!("budgets.{place}.{name}");
            let name = unique(self.budgets.iter().map(|it| &it.name), place, field("name"))?;
            let total = number(&draft.total, &field("total"))?.filter(|it| *it > 0.0);
            let budget = Budget::new(total.ok_or_else(|| fault(field("total"), "positive"))?)
                .at(counted_at()?);
            if self.rules.iter().all(|rule| rule.budget != Some(place)) {
                return Err(fault(field("name"), "unspent"));
            }
            constraints = constraints.with_budget(
                name,
                draft
                    .per
                    .map(Duration::from_secs)
                    .into_iter()
                    .fold(budget, Budget::per),
            );
        }
        for (place, draft) in self.rules.iter().enumerate() {
            constraints = constraints.with_rule(draft.rule(
                &format!("rules.{place}"),
                &self.budgets,
                holder,
            )?);
        }
        Constraints::read(&constraints.as_json()).map_err(|mistake| self.locate(mistake))
    }

    /// The field that a mistake which the library has found is in.
    fn locate(&self, mistake: Mistake) -> super::Fault {
        let path = Vec::from_iter(mistake.path().iter().map(String::as_str));
        let found = match path.as_slice() {
            ["rules", rule, "args", name, ..] => {
                let args = rule
                    .parse()
                    .ok()
                    .and_then(|it: usize| self.rules.get(it))
                    .map_or(&[][..], |it| &it.args);
                let place = args
                    .iter()
                    .position(|arg| arg.name.trim() == *name)
                    .unwrap_or_default();
                let is_number = matches!(
                    args.get(place).map(|it| &it.kind),
                    Some(Kind::Number | Kind::Any)
                );
                fault(
                    format!(
                        "rules.{rule}.args.{place}.{}",
                        if is_number { "name" } else { "value" }
                    ),
                    "check",
                )
            }
            ["rules", rule, "approval", ..] => {
                fault(format!("rules.{rule}.approvers"), "approvers")
            }
            ["rules", rule, "resource", ..] => fault(format!("rules.{rule}.resource"), "resource"),
            ["rules", rule, "spend", ..] => fault(format!("rules.{rule}.budget"), "spend"),
            ["rules", rule, "action", ..] => fault(format!("rules.{rule}.actions"), "actions"),
            ["rules", rule, ..] => fault(format!("rules.{rule}.actions"), "shadowed"),
            ["budgets", name, ..] => {
                let place = self.budgets.iter().position(|it| it.name.trim() == *name);
                fault(
                    format!("budgets.{}.name", place.unwrap_or_default()),
                    "budget",
                )
            }
            _ => fault("", "refused"),
        };
        found.because(mistake.into())
    }
}

impl DraftRule {
    fn rule(&self, field: &str, budgets: &[DraftBudget], holder: &Did) -> Checked<Rule> {
        let field = |name: &str| format!("{field}.{name}");
        let mut rule =
            match Vec::from_iter(items(&self.actions).flat_map(str::split_whitespace)).as_slice() {
                [] => return Err(fault(field("actions"), "required")),
                ["*"] => Rule::for_other_actions(),
                [only] => Rule::new(only),
                several => Rule::for_each_of(several.iter().copied()),
            };
        if let Some(prefix) = prefix(&self.resource, &field("resource"))? {
            rule = rule.with_resource(Check::new().prefix(prefix.as_str()));
        }
        for (place, arg) in self.args.iter().enumerate() {
            let field = field(&format!("args.{place}"));
            let name = unique(
                self.args.iter().map(|it| &it.name),
                place,
                format!("{field}.name"),
            )?;
            rule = rule.with_arg(name, arg.check(&field)?);
        }
        if let Some(place) = self.budget {
            let budget = budgets
                .get(place)
                .ok_or_else(|| fault(field("budget"), "required"))?
                .name
                .trim();
            let is_number = |arg: &&DraftArg| matches!(arg.kind, Kind::Number);
            rule = match self.amount {
                Some(Amount::Arg(place)) => {
                    let arg = self.args.get(place).filter(is_number);
                    let arg = arg.ok_or_else(|| fault(field("amount"), "spend"))?;
                    rule.spending(budget, arg.name.trim())
                }
                // Counting calls would let a budget of money be passed many times over.
                None if self.args.iter().any(|it| is_number(&it)) => {
                    return Err(fault(field("amount"), "required"));
                }
                None | Some(Amount::Call) => rule.costing(budget, 1),
            };
        }
        if !self.approvers.is_empty() {
            let need = usize::try_from(count(&self.need, &field("need"))?).ok();
            let need = need
                .filter(|it| *it <= self.approvers.len())
                .ok_or_else(|| fault(field("need"), "need"))?;
            if self.approvers.contains(holder) {
                return Err(fault(field("approvers"), "approvers"));
            }
            rule = rule.with_approval(Approvers::any(need, &self.approvers));
        }
        rule = if self.other_args {
            rule.with_other_args()
        } else {
            rule
        };
        Ok(if self.text { rule.with_text() } else { rule })
    }
}

impl DraftArg {
    fn check(&self, field: &str) -> Checked<Check> {
        let field = |name| format!("{field}.{name}");
        let (check, value) = (Check::new(), self.value.trim());
        let check = match self.kind {
            Kind::Any => check,
            // With no floor, "at most 500" would let -90000 through.
            Kind::Number => {
                let min = number(&self.min, &field("min"))?.unwrap_or(0.0);
                match number(&self.max, &field("max"))? {
                    Some(max) if max < min => return Err(fault(field("max"), "range")),
                    max => max.into_iter().fold(check.min(min), Check::max),
                }
            }
            _ if value.is_empty() => return Err(fault(field("value"), "required")),
            // A rule converts nothing, and the person cannot know whether the agent sends 7 or "7".
            Kind::OneOf => check.one_of(items(value).flat_map(|item| {
                let plain = serde_json::from_str(item)
                    .ok()
                    .filter(|it: &Value| it.is_number() || it.is_boolean());
                plain.into_iter().chain([item.into()])
            })),
            Kind::Pattern => check.glob(value),
            Kind::Folder => check.path(value),
            Kind::Site => check.url(items(value)),
        };
        Ok(if self.optional {
            check.optional()
        } else {
            check
        })
    }
}

/// The items of a list, in either language's punctuation.
fn items(text: &str) -> impl Iterator<Item = &str> {
    let items = text.split([',', '，', '、', '；', ';']).map(str::trim);
    items.filter(|item| !item.is_empty())
}

/// The name at `place` among `names`, which must be given and differ from those before it.
fn unique<'a>(
    names: impl Iterator<Item = &'a String>,
    place: usize,
    field: String,
) -> Checked<&'a str> {
    let mut names = Vec::from_iter(names.take(place + 1).map(|it| it.trim()));
    match names.pop().filter(|it| !it.is_empty()) {
        None => Err(fault(field, "required")),
        Some(name) if names.contains(&name) => Err(fault(field, "twice")),
        Some(name) => Ok(name),
    }
}

fn number(text: &str, field: &str) -> Checked<Option<f64>> {
    let read =
        |text: &str| typed::number(&text.into()).map_err(|why| fault(field, "number").because(why));
    let number = Some(text.trim())
        .filter(|it| !it.is_empty())
        .map(read)
        .transpose()?;
    Ok(number.and_then(|it| it.as_f64()))
}

/// `repo/docs/*` means `repo/docs`. Any other `*` would match nothing, and is refused.
fn prefix(text: &str, field: &str) -> Checked<Option<Resource>> {
    let read = |text: &str| {
        ResourcePath::prefix(text)?;
        text.trim_end_matches('*').trim_end_matches('/').parse()
    };
    let prefix = Some(text.trim())
        .filter(|it| !it.is_empty())
        .map(read)
        .transpose();
    prefix.map_err(|why| fault(field, "resource").because(why))
}
