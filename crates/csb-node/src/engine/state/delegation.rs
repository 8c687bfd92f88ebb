use csb_envelope::{DelegationRef, Did, Digest, Timestamp};
use csb_mem::{DelegationStatus, Event, EventKind};
use csb_sig::{Grant, Link};
use serde::{Deserialize, Serialize};

use crate::engine::state::task::Task;

/// A grant that a node has issued or verified. The node keeps it until a day after it expires;
/// the ledger keeps its history.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delegation {
    pub(crate) link: Link,
    /// The digests of the grants above it, root first. A sender leaves out those that it cannot verify.
    #[serde(default)]
    pub(crate) above: Vec<Digest>,
    /// The name of each grant of its chain, root first and its own last.
    pub(crate) lineage: Vec<DelegationRef>,
    pub(crate) principals: Vec<Did>,
    pub(crate) private: bool,
    pub(crate) ends_at: Timestamp,
    pub(crate) status: DelegationStatus,
    /// How many refusals and retries its trail has taken since it ended.
    #[serde(default)]
    pub(crate) late_records: u32,
    #[serde(skip)]
    pub(crate) blocked: bool,
}

impl Delegation {
    /// The grant itself.
    pub fn grant(&self) -> &Grant {
        self.link.grant()
    }

    /// The name by which to revoke or block it.
    pub fn reference(&self) -> DelegationRef {
        self.link.delegation()
    }

    /// Every principal, Origin first and holder last.
    pub fn principals(&self) -> &[Did] {
        &self.principals
    }

    /// When it ends: at its expiry, or sooner with a key that signed it.
    pub fn ends_at(&self) -> Timestamp {
        self.ends_at
    }

    /// Whether it still counts.
    pub fn status(&self) -> DelegationStatus {
        self.status
    }

    /// Whether a [block](crate::Node::block) holds it back here, whatever its status.
    pub fn is_blocked(&self) -> bool {
        self.blocked
    }

    pub(crate) fn digest(&self) -> Digest {
        self.grant().digest()
    }

    pub(crate) fn is_active(&self) -> bool {
        self.status == DelegationStatus::Active
    }

    pub(crate) fn kept_until(&self) -> Timestamp {
        self.grant().expires_at() + Task::REPORT_WINDOW
    }

    /// A record with all that identifies the grant, at the node `local`.
    pub(crate) fn event(&self, kind: EventKind, local: &Did) -> Event {
        let mut event = Event::new(kind)
            .by(self.link.issuer())
            .with("grantee", self.grant().grantee());
        (event.delegations, event.chain) = (self.lineage.clone(), self.principals.clone());
        (event.scope, event.level) = (
            Some(self.grant().scopes().clone()),
            Some(self.grant().level()),
        );
        let domain = local.domain();
        let is_abroad = self
            .grant()
            .audience()
            .iter()
            .any(|audience| !csb_envelope::Audience::from(domain.clone()).covers(audience));
        event.cross_domain = is_abroad || self.principals.iter().any(|did| !did.is_in(&domain));
        event
    }
}

/// The names and principals that `grants` claim, root first. Issuers follow from the holders, so
/// an alias in `iss` makes no difference.
pub(crate) fn lineage(grants: &[Grant]) -> (Vec<DelegationRef>, Vec<Did>) {
    let root = grants.first().map(Grant::grantor);
    let principals: Vec<Did> = root
        .into_iter()
        .chain(grants.iter().map(Grant::holder))
        .cloned()
        .collect();
    let names = principals
        .iter()
        .zip(grants)
        .map(|(issuer, grant)| DelegationRef::new(issuer.clone(), grant.id()));
    (names.collect(), principals)
}
