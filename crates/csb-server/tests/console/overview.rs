//! `GET /v1/origin` and its trail, at the executor.

use std::time::Duration;

use csb_envelope::{Instruction, Level, Scopes};
use csb_node::Node;
use csb_sig::Order;
use serde_json::{Value, json};

use crate::world::*;

fn get(served: &Served, reader: &Node, path: &str) -> (u16, Value) {
    let token = reader
        .bearer_token(served.node.did(), Duration::from_secs(60))
        .unwrap();
    let request = agent().get(format!("{}{path}", served.url));
    answer(
        request
            .header("authorization", format!("Bearer {}", token.as_str()))
            .call()
            .unwrap(),
    )
}

/// One list's items in each page of the overview.
fn pages(served: &Served, world: &World, limit: usize, list: &str) -> Vec<Vec<Value>> {
    let (mut pages, mut query) = (Vec::new(), Some(String::new()));
    while let Some(asked) = query {
        let (_, page) = get(
            served,
            &world.origin,
            &format!("/v1/origin?limit={limit}{asked}"),
        );
        pages.push(page[list].as_array().unwrap().clone());
        query = page["next"].as_str().map(|next| format!("&cursor={next}"));
    }
    pages
}

#[test]
fn it_is_for_the_executors_own_origins() {
    let world = World::new();
    let (a, foreign) = (world.serve("a"), world.node("away:origin:owner"));
    pin(&a.node, &[&foreign]);
    assert_eq!(
        agent()
            .get(format!("{}/v1/origin", a.url))
            .call()
            .unwrap()
            .status(),
        401
    );
    for reader in [&world.ruolan, &foreign, &a.node] {
        assert_eq!(get(&a, reader, "/v1/origin").0, 403);
    }
    let decision = world.clash(&a.node);
    let conflict = &get(&a, &world.origin, "/v1/origin").1["conflicts"][0];
    assert_eq!(conflict["newcomer"]["id"], decision["side"]);
    assert_eq!(
        conflict["incumbents"][0]["instruction"]["action"],
        "continue"
    );
    assert_eq!(
        each(&conflict["steps"], "/rule"),
        json!(["severity", "origin_escalation"])
    );
    assert_eq!(
        get(&a, &world.origin, "/v1/origin/trail?delegation_id=x").0,
        400
    );
}

#[test]
fn one_origins_private_affairs_are_absent_for_another() {
    let world = World::new();
    let (a, other) = (world.serve("a"), world.node("home:origin:other"));
    pin(&a.node, &[&other]);
    let private = world
        .origin
        .grant(terms(&world.ruolan, "release").private())
        .unwrap();
    let public = world.grant(&world.mingde, "incidents");
    submit(&world.ruolan, &private, &a.node, "continue");
    submit(&world.mingde, &public, &a.node, "stop");

    let trail = format!(
        "/v1/origin/trail?issuer={}&delegation_id={}",
        world.origin.did(),
        private.last().unwrap().id()
    );
    let count =
        |reader, path, member: &str| get(&a, reader, path).1[member].as_array().unwrap().len();
    let seen_by = |reader| {
        [
            count(reader, "/v1/origin", "conflicts"),
            count(reader, "/v1/origin", "grants"),
            count(reader, &trail, "items"),
        ]
    };
    assert_eq!(seen_by(&world.origin), [1, 2, 3]);
    // Even the public grant is absent, since its constraints may quote arguments.
    assert_eq!(seen_by(&other), [0, 0, 0]);
}

#[test]
fn a_sealed_conflict_takes_no_place_in_a_page_or_its_cursor() {
    let world = World::new();
    let (a, other) = (world.serve("a"), world.node("home:origin:other"));
    pin(&a.node, &[&other]);
    for (resource, origin) in [("one", &other), ("two", &world.origin), ("three", &other)] {
        world.clock.advance(Duration::from_secs(1));
        for (sender, action) in [(&world.ruolan, "continue"), (&world.mingde, "stop")] {
            let chain = origin.grant(terms(sender, action).private()).unwrap();
            let order = Order::new(a.node.did(), Scopes::new([action]).unwrap(), Level::Execute)
                .with_instruction(Instruction::new(resource, action).unwrap());
            _ = a.node.admit(sender.instruct(&chain, order).unwrap());
        }
    }
    assert_eq!(a.node.conflicts().unwrap().len(), 3);

    let view = a.node.view(world.origin.did());
    let (page, next) = view.conflicts_after(None, 1).unwrap();
    assert_eq!((page.len(), next), (1, None));
}

#[test]
fn conflicts_come_in_pages() {
    let world = World::new();
    let a = world.serve("a");
    for resource in ["one", "two", "three"] {
        for (sender, action) in [(&world.ruolan, "continue"), (&world.mingde, "stop")] {
            let scope = format!("{resource}-{action}");
            let order = Order::new(a.node.did(), Scopes::new([&scope]).unwrap(), Level::Execute)
                .with_instruction(Instruction::new(resource, action).unwrap());
            _ = a.node.admit(
                sender
                    .instruct(&world.grant(sender, &scope), order)
                    .unwrap(),
            );
        }
    }
    let paged = pages(&a, &world, 2, "conflicts");
    assert_eq!(paged.iter().map(Vec::len).collect::<Vec<_>>(), [2, 1, 0]);
    assert_eq!(
        json!(paged.concat()),
        get(&a, &world.origin, "/v1/origin").1["conflicts"]
    );
}

#[test]
fn large_conflicts_are_all_on_some_page() {
    let world = World::new();
    let a = world.serve("a");
    let senders = [(&world.ruolan, "continue"), (&world.mingde, "stop")];
    let senders = senders.map(|(sender, action)| (sender, action, world.grant(sender, action)));
    for number in 0..60 {
        for (sender, action, chain) in &senders {
            let asked = Instruction::new(&format!("repo/{number}"), action).unwrap();
            let order = Order::new(a.node.did(), Scopes::new([action]).unwrap(), Level::Execute)
                .with_instruction(asked.with_arg("note", "x".repeat(10_000)));
            _ = a.node.admit(sender.instruct(chain, order).unwrap());
        }
    }
    let counts = Vec::from_iter(pages(&a, &world, 100, "conflicts").iter().map(Vec::len));
    assert_eq!((counts.len(), counts.iter().sum()), (2, 60));
}

#[test]
fn older_grants_do_not_push_a_new_one_off_the_first_page() {
    let world = World::new();
    let a = world.serve("a");
    let present = |_| {
        world.clock.advance(Duration::from_secs(1));
        let chain = world.grant(&world.ruolan, "docs");
        let order = Order::new(a.node.did(), Scopes::new(["docs"]).unwrap(), Level::Execute);
        _ = a.node.admit(world.ruolan.instruct(&chain, order).unwrap());
        json!({"grant": chain.last().unwrap(), "status": "active"})
    };
    let mut grants: Vec<_> = (0..5).map(present).collect();
    grants.reverse();
    assert_eq!(
        pages(&a, &world, 2, "grants"),
        Vec::from_iter(grants.chunks(2))
    );
}
