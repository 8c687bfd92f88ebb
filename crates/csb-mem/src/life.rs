use std::time::Duration;

use csb_envelope::{DelegationKind, Timestamp};

use crate::{DelegationStatus, EntryId, Event, EventKind, Leaf};

/// What has become of one delegation, as far as its records say.
///
/// Its records give each entry a status and a seal. Feed them to [`observe`](Self::observe).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Life {
    /// The entry of its grant.
    pub created: Option<EntryId>,
    /// Global, scoped or single-use.
    pub kind: Option<DelegationKind>,
    /// When it expires.
    pub expires_at: Option<Timestamp>,
    /// How many grants of this name have not ended: more than one only if the issuer reused the id.
    pub open: u32,
    /// How and when it ended. An expiry dates from `expires_at`, however late it was recorded.
    pub ended: Option<(DelegationStatus, Timestamp)>,
}

impl Life {
    /// How long a private record of no delegation stays hot: a day.
    pub const WITHOUT_DELEGATION: Duration = Duration::from_secs(crate::policy::DAY);

    /// Whether a private record in this life is cold at `now`, and so for the Origin alone.
    ///
    /// A record is cold once its delegation has ended. One of no delegation is cold a day after it
    /// was made, or when the instruction that it admits expires, if that is later.
    pub fn has_sealed(&self, leaf: &Leaf, event: &Event, now: Timestamp) -> bool {
        if leaf.thread().is_some() {
            return self.ended.is_some();
        }
        now >= leaf.at() + Self::WITHOUT_DELEGATION && Some(now) >= event.expires_at()
    }

    /// Takes in the delegation's next record.
    ///
    /// It ends with the last of its grants. A grant after that begins another life, unless it
    /// [resumes](Event::resuming) this one.
    pub fn observe(&mut self, leaf: &Leaf, event: &Event) {
        if event.kind == EventKind::Granted {
            if event.resumes() {
                self.ended = None;
            }
            if self.created.is_none() || self.ended.is_some() {
                *self = Self {
                    created: Some(EntryId::of(leaf)),
                    kind: event.delegation_kind(),
                    ..Self::default()
                };
            }
            self.expires_at = self.expires_at.max(event.expires_at());
            self.open = self.open.saturating_add(1);
        } else if let Some(status) = event.ending().filter(|_| self.ended.is_none()) {
            self.open = self.open.saturating_sub(1);
            let at = self.expires_at.map_or(leaf.at(), |at| at.min(leaf.at()));
            self.ended = (self.open == 0).then_some((status, at));
        }
    }

    /// This life at `now`: expired if its time has run out, though no record says so yet.
    #[must_use]
    pub fn at(mut self, now: Timestamp) -> Self {
        let expiry = self.expires_at.filter(|at| *at <= now);
        self.ended = self
            .ended
            .or(expiry.map(|at| (DelegationStatus::Expired, at)));
        self
    }

    /// Active, or how it ended.
    pub fn status(&self) -> DelegationStatus {
        self.ended
            .map_or(DelegationStatus::Active, |(status, _)| status)
    }
}
