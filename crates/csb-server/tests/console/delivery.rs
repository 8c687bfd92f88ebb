//! Where a statement has and has not arrived.

use std::time::{Duration, Instant};

use csb_envelope::Code;
use csb_node::Receiver;
use csb_node::registry::Address;
use csb_server::Server;
use serde_json::{Value, json};

use crate::world::*;

/// Waits for the console's own threads to make `condition` true.
#[track_caller]
fn until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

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
fn a_refused_statement_can_be_sent_again_at_once() {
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

    let again = page.call("retry", json!({"id": statement["id"]}));
    assert_eq!(
        (&again["token"], &again["deliveries"][0]["arrived"]),
        (&statement["token"], &json!(true))
    );
}

#[test]
fn what_was_signed_before_a_launch_is_sent_with_no_page_open_and_stays_arrived() {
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
    let receiver = Receiver::executor(a.node.did());
    until(|| {
        world
            .origin
            .statements()
            .due(&receiver, 0, 1)
            .unwrap()
            .is_empty()
    });
    for chain in [&child, &other] {
        assert_eq!(
            instruct(&world.mingde, chain, &a.node, "edit").code(),
            Some(Code::Revoked)
        );
    }

    drop(page);
    a.forge(502, "Bad gateway");
    let view = world.console([a.named()]).view();
    assert_eq!(
        each(&view["statements"], "/deliveries/0/arrived"),
        json!([true, true])
    );
}

/// Notes the last due statement as applied without sending it, and gives its position.
fn note_last_as_applied(statements: csb_node::Statements<'_>, receiver: &Receiver) -> u64 {
    let last = statements.due(receiver, 0, 9).unwrap().pop().unwrap();
    statements
        .note(receiver, last.position(), Ok(Vec::new()))
        .unwrap();
    last.position()
}

#[test]
fn a_launch_offers_again_what_a_restored_executor_may_have_lost() {
    let world = World::new();
    let (a, chain) = (world.serve("a"), world.grant(&world.ruolan, "docs"));
    let (statements, receiver) = (world.origin.statements(), Receiver::executor(a.node.did()));
    world.origin.revoke(&chain).unwrap();
    note_last_as_applied(statements, &receiver);

    let _page = world.console([a.named()]);
    until(|| instruct(&world.ruolan, &chain, &a.node, "edit").code() == Some(Code::Revoked));
}

#[test]
fn what_a_rebuilt_executor_refuses_is_due_again() {
    let world = World::new();
    let a = world.serve("a");
    let (statements, receiver) = (world.origin.statements(), Receiver::executor(a.node.did()));
    world
        .origin
        .revoke(&world.grant(&world.ruolan, "docs"))
        .unwrap();
    let position = note_last_as_applied(statements, &receiver);
    a.node.unpin(world.origin.did()).unwrap();

    let _page = world.console([a.named()]);
    until(|| statements.due(&receiver, position - 1, 1).unwrap().len() == 1);
}

#[test]
fn a_keys_announcement_goes_before_what_that_key_signs() {
    let world = World::new();
    let a = world.serve("a");
    let page = world.console([a.named()]);
    world.origin.rotate_key().unwrap();
    let statement = page.call("revoke", reference(&world.grant(&world.ruolan, "docs")));
    assert_eq!(each(&statement["deliveries"], "/arrived"), json!([true]));
}

fn serve_as_registry(registry: &csb_node::Node) -> (tokio::runtime::Runtime, Address) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime
        .block_on(tokio::net::TcpListener::bind(any_port()))
        .unwrap();
    let address = Address::new(&format!("http://{}", listener.local_addr().unwrap())).unwrap();
    let server = Server::new(registry.clone(), Default::default())
        .unwrap()
        .with_registry()
        .unwrap();
    runtime.spawn(server.serve(listener, std::future::pending()));
    (runtime, address)
}

#[test]
fn a_decision_that_an_executor_cannot_take_holds_up_no_revocation() {
    let world = World::new();
    let (a, registry) = (world.serve("a"), world.node("home:agent:registry"));
    let (decision, chain) = (world.clash(&a.node), world.grant(&world.ruolan, "docs"));
    pin(&registry, &[&a.node]);
    pin(&a.node, &[&registry]);
    let (runtime, address) = serve_as_registry(&registry);
    a.node.follower().follow(&address).unwrap();
    drop(runtime);
    world.clock.advance(std::time::Duration::from_secs(300));

    let id = |name: &str| decision[name].as_str().unwrap();
    let (conflict, side) = (id("conflict").parse().unwrap(), id("side").parse().unwrap());
    world.origin.decide(a.node.did(), conflict, side).unwrap();
    let page = world.console([a.named()]);
    let statement = page.call("revoke", reference(&chain));
    assert_eq!(each(&statement["deliveries"], "/arrived"), json!([true]));
    assert_eq!(
        each(&page.view()["statements"], "/deliveries/0/arrived"),
        json!([true, false])
    );
}

#[test]
fn the_homes_registry_is_one_more_receiver() {
    let world = World::new();
    let (registry, executor) = (
        world.node("home:agent:registry"),
        world.node("home:agent:b"),
    );
    pin(&registry, &[&world.origin, &executor]);
    let (_runtime, address) = serve_as_registry(&registry);
    pin(&executor, &[&world.origin, &world.ruolan]);
    for follower in [&world.origin, &executor] {
        pin(follower, &[&registry]);
        follower.follower().follow(&address).unwrap();
    }

    let (_syncing, chain) = (
        executor.follower().keep_in_sync().unwrap(),
        world.grant(&world.ruolan, "docs"),
    );
    let statement = world.console([]).call("revoke", reference(&chain));
    assert_eq!(
        statement["deliveries"],
        json!([{"executor": null, "arrived": true, "problem": null, "warnings": []}])
    );
    until(|| instruct(&world.ruolan, &chain, &executor, "edit").code() == Some(Code::Revoked));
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
