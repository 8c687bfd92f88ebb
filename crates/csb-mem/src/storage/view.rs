use super::Filter;
use crate::{AuditId, Error, Event, Leaf, Life};

/// One moment of an indexed ledger, with no seal applied. A [`Recall`](crate::Recall) reads it.
///
/// An erased record has no terms, so it passes no filter that asks for one.
pub trait View {
    /// Why the ledger could not be read.
    type Error: From<Error>;

    /// A record, and what has become of its delegation. `None` if it is absent or erased.
    fn load(&self, id: AuditId) -> Result<Option<(Leaf, Event, Life)>, Self::Error>;

    /// Up to `limit` of the records that pass `filter`, in `order`, beginning past `after`.
    fn find(
        &self,
        filter: Filter,
        order: Order,
        after: Option<AuditId>,
        limit: usize,
    ) -> Result<Vec<AuditId>, Self::Error>;

    /// How many records pass `filter`.
    fn count(&self, filter: Filter) -> Result<u64, Self::Error> {
        Ok(self.find(filter, Order::Ascending, None, usize::MAX)?.len() as u64)
    }

    /// Visits each of `grants`, which ascend, that began a life, with that life.
    fn lives(
        &self,
        grants: &[AuditId],
        mut visit: impl FnMut(AuditId, Life),
    ) -> Result<(), Self::Error> {
        for &grant in grants {
            if let Some((_, _, life)) = self.load(grant)?
                && life.created.is_some_and(|entry| entry.record() == grant)
            {
                visit(grant, life);
            }
        }
        Ok(())
    }
}

/// The order in which records are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::exhaustive_enums, reason = "a view must handle each one")]
pub enum Order {
    /// Oldest first.
    Ascending,
    /// Newest first.
    Descending,
}
