//! Reading a grant's `constraints` exactly as signed. Whatever is unknown or null is a mistake.

mod checks;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use csb_envelope::json::{self, Object, Value};
use csb_envelope::settings::Mistake;
use csb_envelope::{Code, Did, Quoted, Refusal};

use super::operators::{Operators, brief};
use super::rule_set::{Pattern, ReadApproval, ReadBudget, ReadRule, RuleSet, Spend};
use super::spelling::fold;
use super::{Amount, Limit, MAX_APPROVERS, MAX_BUDGETS, MAX_RULES, RULE_MEMBERS};
use checks::{Place, fields, read_listed, read_operators};

/// The operators that may stand outside `rules`.
const PLAIN_OPERATORS: &[&str] = &["one_of", "min", "max", "prefix"];

impl RuleSet {
    pub(crate) fn read(claim: &Object) -> Result<Self, Mistake> {
        let always = read_plain(claim)?;
        let budgets = member(claim, "budgets", read_budgets)?.unwrap_or_default();
        let rules = member(claim, "rules", |rules| read_rules(rules, &budgets))?;
        if rules.is_none() && claim.contains_key("budgets") {
            let next_step = "Add `rules`, and name each budget in a rule's `spend`.";
            return Err(mistake("there are no `rules` to spend them", next_step).under("budgets"));
        }
        let actions = rules
            .iter()
            .flatten()
            .flat_map(|rule| rule.actions.iter().flatten());
        let named: BTreeSet<_> = actions.map(|name| fold(name)).collect();
        Ok(Self {
            always,
            rules,
            budgets,
            named: named.into_iter().collect(),
        })
    }
}

/// Reads the members such as `args.amount`, which stand beside `rules`.
fn read_plain(claim: &Object) -> Result<Option<Pattern>, Mistake> {
    let (mut pattern, mut args) = (None::<Pattern>, Vec::new());
    for (field, value) in claim {
        if matches!(&**field, "rules" | "budgets") {
            continue;
        }
        let pattern = pattern.get_or_insert_with(|| Pattern {
            resource: Some(Operators::default()),
            ..Pattern::default()
        });
        let read = |place| {
            let operators = known_members(value, PLAIN_OPERATORS, "operator");
            let operators = operators.and_then(|operators| match operators.is_empty() {
                true => Err(mistake(
                    "it has no operators",
                    "Give it one_of, min, max or prefix.",
                )),
                false => read_operators(value, place),
            });
            operators.map_err(|mistake| mistake.under(field))
        };
        match (&**field, field.strip_prefix("args.")) {
            ("resource", _) => pattern.resource = Some(read(Place::Resource)?),
            ("action", _) => pattern.action = read(Place::Argument(0))?,
            (_, Some(name)) => args.push((name.into(), read(Place::Argument(0))?)),
            _ => {
                let next_step = "Write `rules`, `budgets`, `resource`, `action` or `args.<name>`.";
                return Err(mistake("it is not a field of an instruction", next_step).under(field));
            }
        }
    }
    Ok(pattern.map(|pattern| Pattern {
        args: fields(args, Some(&[])),
        ..pattern
    }))
}

fn read_budgets(budgets: &Value) -> Result<Box<[ReadBudget]>, Mistake> {
    let budgets = json::object(budgets)?;
    check_count(budgets.len(), MAX_BUDGETS, "budgets")?;
    let read = |name: &str, budget| {
        let budget = known_members(budget, &["total", "at", "per"], "member")?;
        let total = required(budget, "total", read_amount)?;
        if total > Amount::MAX_TOTAL {
            return Err(mistake("it is over 10^27", "Count in a larger unit.").under("total"));
        }
        let per = member(budget, "per", |per| match json::count(per)? {
            0 => Err(mistake(
                "it is 0",
                "Give the window's length in seconds, or leave it out.",
            )),
            seconds => Ok(Duration::from_secs(seconds)),
        })?;
        Ok(ReadBudget {
            name: name.into(),
            limit: Limit::new(total, per),
            at: member(budget, "at", |at| Ok(json::parsed(at)?))?,
        })
    };
    each_member(budgets, read)
}

fn read_rules(rules: &Value, budgets: &[ReadBudget]) -> Result<Box<[ReadRule]>, Mistake> {
    check_count(json::array(rules)?.len(), MAX_RULES, "rules")?;
    let rules: Box<[_]> = each_item(rules, |rule| read_rule(rule, budgets))?;
    check_kept(&rules, "spend", |rule| !rule.spends.is_empty())?;
    check_kept(&rules, "approval", |rule| rule.approval.is_some())?;
    Ok(rules)
}

/// An instruction that just misses a rule with `member` must not fall through to one without it.
fn check_kept(rules: &[ReadRule], member: &str, has: fn(&ReadRule) -> bool) -> Result<(), Mistake> {
    let mut first_with = BTreeMap::<&str, usize>::new();
    for (position, rule) in rules.iter().enumerate() {
        let named = rule.actions.iter().flatten().map(|name| &**name);
        for action in named.chain(rule.actions.is_none().then_some("*")) {
            if has(rule) {
                first_with.entry(action).or_insert(position + 1);
            } else if let Some(earlier) = first_with.get(action) {
                let reason = format!(
                    "it has no `{member}`, and rule {earlier} for {} has one",
                    Quoted::new(action)
                );
                let next_step = format!(
                    "Give it `{member}` too. Or narrow it to what needs no `{member}`, and put it first."
                );
                return Err(Mistake::from(Refusal::malformed(reason, next_step)).at_item(position));
            }
        }
    }
    Ok(())
}

fn read_rule(rule: &Value, budgets: &[ReadBudget]) -> Result<ReadRule, Mistake> {
    let rule = known_members(rule, RULE_MEMBERS, "member")?;
    let flag = |name| Ok::<_, Mistake>(member(rule, name, |it| Ok(json::flag(it)?))? == Some(true));
    let actions = required(rule, "action", read_actions)?;
    let resource = member(rule, "resource", |it| read_operators(it, Place::Resource))?;
    let args = member(rule, "args", |args| read_listed(args, 0))?.unwrap_or_default();
    let spends = member(rule, "spend", |it| read_spends(it, budgets))?.unwrap_or_default();
    let spent = spends.iter().filter_map(|(_, spend)| match spend {
        Spend::Argument(name) => Some(&**name),
        Spend::Fixed(_) => None,
    });
    let spent: Vec<&str> = spent.collect();
    Ok(ReadRule {
        actions,
        pattern: Pattern {
            resource: resource.filter(|operators| !operators.all.is_empty()),
            action: Operators::default(),
            args: fields(args, flag("other_args")?.then_some(&spent)),
        },
        passes_text: flag("text")?,
        approval: member(rule, "approval", read_approval)?,
        spends,
    })
}

fn read_actions(action: &Value) -> Result<Option<Box<[Box<str>]>>, Mistake> {
    let read = |name| match json::name(name)? {
        "*" => Err(mistake(
            "\"*\" cannot be in a list",
            "Give \"*\" a rule of its own.",
        )),
        name => Ok(name.into()),
    };
    match action.as_str() {
        Some("*") => Ok(None),
        _ => one_or_more(action, read).map(Some),
    }
}

fn read_spends(spend: &Value, budgets: &[ReadBudget]) -> Result<Box<[(usize, Spend)]>, Mistake> {
    let spend = json::object(spend)?;
    if spend.is_empty() {
        return Err(mistake(
            "it names no budget",
            "Name one, such as {\"refunds\": \"amount\"}.",
        ));
    }
    each_member(spend, |name, amount| {
        let place = budgets.iter().position(|budget| *budget.name == *name);
        let next_step = "Add it to `budgets`, with its `total`.";
        let place = place.ok_or_else(|| mistake("there is no such budget", next_step))?;
        Ok(match amount.as_str() {
            Some(argument) => (place, Spend::Argument(argument.into())),
            None => (place, Spend::Fixed(read_amount(amount)?)),
        })
    })
}

fn read_approval(approval: &Value) -> Result<ReadApproval, Mistake> {
    let approval = known_members(approval, &["from", "need"], "member")?;
    let from = member(approval, "from", |from| {
        check_count(json::array(from)?.len(), MAX_APPROVERS, "approvers")?;
        let mut from: Vec<Did> = each_item(from, |did| Ok(json::parsed(did)?))?;
        let mut seen = BTreeSet::new();
        from.retain(|did| seen.insert(did.clone()));
        Ok(from)
    })?;
    let need = member(approval, "need", |need| Ok(json::count(need)?))?.unwrap_or(1);
    let named = from.as_ref().map_or(1, Vec::len);
    match usize::try_from(need)
        .ok()
        .filter(|need| (1..=named).contains(need))
    {
        Some(need) => Ok(ReadApproval { from, need }),
        None => Err(mistake(
            format!("it needs {need} of {named} approvers"),
            "Make `need` from 1 to the number of different approvers in `from`.",
        )),
    }
}

fn read_amount(amount: &Value) -> Result<Amount, Mistake> {
    amount
        .as_f64()
        .and_then(Amount::from_number)
        .ok_or_else(|| {
            let next_step = "Write a number of at least 0 with at most 9 decimals.";
            mistake(format!("{} is not an amount", brief(amount)), next_step)
        })
}

fn known_members<'a>(value: &'a Value, known: &[&str], noun: &str) -> Result<&'a Object, Mistake> {
    let object = json::object(value)?;
    match object.keys().find(|name| !known.contains(&name.as_str())) {
        None => Ok(object),
        Some(name) => {
            let next_step = format!("Write one of {}.", known.join(", "));
            let refusal = Refusal::malformed(format!("it is an unknown {noun}"), next_step);
            Err(Mistake::from(refusal).under(name))
        }
    }
}

fn member<'a, T>(
    object: &'a Object,
    name: &str,
    read: impl FnOnce(&'a Value) -> Result<T, Mistake>,
) -> Result<Option<T>, Mistake> {
    (object.get(name).map(read).transpose()).map_err(|mistake| mistake.under(name))
}

fn required<'a, T>(
    object: &'a Object,
    name: &str,
    read: impl FnOnce(&'a Value) -> Result<T, Mistake>,
) -> Result<T, Mistake> {
    let missing = || Refusal::malformed(format!("`{name}` is missing"), format!("Add `{name}`."));
    member(object, name, read)?.ok_or_else(|| missing().into())
}

fn each_member<'a, T, C: FromIterator<T>>(
    object: &'a Object,
    read: impl Fn(&'a str, &'a Value) -> Result<T, Mistake>,
) -> Result<C, Mistake> {
    (object.iter())
        .map(|(name, value)| read(name, value).map_err(|mistake| mistake.under(name)))
        .collect()
}

fn each_item<'a, T, C: FromIterator<T>>(
    array: &'a Value,
    read: impl Fn(&'a Value) -> Result<T, Mistake>,
) -> Result<C, Mistake> {
    (json::array(array)?.iter().enumerate())
        .map(|(position, item)| read(item).map_err(|mistake| mistake.at_item(position)))
        .collect()
}

fn one_or_more<'a, T>(
    value: &'a Value,
    read: impl Fn(&'a Value) -> Result<T, Mistake>,
) -> Result<Box<[T]>, Mistake> {
    match value.as_array() {
        Some(items) if items.is_empty() => Err(mistake("the list is empty", "Name at least one.")),
        Some(_) => each_item(value, read),
        None => Ok([read(value)?].into()),
    }
}

fn check_count(count: usize, most: usize, things: &str) -> Result<(), Mistake> {
    if count <= most {
        return Ok(());
    }
    let reason = format!("there are {count} {things}, and {most} are allowed");
    Err(Refusal::new(Code::TooLarge, reason, "Merge some, or leave some out.").into())
}

pub(super) fn mistake(reason: impl Into<String>, next_step: &'static str) -> Mistake {
    Refusal::malformed(reason, next_step).into()
}
