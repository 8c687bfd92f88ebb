//! Finds a memory's records, by looking at each in turn.

use std::collections::HashMap;

use csb_envelope::Timestamp;

use super::Memory;
use crate::storage::{self, Erasure, Field, Filter, Order, View};
use crate::{AuditId, DelegationStatus, Error, Event, Leaf, Life, Record};

/// The records that have each term, oldest first. Statuses change, so they are not here.
#[derive(Clone, Default)]
pub(super) struct Postings(HashMap<Field, HashMap<Vec<u8>, Vec<AuditId>>>);

impl Postings {
    pub(super) fn add(&mut self, leaf: &Leaf, event: &Event) {
        storage::terms(leaf, event, DelegationStatus::Active, |field, value| {
            if field != Field::DelegationStatus {
                let values = self.0.entry(field).or_default();
                let ids = values.entry(value.into()).or_default();
                ids.extend(Some(leaf.id()).filter(|id| ids.last() != Some(id)));
            }
        });
    }

    pub(super) fn remove(&mut self, erasure: &Erasure) {
        for values in self.0.values_mut() {
            values.retain(|_, ids| {
                ids.retain(|id| !erasure.contains(*id));
                !ids.is_empty()
            });
        }
    }

    fn has(&self, id: AuditId, field: Field, value: &[u8]) -> bool {
        let ids = self.0.get(&field).and_then(|values| values.get(value));
        ids.is_some_and(|ids| ids.binary_search(&id).is_ok())
    }
}

/// A memory at one time, by which some of its delegations may have expired.
pub(super) struct Moment<'a> {
    pub(super) memory: &'a Memory,
    pub(super) now: Timestamp,
}

impl Moment<'_> {
    fn life(&self, leaf: &Leaf) -> Option<Life> {
        Some(self.memory.trails.get(&leaf.thread()?)?.life.at(self.now))
    }

    fn passes(&self, leaf: &Leaf, filter: &Filter) -> bool {
        match filter {
            Filter::Term { private, .. } if *private != leaf.is_private() => false,
            Filter::Term {
                field: Field::DelegationStatus,
                value,
                ..
            } => (self.life(leaf)).is_some_and(|life| life.status().as_str().as_bytes() == value),
            Filter::Term { field, value, .. } => self.memory.postings.has(leaf.id(), *field, value),
            Filter::All(parts) => parts.iter().all(|part| self.passes(leaf, part)),
            Filter::Any(parts) => parts.iter().any(|part| self.passes(leaf, part)),
            Filter::Without(kept, dropped) => {
                self.passes(leaf, kept) && !self.passes(leaf, dropped)
            }
            Filter::During(range) => range.contains(&leaf.at().as_millis()),
        }
    }
}

impl View for Moment<'_> {
    type Error = Error;

    fn load(&self, id: AuditId) -> Result<Option<(Leaf, Event, Life)>, Error> {
        let Some(record) = self.memory.get(id) else {
            return Ok(None);
        };
        let (leaf, life) = (*record.leaf(), self.life(record.leaf()).unwrap_or_default());
        Ok(record.event()?.map(|event| (leaf, event, life)))
    }

    fn find(
        &self,
        filter: Filter,
        order: Order,
        after: Option<AuditId>,
        limit: usize,
    ) -> Result<Vec<AuditId>, Error> {
        let is_past = |id| {
            after.is_none_or(|after| match order {
                Order::Ascending => id > after,
                Order::Descending => id < after,
            })
        };
        let found = (self.memory.records())
            .filter(|record| record.payload().is_some())
            .map(Record::leaf)
            .filter(|leaf| is_past(leaf.id()) && self.passes(leaf, &filter))
            .map(Leaf::id);
        Ok(match order {
            Order::Ascending => found.take(limit).collect(),
            Order::Descending => found.rev().take(limit).collect(),
        })
    }
}
