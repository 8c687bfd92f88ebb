use std::convert::Infallible;
use std::fmt;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderName, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use csb_envelope::Refusal;
use futures_util::future::BoxFuture;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;

use crate::{card, tls};

/// Any other header could steer the agent, as `X-HTTP-Method-Override` does, and nobody signed it.
const REQUEST_HEADERS: [&str; 9] = [
    "a2a-extensions",
    "a2a-version",
    "accept",
    "authorization",
    "content-type",
    "traceparent",
    "tracestate",
    "x-a2a-extensions",
    "x-api-key",
];

/// `Location` and `Alt-Svc` are not among these, since they would point around the guard.
const RESPONSE_HEADERS: [&str; 7] = [
    "a2a-extensions",
    "a2a-version",
    "cache-control",
    "content-type",
    "retry-after",
    "www-authenticate",
    "x-a2a-extensions",
];

/// An A2A agent in another process, for a [`Server`](crate::Server) to stand in front of.
///
/// It calls two addresses only, follows no redirect and uses no system proxy.
#[derive(Clone)]
pub struct Upstream {
    endpoint: Uri,
    card: Uri,
    headers: Vec<HeaderName>,
    client: Client<HttpsConnector<HttpConnector>, Body>,
}

/// Marks the answer to a call that never left, so the agent cannot have acted on it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Unreached;

impl Upstream {
    /// The agent whose JSON-RPC endpoint is `url`, with its card at the well-known path of that host.
    pub fn new(url: &str) -> Result<Self, Refusal> {
        let endpoint = parse_url(url)?;
        let mut card = endpoint.clone().into_parts();
        card.path_and_query = card::PATH.parse().ok();

        let mut http = HttpConnector::new();
        http.set_nodelay(true);
        http.set_connect_timeout(Some(Duration::from_secs(10)));
        // uvicorn and Node close an idle connection after 5 s, and a send cannot be retried.
        let client = Client::builder(TokioExecutor::new())
            .pool_idle_timeout(Duration::from_secs(2))
            .build(tls::connector(http)?);
        Ok(Self {
            card: Uri::from_parts(card).map_err(|_| bad_url())?,
            endpoint,
            headers: REQUEST_HEADERS.map(HeaderName::from_static).into(),
            client,
        })
    }

    /// Reads the agent's card from `url`.
    pub fn with_card(mut self, url: &str) -> Result<Self, Refusal> {
        self.card = parse_url(url)?;
        Ok(self)
    }

    /// Also passes on the caller's header `name`, such as one that the agent authenticates by.
    pub fn pass_header(mut self, name: &str) -> Result<Self, Refusal> {
        let name = name.trim().parse().map_err(|_| {
            // Not quoted, since the usual mistake is to give the header with its secret value.
            Refusal::malformed(
                "a header to pass on has a name that HTTP does not allow",
                "Give the name alone, such as X-Tenant.",
            )
        })?;
        self.headers.push(name);
        Ok(self)
    }

    async fn forward(self, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let mut request = Request::new(body);
        *request.headers_mut() = only(&head.headers, &self.headers);
        (*request.method_mut(), *request.uri_mut()) = match head.method {
            Method::GET => (Method::GET, self.card),
            _ => (Method::POST, self.endpoint),
        };
        match self.client.request(request).await {
            Ok(response) => {
                let names = RESPONSE_HEADERS.map(HeaderName::from_static);
                let (head, body) = response.into_parts();
                (head.status, only(&head.headers, &names), Body::new(body)).into_response()
            }
            Err(error) => {
                tracing::warn!(?error, "the agent did not answer");
                let mut response = StatusCode::BAD_GATEWAY.into_response();
                if error.is_connect() {
                    response.extensions_mut().insert(Unreached);
                }
                response
            }
        }
    }
}

/// An upstream as a service. It checks nothing, so it is never public.
#[derive(Clone)]
pub(crate) struct Forwarder(pub(crate) Upstream);

impl tower::Service<Request> for Forwarder {
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let upstream = self.0.clone();
        Box::pin(async { Ok(upstream.forward(request).await) })
    }
}

/// The address may hold a secret in its path or query.
impl fmt::Debug for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upstream")
            .field("host", &self.endpoint.host())
            .finish_non_exhaustive()
    }
}

fn only(headers: &HeaderMap, names: &[HeaderName]) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| names.contains(name));
    kept.map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

pub(crate) fn parse_url(url: &str) -> Result<Uri, Refusal> {
    let parsed: Uri = url.trim().parse().map_err(|_| bad_url())?;
    match (parsed.scheme_str(), parsed.authority()) {
        (_, Some(host)) if host.as_str().contains('@') => Err(Refusal::malformed(
            "the URL holds a user name, which would not be sent",
            "Leave it out, and have callers send the agent's `Authorization` header.",
        )),
        (Some("http" | "https"), Some(_)) => Ok(parsed),
        _ => Err(bad_url()),
    }
}

/// The address is not quoted, since it may hold a secret.
fn bad_url() -> Refusal {
    Refusal::malformed(
        "the address is not an HTTP URL",
        "Give the whole address, such as http://127.0.0.1:9999/.",
    )
}
