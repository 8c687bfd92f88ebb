//! Where a statement has and has not arrived, and what a stop has stopped.

use std::time::Duration;

use csb_envelope::Code;
use csb_node::registry::Address;
use csb_node::{Node, Receiver};
use csb_server::Server;
use serde_json::{Value, json};

use crate::world::*;

fn stuck(page: &Page) -> Value {
    page.call("status", json!({}))["stuck"].take()
}

/// Waits without a call to the console, as with no page open.
fn until_nothing_is_due(world: &World, executor: &Node) {
    let (statements, receiver) = (
        world.origin.statements(),
        Receiver::executor(executor.did()),
    );
    until(|| statements.due(&receiver, 0, 1).unwrap().is_empty());
}

#[test]
fn a_revocation_follows_an_executor_that_was_down() {
    let world = World::new();
    let (a, b) = (world.serve("a"), world.serve("b"));
    let (chain, page) = (
        world.grant(&world.ruolan, "docs"),
        world.console([a.named(), b.named()]),
    );
    b.forge(502, "Bad gateway");
    let id = page.revoke(&chain);
    page.arrivals(&id, "/problem/kind", json!(["unreachable", null]));
    assert_eq!((stuck(&page), page.revoke(&chain)), (json!(1), id.clone()));

    b.recover();
    page.arrivals(&id, "/has_arrived", json!([true, true]));
    assert_eq!(
        instruct(&world.ruolan, &chain, &b.node, "edit").code(),
        Some(Code::Revoked)
    );
    assert_eq!(stuck(&page), 0);
}

#[test]
fn there_is_a_warning_only_where_the_grant_would_still_be_admitted() {
    let world = World::new();
    let (a, down) = (world.serve("a"), world.serve("b"));
    down.forge(502, "");
    let page = world.console([a.named(), down.named()]);
    let elsewhere = world
        .origin
        .grant(terms(&world.ruolan, "docs").with_audience(a.node.did()));
    let signed = page.arrivals(
        &page.revoke(&elsewhere.unwrap()),
        "/problem/kind",
        json!(["unreachable", null]),
    );
    assert_eq!(
        each(&signed["arrivals"], "/is_exposed"),
        json!([false, false])
    );
    assert_eq!(stuck(&page), 0);

    // The executor has never seen this one, and would admit it.
    let id = page.revoke(&world.grant(&world.ruolan, "docs"));
    page.arrivals(&id, "/is_exposed", json!([true, false]));
    assert_eq!(stuck(&page), 1);
    for days in [1, 2] {
        world.clock.advance(Duration::from_secs(86_400));
        assert_eq!(stuck(&page), 0, "{days} days on");
    }
}

#[test]
fn a_refused_statement_can_be_sent_again_at_once() {
    let world = World::new();
    let (a, chain) = (world.serve("a"), world.grant(&world.ruolan, "docs"));
    a.node.unpin(world.origin.did()).unwrap();
    let page = world.console([a.named()]);
    let id = page.revoke(&chain);
    page.arrivals(&id, "/problem/code", json!(["unknown_key"]));
    pin(&a.node, &[&world.origin]);
    page.call("retry", json!({"id": id}));
    page.arrivals(&id, "/has_arrived", json!([true]));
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
    world.console([]).revoke(&child);
    world.origin.revoke(&other).unwrap();

    let page = world.console([a.named()]);
    until_nothing_is_due(&world, &a.node);
    for chain in [&child, &other] {
        assert_eq!(
            instruct(&world.mingde, chain, &a.node, "edit").code(),
            Some(Code::Revoked)
        );
    }

    drop(page);
    a.forge(502, "Bad gateway");
    let signed = world.console([a.named()]).read("signed", json!({}));
    assert_eq!(
        each(&signed["items"], "/arrivals/0/has_arrived"),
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
fn an_executor_that_is_put_back_from_a_copy_gets_again_all_that_it_lost() {
    let world = World::new();
    let (a, [home, copy]) = (
        world.serve("a"),
        [(); 2].map(|()| tempfile::tempdir().unwrap()),
    );
    let builder = || Node::builder().with_clock(world.clock.clone());
    let before = builder().create(&home, a.node.did().as_str()).unwrap();
    pin(&before, &[&world.origin, &world.ruolan]);
    pin(&world.origin, &[&before]);
    before.backup(&copy).unwrap();
    a.script.lock().unwrap().stand_in = Some(before);

    let (page, chains) = (
        world.console([a.named()]),
        [(); 3].map(|()| world.grant(&world.ruolan, "docs")),
    );
    for chain in &chains {
        page.arrivals(&page.revoke(chain), "/has_arrived", json!([true]));
    }
    let restored = builder().open(&copy).unwrap();
    a.script.lock().unwrap().stand_in = Some(restored.clone());
    // A statement that arrives just then does not hide the loss.
    page.revoke(&world.grant(&world.mingde, "docs"));
    for chain in &chains {
        until(|| instruct(&world.ruolan, chain, &restored, "edit").code() == Some(Code::Revoked));
    }
}

#[test]
fn a_keys_announcement_goes_before_what_that_key_signs_and_an_executor_may_rotate_too() {
    let world = World::new();
    let a = world.serve("a");
    let page = world.console([a.named()]);
    world.origin.rotate_key().unwrap();
    a.node.rotate_key().unwrap();
    page.arrivals(
        &page.revoke(&world.grant(&world.ruolan, "docs")),
        "/has_arrived",
        json!([true]),
    );
}

#[test]
fn a_revocation_is_sent_after_its_home_has_revoked_its_own_key() {
    let world = World::new();
    let (a, chain) = (world.serve("a"), world.grant(&world.ruolan, "docs"));
    world.origin.revoke(&chain).unwrap();
    world
        .origin
        .revoke_key(world.origin.did(), chain.last().unwrap().kid())
        .unwrap();
    let _page = world.console([a.named()]);
    until_nothing_is_due(&world, &a.node);
    assert_eq!(
        instruct(&world.ruolan, &chain, &a.node, "edit").code(),
        Some(Code::KeyRevoked)
    );
}

#[test]
fn only_the_executors_own_signed_word_is_an_arrival() {
    let world = World::new();
    let (a, b) = (world.serve("a"), world.serve("b"));
    let impostor = world.node("home:agent:a");
    pin(&impostor, &[&world.origin]);
    let revocation = world
        .origin
        .revoke(&world.grant(&world.ruolan, "docs"))
        .unwrap();
    let id = json!(csb_envelope::Digest::of(revocation.as_str()));
    a.script.lock().unwrap().stand_in = Some(b.node.clone());
    let page = world.console([a.named()]);
    let has_problem = |said: &str| {
        page.call("retry", json!({"id": id}));
        page.until("signed", json!({"id": id}), |it| {
            let arrival = &it["items"][0]["arrivals"][0];
            assert_eq!(arrival["has_arrived"], false);
            arrival["problem"]["reason"]
                .as_str()
                .is_some_and(|it| it.contains(said))
        });
    };
    has_problem("answered in place of");
    a.script.lock().unwrap().stand_in = Some(impostor);
    has_problem("lists no key");

    a.forge(200, "<html>Welcome</html>");
    a.script.lock().unwrap().stand_in = None;
    has_problem("not as expected");
    let imported = || a.node.import_signed(revocation.as_str()).unwrap();
    a.forge(200, json!(imported()));
    has_problem("gave no signed answer");
    a.forge(
        200,
        json!(
            a.node
                .statements()
                .confirm(imported(), "an earlier nonce")
                .unwrap()
        ),
    );
    has_problem("is not the word of");
}

#[test]
fn an_executor_whose_key_is_not_known_gets_everything_and_is_not_confirmed() {
    let world = World::new();
    let (a, chains) = (
        world.serve("a"),
        [(); 2].map(|()| world.grant(&world.ruolan, "docs")),
    );
    world.origin.unpin(a.node.did()).unwrap();
    let page = world.console([a.named()]);
    for chain in &chains {
        page.arrivals(&page.revoke(chain), "/problem/kind", json!(["unconfirmed"]));
        assert_eq!(
            instruct(&world.ruolan, chain, &a.node, "edit").code(),
            Some(Code::Revoked)
        );
    }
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
    world.clock.advance(Duration::from_secs(300));

    let id = |name: &str| decision[name].as_str().unwrap();
    let (conflict, side) = (id("conflict").parse().unwrap(), id("side").parse().unwrap());
    world.origin.decide(a.node.did(), conflict, side).unwrap();
    let page = world.console([a.named()]);
    page.arrivals(&page.revoke(&chain), "/has_arrived", json!([true]));
    assert_eq!(
        each(
            &page.read("signed", json!({}))["items"],
            "/arrivals/0/has_arrived"
        ),
        json!([true, false])
    );
}

#[test]
fn a_registry_gives_the_executors_and_an_unsafe_address_gets_no_token() {
    let world = World::new();
    let (a, registry, plain) = (
        world.serve("a"),
        world.node("home:agent:registry"),
        world.node("home:agent:b"),
    );
    pin(&registry, &[&world.origin, &a.node, &plain]);
    pin(&plain, &[&world.origin, &world.ruolan]);
    pin(&world.origin, &[&plain]);
    let (runtime, address) = serve_as_registry(&registry);
    a.node.follower().advertise(&a.url).unwrap();
    plain.follower().advertise("http://b.test").unwrap();
    for follower in [&world.origin, &a.node, &plain] {
        pin(follower, &[&registry]);
        follower.follower().follow(&address).unwrap();
    }

    let (page, chain) = (world.console([]), world.grant(&world.ruolan, "docs"));
    let status = page.until("status", json!({}), |it| it["executors"][0].is_object());
    let seated = json!([a.node.did(), registry.did()]);
    assert_eq!(each(&status["executors"], "/did"), seated);
    assert_eq!(status["out_of_reach"], json!([plain.did()]));
    // A follower that the console cannot call is listed too, by its signed word.
    let id = page.revoke(&chain);
    let signed = page.arrivals(&id, "/has_arrived", json!([false, true, true]));
    assert_eq!(
        each(&signed["arrivals"], "/place"),
        json!([plain.did(), a.node.did(), registry.did()])
    );
    let _syncing = plain.follower().keep_in_sync().unwrap();
    until(|| {
        page.call("status", json!({}));
        page.call("signed", json!({"id": id}))["items"][0]["arrivals"][0]["has_arrived"] == true
    });

    let stop = page.call("stop", json!({"agent": world.ruolan.did()}));
    assert_eq!(stop["unasked"], json!([plain.did()]));

    drop((page, runtime));
    let status = world.console([]).call("status", json!({}));
    assert_eq!(each(&status["executors"], "/did"), seated);
}

#[test]
fn a_followers_old_address_does_not_name_the_server_that_is_there_now() {
    let world = World::new();
    let (a, b) = (world.serve("a"), world.serve("b"));
    let [registry, gone] = ["registry", "gone"].map(|id| world.node(&format!("home:agent:{id}")));
    pin(&registry, &[&world.origin, &gone, &b.node]);
    pin(&world.origin, &[&gone]);
    pin(&gone, &[&world.origin]);
    let (_runtime, address) = serve_as_registry(&registry);
    gone.follower().advertise(&a.url).unwrap();
    b.node.follower().advertise(&b.url).unwrap();
    for follower in [&world.origin, &gone, &b.node] {
        pin(follower, &[&registry]);
        follower.follower().follow(&address).unwrap();
    }
    let page = world.console([a.unnamed(), b.unnamed()]);
    let status = page.until("status", json!({}), |it| {
        it["executors"][1]["did"] == json!(b.node.did())
            && it["executors"][0]["claimed"] == json!(a.node.did())
    });
    assert!(status["executors"][0]["did"].is_null());
}
