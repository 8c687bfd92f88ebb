//! Whether an instruction still has its authority, and what becomes of it when it does not.

use std::sync::Arc;
use std::time::Duration;

use csb_conflict::ConflictId;
use csb_envelope::{Code, Domain, Refusal};
use csb_mem::{Event, EventKind};
use csb_sig::Link;
use csb_trust::{Assessment, ChainFacts, mapped_identity};

use crate::state::{Basis, Change, Local, Phase, Reliance, Task};
use crate::step::Step;
use crate::{Block, HostEventKind};

impl Step<'_> {
    /// The trust step, and the node's table of resources. Returns the assessment of a
    /// cross-domain instruction, having set what it gets here and whether it must wait.
    pub(crate) fn localise(
        &self,
        task: &mut Task,
        links: &[Link],
    ) -> Result<Option<Assessment>, Refusal> {
        let assessment = self.assess(task, links)?;
        if let Some(assessment) = &assessment {
            task.local = Some(Box::new(Local {
                level: assessment.level(),
                scopes: assessment.scopes().cloned(),
                sandbox: assessment.sandbox(),
                hops: assessment.hops(),
                arrival: task.local.as_ref().and_then(|local| local.arrival),
                reason: assessment.steps().join(" "),
            }));
            task.expires_at = assessment
                .trusted_until()
                .unwrap_or(task.expires_at)
                .min(task.expires_at);
            if !assessment.unconfirmed().is_empty() {
                task.phase = Phase::AwaitingMapping;
            }
        }
        self.check_resource(task)?;
        Ok(assessment)
    }

    pub(crate) fn assess(
        &self,
        task: &Task,
        links: &[Link],
    ) -> Result<Option<Assessment>, Refusal> {
        let domain = self.state.directory.domain();
        let Some(signed) = task
            .signed()
            .filter(|signed| signed.principals.iter().any(|did| !did.is_in(domain)))
        else {
            return Ok(None);
        };
        let longest = links
            .iter()
            .map(|link| link.grant().expires_at().since(link.grant().issued_at()))
            .max();
        let facts = ChainFacts::new(
            &signed.principals,
            task.level,
            &task.scopes,
            Duration::from_millis(signed.lifetime_ms),
        )
        .with_longest_grant(longest.unwrap_or_default())
        .with_sandbox_hint(signed.sandbox_hint);
        self.assess_facts(facts).map(Some)
    }

    pub(crate) fn assess_facts(&self, facts: ChainFacts<'_>) -> Result<Assessment, Refusal> {
        let blocked = |domain: &Domain| {
            self.state
                .settings
                .blocks
                .contains(&Block::Domain(domain.clone()))
        };
        let declined = |domain: &Domain| self.state.settings.declined_scopes(domain);
        self.state.trust.assess(
            &facts.with_blocked(&blocked).with_declined(&declined),
            &self.node.functions,
            self.latest(),
        )
    }

    pub(crate) fn check_resource(&self, task: &Task) -> Result<(), Refusal> {
        if task.must_be_listed {
            (self.state.resources).check_listed(task.instruction.as_ref())?;
        }
        // With no scope here it only informs, and acts on nothing.
        task.local_scopes().map_or(Ok(()), |scopes| {
            (self.state.resources).check_scopes(task.instruction.as_ref(), scopes)
        })
    }

    pub(crate) fn links_of(&self, task: &Task) -> Result<&[Link], Refusal> {
        let Some(digest) = task.grant() else {
            return Ok(&[]);
        };
        let known = self
            .state
            .grants
            .find(&digest)
            .map(|known| known.links.as_slice());
        known.ok_or_else(|| {
            Refusal::new(
                Code::Expired,
                "its grant has expired",
                "Ask for a new grant.",
            )
        })
    }

    /// Runs again every check that can change, and returns the task as it would be taken on now.
    pub(crate) fn reconsider(&self, task: &Task) -> Result<Task, Refusal> {
        let mut fresh = task.clone();
        let signed = match &task.basis {
            Basis::Signed(signed) => signed,
            Basis::Legacy {
                peer,
                entry,
                domains,
            } => {
                self.check_local_entry(peer, entry)?;
                self.check_domains(domains)?;
                self.check_resource(task)?;
                if self
                    .legacy_sandbox(domains)
                    .is_some_and(|allowed| Some(allowed) < task.sandbox())
                {
                    return Err(gets_less());
                }
                return Ok(fresh);
            }
        };
        let (directory, links) = (&self.state.directory, self.links_of(task)?);
        let key_ends = directory.standing(&signed.key, self.now)?;
        let chain_ends = Link::standing(links, directory, &self.state.revocations, self.now)?;
        let sender = signed.key.owner();
        directory.check_caps(
            sender,
            signed.principals.first().unwrap_or(sender),
            &task.scopes,
            task.level,
        )?;
        self.check_blocks(&signed.principals, links)?;

        fresh.expires_at = task.expires_at.min(key_ends).min(chain_ends);
        fresh.phase = Phase::Admitted;
        self.localise(&mut fresh, links)?;
        if task.phase == Phase::AwaitingMapping {
            return Ok(fresh);
        }
        // The host holds the first verdict, so an instruction keeps all that it had, or stops.
        let keeps_scopes = task.local_scopes().is_none_or(|had| {
            fresh
                .local_scopes()
                .is_some_and(|has| has.first_uncovered(had).is_none())
        });
        if !keeps_scopes
            || fresh.local_level() < task.local_level()
            || fresh.sandbox() < task.sandbox()
        {
            return Err(gets_less());
        }
        let mut kept = task.clone();
        kept.expires_at = fresh.expires_at;
        if let (Some(kept), Some(fresh)) = (&mut kept.local, &fresh.local) {
            kept.hops = fresh.hops;
        }
        Ok(kept)
    }

    /// Checks again each open instruction that rests on any of `changed`.
    pub(crate) fn review(&mut self, changed: impl IntoIterator<Item = Reliance>) {
        self.review_each(self.state.tasks.tagged(changed));
    }

    /// Stops those of `tasks` that have lost their authority, and moves on those that need wait no longer.
    pub(crate) fn review_each(&mut self, tasks: Vec<Arc<Task>>) {
        let (mut stopped, mut confirmed) = (Vec::new(), Vec::new());
        for task in tasks.iter().filter(|task| task.phase.is_open()) {
            match self.reconsider(task) {
                Err(refusal) => {
                    self.stop(task, refusal, HostEventKind::Revoked, None);
                    stopped.push(task.id);
                }
                Ok(fresh) if fresh.phase != task.phase => confirmed.push(fresh),
                Ok(fresh) if fresh.expires_at != task.expires_at || fresh.hops() != task.hops() => {
                    self.state.arbiter.shorten(task.id, fresh.expires_at);
                    self.state.change(Change::Task(Arc::new(fresh)))
                }
                Ok(_) => {}
            }
        }
        if !stopped.is_empty() {
            self.state.arbiter.withdraw_all(stopped, self.now);
            self.drain();
        }
        confirmed.sort_by_key(|task| task.audit_id);
        for task in confirmed {
            let (task, conflict) = self.enter(task, None);
            self.drain();
            self.announce_end_of_wait(&task, conflict);
        }
    }

    /// Whether a task that has waited for a ruling may now go live.
    pub(crate) fn check_standing(&self, task: &Task) -> Result<(), Refusal> {
        self.reconsider(task).map(drop)
    }

    /// Ends an open instruction against its will, and tells the host. One that was waiting is
    /// refused; one that was live ends as `kind`. The caller withdraws it from the arbiter.
    pub(crate) fn stop(
        &mut self,
        task: &Task,
        refusal: Refusal,
        kind: HostEventKind,
        conflict: Option<ConflictId>,
    ) {
        if task.phase.is_pending() {
            let task = self.conclude(
                Task {
                    phase: Phase::Refused(refusal),
                    ..task.clone()
                },
                conflict,
                |event| event,
            );
            self.announce_end_of_wait(&task, conflict);
        } else {
            let task = self.conclude(
                Task {
                    phase: Phase::Stopped(refusal),
                    ..task.clone()
                },
                conflict,
                |event| event,
            );
            self.tell_host(kind, &task, conflict);
        }
    }

    pub(crate) fn announce_end_of_wait(&mut self, task: &Arc<Task>, conflict: Option<ConflictId>) {
        match task.phase {
            Phase::Admitted => self.tell_host(HostEventKind::Admitted, task, conflict),
            Phase::Refused(_) => {
                let last = self
                    .links_of(task)
                    .ok()
                    .and_then(|links| links.last().cloned());
                if let Some(row) = last.and_then(|last| self.state.uses.refund(&last)) {
                    self.state.journal(Change::Use(row));
                }
                self.tell_host(HostEventKind::Refused, task, conflict);
            }
            _ => {}
        }
    }

    /// Records the verdict that `task`'s phase stands for, and stores the task.
    pub(crate) fn conclude(
        &mut self,
        mut task: Task,
        conflict: Option<ConflictId>,
        describe: impl FnOnce(Event) -> Event,
    ) -> Arc<Task> {
        let (kind, refusal) = match &task.phase {
            Phase::Refused(refusal) => (EventKind::Refused, Some(refusal)),
            Phase::Stopped(refusal) => (EventKind::Stopped, Some(refusal)),
            phase if phase.is_pending() => (EventKind::Pending, None),
            _ => (EventKind::Admitted, None),
        };
        let event = self
            .event_about(kind, &task)
            .with("expires_at", task.expires_at.as_millis())
            .with("code", refusal.map(|refusal| refusal.code().as_str()))
            .with(
                "reason",
                refusal
                    .map(Refusal::reason)
                    .or(task.local.as_ref().map(|local| local.reason.as_str())),
            )
            .with("conflict_id", conflict.map(String::from));
        task.audit_id = self.record(describe(event), task.private);
        let task = Arc::new(task);
        self.state.change(Change::Task(task.clone()));
        task
    }

    /// An event with all that identifies `task`.
    pub(crate) fn event_about(&self, kind: EventKind, task: &Task) -> Event {
        let mut event = Event::new(kind).with("msg_hash", task.msg_hash.to_string());
        let known = task
            .grant()
            .and_then(|digest| self.state.grants.find(&digest));
        event.actor = task.sender().cloned();
        event.delegations = known.map(|known| known.lineage.clone()).unwrap_or_default();
        event.chain = task.principals().into();
        event.scope = task.local_scopes().cloned();
        event.level = Some(task.local_level());
        event.instruction_id = Some(task.id);
        event.instruction = task.instruction.clone();
        event.cross_domain = task.local.is_some();
        match &task.basis {
            Basis::Legacy { peer, entry, .. } => event
                .with("sandbox", task.sandbox().map(|level| level.as_str()))
                .with("legacy_peer", peer.as_str())
                .with("legacy_grantor", entry.grantor())
                .with("legacy_id", entry.id()),
            Basis::Signed(signed) if event.cross_domain => event
                .with("sandbox", task.sandbox().map(|level| level.as_str()))
                .with(
                    "requested_scope",
                    task.scopes
                        .iter()
                        .map(|scope| scope.as_str())
                        .collect::<Vec<_>>(),
                )
                .with("requested_level", task.level.as_str())
                .with("identity", mapped_identity(signed.key.owner())),
            Basis::Signed(_) => event,
        }
    }
}

fn gets_less() -> Refusal {
    Refusal::new(
        Code::TrustInsufficient,
        "the executor now gives this domain less than the instruction was admitted with",
        "Send it again, to be judged on the new terms.",
    )
}
