use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Notice;

/// What became of a notice, for the host's records.
///
/// Each notice that an outbox takes ends in exactly one `Delivered` or `Dropped`. One that ended
/// while the clock was ahead is taken again when the clock comes back.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// It arrived, and has left the outbox.
    #[non_exhaustive]
    Delivered {
        /// The notice.
        notice: Notice,
        /// The channel that reported success, or `None` for an ack.
        channel: Option<String>,
    },
    /// A rule removed it. This never happens to a HIGH notice that has joined the queue.
    #[non_exhaustive]
    Dropped {
        /// The notice.
        notice: Notice,
        /// The rule.
        rule: DropRule,
    },
    /// It is HIGH and is not getting through, so someone should look. It stays in the outbox, and
    /// the channels that failed are still tried.
    #[non_exhaustive]
    Stalled {
        /// The notice.
        notice: Notice,
        /// The last channel and its failure.
        error: String,
    },
    /// No channel is left to try, and it waits to be polled.
    #[non_exhaustive]
    Parked {
        /// The notice.
        notice: Notice,
        /// The last channel and its failure.
        error: String,
    },
}

/// The rules that drop a MEDIUM or LOW notice (§8.3.1).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DropRule {
    /// It was held for [`Policy::keep`](crate::Policy::keep).
    Expired,
    /// It made room for a newer notice of at least its priority.
    Evicted,
    /// Its recipient's queue was full of more urgent notices.
    QueueFull,
    /// It has stopped being true: its grant, key or trust has ended or been renewed, its queued
    /// conflict is settled, or the approval that it asks for is no longer needed.
    Cancelled,
}

/// Shows the name on the wire.
impl fmt::Display for DropRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
