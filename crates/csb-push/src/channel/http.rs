//! One POST to a URL that is a secret.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use csb_envelope::Timestamp;
use ureq::http::Uri;
use ureq::tls::{PemItem, RootCerts, TlsConfig};
use ureq::{Agent, Error};
use zeroize::Zeroizing;

use crate::Failure;
use crate::wording::failures::{
    BAD_TLS, CHECK_URL, NO_CONNECTION, NO_HOST, NOT_HTTP, REDIRECTED, TIMED_OUT, TRACED,
};

const MAX_REPLY_BYTES: u64 = 64 * 1024;

pub(crate) struct Endpoint {
    url: Zeroizing<String>,
    agent: Agent,
}

impl Endpoint {
    /// The error completes the sentence "the variable …".
    pub(crate) fn new(
        url: &str,
        allow_plaintext: bool,
        roots: Option<RootCerts>,
        timeout: Duration,
    ) -> Result<Self, &'static str> {
        const NOT_A_URL: &str = "does not hold a URL. Set it to the whole https:// address";
        let uri: Uri = url.parse().map_err(|_| NOT_A_URL)?;
        let host = uri
            .host()
            .filter(|host| !host.is_empty())
            .ok_or(NOT_A_URL)?;
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        let loopback = host == "localhost" || address.is_ok_and(|address| address.is_loopback());
        match uri.scheme_str() {
            Some("https") => {}
            Some("http") if loopback || allow_plaintext => {}
            Some("http") => {
                return Err(
                    "holds an http:// URL, so notices would cross the network unencrypted. \
                            Use https://, or set `danger_allow_plaintext = true`",
                );
            }
            _ => return Err(NOT_A_URL),
        }
        #[allow(
            deprecated,
            reason = "it lacks post-quantum key exchange; aws-lc is a far heavier build"
        )]
        let ring = Arc::new(rustls::crypto::ring::default_provider());
        let config = Agent::config_builder()
            .tls_config(
                TlsConfig::builder()
                    .root_certs(roots.unwrap_or(RootCerts::WebPki))
                    .unversioned_rustls_crypto_provider(ring)
                    .build(),
            )
            // Only the operator's configuration says where a notice goes.
            .max_redirects(0)
            .proxy(None)
            .http_status_as_error(false)
            .timeout_global(Some(timeout))
            .user_agent(concat!("csb-push/", env!("CARGO_PKG_VERSION")))
            .build();
        Ok(Self {
            url: Zeroizing::new(url.into()),
            agent: config.new_agent(),
        })
    }

    pub(crate) fn post(
        &self,
        headers: &[(&str, &str)],
        body: &str,
        now: Timestamp,
    ) -> Result<Reply, Failure> {
        // At that level ureq stops masking the path and the query.
        if log::log_enabled!(target: "ureq::util", log::Level::Trace) {
            return Err(Failure::retryable(TRACED));
        }
        let mut request = self.agent.post(self.url.as_str());
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let mut response = request
            .send(body)
            .map_err(|error| Failure::retryable(describe(&error)))?;
        let retry_after = response.headers().get("retry-after");
        let retry_after = retry_after.and_then(|value| wait(value.to_str().ok()?, now));
        let body = response
            .body_mut()
            .with_config()
            .limit(MAX_REPLY_BYTES)
            .read_to_vec();
        Ok(Reply {
            status: response.status().as_u16(),
            retry_after,
            json: serde_json::from_slice(&body.unwrap_or_default()).unwrap_or_default(),
        })
    }
}

/// The certificates in `pem`, as the only roots to trust.
pub(crate) fn roots(pem: &str) -> Result<RootCerts, &'static str> {
    let certificate = |item| match item {
        Ok(PemItem::Certificate(certificate)) => {
            let mut check = rustls::RootCertStore::empty();
            check
                .add(certificate.der().into())
                .ok()
                .map(|()| certificate)
        }
        _ => None,
    };
    let certificates: Option<Vec<_>> = ureq::tls::parse_pem(pem.as_bytes())
        .map(certificate)
        .collect();
    certificates
        .filter(|all| !all.is_empty())
        .map(RootCerts::from)
        .ok_or(super::BAD_CA)
}

/// A reply. Its text never goes into a [`Failure`], since services quote the request in it.
pub(crate) struct Reply {
    status: u16,
    retry_after: Option<Duration>,
    /// Null if the body is not JSON.
    pub(crate) json: serde_json::Value,
}

impl Reply {
    /// Judges the HTTP status alone.
    pub(crate) fn check_status(&self) -> Result<(), Failure> {
        let status = self.status;
        match status {
            200..=299 => Ok(()),
            300..=399 => Err(Failure::permanent(format!("HTTP {status}: {REDIRECTED}"))),
            408 | 425 | 429 | 500.. => Err(self.retryable(format!("HTTP {status}"))),
            _ => Err(Failure::permanent(format!("HTTP {status}: {CHECK_URL}"))),
        }
    }

    pub(crate) fn retryable(&self, reason: impl AsRef<str>) -> Failure {
        let failure = Failure::retryable(reason);
        match self.retry_after {
            Some(wait) => failure.with_retry_after(wait),
            None => failure,
        }
    }
}

/// `Retry-After` is seconds or a date (RFC 9110 §10.2.3).
fn wait(value: &str, now: Timestamp) -> Option<Duration> {
    let date = || Some(Timestamp::from(httpdate::parse_http_date(value).ok()?).since(now));
    value.parse().ok().map(Duration::from_secs).or_else(date)
}

/// Some of ureq's errors quote the URL, so none is shown as it is.
fn describe(error: &Error) -> String {
    let tls = |error: &std::io::Error| {
        error
            .get_ref()
            .is_some_and(|inner| inner.is::<rustls::Error>())
    };
    match error {
        Error::Timeout(_) => TIMED_OUT.into(),
        Error::HostNotFound => NO_HOST.into(),
        Error::Io(error) if !tls(error) => format!("{NO_CONNECTION}: {}", error.kind()),
        Error::Io(_) | Error::Tls(_) | Error::Rustls(_) => BAD_TLS.into(),
        Error::Protocol(_) | Error::LargeResponseHeader(..) => NOT_HTTP.into(),
        _ => NO_CONNECTION.into(),
    }
}
