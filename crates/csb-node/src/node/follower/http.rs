//! A follower's calls over HTTP. It follows no redirect and uses no proxy.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use csb_envelope::{Code, Refusal};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use ureq::Agent;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::transport::{Transport, relay};
use crate::engine::registry::address::Address;
use crate::engine::registry::wire::Call;

/// How long a call may take, beside what it asks the registry to wait.
const TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_ANSWER_BYTES: u64 = 16 << 20;
const BUFFER_BYTES: usize = 16 << 10;

/// It keeps the connections to the last address that it called.
#[derive(Default)]
pub(super) struct Http(Mutex<Option<(Address, Agent)>>);

impl Transport for Http {
    fn call(
        &self,
        address: &Address,
        call: Call,
        body: &[u8],
        wait: Duration,
    ) -> Result<Vec<u8>, Refusal> {
        #[derive(Deserialize)]
        struct Failure {
            error: Refusal,
        }

        let request = self.agent_for(address)?.post(format!("{address}{call}"));
        let request = request
            .config()
            .timeout_global(Some(wait + TIMEOUT))
            .build();
        let sent = request.content_type("application/json").send(body);
        let mut response = sent.map_err(|error| unreachable(address, &error))?;
        let answer = response.body_mut().with_config().limit(MAX_ANSWER_BYTES);
        let answer = answer
            .read_to_vec()
            .map_err(|error| unreachable(address, &error))?;
        match (response.status(), serde_json::from_slice(&answer)) {
            (status, _) if status.is_success() => Ok(answer),
            (status, Ok(Failure { error })) if status != 404 => Err(relay(&error)),
            (status, _) => Err(Refusal::new(
                Code::Unavailable,
                format!("no registry answers at {address}: HTTP {}", status.as_u16()),
                "Check the URL, and that its `csb serve` runs with `--registry`.",
            )),
        }
    }
}

impl Http {
    fn agent_for(&self, address: &Address) -> Result<Agent, Refusal> {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, agent)) = last.as_ref().filter(|(known, _)| known == address) {
            return Ok(agent.clone());
        }
        #[allow(
            deprecated,
            reason = "it lacks post-quantum key exchange; aws-lc is a far heavier build"
        )]
        let ring = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder().root_certs(authorities(address)?);
        let config = Agent::config_builder()
            .tls_config(tls.unversioned_rustls_crypto_provider(ring).build())
            .max_redirects(0)
            .proxy(None)
            .http_status_as_error(false)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .input_buffer_size(BUFFER_BYTES)
            .output_buffer_size(BUFFER_BYTES)
            .max_response_header_size(BUFFER_BYTES)
            .user_agent(concat!("csb/", env!("CARGO_PKG_VERSION")));
        let agent = config.build().new_agent();
        *last = Some((address.clone(), agent.clone()));
        Ok(agent)
    }
}

/// The address's own authorities, or else the system's.
fn authorities(address: &Address) -> Result<RootCerts, Refusal> {
    let certificates = match address.authority() {
        Some(pem) => CertificateDer::pem_slice_iter(pem.as_bytes())
            .collect::<Result<Vec<_>, _>>()
            .ok()
            .filter(|all| !all.is_empty())
            .ok_or_else(|| {
                Refusal::malformed(
                    "the authority's file holds no certificate that can be read",
                    "Give a PEM file that starts with -----BEGIN CERTIFICATE-----.",
                )
            })?,
        None if address.url().starts_with("https:") => {
            rustls_native_certs::load_native_certs().certs
        }
        None => Vec::new(),
    };
    let owned = |der: &CertificateDer<'_>| Certificate::from_der(der).to_owned();
    Ok(RootCerts::from(certificates.iter().map(owned)))
}

fn unreachable(address: &Address, error: &ureq::Error) -> Refusal {
    let is_tls = match error {
        ureq::Error::Io(error) => error
            .get_ref()
            .is_some_and(|inner| inner.is::<rustls::Error>()),
        _ => matches!(error, ureq::Error::Tls(_) | ureq::Error::Rustls(_)),
    };
    let next_step = match is_tls {
        true => {
            "Check its certificate. If a private authority signed that, name the authority's PEM file: `csb follow URL --ca FILE`."
        }
        false => "Check the URL, and that the registry runs.",
    };
    let reason = format!("cannot reach the registry at {address}: {error}");
    Refusal::new(Code::Unavailable, reason, next_step)
}
