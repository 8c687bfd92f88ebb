//! Granting, deciding and confirming, and the tree and timelines that follow.

use std::time::Duration;

use csb_envelope::Code;
use csb_node::Status;
use csb_sig::{Chain, Token};
use csb_trust::TrustedDomain;
use serde_json::{Value, json};

use crate::world::*;

#[test]
fn a_grant_is_signed_as_it_was_reviewed() {
    let world = World::new();
    world
        .origin
        .add_alias("若兰 🌸", world.ruolan.did())
        .unwrap();
    let page = world.console([]);
    let draft = json!({
        "holder": "若兰 🌸", "scope": ["docs"], "level": "request", "seconds": 600, "max_uses": 1, "private": true,
        "audience": ["did:csb:home:agent:a"], "resource": "repo/docs/", "constraints": r#"{"args.amount":{"max":500}}"#,
    });
    let reviewed = page.call("review", draft.clone());
    assert_eq!(reviewed["holder"], json!(world.ruolan.did()));
    assert_eq!(
        reviewed["constraints"],
        r#"{"args.amount":{"max":500},"resource":{"prefix":"repo/docs"}}"#
    );
    assert!(world.origin.delegations().unwrap().is_empty());

    let signed = page.call("grant", draft);
    let shown = &page.view()["grants"][0];
    assert_eq!(
        (&shown["terms"], &shown["token"]),
        (&reviewed, &signed["token"])
    );
}

#[test]
fn bad_terms_are_refused_with_the_cause() {
    let world = World::new();
    let page = world.console([]);
    for (name, value, cause) in [
        ("holder", json!("nobody"), "neither a DID nor an alias"),
        ("scope", json!([]), "scope"),
        ("scope", json!(["文档；docs*"]), "\"docs*\" has a"),
        ("level", json!("override"), "only a global grant"),
        ("seconds", json!(0), ""),
        ("max_uses", json!(1), "executor"),
        ("constraints", json!("{oops"), "the conditions"),
        (
            "constraints",
            json!(r#"{"resource":{"prefix":"a"}}"#),
            "limited both",
        ),
        ("resource", json!("a/../b"), "resource"),
        ("can_delagate", json!(false), "unknown field"),
    ] {
        let mut draft = json!({"holder": world.ruolan.did(), "scope": ["docs"], "level": "execute", "seconds": 60, "resource": "b"});
        draft[name] = value;
        for route in ["review", "grant"] {
            let reason = page.refused(route, draft.clone());
            assert!(reason.contains(cause), "{name}: {reason}");
        }
    }
    assert!(world.origin.delegations().unwrap().is_empty());
}

#[test]
fn a_decision_goes_to_one_executor_and_counts_only_there() {
    let world = World::new();
    let (a, b) = (world.serve("a"), world.serve("b"));
    let (at_a, mut elsewhere) = (world.clash(&a.node), world.clash(&b.node));
    let page = world.console([a.named(), b.named()]);
    assert_eq!(
        each(&page.view()["conflicts"], "/executor"),
        json!([a.node.did(), b.node.did()])
    );

    let statement = page.call("decide", at_a);
    assert_eq!(
        statement["deliveries"],
        json!([{"executor": 0, "arrived": true, "problem": null, "warnings": []}])
    );
    assert!(a.node.conflicts().unwrap().is_empty());

    // Even when `a` passes off the conflict at `b` as its own.
    elsewhere["executor"] = json!(a.node.did());
    let statement = page.call("decide", elsewhere.clone());
    assert_eq!(
        b.node
            .import_signed(statement["token"].as_str().unwrap())
            .unwrap_err()
            .code(),
        Code::WrongAudience
    );
    elsewhere["executor"] = json!("did:csb:home:agent:c");
    assert!(
        page.refused("decide", elsewhere)
            .contains("not one of this console's executors")
    );
}

#[test]
fn the_homes_own_conflict_is_decided_with_no_executor() {
    let world = World::new();
    pin(&world.origin, &[&world.mingde]);
    let (decision, page) = (world.clash(&world.origin), world.console([]));
    assert_eq!(
        page.view()["conflicts"][0]["conflict"]["id"],
        decision["conflict"]
    );
    assert_eq!(page.call("decide", decision)["deliveries"], json!([]));
    assert_eq!(page.view()["conflicts"], json!([]));
}

#[test]
fn a_mapping_is_declined_or_confirmed() {
    let world = World::new();
    let (a, away, scout) = (
        world.serve("a"),
        world.node("away:origin:owner"),
        world.node("away:agent:scout"),
    );
    pin(&a.node, &[&away, &scout]);
    let trust = TrustedDomain::new(away.did().domain(), away.now() + Duration::from_secs(3600));
    a.node
        .import(&json!(world.origin.declare(trust).unwrap()).to_string())
        .unwrap();
    let rule = json!({"source_scope": "research", "target_scope": "docs", "translation": "exact", "effect": "allow"});
    let table = json!({"id": "t", "source_domain": "did:csb:away", "target_domain": "did:csb:home", "rules": [rule]});
    a.node
        .import(&json!({"scope_mapping": table}).to_string())
        .unwrap();
    let chain = away
        .grant(terms(&scout, "research").with_audience(a.node.did().domain()))
        .unwrap();

    let page = world.console([a.named()]);
    for (target, outcome) in [
        (Value::Null, Status::Refused),
        (json!("docs"), Status::Admitted),
    ] {
        world.clock.advance(Duration::from_secs(1));
        let id = instruct(&scout, &chain, &a.node, "read")
            .instruction_id()
            .unwrap();
        let view =
            page.view_when(|view| view["mappings"][0]["mapping"]["targets"] == json!(["docs"]));
        assert_eq!(
            each(&view["grants"], "/revocable"),
            json!([false]),
            "another Origin's grant"
        );
        let signed = page.call("map", json!({"executor": a.node.did(), "source_domain": "did:csb:away", "scope": "research", "target": target}));
        assert_eq!(signed["claims"]["aud"], a.node.did().as_str());
        assert_eq!(a.node.recheck(id).status(), outcome);
    }
}

#[test]
fn sub_delegations_join_the_tree_and_can_be_revoked_alone() {
    let world = World::new();
    let a = world.serve("a");
    let root = world.grant(&world.ruolan, "docs");
    let child = world
        .ruolan
        .delegate(&root, terms(&world.mingde, "docs").can_delegate())
        .unwrap();
    let grandchild = world
        .mingde
        .delegate(&child, terms(&world.ruolan, "docs"))
        .unwrap();
    submit(&world.ruolan, &grandchild, &a.node, "edit");

    let page = world.console([a.named()]);
    let grants = &page.view()["grants"];
    let digests: Vec<_> = grandchild
        .grants()
        .iter()
        .map(|grant| grant.digest())
        .collect();
    assert_eq!(
        each(grants, "/parent"),
        json!([null, digests[0], digests[1]])
    );
    assert_eq!(
        each(grants, "/verified"),
        json!([true, true, false]),
        "the home has not pinned mingde"
    );

    page.call("revoke", reference(&child));
    assert_eq!(
        each(&page.view()["grants"], "/status"),
        json!(["active", "revoked", "revoked"])
    );
    assert_eq!(
        instruct(&world.ruolan, &grandchild, &a.node, "edit").code(),
        Some(Code::Revoked)
    );
    assert!(
        instruct(&world.ruolan, &root, &a.node, "edit")
            .admitted()
            .is_some()
    );
    world.clock.advance(Duration::from_secs(86_400));
    assert_eq!(page.view()["grants"][0]["status"], "expired");
}

#[test]
fn a_timeline_joins_the_latest_of_each_ledger() {
    let world = World::new();
    let (a, unused, down) = (world.serve("a"), world.serve("b"), world.serve("c"));
    let chain: Chain = world.grant(&world.ruolan, "docs");
    let page = world.console([a.named(), unused.named(), down.named()]);
    down.forge(502, "");
    let timeline = |language: &str| {
        let mut asked = reference(&chain);
        asked["language"] = language.into();
        page.call("timeline", asked)
    };
    submit(&world.ruolan, &chain, &a.node, "edit");
    let told = timeline("zh");
    assert_eq!(
        each(&told["steps"], "/kind"),
        json!(["granted", "granted", "admitted"])
    );
    assert_eq!(
        each(&told["steps"], "/source"),
        json!([world.origin.did(), a.node.did(), a.node.did()])
    );
    assert!(
        told["steps"][2]["sentence"]
            .as_str()
            .unwrap()
            .contains("已获准")
    );
    assert_eq!(
        (each(&told["missing"], "/executor"), &told["is_cut"]),
        (json!([down.node.did()]), &json!(false))
    );

    for round in 0..110 {
        submit(&world.ruolan, &chain, &a.node, &format!("edit-{round}"));
    }
    let told = timeline("en");
    assert_eq!(
        (told["steps"].as_array().unwrap().len(), &told["is_cut"]),
        (101, &json!(true))
    );
    assert!(
        told["steps"][100]["sentence"]
            .as_str()
            .unwrap()
            .contains("edit-109")
    );
    let token: Token = a.script.lock().unwrap().tokens[0].parse().unwrap();
    assert_eq!(token.claims()["aud"], json!(a.node.did()));
}
