//! JSON-RPC messages. Only their outer members are read, so a result reaches the client as the server wrote it.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use csb_envelope::McpCall;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

pub(super) const META: &str = "_meta";
pub(super) const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub(super) const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";

pub(super) const INITIALIZED: &str = "notifications/initialized";

/// The one version of the modern era, in which each request stands alone.
pub(super) const MODERN: &str = "2026-07-28";

pub(super) const PARSE_ERROR: i64 = -32700;
pub(super) const INVALID_REQUEST: i64 = -32600;
pub(super) const NO_SUCH_METHOD: i64 = -32601;
pub(super) const INVALID_PARAMS: i64 = -32602;
pub(super) const INTERNAL_ERROR: i64 = -32603;
pub(super) const HEADER_MISMATCH: i64 = -32020;
pub(super) const UNSUPPORTED_VERSION: i64 = -32022;

const MAX_ID_BYTES: usize = 256;

pub(super) type Json = Box<RawValue>;

/// An object whose members are kept as text.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Members(BTreeMap<String, Json>);

pub(super) enum Message {
    Request(Json, Request),
    Notification(Request),
    Response(Json, Answer),
}

#[derive(Clone)]
pub(super) struct Request {
    pub(super) method: String,
    pub(super) params: Members,
}

pub(super) struct Answer {
    /// The `result` or the `error`.
    pub(super) outcome: Result<Members, Members>,
    /// How a server sent it over HTTP.
    pub(super) status: Option<StatusCode>,
    pub(super) was_streamed: bool,
}

impl Members {
    pub(super) fn of(object: &impl Serialize) -> Self {
        serde_json::from_str(raw(object).get()).unwrap_or_default()
    }

    /// The member `name`, if it is a `T`.
    pub(super) fn get<'a, T: Deserialize<'a>>(&'a self, name: &str) -> Option<T> {
        serde_json::from_str(self.0.get(name)?.get()).ok()
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    pub(super) fn set(&mut self, name: &str, value: &impl Serialize) {
        self.0.insert(name.into(), raw(value));
    }

    pub(super) fn remove(&mut self, name: &str) -> Option<Json> {
        self.0.remove(name)
    }

    pub(super) fn retain(&mut self, keeps: impl Fn(&str) -> bool) {
        self.0.retain(|name, _| keeps(name));
    }

    /// Changes the member `name`, if it is an object.
    pub(super) fn edit<T>(&mut self, name: &str, change: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let mut inner = self.get(name)?;
        let outcome = change(&mut inner);
        self.set(name, &inner);
        Some(outcome)
    }

    pub(super) fn meta(&self) -> Self {
        self.get(META).unwrap_or_default()
    }

    pub(super) fn set_in_meta(&mut self, key: &str, value: &impl Serialize) {
        let mut meta = self.meta();
        meta.set(key, value);
        self.set(META, &meta);
    }

    pub(super) fn to_json(&self) -> Json {
        raw(self)
    }
}

pub(super) fn raw(value: &impl Serialize) -> Json {
    to_raw_value(value).unwrap_or_default()
}

impl Request {
    pub(super) fn new(method: &str, params: &impl Serialize) -> Self {
        Self {
            method: method.into(),
            params: Members::of(params),
        }
    }

    pub(super) fn needs_authority(&self) -> bool {
        McpCall::METHODS.contains(&&*self.method)
    }

    /// The version that a request of the modern era names.
    pub(super) fn version(&self) -> Option<String> {
        self.params.meta().get(VERSION_KEY)
    }

    /// Whether it stays open for as long as its client listens.
    pub(super) fn is_subscription(&self) -> bool {
        self.method == "subscriptions/listen"
    }

    /// The request as one line. With no `id`, it is a notification.
    pub(super) fn to_line(&self, id: Option<&RawValue>) -> Vec<u8> {
        let params = Some(&self.params).filter(|it| !it.0.is_empty());
        line(&Written {
            id,
            method: Some(&self.method),
            params,
            ..Written::EMPTY
        })
    }
}

impl Answer {
    pub(super) fn error(code: i64, message: impl std::fmt::Display) -> Self {
        Err(Members::of(
            &json!({"code": code, "message": message.to_string()}),
        ))
        .into()
    }

    pub(super) fn error_code(&self) -> Option<i64> {
        self.outcome.as_ref().err()?.get("code")
    }
}

impl From<Result<Members, Members>> for Answer {
    fn from(outcome: Result<Members, Members>) -> Self {
        Self {
            outcome,
            status: None,
            was_streamed: false,
        }
    }
}

impl Message {
    /// The error is the answer to give.
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, Self> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let mut members: Members =
            serde_json::from_slice(bytes).map_err(|error| match error.is_data() {
                true => Self::failure(
                    INVALID_REQUEST,
                    "Send one JSON-RPC object at a time, and no batch.",
                ),
                false => Self::failure(
                    PARSE_ERROR,
                    format_args!("The message is not JSON: {error}."),
                ),
            })?;
        let id = members.remove("id");
        Self::read(id.clone(), &members).ok_or_else(|| {
            let text = "The message is not JSON-RPC 2.0 with an object for its `params`, and a short `id`.";
            Self::Response(id.filter(|id| is_id(id)).unwrap_or_default(), Answer::error(INVALID_REQUEST, text))
        })
    }

    fn read(id: Option<Json>, members: &Members) -> Option<Self> {
        members
            .get("jsonrpc")
            .filter(|version: &String| version == "2.0")?;
        if !members.has("method") {
            let outcome = members
                .get("error")
                .map(Err)
                .or_else(|| members.get("result").map(Ok))?;
            return Some(Self::Response(id.unwrap_or_default(), outcome.into()));
        }
        let params = match members.has("params") {
            true => members.get::<Option<_>>("params")?.unwrap_or_default(),
            false => Members::default(),
        };
        let request = Request {
            method: members.get("method")?,
            params,
        };
        match id {
            Some(id) => is_id(&id).then_some(Self::Request(id, request)),
            None => Some(Self::Notification(request)),
        }
    }

    pub(super) fn initialized() -> Self {
        Self::Notification(Request::new(INITIALIZED, &json!({})))
    }

    /// An error that answers no request in particular.
    pub(super) fn failure(code: i64, message: impl std::fmt::Display) -> Self {
        Self::Response(Json::default(), Answer::error(code, message))
    }

    /// The message as one line, without its end.
    pub(super) fn to_line(&self) -> Vec<u8> {
        match self {
            Self::Request(id, request) => request.to_line(Some(id)),
            Self::Notification(request) => request.to_line(None),
            Self::Response(id, Answer { outcome, .. }) => line(&Written {
                id: Some(id),
                result: outcome.as_ref().ok(),
                error: outcome.as_ref().err(),
                ..Written::EMPTY
            }),
        }
    }
}

fn is_id(id: &RawValue) -> bool {
    id.get().len() <= MAX_ID_BYTES
        && id
            .get()
            .starts_with(|c: char| c == '"' || c == '-' || c.is_ascii_digit())
}

/// The same text for every spelling of one id.
pub(super) fn id_key(id: &RawValue) -> String {
    serde_json::from_str::<serde_json::Value>(id.get())
        .unwrap_or_default()
        .to_string()
}

#[derive(Serialize)]
struct Written<'a> {
    jsonrpc: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    method: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    params: Option<&'a Members>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<&'a Members>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a Members>,
}

impl Written<'_> {
    const EMPTY: Self = Self {
        jsonrpc: "2.0",
        id: None,
        method: None,
        params: None,
        result: None,
        error: None,
    };
}

/// JSON has line breaks only as white space. Over stdio, one would begin another message.
fn line(message: &Written<'_>) -> Vec<u8> {
    let mut bytes = serde_json::to_vec(message).unwrap_or_default();
    if bytes.contains(&b'\n') || bytes.contains(&b'\r') {
        bytes.retain(|byte| !b"\r\n".contains(byte));
    }
    bytes
}
