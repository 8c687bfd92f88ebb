//! What is kept of the Origin's signed decisions, so that no older one comes back.

use std::collections::BTreeMap;

use csb_envelope::{Digest, Domain, Scope, Timestamp};
use csb_sig::{EarlyStatements, KeyRef};
use csb_table::{Part, Single, Table};
use serde::{Deserialize, Serialize};

use crate::mappings::{key, keys_of};

#[derive(Clone, Debug)]
pub(crate) struct Decisions {
    histories: Table<(Domain, Digest), History>,
    /// The scopes whose history [is declined](History::is_declined).
    declined: Table<(Domain, Digest), Scope>,
    /// The decisions that arrived long before their dates.
    pub(crate) early: Single<EarlyStatements>,
}

/// The decisions on one scope of one domain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct History {
    pub(crate) scope: Scope,
    /// The date of the latest that was taken in.
    pub(crate) decided: Option<Timestamp>,
    /// The date of the latest that was signed here, for any executor.
    pub(crate) signed: Option<Timestamp>,
    /// The key behind the confirmation, which falls if that key is discredited.
    pub(crate) confirmed_by: Option<KeyRef>,
    /// Whether a confirmation followed a decline, which holds again if the confirmation lapses.
    pub(crate) once_declined: bool,
    /// Whether the confirmation fell with its key, with no decline before it. The scope is then undecided.
    #[serde(default)]
    pub(crate) has_fallen: bool,
}

impl History {
    /// Whether the scope maps only while a confirmation is in force.
    pub(crate) fn is_declined(&self) -> bool {
        self.once_declined
            || (self.decided.is_some() && self.confirmed_by.is_none() && !self.has_fallen)
    }
}

impl Decisions {
    pub(crate) fn in_tables(part: Part<'_>) -> Self {
        Self {
            histories: part.table(9),
            declined: part.table(10),
            early: part.single(11),
        }
    }

    pub(crate) fn history(&self, source: &Domain, scope: &Scope) -> History {
        let blank = || History {
            scope: scope.clone(),
            decided: None,
            signed: None,
            confirmed_by: None,
            once_declined: false,
            has_fallen: false,
        };
        self.histories
            .get(&key(source, scope))
            .unwrap_or_else(blank)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (Domain, History)> {
        let rows = self.histories.iter();
        rows.map(|((source, _), history)| (source, history))
    }

    pub(crate) fn edit(&mut self, source: &Domain, scope: &Scope, edit: impl FnOnce(&mut History)) {
        let (key, mut history) = (key(source, scope), self.history(source, scope));
        edit(&mut history);
        match history.is_declined() {
            true => self.declined.insert(key.clone(), scope.clone()),
            false => self.declined.remove(&key),
        }
        self.histories.insert(key, history);
    }

    pub(crate) fn edit_each<T>(
        &mut self,
        values: BTreeMap<Domain, BTreeMap<Scope, T>>,
        edit: impl Fn(&mut History, T),
    ) {
        for (source, by_scope) in values {
            for (scope, value) in by_scope {
                self.edit(&source, &scope, |history| edit(history, value));
            }
        }
    }

    /// The scopes of `source` that map only while a confirmation is in force, in order.
    pub(crate) fn declined(&self, source: &Domain) -> Vec<Scope> {
        let rows = self.declined.range(keys_of(source));
        let mut scopes: Vec<_> = rows.map(|(_, scope)| scope).collect();
        scopes.sort();
        scopes
    }
}
