//! What must be true of an instruction that constraints allow, worked out from their JSON.
//!
//! It may pass what the evaluator refuses, and never the reverse.

use serde_json::{Value, json};

/// The rules of `constraints` that could have decided `instruction`, or `None` if it has no `rules`.
///
/// Panics unless its plain constraints hold, and there is such a rule.
pub fn check<'a>(constraints: &'a Value, instruction: &Value) -> Option<Vec<&'a Value>> {
    for (field, operators) in members(constraints) {
        let holds = match (field.as_str(), field.strip_prefix("args.")) {
            ("rules" | "budgets", _) => true,
            ("resource", _) => is_resource(operators, &instruction["resource"]),
            ("action", _) => passes(operators, instruction.get("action")),
            (_, Some(name)) => passes(operators, instruction["args"].get(name)),
            _ => false,
        };
        assert!(holds, "{instruction} against {field} {operators}");
    }
    let rules = constraints.get("rules")?.as_array().unwrap();
    let met = Vec::from_iter(rules.iter().filter(|rule| meets(rule, rules, instruction)));
    assert!(!met.is_empty(), "{instruction} against {constraints}");
    Some(met)
}

/// Whether `instruction` meets `rule`, which is one of `rules`.
pub fn meets(rule: &Value, rules: &[Value], instruction: &Value) -> bool {
    let (action, args) = (
        instruction["action"].as_str().unwrap(),
        &instruction["args"],
    );
    let is_named = || {
        let mut named = rules.iter().flat_map(|rule| super::names(&rule["action"]));
        named.any(|name| name != "*" && name.trim().eq_ignore_ascii_case(action.trim()))
    };
    let is_for_action = match rule["action"].as_str() {
        Some("*") => !is_named(),
        _ => super::names(&rule["action"]).any(|name| name == action),
    };
    let resource = &instruction["resource"];
    let is_limited = members(&rule["resource"]).any(|(operator, _)| operator != "optional");
    is_for_action
        && (is_limited || !resource.as_str().unwrap().contains(is_gap))
        && is_resource(&rule["resource"], resource)
        && has_fields(&rule["args"], args, |name| {
            let is_spent = members(&rule["spend"]).any(|(_, amount)| amount == name);
            let is_twin = members(&rule["args"]).any(|(own, _)| own.eq_ignore_ascii_case(name));
            rule["other_args"] == true && (is_spent || !is_twin)
        })
}

/// A resource is the same without its trailing `/`.
fn is_resource(operators: &Value, resource: &Value) -> bool {
    let bare = |text: &str| json!(text.trim_end_matches('/'));
    let written = resource.as_str().unwrap();
    let resource = json!(
        written
            .strip_suffix('/')
            .filter(|it| !it.is_empty())
            .unwrap_or(written)
    );
    members(operators).all(|(operator, operand)| match operator.as_str() {
        "one_of" => super::names(operand).any(|option| bare(option) == bare(written)),
        _ => holds(operator, operand, &resource),
    })
}

fn has_fields(listed: &Value, object: &Value, may_be_unlisted: impl Fn(&str) -> bool) -> bool {
    members(listed).all(|(name, operators)| passes(operators, object.get(name)))
        && members(object).all(|(name, _)| listed.get(name).is_some() || may_be_unlisted(name))
}

fn passes(operators: &Value, value: Option<&Value>) -> bool {
    match value {
        None | Some(Value::Null) if operators["optional"] == true => true,
        None => false,
        Some(value) => members(operators).all(|(name, operand)| holds(name, operand, value)),
    }
}

fn holds(operator: &str, operand: &Value, value: &Value) -> bool {
    let canonical = |value: &Value| csb_envelope::json::canonical(value).ok();
    let most = || operand.as_f64().unwrap();
    match (operator, value) {
        ("optional", _) => true,
        ("one_of", _) => {
            (operand.as_array().unwrap().iter()).any(|it| canonical(it) == canonical(value))
        }
        ("min", Value::Number(number)) => number.as_f64().unwrap() >= operand.as_f64().unwrap(),
        ("max", Value::Number(number)) => number.as_f64().unwrap() <= most(),
        ("max_length", Value::String(text)) => text.chars().count() as f64 <= most(),
        ("max_length", Value::Array(items)) => items.len() as f64 <= most(),
        ("glob", Value::String(text)) => matches(operand.as_str().unwrap(), text),
        ("prefix", Value::String(text)) => is_below(text, operand.as_str().unwrap()),
        ("path", Value::String(text)) => {
            let root = operand.as_str().unwrap();
            let windows = |path: &str| path.replace('\\', "/").to_ascii_uppercase();
            !text.contains('\0')
                && match root.starts_with('/') {
                    true => is_below(text, root),
                    false => is_below(&windows(text), &windows(root)),
                }
        }
        ("url", Value::String(text)) => {
            !text.contains(|c| c == '\\' || is_gap(c))
                && super::names(operand).any(|base| is_within(text, base).unwrap_or(false))
        }
        ("each", Value::Array(items)) => items.iter().all(|item| passes(operand, Some(item))),
        ("fields", Value::Object(_)) => has_fields(operand, value, |_| false),
        _ => false,
    }
}

/// Text outside ASCII is compared in NFC, which is left to the evaluator.
fn is_below(path: &str, root: &str) -> bool {
    let is_within = format!("{path}/").starts_with(&format!("{}/", root.trim_end_matches('/')));
    (is_within || !path.is_ascii() || !root.is_ascii()) && !path.split('/').any(|name| name == "..")
}

fn is_within(url: &str, base: &str) -> Option<bool> {
    let (url, base) = (url::Url::parse(url).ok()?, url::Url::parse(base).ok()?);
    let is_host = match base.host_str()?.strip_prefix('*') {
        Some(site) => url.host_str()?.ends_with(site),
        None => url.host() == base.host(),
    };
    let site = |url: &url::Url| (url.scheme().to_owned(), url.port_or_known_default());
    Some(
        is_host
            && site(&url) == site(&base)
            && url.username().is_empty()
            && is_below(url.path(), base.path()),
    )
}

/// Keeps, for each start of `text`, whether the pattern so far matches it.
fn matches(pattern: &str, text: &str) -> bool {
    let text = Vec::from_iter(text.chars());
    let mut row = Vec::from_iter((0..=text.len()).map(|length| length == 0));
    for own in pattern.chars() {
        let mut next = vec![own == '*' && row[0]];
        for (at, c) in text.iter().enumerate() {
            next.push(match own {
                '*' => row[at + 1] || (next[at] && !is_gap(*c)),
                _ => row[at] && own == *c,
            });
        }
        row = next;
    }
    row[text.len()]
}

fn is_gap(c: char) -> bool {
    c.is_whitespace() || c.is_control()
}

pub fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}
