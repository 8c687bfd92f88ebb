//! How this crate calls out: HTTP/1.1, in the clear or under TLS.

use std::sync::Arc;

use csb_envelope::Refusal;
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

pub(crate) fn provider() -> Arc<CryptoProvider> {
    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange; aws-lc is a far heavier build"
    )]
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Trusts only `authorities`, or with `None` the public ones.
pub(crate) fn connector(
    mut http: HttpConnector,
    authorities: Option<RootCertStore>,
) -> Result<HttpsConnector<HttpConnector>, Refusal> {
    http.enforce_http(false);
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| Refusal::malformed(error.to_string(), "Report this as a bug."))?;
    let config = match authorities {
        Some(authorities) => config.with_root_certificates(authorities),
        None => config.with_webpki_roots(),
    };
    Ok(HttpsConnectorBuilder::new()
        .with_tls_config(config.with_no_client_auth())
        .https_or_http()
        .enable_http1()
        .wrap_connector(http))
}

/// The certificates in `pem`, as authorities.
pub(crate) fn authorities(pem: &[u8]) -> Result<RootCertStore, Refusal> {
    let unusable = |why: &dyn std::fmt::Display| {
        Refusal::malformed(
            format!("the authority's certificate cannot be used: {why}"),
            "Give a PEM file that starts with -----BEGIN CERTIFICATE-----.",
        )
    };
    let mut authorities = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(pem) {
        let certificate = certificate.map_err(|error| unusable(&error))?;
        authorities
            .add(certificate)
            .map_err(|error| unusable(&error))?;
    }
    match authorities.is_empty() {
        true => Err(unusable(&"there is none")),
        false => Ok(authorities),
    }
}
