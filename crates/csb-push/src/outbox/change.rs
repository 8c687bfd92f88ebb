use std::sync::Arc;

use csb_envelope::{DelegationRef, Did, Timestamp};
use serde::{Deserialize, Serialize};

use super::held::Progress;
use super::page::Cursor;
use crate::notice::Reminder;
use crate::{Notice, NoticeId, Priority};

/// One effect on an [`Outbox`](crate::Outbox), for a journal. Replaying it needs no policy, clock
/// or random source. It holds notices and channel names, and never a URL or a secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Change(pub(super) Effect);

/// This is a stored format: add variants and defaulted fields, and rename nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Effect {
    Hold {
        notice: Arc<Notice>,
        place: u64,
        raised_at: Timestamp,
        expires_at: Option<Timestamp>,
    },
    Progress {
        id: NoticeId,
        progress: Progress,
    },
    Release {
        id: NoticeId,
    },
    Remind {
        id: NoticeId,
        timing: Reminder,
        unsent: Option<Arc<Notice>>,
    },
    /// Forgets a reminder. In 0.1.0's form, which names no delegation, this misses a grant's
    /// reminder. Its own timer is due by then and forgets it, or a `Remind` follows and replaces it.
    Forget {
        id: NoticeId,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        delegation: Option<DelegationRef>,
    },
    Lease {
        channel: String,
        number: u64,
        lease: Lease,
    },
    EndLease {
        channel: String,
        number: u64,
    },
    /// Numbers are never reused, so that a late report cannot end someone else's lease.
    NextLease(u64),
    Spend {
        channel: String,
        at: Timestamp,
        number: u64,
        cost: usize,
    },
    ForgetSpending {
        channel: String,
        before: Timestamp,
    },
    Pause {
        channel: String,
        until: Timestamp,
    },
    /// What the clock read when something was last dated by it.
    Clock(Timestamp),
    KeepCopy(Box<TimedOut>),
    ForgetCopy {
        id: NoticeId,
    },

    /// How far [`resume`](crate::Outbox::resume) has got, or `None` once it is through.
    ResumedTo(Option<Cursor>),
    /// How many HIGH requests for approval a source has caused for an approver. Zero has no row.
    Ration {
        hour: u64,
        pair: NoticeId,
        used: u32,
    },
}

/// A notice that a timer has dropped or released, kept in case the clock was ahead.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct TimedOut {
    pub(super) notice: Arc<Notice>,
    /// When the timer was due.
    pub(super) due: Timestamp,
    pub(super) keep_until: Timestamp,
}

/// A dispatcher's sole right to send some notices.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Lease {
    pub(super) recipient: Did,
    pub(super) priority: Priority,
    pub(super) until: Timestamp,
    /// Messages counted against the channel's rate: none if it has no rate.
    pub(super) cost: usize,
    /// The recipient's channels, so that a process that knows no routes can end the lease.
    pub(super) channels: Vec<String>,
}
