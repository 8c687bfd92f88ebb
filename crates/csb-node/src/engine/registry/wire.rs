//! The JSON bodies of a registry's calls. The tokens in them are csb-sig's.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use csb_envelope::{Did, Refusal, Timestamp};
use serde::{Deserialize, Serialize};

/// The most statements in one call to publish.
pub(crate) const MAX_PUBLISHED: usize = 128;

/// The most entries, or followers, in one answer.
pub(crate) const MAX_PAGE: usize = 1000;

/// A page takes no further entry once it is this long. So do its `keys`.
pub(crate) const FULL_PAGE_BYTES: usize = 512 << 10;

/// The longest that a registry holds a call.
pub(crate) const MAX_WAIT: Duration = Duration::from_secs(25);

/// What is asked of a registry. Each is a POST of JSON to its [path](Self::path).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Call {
    /// Which principal it is.
    Name,
    /// To add statements to its log.
    Publish,
    /// To hand grants to their parties.
    Deliver,
    /// What follows a follower's head.
    Read,
    /// How far each follower has got.
    Followers,
}

impl Call {
    /// Its path below the registry's URL.
    pub const fn path(self) -> &'static str {
        match self {
            Self::Name => "/v1/registry/name",
            Self::Publish => "/v1/registry/publish",
            Self::Deliver => "/v1/registry/deliver",
            Self::Read => "/v1/registry/read",
            Self::Followers => "/v1/registry/followers",
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.path())
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Name {
    pub(crate) registry: Did,
}

/// What became of each statement, in order: null if it is in the log. The registry may stop early.
#[derive(Serialize, Deserialize)]
pub(crate) struct Published {
    pub(crate) refusals: Vec<Option<Refusal>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) at: Timestamp,
    pub(crate) statement: Arc<str>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Page {
    /// Null if the registry has no key to sign with.
    pub(crate) word: Option<String>,
    pub(crate) entries: Vec<Entry>,
    /// The entries after the follower's head that are about the registry's keys and the Origins'.
    pub(crate) keys: Vec<Entry>,
    /// Null until the follower has the whole log, since a chain may rest on any key in that.
    pub(crate) grants: Option<Chains>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Chains {
    /// Each has one grant a line.
    pub(crate) chains: Vec<String>,
    /// The follower's next `grants_after`.
    pub(crate) through: u64,
    pub(crate) has_more: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Followers {
    /// The latest signed request of each.
    pub(crate) requests: Vec<Arc<str>>,
    /// The follower to go on after, if more follow.
    pub(crate) next: Option<Did>,
}
