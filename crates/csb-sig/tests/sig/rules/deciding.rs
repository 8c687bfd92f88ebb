//! Which rule decides, and what a refusal says.

use super::*;

#[test]
fn the_first_rule_that_is_met_in_full_decides() {
    let rules = json!([
        {"action": "pay", "args": {"n": {"max": 5}, "to": {"one_of": ["a"]}}},
        {"action": ["pay", "lend"], "args": {"n": {"max": 50}, "to": {"one_of": ["b"]}}},
        {"action": "pay", "args": {"n": {"max": 1}, "to": {}}},
    ]);
    let ask = |action, n: u32, to: &str| decide(&rules, action, json!({"n": n, "to": to}));
    assert_eq!(ask("pay", 1, "a"), Ok(1));
    assert_eq!(ask("pay", 1, "b"), Ok(2));
    assert_eq!(ask("lend", 50, "b"), Ok(2));
    assert_eq!(ask("pay", 1, "c"), Ok(3));
    violates(
        ask("pay", 50, "a"),
        &["rule 1: \"args.n\"", "no later rule"],
    );
    violates(ask("lend", 51, "b"), &["rule 2: \"args.n\""]);
    violates(
        ask("Pay", 1, "a"),
        &["action \"Pay\"", r#"["pay", "lend"]"#],
    );
}

#[test]
fn no_rules_or_no_instruction_admit_nothing() {
    violates(decide(&json!([]), "a", json!({})), &["no rule allows"]);
    for rules in [
        json!([]),
        json!([{"action": "*", "other_args": true, "text": true}]),
    ] {
        violates(
            chain(&[json!({"rules": rules})]).allow(None, &executor()),
            &["`instruction`"],
        );
    }
}

#[test]
fn a_star_matches_no_spelling_of_a_named_action() {
    let rules = json!([{"action": "*"}, {"action": ["kiss", "réfund"], "args": {"n": {}}}]);
    for action in ["kisses", "refund", "*"] {
        assert_eq!(decide(&rules, action, json!({})), Ok(1));
    }
    for action in [
        "kiss",
        "KISS",
        " kiss",
        "kiss\n",
        "\u{3000}Kiss\u{a0}",
        "kiss\0",
        "ｋｉｓｓ",
        "\u{212a}iss",
        "kıſs",
        "KİSS",
        "kiß",
        "ki\u{200b}ss",
        "\u{feff} kiss",
        "kiss\u{fe0f}",
        "kiss\u{e0020}",
        "kiss\u{3164}",
        "RE\u{301}FUND",
        "re\u{200d}\u{301}fund",
    ] {
        violates(decide(&rules, action, json!({})), &[]);
    }
}

#[test]
fn an_argument_that_is_not_listed_fails() {
    let rules = json!([{"action": "a"}, {"action": "b", "args": {"n": {}}, "other_args": false}]);
    for (action, args) in [("a", json!({"m": null})), ("b", json!({"n": 1, "m": 1}))] {
        violates(decide(&rules, action, args), &["\"args.m\" is not listed"]);
    }
}

#[test]
fn other_arguments_pass_unless_they_could_be_taken_for_a_checked_one() {
    let budgets = json!({"b": {"total": 9, "at": executor()}});
    for constraints in [
        json!({"rules": [{"action": "a", "args": {"cost": {"max": 5}}, "other_args": true}]}),
        json!({"rules": [{"action": "a", "spend": {"b": "cost"}, "other_args": true}], "budgets": budgets}),
        json!({"args.cost": {"max": 5}}),
    ] {
        let ask = |args| allow(&constraints, &asking("a", args));
        assert!(ask(json!({"a": 9, "cost": 1, "costs": 9, "z": {"cost": 9}, "Z": 9})).is_ok());
        violates(ask(json!({"costs": 1})), &["\"args.cost\" is missing"]);
        for twin in ["Cost", "COST", "coſt", "cost ", "ｃost", "co\u{ad}st"] {
            violates(ask(json!({"cost": 1, twin: 9})), &["differs only by case"]);
            violates(ask(json!({twin: 9})), &["differs only by case"]);
        }
    }
    let both = json!({"n": {"max": 1}, "N": {"optional": true, "max": 2}, "m": {"optional": true}});
    let rules = json!([{"action": "a", "args": both, "other_args": true}]);
    assert_eq!(decide(&rules, "a", json!({"n": 1, "N": 2})), Ok(1));
    violates(
        decide(&rules, "a", json!({"n": 1, "N": 3})),
        &["\"args.N\" is 3"],
    );
    violates(
        decide(&rules, "a", json!({"n": 1, "M": 3})),
        &["\"args.M\" differs"],
    );
}

#[test]
fn other_arguments_do_not_open_an_object_within_one() {
    let rules = json!([{"action": "a", "args": {"x": {"fields": {}}}, "other_args": true}]);
    violates(
        decide(&rules, "a", json!({"x": {"y": 1}})),
        &["\"args.x.y\" is not listed"],
    );
}

#[test]
fn plain_constraints_hold_beside_the_rules() {
    let both = with(on_x(json!({"min": 1})), json!({"args.x": {"max": 5}}));
    let ask = |x: u32| allow(&both, &asking("a", json!({"x": x})));
    assert!(ask(5).is_ok());
    violates(ask(6), &["at most 5"]);
    violates(ask(0), &["rule 1", "at least 1"]);
}

#[test]
fn a_refusal_names_the_grant_the_argument_its_limit_and_the_value() {
    let items = json!({"each": {"fields": {"n": {"max": 500}}}});
    let chain = chain(&[on_x(json!({})), on_x(items)]);
    let instruction = asking("a", json!({"x": [{"n": 1}, {"n": 900}]}));
    assert_eq!(
        chain
            .allow(Some(&instruction), &executor())
            .unwrap_err()
            .reason(),
        r#"grant 2 ("to-axuan"): rule 1: "args.x.1.n" is 900, and must be a number of at most 500"#
    );
    for (operators, limit) in [
        (json!({"one_of": ["a", 2]}), r#"one of ["a", 2]"#),
        (json!({"min": 0.5}), "at least 0.5"),
        (json!({"prefix": "a/b"}), "\"a/b\""),
        (json!({"glob": "a*"}), "\"a*\""),
        (json!({"max_length": 1}), "at most 1"),
        (json!({"path": "/a"}), "\"/a\""),
        (json!({"url": ["https://a.test"]}), "\"https://a.test\""),
        (json!({"each": {}}), "a list"),
        (json!({"fields": {}}), "an object"),
    ] {
        let outcome = allow(&on_x(operators), &asking("a", json!({"x": "zz"})));
        violates(outcome, &["\"to-ruolan\"", "\"args.x\" is \"zz\"", limit]);
    }
}

#[test]
fn a_refusal_is_short_and_safe_to_print() {
    let hostile = "\u{1b}[2J\n\u{202e}".repeat(1000);
    for instruction in [
        asking(&hostile, json!({})),
        asking("a", json!({&hostile: 1})),
        asking("a", json!({"x": vec![&hostile; 20]})),
    ] {
        let refusal = allow(&on_x(json!({"max": 1})), &instruction).unwrap_err();
        let reason = refusal.reason();
        assert!(
            reason.len() < 4000 && !reason.contains(['\u{1b}', '\n', '\u{202e}']),
            "{reason}"
        );
    }
}
