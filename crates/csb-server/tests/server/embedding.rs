//! The guard as a layer in a host's own router.

use axum::body::Body;
use axum::http::Request;
use axum::routing::post;
use axum::{Extension, Router};
use csb_node::Verdict;
use csb_server::{Api, Guard};
use tower::ServiceExt;

use crate::agent::Agent;
use crate::world::{World, at_once, rpc, until};

#[test]
fn the_handler_gets_the_verdict_and_its_other_routes_are_shut() {
    let world = World::alone();
    let agent = async |Extension(verdict): Extension<Verdict>| verdict.admitted().unwrap().text();
    let app = Router::new()
        .route("/a2a", post(agent))
        .route("/message:send", post(async || "reached"))
        .layer(
            Guard::new(world.executor.clone())
                .with_path("/a2a")
                .require_scope("docs".parse().unwrap()),
        )
        .merge(Api::new(world.executor.clone()).router());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let send = |path: &str, call: serde_json::Value| {
        runtime.block_on(async {
            let request = Request::post(path).body(Body::from(call.to_string()));
            let response = app.clone().oneshot(request.unwrap()).await.unwrap();
            let status = response.status().as_u16();
            (
                status,
                axum::body::to_bytes(response.into_body(), 4096)
                    .await
                    .unwrap(),
            )
        })
    };
    let signed = || world.sign(world.order("Fix it"));
    assert_eq!(send("/a2a", signed()), (200, "Fix it".into()));
    assert_eq!(send("/message:send", signed()).0, 404);
    assert_eq!(
        send(
            "/message:send",
            rpc("GetTask", serde_json::json!({"id": "t1"}))
        )
        .0,
        404
    );
    assert_eq!(send("/v1/admit", signed()).0, 200);
}

#[test]
fn a_layer_follows_and_cancels_a_task_with_what_the_layers_above_it_added() {
    #[derive(Clone)]
    struct User;
    let (world, agent) = (World::alone(), Agent::at("http://inside/"));
    let needs_user = async |_: Extension<User>, request: Request<Body>| request;
    let app = (agent
        .router()
        .layer(axum::middleware::map_request(needs_user)))
    .layer(Guard::new(world.executor.clone()).require_scope("docs".parse().unwrap()))
    .layer(Extension(User));
    let call = Request::post("/").body(Body::from(
        at_once(world.sign(world.order("working"))).to_string(),
    ));
    world
        .runtime
        .block_on(app.clone().oneshot(call.unwrap()))
        .unwrap();
    world.revoke();
    until(|| agent.states() == ["CANCELED"]);
}

#[test]
fn a_guard_around_an_agent_takes_up_what_an_earlier_run_held() {
    let (mut world, agent) = (World::alone(), Agent::at("http://inside/"));
    let guard = Guard::new(world.executor.clone()).require_scope("docs".parse().unwrap());
    let call = Request::post("/").body(Body::from(at_once(world.contested()).to_string()));
    world
        .runtime
        .block_on(agent.router().layer(guard.clone()).oneshot(call.unwrap()))
        .unwrap();
    world.decide(true);
    world.kill();

    let _guarded = world
        .runtime
        .block_on(async { guard.around(agent.router()) });
    until(|| agent.states() == ["COMPLETED"]);
}
