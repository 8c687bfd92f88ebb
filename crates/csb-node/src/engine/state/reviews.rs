//! The checks that a change has made necessary, each with how far it has got.

use csb_envelope::{Did, Digest, Domain, Refusal, Scope, Timestamp};
use csb_table::Part;
use csb_table::Table;
use serde::{Deserialize, Serialize};

use crate::engine::state::rows::Tag;

/// What must be checked again.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Subject {
    /// The instructions that await a ruling, newest first. In a long review they go first, so that
    /// stopping one instruction cannot make way for another that has lost its authority too.
    AwaitingRuling,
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
}

impl Subject {
    /// Its place in the queue.
    fn key(&self) -> (u8, Tag) {
        match self {
            Self::AwaitingRuling => (0, Tag::default()),
            Self::Declined { source, scope, .. } => {
                (1, Tag::of(0, source.as_str(), scope.as_str()))
            }
            Self::Grants { tag, .. } => (2, *tag),
            Self::Instructions(tag) => (3, *tag),
            Self::Everything => (4, Tag::default()),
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
pub(crate) struct Reviews(Table<(u8, Tag), Review>);

impl Reviews {
    pub(super) fn new(part: Part<'_>) -> Self {
        Self(part.table(0))
    }

    pub(crate) fn first(&self) -> Option<Review> {
        self.0.first().map(|(_, review)| review)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.first().is_none()
    }

    pub(crate) fn put(&mut self, review: Review) {
        self.0.insert(review.subject.key(), review);
    }

    pub(crate) fn remove(&mut self, review: &Review) {
        self.0.remove(&review.subject.key());
    }
}
