//! A message that must wait: it is kept in the node, and runs by itself once it is admitted.

use std::thread;
use std::time::Duration;

use csb_envelope::{Carrier, Instruction};
use csb_mem::EventKind::{Completed, NotActed, Pending, Started};
use csb_server::{Upstream, VERDICT_KEY};
use csb_sig::rules::Approvers;
use serde_json::{Value, json};

use crate::refunds::{policy, policy_of, refund_of, rule};
use crate::wire::Wire;
use crate::world::{World, at_once, rpc, state, terms, until, verdict};

/// Sends an instruction that must wait, does `settle`, and gives the answer.
fn held(world: &World, settle: impl FnOnce()) -> Value {
    let call = world.contested();
    thread::scope(|scope| {
        let caller = scope.spawn(|| world.call(&call));
        until(|| world.story().contains(&Pending));
        assert!(world.agent.calls().is_empty());
        settle();
        caller.join().unwrap()
    })
}

/// Sends `text`, which needs approval, without waiting. Gives the id of the task that stands for it.
fn submitted(text: &str) -> (World, String) {
    let world = World::proxy().under(policy_of([rule(1500)
        .with_text()
        .with_approval(Approvers::new())]));
    let answer = world.begin(world.order(text).with_instruction(refund_of(1200)));
    assert_eq!(
        (state(&answer), &verdict(&answer)["status"]),
        ("SUBMITTED", &json!("pending"))
    );
    let id = answer["result"]["task"]["id"].as_str().unwrap().into();
    (world, id)
}

#[test]
fn a_pending_instruction_runs_once_it_wins() {
    let world = World::proxy();
    assert_eq!(
        held(&world, || world.decide(true))["result"]["task"]["id"],
        "t1"
    );
    let message = &world.agent.calls()[0]["params"]["message"];
    assert_eq!(message["parts"], json!([{"text": "continue"}]));
    assert_eq!(message["metadata"][VERDICT_KEY]["status"], "admitted");
}

#[test]
fn a_pending_instruction_that_loses_or_expires_never_runs() {
    let world = World::proxy();
    assert_eq!(
        verdict(&held(&world, || world.decide(false)))["code"],
        "conflict_lost"
    );
    assert!(world.agent.calls().is_empty());

    let world = World::proxy();
    let answer = held(&world, || world.clock.advance(Duration::from_secs(600)));
    assert_eq!(verdict(&answer)["status"], "refused");
    assert!(world.agent.calls().is_empty());
}

#[test]
fn a_pending_instruction_outlasts_its_caller() {
    let world = World::proxy();
    let (body, mut caller) = (world.contested().to_string(), Wire::to(&world.url));
    caller.post("/", &format!("content-length: {}\r\n", body.len()));
    caller.send(&body);
    until(|| world.story().contains(&Pending));
    drop(caller);
    world.decide(true);
    until(|| world.story().ends_with(&[Started, Completed]));
}

#[test]
fn after_a_restart_the_winner_runs_and_the_loser_is_cancelled() {
    let mut world = World::proxy();
    let order = |action| {
        world
            .order("working")
            .with_instruction(Instruction::new("deploy", action).unwrap())
    };
    let (other, rival) = (
        world.meet("home:origin:other"),
        world.meet("home:agent:rival"),
    );
    let stop = rival.instruct(&other.grant(terms(&rival)).unwrap(), order("stop"));
    world.call(&at_once(json!(stop.unwrap().envelope())));
    assert_eq!(state(&world.begin(order("continue"))), "SUBMITTED");
    world.restart();
    world.decide(true);
    until(|| world.agent.states() == ["CANCELED", "WORKING"]);
}

#[test]
fn of_several_replicas_one_runs_a_held_message() {
    let (mut world, _) = submitted("Refund it");
    world.kill();
    (0..3).for_each(|_| world.start_replica());
    world.answer(&world.origin, true);
    until(|| world.story().ends_with(&[Started, Completed]));
    assert_eq!((world.agent.sends().len(), world.left()), (1, 800));
}

#[test]
fn a_held_message_is_a_task_that_its_sender_can_follow_and_continue() {
    let (mut world, id) = submitted("ask");
    world.restart();
    assert_eq!(
        state(&world.about("GetTask", &id, &world.sender)),
        "SUBMITTED"
    );
    assert_eq!(
        world.about("GetTask", &id, &world.meet("home:agent:stranger"))["error"]["code"],
        -32001
    );
    let mut events = world.stream(&rpc("SubscribeToTask", json!({"id": id})));
    assert_eq!(state(&events.next().unwrap()), "SUBMITTED");

    world.answer(&world.origin, true);
    let next = events.next().unwrap();
    assert_eq!(
        (state(&next), &next["result"]["task"]["id"]),
        ("INPUT_REQUIRED", &json!(id))
    );
    assert_eq!(
        world.about("GetTask", &id, &world.sender)["result"]["id"],
        id
    );

    let answer = world.call(&world.sign_as(
        &world.sender,
        world.order("Yes").with_task_id(&id).with_context_id(&id),
    ));
    assert_eq!(
        (state(&answer), &answer["result"]["task"]["id"]),
        ("COMPLETED", &json!(id))
    );
    let message = &world.agent.sends()[1]["params"]["message"];
    assert_eq!(
        (&message["taskId"], &message["contextId"]),
        (&json!("t1"), &json!("c1"))
    );
}

#[test]
fn a_message_in_answer_to_a_held_one_is_kept_for_its_sender() {
    let (world, id) = submitted("chat");
    world.answer(&world.origin, true);
    until(|| state(&world.about("GetTask", &id, &world.sender)) == "COMPLETED");
    let task = &world.about("GetTask", &id, &world.sender)["result"];
    assert_eq!(
        task["status"]["message"]["parts"],
        json!([{"text": "Hello"}])
    );
}

#[test]
fn a_held_message_can_be_cancelled_and_then_spends_nothing() {
    let (world, id) = submitted("Refund it");
    assert_eq!(
        state(&world.about("CancelTask", &id, &world.sender)),
        "CANCELED"
    );
    assert_eq!(
        (world.waiting_for(&world.origin).len(), world.left()),
        (0, 2000)
    );
    assert_eq!(
        state(&world.about("GetTask", &id, &world.sender)),
        "CANCELED"
    );
}

#[test]
fn a_held_message_does_not_run_behind_a_guard_that_now_needs_another_scope() {
    let (mut world, _) = submitted("Refund it");
    world.kill();
    let upstream = Upstream::new(&world.agent.url).unwrap();
    world.start_guard(
        |guard| guard.require_scope("billing".parse().unwrap()),
        upstream,
    );
    world.answer(&world.origin, true);
    until(|| world.story().last() == Some(&NotActed));
    assert_eq!((world.agent.calls().len(), world.left()), (0, 2000));
}

#[test]
fn a_stream_that_waits_is_open_at_once_and_then_has_the_agents_events() {
    let world = World::proxy().under(policy(Approvers::new()));
    let mut lines =
        world.lines(&world.sign(world.refund_order(1200).with_carrier(Carrier::A2a10Stream)));
    assert!(lines.next().unwrap().starts_with(':'));
    world.answer(&world.origin, true);
    assert!(
        lines
            .find(|line| line.starts_with("data:"))
            .unwrap()
            .contains(r#""id":"t1""#)
    );
}

#[test]
fn a_server_that_stops_gives_a_waiting_caller_the_task_to_ask_for() {
    let mut world = World::proxy();
    let answer = held(&world, || world.stop.cancel());
    assert_eq!(state(&answer), "SUBMITTED");
    until(|| world.serving.is_finished());
    world.stop = Default::default();
    world.start_replica();
    world.decide(true);
    let id = answer["result"]["task"]["id"].as_str().unwrap();
    until(|| state(&world.about("GetTask", id, &world.sender)) == "COMPLETED");
}
