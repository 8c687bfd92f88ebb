//! A task of several messages, each of which is an instruction of its own.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use csb_envelope::{InstructionId, Level};
use csb_mem::EventKind::{self, Admitted, Completed, Failed, Started, Stopped};
use csb_sig::Order;
use csb_store::Query;
use serde_json::json;

use crate::world::{World, at_once, docs, rpc, state, until, verdict};

fn follow_up(world: &World, text: &str) -> Order {
    world.order(text).with_task_id("t1")
}

/// The last thing that the ledger says of the sender's instruction `jti`.
fn last_step(world: &World, jti: &str) -> EventKind {
    let recall = world.executor.recall(world.executor.did()).unwrap();
    let query = Query::new().instruction(InstructionId::new(world.sender.did(), jti));
    recall.steps(&query).unwrap().items[0].event.kind
}

#[test]
fn revoking_a_blocking_follow_up_cancels_its_task_and_cuts_its_streams() {
    let world = World::proxy();
    world.call(&world.sign(world.order("ask")));
    world.agent.set("t1", "WORKING");
    let mut subscription = world.stream(&rpc("SubscribeToTask", json!({"id": "t1"})));
    assert!(subscription.next().is_some());
    thread::scope(|scope| {
        let caller = scope.spawn(|| world.call(&world.sign(follow_up(&world, "stuck"))));
        until(|| world.agent.times_asked("SendMessage") == 2);
        world.revoke();
        let answer = caller.join().unwrap();
        assert_eq!(
            (
                &verdict(&answer)["code"],
                &answer["result"]["task"]["contextId"]
            ),
            (&json!("revoked"), &json!("c1"))
        );
    });
    until(|| world.story().ends_with(&[Started, Stopped, Stopped]));
    assert!(world.agent.was_asked("CancelTask"));
    assert_eq!(state(&subscription.next().unwrap()), "CANCELED");
}

#[test]
fn a_follow_up_whose_answer_is_lost_is_still_followed() {
    let world = World::proxy();
    world.call(&world.sign(world.order("ask")));
    world.call(&world.sign(follow_up(&world, "break")));
    until(|| world.agent.times_asked("GetTask") > 1);
    world.revoke();
    until(|| {
        world
            .story()
            .ends_with(&[Admitted, Started, Stopped, Stopped])
    });
    assert!(world.agent.was_asked("CancelTask"));
}

#[test]
fn a_new_question_ends_a_follow_up_and_the_one_from_before_does_not() {
    let world = World::proxy();
    world.call(&world.sign(world.order("ask")));
    world.call(&world.sign(follow_up(&world, "ask").with_jti("blocking")));
    world.begin(follow_up(&world, "ask").with_jti("at once"));
    assert_eq!(
        ["blocking", "at once"].map(|jti| last_step(&world, jti)),
        [Completed; 2]
    );

    world.begin(follow_up(&world, "dawdle").with_jti("slow"));
    let polls = world.agent.times_asked("GetTask");
    until(|| world.agent.times_asked("GetTask") > polls + 1);
    assert_eq!(last_step(&world, "slow"), Started);
    world.agent.set("t1", "WORKING");
    world.revoke();
    until(|| world.agent.states() == ["CANCELED"]);
}

#[test]
fn a_follow_up_that_the_agent_has_not_answered_is_not_completed_by_the_next() {
    let world = World::proxy();
    world.call(&world.sign(world.order("ask")));
    world.call(&world.sign(follow_up(&world, "break").with_jti("lost")));
    world.call(&at_once(
        world.sign_as(&world.sender, follow_up(&world, "working")),
    ));
    assert_eq!(last_step(&world, "lost"), Started);
    world.revoke();
    until(|| world.agent.states() == ["CANCELED"]);
}

#[test]
fn a_follow_up_with_no_answer_is_completed_only_if_its_task_shows_it() {
    let world = World::proxy();
    world.call(&world.sign(world.order("ask")));
    world.call(&world.sign(follow_up(&world, "crash").with_jti("taken")));
    assert_eq!(last_step(&world, "taken"), Started);
    world.agent.finish();
    until(|| last_step(&world, "taken") == Completed);

    world.call(&world.sign(follow_up(&world, "break").with_jti("not taken")));
    until(|| last_step(&world, "not taken") == Failed);
}

#[test]
fn a_follow_up_that_is_revoked_before_it_is_sent_is_never_sent() {
    let world = World::proxy();
    world.call(&world.sign(world.order("ask")));
    let (release, released) = mpsc::channel::<()>();
    world
        .agent
        .intercept(move |_, _| released.recv().ok().and(None));
    thread::scope(|scope| {
        let caller = scope.spawn(|| world.call(&world.sign(follow_up(&world, "Yes"))));
        until(|| world.agent.was_asked("GetTask"));
        let id = world.executor.jobs().open(0).unwrap()[0].id();
        world.revoke();
        // Only the guard's word on the stop shows that it has heard of it.
        let mut events = world.stream(&rpc("SubscribeToTask", json!({"id": format!("csb-{id}")})));
        assert_eq!(state(&events.nth(1).unwrap()), "CANCELED");
        drop(release);
        assert_eq!(verdict(&caller.join().unwrap())["code"], "revoked");
    });
    assert_eq!(world.agent.sends().len(), 1);
}

#[test]
fn a_turn_that_ended_between_polls_does_not_take_the_next_ones_outcome() {
    let world = World::proxy();
    world.begin(world.order("working").with_jti("first"));
    world.agent.set("t1", "INPUT_REQUIRED");
    world.call(&world.sign(follow_up(&world, "fail").with_jti("second")));
    assert_eq!(
        ["first", "second"].map(|jti| last_step(&world, jti)),
        [Completed, Failed]
    );
}

#[test]
fn a_message_to_a_working_task_does_not_free_it_from_its_first_grant() {
    let world = World::proxy();
    world.begin(world.order("working"));
    world.call(&at_once(
        world.sign_as(&world.sender, follow_up(&world, "working")),
    ));
    world.revoke();
    until(|| world.story().ends_with(&[Stopped, Stopped]));
    assert!(world.agent.was_asked("CancelTask"));
}

#[test]
fn a_note_that_expires_leaves_its_task_running() {
    let world = World::guarded(|guard| guard.danger_agent_obeys_verdict());
    let note = Order::new(world.executor.did(), docs(), Level::Inform)
        .with_text("working")
        .with_task_id("t1")
        .with_lifetime(Duration::from_secs(1));
    world.begin(world.order("working"));
    world.begin(note);
    world.clock.advance(Duration::from_secs(1));
    let polls = world.agent.times_asked("GetTask");
    until(|| world.agent.times_asked("GetTask") > polls + 2);
    assert!(!world.agent.was_asked("CancelTask"));
}

/// A world whose instruction `first` awaits a credential, for a minute at most.
fn awaiting_auth() -> World {
    let world = World::proxy();
    let order = world.order("auth").with_jti("first");
    world.call(&world.sign(order.with_lifetime(Duration::from_secs(60))));
    assert_eq!(world.story(), [Admitted, Started]);
    world
}

#[test]
fn a_task_that_gets_its_credential_elsewhere_is_followed_to_its_end() {
    let world = awaiting_auth();
    world.agent.set("t1", "FAILED");
    until(|| world.story() == [Admitted, Started, Failed]);
}

#[test]
fn a_task_that_awaits_a_credential_is_revoked_even_after_a_refused_follow_up() {
    for refused in ["error", "unauthorized", "redirect", "break"] {
        let world = awaiting_auth();
        world.call(&world.sign_as(&world.sender, follow_up(&world, refused)));
        let polls = world.agent.times_asked("GetTask");
        until(|| world.agent.times_asked("GetTask") > polls + 2);
        world.revoke();
        until(|| world.agent.states() == ["CANCELED"]);
    }
}

#[test]
fn a_message_that_brings_the_credential_outlives_the_instruction_before() {
    let world = awaiting_auth();
    thread::scope(|scope| {
        let order = follow_up(&world, "stuck").with_jti("second");
        let caller = scope.spawn(|| world.call(&world.sign(order)));
        until(|| world.agent.times_asked("SendMessage") == 2);
        world.clock.advance(Duration::from_secs(60));
        until(|| last_step(&world, "first") == Stopped);
        world.agent.finish();
        caller.join().unwrap();
    });
    assert_eq!(
        ["first", "second"].map(|jti| last_step(&world, jti)),
        [Completed; 2]
    );
    assert!(!world.agent.was_asked("CancelTask"));
}

#[test]
fn a_revocation_does_not_wait_for_a_follow_up_that_hangs() {
    let world = awaiting_auth();
    thread::scope(|scope| {
        let call = world.sign_as(&world.sender, follow_up(&world, "stuck"));
        let world = &world;
        scope.spawn(move || world.call(&call));
        until(|| world.agent.times_asked("SendMessage") == 2);
        world.revoke();
        until(|| world.agent.was_asked("CancelTask"));
        world.agent.finish();
    });
}
