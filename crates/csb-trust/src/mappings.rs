//! The executor's mapping tables, and the Origin's confirmations of what they say.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, PoisonError};

use csb_envelope::{Digest, Domain, MappingTable, Scope};
use csb_table::{Part, Table};
use serde::{Deserialize, Serialize};

/// How many rules are kept parsed.
const MAX_PARSED_RULES: usize = 16 * MappingTable::MAX_RULES;

/// Ids and scopes can be long, so keys hold their digests.
#[derive(Clone, Debug)]
pub(crate) struct Mappings {
    tables: Table<Digest, Arc<MappingTable>>,
    /// Each source domain's tables, oldest import first.
    imports: Table<(Domain, u64), Digest>,
    /// The number of each table's import, by its source domain and id.
    by_id: Table<(Domain, Digest), u64>,
    confirmations: Table<(Domain, Digest), Confirmation>,
    parsed: Arc<Mutex<Parsed>>,
}

/// The tables that were read lately, by their digests, so that none can be out of date.
#[derive(Debug, Default)]
struct Parsed {
    tables: HashMap<Digest, Arc<MappingTable>>,
    rules: usize,
}

impl Mappings {
    pub(crate) fn in_tables(part: Part<'_>) -> Self {
        Self {
            tables: part.table(4),
            imports: part.table(5),
            by_id: part.table(6),
            confirmations: part.table(7),
            parsed: Arc::default(),
        }
    }

    /// The digest of the table called `id`, or with no `id` of the newest. Another domain's table
    /// never counts.
    pub(crate) fn find(&self, source: &Domain, id: Option<&str>) -> Option<Digest> {
        let Some(id) = id else {
            return self.last_import(source).map(|(_, digest)| digest);
        };
        let number = self.by_id.get(&(source.clone(), Digest::of(id)))?;
        self.imports.get(&(source.clone(), number))
    }

    pub(crate) fn table(&self, digest: Digest) -> Option<Arc<MappingTable>> {
        let mut parsed = self.parsed.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(table) = parsed.tables.get(&digest) {
            return Some(table.clone());
        }
        let table = self.tables.get(&digest)?;
        if parsed.rules >= MAX_PARSED_RULES {
            *parsed = Parsed::default();
        }
        parsed.rules += table.rules().len() + 1;
        parsed.tables.insert(digest, table.clone());
        Some(table)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = Arc<MappingTable>> {
        let imports = self.imports.iter();
        imports.filter_map(|(_, digest)| self.table(digest))
    }

    pub(crate) fn put(&mut self, table: Arc<MappingTable>) {
        let (source, digest) = (table.source_domain().clone(), table.digest());
        self.retire(&source, table.id(), Some(digest));
        let number = self.last_import(&source).map_or(0, |(last, _)| last + 1);
        self.imports.insert((source.clone(), number), digest);
        self.by_id.insert((source, Digest::of(table.id())), number);
        self.tables.insert(digest, table);
    }

    /// Removes a table. Its confirmations go too, unless its `successor` says the same, so that
    /// changing a table and changing it back revives none.
    pub(crate) fn retire(&mut self, source: &Domain, id: &str, successor: Option<Digest>) {
        let number = self.by_id.take(&(source.clone(), Digest::of(id)));
        let Some(old) = number.and_then(|number| self.imports.take(&(source.clone(), number)))
        else {
            return;
        };
        self.tables.remove(&old);
        if Some(old) != successor {
            for given in self.confirmations_for(source) {
                if given.table == old {
                    self.unconfirm(source, &given.scope);
                }
            }
        }
    }

    fn last_import(&self, source: &Domain) -> Option<(u64, Digest)> {
        let all = (source.clone(), 0)..=(source.clone(), u64::MAX);
        let ((_, number), digest) = self.imports.range(all).next_back()?;
        Some((number, digest))
    }

    pub(crate) fn confirmation(&self, source: &Domain, scope: &Scope) -> Option<Confirmation> {
        self.confirmations.get(&key(source, scope))
    }

    pub(crate) fn confirmations(&self) -> Vec<Confirmation> {
        sorted(self.confirmations.iter())
    }

    pub(crate) fn confirmations_for(&self, source: &Domain) -> Vec<Confirmation> {
        sorted(self.confirmations.range(keys_of(source)))
    }

    pub(crate) fn confirm(&mut self, given: Confirmation) {
        let key = key(&given.source_domain, &given.scope);
        self.confirmations.insert(key, given);
    }

    pub(crate) fn unconfirm(&mut self, source: &Domain, scope: &Scope) {
        self.confirmations.remove(&key(source, scope));
    }
}

/// The keys of all the scopes of `source`.
pub(crate) fn keys_of(source: &Domain) -> RangeInclusive<(Domain, Digest)> {
    let end = |byte| (source.clone(), Digest::from_bytes([byte; 32]));
    end(0)..=end(u8::MAX)
}

pub(crate) fn key(source: &Domain, scope: &Scope) -> (Domain, Digest) {
    (source.clone(), Digest::of(scope.as_str()))
}

fn sorted<K>(rows: impl Iterator<Item = (K, Confirmation)>) -> Vec<Confirmation> {
    let mut all: Vec<_> = rows.map(|(_, given)| given).collect();
    all.sort_by(|a, b| (&a.source_domain, &a.scope).cmp(&(&b.source_domain, &b.scope)));
    all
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
