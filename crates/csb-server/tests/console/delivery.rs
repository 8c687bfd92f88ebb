//! Where a statement has and has not arrived.

use std::time::Duration;

use csb_envelope::Code;
use serde_json::{Value, json};

use crate::world::*;

fn arrivals(view: &Value) -> Value {
    each(&view["statements"][0]["deliveries"], "/arrived")
}

#[test]
fn a_revocation_follows_an_executor_that_was_down() {
    let world = World::new();
    let (a, b) = (world.serve("a"), world.serve("b"));
    let chain = world.grant(&world.ruolan, "docs");
    submit(&world.ruolan, &chain, &b.node, "edit");
    let page = world.console([a.unnamed(), b.named()]);
    page.view();

    b.forge(
        503,
        json!({"error": {"code": "unavailable", "reason": "no store", "next_step": "Wait."}}),
    );
    let statement = page.call("revoke", reference(&chain));
    assert_eq!(
        each(&statement["deliveries"], "/problem/kind"),
        json!([null, "unreachable"])
    );
    assert_eq!(
        instruct(&world.ruolan, &chain, &a.node, "edit").code(),
        Some(Code::Revoked)
    );
    let grant = &page.view()["grants"][0];
    assert_eq!(
        (&grant["status"], &grant["reports"][0]["status"]),
        (&json!("revoked"), &json!("active"))
    );

    b.recover();
    page.view_when(|view| arrivals(view) == json!([true, true]));
    assert_eq!(
        instruct(&world.ruolan, &chain, &b.node, "edit").code(),
        Some(Code::Revoked)
    );
}

#[test]
fn a_refused_statement_waits_for_the_person() {
    let world = World::new();
    let a = world.serve("a");
    let chain = world.grant(&world.ruolan, "docs");
    a.node.unpin(world.origin.did()).unwrap();
    let page = world.console([a.named()]);
    let statement = page.call("revoke", reference(&chain));
    let problem = &statement["deliveries"][0]["problem"];
    assert_eq!(
        (&problem["kind"], &problem["code"]),
        (&json!("refused"), &json!("unknown_key"))
    );

    pin(&a.node, &[&world.origin]);
    assert_eq!(arrivals(&page.view()), json!([false]));
    let again = page.call("retry", json!({"id": statement["id"]}));
    assert_eq!(
        (&again["token"], &again["deliveries"][0]["arrived"]),
        (&statement["token"], &json!(true))
    );
}

#[test]
fn revocations_outlive_a_launch_while_they_matter() {
    let world = World::new();
    let a = world.serve("a");
    let (root, other) = (
        world.grant(&world.ruolan, "docs"),
        world.grant(&world.mingde, "docs"),
    );
    let child = world
        .ruolan
        .delegate(&root, terms(&world.mingde, "docs"))
        .unwrap();
    // One that the home has never seen, by a console with no executor, and one as `csb revoke` does.
    assert_eq!(
        world.console([]).call("revoke", reference(&child))["deliveries"],
        json!([])
    );
    world.origin.revoke(&other).unwrap();

    let page = world.console([a.named()]);
    page.view_when(|view| {
        each(&view["statements"], "/deliveries/0/arrived") == json!([true, true])
    });
    for chain in [&child, &other] {
        assert_eq!(
            instruct(&world.mingde, chain, &a.node, "edit").code(),
            Some(Code::Revoked)
        );
    }
    world.clock.advance(Duration::from_secs(86_401));
    assert_eq!(world.console([a.named()]).view()["statements"], json!([]));
}

#[test]
fn only_an_import_of_the_same_kind_is_an_arrival() {
    let world = World::new();
    let a = world.serve("a");
    let (chain, page) = (
        world.grant(&world.ruolan, "docs"),
        world.console([a.named()]),
    );
    for body in [
        "<html>Welcome</html>",
        "{}",
        r#"{"kind":"ballot","warnings":[]}"#,
    ] {
        a.forge(200, body);
        assert_eq!(
            page.call("revoke", reference(&chain))["deliveries"][0]["problem"]["kind"],
            "unreadable"
        );
    }
    assert_eq!(page.view()["statements"].as_array().unwrap().len(), 1);
}

#[test]
fn neither_another_executors_answer_nor_one_about_another_statement_is_an_arrival() {
    let world = World::new();
    let (a, b) = (world.serve("a"), world.serve("b"));
    let chain = world.grant(&world.ruolan, "docs");
    let page = world.console([a.unnamed().with_did(b.node.did().clone())]);
    let problem = || page.call("revoke", reference(&chain))["deliveries"][0]["problem"].take();
    assert!(
        problem()["reason"]
            .as_str()
            .unwrap()
            .contains("answered in place of")
    );

    let earlier = world
        .origin
        .revoke(&world.grant(&world.mingde, "docs"))
        .unwrap();
    a.forge(200, json!(b.node.import_signed(earlier.as_str()).unwrap()));
    assert!(
        problem()["reason"]
            .as_str()
            .unwrap()
            .contains("something else")
    );
}
