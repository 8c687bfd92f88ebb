//! Reading what the agent answers, in either version of A2A.
//!
//! Only the members that the guard needs are decoded. So half an emoji, or nesting of any depth,
//! elsewhere in an answer cannot hide its task.

use axum::http::StatusCode;
use csb_node::{Job, Named};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

pub(super) use self::said::Said;
use crate::guard::gate::{Sighting, State};

mod lenient;
mod said;

pub(super) const NO_TASK: i64 = -32001;
const INTERNAL: i64 = -32603;

/// The errors that an agent gives before it has read the message: JSON-RPC's own but for the params
/// and the internal error, and A2A's for push, a media type, a missing extension and the version. Any other may
/// come from the agent's own code, after it has acted.
const TURNED_AWAY: [i64; 7] = [-32700, -32600, -32601, -32003, -32005, -32008, -32009];

/// Likewise for HTTP. A 303 is not here, since it says that the request was carried out.
const TURNED_AWAY_STATUSES: [u16; 15] = [
    301, 302, 307, 308, 401, 402, 403, 404, 405, 406, 407, 413, 415, 429, 431,
];

/// The longest id of a task or a conversation that is kept.
const MAX_ID_BYTES: usize = 4096;

/// The longest message that is kept for a caller who asks later.
const MAX_REPLY_BYTES: usize = 1 << 20;

/// A JSON-RPC response, or one event of a stream.
#[derive(Debug, Default, Deserialize)]
pub(super) struct Answer {
    result: Option<Box<RawValue>>,
    pub(super) error: Option<Failure>,
}

#[derive(Debug, Deserialize)]
pub(super) struct Failure {
    #[serde(default)]
    pub(super) code: i64,
    #[serde(default)]
    pub(super) message: lenient::Text,
}

/// A task, a message, or an update of a task's status or artifacts.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Item<'a> {
    id: Option<String>,
    #[serde(alias = "task_id")]
    task_id: Option<String>,
    #[serde(alias = "context_id")]
    context_id: Option<String>,
    status: Option<Status<'a>>,
    parts: Option<&'a RawValue>,
    artifact: Option<&'a RawValue>,
    artifacts: Option<&'a RawValue>,
    append: Option<bool>,
    history: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Status<'a> {
    state: Value,
    timestamp: Value,
    message: Option<&'a RawValue>,
}

/// The names under which A2A 1.0 wraps an item.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Wrapper<'a> {
    task: Option<&'a RawValue>,
    message: Option<&'a RawValue>,
    #[serde(alias = "status_update")]
    status_update: Option<&'a RawValue>,
    #[serde(alias = "artifact_update")]
    artifact_update: Option<&'a RawValue>,
}

impl Answer {
    /// An answer that cannot be read has neither a result nor an error.
    pub(super) fn read(text: &str) -> Self {
        serde_json::from_str(&lenient::without_nan(text)).unwrap_or_default()
    }

    pub(super) fn code(&self) -> Option<i64> {
        self.error.as_ref().map(|error| error.code)
    }

    /// The result's item, and the name that wraps it in 1.0.
    pub(super) fn item(&self) -> Option<(&'static str, &RawValue)> {
        let result = self.result.as_deref()?;
        let wrapper: Wrapper<'_> = parse(result)?;
        let kinds = [
            ("task", wrapper.task),
            ("message", wrapper.message),
            ("statusUpdate", wrapper.status_update),
            ("artifactUpdate", wrapper.artifact_update),
        ];
        Some(
            kinds
                .into_iter()
                .find_map(|(kind, item)| Some((kind, item?)))
                .unwrap_or(("task", result)),
        )
    }

    /// What it says as the first answer to the message of `job`, given its HTTP `status`.
    pub(super) fn to_message(&self, job: &Job, status: StatusCode, said: &mut Said) -> Sighting {
        let answered = |what: &dyn std::fmt::Display| format!("the agent answered {what}");
        let state = match self.code() {
            _ if TURNED_AWAY_STATUSES.contains(&status.as_u16()) => {
                State::NotActed(answered(&status))
            }
            _ if status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT => {
                State::Unknown(answered(&status))
            }
            Some(code) if TURNED_AWAY.contains(&code) => {
                State::NotActed(answered(&format_args!("with the error {code}")))
            }
            // The task may have gone on, and can be asked.
            Some(INTERNAL) if job.continues() => {
                State::Unknown(answered(&format_args!("with the error {INTERNAL}")))
            }
            Some(code) => State::Failed(answered(&format_args!("with the error {code}"))),
            None if status.is_client_error() => State::Failed(answered(&status)),
            None => return self.sighting(said, true),
        };
        state.into()
    }

    /// What it says of a task that is known. An error is then about one call, and the task may well go on.
    pub(super) fn about_task(&self, said: &mut Said) -> Sighting {
        match self.code() {
            Some(code) => {
                State::Unknown(format!("the agent answered with the error {code}")).into()
            }
            None => Sighting {
                named: None,
                ..self.sighting(said, false)
            },
        }
    }

    /// How it says that a known task stands.
    pub(super) fn state(&self) -> State {
        self.about_task(&mut Said::new(false)).state
    }

    fn sighting(&self, said: &mut Said, is_first: bool) -> Sighting {
        let read = self
            .item()
            .and_then(|(_, raw)| Some((raw, parse::<Item<'_>>(raw)?)));
        let read = read.map(|(raw, item)| item.sighting(raw, said, is_first));
        read.unwrap_or_else(unreadable)
    }

    /// Whether it has a task whose history shows the message of `job`.
    pub(super) fn has_message_of(&self, job: &Job) -> bool {
        let history = self
            .item()
            .and_then(|(_, task)| parse::<Item<'_>>(task)?.history);
        history
            .map(verdicts_in)
            .unwrap_or_default()
            .iter()
            .any(|verdict| verdict.is_of(job))
    }

    /// What a page of `ListTasks` says of `job`.
    pub(super) fn search(&self, job: &Job, said: &mut Said) -> Option<Page> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct List<'a> {
            #[serde(borrow, default)]
            tasks: Vec<&'a RawValue>,
            next_page_token: Option<String>,
        }
        let list: List<'_> = parse(self.result.as_deref()?)?;
        let next = list.next_page_token.filter(|token| !token.is_empty());
        let mut page = Page {
            found: None,
            has_unknown_work: false,
            next,
        };
        for raw in list.tasks {
            let task: Item<'_> = parse(raw)?;
            let verdicts = task.history.map(verdicts_in).unwrap_or_default();
            if verdicts.iter().any(|verdict| verdict.is_of(job)) {
                page.found = Some(task.sighting(raw, said, true));
            }
            page.has_unknown_work |= verdicts.is_empty() && !task.state().is_final();
        }
        Some(page)
    }
}

pub(super) struct Page {
    pub(super) found: Option<Sighting>,
    /// Whether it has a running task whose history does not show who ordered it.
    pub(super) has_unknown_work: bool,
    pub(super) next: Option<String>,
}

impl Item<'_> {
    fn sighting(&self, raw: &RawValue, said: &mut Said, is_first: bool) -> Sighting {
        let kept = |id: &&String| !id.is_empty() && id.len() <= MAX_ID_BYTES;
        let mut named = Named::default();
        named.task = self.task_id.iter().chain(&self.id).find(kept).cloned();
        named.context = self.context_id.iter().find(kept).cloned();
        let is_message = self.parts.is_some();
        let state = match is_message {
            true if is_first => State::Completed,
            false if named.task.is_none() => return unreadable(),
            _ => self.state(),
        };
        said.take(self, raw);
        Sighting {
            text: said
                .text()
                .filter(|_| state.is_final() || state.is_waiting()),
            reply: (is_message && raw.get().len() <= MAX_REPLY_BYTES).then(|| raw.get().into()),
            named: Some(named),
            mark: self
                .status
                .as_ref()
                .and_then(|status| status.timestamp.as_str())
                .map(String::from),
            state,
        }
    }

    fn state(&self) -> State {
        // Protobuf's JSON may give the number of a state in place of its name.
        const NUMBERED: [&str; 9] = [
            "",
            "submitted",
            "working",
            "completed",
            "failed",
            "canceled",
            "input-required",
            "rejected",
            "auth-required",
        ];
        let state = self
            .status
            .as_ref()
            .map_or(&Value::Null, |status| &status.state);
        let numbered = state
            .as_u64()
            .and_then(|number| NUMBERED.get(usize::try_from(number).ok()?).copied());
        let name = state
            .as_str()
            .or(numbered)
            .unwrap_or_default()
            .trim_start_matches("TASK_STATE_");
        match name.replace('_', "-").to_lowercase().as_str() {
            "completed" => State::Completed,
            "canceled" | "cancelled" => State::Canceled,
            state @ ("failed" | "rejected") => {
                State::Failed(format!("the agent's task ended as {state}"))
            }
            "input-required" => State::Asking,
            "auth-required" => State::AwaitingAuth,
            _ => State::Working,
        }
    }
}

/// The guard's own verdict, in a message that the agent has kept. No sender can write one there.
#[derive(Deserialize)]
struct KeptVerdict {
    instruction_id: String,
    audit_id: String,
}

impl KeptVerdict {
    fn is_of(&self, job: &Job) -> bool {
        self.instruction_id == job.id().to_string() && self.audit_id == job.audit_id().to_string()
    }
}

fn verdicts_in(history: &RawValue) -> Vec<KeptVerdict> {
    #[derive(Deserialize)]
    struct Message {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    struct Metadata {
        #[serde(rename = "urn:csb:delegation:v0.9:verdict")]
        verdict: KeptVerdict,
    }
    let messages: Vec<&RawValue> = parse(history).unwrap_or_default();
    messages
        .into_iter()
        .filter_map(|it| Some(parse::<Message>(it)?.metadata.verdict))
        .collect()
}

fn parse<'a, T: Deserialize<'a>>(raw: &'a RawValue) -> Option<T> {
    serde_json::from_str(raw.get()).ok()
}

fn unreadable() -> Sighting {
    State::Unknown("the agent's answer could not be read".into()).into()
}
