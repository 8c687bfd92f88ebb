//! Signing revocations, and taking them in.

use std::sync::Arc;

use csb_envelope::{Code, DelegationRef, Did, Refusal};
use csb_mem::{Event, EventKind};
use csb_sig::{Chain, Revocation, Token};

use crate::grants::{Includes, lineage};
use crate::state::{Change, Reliance, Row};
use crate::step::Step;
use crate::{Delegation, Error, Imported, Node};

impl Node {
    /// Ends a delegation and all below it, here at once, and wherever the result is [imported](Self::import).
    ///
    /// It ends the last grant of `chain`, and counts if this node issued that grant, holds it, or
    /// issued one above it.
    pub fn revoke(&self, chain: &Chain) -> Result<Token, Error> {
        let (mut delegations, principals) = lineage(chain.grants());
        match delegations.pop() {
            Some(last) if principals.contains(self.did()) => self.sign_revocation(&last),
            _ => Err(self.not_a_party()),
        }
    }

    /// Like [`revoke`](Self::revoke), for a grant that is known only by its issuer and id.
    pub fn revoke_by_id(&self, delegation: &DelegationRef) -> Result<Token, Error> {
        let mut named = self.read(|state| {
            state
                .grants
                .tagged([Includes::Delegation(delegation.clone())])
        })?;
        named.retain(|known| known.reference() == *delegation);
        let is_party = |known: &Arc<Delegation>| known.principals().contains(self.did());
        if !named.is_empty() && !named.iter().any(is_party) {
            return Err(self.not_a_party());
        }
        self.sign_revocation(delegation)
    }

    fn sign_revocation(&self, delegation: &DelegationRef) -> Result<Token, Error> {
        let _span = tracing::info_span!("revoke", revoker = %self.did()).entered();
        let token = Revocation::sign(&self.identity()?, delegation, self.now())?;
        self.write(|step| step.take_revocation(&token))?;
        Ok(token)
    }

    fn not_a_party(&self) -> Error {
        Error::Refused(Refusal::new(
            Code::WrongHolder,
            format!(
                "{} is not a party to that chain, so its revocation would not count",
                self.did()
            ),
            "Have an issuer or the holder revoke it. An executor can block it instead.",
        ))
    }
}

impl Step<'_> {
    pub(crate) fn take_revocation(&mut self, token: &Token) -> Result<Imported, Refusal> {
        let revocation = Revocation::verify(token, &self.state.directory, self.now)?;
        let (delegation, revoker) = (revocation.delegation(), revocation.revoker());
        let imported = Imported::new(Revocation::KIND, format!("{revoker} revoked {delegation}"));
        if self.state.revocations.contains(&revocation) {
            return Ok(imported.unchanged());
        }

        let under = Includes::Delegation(delegation.clone());
        let concerned = self.state.grants.tagged([under]);
        let named: Vec<_> = concerned
            .iter()
            .filter(|known| known.lineage.last() == Some(delegation))
            .collect();
        let counts = named
            .iter()
            .any(|known| revocation.counts_against(&known.links));
        let is_own = *revoker == self.node.did;
        if !counts && !is_own {
            self.count_unseen_revocation(revoker)?;
        }
        self.state.change(Change::Revocation(revocation.clone()));
        if self.review_grants(&concerned, Some((revoker, token))) == 0 {
            let mut event = Event::new(EventKind::Revoked)
                .by(revoker)
                .with_token(token.as_str());
            // Only a revocation that is known to count may write into a delegation's trail.
            if counts || revoker == delegation.issuer() {
                event.delegations = named
                    .first()
                    .map_or_else(|| vec![delegation.clone()], |known| known.lineage.clone());
            }
            let event = event
                .with("delegation_id", delegation.id())
                .with("delegation_iss", delegation.issuer().as_str());
            // A grant that was never seen may be private.
            self.record(
                event,
                named.is_empty() || named.iter().any(|known| known.private),
            );
        }
        if counts || is_own {
            self.review(concerned.iter().map(|known| Reliance::Grant(known.key())));
        }
        // A peer may have seen a grant that this node has not.
        if counts || is_own || (revoker.is_origin() && revoker.is_in(self.state.directory.domain()))
        {
            self.tell_peers(
                revoker,
                &csb_push::Draft::revocation(delegation, token.as_str()),
            );
        }
        Ok(match named.is_empty() || counts {
            true => imported,
            false => imported.with_warning(format!(
                "it has no effect on the grant known here: {revoker} is not its issuer, its holder or an issuer above it"
            )),
        })
    }

    /// A revocation is kept for good, and to refuse one that counts would leave its grant in force.
    /// So their quota is held against the new grants that `principals` could go on to revoke.
    pub(crate) fn check_room_to_revoke(&self, principals: &[Did]) -> Result<(), Refusal> {
        let quota = self.node.config.quotas.revocations;
        let is_full = |did: &&Did| {
            **did != self.node.did && self.state.revocations_by.get(*did) >= Some(&quota)
        };
        match principals.iter().find(is_full) {
            Some(did) => Err(Refusal::new(
                Code::RateLimit,
                format!("{did} has {quota} revocations here, so no new grant may involve it"),
                "Have the executor's operator raise `quotas.revocations`, and let grants expire.",
            )),
            None => Ok(()),
        }
    }

    fn count_unseen_revocation(&mut self, revoker: &Did) -> Result<(), Refusal> {
        let count = self
            .state
            .unseen_revocations
            .get(revoker)
            .copied()
            .unwrap_or(0);
        if count >= self.node.config.quotas.unseen_revocations {
            return Err(Refusal::new(
                Code::RateLimit,
                format!(
                    "{revoker} has revoked {count} grants that were never seen here, and this one is not stored"
                ),
                "Have the executor's operator block the delegation, or raise `quotas.unseen_revocations`.",
            ));
        }
        self.state
            .change(Change::UnseenRevocations(revoker.clone(), count + 1));
        Ok(())
    }
}
