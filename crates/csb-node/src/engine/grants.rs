//! How a grant begins and ends at this node.

use std::sync::Arc;
use std::time::Duration;

use csb_envelope::{Code, DelegationRef, Did, Digest, Refusal, Timestamp};
use csb_mem::{DelegationStatus, Event, EventKind};
use csb_sig::{Chain, Grant, Link};

use crate::engine::Engine;
use crate::engine::state::State;
use crate::engine::state::delegation::Delegation;
use crate::engine::state::grants::Includes;

/// How many refusals and retries a trail takes after its grant has ended. Without a bound, the
/// former holder could swell it past what a bundle holds.
const LATE_RECORDS: u32 = 100;

impl Engine<'_> {
    /// Records each of `links`, the verified grants of `chain`, that is new here, and returns what
    /// the node holds of each. It stops after one that is revoked, whose holder could otherwise fill
    /// the store with grants that count for nothing.
    pub(super) fn learn_grants(
        &mut self,
        links: &[Link],
        chain: &Chain,
    ) -> Result<Vec<Arc<Delegation>>, Refusal> {
        let mut learnt: Vec<Arc<Delegation>> = Vec::with_capacity(links.len());
        for link in links {
            let above = || learnt.iter().map(|known| known.digest()).collect();
            let known = match self.state.grants.find(link.grant().digest()) {
                Some(known)
                    if known.above.len() >= learnt.len() && known.link.key() == link.key() =>
                {
                    known
                }
                Some(known) => self.put_grant(Delegation {
                    link: link.clone(),
                    above: above(),
                    ..Delegation::clone(&known)
                }),
                None => self.learn_grant(link, above(), chain)?,
            };
            let is_revoked = known.status == DelegationStatus::Revoked;
            learnt.push(known);
            if is_revoked {
                break;
            }
        }
        Ok(learnt)
    }

    fn learn_grant(
        &mut self,
        link: &Link,
        above: Vec<Digest>,
        chain: &Chain,
    ) -> Result<Arc<Delegation>, Refusal> {
        let grant = link.grant();
        let mut down_to_it = chain.grants().split_inclusive(|above| above == grant);
        let grants: Chain = down_to_it.next().into_iter().flatten().cloned().collect();
        let (lineage, principals) = (grants.names(), grants.principals());
        self.state.check_room_to_revoke(&principals, grant)?;
        let quota = self.state.config.quotas.grants;
        if let Some(expired) = self
            .state
            .grants
            .check_room(link.issuer(), quota, self.now)?
        {
            self.make_room(&expired);
        }
        let known = Delegation {
            link: link.clone(),
            above,
            lineage,
            principals,
            private: grants.is_private(),
            renewer: grants.grants().first().and_then(Grant::renewed_by).cloned(),
            ends_at: grant.expires_at(),
            status: DelegationStatus::Active,
            late_records: 0,
            blocked: false,
            obstacle: None,
            is_renewed: false,
        };
        let name = known.reference();
        let is_renewal = (self.state.grants.including(Includes::Last(&name)))
            .any(|old| old.grant().has_terms_of(grant));
        if is_renewal {
            self.state.outbox.cancel_reminders(&name);
        }
        let renewer = grant.renewed_by().map(Did::as_str);
        Ok(self.begin_grant(known, |event| {
            event
                .with("renewal", is_renewal.then_some(true))
                .with("renewed_by", renewer)
        }))
    }

    /// Ends and forgets an expired grant. The record of an instruction's end names its grant, so one
    /// with many open instructions is left to the timers, and its issuer is over the quota meanwhile.
    fn make_room(&mut self, expired: &Delegation) {
        let digest = expired.digest();
        self.review_tasks_of(digest);
        if self.state.has_open_tasks(digest) {
            return;
        }
        if expired.is_active() {
            self.end_grant(expired, DelegationStatus::Expired);
        }
        self.state.grants.remove(digest);
    }

    /// Makes active again a grant that expired by a wrong clock, which in the ledger begins anew, or
    /// one that has got a use back, which resumes.
    pub(crate) fn reinstate_grant(&mut self, known: &Delegation) {
        let active = Delegation {
            status: DelegationStatus::Active,
            late_records: 0,
            ..known.clone()
        };
        // One that was issued by that clock cannot be recorded before its own date.
        if known.grant().issued_at() <= self.now + self.state.config.tokens.clock_tolerance {
            self.begin_grant(active, |event| match known.status {
                DelegationStatus::Completed => event.resuming(),
                _ => event.with("reinstated", true),
            });
        }
    }

    /// Writes the record that begins a grant, and ends it at once if it is already revoked.
    fn begin_grant(
        &mut self,
        mut known: Delegation,
        describe: impl FnOnce(Event) -> Event,
    ) -> Arc<Delegation> {
        let standing = self.state.grant_standing(&known, self.now);
        known.ends_at = *standing.as_ref().unwrap_or(&known.ends_at);

        let grant = known.grant();
        let mut event = known
            .event(EventKind::Granted, &self.state.did)
            .with_token(grant.as_str())
            .with("expires_at", grant.expires_at().as_millis())
            .with("kind", grant.kind().as_str())
            .with("max_uses", grant.max_uses());
        if let Some(old) = self.state.superseded_by(&known.link, self.now) {
            event = event.superseding(&old);
        }
        self.record(describe(event), known.private);
        self.remind_of_expiry(&known);
        match standing {
            Ok(_) => self.put_grant(known),
            Err((status, why)) => {
                self.record_end(&known, status, |event| event.with("reason", why.reason()))
            }
        }
    }

    /// Checks a grant again, and returns whether it has lost its authority before its time. `cause` is
    /// the revoker and the statement that prompt the check.
    pub(super) fn review_grant(
        &mut self,
        known: &Delegation,
        cause: Option<&(Did, String)>,
    ) -> bool {
        if !known.is_active() {
            return false;
        }
        if known.ends_at <= self.now {
            self.end_grant(known, DelegationStatus::Expired);
            let ended = self.state.grants.find(known.digest());
            return ended.is_some_and(|ended| ended.status == DelegationStatus::Revoked);
        }
        let standing = self.state.grant_standing(known, self.now);
        match &standing {
            Ok(ends_at) if *ends_at == known.ends_at => {}
            Ok(ends_at) => {
                _ = self.put_grant(Delegation {
                    ends_at: *ends_at,
                    ..known.clone()
                })
            }
            Err((DelegationStatus::Revoked, why)) => self.record_revoked(known, why, cause),
            Err((status, _)) => self.end_grant(known, *status),
        }
        standing.is_err()
    }

    /// Ends a grant as `status`, or as revoked if a review has yet to find that it was.
    pub(super) fn end_grant(&mut self, known: &Delegation, status: DelegationStatus) {
        let last_moment = self.now.min(known.ends_at - Duration::from_millis(1));
        match self
            .was_reviewing_before(known.ends_at)
            .then(|| self.state.grant_standing(known, last_moment))
        {
            Some(Err((DelegationStatus::Revoked, why))) => {
                let mut names = known.lineage.iter();
                let cause = names
                    .find_map(|name| self.state.reviews.cause(Includes::Delegation(name).tag()));
                self.record_revoked(known, &why, cause.as_ref());
            }
            _ => _ = self.record_end(known, status, |event| event),
        }
    }

    fn record_revoked(&mut self, known: &Delegation, why: &Refusal, cause: Option<&(Did, String)>) {
        self.record_end(known, DelegationStatus::Revoked, |event| {
            let event = event.with("reason", why.reason());
            cause.into_iter().fold(event, |event, (revoker, token)| {
                event.by(revoker).with_token(token)
            })
        });
    }

    /// Writes the one record that ends a grant.
    fn record_end(
        &mut self,
        known: &Delegation,
        status: DelegationStatus,
        describe: impl FnOnce(Event) -> Event,
    ) -> Arc<Delegation> {
        let kind = match status {
            DelegationStatus::Revoked => EventKind::Revoked,
            DelegationStatus::Expired => EventKind::Expired,
            _ => EventKind::Completed,
        };
        let event = describe(known.event(kind, &self.state.did));
        let ended = Delegation {
            status,
            ..known.clone()
        };
        let goes_on =
            status == DelegationStatus::Expired && self.state.is_renewed(&ended, self.now);
        self.record(
            event
                .with("status", status.as_str())
                .with("renewed", goes_on.then_some(true)),
            known.private,
        );
        if !goes_on {
            self.state.outbox.cancel_reminders(&known.reference());
        }
        self.put_grant(ended)
    }

    /// Takes a place in the trail of the grant `digest` for a refusal or a retry. Returns false if
    /// none is left.
    pub(super) fn take_place_in_trail(&mut self, digest: Digest) -> bool {
        let Some(ended) = self
            .state
            .grants
            .find(digest)
            .filter(|known| !known.is_active())
        else {
            return true;
        };
        let has_room = ended.late_records < LATE_RECORDS;
        if has_room {
            self.put_grant(Delegation {
                late_records: ended.late_records + 1,
                ..Delegation::clone(&ended)
            });
        }
        has_room
    }

    fn put_grant(&mut self, known: Delegation) -> Arc<Delegation> {
        let known = Arc::new(known);
        self.state.grants.put(known.clone());
        known
    }
}

impl State {
    /// The grant that `link` replaces, if this node can tell that its issuer may end that one.
    fn superseded_by(&self, link: &Link, now: Timestamp) -> Option<DelegationRef> {
        let revocation = link.supersedes(self.directory(), now).ok()??;
        let old = revocation.delegation();
        let mut named = self.grants.including(Includes::Last(old));
        let counts = old.issuer() == link.issuer()
            || named.any(|known| known.principals.contains(link.issuer()));
        counts.then(|| old.clone())
    }

    /// A revocation is kept for good, and to refuse one that counts would leave its grant in force.
    /// So the quotas of `principals` are held against `grant`, which is new here.
    fn check_room_to_revoke(&self, principals: &[Did], grant: &Grant) -> Result<(), Refusal> {
        let quotas = &self.config.quotas;
        let refuse = |reason, next_step| Err(Refusal::new(Code::RateLimit, reason, next_step));
        for did in principals.iter().filter(|did| **did != self.did) {
            let (quota, count) = (quotas.revocations, self.revocations_by.get(did));
            if count > 0 && count >= quota {
                return refuse(
                    format!("{did} has {quota} revocations here, so no new grant may involve it"),
                    "Have the executor's operator raise `quotas.revocations`, and let grants expire.",
                );
            }
            if let Some(lost) = self.settings().revocations_lost.get(did)
                && (self.unseen_revocations_by.get(did) >= quotas.unseen_revocations
                    || grant.issued_at() <= *lost)
            {
                return refuse(
                    format!(
                        "a revocation by {did} was past its quota here, and may have been of this grant"
                    ),
                    "Have the executor's operator raise `quotas.unseen_revocations`, and then issue the grant again.",
                );
            }
        }
        Ok(())
    }
}
