//! Legacy mode: unsigned v0.8 messages, judged by the executor's own trust list (DEL-003).

use std::collections::BTreeSet;
use std::time::Duration;

use csb_envelope::{
    Authority, Code, CrossDomain, Did, Domain, Envelope, InstructionId, Level, LocalEntry, Part,
    Quoted, Refusal, SandboxLevel, Scopes, Timestamp, TrustList,
};
use csb_mem::{AuditId, Event, EventKind};
use serde_json::json;

use crate::state::{Basis, Local, Phase, Task};
use crate::step::Step;
use crate::{Error, Imported, Node, Verdict};

/// How long a v0.8 instruction with no `expires_at` stays live.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(600);

/// How many of the domains that a message names are looked at. Its sender could leave any out.
const MAX_CLAIMED_DOMAINS: usize = 16;

impl Node {
    /// Like [`admit`](Self::admit), for a request that the host has itself authenticated as
    /// coming from `peer`, such as by mutual TLS. Never take `peer` from the message.
    ///
    /// If the request has no token and legacy mode is on for `peer`, local entries decide, up to
    /// `execute`. A request with a token, good or bad, is judged by that token alone.
    pub fn admit_from(&self, peer: &str, request: impl AsRef<[u8]>) -> Verdict {
        self.judge(request.as_ref(), Some(peer), None)
    }

    /// Turns legacy mode on or off for `peer`, named as in the trust list. It is off by default.
    ///
    /// Its messages are then unsigned, and nothing stops them being altered or replayed.
    pub fn danger_allow_legacy(&self, peer: &str, allow: bool) -> Result<(), Error> {
        self.write(|step| {
            step.change_settings(|settings| match allow {
                true => _ = settings.legacy_peers.insert(peer.into()),
                false => _ = settings.legacy_peers.remove(peer),
            });
            step.note(EventKind::Setting, "legacy_mode", |event| {
                event.with("peer", peer).with("allow", allow)
            });
            Ok(())
        })
    }

    /// The peers for which legacy mode is on.
    pub fn legacy_peers(&self) -> Result<Vec<String>, Error> {
        self.read(|state| state.settings.legacy_peers.iter().cloned().collect())
    }

    /// The entries that have been [imported](Self::import) from v0.8 trust lists and certificates.
    pub fn local_entries(&self) -> Result<Vec<LocalEntry>, Error> {
        self.read(|state| state.settings.local_entries.clone())
    }

    /// Removes the local entries whose id or grantee is `name`, and returns how many there were.
    pub fn remove_local_entries(&self, name: &str) -> Result<usize, Error> {
        self.write(|step| {
            let before = step.state.settings.local_entries.len();
            step.change_settings(|settings| {
                settings
                    .local_entries
                    .retain(|entry| entry.id() != Some(name) && entry.grantee() != name)
            });
            let removed = before - step.state.settings.local_entries.len();
            if removed > 0 {
                step.note(EventKind::Setting, "local_entries_removed", |event| {
                    event.with("name", name)
                });
            }
            Ok(removed)
        })
    }
}

impl Step<'_> {
    /// A new entry replaces those with its id or, where it has none, the id-less ones of its grantee.
    pub(crate) fn take_trust_list(&mut self, list: &TrustList) -> Imported {
        let name = |entry: &LocalEntry| {
            (
                entry.id().map(String::from),
                entry.id().is_none().then(|| entry.grantee().to_owned()),
            )
        };
        let replaced: std::collections::HashSet<_> = list.entries().iter().map(name).collect();
        self.change_settings(|settings| {
            settings
                .local_entries
                .retain(|old| !replaced.contains(&name(old)));
            settings.local_entries.extend_from_slice(list.entries());
        });
        self.note(EventKind::Setting, "local_entries", |event| {
            event.with("entries", json!(list.entries()))
        });
        let summary = format!(
            "took {} local entries, which count only for peers in legacy mode",
            list.entries().len()
        );
        let skipped = list
            .damaged()
            .iter()
            .map(|refusal| format!("skipped {}", refusal.reason()));
        skipped.fold(Imported::new("trust_list", summary), Imported::with_warning)
    }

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
            return self.count(unsigned);
        };
        if !self.is_legacy_peer(peer) {
            return self.count(Refusal::new(
                Code::Unsigned,
                format!(
                    "the message is unsigned, and legacy mode is off for {}",
                    Quoted::new(peer)
                ),
                "Have the peer sign it, or have the executor's operator allow that peer.",
            ));
        }
        match self.legacy_task(envelope, header, peer, &scopes, level) {
            Ok(task) => Verdict::of(&self.enter(task, None).0, Some(envelope.parts().into())),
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
        &mut self,
        envelope: &Envelope,
        header: &Authority,
        peer: &str,
        scopes: &Scopes,
        level: Level,
    ) -> Result<Task, Refusal> {
        let ahead = header.issued_at().unwrap_or_default().since(self.now);
        if ahead > self.node.config.tokens.clock_tolerance {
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
        self.check_domains(&domains)?;
        let asked = envelope.cross_domain().and_then(CrossDomain::sandbox_level);
        let sandbox = self.legacy_sandbox(&domains).into_iter().chain(asked).min();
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
        let arrival = format!("legacy {} {}", self.ledger.next_id(), self.now);
        let mut id = InstructionId::new(&self.node.did, &arrival);
        while self.state.tasks.find(&id).is_some() {
            id = InstructionId::new(&self.node.did, &id.to_string());
        }
        let task = Task {
            id,
            basis: Basis::Legacy {
                peer: peer.into(),
                entry: Box::new(entry),
                domains,
            },
            msg_hash: Part::digest(envelope.parts())?,
            level,
            scopes: scopes.clone(),
            instruction: None,
            local: local.map(Box::new),
            private: false,
            receipted: false,
            expires_at,
            forget_at: expires_at + self.node.config.quotas.retry_window,
            audit_id: AuditId::new(0),
            phase: Phase::Admitted,
            late_report: None,
            must_be_listed: true,
            awards: None,
        };
        self.check_resource(&task)?;
        self.make_room_for(&task)?;
        Ok(task)
    }

    /// The other domains that a message says it came from or through, or that its names are in.
    fn foreign_domains(&self, envelope: &Envelope, peer: &str, entry: &LocalEntry) -> Vec<Domain> {
        let claimed = (envelope.cross_domain().into_iter())
            .flat_map(|block| block.source_domain().into_iter().chain(block.trust_chain()));
        let principals = self.principals_of(peer, entry);
        let domains: BTreeSet<_> = (principals.iter().map(Did::domain))
            .chain(claimed.take(MAX_CLAIMED_DOMAINS))
            .filter(|domain| domain != self.state.directory.domain())
            .collect();
        domains.into_iter().collect()
    }

    /// The tightest sandbox that the operator has set for any of `domains`.
    pub(crate) fn legacy_sandbox(&self, domains: &[Domain]) -> Option<SandboxLevel> {
        let default = self.node.config.domains.sandbox().default_level();
        let of = |domain| {
            self.state
                .trust
                .settings(domain)
                .sandbox()
                .unwrap_or(default)
        };
        domains.iter().map(of).min()
    }

    /// The principals that the names of `peer` and its grantor stand for here, if any.
    fn principals_of(&self, peer: &str, entry: &LocalEntry) -> Vec<Did> {
        let names = entry.grantor().into_iter().chain([peer]);
        let known = names.filter_map(|name| self.state.directory.resolve(name).ok());
        known.collect()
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
                    .is_some_and(|named| self.same_name(grantor, named))
            };
            let same_id = entry
                .id()
                .zip(header.delegation_id())
                .is_none_or(|(own, named)| own == named);
            self.same_name(entry.grantee(), peer)
                && entry.grantor().is_none_or(is_grantor)
                && same_id
        };
        let no_entry = format!(
            "no local entry gives {} authority from that grantor under that id",
            Quoted::new(peer)
        );
        let mut nearest = (0, Refusal::new(Code::UntrustedRoot, no_entry, next_step));
        for entry in self.state.settings.local_entries.iter().filter(is_named) {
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
            } else if let Err(refusal) = self.check_local_entry(peer, entry) {
                (3, refusal)
            } else {
                return Ok(entry.clone());
            };
            nearest = std::cmp::max_by_key(nearest, miss, |(progress, _)| *progress);
        }
        Err(nearest.1)
    }

    /// What can change after a legacy instruction was admitted.
    pub(crate) fn check_local_entry(&self, peer: &str, entry: &LocalEntry) -> Result<(), Refusal> {
        if !self.is_legacy_peer(peer) || !self.state.settings.local_entries.contains(entry) {
            return Err(Refusal::new(
                Code::Revoked,
                format!(
                    "the operator has withdrawn the local entry, or legacy mode, of {}",
                    Quoted::new(peer)
                ),
                "Send it signed, under a grant.",
            ));
        }
        self.check_blocks(&self.principals_of(peer, entry), &[])?;
        let expires_at = entry.expires_at().unwrap_or(Timestamp::MAX);
        check_until("the local entry", expires_at, self.latest())
    }

    fn is_legacy_peer(&self, peer: &str) -> bool {
        self.state
            .settings
            .legacy_peers
            .iter()
            .any(|allowed| self.same_name(allowed, peer))
    }

    /// Whether two names are equal, or are aliases of one principal.
    fn same_name(&self, a: &str, b: &str) -> bool {
        let directory = &self.state.directory;
        a == b
            || directory
                .resolve(a)
                .is_ok_and(|did| Ok(did) == directory.resolve(b))
    }
}

fn check_until(what: &str, expires_at: Timestamp, now: Timestamp) -> Result<(), Refusal> {
    if now < expires_at {
        return Ok(());
    }
    let reason = format!("{what} expired {} s ago", now.since(expires_at).as_secs());
    Err(Refusal::new(
        Code::Expired,
        reason,
        "Ask its issuer for a new one.",
    ))
}
