//! The guard as a layer in a host's own router.

use axum::body::Body;
use axum::http::Request;
use axum::routing::post;
use axum::{Extension, Router};
use csb_node::Verdict;
use csb_server::{Api, Guard};
use tower::ServiceExt;

use crate::world::{World, rpc};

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
