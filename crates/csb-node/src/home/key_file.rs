//! What a key file says of its key, so that a home which is rebuilt from that file goes on with the same name and end.

use std::fmt;

use csb_envelope::Timestamp;

/// The name and the end that a key already has, as [`Builder::with_key_label`](crate::Builder::with_key_label) takes them.
///
/// A home writes them above the PEM block of each key file, where RFC 7468 allows any text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyLabel {
    /// Its name in its owner's document.
    pub kid: Option<String>,
    /// When it ends.
    pub expires_at: Option<Timestamp>,
}

impl KeyLabel {
    /// Reads the lines above the PEM block of a key file. A file from elsewhere has none.
    pub fn in_pem(file: &str) -> Self {
        let field = |name: &str| {
            let mut lines = file.lines().take_while(|line| !line.contains("-----BEGIN"));
            lines.find_map(|line| Some(line.trim().strip_prefix(name)?.trim()))
        };
        Self {
            kid: field("kid:").map(Into::into),
            expires_at: field("expires_at:").and_then(|it| it.parse().ok()),
        }
    }
}

impl fmt::Display for KeyLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(kid) = &self.kid {
            writeln!(f, "kid: {kid}")?;
        }
        self.expires_at
            .iter()
            .try_for_each(|at| writeln!(f, "expires_at: {at}"))
    }
}
