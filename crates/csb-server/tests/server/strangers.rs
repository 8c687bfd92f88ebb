//! What slow, large and unauthorised callers cost the others.

use std::convert::Infallible;
use std::num::NonZeroU32;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::http::Request;
use axum::routing::post;
use axum::{Json, Router};
use csb_envelope::{Level, Part, Scopes};
use csb_server::{Api, Guard, Upstream};
use csb_sig::{Chain, Order};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;
use tower::ServiceExt;

use crate::wire::Wire;
use crate::world::{World, verdict};

/// Serves `guard` in a host's own server, before an agent that answers "ran".
fn embed(runtime: &Runtime, guard: Guard) -> String {
    let agent = Router::new().route("/", post(async || Json(json!({"result": "ran"}))));
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"));
    let listener = listener.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    runtime.spawn(async { axum::serve(listener, agent.layer(guard)).await });
    address
}

/// Sends `message`, and runs `meanwhile` once the server has begun to wait for it.
fn upload(url: &str, path: &str, message: &Value, meanwhile: impl FnOnce()) -> Value {
    let (mut wire, body) = (Wire::to(url), message.to_string());
    let length = body.len();
    wire.post(
        path,
        &format!("content-length: {length}\r\nexpect: 100-continue\r\n"),
    );
    assert_eq!(wire.answer().0, 100);
    meanwhile();
    wire.send(&body);
    serde_json::from_str(&wire.answer().1).unwrap()
}

#[test]
fn the_time_of_an_upload_does_not_make_a_message_stale() {
    let (world, runtime) = (World::proxy(), Runtime::new().unwrap());
    let guard = Guard::new(world.executor.clone()).require_scope("docs".parse().unwrap());
    let embedded = embed(&runtime, guard);
    let wait = || world.clock.advance(Duration::from_secs(7));
    let slowly = |url, path| upload(url, path, &world.sign(world.order("Fix it")), wait);
    assert_eq!(slowly(&world.url, "/v1/admit")["status"], "admitted");
    assert_eq!(slowly(&world.url, "/")["result"]["task"]["id"], "t1");
    assert_eq!(slowly(&embedded, "/")["result"], "ran");

    let stale = world.sign(world.order("Fix it"));
    wait();
    let answer = upload(&world.url, "/v1/admit", &stale, || {});
    assert_eq!(answer["code"], "clock_skew");
}

#[test]
fn a_guard_that_names_no_scope_runs_only_what_holds_every_scope() {
    let (world, runtime) = (World::alone(), Runtime::new().unwrap());
    let url = embed(&runtime, Guard::new(world.executor.clone()));
    let answer = upload(&url, "/", &world.sign(world.order("Pay")), || {});
    assert_eq!(verdict(&answer)["code"], "scope_violation");
    assert!(answer.to_string().contains("require_scope"), "{answer}");

    let all = Scopes::new(["*"]).unwrap();
    let order = Order::new(world.executor.did(), all, Level::Execute).with_text("Pay");
    let message = world.origin.instruct(&Chain::new(), order).unwrap();
    let answer = upload(&url, "/", &json!(message.envelope()), || {});
    assert_eq!(answer["result"], "ran");
}

#[test]
fn a_revocation_and_a_health_check_pass_the_rate_limit() {
    let world = World::with(|server, guard, url| {
        let server = server.with_upstream(Upstream::new(url).unwrap(), guard);
        server.with_rate_limit(NonZeroU32::MIN)
    });
    assert_eq!(world.get("/metrics", None).0, 200);
    assert_eq!(world.get("/metrics", None).0, 429);
    assert_eq!(world.post("/v1/import", None, "junk").0, 400);
    assert_eq!(world.post("/v1/import", None, " ".repeat(40_000)).0, 429);
    for (length, status) in [(4, 400), (40_000, 429)] {
        let mut wire = Wire::to(&world.url);
        wire.post("/v1/import", "transfer-encoding: chunked\r\n");
        wire.send(&format!(
            "{length:x}\r\n{}\r\n0\r\n\r\n",
            "j".repeat(length)
        ));
        assert_eq!(wire.answer().0, status);
    }
    assert_eq!(world.get("/healthz", None).0, 200);
    world.revoke();
}

#[test]
fn a_large_table_reaches_the_agent_whole() {
    let world = World::proxy();
    let table: Value = (0..5000).map(|id| json!({"id": id, "at": 0.5})).collect();
    let order = world.order("Load").with_part(Part::data(table.clone()));
    assert_eq!(world.call(&world.sign(order))["result"]["task"]["id"], "t1");
    let parts = &world.agent.calls()[0]["params"]["message"]["parts"];
    assert_eq!(parts[1], json!({"data": table}));
}

/// A host's own server may take any number of connections.
#[test]
fn small_bodies_that_stall_give_up_their_room() {
    let world = World::alone();
    let honest = [
        ("/v1/admit", world.sign(world.order("Fix it")).to_string()),
        (
            "/v1/import",
            world.origin.revoke(&world.chain).unwrap().to_string(),
        ),
    ];
    Runtime::new().unwrap().block_on(async {
        for (path, body) in honest {
            let (router, mut crowd) = (Api::new(world.executor.clone()).router(), JoinSet::new());
            // 18 MiB have room for 576 of them.
            for _ in 0..600 {
                let start = stream::iter([Ok::<_, Infallible>(vec![b' '; 32 << 10])]);
                let endless = Body::from_stream(start.chain(stream::pending()));
                let request = Request::post(path).body(endless).unwrap();
                crowd.spawn(router.clone().oneshot(request));
            }
            for _ in 576..600 {
                let dropped = crowd.join_next().await.unwrap().unwrap().unwrap();
                assert_eq!(dropped.status(), 429);
                let text = to_bytes(dropped.into_body(), 4096).await.unwrap();
                assert!(str::from_utf8(&text).unwrap().contains("limit of 18 MiB"));
            }
            let request = Request::post(path).body(Body::from(body)).unwrap();
            assert_eq!(router.oneshot(request).await.unwrap().status(), 200);
        }
    });
}

#[test]
fn a_request_head_is_refused_past_64_kib() {
    let world = World::proxy();
    for (path, within) in [
        ("/healthz", 200),
        ("/v1/notices/ws", 401),
        ("/elsewhere", 404),
    ] {
        for (size, status) in [(64 << 10, within), ((64 << 10) + 1, 431), (100_000, 431)] {
            let start = format!("GET {path} HTTP/1.1\r\nhost: localhost\r\npadding: ");
            let padding = "a".repeat(size - start.len() - 4);
            let mut wire = Wire::to(&world.url);
            wire.offer(&format!("{start}{padding}\r\n\r\n"));
            assert_eq!(wire.answer().0, status, "{path} {size}");
        }
    }
}
