use axum::Json;
use axum::body::Bytes;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use csb_envelope::json::Object;
use csb_envelope::{Code, EXTENSION_URI, InstructionId, Refusal};
use csb_node::{Status, Verdict};
use serde_json::{Value, json};

use super::{VERDICT_KEY, events};

/// How to answer one call in the agent's stead, in the terms of the caller's version of A2A.
#[derive(Clone, Debug, Default)]
pub(super) struct Reply {
    pub(super) id: Value,
    pub(super) version: Version,
    pub(super) is_stream: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Version {
    V03,
    #[default]
    V10,
}

/// JSON-RPC errors, by their codes.
#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    InvalidRequest = -32600,
    NoMethod = -32601,
    Agent = -32603,
    NoPush = -32003,
    /// A2A has no code for this, so it is the one that JSON-RPC leaves to servers.
    Forbidden = -32000,
}

/// The agent's names for a task.
#[derive(Clone, Debug)]
pub(super) struct TaskName {
    pub(super) id: String,
    pub(super) context: String,
}

impl Reply {
    pub(super) fn error(&self, fault: Fault, refusal: &Refusal) -> Response {
        Json(self.error_body(fault, refusal)).into_response()
    }

    pub(super) fn error_event(&self, refusal: &Refusal) -> Bytes {
        events::encode(&self.error_body(Fault::Agent, refusal))
    }

    fn error_body(&self, fault: Fault, refusal: &Refusal) -> Value {
        let detail = json!({
            "@type": "type.googleapis.com/google.rpc.ErrorInfo",
            "reason": refusal.code().as_str().to_uppercase(),
            "domain": EXTENSION_URI,
            "metadata": refusal,
        });
        let error = json!({"code": fault as i32, "message": refusal.to_string(), "data": [detail]});
        json!({"jsonrpc": "2.0", "id": self.id, "error": error})
    }

    /// A finished task that stands for an instruction which the agent did not get.
    ///
    /// `first` is the agent's task for the instruction that a duplicate repeats.
    pub(super) fn verdict(
        &self,
        verdict: &Verdict,
        id: Option<InstructionId>,
        first: Option<&str>,
    ) -> Response {
        if let Some(refusal) = verdict
            .refusal()
            .filter(|refusal| refusal.code() == Code::Unavailable)
        {
            return self.error(Fault::Agent, refusal);
        }
        let name = format!("csb-{}", uuid());
        let task = TaskName {
            id: name.clone(),
            context: name,
        };
        let (state, text) = match verdict.status() {
            Status::Admitted => (
                "completed",
                "Noted. It only informs, so nothing was run.".into(),
            ),
            Status::Duplicate => {
                let place = first.map(|task| format!(" See the task {task}."));
                (
                    "rejected",
                    format!("{verdict}.{}", place.unwrap_or_default()),
                )
            }
            _ => ("rejected", format!("{verdict}. {}", verdict.next_step())),
        };
        let mut body = Object::from_iter([
            ("id".into(), task.id.as_str().into()),
            ("contextId".into(), task.context.as_str().into()),
            ("status".into(), self.status(&task, state, &text)),
            ("metadata".into(), metadata(verdict, id, first)),
        ]);
        let (result, header) = match self.version {
            Version::V10 => (json!({"task": body}), "a2a-extensions"),
            Version::V03 => {
                body.insert("kind".into(), "task".into());
                (body.into(), "x-a2a-extensions")
            }
        };
        let (body, echo) = (self.result(result), [(header, EXTENSION_URI)]);
        if !self.is_stream {
            return (echo, Json(body)).into_response();
        }
        let headers = [
            (CONTENT_TYPE, events::MEDIA_TYPE),
            (CACHE_CONTROL, "no-store"),
        ];
        (echo, headers, events::encode(&body)).into_response()
    }

    /// The last event of a stream whose instruction has lost its authority.
    pub(super) fn cut(
        &self,
        task: Option<&TaskName>,
        verdict: &Verdict,
        refusal: &Refusal,
    ) -> Bytes {
        let Some(task) = task else {
            return self.error_event(refusal);
        };
        let mut update = Object::from_iter([
            ("taskId".into(), task.id.as_str().into()),
            ("contextId".into(), task.context.as_str().into()),
            (
                "status".into(),
                self.status(task, "canceled", &verdict.to_string()),
            ),
            ("metadata".into(), metadata(verdict, None, None)),
        ]);
        events::encode(&self.result(match self.version {
            Version::V10 => json!({"statusUpdate": update}),
            Version::V03 => {
                update.extend([
                    ("kind".into(), "status-update".into()),
                    ("final".into(), true.into()),
                ]);
                update.into()
            }
        }))
    }

    fn status(&self, task: &TaskName, state: &str, text: &str) -> Value {
        match self.version {
            Version::V10 => json!({
                "state": format!("TASK_STATE_{}", state.to_uppercase()),
                "message": {
                    "messageId": uuid(), "taskId": task.id, "contextId": task.context,
                    "role": "ROLE_AGENT", "parts": [{"text": text}],
                },
            }),
            Version::V03 => json!({
                "state": state,
                "message": {
                    "kind": "message", "messageId": uuid(), "taskId": task.id, "contextId": task.context,
                    "role": "agent", "parts": [{"kind": "text", "text": text}],
                },
            }),
        }
    }

    fn result(&self, result: Value) -> Value {
        json!({"jsonrpc": "2.0", "id": self.id, "result": result})
    }
}

fn metadata(verdict: &Verdict, id: Option<InstructionId>, first: Option<&str>) -> Value {
    let mut verdict = json!(verdict);
    if let Some(members) = verdict.as_object_mut() {
        members.extend(id.map(|id| ("instruction_id".into(), json!(id))));
        members.extend(first.map(|task| ("task_id".into(), task.into())));
    }
    json!({VERDICT_KEY: verdict})
}

fn uuid() -> String {
    uuid::Uuid::new_v4().to_string()
}
