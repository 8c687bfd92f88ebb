//! The form for a new grant.

use std::time::Duration;

use csb_envelope::Instruction;
use serde_json::{Value, json};

use crate::world::*;

fn with(mut draft: Value, changes: Value) -> Value {
    draft
        .as_object_mut()
        .unwrap()
        .extend(changes.as_object().unwrap().clone());
    draft
}

#[test]
fn a_grant_is_read_as_meant_and_signed_once_as_it_was_reviewed() {
    let world = World::new();
    let (a, page) = (world.serve("a"), world.console([]));
    let args = json!([{"name": "amount", "max": "５００"}, {"name": "shop", "kind": "one_of", "value": "7，north"}]);
    let limits = json!({
        "resource": "repo/docs/*",
        "budgets": [{"name": "money", "total": "2000", "per": 86_400}],
        "rules": [{"actions": "pay", "args": args, "budget": 0, "amount": 0}],
    });
    let changes = json!({"scopes": "docs refunds", "lasts": "365", "unit": 86_400, "audience": [a.node.did()], "limits": limits});
    let draft = with(draft(&world.ruolan), changes);
    let review = page.call("review", draft.clone())["review"].take();
    assert_eq!(review["terms"]["scopes"], json!(["docs", "refunds"]));
    assert_eq!(
        review["ends_at"],
        json!(world.origin.now() + Duration::from_secs(90 * 86_400))
    );
    assert!(world.origin.delegations().unwrap().is_empty());

    let name = page.call("grant", draft.clone())["name"].take();
    assert_eq!(page.call("grant", draft)["name"], name);
    let [signed] = page
        .all("grants", json!({"named": name}))
        .try_into()
        .unwrap();
    assert_eq!(
        (&signed["terms"], &signed["ends_at"]),
        (&review["terms"], &review["ends_at"])
    );

    let chain: csb_sig::Chain = signed["token"].as_str().unwrap().parse().unwrap();
    let allows = |amount: i32, shop: Value| {
        let asked = Instruction::new("repo/docs/a", "pay")
            .unwrap()
            .with_arg("amount", amount)
            .with_arg("shop", shop);
        chain.allow(Some(&asked), a.node.did()).is_ok()
    };
    assert!(allows(500, json!(7)) && allows(0, json!("7")) && allows(1, json!("north")));
    assert!(!allows(-90_000, json!(7)) && !allows(501, json!(7)) && !allows(1, json!("south")));
}

#[test]
fn each_mistake_names_its_field_and_has_words_in_both_languages() {
    let world = World::new();
    let (page, at) = (world.console([]), json!(["did:csb:home:agent:a"]));
    let rules = |rules: Value| json!({"limits": {"rules": rules}});
    let arg = |arg: Value| rules(json!([{"actions": "pay", "args": [arg]}]));
    let approval = |who: &csb_node::Node, need| {
        rules(json!([{"actions": "pay", "approvers": [who.did()], "need": need}]))
    };
    let budget =
        |total| json!({"audience": at, "limits": {"budgets": [{"name": "money", "total": total}]}});
    let words = ["english", "chinese"].map(|name| {
        std::fs::read_to_string(format!(
            "{}/assets/console/{name}.js",
            env!("CARGO_MANIFEST_DIR")
        ))
        .unwrap()
    });
    for (changes, field, problem) in [
        (json!({"holder": null}), "holder", "required"),
        (json!({"scopes": "docs*"}), "scopes", "scopes"),
        (json!({"level": "override"}), "level", "override"),
        (json!({"lasts": "a week"}), "lasts", "count"),
        (json!({"lasts": "9999999999"}), "lasts", "too_long"),
        (json!({"max_uses": "3"}), "audience", "one_executor"),
        (
            json!({"max_uses": "3", "audience": at, "can_delegate": true}),
            "can_delegate",
            "not_with_uses",
        ),
        (
            json!({"limits": {"resource": "repo/*/docs"}}),
            "resource",
            "resource",
        ),
        (budget("2,000"), "budgets.0.total", "number"),
        (budget("-5"), "budgets.0.total", "positive"),
        (budget("5"), "budgets.0.name", "unspent"),
        (
            json!({"audience": ["did:csb:home:agent:a"], "limits": {
                "budgets": [{"name": "money", "total": "2000"}],
                "rules": [{"actions": "pay", "args": [{"name": "amount", "max": "500"}], "budget": 0}],
            }}),
            "rules.0.amount",
            "required",
        ),
        (
            rules(json!([{"actions": " "}])),
            "rules.0.actions",
            "required",
        ),
        (
            rules(json!([{"actions": "pay*"}])),
            "rules.0.actions",
            "actions",
        ),
        (
            rules(
                json!([{"actions": "pay"}, {"actions": "pay", "approvers": [world.origin.did()], "need": "1"}]),
            ),
            "rules.1.actions",
            "shadowed",
        ),
        (
            arg(json!({"name": "amount", "max": "-1"})),
            "rules.0.args.0.max",
            "range",
        ),
        (
            arg(json!({"name": "file", "kind": "folder", "value": "docs"})),
            "rules.0.args.0.value",
            "check",
        ),
        (
            approval(&world.ruolan, "1"),
            "rules.0.approvers",
            "approvers",
        ),
        (approval(&world.origin, "2"), "rules.0.need", "need"),
    ] {
        for route in ["review", "grant"] {
            let fault =
                page.call(route, with(draft(&world.ruolan), changes.clone()))["fault"].take();
            assert_eq!(
                (&fault["field"], &fault["problem"]),
                (&json!(field), &json!(problem)),
                "{fault}"
            );
        }
        let has_words = |text: &String| {
            text.split_once("faults: {")
                .unwrap()
                .1
                .contains(&format!(" {problem}:"))
        };
        assert!(words.iter().all(has_words), "{problem}");
    }
    assert!(world.origin.delegations().unwrap().is_empty());
}

#[test]
fn every_refusal_has_words_in_both_languages() {
    for name in ["english", "chinese"] {
        let text = std::fs::read_to_string(format!(
            "{}/assets/console/{name}.js",
            env!("CARGO_MANIFEST_DIR")
        ))
        .unwrap();
        let refusals = text
            .split_once("refusals: {")
            .unwrap()
            .1
            .split_once("},")
            .unwrap()
            .0;
        for code in csb_envelope::Code::ALL {
            assert!(refusals.contains(&format!(" {code}:")), "{code} in {name}");
        }
    }
}
