use std::collections::BTreeSet;
use std::sync::Arc;

use csb_envelope::Digest;
use serde::{Deserialize, Serialize};

use crate::{ConflictId, Method};

/// The Origin's decision or a vote, as its winner holds it. It lasts until that instruction ends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Award {
    pub(crate) conflict: ConflictId,
    pub(crate) method: Method,
    /// The digests of the stances that lost.
    pub(crate) over: BTreeSet<Digest>,
    /// The same for the whole of the winner's resource, where that is wider than a loser's.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) widened: BTreeSet<Digest>,
}

impl Award {
    pub(crate) fn is_origins(&self) -> bool {
        self.method == Method::Origin
    }
}

/// The decisions and votes that one instruction had won, for
/// [`Arbiter::restore_awards`](crate::Arbiter::restore_awards).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Awards(pub(crate) Vec<Arc<Award>>);
