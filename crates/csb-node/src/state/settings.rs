use std::collections::{BTreeMap, BTreeSet};

use csb_envelope::{Did, Domain, LocalEntry, Scope, Timestamp};
use csb_sig::{EarlyStatements, KeyRef};
use serde::{Deserialize, Serialize};

use crate::Block;

/// What the operator and the Origin have set. It is small and changes seldom, so it is stored whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Settings {
    pub(crate) blocks: BTreeSet<Block>,
    pub(crate) legacy_peers: BTreeSet<String>,
    pub(crate) local_entries: Vec<LocalEntry>,
    /// The date of the Origin's latest word on each mapping, so that an earlier one cannot return.
    pub(crate) mappings_decided: BTreeMap<Domain, BTreeMap<Scope, Timestamp>>,
    /// The key behind each confirmation, which falls if that key is discredited.
    pub(crate) mappings_confirmed: BTreeMap<Domain, BTreeMap<Scope, KeyRef>>,
    /// The scopes that were declined and then confirmed. The decline holds again if the
    /// confirmation falls or lapses.
    pub(crate) mappings_once_declined: BTreeMap<Domain, BTreeSet<Scope>>,
    /// The date of the last decision on each mapping that this node signed, for any executor.
    pub(crate) mappings_signed: BTreeMap<Domain, BTreeMap<Scope, Timestamp>>,
    /// The mapping decisions that arrived long before their dates.
    pub(crate) early_decisions: EarlyStatements,
    /// For each principal, until when a grant may have been issued that it revoked past its quota.
    pub(crate) revocations_lost: BTreeMap<Did, Timestamp>,
}

impl Settings {
    /// The date of the Origin's latest word on `source`'s `scope`.
    pub(crate) fn decided(&self, source: &Domain, scope: &Scope) -> Option<Timestamp> {
        self.mappings_decided.get(source)?.get(scope).copied()
    }

    /// The date of the latest word on `source`'s `scope` that this node has taken in or signed.
    pub(crate) fn decided_or_signed(&self, source: &Domain, scope: &Scope) -> Option<Timestamp> {
        let signed = self
            .mappings_signed
            .get(source)
            .and_then(|all| all.get(scope));
        self.decided(source, scope).max(signed.copied())
    }

    /// Notes a confirmation by the key `signer`, or with `None` a decline.
    pub(crate) fn decide(
        &mut self,
        source: &Domain,
        scope: &Scope,
        signer: Option<KeyRef>,
        dated: Timestamp,
    ) {
        if signer.is_some() && self.declined_scopes(source).contains(scope) {
            let declined = self.mappings_once_declined.entry(source.clone());
            declined.or_default().insert(scope.clone());
        }
        let signers = self.mappings_confirmed.entry(source.clone()).or_default();
        match signer {
            Some(key) => signers.insert(scope.clone(), key),
            None => signers.remove(scope),
        };
        let dates = self.mappings_decided.entry(source.clone()).or_default();
        dates.insert(scope.clone(), dated);
    }

    /// The scopes of `source` that map only while a confirmation is in force.
    pub(crate) fn declined_scopes(&self, source: &Domain) -> Vec<Scope> {
        let confirmed = self.mappings_confirmed.get(source);
        let decided = self.mappings_decided.get(source).into_iter();
        decided
            .flat_map(BTreeMap::keys)
            .filter(|scope| confirmed.is_none_or(|all| !all.contains_key(scope)))
            .chain(
                self.mappings_once_declined
                    .get(source)
                    .into_iter()
                    .flatten(),
            )
            .cloned()
            .collect()
    }
}
