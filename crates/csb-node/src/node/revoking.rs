//! Signing revocations.

use std::sync::Arc;

use csb_envelope::{Code, DelegationRef, Did, Quoted, Refusal};
use csb_sig::{Chain, Grant, Revocation, Token};

use crate::engine::state::delegation::Delegation;
use crate::engine::state::grants::Includes;
use crate::engine::statements::Came;
use crate::engine::statements::revocations::not_a_party;
use crate::error::Error;
use crate::node::Node;
use crate::node::granting::GRANTS_PER_LOCK;

impl Node {
    /// Ends a delegation and all below it, here at once, and wherever the result is [imported](Self::import).
    ///
    /// It ends the last grant of `chain`, which must be one whole chain, root first. This node must
    /// have issued that grant, hold it, have issued one above it, or [oversee](crate::Origins) its Origin.
    pub fn revoke(&self, chain: &Chain) -> Result<Token, Error> {
        check_one_chain(chain)?;
        match chain.names().pop() {
            Some(last) if self.is_party_to(chain)? => {
                let newest = self.read(|state| state.chain_named(&last))?;
                self.sign_revocation(&last, newest.as_ref().unwrap_or(chain).last())
            }
            _ => Err(not_a_party(self.did(), "that chain").into()),
        }
    }

    fn is_party_to(&self, chain: &Chain) -> Result<bool, Error> {
        let directory = self.directory()?;
        let mut origins = chain
            .last()
            .into_iter()
            .flat_map(|it| directory.overseers(it.grantor()));
        Ok(chain.principals().contains(self.did()) || origins.any(|it| it == self.did()))
    }

    /// Like [`revoke`](Self::revoke), for a grant that is known only by its issuer and id.
    ///
    /// It fails if this node can tell that the revocation would end nothing: it has issued no such
    /// grant, or it is an Origin from which that grant cannot descend.
    pub fn revoke_by_id(&self, delegation: &DelegationRef) -> Result<Token, Error> {
        let known = self.check_may_revoke(delegation)?;
        self.sign_revocation(delegation, known.as_ref())
    }

    /// Fails if this node's revocation of `delegation` would end nothing. Returns the grant, if it is known here.
    pub(super) fn check_may_revoke(
        &self,
        delegation: &DelegationRef,
    ) -> Result<Option<Grant>, Error> {
        // A revocation by a key that has ended reaches only the renewals which that key signed.
        if let Some(newest) = self.read(|state| state.chain_named(delegation))?
            && self.is_party_to(&newest)?
        {
            return Ok(newest.last().cloned());
        }
        let named: Vec<_> =
            self.read(|state| state.grants.including(Includes::Last(delegation)).collect())?;
        let own = named
            .iter()
            .find(|known| known.principals().contains(self.did()));
        if let Some(known) = own {
            return Ok(Some(known.grant().clone()));
        }
        if !named.is_empty() {
            return Err(not_a_party(self.did(), delegation).into());
        }
        if self.may_be_party_to_grant_of(delegation.issuer())? {
            return Ok(None);
        }
        let (id, issuer) = (Quoted::new(delegation.id()), delegation.issuer());
        let (code, reason) = match issuer == self.did() {
            true => (
                Code::Malformed,
                format!("this home holds no grant of its own called {id}"),
            ),
            false => (
                Code::WrongHolder,
                format!(
                    "this home has passed no authority to {issuer}, so it cannot revoke its grant {id}"
                ),
            ),
        };
        Err(Error::Refused(Refusal::new(
            code,
            reason,
            "Check the id, or have the grant's issuer revoke it. If this home has lost its record \
             of the grant, revoke it by its chain, or with `csb revoke --unseen`.",
        )))
    }

    /// Like [`revoke_by_id`](Self::revoke_by_id), taking the caller's word that the grant exists and
    /// that this node is a party to it, as after restoring an older backup.
    pub fn revoke_unseen(&self, delegation: &DelegationRef) -> Result<Token, Error> {
        self.sign_revocation(delegation, None)
    }

    /// Whether this node could hold, or stand above, a grant of `issuer` that it has never seen.
    fn may_be_party_to_grant_of(&self, issuer: &Did) -> Result<bool, Error> {
        let own = self.did();
        if own == issuer || !own.is_origin() {
            return Ok(own != issuer);
        }
        if self.directory()?.overseers(issuer).any(|it| it == own) {
            return Ok(true);
        }
        // Another Origin's grants are its own business, unless it was given some of this one's authority.
        let leads_to_issuer = |(_, known): &(u64, Arc<Delegation>)| {
            known.grant().can_delegate()
                && (!issuer.is_origin() || known.grant().holder() == issuer)
        };
        let (tag, mut after) = (Includes::Principal(own).tag(), 0);
        loop {
            let page: Vec<_> = self.read(|state| {
                state
                    .grants
                    .tagged(tag, after)
                    .take(GRANTS_PER_LOCK)
                    .collect()
            })?;
            match page.last() {
                None => return Ok(false),
                Some(_) if page.iter().any(leads_to_issuer) => return Ok(true),
                Some((last, _)) => after = *last,
            }
        }
    }

    fn sign_revocation(
        &self,
        delegation: &DelegationRef,
        grant: Option<&Grant>,
    ) -> Result<Token, Error> {
        let _span = tracing::info_span!("revoke", revoker = %self.did()).entered();
        let revoker = match delegation.issuer() == self.did() {
            true => self.identity_to_revoke_own(grant)?,
            false => self.identity()?,
        };
        let token = Revocation::sign(&revoker, delegation, self.now())?;
        self.write(|engine| {
            engine.take_revocation(&token, Came::Now)?;
            // Whoever revokes a grant again wants it sent again.
            engine.log_token(&token, self.did(), Came::Now);
            Ok(())
        })?;
        Ok(token)
    }
}

/// Only the last grant is revoked, so any that is not above it would go on working.
fn check_one_chain(chain: &Chain) -> Result<(), Refusal> {
    let mut above = None;
    for (grant, position) in chain.grants().iter().zip(1_usize..) {
        if grant.parent() != above {
            let fault = match above {
                Some(_) => "does not follow from the one before it",
                None => "is not a root grant",
            };
            return Err(Refusal::new(
                Code::BrokenChain,
                format!(
                    "grant {position} ({}) {fault}, so nothing was revoked",
                    Quoted::new(grant.id())
                ),
                "Give one whole chain, root first, and revoke each chain by itself.",
            ));
        }
        above = Some(grant.digest());
    }
    Ok(())
}
