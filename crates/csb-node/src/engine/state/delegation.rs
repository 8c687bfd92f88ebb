use csb_envelope::{DelegationRef, Did, Digest, Refusal, Timestamp};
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
    /// The renewer that signed its chain's root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) renewer: Option<Did>,
    #[serde(skip)]
    pub(crate) blocked: bool,
    #[serde(skip)]
    pub(crate) obstacle: Option<Refusal>,
    #[serde(skip)]
    pub(crate) is_renewed: bool,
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

    /// Why it is refused here although it is active: a key of its chain is no longer pinned, or a cap forbids it.
    pub fn obstacle(&self) -> Option<&Refusal> {
        self.obstacle.as_ref()
    }

    /// Whether a later renewal has taken its place. A node lists each renewal that it has seen.
    pub fn is_renewed(&self) -> bool {
        self.is_renewed
    }

    /// Who signed it, or gave its renewer the mandate.
    pub fn issuer(&self) -> &Did {
        self.link.issuer()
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
