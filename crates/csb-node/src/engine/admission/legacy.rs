//! Legacy mode: unsigned v0.8 messages, judged by the executor's own trust list (DEL-003).

use std::collections::BTreeSet;

use csb_envelope::{
    Code, CrossDomain, Did, Domain, Envelope, InstructionId, LegacyCheck, LegacyClaim, LocalEntry,
    Part, Quoted, Refusal,
};
use csb_mem::{Event, EventKind};
use csb_sig::rules::Allowance;

use crate::engine::Engine;
use crate::engine::standing::Localised;
use crate::engine::state::task::{Basis, Local, Task};
use crate::engine::verdict::Verdict;

impl Engine<'_> {
    /// The verdict on a message from `peer` that was refused as `unsigned`.
    pub(crate) fn admit_legacy(
        &mut self,
        envelope: &Envelope,
        peer: &str,
        unsigned: Refusal,
    ) -> Verdict {
        if let Err(refusal) = self.check_up_to_date() {
            return Verdict::refused(refusal, None);
        }
        let Some(claim) = LegacyClaim::of(envelope) else {
            return self.refuse_without_record(unsigned);
        };
        if !self.state.is_legacy_peer(peer) {
            return self.refuse_without_record(Refusal::new(
                Code::Unsigned,
                format!(
                    "the message is unsigned, and legacy mode is off for {}",
                    Quoted::new(peer)
                ),
                "Have the peer sign it, or have the executor's operator allow that peer.",
            ));
        }
        let localised = self.legacy_task(envelope, &claim, peer);
        match localised
            .and_then(|it| self.take_in(it, Allowance::default(), None, envelope.shared_parts()))
        {
            Ok(verdict) => verdict,
            Err(refusal) => {
                let mut event = Event::new(EventKind::Refused).with("legacy_peer", peer);
                event.level = Some(claim.level());
                let audit_id = self.record(
                    event
                        .with("code", refusal.code().as_str())
                        .with("reason", refusal.reason()),
                    false,
                );
                Verdict::refused(refusal, Some(audit_id))
            }
        }
    }

    fn legacy_task(
        &self,
        envelope: &Envelope,
        claim: &LegacyClaim<'_>,
        peer: &str,
    ) -> Result<Localised, Refusal> {
        let (state, scopes, level) = (&*self.state, claim.scopes(), claim.level());
        let (entry, expires_at) = LegacyCheck::new(peer, self.now)
            .with_clock_tolerance(state.config.tokens.clock_tolerance)
            .with_same_name(&|listed, given| state.same_name(listed, given))
            .with_entry_check(&|entry| state.check_local_entry(peer, entry, self.now))
            .judge(claim, &state.settings().local_entries)?;

        let domains = self.foreign_domains(claim, peer, entry);
        self.state.settings().check_domains_unblocked(&domains)?;
        let asked = envelope.cross_domain().and_then(CrossDomain::sandbox_level);
        let sandbox = self
            .state
            .legacy_sandbox(&domains)
            .into_iter()
            .chain(asked)
            .min();
        let local = sandbox.map(|sandbox| Local {
            level,
            scopes: Some(scopes.clone()),
            sandbox: Some(sandbox),
            hops: 0,
            reason: format!(
                "a local entry gives {} {scopes}, in the sandbox {sandbox}",
                Quoted::new(peer)
            ),
            arrival: None,
        });

        // v0.8 has no `jti`, so every arrival is an instruction of its own.
        // A restore shortens the ledger, so the next record's number alone may have been used.
        let arrival = format!("legacy {} {}", self.next_record(), self.now);
        let mut id = InstructionId::new(&self.state.did, &arrival);
        while self.state.instructions.find(id).is_some() {
            id = InstructionId::new(&self.state.did, &id.to_string());
        }
        let basis = Basis::Legacy {
            peer: peer.into(),
            entry: Box::new(entry.clone()),
            domains,
        };
        let (msg_hash, window) = (
            Part::digest(envelope.parts())?,
            self.state.config.quotas.retry_window,
        );
        let mut task = Task::new(
            id,
            basis,
            msg_hash,
            level,
            scopes.clone(),
            expires_at,
            window,
        );
        task.local = local.map(Box::new);
        self.state.localise(task, &[], self.now)
    }

    /// The other domains that a message says it came from or through, or that its names are in.
    fn foreign_domains(
        &self,
        claim: &LegacyClaim<'_>,
        peer: &str,
        entry: &LocalEntry,
    ) -> Vec<Domain> {
        let principals = self.state.principals_of(peer, entry);
        let domains: BTreeSet<_> = (principals.iter().map(Did::domain))
            .chain(claim.domains())
            .filter(|domain| domain != self.state.directory().domain())
            .collect();
        domains.into_iter().collect()
    }
}
