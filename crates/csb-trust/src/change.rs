use std::sync::Arc;

use csb_envelope::{Domain, MappingTable, Scope, Timestamp};
use csb_sig::KeyRef;
use serde::{Deserialize, Serialize};

use crate::held::Narrowing;
use crate::{Confirmation, Declaration, DomainSettings};

/// One effect on a [`Trust`](crate::Trust), for a journal or a replica.
///
/// Applying it checks no signature, so keep changes only where the node's own state is kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Change(pub(crate) Row);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Row {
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
