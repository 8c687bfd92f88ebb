//! The console's second listener, over TLS, and its certificate.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use csb_envelope::{Digest, Refusal, Timestamp};
use csb_node::{Error, Node};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::{Deserialize, Serialize};
use tokio_rustls::TlsAcceptor;
use url::Url;
use zeroize::{Zeroize, Zeroizing};

use crate::tls;

/// Apple's systems take no certificate that lasts over 825 days.
const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(800 * DAY);

/// A launch makes a new one if less than this is left.
const CERTIFICATE_MARGIN: Duration = Duration::from_secs(60 * DAY);

const DAY: u64 = 24 * 3600;

/// Where a [`Console`](super::Console) listens for paired devices.
///
/// With no certificate of its own it signs one itself, and keeps that in the home. A browser then warns once.
#[must_use]
pub struct Phone {
    pub(super) address: SocketAddr,
    url: Option<Url>,
    certificate: Option<Certificate>,
}

/// A chain and its key, as PEM.
#[derive(Serialize, Deserialize)]
struct Certificate {
    chain: String,
    key: Zeroizing<String>,
    renew_at: Timestamp,
}

/// What a phone is told of the listener.
pub(super) struct Entrance {
    /// With no slash at its end.
    pub(super) url: String,
    pub(super) host: Arc<str>,
    /// The SHA-256 of a certificate that the console has signed itself, as browsers show it.
    pub(super) fingerprint: Option<String>,
}

impl Phone {
    /// Listens at `address`, which phones also call unless [`with_url`](Self::with_url) says otherwise.
    pub fn new(address: SocketAddr) -> Self {
        Self {
            address,
            url: None,
            certificate: None,
        }
    }

    /// Gives the `https` URL by which phones reach the listener.
    pub fn with_url(mut self, url: &str) -> Result<Self, Refusal> {
        let is_bare =
            |url: &Url| url.as_str() == format!("{}/", url.origin().ascii_serialization());
        let url = Url::parse(url.trim())
            .ok()
            .filter(|url| url.scheme() == "https" && is_bare(url));
        self.url = Some(url.ok_or_else(|| {
            Refusal::malformed(
                "the console's URL is not https with a host and a port alone",
                "Write it like https://console.example:8443.",
            )
        })?);
        Ok(self)
    }

    /// Uses this certificate `chain` and its `key`, both as PEM.
    pub fn with_certificate(mut self, chain: &str, key: &str) -> Self {
        self.certificate = Some(Certificate {
            chain: chain.into(),
            key: key.to_owned().into(),
            renew_at: Timestamp::MAX,
        });
        self
    }

    /// `bound` is the address that the listener got.
    pub(super) fn prepare(
        self,
        bound: SocketAddr,
        node: &Node,
    ) -> Result<(Entrance, TlsAcceptor), Error> {
        let own = || {
            Url::parse(&format!("https://{bound}"))
                .ok()
                .filter(|_| !bound.ip().is_unspecified())
        };
        let url = self.url.or_else(own).ok_or_else(|| {
            Refusal::malformed(
                format!("{bound} is no address that a phone can call"),
                "Listen on this machine's address in the network, or give the URL by which phones reach it.",
            )
        })?;
        let (host, is_given) = (
            url.host_str().unwrap_or_default(),
            self.certificate.is_some(),
        );
        let certificate = self
            .certificate
            .map_or_else(|| self_signed(host, node), Ok)?;
        let chain = CertificateDer::pem_slice_iter(certificate.chain.as_bytes());
        let chain = chain.collect::<Result<Vec<_>, _>>().map_err(unusable)?;
        let key = PrivateKeyDer::from_pem_slice(certificate.key.as_bytes()).map_err(unusable)?;
        let entrance = Entrance {
            url: url.origin().ascii_serialization(),
            host: host.into(),
            fingerprint: chain
                .first()
                .filter(|_| !is_given)
                .map(|it| fingerprint(it)),
        };
        let config = ServerConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()
            .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key));
        Ok((entrance, Arc::new(config.map_err(unusable)?).into()))
    }
}

/// The same certificate serves every launch, so that a phone which has accepted it is not warned again.
fn self_signed(host: &str, node: &Node) -> Result<Certificate, Error> {
    let (note, now) = (format!("console/certificate/{host}"), node.now());
    if let Some(kept) = node
        .notes()
        .get::<Certificate>(&note)?
        .filter(|it| now < it.renew_at)
    {
        return Ok(kept);
    }
    let mut key = rcgen::KeyPair::generate().map_err(unusable)?;
    let mut terms = rcgen::CertificateParams::new([host.trim_matches(['[', ']']).to_owned()])
        .map_err(unusable)?;
    terms
        .distinguished_name
        .push(rcgen::DnType::CommonName, "csb console");
    terms
        .extended_key_usages
        .push(rcgen::ExtendedKeyUsagePurpose::ServerAuth);
    terms.not_before = SystemTime::from(now - Duration::from_secs(DAY)).into();
    terms.not_after = SystemTime::from(now + CERTIFICATE_LIFETIME).into();
    let certificate = Certificate {
        chain: terms.self_signed(&key).map_err(unusable)?.pem(),
        key: key.serialize_pem().into(),
        renew_at: now + CERTIFICATE_LIFETIME - CERTIFICATE_MARGIN,
    };
    key.zeroize();
    node.notes().put(&note, &certificate)?;
    Ok(certificate)
}

fn fingerprint(certificate: &[u8]) -> String {
    let pairs = Digest::of(certificate)
        .as_bytes()
        .map(|byte| format!("{byte:02X}"));
    pairs.join(" ")
}

fn unusable(why: impl fmt::Display) -> Refusal {
    Refusal::malformed(
        format!("the console's certificate cannot be used: {why}"),
        "Give the certificate chain and its own private key, each as PEM.",
    )
}

/// Leaves out the key.
impl fmt::Debug for Phone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Phone")
            .field("address", &self.address)
            .finish_non_exhaustive()
    }
}
