//! Respelling rules as people write them into the one form that is signed.
//!
//! `Constraints::read` judges the result, so what is not understood here is passed on as it is. The
//! names of arguments, actions and budgets, and the values of `one_of`, are never changed.

use std::time::Duration;

use csb_envelope::json::{Object, Value};
use csb_envelope::settings::{self, Mistake, is_spelling, value};
use csb_envelope::{Did, Quoted, Refusal, typed};
use csb_sig::rules::{OPERATORS, RULE_MEMBERS};

/// Finds the principal that a person means by a name.
pub(super) type Resolve<'a> = &'a dyn Fn(&str) -> Result<Did, Refusal>;

type Respelt = Result<Value, Mistake>;

const TOP: &[&str] = &["rules", "budgets", "resource", "action", "args"];

/// The `constraints` that `table` means. The names `beside` it are suggested for a misspelling too.
pub(super) fn constraints(
    table: &Object,
    beside: &[&'static str],
    resolve: Resolve<'_>,
) -> Result<Object, Mistake> {
    let (mut plain, mut rest) = (Vec::new(), Object::new());
    for (name, value) in table {
        match (name.split_once('.'), value) {
            (Some((head, argument)), _) if is_spelling(head, "args") => {
                plain.push((argument, value))
            }
            // TOML makes a table of `args.amount`, unless it is in quotes.
            (_, Value::Object(args)) if is_spelling(name, "args") => {
                plain.extend(
                    args.iter()
                        .map(|(argument, value)| (argument.as_str(), value)),
                );
            }
            _ => _ = rest.insert(name.clone(), value.clone()),
        }
    }
    let budgets = rest.iter().filter(|(name, _)| is_spelling(name, "budgets"));
    let budgets = budgets
        .filter_map(|(_, all)| all.as_object())
        .flat_map(Object::keys);
    let budgets: Vec<_> = budgets.map(String::as_str).collect();
    let mut claim = members(&rest, &[TOP, beside].concat(), |name, value| match name {
        "rules" => each_item(value, |it| rule(it, &budgets, resolve)),
        "budgets" => each_member(value, |it| budget(it, resolve)),
        "resource" | "action" => operators(value),
        _ => Ok(value.clone()),
    })?;
    for (argument, value) in plain {
        let field = format!("args.{argument}");
        let value = operators(value).map_err(|mistake| mistake.under(&field))?;
        if claim.insert(field.clone(), value).is_some() {
            return Err(twice().under(&field));
        }
    }
    Ok(claim)
}

fn rule(rule: &Value, budgets: &[&str], resolve: Resolve<'_>) -> Respelt {
    let Value::Object(rule) = rule else {
        return Ok(rule.clone());
    };
    if let Some(name) = rule.keys().find(|name| name.starts_with("args.")) {
        let next_step =
            "For this rule, list the argument in `args`. For every rule, move it above the first.";
        return Err(mistake("it is not a member of a rule", next_step).under(name));
    }
    let mut rule = members(rule, RULE_MEMBERS, |name, value| match name {
        "resource" => operators(value),
        "args" => each_member(value, operators),
        "other_args" | "text" => Ok(typed::flag(value)?.into()),
        "approval" => approval(value, resolve),
        "spend" if !value.is_object() => Err(mistake(
            "it must say which budget is spent, and by how much",
            "Write it like { refunds = \"amount\" } for an argument, or { calls = 1 } to count calls.",
        )),
        _ => Ok(value.clone()),
    })?;
    if rule.get("approval") == Some(&Value::Bool(false)) {
        rule.remove("approval");
    }
    suggest_for_spend(&rule, budgets).map_err(|mistake| mistake.under("spend"))?;
    Ok(rule.into())
}

fn suggest_for_spend(rule: &Object, budgets: &[&str]) -> Result<(), Mistake> {
    let table = |name| {
        rule.get(name)
            .and_then(Value::as_object)
            .into_iter()
            .flatten()
    };
    let listed: Vec<_> = table("args").map(|(name, _)| name.as_str()).collect();
    let takes_others = rule.get("other_args") == Some(&Value::Bool(true));
    for (budget, amount) in table("spend") {
        let argument = amount.as_str().filter(|_| !takes_others);
        suggest(budget, budgets, "budget")
            .and(argument.map_or(Ok(()), |name| suggest(name, &listed, "argument in `args`")))
            .map_err(|mistake| mistake.under(budget))?;
    }
    Ok(())
}

fn approval(approval: &Value, resolve: Resolve<'_>) -> Respelt {
    let approvers = |from: &Value| each_item(from, |name| principal(name, resolve));
    match (typed::flag(approval), approval) {
        (Ok(true), _) => Ok(Object::new().into()),
        (Ok(false), _) => Ok(false.into()),
        (_, Value::String(_) | Value::Array(_)) => {
            Ok(Object::from_iter([("from".into(), approvers(approval)?)]).into())
        }
        _ => table(approval, &["from", "need"], |name, value| match name {
            "from" => approvers(value),
            _ => Ok(typed::number(value)?),
        }),
    }
}

fn budget(budget: &Value, resolve: Resolve<'_>) -> Respelt {
    table(budget, &["total", "per", "at"], |name, value| match name {
        "per" => window(value),
        "at" => principal(value, resolve),
        _ => Ok(typed::number(value)?),
    })
}

/// The seconds in `86400`, `"24h"` or `"day"`.
fn window(per: &Value) -> Respelt {
    let Some(text) = per
        .as_str()
        .map(str::trim)
        .filter(|it| it.contains(char::is_alphabetic))
    else {
        return Ok(typed::number(per)?);
    };
    let one_of_unit = || value::duration(&format!("1{text}").into()).ok();
    let length: Duration = value::duration(&text.into()).or_else(|fault| {
        let next_step = "Correct it. Without `per`, the total is never renewed.";
        let is_unit = text.chars().all(char::is_alphabetic);
        (one_of_unit().filter(|_| is_unit)).ok_or_else(|| mistake(fault.reason(), next_step))
    })?;
    match length.subsec_nanos() {
        0 => Ok(length.as_secs().into()),
        _ => Err(mistake(
            "it has a fraction of a second",
            "Use whole seconds.",
        )),
    }
}

fn operators(operators: &Value) -> Respelt {
    if !operators.is_object() {
        return Err(mistake(
            "it is a value, and must be a table that says how to compare",
            "Write it like { one_of = [\"staging\"] } or { max = 500 }. A rule's `action` belongs in `rules`.",
        ));
    }
    table(operators, OPERATORS, |name, operand| match name {
        "one_of" if operand.is_null() || operand.is_object() => Ok(operand.clone()),
        "one_of" => each_item(operand, |option| Ok(option.clone())),
        "min" | "max" | "max_length" => Ok(typed::number(operand)?),
        "optional" => Ok(typed::flag(operand)?.into()),
        "each" => self::operators(operand),
        "fields" => each_member(operand, self::operators),
        _ => Ok(operand.clone()),
    })
}

fn principal(name: &Value, resolve: Resolve<'_>) -> Respelt {
    match name.as_str() {
        Some(name) => Ok(resolve(name.trim())?.as_str().into()),
        None => Ok(name.clone()),
    }
}

fn table(value: &Value, known: &[&str], respell: impl Fn(&str, &Value) -> Respelt) -> Respelt {
    match value {
        Value::Object(table) => members(table, known, respell).map(Into::into),
        other => Ok(other.clone()),
    }
}

/// `table` with each of the `known` names spelt as it is there, and its value respelt.
fn members(
    table: &Object,
    known: &[&str],
    respell: impl Fn(&str, &Value) -> Respelt,
) -> Result<Object, Mistake> {
    let mut respelt = Object::new();
    for (typed, value) in table {
        let (name, value) = match known.iter().find(|name| is_spelling(typed, name)) {
            Some(name) => (*name, respell(name, value).map_err(|it| it.under(name))?),
            None => {
                suggest(typed, known, "name").map_err(|mistake| mistake.under(typed))?;
                (typed.as_str(), value.clone())
            }
        };
        if respelt.insert(name.into(), value).is_some() {
            return Err(twice().under(typed));
        }
    }
    Ok(respelt)
}

/// Respells the values of a table whose names are the writer's own.
fn each_member(value: &Value, respell: impl Fn(&Value) -> Respelt) -> Respelt {
    let Value::Object(table) = value else {
        return Ok(value.clone());
    };
    let member = |(name, value): (&String, _)| {
        Ok((name.clone(), respell(value).map_err(|it| it.under(name))?))
    };
    table.iter().map(member).collect()
}

/// Respells the items of a list. One value alone is a list of one.
fn each_item(value: &Value, respell: impl Fn(&Value) -> Respelt) -> Respelt {
    let items = value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice);
    let item = |(position, item)| respell(item).map_err(|it| it.at_item(position));
    items.iter().enumerate().map(item).collect()
}

/// Refuses a name that is nearly one of `known`, with that one.
fn suggest(typed: &str, known: &[&str], noun: &str) -> Result<(), Mistake> {
    if known.contains(&typed) {
        return Ok(());
    }
    settings::nearest(typed, known.iter().copied()).map_or(Ok(()), |near| {
        let reason = format!("{} is not a known {noun}", Quoted::new(typed));
        let next_step = format!("Write {}, if that was meant.", Quoted::new(near));
        Err(Refusal::malformed(reason, next_step).into())
    })
}

pub(super) fn twice() -> Mistake {
    mistake(
        "it is given twice, in two spellings",
        "Merge the two, or remove one.",
    )
}

fn mistake(reason: &str, next_step: &'static str) -> Mistake {
    Refusal::malformed(reason, next_step).into()
}
