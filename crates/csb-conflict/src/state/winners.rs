//! What each live or pending instruction has won.

use std::sync::Arc;

use csb_envelope::InstructionId;
use csb_table::{Part, Table};

use super::clear;
use crate::Party;
use crate::award::Award;
use crate::contender::{HIGHEST_ID, LOWEST_ID};
use crate::outline::Outline;
use crate::stance::{Name, name, resource_name};

#[derive(Clone, Debug)]
pub(crate) struct Winners {
    /// Each winner's resource, and its awards, oldest first.
    rows: Table<InstructionId, (Name, Vec<Arc<Award>>)>,
    by_resource: Table<(Name, InstructionId)>,
}

impl Winners {
    pub(super) fn in_part(part: Part<'_>) -> Self {
        Self {
            rows: part.table(40),
            by_resource: part.table(41),
        }
    }

    pub(super) fn add(&mut self, winner: &Party, award: Arc<Award>) {
        let mut awards = self.awards(winner.id());
        awards.push(award);
        self.put(winner, awards);
    }

    pub(super) fn put(&mut self, winner: &Party, awards: Vec<Arc<Award>>) {
        let (id, resource) = (winner.id(), resource_name(winner));
        self.rows.insert(id, (resource, awards));
        self.by_resource.insert((resource, id), ());
    }

    /// Empties the index by resource, and returns the winners to [`put`](Self::put) again.
    pub(super) fn forget_resources(&mut self) -> Vec<InstructionId> {
        clear(&mut self.by_resource);
        self.rows.iter().map(|(id, _)| id).collect()
    }

    pub(super) fn remove(&mut self, id: InstructionId) {
        if let Some((resource, _)) = self.rows.take(&id) {
            self.by_resource.remove(&(resource, id));
        }
    }

    pub(crate) fn awards(&self, id: InstructionId) -> Vec<Arc<Award>> {
        self.rows.get(&id).unwrap_or_default().1
    }

    pub(crate) fn contains(&self, id: InstructionId) -> bool {
        self.rows.contains(&id)
    }

    pub(crate) fn is_upheld_by_origin(&self, id: InstructionId) -> bool {
        self.awards(id).iter().any(|award| award.is_origins())
    }

    /// The winners on one resource.
    pub(crate) fn on(&self, outline: &Outline) -> impl Iterator<Item = InstructionId> + use<'_> {
        let resource = name(outline.as_str());
        let all = (resource, LOWEST_ID)..=(resource, HIGHEST_ID);
        self.by_resource.range(all).map(|((_, id), ())| id)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (InstructionId, Arc<Award>)> {
        (self.rows.iter()).flat_map(|(id, (_, won))| won.into_iter().map(move |it| (id, it)))
    }
}
