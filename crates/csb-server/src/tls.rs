//! How this crate calls out: HTTP/1.1, in the clear or under a public authority's certificate.

use csb_envelope::Refusal;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;

pub(crate) fn connector(mut http: HttpConnector) -> Result<HttpsConnector<HttpConnector>, Refusal> {
    http.enforce_http(false);
    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange; aws-lc is a far heavier build"
    )]
    let ring = rustls::crypto::ring::default_provider();
    Ok(HttpsConnectorBuilder::new()
        .with_provider_and_webpki_roots(ring)
        .map_err(|error| Refusal::malformed(error.to_string(), "Report this as a bug."))?
        .https_or_http()
        .enable_http1()
        .wrap_connector(http))
}
