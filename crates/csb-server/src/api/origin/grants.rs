//! The grants of an overview. Those that an Origin is likeliest to revoke come first, so that no
//! number of other grants can push them off the first page.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use csb_envelope::{Digest, Timestamp};
use csb_node::{Delegation, DelegationStatus, Error, View};
use serde::{Deserialize, Serialize};

use super::Held;
use super::cursor::Part;

/// How many grants are read under one lock.
const GRANTS_PER_LOCK: usize = 1000;

/// A grant's place. Its parent's always comes before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Rank {
    has_ended: bool,
    is_anothers: bool,
    depth: usize,
    issued_at: Reverse<Timestamp>,
    digest: Digest,
}

/// The `limit` grants that rank next `after` one. It reads every grant, and holds only those.
pub(super) fn page(
    view: &View,
    after: Option<Rank>,
    limit: usize,
) -> Result<Part<Held, Rank>, Error> {
    let (mut best, mut has_more, mut next) = (BTreeMap::new(), false, None);
    loop {
        let batch;
        (batch, next) = view.delegations_after(next, GRANTS_PER_LOCK)?;
        for known in batch {
            if let Some(rank) = rank(view, &known).filter(|rank| Some(*rank) > after) {
                let (grant, status) = (known.grant().clone(), known.status());
                best.insert(rank, Held { grant, status });
            }
            has_more |= best.len() > limit && best.pop_last().is_some();
        }
        if next.is_none() {
            break;
        }
    }
    let last = best.keys().next_back().copied().filter(|_| has_more);
    let mut grants = Vec::from_iter(best.into_values());
    // The node may have forgotten an ended grant's parent, and the reader cannot check it then.
    if after.is_none() {
        let mut shown = HashSet::new();
        grants.retain(|Held { grant, .. }| {
            grant.parent().is_none_or(|it| shown.contains(&it)) && shown.insert(grant.digest())
        });
    }
    Ok((grants, last))
}

/// `None` if the reader may not see the grant's whole chain. A token is content, since its
/// constraints quote arguments.
fn rank(view: &View, known: &Delegation) -> Option<Rank> {
    let (reader, grant) = (view.reader(), known.grant());
    let root = known.principals().get(..2)?;
    reader.may_read_content(root).then(|| Rank {
        has_ended: known.status() != DelegationStatus::Active,
        is_anothers: grant.grantor() != reader.did(),
        depth: known.principals().len(),
        issued_at: Reverse(grant.issued_at()),
        digest: grant.digest(),
    })
}
