//! How far the log has gone to each of its receivers.
//!
//! A receiver's cursor says how much of the log has been queued for it. A peer's queue is its notices,
//! and any other's is here. So a statement that a receiver refuses holds up none behind it.

use csb_envelope::{Did, Digest, Refusal};
use csb_table::{Part, Table};
use serde::{Deserialize, Serialize};

use crate::engine::state::counts::Counts;

/// Somebody who is sent a node's [statements](crate::Statements).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receiver(pub(crate) Route);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    /// The registry that is followed in this era.
    Registry(u64),
    Peer(Did),
    Executor(Did),
    Unnamed(Digest),
}

impl Receiver {
    /// An executor to which the host takes statements itself, as the console does.
    pub fn executor(did: &Did) -> Self {
        Self(Route::Executor(did.clone()))
    }

    /// The same, known only by its `address`. It gets only what another domain's executor would.
    pub fn unnamed(address: &str) -> Self {
        Self(Route::Unnamed(Digest::of(address)))
    }
}

type Name = (u8, String);

impl Route {
    fn name(&self) -> Name {
        match self {
            Self::Registry(era) => (0, era.to_string()),
            Self::Peer(did) => (1, did.to_string()),
            Self::Executor(did) => (2, did.to_string()),
            Self::Unnamed(address) => (3, address.to_string()),
        }
    }
}

/// How one statement stands at one receiver.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Delivery {
    /// It is to be sent. If it has been tried, this is why that failed.
    Due(Option<Refusal>),
    /// The receiver has applied it, and gave these warnings.
    Applied(Vec<String>),
    /// The receiver has refused it for a cause that will not pass, so it is not sent again.
    Refused(Refusal),
}

#[derive(Debug)]
pub(crate) struct Receivers {
    cursors: Table<Name, u64>,
    due: Table<(Name, u64), Option<Refusal>>,
    due_counts: Counts<Name>,
    /// With the receiver's warnings. That a registry has a statement is in the log's entry instead.
    applied: Table<(Name, u64), Vec<String>>,
    refused: Table<(Name, u64), Refusal>,
}

impl Receivers {
    pub(super) fn new(part: Part<'_>) -> Self {
        Self {
            cursors: part.table(0),
            due: part.table(1),
            due_counts: Counts::new(part.table(2)),
            applied: part.table(3),
            refused: part.table(4),
        }
    }

    pub(crate) fn cursor(&self, route: &Route) -> u64 {
        self.cursors.get(&route.name()).unwrap_or(0)
    }

    pub(crate) fn set_cursor(&mut self, route: &Route, position: u64) {
        self.cursors.insert(route.name(), position);
    }

    /// The positions after `after` that are due, each with why its last try failed.
    pub(crate) fn due(
        &self,
        route: &Route,
        after: u64,
    ) -> impl DoubleEndedIterator<Item = (u64, Option<Refusal>)> {
        let range = (route.name(), after.saturating_add(1))..=(route.name(), u64::MAX);
        let rows = self.due.range(range);
        rows.map(|((_, position), problem)| (position, problem))
    }

    /// The positions that were refused for good, newest first.
    pub(crate) fn refused(&self, route: &Route) -> impl Iterator<Item = u64> {
        let rows = self
            .refused
            .range((route.name(), 0)..=(route.name(), u64::MAX));
        rows.rev().map(|((_, position), _)| position)
    }

    pub(crate) fn count_due(&self, route: &Route) -> usize {
        self.due_counts.get(&route.name())
    }

    pub(crate) fn delivery(&self, route: &Route, position: u64) -> Option<Delivery> {
        let key = (route.name(), position);
        (self.due.get(&key).map(Delivery::Due))
            .or_else(|| self.applied.get(&key).map(Delivery::Applied))
            .or_else(|| self.refused.get(&key).map(Delivery::Refused))
    }

    /// Replaces what is known of one delivery. `None` forgets it.
    pub(crate) fn put(&mut self, route: &Route, position: u64, delivery: Option<Delivery>) {
        let key = (route.name(), position);
        if self.due.take(&key).is_some() {
            self.due_counts.decrement(route.name());
        }
        self.applied.take(&key);
        self.refused.take(&key);
        match delivery {
            Some(Delivery::Due(problem)) => {
                self.due.insert(key, problem);
                self.due_counts.increment(route.name());
            }
            Some(Delivery::Applied(warnings)) => self.applied.insert(key, warnings),
            Some(Delivery::Refused(refusal)) => self.refused.insert(key, refusal),
            None => {}
        }
    }
}
