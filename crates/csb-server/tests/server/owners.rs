//! A task and a conversation belong to the chain that opened them.

use csb_mem::EventKind::Refused;
use csb_node::Node;
use serde_json::json;

use crate::world::{World, rpc, terms, verdict};

/// Whether `caller`'s call about the task `t1` reaches the agent.
fn is_allowed(world: &World, method: &str, caller: Option<&Node>) -> bool {
    let (call, before) = (rpc(method, json!({"id": "t1"})), world.agent.calls().len());
    let answer = caller.map_or_else(|| world.call(&call), |caller| world.call_as(caller, &call));
    let is_refused = answer["error"]["code"] == -32000 || answer["error"]["code"] == -32001;
    assert_eq!(is_refused, world.agent.calls().len() == before, "{answer}");
    !is_refused
}

#[test]
fn a_task_is_for_its_chain_and_the_node_and_the_list_for_the_node() {
    let mut world = World::proxy();
    world.call(&world.sign(world.order("Fix it")));
    world.restart();
    let (stranger, other) = (
        world.meet("home:agent:stranger"),
        world.meet("home:origin:other"),
    );
    let callers = [
        None,
        Some(&stranger),
        Some(&other),
        Some(&world.sender),
        Some(&world.origin),
        Some(&world.executor),
    ];
    for method in ["GetTask", "tasks/get", "SubscribeToTask", "CancelTask"] {
        assert_eq!(
            callers.map(|it| is_allowed(&world, method, it)),
            [false, false, false, true, true, true]
        );
    }
    assert_eq!(
        callers.map(|it| is_allowed(&world, "ListTasks", it)),
        [false, false, false, false, false, true]
    );
    let [theirs, unknown] = ["t1", "t9"].map(|task| world.about("GetTask", task, &stranger));
    assert_eq!(theirs, unknown);
}

#[test]
fn a_private_task_is_for_the_origin_alone_once_its_grant_is_revoked() {
    let mut world = World::proxy();
    world.chain = world.origin.grant(terms(&world.sender).private()).unwrap();
    world.call(&world.sign(world.order("Fix it")));
    let readers =
        || [&world.sender, &world.origin].map(|it| is_allowed(&world, "GetTask", Some(it)));
    assert_eq!(readers(), [true, true]);
    world.revoke();
    assert_eq!(readers(), [false, true]);
}

#[test]
fn only_the_chain_that_opened_a_task_or_a_conversation_continues_it_even_after_a_restart() {
    let mut world = World::proxy();
    world.call(&world.sign(world.order("ask")));
    world.call(&world.sign(world.order("chat")));
    world.call(&world.sign(world.order("break").with_context_id("chosen")));
    world.restart();
    let stranger = world.meet("home:agent:stranger");
    let ask = || world.order("ask");
    for order in [
        ask().with_task_id("t1"),
        ask().with_task_id("t9"),
        ask().with_context_id("c1"),
        ask().with_context_id("chat"),
        ask().with_context_id("chosen"),
    ] {
        assert_eq!(
            verdict(&world.call(&world.sign_as(&stranger, order)))["code"],
            "wrong_holder"
        );
        assert_eq!(world.story().last(), Some(&Refused));
    }
    assert_eq!(world.agent.sends().len(), 3);

    for order in [
        ask().with_task_id("t1").with_context_id("c1"),
        ask().with_context_id("c1"),
    ] {
        let answer = world.call(&world.sign_as(&world.origin, order));
        assert_eq!(answer["result"]["task"]["contextId"], "c1");
    }
    assert_eq!(
        [&stranger, &world.sender].map(|it| is_allowed(&world, "GetTask", Some(it))),
        [false, true]
    );
}

#[test]
fn a_holder_does_not_bring_another_origin_or_a_new_grant_into_a_sealed_task() {
    let mut world = World::proxy();
    world.chain = world.origin.grant(terms(&world.sender).private()).unwrap();
    world.call(&world.sign(world.order("ask")));
    let other = world.meet("home:origin:other");
    let codes = |origin: &Node| {
        [
            world.order("ask").with_task_id("t1"),
            world.order("ask").with_context_id("c1"),
        ]
        .map(|order| {
            let message = world
                .sender
                .instruct(&origin.grant(terms(&world.sender)).unwrap(), order);
            verdict(&world.call(&json!(message.unwrap().envelope())))["code"].clone()
        })
    };
    assert_eq!(codes(&other), ["wrong_holder"; 2]);
    assert!(codes(&world.origin).iter().all(|code| code.is_null()));
    world.revoke();
    assert_eq!(codes(&world.origin), ["wrong_holder"; 2]);
}
