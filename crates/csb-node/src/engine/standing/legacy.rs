//! Whether an unsigned instruction, which rests on the executor's own trust list, has its authority.

use csb_envelope::{Code, Did, Domain, LocalEntry, Quoted, Refusal, SandboxLevel, Timestamp};

use crate::engine::state::State;

impl State {
    /// What can change after a legacy instruction was admitted.
    pub(in crate::engine) fn check_local_entry(
        &self,
        peer: &str,
        entry: &LocalEntry,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        if !self.is_legacy_peer(peer) || !self.settings().local_entries.contains(entry) {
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
        entry.check_unexpired(self.latest(now))
    }

    /// The tightest sandbox that the operator has set for any of `domains`.
    pub(in crate::engine) fn legacy_sandbox(&self, domains: &[Domain]) -> Option<SandboxLevel> {
        let default = self.config.domains.sandbox().default_level();
        let of = |domain| self.trust.settings(domain).sandbox().unwrap_or(default);
        domains.iter().map(of).min()
    }

    /// The principals that the names of `peer` and its grantor stand for here, if any.
    pub(in crate::engine) fn principals_of(&self, peer: &str, entry: &LocalEntry) -> Vec<Did> {
        let names = entry.grantor().into_iter().chain([peer]);
        names
            .filter_map(|name| self.directory().resolve(name).ok())
            .collect()
    }

    pub(in crate::engine) fn is_legacy_peer(&self, peer: &str) -> bool {
        let mut allowed = self.settings().legacy_peers.iter();
        allowed.any(|allowed| self.same_name(allowed, peer))
    }

    /// Whether a name that the operator has `listed`, and one that a peer or its message has
    /// `given`, are equal or name one principal. Only the operator's is read as people type.
    pub(in crate::engine) fn same_name(&self, listed: &str, given: &str) -> bool {
        let directory = self.directory();
        listed == given
            || directory
                .resolve(listed)
                .is_ok_and(|did| Ok(did) == directory.resolve_exact(given))
    }
}
