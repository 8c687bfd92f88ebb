//! An instruction's time behind the guard: started, followed and finished.

use std::io::Cursor;
use std::thread;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::response::IntoResponse;
use csb_envelope::{Carrier, InstructionId, Part};
use csb_mem::EventKind::{Admitted, Completed, Failed, NotActed, Started};
use csb_node::Report;
use csb_server::VERDICT_KEY;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::agent::{error, result};
use crate::world::{World, at_once, state, until, verdict};

#[test]
fn the_outcome_is_recorded_before_the_caller_hears_it() {
    let world = World::proxy();
    for (text, outcome) in [
        ("Fix it", Completed),
        ("ask", Completed),
        ("fail", Failed),
        ("error", Failed),
        ("unauthorized", NotActed),
        ("chat", Completed),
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
    world.agent.finish();
    assert_eq!(
        events.next().unwrap()["result"]["statusUpdate"]["status"]["state"],
        "TASK_STATE_COMPLETED"
    );
    assert_eq!(events.next(), None);
    assert_eq!(world.story(), [Admitted, Started, Completed]);
}

#[test]
fn a_stream_whose_caller_has_left_is_still_followed() {
    let world = World::proxy();
    drop(streaming(&world));
    world.agent.finish();
    until(|| world.story() == [Admitted, Started, Completed]);
}

#[test]
fn a_task_that_outlives_its_call_is_followed_to_its_end() {
    let world = World::proxy();
    world.begin(world.order("working"));
    until(|| world.agent.was_asked("GetTask"));
    assert_eq!(world.story(), [Admitted, Started]);
    world.agent.finish();
    until(|| world.story() == [Admitted, Started, Completed]);
}

#[test]
fn an_end_that_a_reader_sees_first_is_recorded_before_it_is_told() {
    let world = World::proxy();
    world.begin(world.order("working"));
    assert_eq!(
        state(&world.about("CancelTask", "t1", &world.sender)),
        "CANCELED"
    );
    assert_eq!(world.story(), [Admitted, Started, Failed]);
}

#[test]
fn a_blocking_caller_gets_the_whole_task_once_it_has_ended() {
    for (carrier, subscribes) in [
        (Carrier::A2a10, true),
        (Carrier::A2a10, false),
        (Carrier::A2a03, true),
    ] {
        let world = World::proxy();
        let is_subscription = |call: &Value| call["method"] == "SubscribeToTask";
        world.agent.intercept(move |_, call| {
            (is_subscription(call) && !subscribes).then(|| error(call, -32004))
        });
        let call = world.sign(world.order("working").with_carrier(carrier));
        let answer = thread::scope(|scope| {
            let caller = scope.spawn(|| world.call(&call));
            until(|| world.agent.calls().len() > 2);
            world.agent.finish();
            caller.join().unwrap()
        });
        let task = if carrier == Carrier::A2a10 {
            &answer["result"]["task"]
        } else {
            &answer["result"]
        };
        assert_eq!(
            (&answer["id"], &task["artifacts"][0]["parts"][0]["text"]),
            (&call["id"], &json!("The work"))
        );
        assert_eq!(world.story(), [Admitted, Started, Completed]);
        assert!(!world.agent.was_asked("tasks/resubscribe"));
    }
}

#[test]
fn a_blocking_call_can_be_left_as_it_is() {
    let world = World::guarded(|guard| guard.danger_keep_calls_blocking());
    world.call(&world.sign(world.order("Fix it")));
    assert_eq!(world.agent.sends()[0]["params"].get("configuration"), None);
}

#[test]
fn a_task_that_the_agent_has_lost_is_recorded_as_failed() {
    let world = World::proxy();
    world.begin(world.order("working"));
    world.agent.forget();
    let polls = world.agent.times_asked("GetTask");
    until(|| world.agent.times_asked("GetTask") > polls + 3);
    assert_eq!(
        world.story(),
        [Admitted, Started],
        "one of its workers may only be behind"
    );
    world.clock.advance(Duration::from_secs(20));
    until(|| world.story() == [Admitted, Started, Failed]);
}

#[test]
fn a_blocking_caller_hears_why_its_task_cannot_be_followed_and_it_can_still_be_stopped() {
    for (code, seconds) in [(-32601, 0), (-32001, 10), (-32603, 10)] {
        let world = World::proxy();
        world
            .agent
            .intercept(move |_, call| call["params"]["id"].is_string().then(|| error(call, code)));
        let told = thread::scope(|scope| {
            let caller = scope.spawn(|| world.call(&world.sign(world.order("working"))));
            until(|| caller.is_finished() || world.agent.times_asked("GetTask") > 1);
            world.clock.advance(Duration::from_secs(seconds));
            caller.join().unwrap()["error"]["message"].to_string()
        });
        assert!(
            ["t1", "may have acted", "--danger-keep-calls-blocking"]
                .iter()
                .all(|it| told.contains(it)),
            "{told}"
        );
        world.agent.recover();
        world.revoke();
        until(|| world.agent.states() == ["CANCELED"]);
    }
}

#[test]
fn a_stream_that_breaks_off_does_not_pass_for_whole() {
    let world = World::proxy();
    let (breaker, broken) = tokio::sync::oneshot::channel::<()>();
    let mut broken = Some(broken);
    world.agent.intercept(move |_, call| {
        let (first, broken) = (
            format!("data: {}\n\n", odd_answer(call, "1")),
            broken.take()?,
        );
        let events = stream::iter([Ok(first)])
            .chain(stream::once(async { broken.await.map(|()| String::new()) }));
        Some(
            (
                [("content-type", "text/event-stream")],
                Body::from_stream(events),
            )
                .into_response(),
        )
    });
    let mut events =
        world.stream(&world.sign(world.order("Fix it").with_carrier(Carrier::A2a10Stream)));
    assert_eq!(state(&events.next().unwrap()), "WORKING");
    drop(breaker);
    assert!(
        events.next().unwrap()["error"]["message"]
            .as_str()
            .unwrap()
            .contains("may go on")
    );
}

/// The text of an answer with a task `t1` that is working, and has `odd` JSON in its metadata.
fn odd_answer(call: &Value, odd: &str) -> String {
    let task = json!({"id": "t1", "contextId": "c1", "status": {"state": "TASK_STATE_WORKING"}, "metadata": {"x": "ODD"}});
    result(call, json!({"task": task}))
        .to_string()
        .replace(r#""ODD""#, odd)
}

#[test]
fn an_answer_that_is_not_quite_json_loses_no_task() {
    let deep = format!("{}{}", "[".repeat(300), "]".repeat(300));
    for odd in [r#""\ud83c""#, "NaN", r#"["a \" NaN", -Infinity]"#, &deep] {
        for carrier in [Carrier::A2a10, Carrier::A2a10Stream] {
            let (world, owned) = (World::proxy(), odd.to_owned());
            world
                .agent
                .intercept(move |_, call| match call["method"].as_str()? {
                    "SendMessage" => {
                        Some(format!("\u{feff}{}", odd_answer(call, &owned)).into_response())
                    }
                    "SendStreamingMessage" => {
                        let event = format!("data: {}\n\n", odd_answer(call, &owned));
                        Some(([("content-type", "text/event-stream")], event).into_response())
                    }
                    _ => None,
                });
            let call = at_once(world.sign(world.order("Fix it").with_carrier(carrier)));
            let answer = world
                .request("POST", "/", &[], &call.to_string())
                .into_body()
                .read_to_string();
            assert!(
                answer.unwrap().contains(odd),
                "the caller gets it as it was"
            );
            let (jobs, _) = world
                .executor
                .view(world.executor.did())
                .jobs(None)
                .unwrap();
            assert_eq!(jobs[0].task_id.as_deref(), Some("t1"), "{odd}");
        }
    }
}

#[test]
fn a_compressed_answer_is_read_and_passed_on_plain() {
    use async_compression::tokio::bufread::{GzipEncoder, ZlibEncoder};
    use tokio_util::io::ReaderStream;
    for (coding, is_stream) in [("gzip", false), ("deflate", false), ("gzip", true)] {
        let world = World::proxy();
        world.agent.intercept(move |_, call| {
            let task = result(
                call,
                json!({"task": {"id": "t1", "status": {"state": "TASK_STATE_COMPLETED"}}}),
            );
            let (media_type, text) = match is_stream {
                true => ("text/event-stream", format!("data: {task}\n\n")),
                false => ("application/json", task.to_string()),
            };
            let body = match coding {
                "gzip" => Body::from_stream(ReaderStream::new(GzipEncoder::new(Cursor::new(text)))),
                _ => Body::from_stream(ReaderStream::new(ZlibEncoder::new(Cursor::new(text)))),
            };
            Some(
                (
                    [("content-encoding", coding), ("content-type", media_type)],
                    body,
                )
                    .into_response(),
            )
        });
        let answer = match is_stream {
            true => world
                .stream(&world.sign(world.order("Fix it").with_carrier(Carrier::A2a10Stream)))
                .next()
                .unwrap(),
            false => world.call(&world.sign(world.order("Fix it"))),
        };
        assert_eq!(
            (state(&answer), world.story()),
            ("COMPLETED", vec![Admitted, Started, Completed])
        );
    }
}

#[test]
fn a_message_may_be_as_long_as_the_operator_allows() {
    let world = World::proxy();
    let photo = world
        .order("Look")
        .with_part(Part::raw(&vec![7; 3_300_000]));
    let refused = world.call(&world.sign(photo.clone()));
    assert!(
        refused["error"]["message"]
            .as_str()
            .unwrap()
            .contains("quotas.message_bytes")
    );
    std::fs::write(
        world.home.path().join("config.toml"),
        "quotas.message_bytes = 8_000_000",
    )
    .unwrap();
    world.call(&world.sign(world.order("Fix it")));
    world.agent.intercept(|_, call| {
        Some(Json(result(call, json!({"message": {"parts": []}}))).into_response())
    });
    assert!(world.call(&world.sign(photo))["result"]["message"].is_object());
    assert_eq!(
        world.agent.sends()[1]["params"]["message"]["parts"][1]["raw"]
            .as_str()
            .unwrap()
            .len(),
        4_400_000
    );
}

#[test]
fn a_task_has_its_owner_even_if_the_agent_reported_on_it_before_it_answered() {
    let world = World::proxy();
    let (node, id) = (world.executor.clone(), world.id("own"));
    world
        .agent
        .intercept(move |_, _| node.finish(id, Report::completed()).ok().and(None));
    world.call(&world.sign(world.order("Fix it").with_jti("own")));
    assert_eq!(
        state(&world.about("GetTask", "t1", &world.sender)),
        "COMPLETED"
    );
    assert_eq!(world.story(), [Admitted, Started, Completed]);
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
    world.begin(world.order("working").with_lifetime(Duration::from_secs(1)));
    world.clock.advance(Duration::from_secs(1));
    until(|| world.agent.was_asked("CancelTask"));
    world.agent.finish();
    assert_eq!(
        events.last().unwrap()["result"]["statusUpdate"]["status"]["state"],
        "TASK_STATE_COMPLETED"
    );
}

#[test]
fn stopping_lets_a_call_finish() {
    let world = World::proxy();
    let mut events = streaming(&world);
    world.stop.cancel();
    world.agent.finish();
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
