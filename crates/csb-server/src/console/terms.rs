//! A grant's terms as the page shows them.

use std::collections::BTreeMap;

use csb_envelope::Language;
use csb_mem::Names;
use csb_sig::{Directory, Grant};
use serde_json::{Value, json};

/// All that a grant gives, with its rules in sentences.
pub(super) fn terms(grant: &Grant, language: Language, names: &Names) -> Value {
    let budgets = grant
        .constraints()
        .budgets()
        .map(|(name, limit, at)| json!({"name": name, "limit": limit, "at": at}));
    json!({
        "holder": grant.holder(), "scopes": grant.scopes(), "level": grant.level(),
        "audience": grant.audience(), "issued_at": grant.issued_at(), "expires_at": grant.expires_at(),
        "can_delegate": grant.can_delegate(), "max_uses": grant.max_uses(), "is_private": grant.is_private(),
        "rules": match grant.constraints().is_empty() {
            true => Vec::new(),
            false => grant.constraints().describe(language, names),
        },
        "budgets": Vec::from_iter(budgets),
    })
}

/// The aliases, and for each other principal of the domain the last part of its DID, unless another has that too.
pub(super) fn names(directory: &Directory) -> Names {
    let (aliases, mut by_id): (Names, _) = (directory.aliases().collect(), BTreeMap::new());
    let local = directory
        .principals()
        .map(|it| it.did())
        .filter(|did| did.is_in(directory.domain()));
    for did in local.filter(|did| aliases.alias(did).is_none()) {
        by_id
            .entry(aliases.name(did))
            .and_modify(|only| *only = None)
            .or_insert(Some(did));
    }
    let short = by_id.iter().filter_map(|(id, did)| Some((&**id, (*did)?)));
    // Of two with one name, the later counts.
    short.chain(directory.aliases()).collect()
}
