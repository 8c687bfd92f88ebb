use std::collections::BTreeMap;
use std::sync::Arc;

use csb_envelope::{Digest, Domain, MappingTable, Scope};
use serde::{Deserialize, Serialize};

/// The executor's mapping tables, and the Origin's confirmations of what they say.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tables {
    /// By source domain, oldest import first.
    tables: BTreeMap<Domain, Vec<Arc<MappingTable>>>,
    confirmations: BTreeMap<(Domain, Scope), Confirmation>,
}

impl Tables {
    /// The table called `id`, or with no `id` the newest. Another domain's table never counts.
    pub(crate) fn find(&self, source: &Domain, id: Option<&str>) -> Option<&MappingTable> {
        let mut tables = self.tables.get(source)?.iter().map(Arc::as_ref);
        tables.rfind(|table| id.is_none_or(|id| table.id() == id))
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<MappingTable>> {
        self.tables.values().flatten()
    }

    pub(crate) fn put(&mut self, table: Arc<MappingTable>) {
        self.retire(table.source_domain(), table.id(), Some(table.digest()));
        self.tables
            .entry(table.source_domain().clone())
            .or_default()
            .push(table);
    }

    /// Removes a table. Its confirmations go too, unless its `successor` says the same, so that
    /// changing a table and changing it back revives none.
    pub(crate) fn retire(&mut self, source: &Domain, id: &str, successor: Option<Digest>) {
        let Some(old) = self.find(source, Some(id)).map(MappingTable::digest) else {
            return;
        };
        if Some(old) != successor {
            self.confirmations
                .retain(|_, confirmation| confirmation.table != old);
        }
        if let Some(tables) = self.tables.get_mut(source) {
            tables.retain(|table| table.id() != id);
            if tables.is_empty() {
                self.tables.remove(source);
            }
        }
    }

    pub(crate) fn confirmation(&self, source: &Domain, scope: &Scope) -> Option<&Confirmation> {
        self.confirmations.get(&(source.clone(), scope.clone()))
    }

    pub(crate) fn confirmations(&self) -> impl Iterator<Item = &Confirmation> {
        self.confirmations.values()
    }

    pub(crate) fn confirm(&mut self, confirmation: Confirmation) {
        let key = (
            confirmation.source_domain.clone(),
            confirmation.scope.clone(),
        );
        self.confirmations.insert(key, confirmation);
    }

    pub(crate) fn unconfirm(&mut self, source: Domain, scope: Scope) {
        self.confirmations.remove(&(source, scope));
    }
}

/// The Origin's word that one foreign scope maps to one local scope, under one table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confirmation {
    source_domain: Domain,
    scope: Scope,
    target: Scope,
    table: Digest,
}

impl Confirmation {
    pub(crate) fn new(table: &MappingTable, scope: &Scope, target: &Scope) -> Self {
        Self {
            source_domain: table.source_domain().clone(),
            scope: scope.clone(),
            target: target.clone(),
            table: table.digest(),
        }
    }

    /// The foreign domain.
    pub fn source_domain(&self) -> &Domain {
        &self.source_domain
    }

    /// The foreign name.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// The local name.
    pub fn target(&self) -> &Scope {
        &self.target
    }

    /// The [digest](MappingTable::digest) of the only table under which it counts.
    pub fn table(&self) -> Digest {
        self.table
    }
}
