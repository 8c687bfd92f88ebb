//! Takes in events: fills in what their grant says, and ends what ends with them.

use csb_envelope::{DelegationRef, Timestamp};

use super::{Memory, Trail};
use crate::storage::Thread;
use crate::{AuditId, DelegationStatus, Error, Event, EventKind, Record};

impl Memory {
    /// Records that `event` happened `at` that time, and returns its record's id.
    ///
    /// - An event under a known delegation takes from the grant the principals, scopes and level
    ///   that it leaves out. It is private if that grant or one above it is.
    /// - An [ineffective revocation](Event::ineffective_revocation) is private unless the grant that
    ///   it names is recorded here, and is public.
    /// - Ending a delegation also ends those passed on from it, each with a record of its own.
    /// - It refuses an id that has been granted or ended already, a grant under one that has ended,
    ///   and an event with no `chain` under a delegation that it does not know.
    pub fn record(&mut self, at: Timestamp, event: Event) -> Result<AuditId, Error> {
        self.take_in(at, event, false)
    }

    /// [`record`](Self::record), under the private seals (§7.3). All that follows a private grant
    /// is private too: for its parties while it is active, and then for the Origin alone.
    pub fn record_private(&mut self, at: Timestamp, event: Event) -> Result<AuditId, Error> {
        self.take_in(at, event, true)
    }

    /// Records the expiry of each delegation whose time has run out, and returns how many.
    ///
    /// That makes their `expired` entries. Statuses and seals follow the clock without it.
    pub fn record_expiries(&mut self, now: Timestamp) -> Result<u64, Error> {
        let mut due: Vec<_> = (self.trails.iter())
            .filter(|(_, trail)| trail.has_unrecorded_expiry(now))
            .map(|(thread, trail)| (trail.records.first().copied(), *thread))
            .collect();
        due.sort_unstable();
        for (_, thread) in &due {
            self.end(*thread, now, &Event::new(EventKind::Expired))?;
        }
        Ok(due.len() as u64)
    }

    fn take_in(
        &mut self,
        at: Timestamp,
        mut event: Event,
        private: bool,
    ) -> Result<AuditId, Error> {
        check_shape(&event)?;
        let private = private || self.may_reveal_private_grant(&event);
        let Some(delegation) = event.delegations.last().cloned() else {
            return self.append(at, &event, private);
        };
        let thread = Thread::of(&delegation);
        if event.kind == EventKind::Granted {
            event = self.complete_grant(at, event, &delegation)?;
        } else if !event.is_ineffective_revocation() {
            match self.grant(thread)? {
                Some(grant) => event = completed(event, grant),
                None if event.chain.is_empty() => {
                    return Err(Error::invalid(format_args!(
                        "no grant of {delegation} is recorded here; check its issuer and id, and record `Event::granted` first"
                    )));
                }
                None => {}
            }
        }
        event.cross_domain |= (event.chain.iter()).any(|did| !did.is_in(&self.node.domain()));
        let is_private = |it| self.trail(it).is_some_and(|trail| trail.is_private);
        let private = private || event.delegations.iter().any(is_private);

        // An expiry comes first, so that a late revocation does not pass for the cause of the end.
        let trail = self.trails.get(&thread);
        if event.kind != EventKind::Expired && trail.is_some_and(|it| it.has_unrecorded_expiry(at))
        {
            self.end(thread, at, &Event::new(EventKind::Expired))?;
        }
        let id = self.append(at, &event, private)?;
        if event.ending().is_some() {
            let mut ending = Event::new(event.kind);
            ending.actor = event.actor;
            let below = self.trails.get(&thread).map(|trail| trail.below.clone());
            for thread in below.into_iter().flatten() {
                self.end(thread, at, &ending)?;
            }
        }
        Ok(id)
    }

    /// Whether `event` is an ineffective revocation that names a private grant, or an unknown one,
    /// which may be private.
    fn may_reveal_private_grant(&self, event: &Event) -> bool {
        let named = || {
            let issuer = event.text("delegation_iss")?.parse().ok()?;
            self.trail(&DelegationRef::new(issuer, event.text("delegation_id")?))
        };
        event.is_ineffective_revocation()
            && named().is_none_or(|trail| trail.is_private || trail.life.created.is_none())
    }

    /// Checks that a grant is new, and gives it its parent's chain and at most its parent's time.
    fn complete_grant(
        &self,
        at: Timestamp,
        mut event: Event,
        delegation: &DelegationRef,
    ) -> Result<Event, Error> {
        let life = |it| self.trail(it).map(|it| it.life.at(at)).unwrap_or_default();
        if life(delegation).created.is_some() || life(delegation).ended.is_some() {
            return Err(Error::invalid(format_args!(
                "{delegation} is recorded already, and is {}; give each grant an id of its own",
                life(delegation).status()
            )));
        }
        let Some(parent) = event.delegations.iter().rev().nth(1).cloned() else {
            return Ok(event);
        };
        if life(&parent).status() != DelegationStatus::Active {
            return Err(Error::invalid(format_args!(
                "{delegation} passes on {parent}, which is {}; pass on an active delegation",
                life(&parent).status()
            )));
        }
        let Some(above) = self.grant(Thread::of(&parent))? else {
            return Err(Error::invalid(format_args!(
                "{delegation} passes on {parent}, whose grant is not recorded here; record that first"
            )));
        };
        if above.chain.last() != Some(delegation.issuer()) {
            return Err(Error::invalid(format_args!(
                "{delegation} passes on {parent}, which its issuer does not hold; name that holder as the issuer"
            )));
        }
        if let Some(end) = above.expires_at() {
            let own = event.expires_at().unwrap_or(end);
            event = event.expiring_at(own.min(end));
        }
        event.chain = above.chain.into_iter().chain(event.chain.pop()).collect();
        event.delegations = above.delegations;
        event.delegations.push(delegation.clone());
        event.cross_domain |= above.cross_domain;
        Ok(event)
    }

    /// Records that a delegation has ended as `ending` says, or has expired if its time ran out
    /// first. It does nothing if an end is recorded already.
    fn end(&mut self, thread: Thread, at: Timestamp, ending: &Event) -> Result<(), Error> {
        let trail = self.trails.get(&thread);
        if let Some(trail) = trail.filter(|trail| trail.life.ended.is_none())
            && let Some(grant) = self.grant(thread)?
        {
            let ending = match trail.has_unrecorded_expiry(at) {
                true => Event::new(EventKind::Expired),
                false => ending.clone(),
            };
            self.append(at, &completed(ending, grant), trail.is_private)?;
        }
        Ok(())
    }

    /// Writes `event` as the next record, as it is.
    pub(super) fn append(
        &mut self,
        at: Timestamp,
        event: &Event,
        private: bool,
    ) -> Result<AuditId, Error> {
        let id = AuditId::new(self.tree.size() + 1);
        let trail = event.delegations.last().and_then(|it| self.trail(it));
        let record = Record::new(id, at, event, private, trail.and_then(|it| it.latest))?;
        // A record that cannot be read back would fail every query that meets it.
        record.event().map_err(|_| {
            Error::invalid(
                "the event's `detail` or arguments nest too deeply to be read back; flatten them",
            )
        })?;
        self.keep(record, Some(event));
        Ok(id)
    }

    fn trail(&self, delegation: &DelegationRef) -> Option<&Trail> {
        self.trails.get(&Thread::of(delegation))
    }

    /// The event that granted a delegation.
    fn grant(&self, thread: Thread) -> Result<Option<Event>, Error> {
        let entry = self.trails.get(&thread).and_then(|it| it.life.created);
        let record = entry.and_then(|entry| self.get(entry.record()));
        record.map_or(Ok(None), Record::event)
    }
}

impl Trail {
    fn has_unrecorded_expiry(&self, now: Timestamp) -> bool {
        self.life.at(now) != self.life
    }
}

/// Refuses an event that could not have the effect that its kind promises.
fn check_shape(event: &Event) -> Result<(), Error> {
    let (kind, is_grant) = (event.kind, event.kind == EventKind::Granted);
    if kind == EventKind::Erased {
        Err(Error::invalid(
            "only retention records an erasure; call `erase_due`",
        ))
    } else if event.delegations.is_empty() && (is_grant || event.ending().is_some()) {
        Err(Error::invalid(format_args!(
            "the `{kind}` event has no `delegations`; say which it belongs to with `under`"
        )))
    } else if is_grant && event.chain.len() < 2 {
        Err(Error::invalid(
            "the `granted` event's `chain` lacks its issuer or holder; make it with `Event::granted`",
        ))
    } else {
        Ok(())
    }
}

/// `event`, with the principals of its `grant`, and with that grant's terms where it has none.
fn completed(mut event: Event, grant: Event) -> Event {
    if let Some(name) = grant.text("grantee") {
        event = event.with_grantee(name);
    }
    Event {
        delegations: grant.delegations,
        chain: grant.chain,
        scope: event.scope.or(grant.scope),
        level: event.level.or(grant.level),
        cross_domain: event.cross_domain || grant.cross_domain,
        ..event
    }
}
