//! The `url` operator.

use std::borrow::Cow;

use percent_encoding::percent_decode;
use url::Url;

use super::glob::is_gap;

/// Room for the longest name in DNS, in any script. Turning a label into Punycode takes quadratic time.
const MAX_AUTHORITY_BYTES: usize = 1024;

/// The most layers of percent-encoding in a path.
const MAX_LAYERS: usize = 3;

/// A site or a part of one, such as `https://*.example.com/api`.
#[derive(Debug)]
pub(super) struct Base {
    pub(super) written: Box<str>,
    url: Url,
    /// Its path, with no slash at its end.
    folder: Box<str>,
}

impl Base {
    /// `None` unless `base` would itself pass, has no query, and has a `*` only for subdomains.
    pub(super) fn new(base: &str) -> Option<Self> {
        let url = parse(base)?;
        let host = url.host_str()?;
        let site = host.strip_prefix("*.").unwrap_or(host);
        let is_plain = !site.is_empty()
            && !site.contains('*')
            && !url.path().contains('*')
            && url.query().or(url.fragment()).is_none();
        is_plain.then(|| Self {
            written: base.into(),
            folder: url.path().trim_end_matches('/').into(),
            url,
        })
    }

    pub(super) fn has_subdomains(&self) -> bool {
        self.url
            .host_str()
            .is_some_and(|host| host.starts_with('*'))
    }

    pub(super) fn holds(&self, url: &Url) -> bool {
        let base = &self.url;
        let below = url.path().strip_prefix(&*self.folder);
        url.scheme() == base.scheme()
            && url.port() == base.port()
            && (url.host_str().zip(base.host_str())).is_some_and(|(host, own)| is_host(host, own))
            && below.is_some_and(|below| below.is_empty() || below.starts_with('/'))
    }
}

fn is_host(host: &str, pattern: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && (label.bytes()).all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c))
    };
    match pattern.strip_prefix('*') {
        // Other parsers end a host at characters that WHATWG keeps in it, such as `;`.
        Some(site) => (host.strip_suffix(site)).is_some_and(|below| below.split('.').all(is_label)),
        None => host == pattern,
    }
}

/// Parses `text` by WHATWG, unless another parser could find another host or path in it.
pub(super) fn parse(text: &str) -> Option<Url> {
    let (scheme, rest) = text.split(['?', '#']).next()?.split_once("://")?;
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let is_ambiguous = text.contains(|c| c == '\\' || is_gap(c))
        || scheme.contains([':', '/'])
        || !(1..=MAX_AUTHORITY_BYTES).contains(&authority.len())
        || authority.contains(['@', '%'])
        || !path.split('/').all(is_one_name);
    (!is_ambiguous).then(|| Url::parse(text).ok())?
}

/// Whether `segment` stays one plain name, however many servers on the way decode it.
fn is_one_name(segment: &str) -> bool {
    let mut name = Vec::from(segment);
    for _ in 0..=MAX_LAYERS {
        match percent_decode(&name).into() {
            Cow::Owned(decoded) => name = decoded,
            Cow::Borrowed(_) => {
                // Java's servers drop what follows a `;`, and Windows drops spaces.
                let stem = name.split(|byte| b";?#\0".contains(byte)).next();
                return !name.iter().any(|byte| b"/\\".contains(byte))
                    && !matches!(stem.unwrap_or_default().trim_ascii(), b"." | b"..");
            }
        }
    }
    false
}
