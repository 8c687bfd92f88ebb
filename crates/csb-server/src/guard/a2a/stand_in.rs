//! The tasks and events that the guard makes up, for an instruction that the agent has no task for.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use csb_envelope::{Code, Refusal};
use csb_node::{Job, Stage, Status, TaskStatus, Verdict};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::reply::{Reply, Rpc, Version};
use crate::guard::VERDICT_KEY;

/// How the id of a task that was over at once begins. The rest has all that a later `GetTask` is
/// told, so that a stranger's refusal needs no storage.
const CLOSED_PREFIX: &str = "csb.";

pub(super) struct StandIn {
    id: String,
    context: String,
    /// As A2A 0.3 spells it.
    state: &'static str,
    text: String,
    verdict: Value,
    /// The agent's own message, in place of `text`.
    message: Option<Value>,
}

impl StandIn {
    /// For a `verdict` that leaves nothing to wait for. `job` is the one that it repeats or has stopped.
    pub(super) fn closed(verdict: &Verdict, job: Option<&Job>, reply: &Reply) -> Self {
        let task = job.map(|job| {
            job.task()
                .filter(|_| job.is_accepted())
                .map_or_else(|| job.alias(), String::from)
        });
        let (state, text) = match (verdict.status(), &task) {
            (Status::Admitted, _) => (
                "completed",
                "Noted. It only informs, so nothing was run.".into(),
            ),
            (Status::Duplicate, Some(task)) => {
                ("rejected", format!("{verdict}. See the task {task}."))
            }
            (_, Some(_)) => (
                "rejected",
                format!("{verdict}. The agent may have done some of it."),
            ),
            _ => ("rejected", format!("{verdict}. {}", verdict.next_step())),
        };
        let context = reply.context.clone().unwrap_or_else(uuid);
        let mut written = json!(verdict);
        let summary = json!([
            written.get("status"),
            written.get("code"),
            context,
            uuid().get(..8)
        ]);
        if let Some((members, task)) = written.as_object_mut().zip(task) {
            members.insert("task_id".into(), task.into());
        }
        let id = format!(
            "{CLOSED_PREFIX}{}",
            URL_SAFE_NO_PAD.encode(summary.to_string())
        );
        Self {
            id,
            context,
            state,
            text,
            verdict: written,
            message: None,
        }
    }

    /// The task that [`closed`](Self::closed) gave this `id`, without its reason.
    pub(super) fn from_id(id: &str) -> Option<Self> {
        let summary = URL_SAFE_NO_PAD
            .decode(id.strip_prefix(CLOSED_PREFIX)?)
            .ok()?;
        let (status, code, context, _): (String, Option<Code>, String, String) =
            serde_json::from_slice(&summary).ok()?;
        let state = match status.as_str() {
            "noted" => "completed",
            "refused" | "duplicate" => "rejected",
            _ => return None,
        };
        let text = code.map_or_else(|| status.clone(), |code| format!("{status} ({code})"));
        let verdict = json!({"status": status, "code": code});
        Some(Self {
            id: id.into(),
            context,
            state,
            text,
            verdict,
            message: None,
        })
    }

    /// For a `job` as it stands, under its alias. `reply` is the agent's message, if it answered with one.
    pub(super) fn of_job(job: &Job, verdict: &Verdict, reply: Option<&RawValue>) -> Self {
        let state = match (job.stage(), job.status(), job.ending()) {
            (Stage::Held | Stage::Ready, ..) => "submitted",
            (Stage::Running, ..) => "working",
            (_, TaskStatus::Completed | TaskStatus::Admitted, _) => "completed",
            (_, TaskStatus::Refused, Some((code, _))) if code != Code::Revoked => "rejected",
            (_, _, Some(_)) => "canceled",
            _ => "failed",
        };
        let text = match job.status() {
            status @ (TaskStatus::Completed | TaskStatus::Failed) => {
                format!("The agent has {status} it.")
            }
            TaskStatus::Pending => format!("{verdict}. It runs by itself once it is admitted."),
            _ => verdict.to_string(),
        };
        Self {
            id: job.alias(),
            context: job.context().map_or_else(|| job.alias(), String::from),
            state,
            text,
            verdict: json!(verdict),
            message: reply.and_then(|message| serde_json::from_str(message.get()).ok()),
        }
    }

    /// For the last word on `task`, whose `job` has lost its authority.
    pub(super) fn cut(task: &str, job: &Job, verdict: &Verdict, reply: &Reply) -> Self {
        Self {
            id: reply.alias.as_deref().unwrap_or(task).into(),
            context: job
                .context()
                .or(reply.context.as_deref())
                .unwrap_or_default()
                .into(),
            state: "canceled",
            text: verdict.to_string(),
            verdict: json!(verdict),
            message: None,
        }
    }

    /// What a reader who did not send `job` is told of its stop. The full reason can quote arguments.
    pub(super) fn bare_verdict(job: &Job) -> Verdict {
        let code = job.ending().map_or(Code::Revoked, |(code, _)| code);
        let reason =
            "the task's instruction has lost its authority, and its agent is being told to stop";
        Refusal::new(code, reason, "Send a new instruction.").into()
    }

    pub(super) fn is_canceled(&self) -> bool {
        self.state == "canceled"
    }

    /// As the result of a send, or the first event of a stream.
    pub(super) fn as_answer(&self, reply: &Reply) -> Rpc {
        reply.wrapped("task", &self.task(reply.version))
    }

    /// As the result of a call about the task.
    pub(super) fn as_task(&self, reply: &Reply) -> Rpc {
        reply.bare(&self.task(reply.version))
    }

    /// As the last event of a stream.
    pub(super) fn as_update(&self, reply: &Reply) -> Rpc {
        let mut update = self.object("taskId", "status-update", reply.version);
        update.extend((reply.version == Version::V03).then(|| ("final".into(), true.into())));
        reply.wrapped("statusUpdate", &Value::from(update).to_string())
    }

    fn task(&self, version: Version) -> String {
        Value::from(self.object("id", "task", version)).to_string()
    }

    fn object(
        &self,
        id_name: &str,
        kind: &str,
        version: Version,
    ) -> serde_json::Map<String, Value> {
        let (id, context, text) = (&self.id, &self.context, &self.text);
        let (state, message) = match version {
            Version::V10 => (
                format!("TASK_STATE_{}", self.state.to_uppercase()),
                json!({"messageId": uuid(), "taskId": id, "contextId": context, "role": "ROLE_AGENT", "parts": [{"text": text}]}),
            ),
            Version::V03 => (
                self.state.into(),
                json!({
                    "kind": "message", "messageId": uuid(), "taskId": id, "contextId": context,
                    "role": "agent", "parts": [{"kind": "text", "text": text}],
                }),
            ),
        };
        let members = [
            (id_name, json!(id)),
            ("contextId", json!(context)),
            (
                "status",
                json!({"state": state, "message": self.message.as_ref().unwrap_or(&message)}),
            ),
            ("metadata", json!({VERDICT_KEY: self.verdict})),
        ];
        let tag = (version == Version::V03).then(|| ("kind", json!(kind)));
        members
            .into_iter()
            .chain(tag)
            .map(|(name, value)| (name.into(), value))
            .collect()
    }
}

fn uuid() -> String {
    uuid::Uuid::new_v4().to_string()
}
