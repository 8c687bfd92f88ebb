//! What keeps other sites, and other users of this machine, from driving the console.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{self, AsHeaderName};
use axum::http::uri::Authority;
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use csb_envelope::{Code, Digest, Refusal};
use tokio_util::sync::CancellationToken;
use zeroize::Zeroizing;

use crate::failure::Failure;
use crate::http::is_loopback;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

/// One launch's secret. The page sends it as a header: a cookie would also go to every other port.
pub(super) struct Secret(Zeroizing<String>);

impl Secret {
    pub(super) fn generate() -> Result<Self, Refusal> {
        let mut bytes = Zeroizing::new([0; 32]);
        getrandom::fill(bytes.as_mut()).map_err(|error| {
            Refusal::new(
                Code::Unavailable,
                format!("the system gave no random bytes: {error}"),
                "Try again.",
            )
        })?;
        Ok(Self(Digest::from_bytes(*bytes).to_string().into()))
    }

    pub(super) fn reveal(&self) -> &str {
        &self.0
    }

    /// Compares hashes, so that the time taken says nothing about the secret.
    fn is(&self, offered: &str) -> bool {
        Digest::of(offered) == Digest::of(self.reveal())
    }
}

/// A site that points its own name at 127.0.0.1 still sends that name. Any port passes, since a
/// tunnel may change it.
pub(super) async fn require_loopback_host(request: Request, next: Next) -> Response {
    let host = text(&request, header::HOST).and_then(|host| host.parse::<Authority>().ok());
    let mut response = if host.is_some_and(|host| is_loopback(host.host())) {
        next.run(request).await
    } else {
        forbidden("the console answers only under a loopback name")
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(
            HeaderName::from_static(name),
            HeaderValue::from_static(value),
        );
    }
    response
}

/// Every route is a POST, with which a browser always sends `Origin`.
pub(super) async fn require_secret(
    State(secret): State<Arc<Secret>>,
    request: Request,
    next: Next,
) -> Response {
    let origin = text(&request, header::ORIGIN).and_then(|origin| origin.strip_prefix("http://"));
    if origin.is_none() || origin != text(&request, header::HOST) {
        return forbidden("the request does not come from the console's own page");
    }
    let offered =
        text(&request, header::AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer "));
    if !offered.is_some_and(|offered| secret.is(offered)) {
        let refusal = Refusal::new(
            Code::Unsigned,
            "the request lacks this launch's secret",
            OPEN_THE_LINK,
        );
        return Failure(StatusCode::UNAUTHORIZED, refusal).into_response();
    }
    next.run(request).await
}

/// Connections close some time after the console stops, and one may be in the middle of a request.
pub(super) async fn require_running(
    State(stopped): State<CancellationToken>,
    request: Request,
    next: Next,
) -> Response {
    tokio::select! {
        biased;
        () = stopped.cancelled() => {
            let next_step = "Run `csb console` again, and open its new link.";
            let refusal = Refusal::new(Code::Unavailable, "the console has stopped", next_step);
            Failure::from(refusal).into_response()
        }
        response = next.run(request) => response,
    }
}

/// Whether `host`, as a URL spells it, can only be this machine.
const OPEN_THE_LINK: &str = "Open the link that `csb console` printed.";

fn forbidden(reason: &str) -> Response {
    Failure(
        StatusCode::FORBIDDEN,
        Refusal::new(Code::WrongAudience, reason, OPEN_THE_LINK),
    )
    .into_response()
}

fn text(request: &Request, name: impl AsHeaderName) -> Option<&str> {
    request.headers().get(name)?.to_str().ok()
}
