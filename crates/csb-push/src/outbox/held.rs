use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use csb_envelope::{Language, Timestamp};
use serde::{Deserialize, Serialize, Serializer};

use crate::wording::failures;
use crate::{Notice, Priority};

/// A notice that has not arrived, and how its delivery stands.
///
/// Its JSON is the notice's, with `status`, `raised_at`, `expires_at`, `attempts` and `last_error`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(with = "Listed", rename = "HeldNotice")
)]
pub struct Held {
    pub(super) notice: Arc<Notice>,
    /// Its turn among the recipient's notices of this priority.
    pub(super) place: u64,
    pub(super) raised_at: Timestamp,
    pub(super) expires_at: Option<Timestamp>,
    pub(super) progress: Progress,
}

impl Held {
    /// The notice.
    pub fn notice(&self) -> &Notice {
        &self.notice
    }

    /// Where it stands.
    pub fn status(&self) -> Status {
        match self.progress.stage {
            Stage::Waiting => Status::Waiting,
            Stage::Leased(_) => Status::Sending,
            Stage::Resting if self.progress.relayed => Status::Relayed,
            Stage::Resting => Status::Parked,
        }
    }

    /// When it joined the queue.
    pub fn raised_at(&self) -> Timestamp {
        self.raised_at
    }

    /// When it will be dropped. `None` for a HIGH notice.
    pub fn expires_at(&self) -> Option<Timestamp> {
        self.expires_at
    }

    /// How many times it has been through its recipient's channels without an ack.
    pub fn attempts(&self) -> u32 {
        self.progress.attempts
    }

    /// The last channel that failed, and why.
    pub fn last_error(&self) -> Option<&str> {
        self.progress.error.as_deref()
    }

    /// The same in `language`, as far as the words are this crate's own.
    pub fn last_error_in(&self, language: Language) -> Option<String> {
        Some(failures::in_language(self.last_error()?, language))
    }

    /// Whether its time is up, though its timer may not have run yet.
    pub(crate) fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|end| end <= now)
    }

    /// Whether its tries go on however many have failed.
    pub(super) fn still_matters(&self) -> bool {
        self.notice.priority() == Priority::High && !self.progress.moot
    }

    /// Whether it is parked, relayed or waiting for a retry.
    pub(super) fn is_held_up(&self) -> bool {
        match self.progress.stage {
            Stage::Waiting => self.progress.attempts > 0,
            Stage::Leased(_) => false,
            Stage::Resting => true,
        }
    }
}

#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(inline))]
struct Listed<'a> {
    #[serde(flatten)]
    notice: &'a Notice,
    status: Status,
    raised_at: Timestamp,
    expires_at: Option<Timestamp>,
    attempts: u32,
    last_error: Option<&'a str>,
}

impl Serialize for Held {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let listed = Listed {
            notice: &self.notice,
            status: self.status(),
            raised_at: self.raised_at,
            expires_at: self.expires_at,
            attempts: self.attempts(),
            last_error: self.last_error(),
        };
        listed.serialize(serializer)
    }
}

/// Where a [`Held`] notice stands. It can be polled in each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(rename = "NoticeStatus")
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// It awaits its next try, or has no channel.
    Waiting,
    /// A dispatcher has claimed it.
    Sending,
    /// It is HIGH and a channel passed it on to a person, but nobody has acknowledged or applied it.
    Relayed,
    /// No channel is left to try.
    Parked,
}

/// Shows the name on the wire.
impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// An attempt goes through the recipient's channels once; backoff lies between attempts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Progress {
    pub(super) stage: Stage,
    /// Zero until the first try, so that a clock stepping back cannot delay that.
    pub(super) not_before: Timestamp,
    pub(super) attempts: u32,
    /// Channels that failed in this attempt.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) tried: Vec<String>,
    /// How often each channel has been tried in all.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) tries: BTreeMap<String, u32>,
    /// Channels that failed for good, have no retry left, or have relayed the notice.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) closed: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) relayed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) error: Option<String>,
    /// The closed channels that relayed it to a person.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) shown: Vec<String>,
    /// Whether [`Event::Stalled`](crate::Event::Stalled) has been raised for it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) stalled: bool,
    /// Whether the question that it asks has closed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) moot: bool,
}

impl Progress {
    /// Due at once, with every try back, on each channel that has not shown it already.
    pub(super) fn restarted(&self) -> Self {
        Self {
            stage: Stage::Waiting,
            not_before: Timestamp::default(),
            attempts: 0,
            tried: Vec::new(),
            tries: BTreeMap::new(),
            closed: self.shown.clone(),
            ..self.clone()
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    #[default]
    Waiting,
    Leased(u64),
    Resting,
}
