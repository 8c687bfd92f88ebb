//! A mock A2A 1.0 agent that keeps what it is sent, and acts as the message's text says.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

#[derive(Clone)]
pub(crate) struct Agent {
    pub(crate) url: String,
    /// Cancel it to let a task that is `working` or `stuck` complete.
    pub(crate) done: CancellationToken,
    shown: Arc<Mutex<&'static str>>,
    seen: Arc<Mutex<Vec<(Uri, HeaderMap, Value)>>>,
}

impl Agent {
    pub(crate) async fn start() -> Self {
        Self::serve(TcpListener::bind("127.0.0.1:0").await.unwrap())
    }

    pub(crate) fn serve(listener: TcpListener) -> Self {
        let agent = Self {
            url: format!("http://{}/rpc", listener.local_addr().unwrap()),
            done: CancellationToken::new(),
            shown: Arc::new(Mutex::new("WORKING")),
            seen: Arc::default(),
        };
        let router = Router::new().route("/.well-known/agent-card.json", get(card));
        let router = router.fallback(answer).with_state(agent.clone());
        tokio::spawn(axum::serve(listener, router).into_future());
        agent
    }

    /// Sets the state that a poll finds, until the task is `done`.
    pub(crate) fn show(&self, state: &'static str) {
        *self.shown.lock().unwrap() = state;
    }

    pub(crate) fn requests(&self) -> Vec<(Uri, HeaderMap, Value)> {
        self.seen.lock().unwrap().clone()
    }

    pub(crate) fn calls(&self) -> Vec<Value> {
        self.requests()
            .into_iter()
            .map(|(_, _, call)| call)
            .collect()
    }

    pub(crate) fn was_asked(&self, method: &str) -> bool {
        self.times_asked(method) > 0
    }

    pub(crate) fn times_asked(&self, method: &str) -> usize {
        self.calls()
            .iter()
            .filter(|call| call["method"] == method)
            .count()
    }
}

async fn card(State(Agent { url, .. }): State<Agent>) -> Json<Value> {
    let interface =
        |binding| json!({"url": url, "protocolBinding": binding, "protocolVersion": "1.0"});
    Json(json!({
        "name": "Mock",
        "url": url,
        "preferredTransport": "GRPC",
        "additionalInterfaces": [{"url": url, "transport": "JSONRPC"}],
        "supportedInterfaces": (["GRPC", "JSONRPC", "HTTP+JSON"].map(interface)),
        "supported_interfaces": [interface("JSONRPC")],
        "signatures": [{"protected": "a", "signature": "b"}],
        "capabilities": {"streaming": true, "pushNotifications": true, "extendedAgentCard": true},
    }))
}

async fn answer(State(agent): State<Agent>, uri: Uri, headers: HeaderMap, body: Bytes) -> Response {
    let call: Value = serde_json::from_slice(&body).unwrap_or_default();
    agent
        .seen
        .lock()
        .unwrap()
        .push((uri, headers, call.clone()));
    let task = |state| json!({"id": "t1", "contextId": "c1", "status": {"state": format!("TASK_STATE_{state}")}});
    let result = |result: Value| json!({"jsonrpc": "2.0", "id": call["id"], "result": result});
    let text = call["params"]["message"]["parts"][0]["text"]
        .as_str()
        .unwrap_or_default();
    let state = match (call["method"].as_str().unwrap_or_default(), text) {
        ("GetTask", _) if agent.done.is_cancelled() => {
            return Json(result(task("COMPLETED"))).into_response();
        }
        ("GetTask" | "ListTasks", _) => {
            return Json(result(task(*agent.shown.lock().unwrap()))).into_response();
        }
        ("CancelTask", _) => return Json(result(task("CANCELED"))).into_response(),
        ("SendStreamingMessage" | "SubscribeToTask", _) => {
            let update =
                json!({"taskId": "t1", "contextId": "c1", "status": task("COMPLETED")["status"]});
            let first = format!(
                ": ping\r\rdata: {}\r\n\r\n",
                result(json!({"task": task("WORKING")}))
            );
            let last = format!("data: {}\n\n", result(json!({"statusUpdate": update})));
            let last = stream::once(async move {
                agent.done.cancelled().await;
                last.into_bytes()
            });
            // A byte at a time, so that every line ending is split.
            let bytes = stream::iter(first.into_bytes())
                .map(|byte| vec![byte])
                .chain(last);
            let body = Body::from_stream(bytes.map(Ok::<_, Infallible>));
            return ([("content-type", "text/event-stream")], body).into_response();
        }
        (_, "redirect") => return Redirect::temporary(&agent.url).into_response(),
        (_, "unauthorized") => return StatusCode::UNAUTHORIZED.into_response(),
        (_, "break") => return StatusCode::BAD_GATEWAY.into_response(),
        (_, "error") => {
            return Json(json!({"id": call["id"], "error": {"code": -32005}})).into_response();
        }
        (_, "fail") => "FAILED",
        (_, "ask") => "INPUT_REQUIRED",
        (_, "auth") => "AUTH_REQUIRED",
        (_, "working") => "WORKING",
        (_, "stuck") => {
            agent.done.cancelled().await;
            "COMPLETED"
        }
        _ => "COMPLETED",
    };
    Json(result(json!({"task": task(state)}))).into_response()
}
