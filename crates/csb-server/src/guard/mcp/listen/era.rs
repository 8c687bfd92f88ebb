//! Telling the eras of MCP apart over HTTP, and what the modern one demands of a request there.

use axum::http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::json;

use crate::guard::mcp::headers::{self, HeaderParams};
use crate::guard::mcp::rpc::{
    Answer, CAPABILITIES_KEY, HEADER_MISMATCH, INVALID_PARAMS, MODERN, Members, NO_SUCH_METHOD,
    Request, UNSUPPORTED_VERSION, VERSION_KEY,
};

const LEGACY_VERSIONS: &[&str] = &["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"];

const LEGACY_METHODS: &[&str] = &[
    "initialize",
    "ping",
    "logging/setLevel",
    "resources/subscribe",
    "resources/unsubscribe",
];

/// A server that speaks stdio sees no headers, and may check only its first request. So the checks are here.
pub(super) fn is_modern(
    request: &Request,
    given: &HeaderMap,
    params: &HeaderParams,
) -> Result<bool, (StatusCode, Answer)> {
    let version = request.version();
    let is_legacy = |header: &HeaderValue| {
        LEGACY_VERSIONS.iter().any(|it| header == it)
            || (request.method == "initialize" && header != MODERN)
    };
    if version.is_none() && given.get(headers::VERSION).is_none_or(is_legacy) {
        return Ok(false);
    }
    let answer = if version.is_none()
        || request
            .params
            .meta()
            .get::<Members>(CAPABILITIES_KEY)
            .is_none()
    {
        Answer::error(
            INVALID_PARAMS,
            format_args!("The request's `_meta` needs {VERSION_KEY} and {CAPABILITIES_KEY}."),
        )
    } else if let Some(header) = params.first_mismatch(request, given) {
        Answer::error(
            HEADER_MISMATCH,
            format_args!("The header {header} is missing, or does not match the body."),
        )
    } else if version.as_deref() != Some(MODERN) {
        let data = json!({"supported": [MODERN], "requested": version});
        Err(Members::of(&json!({"code": UNSUPPORTED_VERSION, "message": "Unsupported protocol version", "data": data}))).into()
    } else if LEGACY_METHODS.contains(&&*request.method) {
        Answer::error(
            NO_SUCH_METHOD,
            format_args!("{MODERN} has no method {}.", request.method),
        )
    } else {
        return Ok(true);
    };
    let is_unknown = answer.error_code() == Some(NO_SUCH_METHOD);
    Err((
        if is_unknown {
            StatusCode::NOT_FOUND
        } else {
            StatusCode::BAD_REQUEST
        },
        answer,
    ))
}

/// The HTTP status of `answer`: the server's own, or else the one that its error has in that era.
pub(super) fn status_of(answer: &Answer, is_modern: bool) -> StatusCode {
    answer
        .status
        .unwrap_or(match answer.error_code().filter(|_| is_modern) {
            Some(NO_SUCH_METHOD) => StatusCode::NOT_FOUND,
            Some(UNSUPPORTED_VERSION..=HEADER_MISMATCH) => StatusCode::BAD_REQUEST,
            _ => StatusCode::OK,
        })
}
