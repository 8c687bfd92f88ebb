use axum::http::Uri;
use csb_envelope::{Did, Quoted, Refusal};

use super::remote::Remote;
use crate::http::is_loopback;

/// A `csb serve` that the console reads from and sends to.
///
/// Tokens and decisions are addressed to a DID. A server that could choose its own could collect
/// those meant for another, so the console signs none for it until it is [named](Self::with_did), or
/// the person has agreed on the page to the DID that it claims.
#[derive(Clone, Debug)]
pub struct Executor {
    pub(super) url: String,
    pub(super) did: Option<Did>,
}

impl Executor {
    /// The server whose routes start at `url`: `https`, or `http` on loopback.
    pub fn new(url: &str) -> Result<Self, Refusal> {
        let url = url.trim().trim_end_matches('/');
        // No error quotes more than the host, since the rest may hold a secret.
        let unreadable = || {
            Refusal::malformed(
                "an address is not an executor's URL",
                "Write it like https://agent.example or http://127.0.0.1:8080.",
            )
        };
        if url.contains(['@', '?', '#']) {
            return Err(Refusal::malformed(
                "an executor's URL has a login, a query or a fragment",
                "Give only its scheme, host, port and path.",
            ));
        }
        let parsed: Uri = url.parse().map_err(|_| unreadable())?;
        match (parsed.scheme_str(), parsed.host()) {
            (Some("https"), Some(host)) if !host.is_empty() => {}
            (Some("http"), Some(host)) if is_loopback(host) => {}
            (Some("http"), Some(host)) => {
                return Err(Refusal::malformed(
                    format!(
                        "http to {} would carry the Origin's token unencrypted",
                        Quoted::new(host)
                    ),
                    "Use https, or forward a loopback port to it with `ssh -L`.",
                ));
            }
            _ => return Err(unreadable()),
        }
        Ok(Self {
            url: url.into(),
            did: None,
        })
    }

    /// Says which principal answers there.
    #[must_use]
    pub fn with_did(mut self, did: Did) -> Self {
        self.did = Some(did);
        self
    }

    /// Where its routes start. The path may hold a secret.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The principal that it has been [named](Self::with_did) as.
    pub fn did(&self) -> Option<&Did> {
        self.did.as_ref()
    }

    /// Who its agent card says that it is. Anyone can say anything there, so ask a person before
    /// naming it so.
    pub async fn claimed_did(&self) -> Result<Did, Refusal> {
        Ok(Remote::new(self.url.clone(), None)?.claimed_did().await?)
    }
}
