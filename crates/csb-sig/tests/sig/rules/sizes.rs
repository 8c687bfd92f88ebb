//! Inputs that a linear evaluator gets through at once, and that would stall a quadratic one.

use csb_sig::rules::MAX_RULES;

use super::*;

const MANY: usize = 30_000;

fn check(operators: Value, x: Value) -> Result<(), Refusal> {
    read(&on_x(operators))
        .unwrap()
        .check(Some(&asking("a", json!({"x": x}))))
}

fn named(count: usize, value: &Value) -> Value {
    (0..count)
        .map(|it| (format!("m{it}"), value.clone()))
        .collect()
}

#[test]
fn a_glob_never_backtracks() {
    let run = "a".repeat(MANY);
    for pattern in [
        "*a".repeat(500) + "*b*",
        format!("*{}b*", "a".repeat(MANY / 2)),
    ] {
        violates(check(json!({"glob": pattern}), json!(run)), &["matches"]);
        check(json!({"glob": pattern}), json!(format!("{run}b"))).unwrap();
    }
}

#[test]
fn an_item_of_a_list_does_not_cost_the_size_of_its_operators() {
    let slashes = "/".repeat(MANY);
    for (operators, item) in [
        (json!({"one_of": Vec::from_iter(0..MANY)}), json!(MANY - 1)),
        (json!({"glob": "*".repeat(MANY)}), json!("a")),
        (json!({"path": format!("/a{slashes}")}), json!("/a")),
        (json!({"url": [format!("x://a{slashes}")]}), json!("x://a")),
        (
            json!({"fields": named(MANY / 3, &json!({"optional": true}))}),
            json!({}),
        ),
    ] {
        check(json!({"each": operators}), json!(vec![item; MANY])).unwrap();
    }
}

#[test]
fn a_missing_member_is_found_in_one_pass() {
    let listed = with(named(MANY / 3, &json!({})), json!({"z": {}}));
    let outcome = check(json!({"fields": listed}), named(MANY / 3, &json!(0)));
    violates(outcome, &["\"args.x.z\" is missing"]);
}

#[test]
fn names_are_folded_once_for_all_the_rules() {
    let rule = |n| json!({"action": "*", "args": {"z": {"one_of": [n]}}, "other_args": true});
    let constraints = read(&json!({"rules": Value::from_iter((1..=MAX_RULES).map(rule))})).unwrap();
    let padded = |name: &str| format!("{}{name}", "\u{3000}".repeat(MANY));
    let ask = |extra: &str| {
        let args = with(
            named(MANY, &json!(0)),
            json!({padded(extra): 0, "z": MAX_RULES}),
        );
        constraints.check(Some(&asking(&padded("a"), args)))
    };
    ask("y").unwrap();
    violates(ask("Z"), &[]);
}

#[test]
fn a_host_that_no_name_server_could_hold_is_not_parsed() {
    let ask = |labels| {
        let url = format!("https://{}example.com", "文.".repeat(labels));
        check(json!({"url": ["https://*.example.com"]}), json!(url))
    };
    ask(20).unwrap();
    violates(ask(300), &["plain URL"]);
}
