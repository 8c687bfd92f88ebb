//! Legacy mode: unsigned v0.8 messages, judged by the executor's own trust list (DEL-003).

use std::collections::BTreeSet;
use std::time::Duration;

use csb_envelope::{
    Authority, Code, CrossDomain, Did, Domain, Envelope, InstructionId, Level, LocalEntry, Part,
    Quoted, Refusal, Scopes, Timestamp,
};
use csb_mem::{Event, EventKind};

use crate::engine::Engine;
use crate::engine::standing::{Localised, check_until};
use crate::engine::state::task::{Basis, Local, Task};
use crate::engine::verdict::Verdict;

/// How long a v0.8 instruction with no `expires_at` stays live.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(600);

/// How many of the domains that a message names are looked at. Its sender could leave any out.
const MAX_CLAIMED_DOMAINS: usize = 16;

impl Engine<'_> {
    /// The verdict on a message from `peer` that was refused as `unsigned`.
    pub(crate) fn admit_legacy(
        &mut self,
        envelope: &Envelope,
        peer: &str,
        unsigned: Refusal,
    ) -> Verdict {
        if let Err(refusal) = self.check_not_rolled_back() {
            return Verdict::refused(refusal, None);
        }
        let header = envelope
            .authority()
            .filter(|header| header.token().is_none() && envelope.carrier().is_some());
        let claimed = header.and_then(|header| Some((header, header.scopes()?, header.level()?)));
        let Some((header, scopes, level)) = claimed else {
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
        let localised = self.legacy_task(envelope, header, peer, &scopes, level);
        match localised.and_then(|it| self.take_in(it, None, envelope.shared_parts())) {
            Ok(verdict) => verdict,
            Err(refusal) => {
                let mut event = Event::new(EventKind::Refused).with("legacy_peer", peer);
                event.level = Some(level);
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
        header: &Authority,
        peer: &str,
        scopes: &Scopes,
        level: Level,
    ) -> Result<Localised, Refusal> {
        let ahead = header.issued_at().unwrap_or_default().since(self.now);
        if ahead > self.state.config.tokens.clock_tolerance {
            let reason = format!("the header's `issued_at` is {} s ahead", ahead.as_secs());
            return Err(Refusal::new(
                Code::ClockSkew,
                reason,
                "Keep both clocks on NTP.",
            ));
        }
        let expires_at = header.expires_at().unwrap_or(self.now + DEFAULT_LIFETIME);
        check_until("the header", expires_at, self.now)?;
        let entry = self.covering_entry(header, peer, scopes, level)?;
        let expires_at = expires_at.min(entry.expires_at().unwrap_or(Timestamp::MAX));

        let domains = self.foreign_domains(envelope, peer, &entry);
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
            entry: Box::new(entry),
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
    fn foreign_domains(&self, envelope: &Envelope, peer: &str, entry: &LocalEntry) -> Vec<Domain> {
        let claimed = (envelope.cross_domain().into_iter())
            .flat_map(|block| block.source_domain().into_iter().chain(block.trust_chain()));
        let principals = self.state.principals_of(peer, entry);
        let domains: BTreeSet<_> = (principals.iter().map(Did::domain))
            .chain(claimed.take(MAX_CLAIMED_DOMAINS))
            .filter(|domain| domain != self.state.directory().domain())
            .collect();
        domains.into_iter().collect()
    }

    /// One entry must cover it all. Failing that, the refusal is that of the entry that came nearest.
    fn covering_entry(
        &self,
        header: &Authority,
        peer: &str,
        scopes: &Scopes,
        level: Level,
    ) -> Result<LocalEntry, Refusal> {
        let next_step =
            "Ask the executor's operator for an entry that covers it, or send it signed.";
        let is_named = |entry: &&LocalEntry| {
            let is_grantor = |grantor| {
                header
                    .delegated_by()
                    .is_some_and(|named| self.state.same_name(grantor, named))
            };
            let same_id = entry
                .id()
                .zip(header.delegation_id())
                .is_none_or(|(own, named)| own == named);
            self.state.same_name(entry.grantee(), peer)
                && entry.grantor().is_none_or(is_grantor)
                && same_id
        };
        let no_entry = format!(
            "no local entry gives {} authority from that grantor under that id",
            Quoted::new(peer)
        );
        let mut nearest = (0, Refusal::new(Code::UntrustedRoot, no_entry, next_step));
        for entry in self.state.settings().local_entries.iter().filter(is_named) {
            let limit = entry.level().min(Level::Execute);
            let miss = if let Some(scope) = entry.scopes().first_uncovered(scopes) {
                let reason = format!(
                    "the scope {} is outside the local entry, which covers {}",
                    Quoted::new(scope),
                    entry.scopes()
                );
                (1, Refusal::new(Code::ScopeViolation, reason, next_step))
            } else if level > limit {
                (
                    2,
                    Refusal::new(
                        Code::LevelExceeded,
                        format!("the level {level} is above the local entry's {limit}"),
                        next_step,
                    ),
                )
            } else if let Err(refusal) = self.state.check_local_entry(peer, entry, self.now) {
                (3, refusal)
            } else {
                return Ok(entry.clone());
            };
            nearest = std::cmp::max_by_key(nearest, miss, |(progress, _)| *progress);
        }
        Err(nearest.1)
    }
}
