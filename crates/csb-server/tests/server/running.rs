//! An instruction's time behind the guard: held, started, finished or stopped.

use std::io::Write;
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use csb_envelope::{Carrier, InstructionId};
use csb_mem::EventKind::{Admitted, Completed, Failed, Pending, Started, Stopped};
use csb_node::Report;
use csb_server::VERDICT_KEY;
use serde_json::{Value, json};

use crate::world::{World, rpc, until, verdict};

#[test]
fn the_outcome_is_recorded_before_the_caller_hears_it() {
    let world = World::proxy();
    for (text, outcome) in [
        ("Fix it", Completed),
        ("ask", Completed),
        ("fail", Failed),
        ("error", Failed),
        ("unauthorized", Failed),
    ] {
        world.call(&world.sign(world.order(text)));
        assert!(
            world.story().ends_with(&[Admitted, Started, outcome]),
            "{text}"
        );
    }
}

fn streaming(world: &World) -> impl Iterator<Item = Value> + use<> {
    let mut events =
        world.stream(&world.sign(world.order("Fix it").with_carrier(Carrier::A2a10Stream)));
    assert_eq!(events.next().unwrap()["result"]["task"]["id"], "t1");
    events
}

#[test]
fn a_stream_is_relayed_as_it_comes() {
    let world = World::proxy();
    let mut events = streaming(&world);
    assert_eq!(world.story(), [Admitted, Started]);
    world.agent.done.cancel();
    assert_eq!(
        events.next().unwrap()["result"]["statusUpdate"]["status"]["state"],
        "TASK_STATE_COMPLETED"
    );
    assert_eq!(events.next(), None);
    assert_eq!(world.story(), [Admitted, Started, Completed]);
}

#[test]
fn a_revocation_cuts_every_stream_of_the_task_and_cancels_it() {
    let world = World::proxy();
    let mut events = streaming(&world);
    let mut subscription = world.stream(&rpc("SubscribeToTask", json!({"id": "t1"})));
    assert!(subscription.next().is_some());
    world.revoke();
    let update = &events.next().unwrap()["result"]["statusUpdate"];
    assert_eq!(update["status"]["state"], "TASK_STATE_CANCELED");
    assert_eq!(update["metadata"][VERDICT_KEY]["code"], "revoked");
    assert_eq!((events.next(), subscription.next()), (None, None));
    until(|| world.story() == [Admitted, Started, Stopped, Failed]);
    assert!(world.agent.was_asked("CancelTask"));
}

#[test]
fn a_stream_whose_caller_has_left_is_still_followed() {
    let world = World::proxy();
    drop(streaming(&world));
    world.agent.done.cancel();
    until(|| world.story() == [Admitted, Started, Completed]);
}

#[test]
fn a_task_that_outlives_its_call_is_followed_to_its_end() {
    let world = World::proxy();
    world.call(&world.sign(world.order("working")));
    until(|| world.agent.was_asked("GetTask"));
    assert_eq!(world.story(), [Admitted, Started]);
    world.agent.done.cancel();
    until(|| world.story() == [Admitted, Started, Completed]);
}

#[test]
fn a_task_that_outlives_its_instruction_is_cancelled() {
    let world = World::proxy();
    world.call(&world.sign(world.order("working")));
    world.clock.advance(Duration::from_secs(600));
    until(|| world.story() == [Admitted, Started, Stopped, Failed]);
    assert!(world.agent.was_asked("CancelTask"));
}

#[test]
fn a_blocking_call_is_refused_once_revoked_and_its_late_end_is_recorded() {
    let world = World::proxy();
    thread::scope(|scope| {
        let caller = scope.spawn(|| world.call(&world.sign(world.order("stuck"))));
        until(|| world.agent.was_asked("SendMessage"));
        world.revoke();
        assert_eq!(verdict(&caller.join().unwrap())["code"], "revoked");
    });
    world.agent.done.cancel();
    until(|| world.story() == [Admitted, Started, Stopped, Completed]);
}

#[test]
fn an_agent_may_report_its_own_outcome_first() {
    let world = World::proxy();
    let call = world.sign(
        world
            .order("Fix it")
            .with_jti("own")
            .with_carrier(Carrier::A2a10Stream),
    );
    let events = world.stream(&call);
    let id = InstructionId::new(world.sender.did(), "own");
    world.executor.finish(id, Report::completed()).unwrap();
    // Another instruction's expiry shows that the guard has looked since.
    world.call(&world.sign(world.order("working").with_lifetime(Duration::from_secs(1))));
    world.clock.advance(Duration::from_secs(1));
    until(|| world.agent.was_asked("CancelTask"));
    world.agent.done.cancel();
    assert_eq!(
        events.last().unwrap()["result"]["statusUpdate"]["status"]["state"],
        "TASK_STATE_COMPLETED"
    );
}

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

fn decide(world: &World, for_newcomer: bool) {
    let recall = world.executor.recall(world.executor.did()).unwrap();
    let kind = if for_newcomer { Pending } else { Admitted };
    let side = recall
        .steps(&csb_store::Query::new().kind(kind))
        .unwrap()
        .items[0]
        .event
        .instruction_id;
    let conflict = world.executor.conflicts().unwrap()[0].id();
    let decision = world
        .origin
        .decide(world.executor.did(), conflict, side.unwrap());
    assert_eq!(world.post("/v1/import", None, decision.unwrap()).0, 200);
}

#[test]
fn a_pending_instruction_runs_once_it_wins() {
    let world = World::proxy();
    assert_eq!(
        held(&world, || decide(&world, true))["result"]["task"]["id"],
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
        verdict(&held(&world, || decide(&world, false)))["code"],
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
    let body = world.contested().to_string();
    let mut caller = TcpStream::connect(world.url.trim_start_matches("http://")).unwrap();
    write!(
        caller,
        "POST / HTTP/1.1\r\nhost: x\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    until(|| world.story().contains(&Pending));
    drop(caller);
    decide(&world, true);
    until(|| world.story().ends_with(&[Started, Completed]));
}

#[test]
fn stopping_answers_what_is_held() {
    let world = World::proxy();
    let answer = held(&world, || world.stop.cancel());
    assert!(
        answer["error"]["message"]
            .as_str()
            .unwrap()
            .contains("the server is stopping")
    );
    until(|| world.serving.is_finished());
    assert!(world.agent.calls().is_empty());
}

#[test]
fn stopping_lets_a_call_finish() {
    let world = World::proxy();
    let mut events = streaming(&world);
    world.stop.cancel();
    world.agent.done.cancel();
    assert!(events.next().is_some());
    until(|| world.serving.is_finished());
    assert_eq!(world.story(), [Admitted, Started, Completed]);
}

#[test]
fn the_guard_takes_an_edited_configuration_and_leaves_no_events_to_fill_a_quota() {
    let world = World::proxy();
    let config = world.home.path().join("config.toml");
    std::fs::write(&config, "quotas.host_events = 2").unwrap();
    let mut events = streaming(&world);
    std::fs::write(
        &config,
        "quotas.host_events = 2\nresources.repo = 'docs'\nresources.'*' = 'admin'",
    )
    .unwrap();
    let update = &events.next().unwrap()["result"]["statusUpdate"];
    assert_eq!(update["metadata"][VERDICT_KEY]["code"], "scope_violation");
    until(|| world.executor.events().unwrap().is_empty());
    let refused = world.call(&world.sign(world.order("again")));
    assert_eq!(verdict(&refused)["code"], "scope_violation");
}
