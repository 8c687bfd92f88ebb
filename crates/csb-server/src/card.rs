//! Serving an agent card that declares the extension.

use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, HOST, IF_NONE_MATCH};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use csb_envelope::{Did, Digest, EXTENSION_URI};
use serde_json::{Value, json};

pub(crate) const PATH: &str = "/.well-known/agent-card.json";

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

/// Answers the call with these `asked` headers. The card may be kept for as long as `agents_cache`, a
/// `Cache-Control`, says. It can depend on the caller's `Host` header, so no cache may give it to another.
pub(crate) fn respond(
    card: &Value,
    asked: &HeaderMap,
    agents_cache: Option<&HeaderValue>,
) -> Response {
    let body = card.to_string();
    let tag = format!("\"{}\"", Digest::of(&body));
    let directives = agents_cache
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default();
    let max_age = directives
        .split(',')
        .map(str::trim)
        .find(|it| it.starts_with("max-age="));
    let head = [
        (
            CACHE_CONTROL,
            format!("private, {}", max_age.unwrap_or("no-cache")),
        ),
        (ETAG, tag.clone()),
    ];
    let mut known = asked
        .get_all(IF_NONE_MATCH)
        .iter()
        .filter_map(|value| value.to_str().ok());
    match known.any(|tags| tags.contains(&tag)) {
        true => (StatusCode::NOT_MODIFIED, head).into_response(),
        false => (head, [(CONTENT_TYPE, "application/json")], body).into_response(),
    }
}

pub(crate) fn extension(executor: &Did) -> Value {
    json!({
        "uri": EXTENSION_URI,
        "description": "Each message needs a signed invocation under a grant from an Origin.",
        "required": true,
        "params": {"executor": executor},
    })
}
