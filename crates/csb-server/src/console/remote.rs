//! Calls to one `csb serve`. They follow no redirect and use no system proxy, so a token goes
//! only to the address that the person gave.

use std::error::Error;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::request::Builder;
use axum::http::{Request, StatusCode};
use csb_envelope::{Code, DelegationRef, Did, Digest, EXTENSION_URI, Refusal};
use csb_sig::Token;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::timeline::Trail;
use crate::api::origin::Overview;
use crate::{card, tls};

const TIME_LIMIT: Duration = Duration::from_secs(10);

/// Room for a full [`Overview`] in which every token is as long as it may be.
const MAX_ANSWER_BYTES: usize = 32 << 20;

/// How much of an executor's own wording is kept.
const MAX_CHARS: usize = 400;
const MAX_WARNINGS: usize = 4;

pub(super) struct Remote {
    url: String,
    client: Client<HttpsConnector<HttpConnector>, Body>,
}

/// Why a call did not succeed.
#[derive(Clone, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(super) enum Problem {
    /// No answer, or one that says to come back later.
    Unreachable(Refusal),
    /// An answer that `csb serve` would not give.
    Unreadable(Refusal),
    Refused(Refusal),
}

impl Remote {
    pub(super) fn new(url: String) -> Result<Self, Refusal> {
        // A kept connection may have been closed at the far end, which would show as a failure.
        let client = Client::builder(TokioExecutor::new())
            .pool_max_idle_per_host(0)
            .build(tls::connector(HttpConnector::new(), None)?);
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

    /// The first page of the overview.
    pub(super) async fn overview(&self, token: &Token) -> Result<Overview, Problem> {
        self.get("/v1/origin", token).await
    }

    /// The latest events of one delegation, newest first.
    pub(super) async fn trail(
        &self,
        delegation: &DelegationRef,
        token: &Token,
    ) -> Result<Trail, Problem> {
        let [id, issuer] = [delegation.id(), delegation.issuer().as_str()]
            .map(|text| utf8_percent_encode(text, NON_ALPHANUMERIC));
        self.get(
            &format!("/v1/origin/trail?delegation_id={id}&issuer={issuer}"),
            token,
        )
        .await
    }

    /// Hands over a statement, which is its own credential, and returns the warnings. The answer
    /// must name that very statement, and the `executor` if the person has said who that is.
    pub(super) async fn import(
        &self,
        statement: &str,
        executor: Option<&Did>,
    ) -> Result<Vec<String>, Problem> {
        Ok(self.import_with_summary(statement, executor).await?.1)
    }

    /// Like [`import`](Self::import), and first gives what the executor says it made of the statement.
    pub(super) async fn import_with_summary(
        &self,
        statement: &str,
        executor: Option<&Did>,
    ) -> Result<(String, Vec<String>), Problem> {
        #[derive(Deserialize)]
        struct Imported {
            #[serde(default)]
            summary: String,
            imported_by: Did,
            statement_hash: Digest,
            warnings: Vec<String>,
        }
        let request =
            Request::post(format!("{}/v1/import", self.url)).header(CONTENT_TYPE, "text/plain");
        let imported: Imported = self.call(request, statement.to_owned().into()).await?;
        if imported.statement_hash != Digest::of(statement) {
            return Err(Problem::unreadable("it says that it took something else"));
        }
        if let Some(executor) = executor.filter(|executor| **executor != imported.imported_by) {
            let reason = format!("{} answered in place of {executor}", imported.imported_by);
            return Err(Problem::unreadable(&reason));
        }
        let warnings = imported.warnings.iter().take(MAX_WARNINGS);
        Ok((
            clipped(&imported.summary),
            warnings.map(|warning| clipped(warning)).collect(),
        ))
    }

    pub(super) async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        token: &Token,
        body: &Value,
    ) -> Result<T, Problem> {
        let request = Request::post(format!("{}{path}", self.url))
            .header(AUTHORIZATION, format!("Bearer {}", token.as_str()))
            .header(CONTENT_TYPE, "application/json");
        self.call(request, body.to_string().into()).await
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
        !matches!(self, Self::Refused(_))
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
            _ => Self::Refused(refusal),
        }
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
            Problem::Refused(why) => why,
        }
    }
}

fn clipped(text: &str) -> String {
    text.chars().take(MAX_CHARS).collect()
}
