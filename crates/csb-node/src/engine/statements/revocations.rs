//! Taking in revocations.

use std::sync::Arc;

use csb_envelope::{Code, Did, Refusal};
use csb_mem::Event;
use csb_sig::{Link, Revocation, Token};

use crate::engine::Engine;
use crate::engine::imported::Imported;
use crate::engine::state::State;
use crate::engine::state::delegation::Delegation;
use crate::engine::state::grants::Includes;
use crate::engine::state::reviews::Subject;
use crate::engine::statements::Came;

impl Engine<'_> {
    /// A revocation that ends nothing is refused, but kept: an issuer may have used one id twice,
    /// and shown this node the other grant.
    pub(crate) fn take_revocation(
        &mut self,
        token: &Token,
        came: Came,
    ) -> Result<Imported, Refusal> {
        let (state, (directory, at)) = (&*self.state, self.keys_for(token, came));
        let revocation = state.revocations.verify(token, &directory, at)?;
        let (delegation, revoker) = (revocation.delegation(), revocation.revoker());
        let named: Vec<_> = state.grants.including(Includes::Last(delegation)).collect();
        let counts_against = |known: &Arc<Delegation>| {
            (state.grants.links(known))
                .is_ok_and(|links| revocation.counts_against(&links, state.directory()))
        };
        let counts = named.iter().any(counts_against);
        let outcome = outcome(&revocation, &named, counts, state);
        if state.revocations.contains(&revocation) {
            return outcome.map(Imported::unchanged);
        }

        let is_own = *revoker == state.did;
        // A registry has applied the quota to what it hands on, and its followers must not differ.
        if !counts && !is_own && came == Came::Now {
            self.count_unseen_revocation(&revocation)
                .map_err(|full| outcome.clone().err().unwrap_or(full))?;
        }
        self.state.add_revocation(revocation.clone());
        self.note_revoked(delegation);
        let cause = (revoker.clone(), token.as_str().to_owned());
        let ended = named
            .iter()
            .filter(|known| self.review_grant(known, Some(&cause)));
        if ended.count() == 0 {
            let mut event = Event::ineffective_revocation(delegation, token.as_str()).by(revoker);
            // Only a revocation that is known to count may write into a delegation's trail.
            if counts || revoker == delegation.issuer() {
                event.delegations = named
                    .first()
                    .map_or_else(|| vec![delegation.clone()], |known| known.lineage.clone());
            }
            // A grant that was never seen may be private.
            self.record(
                event,
                named.is_empty() || named.iter().any(|known| known.private),
            );
        }
        if counts || is_own {
            let tag = Includes::Delegation(delegation).tag();
            self.review([Subject::Grants {
                tag,
                cause: Some(cause),
            }]);
        }
        // Another executor may have seen a grant that this node has not.
        let is_local = revoker.is_in(self.state.directory().domain());
        if counts || is_own || (is_local && (revoker.is_origin() || outcome.is_ok())) {
            self.log_token(token, revoker, came);
        }
        outcome
    }

    /// Takes in the revocations that `links` carry of the grants that they supersede.
    pub(crate) fn end_superseded(&mut self, links: &[Link]) {
        for link in links {
            if let Some(token) = link.grant().supersedes()
                && let Ok(Some(revocation)) = link.supersedes(self.state.directory(), self.now)
                && !self.state.revocations.contains(&revocation)
                && let Err(refusal) = self.take_revocation(token, Came::Now)
            {
                // It is kept if it ends nothing yet. Past its quota, its signer's new grants are refused.
                tracing::debug!(code = %refusal.code(), "a superseding grant ended nothing");
            }
        }
    }

    fn count_unseen_revocation(&mut self, revocation: &Revocation) -> Result<(), Refusal> {
        let (revoker, quota) = (
            revocation.revoker(),
            self.state.config.quotas.unseen_revocations,
        );
        let count = self.state.unseen_revocations_by.get(revoker);
        // An ended key's grants are refused anyway, and whoever finds that key must not be able to
        // use up its owner's quota, or to keep its owner's grants out.
        let is_live = !revocation.is_by_ended_key();
        if count < if is_live { quota } else { quota / 2 } {
            self.state.unseen_revocations_by.increment(revoker.clone());
            return Ok(());
        }
        let lost = self.state.settings().revocations_lost.get(revoker);
        if is_live && lost < Some(&self.now) {
            let until = self.now + self.state.config.tokens.clock_tolerance;
            self.state
                .settings
                .edit(|settings| settings.revocations_lost.insert(revoker.clone(), until));
        }
        Err(Refusal::new(
            Code::RateLimit,
            format!(
                "{revoker} has revoked {count} grants that were never seen here, so this revocation is not stored, and no grant that it could name is taken"
            ),
            "Have the executor's operator raise `quotas.unseen_revocations`, and import it again.",
        ))
    }
}

pub(crate) fn not_a_party(revoker: &Did, what: impl std::fmt::Display) -> Refusal {
    Refusal::new(
        Code::WrongHolder,
        format!("{revoker} is not a party to {what}, so its revocation ends nothing"),
        "Have an issuer or the holder revoke it. An executor can block it instead.",
    )
}

/// What a node says of `revocation`, given the known grants that it names, and whether it
/// `counts` against any of them.
fn outcome(
    revocation: &Revocation,
    named: &[Arc<Delegation>],
    counts: bool,
    state: &State,
) -> Result<Imported, Refusal> {
    let (delegation, revoker) = (revocation.delegation(), revocation.revoker());
    let (issuer, summary) = (
        delegation.issuer(),
        format!("{revoker} revoked {delegation}"),
    );
    if named.is_empty() {
        // This node checks its own revocations before it signs them.
        if revoker != issuer
            && *revoker != state.did
            && state.directory().overseers(issuer).all(|it| it != revoker)
            && revoker.is_origin()
            && issuer.is_origin()
            && issuer.is_in(&revoker.domain())
        {
            return Err(Refusal::new(
                Code::WrongHolder,
                format!(
                    "nothing here shows that {revoker} is a party to {delegation}, which another Origin issued"
                ),
                "Have its issuer revoke it. This revocation counts only if its signer holds the grant or issued one above it.",
            ));
        }
        let summary = format!("{summary}, which has not been seen here");
        let warning = revocation.is_by_ended_key().then(|| {
            "its key has ended, so it counts only if that key signed the grant".to_owned()
        });
        let imported = Imported::new(Revocation::KIND, summary);
        return Ok(warning.into_iter().fold(imported, Imported::with_warning));
    }
    // A sender keeps no link that it cannot verify, so the principals say who is a party.
    if !counts && !named.iter().any(|known| known.principals.contains(revoker)) {
        return Err(not_a_party(revoker, delegation));
    }
    if revocation.is_by_ended_key() && !counts {
        return Err(Refusal::new(
            Code::KeyExpired,
            format!("the revocation's key has ended, and another key signed {delegation}"),
            "Nothing is revoked here yet. Sign the revocation again with the current key.",
        ));
    }
    Ok(Imported::new(Revocation::KIND, summary))
}
