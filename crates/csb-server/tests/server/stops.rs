//! A stop is pursued until the agent confirms it, and the record says only what was seen.

use std::io::Read;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use csb_envelope::Carrier;
use csb_mem::EventKind::{Admitted, Completed, Failed, Started, Stopped};
use csb_node::{Node, Report};
use csb_server::{Upstream, VERDICT_KEY};
use csb_store::Query;
use serde_json::{Value, json};

use tempfile::TempDir;

use crate::agent::error;
use crate::wire::Wire;
use crate::world::{World, at_once, rpc, state, until, verdict};

fn working() -> World {
    let world = World::proxy();
    world.begin(world.order("working").with_jti("job"));
    world
}

impl World {
    /// The `status` and `finished` of the signed result of the sender's instruction `job`.
    fn result(&self) -> (Value, Value) {
        let result = self.executor.result(self.id("job")).unwrap();
        let claim = |name| result.claims().get(name).cloned().unwrap_or_default();
        (claim("status"), claim("finished"))
    }

    fn is_confirmed(&self) -> bool {
        self.result() == (json!("stopped"), Value::Null)
    }

    fn jobs(&self) -> Value {
        self.get("/v1/jobs", Some(&self.origin)).1["items"].take()
    }

    fn counts_unconfirmed(&self, count: usize) -> bool {
        self.get("/metrics", None)
            .1
            .as_str()
            .unwrap()
            .contains(&format!("\ncsb_unconfirmed_stops {count}\n"))
    }

    fn last_sentence(&self) -> String {
        let recall = self.executor.recall(self.origin.did()).unwrap();
        let step = recall
            .steps(&Query::new().instruction(self.id("job")))
            .unwrap()
            .items
            .remove(0);
        assert!(
            !step.event.delegations.is_empty(),
            "it is in its grant's trail"
        );
        step.event.sentence(&Default::default(), Default::default())
    }
}

#[test]
fn a_revocation_cuts_every_stream_of_the_task_and_cancels_it() {
    let world = World::proxy();
    let mut events =
        world.stream(&world.sign(world.order("Fix it").with_carrier(Carrier::A2a10Stream)));
    assert_eq!(state(&events.next().unwrap()), "WORKING");
    let mut subscription = world.stream(&rpc("SubscribeToTask", json!({"id": "t1"})));
    assert!(subscription.next().is_some());
    world.agent.fail("CancelTask", 503);
    world.revoke();
    for mut stream in [events, subscription] {
        let last = stream.next().unwrap();
        let update = &last["result"]["statusUpdate"];
        assert_eq!(
            (state(&last), &update["taskId"], &update["contextId"]),
            ("CANCELED", &json!("t1"), &json!("c1"))
        );
        assert_eq!(
            (&update["metadata"][VERDICT_KEY]["code"], stream.next()),
            (&json!("revoked"), None)
        );
    }
    world.agent.recover();
    until(|| world.story() == [Admitted, Started, Stopped, Stopped]);
    assert_eq!(world.agent.states(), ["CANCELED"]);
}

#[test]
fn a_blocking_call_that_is_revoked_is_cancelled_at_the_agent() {
    for carrier in [Carrier::A2a10, Carrier::A2a03] {
        let world = World::proxy();
        let call = world.sign(world.order("working").with_jti("job").with_carrier(carrier));
        thread::scope(|scope| {
            let caller = scope.spawn(|| world.call(&call));
            until(|| world.agent.calls().len() > 1);
            world.revoke();
            let answer = caller.join().unwrap().to_string().to_lowercase();
            assert!(
                [r#""code":"revoked""#, r#""id":"t1""#, r#"canceled""#]
                    .iter()
                    .all(|it| answer.contains(it)),
                "{answer}"
            );
        });
        until(|| world.is_confirmed());
        assert_eq!(world.agent.states(), ["CANCELED"]);
    }
}

#[test]
fn a_task_that_outlives_its_instruction_is_cancelled() {
    let world = working();
    world.clock.advance(Duration::from_secs(600));
    until(|| world.agent.states() == ["CANCELED"]);
}

#[test]
fn a_stop_is_unconfirmed_for_all_to_see_until_the_agent_obeys() {
    let world = working();
    world.agent.fail("CancelTask", 503);
    world.revoke();
    until(|| world.agent.times_asked("CancelTask") > 2);
    assert_eq!(world.result().0, "stop_unconfirmed");
    assert!(
        world.last_sentence().contains("the stop is unconfirmed") && world.counts_unconfirmed(1)
    );
    assert_eq!(
        json!(world.executor.recheck(world.id("job")))["stop_unconfirmed"],
        true
    );
    let job = &world.jobs()[0];
    assert_eq!(
        (&job["stage"], &job["task_id"]),
        (&json!("stop_unconfirmed"), &json!("t1"))
    );
    assert!(job["trouble"].as_str().unwrap().contains("503"));
    assert_eq!(
        world
            .get("/v1/jobs", Some(&world.meet("home:origin:other")))
            .1["items"],
        json!([])
    );

    let notices = || {
        world
            .get("/v1/notices", Some(&world.origin))
            .1
            .to_string()
            .matches(r#""stop_unconfirmed""#)
            .count()
    };
    assert_eq!(notices(), 0);
    world.clock.advance(Duration::from_secs(30));
    until(|| notices() == 1);

    // Long after the node has forgotten the grant.
    for _ in 0..2 {
        world.clock.advance(Duration::from_secs(5 * 24 * 3600));
        world.executor.tick().unwrap();
        world.clock.advance(Duration::from_secs(600));
        world.executor.tick().unwrap();
    }
    world.agent.recover();
    until(|| world.is_confirmed());
    assert!(world.last_sentence().contains("as its agent confirms") && world.counts_unconfirmed(0));
    assert_eq!(
        (world.agent.states(), world.jobs()),
        (vec!["CANCELED".into()], json!([]))
    );
}

#[test]
fn an_agent_that_will_not_cancel_is_watched_until_its_work_ends() {
    let world = working();
    world
        .agent
        .intercept(|_, call| (call["method"] == "CancelTask").then(|| error(call, -32002)));
    world.revoke();
    until(|| world.agent.times_asked("CancelTask") > 1);
    assert_eq!(world.result().0, "stop_unconfirmed");
    world.agent.finish();
    until(|| world.story() == [Admitted, Started, Stopped, Completed]);
    assert_eq!(world.result(), (json!("stopped"), json!("completed")));
}

#[test]
fn the_guards_own_credential_cancels_when_the_callers_no_longer_does() {
    let mut world = World::alone();
    let upstream = Upstream::new(&world.agent.url)
        .unwrap()
        .with_credential("Authorization", "Bearer own");
    world.start_guard(|guard| guard.danger_allow_any_scope(), upstream.unwrap());
    let call = at_once(world.sign(world.order("working")));
    world.request(
        "POST",
        "/",
        &[("authorization", "Bearer theirs".into())],
        &call.to_string(),
    );
    assert_eq!(
        world.agent.requests()[0].1["authorization"],
        "Bearer theirs"
    );
    world.agent.intercept(|headers, _| {
        let is_own = headers
            .get("authorization")
            .is_some_and(|it| it == "Bearer own");
        (!is_own).then(|| StatusCode::UNAUTHORIZED.into_response())
    });
    assert_eq!(
        world.about("GetTask", "t1", &world.sender),
        "",
        "no caller's call gets it"
    );
    world.revoke();
    until(|| world.agent.states() == ["CANCELED"]);
}

#[test]
fn a_restarted_guard_cancels_with_the_callers_credentials() {
    let mut world = World::proxy();
    let call = at_once(world.sign(world.order("working").with_jti("job")));
    world.request(
        "POST",
        "/",
        &[("authorization", "Bearer s3cret".into())],
        &call.to_string(),
    );
    world.kill();
    world
        .executor
        .import(world.origin.revoke(&world.chain).unwrap().as_str())
        .unwrap();
    assert_eq!(world.result().0, "stop_unconfirmed");
    for file in std::fs::read_dir(world.home.path()).unwrap() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap_or_default();
        assert!(!bytes.windows(6).any(|it| it == b"s3cret"));
    }

    world.start_replica();
    until(|| world.is_confirmed());
    assert_eq!(
        world.agent.requests().pop().unwrap().1["authorization"],
        "Bearer s3cret"
    );
    let job = world
        .executor
        .jobs()
        .find(world.id("job"))
        .unwrap()
        .unwrap();
    assert_eq!(world.executor.jobs().route(&job).unwrap(), None);
}

#[test]
fn a_guard_for_another_agent_leaves_a_job_alone() {
    let mut world = working();
    world.kill();
    let other = world.runtime.block_on(crate::agent::Agent::start());
    world.start_guard(
        |guard| guard.danger_allow_any_scope(),
        Upstream::new(&other.url).unwrap(),
    );
    world.begin(world.order("working"));
    world.revoke();
    until(|| other.states() == ["CANCELED"] && world.counts_unconfirmed(1));
    assert_eq!(
        (world.result().0, other.times_asked("CancelTask")),
        (json!("stop_unconfirmed"), 1)
    );

    let name = world.jobs()[0]["agent"].as_str().unwrap().to_owned();
    let moved = Upstream::new(&format!("{}/moved", world.agent.url)).unwrap();
    world.start_guard(|guard| guard.with_agent_name(&name), moved);
    until(|| world.is_confirmed());
}

#[test]
fn a_task_whose_answer_was_lost_is_found_and_cancelled() {
    let world = World::proxy();
    let bystander = world.sign_as(&world.sender, world.order("working"));
    world.call(&at_once(bystander));
    world.call(&world.sign(world.order("lose").with_jti("job")));
    world.revoke();
    until(|| world.is_confirmed());
    assert_eq!(world.agent.states(), ["WORKING", "CANCELED"]);
}

#[test]
fn a_message_that_made_no_task_is_settled_only_once_none_can_come() {
    let world = World::proxy();
    world.call(&world.sign(world.order("break").with_jti("job")));
    world.revoke();
    until(|| world.jobs()[0]["trouble"].is_string());
    assert_eq!(world.result().0, "stop_unconfirmed");
    world.clock.advance(Duration::from_secs(700));
    until(|| {
        world.clock.advance(Duration::from_secs(1));
        world.is_confirmed()
    });
}

#[test]
fn a_stop_that_no_agent_can_confirm_waits_for_the_operator() {
    let world = World::proxy();
    world
        .agent
        .intercept(|_, call| (call["method"] == "ListTasks").then(|| error(call, -32601)));
    world.call(&world.sign(world.order("lose").with_jti("job")));
    world.clock.advance(Duration::from_secs(700));
    until(|| world.agent.times_asked("ListTasks") > 4);
    assert!(
        world.jobs()[0]["trouble"]
            .as_str()
            .unwrap()
            .contains("no readable list")
    );
    world
        .executor
        .finish(world.id("job"), Report::failed("I restarted the agent"))
        .unwrap();
    assert_eq!(
        (world.story().last(), world.jobs()),
        (Some(&Failed), json!([]))
    );
}

#[test]
fn a_task_that_is_named_only_after_the_revocation_has_its_late_end_recorded() {
    let world = World::proxy();
    thread::scope(|scope| {
        let caller = scope.spawn(|| world.call(&world.sign(world.order("stuck"))));
        until(|| world.agent.was_asked("SendMessage"));
        world.revoke();
        let answer = caller.join().unwrap();
        assert_eq!(
            (
                &verdict(&answer)["code"],
                &verdict(&answer)["stop_unconfirmed"]
            ),
            (&json!("revoked"), &json!(true))
        );
    });
    world.agent.finish();
    until(|| world.story() == [Admitted, Started, Stopped, Completed]);
}

#[test]
fn a_hung_agent_keeps_no_socket_past_the_instructions_expiry() {
    let mut world = World::alone();
    let hung = world.guard_a_socket(|guard| guard.danger_allow_any_scope());
    thread::scope(|scope| {
        let caller = scope.spawn(|| world.call(&world.sign(world.order("Fix it"))));
        let (mut socket, _) = hung.accept().unwrap();
        socket
            .set_read_timeout(Some(Duration::from_secs(30)))
            .unwrap();
        world.clock.advance(Duration::from_secs(600));
        assert_eq!(verdict(&caller.join().unwrap())["code"], "expired");
        assert!(socket.read_to_end(&mut Vec::new()).unwrap() > 0);
    });
}

#[test]
fn a_running_guard_hears_of_revocations_after_a_restore_from_a_store_that_has_parted() {
    let world = working();
    let (builder, backup) = (
        Node::builder().with_clock(world.clock.clone()),
        TempDir::new().unwrap(),
    );
    world.executor.backup(&backup).unwrap();
    let twin = builder.open(&backup).unwrap();
    _ = twin.admit(world.sign(world.order("elsewhere")).to_string());
    drop(twin);
    for _ in 0..3 {
        world.call(&world.sign(world.order("Fix it")));
    }
    Node::builder()
        .with_clock(world.clock.clone())
        .force_restore(&backup, &world.home)
        .unwrap();
    world.begin(world.order("working"));
    world.revoke();
    until(|| {
        world.agent.states()
            == [
                "CANCELED",
                "COMPLETED",
                "COMPLETED",
                "COMPLETED",
                "CANCELED",
            ]
    });
}

#[test]
fn a_subscriber_who_hangs_up_leaves_no_call_to_a_hung_agent_open() {
    let mut world = working();
    let name = world.jobs()[0]["agent"].as_str().unwrap().to_owned();
    world.agent.finish();
    until(|| world.jobs() == json!([]));
    let hung = world.guard_a_socket(|guard| guard.with_agent_name(&name));

    let (call, mut caller) = (
        rpc("SubscribeToTask", json!({"id": "t1"})).to_string(),
        Wire::to(&world.url),
    );
    caller.post(
        "/",
        &format!(
            "csb-authorization: {}\r\ncontent-length: {}\r\n",
            world.bearer(&world.sender),
            call.len()
        ),
    );
    caller.send(&call);
    let (mut socket, _) = hung.accept().unwrap();
    socket
        .set_read_timeout(Some(Duration::from_secs(25)))
        .unwrap();
    drop(caller);
    socket.read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn while_the_store_is_down_a_task_is_still_cancelled_at_its_expiry_and_that_is_recorded_later() {
    let world = World::proxy();
    let store = rusqlite::Connection::open(world.home.path().join("csb.db")).unwrap();
    let (release, released) = mpsc::channel::<()>();
    world
        .agent
        .intercept(move |_, _| released.recv().ok().and(None));
    thread::scope(|scope| {
        let caller = scope.spawn(|| world.begin(world.order("working").with_jti("job")));
        until(|| world.agent.was_asked("SendMessage"));
        store
            .execute_batch("ALTER TABLE journal RENAME TO away")
            .unwrap();
        drop(release);
        assert_eq!(state(&caller.join().unwrap()), "WORKING");
    });
    world.clock.advance(Duration::from_secs(600));
    until(|| world.agent.states() == ["CANCELED"]);
    store
        .execute_batch("ALTER TABLE away RENAME TO journal")
        .unwrap();
    until(|| world.is_confirmed());
}
