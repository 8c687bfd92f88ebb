//! The `url` operator.

use url::Url;

use super::glob::is_gap;

/// Room for the longest name in DNS, in any script. Turning a label into Punycode takes quadratic time.
const MAX_AUTHORITY_BYTES: usize = 1024;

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
    // A proxy and the server behind it may each decode once.
    let path = (path.to_ascii_lowercase().replace("%25", "%")).replace("%2e", ".");
    // Java's servers drop what follows a `;` in a segment.
    let is_dots = |segment: &str| matches!(segment.split(';').next(), Some("." | ".."));
    let is_ambiguous = text.contains(|c| c == '\\' || is_gap(c))
        || scheme.contains([':', '/'])
        || !(1..=MAX_AUTHORITY_BYTES).contains(&authority.len())
        || authority.contains(['@', '%'])
        || path.contains("%2f")
        || path.contains("%5c")
        || path.split('/').any(is_dots);
    (!is_ambiguous).then(|| Url::parse(text).ok())?
}
