//! The link from a notice to its card in the recipient's console.

use std::str::FromStr;

use crate::draft::{Facts, News};

/// The address of a console. It has no fragment, so it holds no secret.
#[derive(Clone, Debug)]
pub(crate) struct ConsoleUrl(String);

impl ConsoleUrl {
    pub(crate) const FORM: &str =
        "the console's address up to its port, like https://192.168.1.5:8443 with no `#` part";

    const MAX_BYTES: usize = 300;

    /// The link to the page that answers `facts`, if one does.
    pub(crate) fn link_for(&self, facts: &Facts) -> Option<String> {
        let page = match facts {
            Facts::Approval(request) => format!("inbox/{}", request.id),
            Facts::CrossDomain {
                instruction,
                pending: true,
                ..
            } => format!("inbox/{instruction}"),
            Facts::Conflict(conflict, News::Escalated | News::Queued(_)) => {
                format!("inbox/{}", conflict.id)
            }
            Facts::StopUnconfirmed { .. } => "work?outcome=unconfirmed".into(),
            _ => return None,
        };
        Some(format!("{}/#/{page}", self.0))
    }
}

impl FromStr for ConsoleUrl {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let url = text.trim_end_matches('/');
        let host = url.strip_prefix("https://").or(url.strip_prefix("http://"));
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-.:[]".contains(c);
        host.filter(|host| {
            (1..=Self::MAX_BYTES).contains(&host.len()) && host.chars().all(is_plain)
        })
        .map(|_| Self(url.into()))
        .ok_or(())
    }
}
