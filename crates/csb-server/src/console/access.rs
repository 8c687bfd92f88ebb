//! What keeps other sites, other users of this machine, and devices that are not paired from driving the console.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{self, AsHeaderName};
use axum::http::uri::Authority;
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use csb_envelope::{Code, Digest, Refusal};
use zeroize::Zeroizing;

use super::desk::Desk;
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

const OPEN_THE_LINK: &str = "Open the link that `csb console` printed, or pair this device.";

/// 256 random bits. The page sends one as a header: a cookie would also go to every other port.
pub(super) struct Secret(Zeroizing<String>);

impl Secret {
    pub(super) fn generate() -> Result<Self, Refusal> {
        let mut bytes = Zeroizing::new([0; 32]);
        getrandom::fill(bytes.as_mut()).map_err(|error| {
            let reason = format!("the system gave no random bytes: {error}");
            Refusal::new(Code::Unavailable, reason, "Try again.")
        })?;
        Ok(Self(Digest::from_bytes(*bytes).to_string().into()))
    }

    pub(super) fn reveal(&self) -> &str {
        &self.0
    }

    /// Compares hashes, so that the time taken says nothing about the secret.
    pub(super) fn is(&self, offered: &str) -> bool {
        Digest::of(offered) == Digest::of(self.reveal())
    }
}

/// One of the two ways in. Neither takes the other's secrets.
#[derive(Clone)]
pub(super) enum Door {
    /// Plain HTTP on loopback, for whoever has this launch's secret.
    Local(Arc<Secret>),
    /// TLS under this host name, for paired devices.
    Phone(Arc<str>),
}

/// The paired device behind a request. The person at this machine has none.
#[derive(Clone, Copy)]
pub(super) struct Caller(pub(super) Option<Digest>);

/// A site that points its own name at this address still sends that name. Any port passes, since a
/// tunnel may change it.
pub(super) async fn require_host(
    State(door): State<Door>,
    request: Request,
    next: Next,
) -> Response {
    let host = text(&request, header::HOST).and_then(|host| host.parse::<Authority>().ok());
    let is_ours = host.is_some_and(|host| match &door {
        Door::Local(_) => is_loopback(host.host()),
        Door::Phone(name) => host.host().eq_ignore_ascii_case(name),
    });
    let mut response = match is_ours {
        true => next.run(request).await,
        false => forbidden("the console does not answer under that name"),
    };
    let headers = HEADERS.map(|(name, value)| {
        (
            HeaderName::from_static(name),
            HeaderValue::from_static(value),
        )
    });
    response.headers_mut().extend(headers);
    response
}

/// Every route is a POST, with which a browser always sends `Origin`.
pub(super) async fn require_own_page(
    State(door): State<Door>,
    request: Request,
    next: Next,
) -> Response {
    let scheme = match door {
        Door::Local(_) => "http://",
        Door::Phone(_) => "https://",
    };
    let origin = text(&request, header::ORIGIN).and_then(|origin| origin.strip_prefix(scheme));
    match origin.is_some() && origin == text(&request, header::HOST) {
        true => next.run(request).await,
        false => forbidden("the request does not come from the console's own page"),
    }
}

pub(super) async fn require_secret(
    State((door, desk)): State<(Door, Arc<Desk>)>,
    mut request: Request,
    next: Next,
) -> Result<Response, Failure> {
    let offered =
        text(&request, header::AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer "));
    let offered = Zeroizing::new(offered.unwrap_or_default().to_owned());
    let caller = match door {
        Door::Local(secret) => secret.is(&offered).then_some(None),
        Door::Phone(_) => {
            let device = desk.at_home(move |node, _| node.devices().find(&offered));
            device.await?.map(|device| Some(device.id))
        }
    };
    let caller = caller
        .ok_or_else(|| locked("the request lacks this launch's secret, or a paired device's"))?;
    request.extensions_mut().insert(Caller(caller));
    Ok(next.run(request).await)
}

/// Connections close some time after the console stops, and one may be in the middle of a request.
pub(super) async fn require_running(
    State(desk): State<Arc<Desk>>,
    request: Request,
    next: Next,
) -> Response {
    tokio::select! {
        biased;
        () = desk.stopped.cancelled() => {
            let next_step = "Run `csb console` again, and open its new link.";
            let refusal = Refusal::new(Code::Unavailable, "the console has stopped", next_step);
            Failure::from(refusal).into_response()
        }
        response = next.run(request) => response,
    }
}

pub(super) fn locked(reason: &str) -> Failure {
    Failure(
        StatusCode::UNAUTHORIZED,
        Refusal::new(Code::Unsigned, reason, OPEN_THE_LINK),
    )
}

fn forbidden(reason: &str) -> Response {
    let refusal = Refusal::new(Code::WrongAudience, reason, OPEN_THE_LINK);
    Failure(StatusCode::FORBIDDEN, refusal).into_response()
}

fn text(request: &Request, name: impl AsHeaderName) -> Option<&str> {
    request.headers().get(name)?.to_str().ok()
}
