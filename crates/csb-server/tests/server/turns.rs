//! A task of several messages, each of which is an instruction of its own.

use std::thread;

use csb_mem::EventKind::{Admitted, Failed, Started, Stopped};
use csb_sig::Order;
use serde_json::json;

use crate::world::{World, rpc, until, verdict};

fn follow_up(world: &World, text: &str) -> Order {
    world.order(text).with_task_id("t1")
}

#[test]
fn revoking_a_blocking_follow_up_cancels_its_task_and_cuts_its_streams() {
    let world = World::proxy();
    world.call(&world.sign(world.order("ask")));
    let mut subscription = world.stream(&rpc("SubscribeToTask", json!({"id": "t1"})));
    assert!(subscription.next().is_some());
    thread::scope(|scope| {
        let caller = scope.spawn(|| world.call(&world.sign(follow_up(&world, "stuck"))));
        until(|| world.agent.times_asked("SendMessage") == 2);
        world.revoke();
        assert_eq!(verdict(&caller.join().unwrap())["code"], "revoked");
    });
    until(|| world.story().ends_with(&[Started, Stopped, Failed]));
    assert!(world.agent.was_asked("CancelTask"));
    assert_eq!(subscription.next(), None);
}

#[test]
fn a_follow_up_whose_answer_is_lost_is_still_followed() {
    let world = World::proxy();
    world.agent.show("INPUT_REQUIRED");
    world.call(&world.sign(follow_up(&world, "break")));
    until(|| world.agent.times_asked("GetTask") > 1);
    world.revoke();
    until(|| world.story() == [Admitted, Started, Stopped, Failed]);
    assert!(world.agent.was_asked("CancelTask"));
}
