//! Reading what older stores hold.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use csb_envelope::{Domain, MappingTable, Scope, Timestamp};
use csb_sig::{EarlyStatements, KeyRef};
use serde::{Deserialize, Serialize};

use crate::held::{Held, Narrowing};
use crate::{Confirmation, Declaration, DomainSettings, Trust, VerifiedDeclaration};

/// One effect on a [`Trust`], as the journal of an older store holds it.
///
/// Applying it checks no signature, so keep changes only where the node's own state is kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Change(Row);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Row {
    Declaration {
        declaration: Declaration,
        signer: KeyRef,
    },
    DeclarationDropped {
        domain: Domain,
        issued_at: Timestamp,
    },
    Narrowing {
        domain: Domain,
        narrowing: Box<Narrowing>,
    },
    Table(Arc<MappingTable>),
    TableRemoved {
        domain: Domain,
        id: String,
    },
    Settings {
        domain: Domain,
        settings: DomainSettings,
    },
    Confirmation(Confirmation),
    ConfirmationRemoved {
        domain: Domain,
        scope: Scope,
    },
}

/// The history of the mapping decisions, as an older store holds it among its node's settings.
///
/// Applying it checks no signature, so read it only from where the node's own state is kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EarlierDecisions {
    mappings_decided: ByScope<Timestamp>,
    mappings_confirmed: ByScope<KeyRef>,
    mappings_once_declined: BTreeMap<Domain, BTreeSet<Scope>>,
    mappings_signed: ByScope<Timestamp>,
    early_decisions: EarlyStatements,
}

type ByScope<T> = BTreeMap<Domain, BTreeMap<Scope, T>>;

impl EarlierDecisions {
    /// Whether there is nothing to apply.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Trust {
    /// Brings an older store's history of decisions into tables, before any new one is taken in.
    pub fn apply_decisions(&mut self, earlier: EarlierDecisions) {
        let decisions = &mut self.decisions;
        decisions.edit_each(earlier.mappings_decided, |it, date| it.decided = Some(date));
        decisions.edit_each(earlier.mappings_signed, |it, date| it.signed = Some(date));
        decisions.edit_each(earlier.mappings_confirmed, |it, key| {
            it.confirmed_by = Some(key);
        });
        for (source, scopes) in &earlier.mappings_once_declined {
            for scope in scopes {
                decisions.edit(source, scope, |it| it.once_declined = true);
            }
        }
        decisions.early.set(earlier.early_decisions);
    }

    /// Replays a change of an older store's journal, to bring that store into tables.
    pub fn apply(&mut self, change: Change) {
        match change.0 {
            Row::Declaration {
                declaration,
                signer,
            } => self.apply_to_held(declaration.domain().clone(), |held| {
                held.issued_at = declaration.issued_at();
                held.newest = Some(VerifiedDeclaration {
                    declaration,
                    signer,
                });
            }),
            Row::DeclarationDropped { domain, issued_at } => self.apply_to_held(domain, |held| {
                (held.newest, held.issued_at) = (None, issued_at);
            }),
            Row::Narrowing { domain, narrowing } => {
                self.apply_to_held(domain, |held| held.narrowing = *narrowing);
            }
            Row::Table(table) => self.mappings.put(table),
            Row::TableRemoved { domain, id } => self.mappings.retire(&domain, &id, None),
            Row::Settings { domain, settings } => self.put_settings(domain, settings),
            Row::Confirmation(confirmation) => self.mappings.confirm(confirmation),
            Row::ConfirmationRemoved { domain, scope } => self.mappings.unconfirm(&domain, &scope),
        }
    }

    fn apply_to_held(&mut self, domain: Domain, change: impl FnOnce(&mut Held)) {
        let before = self.declarations.held(&domain);
        let mut after = Held::clone(&before);
        change(&mut after);
        let after = Arc::new(after);
        let changed = self.changed_own_entries(&domain, &before, &after);
        self.declarations.put(&domain, &after, &changed);
    }
}
