use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::header::{self, HeaderValue};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use axum::response::Response;
use csb_envelope::{Code, Refusal};
use csb_node::Verdict;
use serde_json::{Value, json};
use tokio::time::timeout;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use super::reply::Version;
use crate::upstream::Unreached;

pub(super) type AgentService = BoxCloneSyncService<Request, Response, Infallible>;

/// The most that is read of one answer, or of one event in a stream.
pub(super) const MAX_ANSWER_BYTES: usize = 64 << 20;

/// How long the agent may take over anything but an instruction, which has its own expiry.
const TIME_LIMIT: Duration = Duration::from_secs(30);

/// The service below the guard, called with one caller's credentials and version of A2A.
#[derive(Clone)]
pub(super) struct Agent {
    service: AgentService,
    head: Parts,
    version: Version,
}

impl Agent {
    pub(super) fn new(service: AgentService, mut head: Parts, version: Version) -> Self {
        let own = head
            .headers
            .keys()
            .filter(|name| name.as_str().starts_with("csb-"));
        // The body is rebuilt, and the answer is read here.
        let stale = [
            header::ACCEPT_ENCODING,
            header::CONTENT_ENCODING,
            header::CONTENT_LENGTH,
            header::IF_MODIFIED_SINCE,
            header::IF_NONE_MATCH,
            header::TRANSFER_ENCODING,
        ];
        for name in own.cloned().chain(stale).collect::<Vec<_>>() {
            head.headers.remove(name);
        }
        let json = HeaderValue::from_static("application/json");
        head.headers.insert(header::CONTENT_TYPE, json);
        head.uri = Uri::try_from(head.uri.path()).unwrap_or_default();
        Self {
            service,
            head,
            version,
        }
    }

    /// Sends an admitted instruction, and waits for as long as the agent takes.
    pub(super) async fn instruct(&self, call: String, verdict: Verdict) -> Response {
        let mut request = self.request(call);
        request.extensions_mut().insert(verdict);
        self.send(request).await
    }

    /// Makes a call that holds no instruction.
    pub(super) async fn ask(&self, call: &Value) -> Result<Response, Refusal> {
        let response = timeout(TIME_LIMIT, self.send(self.request(call.to_string()))).await;
        let response = response.map_err(|_| no_answer())?;
        fault_in(&response).map_or(Ok(response), Err)
    }

    pub(super) async fn fetch_task(&self, id: &str) -> Option<Value> {
        self.about_task(["tasks/get", "GetTask"], id).await
    }

    pub(super) async fn cancel_task(&self, id: &str) -> Option<Value> {
        self.about_task(["tasks/cancel", "CancelTask"], id).await
    }

    pub(super) async fn card(&self) -> Option<Value> {
        self.json(Request::from_parts(self.head.clone(), Body::empty()))
            .await
    }

    /// An error here says nothing of the instruction, so it counts as no answer.
    async fn about_task(&self, [old, new]: [&str; 2], id: &str) -> Option<Value> {
        let method = if self.version == Version::V03 {
            old
        } else {
            new
        };
        let call = json!({"jsonrpc": "2.0", "id": "csb", "method": method, "params": {"id": id}});
        let mut request = self.request(call.to_string());
        request.headers_mut().remove(header::ACCEPT);
        self.json(request)
            .await
            .filter(|answer| answer.get("result").is_some())
    }

    async fn json(&self, request: Request) -> Option<Value> {
        let read = async { to_bytes(self.send(request).await.into_body(), MAX_ANSWER_BYTES).await };
        serde_json::from_slice(&timeout(TIME_LIMIT, read).await.ok()?.ok()?).ok()
    }

    fn request(&self, call: String) -> Request {
        Request::from_parts(self.head.clone(), call.into())
    }

    async fn send(&self, request: Request) -> Response {
        let Ok(response) = self.service.clone().oneshot(request).await;
        response
    }
}

/// Why `response` is no answer from an agent, if it is none.
pub(super) fn fault_in(response: &Response) -> Option<Refusal> {
    let status = response.status();
    let (reason, next_step) = if response.extensions().get::<Unreached>().is_some() {
        (
            "the agent cannot be reached".into(),
            "It has not run, and has spent nothing. Once the agent is back, sign it again with the same `jti`.",
        )
    } else if status == StatusCode::BAD_GATEWAY {
        return Some(no_answer());
    } else if status.is_redirection() {
        (
            format!("the agent answered {status}, and redirects are not followed"),
            "Have the operator give the exact address of the agent's JSON-RPC endpoint.",
        )
    } else {
        return None;
    };
    Some(Refusal::new(Code::Unavailable, reason, next_step))
}

pub(super) fn no_answer() -> Refusal {
    Refusal::new(
        Code::Unavailable,
        "the agent gave no whole answer, and may have acted",
        "Find out what it did before you send a new instruction.",
    )
}
