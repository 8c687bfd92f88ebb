//! The checks that a change has made necessary, each with how far it has got.

use csb_envelope::{Did, Digest, Domain, Refusal, Scope, Timestamp};
use csb_table::{Part, Single, Table};
use serde::{Deserialize, Serialize};

use crate::engine::state::rows::Tag;

/// What must be checked again.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Subject {
    /// The instructions up to the one numbered `through` that await a mapping which is declined.
    Declined {
        source: Domain,
        scope: Scope,
        refusal: Refusal,
        through: u64,
    },
    /// The grants with a tag, and their instructions. `cause` is the revoker and its statement.
    Grants {
        tag: Tag,
        cause: Option<(Did, String)>,
    },
    /// The open instructions with a tag.
    Instructions(Tag),
    /// Every open instruction.
    Everything,
    /// The instructions whose mappings were confirmed, or whose last approvals came, during another review. They go before the
    /// arbiter last, once all that has lost its authority is out of their way.
    Confirmed,
}

impl Subject {
    /// Its place in the queue.
    fn key(&self) -> (u8, Tag) {
        match self {
            Self::Declined { source, scope, .. } => {
                (0, Tag::of(0, source.as_str(), scope.as_str()))
            }
            Self::Grants { tag, .. } => (1, *tag),
            Self::Instructions(tag) => (2, *tag),
            Self::Everything => (3, Tag::default()),
            Self::Confirmed => (4, Tag::default()),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Review {
    pub(crate) subject: Subject,
    pub(crate) cursor: Cursor,
}

impl From<Subject> for Review {
    fn from(subject: Subject) -> Self {
        Self {
            subject,
            cursor: Cursor::default(),
        }
    }
}

/// The last things that a review has checked.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Cursor {
    /// The last grant's number and digest.
    pub(crate) grant: Option<(u64, Digest)>,
    /// The last instruction's number.
    pub(crate) task: u64,
    /// That instruction's expiry, in a review of everything.
    pub(crate) expiry: Timestamp,
}

/// The unfinished reviews. A subject has one at most, so asking again starts it over.
#[derive(Debug)]
pub(crate) struct Reviews {
    queue: Table<(u8, Tag), Review>,
    since: Single<Option<Timestamp>>,
}

impl Reviews {
    pub(super) fn new(part: Part<'_>) -> Self {
        Self {
            queue: part.table(0),
            since: part.single(1),
        }
    }

    pub(crate) fn first(&self) -> Option<Review> {
        self.queue.first().map(|(_, review)| review)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.queue.first().is_none()
    }

    /// Whether some open instruction may have lost its authority, and not be stopped yet.
    pub(crate) fn may_stop_more(&self) -> bool {
        self.first()
            .is_some_and(|first| !matches!(first.subject, Subject::Confirmed))
    }

    /// Whether any is for a change that can be taken back, as a revocation of a grant cannot.
    pub(crate) fn has_reversible(&self) -> bool {
        let mut subjects = self.queue.iter().map(|(_, review)| review.subject);
        subjects.any(|it| !matches!(it, Subject::Grants { cause: Some(_), .. }))
    }

    /// The revoker and the statement behind the review of the grants with `tag`.
    pub(crate) fn cause(&self, tag: Tag) -> Option<(Did, String)> {
        match self
            .queue
            .get(&Subject::Grants { tag, cause: None }.key())?
            .subject
        {
            Subject::Grants { cause, .. } => cause,
            _ => None,
        }
    }

    /// When the queue was last empty. What had expired by then owes its end to none of these changes.
    pub(crate) fn since(&self) -> Option<Timestamp> {
        self.since.get()
    }

    /// Brings [`since`](Self::since) back with a clock that was ahead, and returns it.
    pub(crate) fn rewind(&mut self, now: Timestamp) -> Option<Timestamp> {
        if self.since() > Some(now) {
            self.since.set(Some(now));
        }
        self.since()
    }

    /// The last instruction that the review of confirmed mappings has reached, while it is unfinished.
    pub(crate) fn last_confirmed(&self) -> Option<u64> {
        Some(self.queue.get(&Subject::Confirmed.key())?.cursor.task)
    }

    /// Begins a review of `subject`, or starts it over.
    pub(crate) fn begin(&mut self, subject: Subject, now: Timestamp) {
        self.since.set(self.since().or(Some(now)));
        self.put(subject.into());
    }

    /// Stores how far a review has got.
    pub(crate) fn put(&mut self, review: Review) {
        self.queue.insert(review.subject.key(), review);
    }

    pub(crate) fn remove(&mut self, review: &Review) {
        self.queue.remove(&review.subject.key());
        if self.is_empty() {
            self.since.set(None);
        }
    }
}
