//! Reading the journals of version 0.1.0.

use std::sync::Arc;

use csb_envelope::{Domain, MappingTable, Scope, Timestamp};
use csb_sig::KeyRef;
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

impl Trust {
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
