//! A registry's routes, and a guard that follows one.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use axum::body::Body;
use axum::http::Request as HttpRequest;
use csb_envelope::Digest;
use csb_node::Node;
use csb_node::registry::Address;
use csb_server::Guard;
use csb_sig::registry::{Head, Request};
use csb_sig::{Identity, SecretKey, Token};
use serde_json::{Value, json};
use tempfile::TempDir;
use tower::ServiceExt;

use crate::agent::Agent;
use crate::world::{World, at_once, docs, terms, until};

fn registry() -> World {
    World::with(|server, _, _| server.with_registry().unwrap())
}

/// Reads from the empty log's head as `follower`, and waits for up to 25 s.
fn read(world: &World, follower: &Identity) -> (u16, Value) {
    let times = (Duration::from_secs(25), Duration::from_secs(300));
    let (did, now) = (world.executor.did(), world.executor.now());
    let (_, token) =
        Request::sign(follower, did, (Head::default(), vec![]), times, None, now).unwrap();
    world.post(
        "/v1/registry/read",
        None,
        json!({"request": token.as_str()}),
    )
}

fn pinned(world: &World, name: &str) -> Identity {
    let identity = Identity::new(
        format!("did:csb:{name}").parse().unwrap(),
        SecretKey::generate().unwrap(),
    );
    world.executor.pin(&identity.document()).unwrap();
    identity
}

#[test]
fn a_held_call_is_answered_with_a_grant_that_is_left_for_its_caller() {
    let world = registry();
    let follower = pinned(&world, "home:agent:f");
    let terms = csb_sig::Terms::new(
        follower.did(),
        csb_envelope::Scopes::new(["docs"]).unwrap(),
        csb_envelope::Level::Execute,
    );
    let chain = world.origin.grant(terms).unwrap();
    let page = thread::scope(|scope| {
        let held = scope.spawn(|| read(&world, &follower).1);
        until(|| !world.executor.follower().others().unwrap().is_empty());
        let body = json!({"chains": [chain.to_string()]});
        assert_eq!(world.post("/v1/registry/deliver", None, body).0, 200);
        held.join().unwrap()
    });
    assert!(
        page["grants"]
            .to_string()
            .contains(chain.grants()[0].as_str()),
        "{page}"
    );
}

#[test]
fn a_held_call_is_answered_with_the_next_statement_and_the_hash_that_the_protocol_gives() {
    let world = registry();
    let follower = pinned(&world, "home:agent:f");
    let (page, revocation) = thread::scope(|scope| {
        let held = scope.spawn(|| read(&world, &follower).1);
        until(|| !world.executor.follower().others().unwrap().is_empty());
        let revocation = world.origin.revoke(&world.chain).unwrap();
        let body = json!({"statements": [revocation.as_str(), "junk"]});
        let refusals = &world.post("/v1/registry/publish", None, body).1["refusals"];
        assert_eq!(
            (&refusals[0], &refusals[1]["code"]),
            (&Value::Null, &json!("malformed"))
        );
        (held.join().unwrap(), revocation)
    });

    let at = 1_800_000_000_000_u64;
    assert_eq!(
        page["entries"],
        json!([{"at": at, "statement": revocation.as_str()}])
    );
    let head = Digest::of(
        [
            &[0; 32][..],
            &at.to_be_bytes(),
            revocation.as_str().as_bytes(),
        ]
        .concat(),
    );
    let word: Token = page["word"].as_str().unwrap().parse().unwrap();
    let claims = ["size", "head", "page_head"].map(|name| word.claims()[name].clone());
    assert_eq!(claims, [json!(1), json!(head), json!(head)]);
}

#[test]
fn another_domain_reads_nothing_and_a_plain_server_is_no_registry() {
    let world = registry();
    let (status, answer) = read(&world, &pinned(&world, "away:origin:o"));
    assert_eq!(
        (status, &answer["error"]["code"]),
        (403, &json!("trust_insufficient"))
    );
    assert_eq!(
        world.post("/v1/registry/name", None, "").1["registry"],
        world.executor.did().as_str()
    );
    assert_eq!(World::alone().post("/v1/registry/name", None, "").0, 404);
}

#[test]
fn one_principal_cannot_fill_the_server_and_a_stop_answers_those_who_wait() {
    let world = registry();
    let (follower, (done, answers)) = (pinned(&world, "home:agent:f"), mpsc::channel());
    thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| done.send(read(&world, &follower).0));
        }
        assert_eq!(Vec::from_iter(answers.iter().take(4)), [200; 4]);
        assert!(answers.try_recv().is_err());
        world.stop.cancel();
        assert_eq!(Vec::from_iter(answers.iter().take(16)), [200; 16]);
    });
}

#[test]
fn a_guard_in_a_hosts_own_router_follows_by_itself() {
    let (world, agent, home) = (
        registry(),
        Agent::at("http://inside/"),
        TempDir::new().unwrap(),
    );
    let builder = || Node::builder().with_clock(world.clock.clone());
    let executor = builder()
        .create(home.path(), "did:csb:home:agent:guarded")
        .unwrap();
    world.executor.pin(&executor.document().unwrap()).unwrap();
    for known in [&world.executor, &world.origin, &world.sender] {
        executor.pin(&known.document().unwrap()).unwrap();
    }
    executor
        .follower()
        .follow(&Address::new(&world.url).unwrap())
        .unwrap();
    world.revoke();

    let guard =
        Guard::new(builder().open(home.path()).unwrap()).require_scope("docs".parse().unwrap());
    let (app, live) = (
        agent.router().layer(guard),
        world.origin.grant(terms(&world.sender)).unwrap(),
    );
    for chain in [&world.chain, &live] {
        let order = csb_sig::Order::new(executor.did(), docs(), csb_envelope::Level::Execute);
        let message = world
            .sender
            .instruct(chain, order.with_text("working"))
            .unwrap();
        let call =
            HttpRequest::post("/").body(Body::from(at_once(json!(message.envelope())).to_string()));
        world
            .runtime
            .block_on(app.clone().oneshot(call.unwrap()))
            .unwrap();
    }
    assert_eq!(agent.states(), ["WORKING"]);

    // Another process adds to the registry's log.
    let suspension = world.origin.suspend(world.sender.did()).unwrap();
    builder()
        .open(world.home.path())
        .unwrap()
        .import(suspension.as_str())
        .unwrap();
    until(|| agent.states() == ["CANCELED"]);
}

#[test]
fn with_no_word_from_its_registry_a_server_still_takes_reports_and_cancels() {
    let world = World::proxy();
    let registry = world.meet("home:agent:registry");
    registry.pin(&world.executor.document().unwrap()).unwrap();
    let follower = Node::builder().with_clock(world.clock.clone());
    let follower = follower.with_transport(registry.registry().unwrap());
    let follower = follower.open(world.home.path()).unwrap();
    let task = world.begin(world.order("working"));
    let task = task["result"]["task"]["id"].as_str().unwrap();
    let message = world
        .sender
        .instruct(&world.chain, world.order("direct"))
        .unwrap();
    let id = world.executor.admit(message).instruction_id().unwrap();
    world.executor.start(id).unwrap();

    // The server has no way to this registry, so it never hears from it.
    follower
        .follower()
        .follow(&Address::new(&world.url).unwrap())
        .unwrap();
    world.clock.advance(Duration::from_secs(300));
    let read = world.about("GetTask", task, &world.sender);
    assert!(read["error"].to_string().contains("no word"), "{read}");
    world.about("CancelTask", task, &world.sender);
    assert_eq!(world.agent.states(), ["CANCELED"]);

    let (path, done) = (
        format!("/v1/instruction/{id}/finish"),
        json!({"outcome": "completed"}),
    );
    assert_eq!(world.post(&path, Some(&world.executor), done).0, 200);
}
