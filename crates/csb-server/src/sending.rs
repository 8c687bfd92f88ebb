//! Posting a signed instruction to an agent, and reading what it answers.

use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::http::Request;
use axum::http::header::CONTENT_TYPE;
use csb_envelope::json::{self, Value};
use csb_envelope::{Carrier, Code, EXTENSION_URI, MESSAGE_BYTES_CEILING, Refusal};
use csb_sig::Message;
use tokio::time::timeout;

use crate::VERDICT_KEY;
use crate::upstream::{Lost, Upstream};

/// What an agent, its guard, or `/v1/admit` answered to [`Upstream::post`]. Nothing in it is signed.
#[derive(Clone, Debug)]
pub struct Reply(Value);

impl Upstream {
    /// Posts `message` with this upstream's credentials, and waits up to `limit` for the answer.
    ///
    /// After an error the instruction may have run, unless the error says that it was not sent. So
    /// retry with the same `jti`.
    pub async fn post(&self, message: &Message, limit: Duration) -> Result<Reply, Refusal> {
        let failed = |reason: String| {
            let next_step = format!(
                "Check the address, and send it again with the `jti` {}, so that it runs once.",
                message.jti()
            );
            Refusal::new(Code::Unavailable, reason, next_step)
        };
        let version = match message.envelope().carrier() {
            Some(Carrier::A2a10) => "1.0",
            Some(Carrier::A2a03 | Carrier::TasksSend | Carrier::Bare) => "0.3",
            _ => {
                return Err(Refusal::malformed(
                    "its carrier is MCP, or asks for a stream",
                    "Choose an A2A carrier that is answered once.",
                ));
            }
        };
        let mut request = Request::post(self.endpoint.clone())
            .header(CONTENT_TYPE, "application/json")
            .header("a2a-version", version)
            .header("a2a-extensions", EXTENSION_URI)
            .body(Body::from(message.to_string()))
            .map_err(|error| failed(error.to_string()))?;
        request.headers_mut().extend(self.credentials.clone());
        let exchange = async {
            let response = self.send(request).await.map_err(|lost| match lost {
                Lost::Unreached => "it was not sent: no connection could be made, or the certificate is not trusted",
                Lost::Broken => "the connection broke before an answer",
            })?;
            let status = response.status();
            let body = to_bytes(response.into_body(), MESSAGE_BYTES_CEILING).await;
            Ok((
                status,
                body.map_err(|_| "the answer broke off, or is over 32 MiB")?,
            ))
        };
        let exchanged = timeout(limit, exchange)
            .await
            .unwrap_or(Err("no answer came in time"));
        let (status, body) = exchanged.map_err(|reason| failed(reason.into()))?;
        let answer = json::parse_trusted_object(&body).ok();
        let is_known = |it: &json::Object| {
            ["result", "error", "status"]
                .iter()
                .any(|name| it.contains_key(*name))
        };
        let answer = answer.filter(is_known).ok_or_else(|| {
            failed(format!(
                "the answer, HTTP {status}, is neither A2A nor a verdict"
            ))
        })?;
        Ok(Reply(answer.into()))
    }
}

impl Reply {
    /// The whole answer.
    pub fn as_json(&self) -> &Value {
        &self.0
    }

    /// The task or the message, which A2A 1.0 wraps and 0.3 does not.
    fn item(&self) -> Option<&Value> {
        let result = self.0.get("result")?;
        result
            .get("task")
            .or(result.get("message"))
            .or(Some(result))
    }

    /// One word for it: the task's state, such as `completed` or `rejected`; `answered` for a message;
    /// `error`; or a verdict's status.
    pub fn state(&self) -> String {
        let state = match self.item() {
            Some(item) => item
                .pointer("/status/state")
                .map_or(Some("answered"), Value::as_str),
            None => self.0.get("status").and_then(Value::as_str),
        };
        let state = state.unwrap_or("error").trim_start_matches("TASK_STATE_");
        state.to_lowercase().replace('-', "_")
    }

    /// Whether the instruction was admitted, and its work has not failed or been cancelled.
    pub fn is_success(&self) -> bool {
        let status = self.verdict().and_then(|verdict| verdict.get("status"));
        let is_good = [
            "completed",
            "answered",
            "admitted",
            "working",
            "submitted",
            "input_required",
        ];
        is_good.contains(&self.state().as_str()) && status.is_none_or(|it| it == "admitted")
    }

    /// The verdict, if the answer is one or has one.
    pub fn verdict(&self) -> Option<&Value> {
        let bare = Some(&self.0).filter(|it| it.get("audit_id").is_some());
        bare.or(self
            .item()
            .and_then(|item| item.get("metadata")?.get(VERDICT_KEY)))
    }

    /// The ids of its task and its conversation, by which to go on.
    pub fn task_and_context(&self) -> (Option<&str>, Option<&str>) {
        let member = |name| self.item()?.get(name)?.as_str();
        (member("id").or(member("taskId")), member("contextId"))
    }

    /// What it says: each part of its artifacts and its message, or its error. A part that is no text is given as JSON.
    pub fn lines(&self) -> Vec<String> {
        let Some(item) = self.item() else {
            let said = [
                "/error/message",
                "/error/reason",
                "/error/next_step",
                "/reason",
                "/next_step",
            ];
            return said
                .iter()
                .filter_map(|at| Some(self.0.pointer(at)?.as_str()?.into()))
                .collect();
        };
        let artifacts = item
            .get("artifacts")
            .and_then(Value::as_array)
            .into_iter()
            .flatten();
        let holders = artifacts
            .chain(item.pointer("/status/message"))
            .chain([item]);
        let parts = holders
            .filter_map(|it| it.get("parts")?.as_array())
            .flatten();
        let line = |part: &Value| match part.get("text").and_then(Value::as_str) {
            Some(text) => text.to_owned(),
            None => part.get("data").unwrap_or(part).to_string(),
        };
        parts.map(line).collect()
    }
}
