//! Whether a grant or an instruction has its authority at this moment.
//!
//! Admission, rechecks and reviews all ask here. The answers come from the keys, revocations, blocks
//! and trust as they stand, so they are right even while a review has yet to record an ending.

mod blocks;
mod legacy;

use std::sync::Arc;
use std::time::Duration;

use csb_envelope::{
    Code, Did, Digest, Domain, InstructionId, Level, McpCall, Refusal, SandboxLevel, Scope, Scopes,
    Timestamp,
};
use csb_mem::DelegationStatus;
use csb_sig::{Authorized, KeyRecord, KeyRef, KeyState, Link, Principal, PublicKey};
use csb_trust::{Assessment, ChainFacts, LocalTerms, Unconfirmed};

use crate::engine::state::State;
use crate::engine::state::delegation::Delegation;
use crate::engine::state::grants::Includes;
use crate::engine::state::instructions::Reliance;
use crate::engine::state::settings::Block;
use crate::engine::state::task::{Basis, Local, Phase, Signed, Task};

/// A task on the terms that this executor would give it now.
pub(super) struct Localised {
    pub(super) task: Task,
    /// Whether it must wait for the Origin to confirm a mapping.
    pub(super) awaits_mapping: bool,
    /// Whether it comes from another domain, on terms that the Origin should hear of.
    pub(super) needs_notice: bool,
    /// The other domains that it comes from or through.
    pub(super) domains: Vec<Domain>,
}

impl Localised {
    /// Whether it only informs, and no confirmation can change that.
    pub(super) fn is_only_noted(&self) -> bool {
        self.task.local_level() == Level::Inform && !self.awaits_mapping
    }
}

/// What has become of an open instruction since it was last looked at.
pub(super) enum Finding {
    Unchanged,
    Expired,
    LostAuthority(Refusal),
    /// Its expiry, its distance or its approvals have changed, and are as in this copy.
    Amended(Task),
    /// The mapping that it waited for is confirmed, or its last approval has come.
    Confirmed(Localised),
}

impl State {
    /// The [owners](csb_sig::Directory::is_owner) of this domain that are pinned here, or added and still in office.
    pub(crate) fn origins(&self, now: Timestamp) -> Vec<Did> {
        let directory = self.directory();

        let local = directory.principals().filter(|known| {
            known.did().is_in(directory.domain()) && directory.is_owner(known.did())
        });
        let stands = |origin: &Principal, key: &KeyRecord| match origin.endorsed_by().is_some()
            || origin.handover().is_some()
        {
            true => directory
                .standing(&key.reference(origin.did()), now)
                .is_ok(),
            false => key.state(now, directory.policy()) != KeyState::Withdrawn,
        };
        local
            .filter(|origin| origin.keys().iter().any(|key| stands(origin, key)))
            .map(|origin| origin.did().clone())
            .collect()
    }

    /// The time by which authority ends. It does not go back with the clock.
    pub(crate) fn latest(&self, now: Timestamp) -> Timestamp {
        self.time.timeline().latest(now)
    }

    pub(crate) fn task(&self, id: InstructionId) -> Result<Task, Refusal> {
        self.instructions.find(id).ok_or_else(|| {
            Refusal::new(
                Code::Expired,
                format!("{id} is not held here: it was refused on arrival, ended long ago, or never came"),
                "Only an admitted or pending instruction is followed. For any other, read the ledger at its verdict's `audit_id`.",
            )
        })
    }

    pub(super) fn grant_of(&self, task: &Task) -> Option<Arc<Delegation>> {
        self.grants.find(task.grant()?)
    }

    pub(super) fn has_open_tasks(&self, grant: Digest) -> bool {
        let mut open = self.instructions.tagged(Reliance::Grant(grant).tag(), 0);
        open.next().is_some()
    }

    pub(super) fn examine(&self, task: &Task, now: Timestamp) -> Finding {
        if !task.phase().is_open() {
            return Finding::Unchanged;
        }
        if task.expires_at <= now {
            return Finding::Expired;
        }
        let current = match task.phase() {
            Phase::AwaitingMapping => match self.reassess(task, now) {
                Ok(fresh) if !fresh.awaits_mapping => return Finding::Confirmed(fresh),
                fresh => fresh.map(|fresh| fresh.task),
            },
            _ => self.check_keeps_terms(task, now),
        };
        let standing = |task: &Task| {
            let approved = task.approvals.as_ref().map(|it| it.given.len());
            (task.expires_at, task.hops(), approved)
        };
        match current {
            Err(refusal) => Finding::LostAuthority(refusal),
            Ok(task) if *task.phase() == Phase::AwaitingApproval && !task.lacks_approvals() => {
                Finding::Confirmed(Localised {
                    task,
                    awaits_mapping: false,
                    needs_notice: false,
                    domains: Vec::new(),
                })
            }
            Ok(current) if standing(&current) == standing(task) => Finding::Unchanged,
            Ok(current) => Finding::Amended(current),
        }
    }

    /// The host holds the first verdict, so an instruction keeps all that it had, or stops. Returns
    /// it with its present expiry, distance and approvals.
    pub(super) fn check_keeps_terms(&self, task: &Task, now: Timestamp) -> Result<Task, Refusal> {
        let fresh = self.reassess(task, now)?.task;
        terms_of(task, task.sandbox()).check_kept_by(terms_of(&fresh, fresh.sandbox()))?;
        let mut kept = task.clone();
        (kept.expires_at, kept.approvals) = (fresh.expires_at, fresh.approvals);
        if let (Some(kept), Some(fresh)) = (&mut kept.local, &fresh.local) {
            kept.hops = fresh.hops;
        }
        Ok(kept)
    }

    /// Runs again every check that can change, and returns the task as it would be taken on now.
    pub(super) fn reassess(&self, task: &Task, now: Timestamp) -> Result<Localised, Refusal> {
        let mut fresh = self.reassess_authority(task, now)?;
        self.review_duties(&mut fresh, now)?;
        Ok(fresh)
    }

    fn reassess_authority(&self, task: &Task, now: Timestamp) -> Result<Localised, Refusal> {
        let signed = match &task.basis {
            Basis::Signed(signed) => signed,
            Basis::Legacy {
                peer,
                entry,
                domains,
            } => {
                self.check_local_entry(peer, entry, now)?;
                self.settings().check_domains_unblocked(domains)?;
                let localised = self.localise(task.clone(), &[], now)?;
                let allowed = self.legacy_sandbox(domains).or(task.sandbox());
                terms_of(task, task.sandbox()).check_kept_by(terms_of(task, allowed))?;
                return Ok(localised);
            }
        };
        let (directory, links) = (self.directory(), self.grants.links_to(signed.grant)?);
        let (key, reach) = (&signed.key, (&task.scopes, task.level));
        let ends_at = Authorized::standing(key, &links, reach, directory, &self.revocations, now)?;
        self.check_blocks(&signed.principals, &links)?;

        let mut fresh = task.clone();
        fresh.expires_at = task.expires_at.min(ends_at);
        self.localise(fresh, &links, now)
    }

    /// Applies the trust in other domains, and the node's table of resources.
    pub(super) fn localise(
        &self,
        task: Task,
        links: &[Link],
        now: Timestamp,
    ) -> Result<Localised, Refusal> {
        self.check_may_execute()?;
        let assessment = self.assess(&task, links, None, now)?;
        self.localise_by(task, assessment)
    }

    /// `task` as it would be taken on if the Origin confirmed its `scope` as `target`.
    pub(super) fn if_confirmed(
        &self,
        task: &Task,
        mapping: (&Scope, &Scope),
        now: Timestamp,
    ) -> Result<Localised, Refusal> {
        let links = self.grants.links_to(task.grant())?;
        let assessment = self.assess(task, &links, Some(mapping), now)?;
        let mut fresh = self.localise_by(task.clone(), assessment)?;
        self.review_duties(&mut fresh, now)?;
        if !fresh.awaits_mapping {
            self.check_mapped_job(&fresh.task)?;
        }
        Ok(fresh)
    }

    fn localise_by(
        &self,
        mut task: Task,
        assessment: Option<Assessment>,
    ) -> Result<Localised, Refusal> {
        if let Some(assessment) = &assessment {
            task.local = Some(Box::new(Local {
                level: assessment.level(),
                scopes: assessment.scopes().cloned(),
                sandbox: assessment.sandbox(),
                hops: assessment.hops(),
                arrival: task.local.as_ref().and_then(|local| local.arrival),
                reason: assessment.steps().join(" "),
            }));
            let trusted_until = assessment.trusted_until().unwrap_or(Timestamp::MAX);
            task.expires_at = task.expires_at.min(trusted_until);
        }
        if task.must_be_listed {
            self.resources.check_listed(task.instruction.as_ref())?;
        }
        let awaits_mapping = assessment
            .as_ref()
            .is_some_and(|it| !it.unconfirmed().is_empty());
        // With no scope here it only informs, and acts on nothing.
        if let Some(scopes) = task.local_scopes() {
            self.resources
                .check_scopes(task.instruction.as_ref(), scopes)?;
            if let Some(needed) = task.call_scope.as_ref().filter(|_| !awaits_mapping) {
                McpCall::check_scope(needed, scopes.as_slice())?;
            }
        }
        let domains = match (&task.basis, &assessment) {
            (Basis::Legacy { domains, .. }, _) => domains.clone(),
            (_, assessment) => assessment
                .iter()
                .flat_map(Assessment::domains)
                .cloned()
                .collect(),
        };
        Ok(Localised {
            task,
            domains,
            awaits_mapping,
            needs_notice: assessment.is_some_and(|it| !it.is_auto_approved()),
        })
    }

    /// The mappings that `task` waits for.
    pub(super) fn unconfirmed(&self, task: &Task, now: Timestamp) -> Vec<Unconfirmed> {
        let links = self.grants.links_to(task.grant());
        let assessment = links.and_then(|links| self.assess(task, &links, None, now));
        assessment
            .ok()
            .flatten()
            .map(|it| it.unconfirmed().into())
            .unwrap_or_default()
    }

    /// What a chain from `domain` that asks for `scopes` at `level` would get here.
    pub(crate) fn explain(
        &self,
        domain: &Domain,
        scopes: &Scopes,
        level: Level,
        now: Timestamp,
    ) -> Result<Assessment, Refusal> {
        let origin: [Did; 1] = [format!("{domain}:origin:any").parse()?];
        self.check_blocks(&origin, &[])?;
        self.assess_facts(ChainFacts::new(&origin, level, scopes, Duration::ZERO), now)
    }

    /// `None` for an instruction that is unsigned, or whose chain is all of this domain.
    fn assess(
        &self,
        task: &Task,
        links: &[Link],
        supposed: Option<(&Scope, &Scope)>,
        now: Timestamp,
    ) -> Result<Option<Assessment>, Refusal> {
        let domain = self.directory().domain();
        let is_foreign = |signed: &&Signed| signed.principals.iter().any(|did| !did.is_in(domain));
        let Some(signed) = task.signed().filter(is_foreign) else {
            return Ok(None);
        };
        let lifetime = Duration::from_millis(signed.lifetime_ms);
        let facts = ChainFacts::new(&signed.principals, task.level, &task.scopes, lifetime)
            .with_grants(links)
            .with_sandbox_hint(signed.sandbox_hint);
        let facts = supposed.map_or(facts, |(scope, target)| {
            facts.danger_supposing(scope, target)
        });
        self.assess_facts(facts, now).map(Some)
    }

    pub(super) fn assess_facts(
        &self,
        facts: ChainFacts<'_>,
        now: Timestamp,
    ) -> Result<Assessment, Refusal> {
        let settings = self.settings();
        let blocked = |domain: &Domain| settings.blocks.contains(&Block::Domain(domain.clone()));
        let facts = facts.with_blocked(&blocked);
        self.trust.assess(&facts, &self.functions, self.latest(now))
    }

    /// Checks that neither `links` nor the sender's `key` had ended before the clock went back.
    /// `known` is what the node holds of each link.
    pub(super) fn check_never_expired(
        &self,
        key: &KeyRef,
        links: &[Link],
        known: &[Arc<Delegation>],
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let timeline = self.time.timeline();
        let grants = known.iter().filter_map(|known| {
            let grant = known.grant();
            let has_passed = grant.expires_at() <= timeline.latest_for(grant.issued_at(), now);
            let end = (known.status == DelegationStatus::Expired).then_some(known.ends_at);
            Some((
                Code::Expired,
                end.or(has_passed.then(|| grant.expires_at()))?,
            ))
        });
        // With no grant, ids are spent under the sender's key, which a reset must then not revive.
        let latest = match links {
            [] => timeline.latest_for(self.keys.record(key).map_or(now, KeyRecord::since), now),
            _ => timeline.latest(now),
        };
        let keys = (links.iter().flat_map(Link::keys).chain([key]))
            .filter(|_| now < latest)
            .filter_map(|key| self.keys.record(key).map(KeyRecord::ends_at))
            .filter(|at| *at <= latest)
            .map(|at| (Code::KeyExpired, at));
        let ending = keys.chain(grants).next();
        ending.map_or(Ok(()), |(code, at)| {
            let reason = format!(
                "its authority ends at {at}, and the executor's clock had passed that before it went back"
            );
            Err(Refusal::new(code, reason, HOW_TO_RESET))
        })
    }

    /// The key of `worker`, if a grant here binds one. It is refused once that grant does not count.
    pub(crate) fn key_of_worker(
        &self,
        worker: &Did,
        now: Timestamp,
    ) -> Result<Option<PublicKey>, Refusal> {
        let Some(known) = self.grants.including(Includes::Principal(worker)).last() else {
            return Ok(None);
        };
        let links = self.grants.links(&known)?;
        Link::standing(
            &links,
            self.directory(),
            &self.revocations,
            self.latest(now),
        )?;
        self.check_blocks(&known.principals, &links)?;
        Ok(known.grant().worker_key().copied())
    }

    /// When an active grant will end, or else how it has ended and why.
    pub(super) fn grant_standing(
        &self,
        known: &Delegation,
        now: Timestamp,
    ) -> Result<Timestamp, (DelegationStatus, Refusal)> {
        let links = self.grants.links(known);
        let standing = links
            .and_then(|links| Link::standing(&links, self.directory(), &self.revocations, now));
        standing.or_else(|refusal| match refusal.code() {
            Code::Revoked | Code::KeyRevoked => Err((DelegationStatus::Revoked, refusal)),
            Code::Expired | Code::KeyExpired => Err((DelegationStatus::Expired, refusal)),
            // A cap or an unpinned key holds a grant back, but the operator can lift either.
            _ => Ok(known.ends_at),
        })
    }

    /// A grant with the status and the end that its timer and any review will give it.
    pub(crate) fn as_it_stands(&self, known: Arc<Delegation>, now: Timestamp) -> Delegation {
        let mut known = Arc::unwrap_or_clone(known);
        if !known.is_active() {
            return known;
        }
        if self
            .reviews
            .since()
            .is_some_and(|since| since < known.ends_at)
        {
            match self.grant_standing(&known, now) {
                Ok(ends_at) => known.ends_at = ends_at,
                Err((status, _)) => known.status = status,
            }
        }
        if known.is_active() && known.ends_at <= now {
            known.status = DelegationStatus::Expired;
        }
        known
    }

    /// Whether a later renewal has taken the place of `known`.
    pub(crate) fn is_renewed(&self, known: &Delegation, now: Timestamp) -> bool {
        let date = |it: &Delegation| (it.grant().vouched_at(), it.grant().issued_at());
        let is_later = |other: &Arc<Delegation>| {
            date(other) > date(known) && other.grant().has_terms_of(known.grant())
        };
        let name = known.reference();
        let mut later = self
            .grants
            .including(Includes::Last(&name))
            .filter(is_later);
        later.any(|other| !known.is_active() || self.as_it_stands(other, now).is_active())
    }

    /// A page of the grants after the one numbered `after`, as they stand at `now`, and the number
    /// to go on from if more follow.
    pub(crate) fn delegations_after(
        &self,
        after: u64,
        limit: usize,
        now: Timestamp,
    ) -> (Vec<Delegation>, Option<u64>) {
        let mut rows = self.grants.after(after).peekable();
        let (mut page, mut last) = (Vec::new(), after);
        for (number, known) in rows.by_ref().take(limit) {
            last = number;
            if known.kept_until() <= now {
                continue;
            }
            let mut known = self.as_it_stands(known, now);
            let links = self.grants.links(&known).unwrap_or_default();
            let names = known.lineage.iter().cloned();
            known.blocked = (self
                .check_unblocked(&known.principals, names)
                .and(self.check_blocks(&[], &links)))
            .is_err();
            known.obstacle = (known.is_active())
                .then(|| Link::standing(&links, self.directory(), &self.revocations, now).err())
                .flatten();
            known.is_renewed = self.is_renewed(&known, now);
            page.push(known);
        }
        (page, rows.peek().map(|_| last))
    }
}

/// The next step of every refusal that is due to a clock which was ahead.
const HOW_TO_RESET: &str = "Correct the executor's clock. If it is right, and was ahead before, have the operator run `csb clock reset` (`Node::reset_clock`), and then get a new grant.";

/// The terms that `task` has, if it is in `sandbox`.
fn terms_of(task: &Task, sandbox: Option<SandboxLevel>) -> LocalTerms<'_> {
    LocalTerms::new(task.local_level(), task.local_scopes(), sandbox)
}
