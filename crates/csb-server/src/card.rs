//! Agent cards that declare the extension, and offer no way around the guard.

use axum::Json;
use axum::http::HeaderMap;
use axum::http::header::{CACHE_CONTROL, HOST};
use axum::http::uri::Authority;
use axum::response::{IntoResponse, Response};
use csb_envelope::json::Object;
use csb_envelope::{Did, EXTENSION_URI};
use serde_json::{Value, json};

pub(crate) const PATH: &str = "/.well-known/agent-card.json";

const JSON_RPC: &str = "JSONRPC";

/// The members that say nothing of where to send a call. Signatures would no longer hold.
const KEPT: [&str; 13] = [
    "name",
    "description",
    "version",
    "protocolVersion",
    "provider",
    "documentationUrl",
    "iconUrl",
    "defaultInputModes",
    "defaultOutputModes",
    "skills",
    "security",
    "securityRequirements",
    "securitySchemes",
];

/// An agent's `card` with only its JSON-RPC interfaces, moved to `url` if there is one.
pub(crate) fn guarded(card: &Value, executor: &Did, url: Option<&str>) -> Option<Value> {
    let members = card.as_object()?.iter();
    let mut guarded: Object = members
        .filter(|(name, _)| KEPT.contains(&name.as_str()))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    let address = |interface: &Value| url.map_or_else(|| interface["url"].clone(), Value::from);

    let interfaces: Vec<Value> = list(card, "/supportedInterfaces")
        .filter(|interface| interface["protocolBinding"] == JSON_RPC)
        .map(|interface| {
            json!({
                "url": address(interface),
                "protocolBinding": JSON_RPC,
                "protocolVersion": interface["protocolVersion"],
            })
        })
        .collect();
    // A2A 0.3 has one main address, whose transport is JSON-RPC unless it says otherwise.
    let transport = card.get("preferredTransport");
    let main = (card.get("url").is_some() && transport.is_none_or(|name| name == JSON_RPC))
        .then_some(card)
        .or_else(|| {
            list(card, "/additionalInterfaces").find(|other| other["transport"] == JSON_RPC)
        });
    if interfaces.is_empty() && main.is_none() {
        return None;
    }
    if !interfaces.is_empty() {
        guarded.insert("supportedInterfaces".into(), interfaces.into());
    }
    if let Some(main) = main {
        guarded.insert("url".into(), address(main));
        guarded.insert("preferredTransport".into(), JSON_RPC.into());
    }

    let extensions: Vec<Value> = list(card, "/capabilities/extensions")
        .filter(|declared| declared["uri"] != EXTENSION_URI)
        .cloned()
        .chain([extension(executor)])
        .collect();
    let capabilities = json!({
        "streaming": card.pointer("/capabilities/streaming").is_some_and(|flag| flag == true),
        "pushNotifications": false,
        "extensions": extensions,
    });
    guarded.insert("capabilities".into(), capabilities);
    Some(guarded.into())
}

/// The card of a node with no agent behind it, whose address is `base`.
pub(crate) fn of_node(executor: &Did, base: &str) -> Value {
    json!({
        "name": executor,
        "description": "Gives verdicts on delegated instructions, and runs none of them.",
        "version": env!("CARGO_PKG_VERSION"),
        "supportedInterfaces": [{
            "url": format!("{}/v1/admit", base.trim_end_matches('/')),
            "protocolBinding": EXTENSION_URI,
            "protocolVersion": "1.0",
        }],
        "capabilities": {
            "streaming": false,
            "pushNotifications": false,
            "extensions": [extension(executor)],
        },
        "defaultInputModes": ["application/json"],
        "defaultOutputModes": ["application/json"],
        "skills": [],
    })
}

/// The address by which the caller reached this server.
pub(crate) fn called_url(headers: &HeaderMap) -> String {
    let host = headers
        .get(HOST)
        .map(|host| Authority::try_from(host.as_bytes()));
    let host = host.and_then(Result::ok);
    format!(
        "http://{}/",
        host.as_ref().map_or("localhost", Authority::as_str)
    )
}

/// A card can depend on the caller's `Host` header, so no cache may give it to another.
pub(crate) fn respond(card: Value) -> Response {
    ([(CACHE_CONTROL, "no-store")], Json(card)).into_response()
}

fn extension(executor: &Did) -> Value {
    json!({
        "uri": EXTENSION_URI,
        "description": "Each message needs a signed invocation under a grant from an Origin.",
        "required": true,
        "params": {"executor": executor},
    })
}

fn list<'a>(card: &'a Value, pointer: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    card.pointer(pointer)
        .and_then(Value::as_array)
        .into_iter()
        .flatten()
}
