//! When the agent did nothing, a retry runs once. When it may have acted, a retry never runs.

use std::io::{BufRead, BufReader, Read, Write};
use std::thread;
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use csb_envelope::Carrier;
use csb_sig::rules::Approvers;
use serde_json::json;

use crate::agent::error;
use crate::refunds::policy;
use crate::world::{World, read, state, until, verdict};

fn single_use() -> World {
    let mut world = World::proxy();
    world.chain = world
        .origin
        .grant(world.terms_under(policy(Approvers::new())).with_max_uses(1))
        .unwrap();
    world
}

#[test]
fn what_the_agent_turns_away_keeps_its_cause_and_spends_nothing() {
    let world = single_use();
    let send = |carrier| {
        let call = world.sign(
            world
                .refund_order(300)
                .with_jti("once")
                .with_carrier(carrier),
        );
        world.request("POST", "/", &[], &call.to_string())
    };
    for carrier in [Carrier::A2a10, Carrier::A2a03Stream] {
        for (status, header) in [
            (401, "www-authenticate"),
            (403, "www-authenticate"),
            (429, "retry-after"),
        ] {
            let status = StatusCode::from_u16(status).unwrap();
            world.agent.intercept(move |_, _| {
                Some((status, [(header, "7")], "the agent's own words").into_response())
            });
            let response = send(carrier);
            assert!(
                response.headers()[header] == "7"
                    && response.headers()["csb-outcome"] == "not_acted"
            );
            assert_eq!(
                read(response),
                (status.as_u16(), json!("the agent's own words"))
            );
        }
        for code in [-32009, -32008, -32005, -32601] {
            world
                .agent
                .intercept(move |_, call| Some(error(call, code)));
            assert_eq!(
                read(send(carrier)).1["error"],
                json!({"code": code, "message": "the agent's own words"})
            );
        }
    }
    assert_eq!(world.left(), 2000);
    world.agent.recover();
    assert_eq!(state(&read(send(Carrier::A2a10)).1), "COMPLETED");
    assert_eq!(
        verdict(&read(send(Carrier::A2a10)).1)["status"],
        "duplicate"
    );
    assert_eq!(world.agent.states().len(), 1);
}

#[test]
fn after_a_server_error_the_advice_is_that_it_may_have_acted() {
    let world = single_use();
    world.agent.intercept(|_, call| {
        Some((StatusCode::SERVICE_UNAVAILABLE, error(call, -32009)).into_response())
    });
    let send = || world.call(&world.sign(world.refund_order(300).with_jti("once")));
    let told = send()["error"]["message"].to_string();
    assert!(
        ["503", "the agent's own words", "may have acted"]
            .iter()
            .all(|it| told.contains(it)),
        "{told}"
    );
    world.agent.recover();
    assert_eq!(
        (
            &verdict(&send())["status"],
            world.agent.sends().len(),
            world.left()
        ),
        (&json!("duplicate"), 1, 1700)
    );
}

#[test]
fn a_duplicate_names_a_task_that_shows_what_became_of_a_lost_answer() {
    let world = World::proxy();
    let send = || world.call(&world.sign(world.order("lose").with_jti("once")));
    assert_eq!(send()["error"]["code"], -32603);
    let task = verdict(&send())["task_id"].as_str().unwrap().to_owned();
    world.agent.finish();
    until(|| world.about("GetTask", &task, &world.sender)["result"]["artifacts"].is_array());
}

#[test]
fn no_message_goes_on_a_connection_that_the_agent_may_be_closing() {
    let mut world = World::alone();
    let agent = world.guard_a_socket(|guard| guard.danger_allow_any_scope());
    for _ in 0..2 {
        thread::scope(|scope| {
            let caller = scope.spawn(|| world.call(&world.sign(world.order("Hi"))));
            let mut socket = BufReader::new(agent.accept().unwrap().0);
            socket
                .get_ref()
                .set_read_timeout(Some(Duration::from_secs(30)))
                .unwrap();
            socket
                .by_ref()
                .lines()
                .find(|line| line.as_ref().unwrap().is_empty());
            let body = r#"{"result": {"message": {"parts": []}}}"#;
            write!(
                socket.get_mut(),
                "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            )
            .unwrap();
            assert!(caller.join().unwrap()["result"].is_object());
            // The guard closes it first.
            socket.read_to_end(&mut Vec::new()).unwrap();
        });
    }
}

#[test]
fn an_error_for_a_stream_of_0_3_is_an_event() {
    let world = World::proxy();
    let [error] = &Vec::from_iter(
        world.stream(&world.sign(world.order("break").with_carrier(Carrier::A2a03Stream))),
    )[..] else {
        panic!()
    };
    assert!(
        error["error"]["message"]
            .as_str()
            .unwrap()
            .contains("may have acted")
    );
}
