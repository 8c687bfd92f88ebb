use std::collections::{BTreeMap, BTreeSet};

use csb_envelope::{Domain, LocalEntry, Scope, Timestamp};
use csb_sig::KeyRef;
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
}
