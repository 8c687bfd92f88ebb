//! Answers that are given before the request's body has been read.

use std::num::NonZeroU32;

use axum::Router;
use csb_envelope::MAX_MESSAGE_BYTES;
use csb_server::{Api, Guard};

use crate::wire::Wire;
use crate::world::World;

const OVER: usize = MAX_MESSAGE_BYTES + 1;

#[test]
fn an_early_answer_leaves_the_connection_usable() {
    for world in [World::alone(), World::proxy()] {
        let host = format!("authorization: {}\r\n", world.bearer(&world.executor));
        for (path, headers, status) in [
            ("/v1/events/1/ack", host.as_str(), 200),
            ("/v1/events/1/ack", "", 401),
            ("/nowhere", "", 404),
            ("/healthz", "", 405),
        ] {
            let statuses = Wire::to(&world.url).post_late_twice(path, headers);
            assert_eq!(statuses, [status; 2], "{path}");
        }
    }

    let world = World::with(|server, _, _| server.with_rate_limit(NonZeroU32::MIN));
    assert_eq!(world.get("/metrics", None).0, 200);
    assert_eq!(
        Wire::to(&world.url).post_late_twice("/v1/admit", ""),
        [429; 2]
    );
}

#[test]
fn so_it_does_in_a_hosts_own_server() {
    let world = World::alone();
    let app = Router::new()
        .layer(Guard::new(world.executor.clone()))
        .merge(Api::new(world.executor.clone()).router());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"));
    let listener = listener.unwrap();
    let mut wire = Wire::to(&listener.local_addr().unwrap().to_string());
    runtime.spawn(async { axum::serve(listener, app).await });
    assert_eq!(wire.post_late_twice("/v1/events/1/ack", ""), [401; 2]);
    assert_eq!(wire.post_late_twice("/healthz", ""), [405; 2]);
    assert_eq!(wire.post_late_twice("/nowhere", ""), [404; 2]);
}

#[test]
fn a_body_past_the_limit_is_refused_before_its_end() {
    let world = World::alone();
    for (headers, start) in [
        (format!("content-length: {OVER}\r\n"), String::new()),
        (
            format!("content-length: {OVER}\r\nexpect: 100-continue\r\n"),
            String::new(),
        ),
        (
            "transfer-encoding: chunked\r\n".into(),
            format!("{OVER:x}\r\n{}", " ".repeat(OVER)),
        ),
    ] {
        let mut wire = Wire::to(&world.url);
        wire.post("/v1/admit", &headers);
        wire.send(&start);
        let (status, answer) = wire.answer();
        assert_eq!(status, 413, "{headers}");
        assert!(answer.contains("too_large"), "{answer}");
    }
}

/// Most clients look for an answer only once they have sent everything.
#[test]
fn the_sender_of_a_body_past_the_limit_hears_why() {
    let world = World::proxy();
    // More than the sockets' buffers hold.
    let body = " ".repeat(8 * MAX_MESSAGE_BYTES);
    for path in ["/v1/admit", "/v1/import", "/"] {
        let answer = world.post(path, None, &body).1.to_string();
        assert!(answer.contains("over the limit"), "{path}: {answer}");
    }

    let mut wire = Wire::to(&world.url);
    wire.post(
        "/v1/admit",
        "transfer-encoding: chunked\r\nexpect: 100-continue\r\n",
    );
    assert_eq!(wire.answer().0, 100);
    wire.send(&format!("{:x}\r\n{body}\r\n0\r\n\r\n", body.len()));
    assert_eq!(wire.answer().0, 413);
}
