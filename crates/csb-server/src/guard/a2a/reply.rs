//! Writing JSON-RPC answers in the terms of the caller's version of A2A.

use std::collections::BTreeMap;

use axum::http::header::CONTENT_TYPE;
use axum::response::sse::Event;
use axum::response::{IntoResponse, Response};
use csb_envelope::{EXTENSION_URI, Refusal};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::guard::events;

/// How to answer one call.
#[derive(Clone, Debug, Default)]
pub(super) struct Reply {
    pub(super) id: Value,
    pub(super) version: Version,
    pub(super) is_stream: bool,
    /// The conversation that the caller named.
    pub(super) context: Option<String>,
    /// The guard's own name for the task, if that is how the caller knows it.
    pub(super) alias: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Version {
    #[serde(rename = "0.3")]
    V03,
    #[default]
    #[serde(rename = "1.0")]
    V10,
}

impl Version {
    /// The first of the two for 0.3, and else the second.
    pub(super) fn pick<T>(self, [old, new]: [T; 2]) -> T {
        match self {
            Self::V03 => old,
            Self::V10 => new,
        }
    }

    pub(super) fn extensions_header(self) -> &'static str {
        self.pick(["x-a2a-extensions", "a2a-extensions"])
    }
}

/// JSON-RPC errors, by their codes.
#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    Parse = -32700,
    InvalidRequest = -32600,
    NoMethod = -32601,
    InvalidParams = -32602,
    Internal = -32603,
    /// A2A has no code for a missing credential, so this is the one that JSON-RPC leaves to servers.
    Forbidden = -32000,
    NoTask = -32001,
    NotCancelable = -32002,
    NoPush = -32003,
    Unsupported = -32004,
    ExtensionRequired = -32008,
}

/// The text of a JSON-RPC response.
#[derive(Debug)]
pub(super) enum Rpc {
    Result(String),
    Error(String),
    /// An error for a stream's caller in A2A 0.3, whose Python client reads no answer but a stream.
    ErrorEvent(String),
}

impl IntoResponse for Rpc {
    fn into_response(self) -> Response {
        match self {
            Self::Result(text) | Self::Error(text) => {
                ([(CONTENT_TYPE, "application/json")], text).into_response()
            }
            Self::ErrorEvent(_) => events::only(self.into()),
        }
    }
}

impl From<Rpc> for Event {
    fn from(rpc: Rpc) -> Self {
        match rpc {
            // Clients of 0.3 know an error by its data alone.
            Rpc::Result(text) | Rpc::ErrorEvent(text) => Self::default().data(text),
            Rpc::Error(text) => Self::default().event("error").data(text),
        }
    }
}

impl Reply {
    pub(super) fn error(&self, fault: Fault, refusal: &Refusal) -> Rpc {
        let detail = json!({
            "@type": "type.googleapis.com/google.rpc.ErrorInfo",
            "reason": refusal.code().as_str().to_uppercase(),
            "domain": EXTENSION_URI,
            "metadata": refusal,
        });
        let error = json!({"code": fault as i32, "message": refusal.to_string(), "data": [detail]});
        let text = json!({"jsonrpc": "2.0", "id": self.id, "error": error}).to_string();
        match self.is_stream && self.version == Version::V03 {
            true => Rpc::ErrorEvent(text),
            false => Rpc::Error(text),
        }
    }

    /// The result of a send or an event of a stream, which in 1.0 is `item` under the name of its `kind`.
    pub(super) fn wrapped(&self, kind: &str, item: &str) -> Rpc {
        match self.version {
            Version::V03 => self.bare(item),
            Version::V10 => self.bare(&format!(r#"{{"{kind}":{item}}}"#)),
        }
    }

    /// A result that is `item`, which is JSON.
    pub(super) fn bare(&self, item: &str) -> Rpc {
        Rpc::Result(format!(
            r#"{{"jsonrpc":"2.0","id":{},"result":{item}}}"#,
            self.id
        ))
    }

    /// The agent's `item`, a task or an event of one, under the id by which the caller knows that task.
    pub(super) fn as_known(&self, item: &RawValue) -> String {
        let renamed = self.alias.as_ref().and_then(|alias| {
            let alias = to_raw_value(alias).ok()?;
            let mut members: BTreeMap<String, &RawValue> = serde_json::from_str(item.get()).ok()?;
            let names = members
                .iter_mut()
                .filter(|(name, _)| ["id", "taskId"].contains(&name.as_str()));
            names.for_each(|(_, id)| *id = &alias);
            serde_json::to_string(&members).ok()
        });
        renamed.unwrap_or_else(|| item.get().into())
    }
}
