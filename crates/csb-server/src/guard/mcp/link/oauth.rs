//! The OAuth client-credentials grant (RFC 6749 §4.4), by which a proxy gets its own token for a server.

use std::fmt;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use axum::http::{HeaderValue, Request, Uri};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use csb_envelope::Refusal;
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use url::form_urlencoded;
use zeroize::Zeroizing;

use super::Trouble;
use crate::Upstream;
use crate::guard::mcp::target::exposed;

const ANSWER_TIME: Duration = Duration::from_secs(15);
const MAX_ANSWER_BYTES: usize = 256 << 10;

/// An OAuth client's id and secret, and where it gets tokens.
pub struct ClientCredentials {
    endpoint: Upstream,
    basic: Zeroizing<String>,
    scope: Option<String>,
    token: Mutex<Option<Token>>,
}

struct Token {
    bearer: HeaderValue,
    renew_at: Option<Instant>,
}

#[derive(Deserialize)]
struct Issued {
    access_token: String,
    #[serde(default)]
    expires_in: serde_json::Value,
}

impl ClientCredentials {
    /// A client of the token `endpoint`. It sends its secret by HTTP Basic, which every such endpoint takes.
    pub fn new(endpoint: Upstream, id: &str, secret: &str) -> Result<Self, Refusal> {
        if endpoint.is_exposed() {
            return Err(exposed());
        }
        let mut pair = Zeroizing::new(String::with_capacity(3 * (id.len() + secret.len()) + 1));
        let encoded = |text| form_urlencoded::byte_serialize(str::as_bytes(text));
        pair.extend(encoded(id).chain([":"]).chain(encoded(secret)));
        let mut basic = Zeroizing::new(String::with_capacity(2 * pair.len() + 16));
        basic.push_str("Basic ");
        STANDARD.encode_string(&*pair, &mut basic);
        Ok(Self {
            endpoint,
            basic,
            scope: None,
            token: Mutex::default(),
        })
    }

    /// Asks for these OAuth scopes, with spaces between them.
    #[must_use]
    pub fn with_scope(mut self, scope: &str) -> Self {
        self.scope = Some(scope.into());
        self
    }

    /// The `Authorization` for the server at `resource`: a live token, and not the one that it has `rejected`.
    pub(super) async fn bearer(
        &self,
        resource: &Uri,
        rejected: Option<&HeaderValue>,
    ) -> Result<HeaderValue, Trouble> {
        let mut token = self.token.lock().await;
        let is_good = |it: &&Token| {
            Some(&it.bearer) != rejected && it.renew_at.is_none_or(|at| Instant::now() < at)
        };
        if let Some(token) = token.as_ref().filter(is_good) {
            return Ok(token.bearer.clone());
        }
        let fetched = timeout(ANSWER_TIME, self.fetch(resource)).await;
        let fetched = fetched.unwrap_or_else(|_| Err("does not answer".into()));
        let fetched = fetched
            .map_err(|fault| Trouble::unsent(format!("the OAuth token endpoint {fault}")))?;
        Ok(token.insert(fetched).bearer.clone())
    }

    async fn fetch(&self, resource: &Uri) -> Result<Token, String> {
        // MCP has a token bound to its server by RFC 8707's `resource`.
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "client_credentials")
            .append_pair(
                "resource",
                resource.to_string().split('?').next().unwrap_or_default(),
            )
            .extend_pairs(self.scope.iter().map(|scope| ("scope", scope)))
            .finish();
        let request = Request::post(self.endpoint.endpoint.clone())
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(ACCEPT, "application/json")
            .header(AUTHORIZATION, secret_header(&self.basic)?)
            .body(Body::from(form));
        let (request, began) = (request.map_err(|_| "cannot be called")?, Instant::now());
        let response = self
            .endpoint
            .send(request)
            .await
            .map_err(|_| "cannot be reached")?;
        if !response.status().is_success() {
            let status = response.status().as_u16();
            return Err(format!(
                "gives no token (HTTP {status}); check the client's id, secret and scope"
            ));
        }
        let body = axum::body::to_bytes(response.into_body(), MAX_ANSWER_BYTES)
            .await
            .unwrap_or_default();
        let issued: Issued = serde_json::from_slice(&body).map_err(|_| "gave no `access_token`")?;
        let token = Zeroizing::new(issued.access_token);
        let lifetime = issued.expires_in.as_u64().map(Duration::from_secs);
        Ok(Token {
            bearer: secret_header(&Zeroizing::new(["Bearer ", &token].concat()))?,
            renew_at: lifetime.and_then(|it| began.checked_add(it - it / 10)),
        })
    }
}

fn secret_header(text: &str) -> Result<HeaderValue, &'static str> {
    let mut value =
        HeaderValue::from_str(text).map_err(|_| "gave a token that no header can hold")?;
    value.set_sensitive(true);
    Ok(value)
}

impl fmt::Debug for ClientCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientCredentials")
            .field("endpoint", &self.endpoint)
            .finish_non_exhaustive()
    }
}
