//! Calls to one `csb serve`. They follow no redirect and use no system proxy, so a token goes
//! only to the address that the person gave.

use std::error::Error;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::request::Builder;
use axum::http::{Request, StatusCode};
use csb_envelope::{Code, Did, Digest, EXTENSION_URI, Refusal};
use csb_sig::Token;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls::RootCertStore;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{card, tls};

/// How long a read token is good for, with room for an executor whose clock runs ahead.
pub(super) const TOKEN_LIFETIME: Duration = Duration::from_secs(120);

const TIME_LIMIT: Duration = Duration::from_secs(10);

/// Room for a page of questions in which every message is as long as it may be.
const MAX_ANSWER_BYTES: usize = 32 << 20;

/// How much of an executor's own wording is kept.
const MAX_CHARS: usize = 400;
const MAX_WARNINGS: usize = 4;

pub(super) struct Remote {
    url: String,
    client: Client<HttpsConnector<HttpConnector>, Body>,
}

/// An executor's answer to an import.
#[derive(Deserialize)]
pub(super) struct Imported {
    #[serde(default)]
    pub(super) summary: String,
    #[serde(default)]
    pub(super) changed: bool,
    pub(super) warnings: Vec<String>,
    pub(super) word: Option<String>,
    #[serde(default)]
    pub(super) documents: Vec<String>,
    imported_by: Did,
    statement_hash: Digest,
}

/// The next step by which a kept refusal is known as [`Problem::Unconfirmed`].
const ENDORSE_IT: &str = "Name the executor, and endorse or pin its key in this home.";

/// Why a call did not succeed.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(super) enum Problem {
    /// No answer, or one that says to come back later.
    Unreachable(Refusal),
    /// An answer that `csb serve` would not give.
    Unreadable(Refusal),
    Refused(Refusal),
    /// It says that it took a statement, and this home cannot check its signature on that.
    Unconfirmed(Refusal),
}

impl Remote {
    /// With no `authorities`, it trusts the public ones.
    pub(super) fn new(url: String, authorities: Option<RootCertStore>) -> Result<Self, Refusal> {
        // A kept connection may have been closed at the far end, which would show as a failure.
        let client = Client::builder(TokioExecutor::new())
            .pool_max_idle_per_host(0)
            .build(tls::connector(HttpConnector::new(), authorities)?);
        Ok(Self { url, client })
    }

    /// Who it says that it is.
    pub(super) async fn claimed_did(&self) -> Result<Did, Problem> {
        let card: Value = self
            .call(
                Request::get(format!("{}{}", self.url, card::PATH)),
                Body::empty(),
            )
            .await?;
        let extensions = card
            .pointer("/capabilities/extensions")
            .and_then(Value::as_array);
        let own = extensions
            .into_iter()
            .flatten()
            .find(|extension| extension["uri"] == EXTENSION_URI);
        let did = own.and_then(|own| own.pointer("/params/executor")?.as_str()?.parse().ok());
        did.ok_or_else(|| Problem::unreadable("its agent card names no executor"))
    }

    /// Hands over a statement, which is its own credential. The answer must name that very statement,
    /// and the `executor` if the person has said who that is. With a `nonce` it is asked to sign that.
    pub(super) async fn import(
        &self,
        statement: &str,
        executor: Option<&Did>,
        nonce: Option<&str>,
    ) -> Result<Imported, Problem> {
        let query = nonce.map(|it| format!("?nonce={it}")).unwrap_or_default();
        let request = Request::post(format!("{}/v1/import{query}", self.url));
        let request = request.header(CONTENT_TYPE, "text/plain");
        let mut imported: Imported = self.call(request, statement.to_owned().into()).await?;
        if imported.statement_hash != Digest::of(statement) {
            return Err(Problem::unreadable("it says that it took something else"));
        }
        if let Some(executor) = executor.filter(|executor| **executor != imported.imported_by) {
            let reason = format!("{} answered in place of {executor}", imported.imported_by);
            return Err(Problem::unreadable(&reason));
        }
        let warnings = imported.warnings.iter().take(MAX_WARNINGS);
        imported.warnings = warnings.map(|warning| clipped(warning)).collect();
        imported.summary = clipped(&imported.summary);
        Ok(imported)
    }

    pub(super) async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        token: &Token,
        body: &impl Serialize,
    ) -> Result<T, Problem> {
        let request = Request::post(format!("{}{path}", self.url))
            .header(AUTHORIZATION, format!("Bearer {}", token.as_str()))
            .header(CONTENT_TYPE, "application/json");
        self.call(request, json!(body).to_string().into()).await
    }

    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        token: &Token,
    ) -> Result<T, Problem> {
        let request = Request::get(format!("{}{path}", self.url));
        self.call(
            request.header(AUTHORIZATION, format!("Bearer {}", token.as_str())),
            Body::empty(),
        )
        .await
    }

    async fn call<T: DeserializeOwned>(&self, request: Builder, body: Body) -> Result<T, Problem> {
        let exchange = async {
            let request = request
                .body(body)
                .map_err(|error| Problem::unreachable(&error))?;
            let response = self
                .client
                .request(request)
                .await
                .map_err(|error| Problem::unreachable(&error))?;
            let status = response.status();
            let bytes = to_bytes(Body::new(response.into_body()), MAX_ANSWER_BYTES).await;
            Ok((
                status,
                bytes.map_err(|error| {
                    Problem::unreadable(&format!("its answer could not be read whole: {error}"))
                })?,
            ))
        };
        let answer = tokio::time::timeout(TIME_LIMIT, exchange).await;
        match answer.map_err(|elapsed| Problem::unreachable(&elapsed))?? {
            (StatusCode::OK, bytes) => serde_json::from_slice(&bytes).map_err(|error| {
                Problem::unreadable(&format!("its answer is not as expected: {error}"))
            }),
            (status, bytes) => Err(Problem::of_answer(status, &bytes)),
        }
    }
}

impl Problem {
    /// Whether the same call is worth making again with nothing changed.
    pub(super) fn may_pass(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Unreadable(_))
    }

    /// The refusal that the home keeps of a failed delivery. Only an unreadable answer has a next step.
    pub(super) fn kept(self) -> Refusal {
        match self {
            Self::Unreachable(why) => Refusal::new(Code::Unavailable, why.reason(), ""),
            other => other.into(),
        }
    }

    /// The problem that was [kept](Self::kept) as `refusal`.
    pub(super) fn recalled(refusal: Refusal) -> Self {
        match (refusal.code(), refusal.next_step()) {
            (Code::Unavailable, "") | (Code::RateLimit, _) => Self::Unreachable(refusal),
            (Code::Unavailable, _) => Self::Unreadable(refusal),
            (_, ENDORSE_IT) => Self::Unconfirmed(refusal),
            _ => Self::Refused(refusal),
        }
    }

    /// Its code keeps the statement due, so that it is confirmed once the key is known.
    pub(super) fn unconfirmed(reason: &str) -> Self {
        Self::Unconfirmed(Refusal::new(Code::UnknownKey, reason, ENDORSE_IT))
    }

    pub(super) fn unreadable(reason: &str) -> Self {
        Self::Unreadable(Refusal::malformed(
            clipped(reason),
            "Check that this is the address of a `csb serve`.",
        ))
    }

    fn unreachable(error: &(dyn Error + 'static)) -> Self {
        let cause = std::iter::successors(Some(error), |&error| error.source())
            .last()
            .unwrap_or(error);
        Self::Unreachable(Refusal::new(
            Code::Unavailable,
            clipped(&cause.to_string()),
            "",
        ))
    }

    fn of_answer(status: StatusCode, body: &[u8]) -> Self {
        #[derive(Deserialize)]
        struct Failed {
            error: Refusal,
        }
        match serde_json::from_slice(body) {
            _ if status.is_redirection() => {
                Self::unreadable("it answered with a redirect, which is never followed")
            }
            // A proxy says so of a server that is down.
            Err(_) if status.is_server_error() => Self::Unreachable(Refusal::new(
                Code::Unavailable,
                format!("it answered {status}"),
                "",
            )),
            Err(_) => Self::unreadable(&format!("it answered {status}")),
            Ok(Failed { error }) => {
                // Marked as the executor's words, so that they cannot pass for the console's advice.
                let said = clipped(&format!("{}. {}", error.reason(), error.next_step()));
                let refusal = Refusal::new(error.code(), format!("it says “{said}”"), "");
                match error.code() {
                    Code::Unavailable | Code::RateLimit => Self::Unreachable(refusal),
                    _ => Self::Refused(refusal),
                }
            }
        }
    }
}

/// Only what the executor has refused keeps its code. The rest is `unavailable`.
impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        match problem {
            Problem::Unreachable(why) => Self::new(
                Code::Unavailable,
                why.reason(),
                "Check its address and that `csb serve` runs there, and try again.",
            ),
            Problem::Unreadable(why) => {
                Self::new(Code::Unavailable, why.reason(), why.next_step().to_owned())
            }
            Problem::Refused(why) | Problem::Unconfirmed(why) => why,
        }
    }
}

fn clipped(text: &str) -> String {
    text.chars().take(MAX_CHARS).collect()
}
