//! The grants that a node has issued or seen, and how each one ends.

use std::sync::Arc;

use csb_envelope::{Code, DelegationRef, Did, Digest, Quoted, Refusal, Timestamp};
use csb_mem::{DelegationStatus, Event, EventKind};
use csb_sig::{Chain, Grant, Link, Token};
use serde::{Deserialize, Serialize};

use crate::state::{Change, Row, Task, Timer};
use crate::step::Step;
use crate::{Error, Node};

/// How many refusals and retries a trail takes after its grant has ended. Without a bound, the
/// former holder could swell it past what a bundle holds.
const LATE_RECORDS: u32 = 100;

/// A grant that a node has issued or verified. The node keeps it until a day after it expires;
/// the ledger keeps its history.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delegation {
    link: Link,
    /// Its chain, root first and itself last. A sender leaves out those that it cannot verify.
    pub(crate) links: Vec<Link>,
    pub(crate) lineage: Vec<DelegationRef>,
    pub(crate) principals: Vec<Did>,
    pub(crate) private: bool,
    ends_at: Timestamp,
    status: DelegationStatus,
    /// How many refusals and retries its trail has taken since it ended.
    #[serde(default)]
    late_records: u32,
    #[serde(skip)]
    blocked: bool,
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

    /// Whether a [block](Node::block) holds it back here, whatever its status.
    pub fn is_blocked(&self) -> bool {
        self.blocked
    }

    fn kept_until(&self) -> Timestamp {
        self.expires_at() + Task::REPORT_WINDOW
    }

    fn event(&self, kind: EventKind, local: &Did) -> Event {
        let mut event = Event::new(kind).by(self.link.issuer());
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

/// What a grant's chain includes.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Includes {
    Delegation(DelegationRef),
    Principal(Did),
    /// A last grant with this holder and id, from any issuer.
    Held(Did, Box<str>),
}

impl Includes {
    fn held(grant: &Grant) -> Self {
        Self::Held(grant.holder().clone(), grant.id().into())
    }
}

impl Row for Delegation {
    type Key = Digest;
    type Tag = Includes;

    const PLURAL: &str = "grants";

    fn key(&self) -> Digest {
        self.grant().digest()
    }

    fn owner(&self) -> Option<&Did> {
        Some(self.link.issuer())
    }

    fn expires_at(&self) -> Timestamp {
        self.grant().expires_at()
    }

    fn timer(&self) -> Timer {
        match self.status {
            DelegationStatus::Active => Timer::End(self.ends_at),
            _ => Timer::Forget(self.kept_until()),
        }
    }

    fn tags(&self) -> impl Iterator<Item = Includes> {
        let delegations = self.lineage.iter().cloned().map(Includes::Delegation);
        delegations
            .chain(self.principals.iter().cloned().map(Includes::Principal))
            .chain([Includes::held(self.grant())])
    }
}

impl Node {
    /// The grants that this node has issued or verified, oldest first.
    pub fn delegations(&self) -> Result<Vec<Delegation>, Error> {
        let (mut known, settings) = self.write(|step| {
            Ok((
                step.state
                    .grants
                    .select(|known| step.now < known.kept_until()),
                step.state.settings.clone(),
            ))
        })?;
        known.sort_by_key(|known| (known.grant().issued_at(), known.lineage.len()));
        let marked = known.into_iter().map(|known| Delegation {
            blocked: settings.block_on(&known.principals, &known.links).is_some(),
            ..Arc::unwrap_or_clone(known)
        });
        Ok(marked.collect())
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

impl Step<'_> {
    /// Checks that the id of `last` is enough to tell which grant its holder meant.
    pub(crate) fn check_id_is_unambiguous(&self, last: &Link) -> Result<(), Refusal> {
        let namesakes = self.state.grants.tagged([Includes::held(last.grant())]);
        if (namesakes.iter()).all(|known| known.link.issuer() == last.issuer()) {
            return Ok(());
        }
        Err(Refusal::new(
            Code::BrokenChain,
            format!(
                "two issuers have given the sender a grant {}, and the invocation does not say which it means",
                Quoted::new(last.grant().id())
            ),
            "Sign the last grant's `iss` as `delegation_iss`.",
        ))
    }

    /// Records each of `links`, the verified grants of `chain`, that is new here. It stops at one
    /// that is revoked, whose holder could otherwise fill the store with grants that count for nothing.
    pub(crate) fn learn_grants(&mut self, links: &[Link], chain: &Chain) -> Result<(), Refusal> {
        for (link, depth) in links.iter().zip(1..) {
            let (grant, links) = (link.grant(), links.get(..depth).unwrap_or_default());
            match self.state.grants.find(&grant.digest()) {
                Some(known) if known.links.len() >= depth && known.link.key() == link.key() => {}
                Some(known) => {
                    let (link, links) = (link.clone(), links.into());
                    self.state.change(Change::Grant(Arc::new(Delegation {
                        link,
                        links,
                        ..Delegation::clone(known)
                    })));
                }
                None => self.learn_grant(link, links, chain)?,
            }
            let known = self.state.grants.find(&grant.digest());
            if known.is_some_and(|known| known.status == DelegationStatus::Revoked) {
                break;
            }
        }
        Ok(())
    }

    fn learn_grant(&mut self, link: &Link, links: &[Link], chain: &Chain) -> Result<(), Refusal> {
        let grant = link.grant();
        let grants = chain
            .grants()
            .split_inclusive(|above| above == grant)
            .next()
            .unwrap_or_default();
        let (lineage, principals) = lineage(grants);
        self.check_room_to_revoke(&principals, grant)?;
        let quota = self.node.config.quotas.grants;
        if let Some(expired) = self
            .state
            .grants
            .make_room(Some(link.issuer()), quota, self.now)?
        {
            self.state.change(Change::GrantForgotten(expired.key()));
        }
        let known = Delegation {
            link: link.clone(),
            links: links.into(),
            lineage,
            principals,
            private: grants.iter().any(Grant::is_private),
            ends_at: grant.expires_at(),
            status: DelegationStatus::Active,
            late_records: 0,
            blocked: false,
        };
        self.begin_grant(known, |event| event);
        Ok(())
    }

    /// Makes active again a grant that expired by a wrong clock. In the ledger it begins anew.
    pub(crate) fn reinstate_grant(&mut self, known: &Delegation) {
        let active = Delegation {
            status: DelegationStatus::Active,
            late_records: 0,
            ..known.clone()
        };
        // One that was issued by that clock cannot be recorded before its own date.
        if known.grant().issued_at() <= self.now + self.node.config.tokens.clock_tolerance {
            self.begin_grant(active, |event| event.with("reinstated", true));
        }
    }

    /// Writes the record that begins a grant, and ends it at once if it is already revoked.
    fn begin_grant(&mut self, mut known: Delegation, describe: impl FnOnce(Event) -> Event) {
        let standing = self.grant_standing(&known);
        known.ends_at = *standing.as_ref().unwrap_or(&known.ends_at);

        let grant = known.grant();
        let event = known
            .event(EventKind::Granted, &self.node.did)
            .with_token(grant.as_str())
            .with("expires_at", grant.expires_at().as_millis())
            .with("kind", grant.kind().as_str())
            .with("max_uses", grant.max_uses())
            .with("grantee", grant.grantee());
        self.record(describe(event), known.private);
        self.remind_of_expiry(&known);
        self.state.change(Change::Grant(Arc::new(known.clone())));
        self.follow_standing(&known, standing, None);
    }

    /// Whether the trail of the grant `digest` takes one more refusal or retry, which is then counted.
    pub(crate) fn has_room_in_trail(&mut self, digest: Digest) -> bool {
        let known = self.state.grants.find(&digest);
        let Some(ended) = known.filter(|known| known.status != DelegationStatus::Active) else {
            return true;
        };
        let has_room = ended.late_records < LATE_RECORDS;
        if has_room {
            self.state.change(Change::Grant(Arc::new(Delegation {
                late_records: ended.late_records + 1,
                ..Delegation::clone(ended)
            })));
        }
        has_room
    }

    fn grant_standing(&self, known: &Delegation) -> Result<Timestamp, Refusal> {
        Link::standing(
            &known.links,
            &self.state.directory,
            &self.state.revocations,
            self.now,
        )
    }

    /// Checks again those of `grants` that are active, and returns how many have ended. `cause` is
    /// the statement that prompts it.
    pub(crate) fn review_grants(
        &mut self,
        grants: &[Arc<Delegation>],
        cause: Option<(&Did, &Token)>,
    ) -> usize {
        let mut active: Vec<_> = grants
            .iter()
            .filter(|known| known.status == DelegationStatus::Active)
            .collect();
        active.sort_by_key(|known| known.lineage.len());
        active
            .iter()
            .filter(|known| self.follow_standing(known, self.grant_standing(known), cause))
            .count()
    }

    /// Returns whether the grant has ended.
    fn follow_standing(
        &mut self,
        known: &Delegation,
        standing: Result<Timestamp, Refusal>,
        cause: Option<(&Did, &Token)>,
    ) -> bool {
        let (status, refusal) = match standing {
            Err(refusal) if matches!(refusal.code(), Code::Revoked | Code::KeyRevoked) => {
                (DelegationStatus::Revoked, refusal)
            }
            Err(refusal) if matches!(refusal.code(), Code::Expired | Code::KeyExpired) => {
                (DelegationStatus::Expired, refusal)
            }
            Ok(ends_at) if ends_at != known.ends_at => {
                self.state.change(Change::Grant(Arc::new(Delegation {
                    ends_at,
                    ..known.clone()
                })));
                return false;
            }
            // A cap or an unpinned key holds a grant back, but the operator can lift either.
            _ => return false,
        };
        self.end_grant(known, status, |event| {
            let event = event.with("reason", refusal.reason());
            cause.into_iter().fold(event, |event, (actor, token)| {
                event.by(actor).with_token(token.as_str())
            })
        });
        true
    }

    /// Writes the one record that ends a grant.
    pub(crate) fn end_grant(
        &mut self,
        known: &Delegation,
        status: DelegationStatus,
        describe: impl FnOnce(Event) -> Event,
    ) {
        let kind = match status {
            DelegationStatus::Revoked => EventKind::Revoked,
            DelegationStatus::Expired => EventKind::Expired,
            _ => EventKind::Completed,
        };
        self.record(
            describe(known.event(kind, &self.node.did)).with("status", status.as_str()),
            known.private,
        );
        self.state.outbox.cancel_reminders(&known.reference());
        self.state.change(Change::Grant(Arc::new(Delegation {
            status,
            ..known.clone()
        })));
    }
}
