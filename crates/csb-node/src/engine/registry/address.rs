//! Where a registry is.

use std::fmt;

use csb_envelope::{Quoted, Refusal};
use serde::{Deserialize, Serialize};
use url::{Host, Url};

/// A registry's URL, and the authority that must have signed its certificate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    url: String,
    authority: Option<String>,
}

impl Address {
    /// The registry at `url`, which is `https`, or `http` on loopback. It may have a path.
    pub fn new(url: &str) -> Result<Self, Refusal> {
        let parsed = parse(url)?;
        let is_loopback = match parsed.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        if parsed.scheme() == "http" && !is_loopback {
            return Err(Refusal::malformed(
                "the URL is http beyond loopback, so the domain's statements would cross the network unencrypted",
                "Put the registry behind TLS and use https, or allow plaintext, as `--danger-allow-plaintext` does.",
            ));
        }
        Self::danger_allow_plaintext(url)
    }

    /// Like [`new`](Self::new), and takes `http` anywhere. Whoever is on the way can then read the log.
    pub fn danger_allow_plaintext(url: &str) -> Result<Self, Refusal> {
        Ok(Self {
            url: parse(url)?.as_str().trim_end_matches('/').into(),
            authority: None,
        })
    }

    /// Trusts only the authorities whose certificates are in `pem`, in place of the system's.
    #[must_use]
    pub fn with_authority(mut self, pem: impl Into<String>) -> Self {
        self.authority = Some(pem.into());
        self
    }

    /// The URL, with no slash at its end.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The certificates of its own authorities, as PEM.
    pub fn authority(&self) -> Option<&str> {
        self.authority.as_deref()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url)
    }
}

fn parse(text: &str) -> Result<Url, Refusal> {
    let next_step =
        "Give the address of its `csb serve --registry`, such as https://registry.example.";
    let url = Url::parse(text.trim()).ok();
    match url.filter(|url| matches!(url.scheme(), "http" | "https")) {
        Some(url)
            if url.username().is_empty()
                && [url.password(), url.query(), url.fragment()] == [None; 3] =>
        {
            Ok(url)
        }
        Some(_) => Err(Refusal::malformed(
            "the URL has a user name, a query or a fragment, and a registry takes none",
            next_step,
        )),
        None => Err(Refusal::malformed(
            format!("{} is not an https or http URL", Quoted::new(text)),
            next_step,
        )),
    }
}
