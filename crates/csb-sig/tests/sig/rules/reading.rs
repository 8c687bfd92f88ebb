//! What makes a whole grant invalid, and what a signer refuses besides.

use csb_sig::rules::{Approvers, Budget, Check, Rule};
use csb_sig::rules::{MAX_APPROVERS, MAX_BUDGETS, MAX_DEPTH, MAX_RULES, MAX_URL_BASES};

use super::*;

/// Every member and operator. The first rule alone allows `free`.
fn everything() -> Value {
    json!({
        "rules": [{"action": "free"}, {
            "action": ["a", "b"], "resource": {"prefix": "shop"}, "other_args": true, "text": true,
            "args": {
                "n": {"min": 1, "max": 5, "optional": true},
                "x": {"each": {"fields": {"g": {"glob": "a*", "max_length": 9}}}},
                "p": {"path": "/srv"}, "u": {"url": ["https://a.test"]}, "o": {"one_of": [null]},
            },
            "spend": {"money": "n", "calls": 1},
            "approval": {"from": [origin().did(), moqiu().did()], "need": 2},
        }],
        "budgets": {"money": {"total": 9.5, "per": 60, "at": executor()}, "calls": {"total": 3, "at": executor()}},
    })
}

/// The JSON pointer of everything within `value`, but for what a `one_of` lists.
fn places(value: &Value, here: &str) -> Vec<String> {
    let names: Vec<String> = match value {
        Value::Object(members) => members.keys().cloned().collect(),
        Value::Array(items) if !here.ends_with("one_of") => {
            (0..items.len()).map(|it| it.to_string()).collect()
        }
        _ => Vec::new(),
    };
    let below = |name| {
        places(
            value.pointer(&format!("/{name}")).unwrap(),
            &format!("{here}/{name}"),
        )
    };
    names
        .into_iter()
        .flat_map(below)
        .chain([here.into()])
        .collect()
}

fn changed(place: &str, value: Value) -> Value {
    let mut claim = everything();
    *claim.pointer_mut(place).unwrap() = value;
    claim
}

/// Asserts that no signer takes `claim`, and that an executor allows nothing under it.
#[track_caller]
fn is_invalid(claim: &Value) -> Vec<String> {
    violates(allow(claim, &asking("free", json!({}))), &["grant 1"]);
    Constraints::read(claim.as_object().unwrap())
        .unwrap_err()
        .path()
        .into()
}

#[test]
fn the_builders_write_every_member() {
    let item = Check::new().field("g", Check::new().glob("a*").max_length(9));
    let rule = Rule::for_each_of(["a", "b"])
        .with_resource(Check::new().prefix("shop"))
        .with_other_args()
        .with_text()
        .with_arg("n", Check::new().min(1).max(5).optional())
        .with_arg("x", Check::new().each(item))
        .with_arg("p", Check::new().path("/srv"))
        .with_arg("u", Check::new().url(["https://a.test"]))
        .with_arg("o", Check::new().one_of([Value::Null]))
        .spending("money", "n")
        .costing("calls", 1)
        .with_approval(Approvers::any(2, [origin().did(), moqiu().did()]));
    let built = Constraints::new()
        .with_rule(Rule::new("free"))
        .with_rule(rule)
        .with_budget("money", Budget::new(9.5).per(60 * SECOND).at(&executor()))
        .with_budget("calls", Budget::new(3).at(&executor()));
    assert_eq!(read(&everything()), Ok(built));
    assert!(allow(&everything(), &asking("free", json!({}))).is_ok());
}

#[test]
fn a_null_or_an_unknown_member_anywhere_fails_the_whole_grant() {
    let all = places(&everything(), "");
    assert!(all.len() > 40);
    for place in all {
        if !place.is_empty() {
            let path = is_invalid(&changed(&place, Value::Null));
            assert_eq!(format!("/{}", path.join("/")), place);
        }
        if let Some(object) = everything().pointer(&place).filter(|it| it.is_object()) {
            let path = is_invalid(&changed(&place, with(object.clone(), json!({"odd": true}))));
            assert_eq!(format!("/{}", path.join("/")), format!("{place}/odd"));
        }
    }
}

#[test]
fn an_operand_of_the_wrong_form_fails_the_whole_grant() {
    let owner = origin().did().clone();
    for (place, values) in [
        ("/rules", json!([{}, "all"])),
        ("/rules/1", json!([{}, "a"])),
        ("/rules/1/action", json!(["", [], ["a", "*"], [["a"]], 1])),
        ("/rules/1/text", json!(["true", 1])),
        ("/rules/1/other_args", json!(["false"])),
        (
            "/rules/1/args/n",
            json!([5, [], {"max": "5"}, {"optional": 1}, {"one_of": 5}, {"prefix": ""}]),
        ),
        (
            "/rules/1/args/x",
            json!([{"max_length": -1}, {"max_length": 1.5}, {"glob": ["a"]}, {"each": []}]),
        ),
        (
            "/rules/1/args/p/path",
            json!(["", "srv", "~/a", "/a/..", "C:", "C:a", r"\\host", r"C:\a."]),
        ),
        (
            "/rules/1/args/u/url",
            json!([
                [],
                ["a.test"],
                ["https://*"],
                ["https://*a.test"],
                ["https://a.*.test"],
                ["https://a.test/*"],
                ["https://u@a.test"],
                ["https://a.test?q"],
                ["https://a.test/.."],
                ["file:///srv"]
            ]),
        ),
        (
            "/rules/1/spend",
            json!([{}, {"other": 1}, {"calls": -1}, {"calls": 1e-10}, {"calls": true}]),
        ),
        (
            "/rules/1/approval",
            json!([
                true, {"need": 0}, {"need": 2}, {"from": []}, {"from": ["yilan"]}, {"from": [owner, owner], "need": 2}
            ]),
        ),
        ("/budgets/money", json!([5, {"at": executor()}])),
        ("/budgets/money/total", json!([-1, "9", 1e-10, 1e28])),
        ("/budgets/money/per", json!([0, 0.5, "1h"])),
        ("/budgets/money/at", json!(["did:csb:home", [executor()]])),
    ] {
        for value in values.as_array().unwrap() {
            let path = is_invalid(&changed(place, value.clone())).join("/");
            assert!(format!("/{path}").starts_with(place), "{path} for {value}");
        }
    }
    is_invalid(&json!({"budgets": everything()["budgets"]}));
    is_invalid(&json!({"action": {"glob": "*"}}));
}

#[test]
fn a_later_rule_for_an_action_keeps_spend_and_approval() {
    for (member, value) in [("spend", json!({"b": 1})), ("approval", json!({}))] {
        let kept = |action: Value| json!({"action": action, member: value});
        let free = |action: Value| json!({"action": action});
        let claim = |rules: [Value; 2]| {
            let rules = json!([{"action": "free", "spend": {"b": 0}}, rules[0], rules[1]]);
            json!({"rules": rules, "budgets": {"b": {"total": 1, "at": executor()}}})
        };
        for (first, later) in [
            (json!("a"), json!("a")),
            (json!(["b", "a"]), json!(["c", "a"])),
            (json!("*"), json!("*")),
        ] {
            let dropped = claim([kept(first.clone()), free(later.clone())]);
            assert_eq!(is_invalid(&dropped), ["rules", "2"]);
            refused(
                read(&dropped),
                Code::Malformed,
                &["rule 3", member, "rule 2"],
            );
            // This order is valid, and a signer sees that the later rule could never decide.
            let shadowed = read(&claim([free(first.clone()), kept(later.clone())]));
            refused(shadowed, Code::Malformed, &["would never apply"]);
            read(&claim([kept(first), kept(later)])).unwrap();
        }
        read(&claim([kept(json!("a")), free(json!("*"))])).unwrap();
        read(&claim([kept(json!("*")), free(json!("a"))])).unwrap();
    }
}

#[test]
fn each_limit_is_exact() {
    let rules = |count| json!({"rules": vec![json!({"action": "free"}); count]});
    let budgets = |count: usize| {
        let each =
            |value: Value| Value::from_iter((0..count).map(|it| (it.to_string(), value.clone())));
        let budgets = each(json!({"total": 1, "at": executor()}));
        json!({"rules": [{"action": "free", "spend": each(json!(1))}], "budgets": budgets})
    };
    let depth = |count| {
        let nest = |inner, level: usize| match level % 2 {
            0 => json!({"each": inner}),
            _ => json!({"fields": {"y": inner}}),
        };
        changed("/rules/1/args/x", (0..count).fold(json!({}), nest))
    };
    let approvers = |count| {
        let from = (0..count).map(|it| format!("did:csb:home:origin:o{it}"));
        changed("/rules/1/approval/from", from.collect())
    };
    let bases = |count| changed("/rules/1/args/u/url", json!(vec!["https://a.test"; count]));
    let limits: [(usize, &dyn Fn(usize) -> Value); 5] = [
        (MAX_RULES, &rules),
        (MAX_BUDGETS, &budgets),
        (MAX_DEPTH, &depth),
        (MAX_APPROVERS, &approvers),
        (MAX_URL_BASES, &bases),
    ];
    for (most, claim) in limits {
        read(&claim(most)).unwrap();
        assert!(allow(&claim(most), &asking("free", json!({}))).is_ok());
        is_invalid(&claim(most + 1));
        refused(read(&claim(most + 1)), Code::TooLarge, &[&most.to_string()]);
    }
}

#[test]
fn a_signer_refuses_what_is_valid_and_surely_not_meant() {
    let never = "can never be met";
    for (place, value, words) in [
        ("/rules/1/action", json!("read_*"), "literally"),
        ("/rules/1/resource", json!({"max": 5}), never),
        (
            "/rules/1/resource",
            json!({"prefix": "shop/*"}),
            "literally",
        ),
        ("/rules/1/args/p/path", json!("/srv/*"), "literally"),
        ("/rules/1/args/n", json!({"min": 5, "max": 1}), never),
        ("/rules/1/args/n", json!({"max": 5, "glob": "*"}), never),
        ("/rules/1/args/o", json!({"one_of": []}), never),
        (
            "/rules/1/args/o",
            json!({"one_of": ["abc"], "max_length": 2}),
            never,
        ),
        (
            "/rules/1/args/x",
            json!({"each": {}, "path": "/srv"}),
            never,
        ),
        (
            "/rules/1/args/x/each/fields/g",
            json!({"one_of": []}),
            never,
        ),
        ("/rules/1/spend", json!({"money": "n"}), "limits nothing"),
        (
            "/rules/1",
            json!({"action": "a", "spend": {"money": "n", "calls": 1}}),
            "may not be sent",
        ),
    ] {
        let claim = changed(place, value);
        refused(read(&claim), Code::Malformed, &[words]);
        let signed = chain(&[claim]);
        assert!(
            signed
                .allow(Some(&asking("free", json!({}))), &executor())
                .is_ok()
        );
        let terms = terms(&ruolan()).with_constraints(signed.grants()[0].constraints().clone());
        refused(
            Chain::grant(&origin(), &terms, NOW),
            Code::Malformed,
            &[words],
        );
    }
}

#[test]
fn a_budget_is_counted_at_the_grants_one_audience_unless_it_says() {
    let sign = |budget, terms: csb_sig::Terms| {
        let rules = Constraints::new().with_rule(Rule::new("free").costing("b", 1));
        let chain = Chain::grant(
            &origin(),
            &terms.with_constraints(rules.with_budget("b", budget)),
            NOW,
        )?;
        Ok(chain.grants()[0].constraints().as_json()["budgets"]["b"]["at"].clone())
    };
    let (anywhere, other) = (terms(&ruolan()), moqiu().did().clone());
    let here = anywhere.clone().with_audience(executor());
    assert_eq!(sign(Budget::new(1), here.clone()), Ok(json!(executor())));
    assert_eq!(
        sign(Budget::new(1).at(&other), anywhere.clone()),
        Ok(json!(other))
    );
    refused(
        sign(Budget::new(1).at(&other), here.clone()),
        Code::WrongAudience,
        &["moqiu"],
    );
    for terms in [anywhere, here.with_audience(other)] {
        refused(sign(Budget::new(1), terms), Code::Malformed, &["`at`"]);
    }
    let unnamed = changed("/budgets/calls", json!({"total": 3}));
    violates(allow(&unnamed, &asking("free", json!({}))), &["`at`"]);
}

#[test]
fn a_signer_refuses_an_approval_that_an_earlier_rule_always_takes_over() {
    let with = |free: &Value, asked: &Value| {
        let free = json!({"action": ["a", "b"], "args": free});
        read(&json!({"rules": [free, {"action": "b", "args": asked, "approval": {}}]}))
    };
    for (wide, narrow) in [
        (json!({}), json!({"one_of": ["prod"]})),
        (json!({"max": 1500}), json!({"min": 1, "max": 500})),
        (json!({"glob": "ord-*"}), json!({"glob": "ord-eu-*"})),
        (json!({"path": "/srv"}), json!({"path": "/srv/keys"})),
        (
            json!({"url": "https://a.example"}),
            json!({"url": "https://a.example/admin"}),
        ),
        (
            json!({"each": {"optional": true}}),
            json!({"each": {"max": 1}}),
        ),
    ] {
        let (wide, narrow) = (json!({"x": wide}), json!({"x": narrow}));
        refused(
            with(&wide, &narrow),
            Code::Malformed,
            &["never apply", "rule 1"],
        );
        assert!(with(&narrow, &wide).is_ok(), "{narrow}");
    }
    assert!(with(&json!({"x": {}}), &json!({"x": {}, "y": {}})).is_ok());

    let respelt = json!({"rules": [{"action": "Pay", "approval": {}}, {"action": "pay"}]});
    refused(read(&respelt), Code::Malformed, &["in an earlier rule"]);
}

#[test]
fn the_root_resource_can_be_listed() {
    let root = read(&json!({"resource": {"one_of": ["/"]}})).unwrap();
    assert_eq!(
        root.check(Some(&Instruction::new("/", "read").unwrap())),
        Ok(())
    );
    assert!(
        root.check(Some(&Instruction::new("/a", "read").unwrap()))
            .is_err()
    );
}
