//! Signing revocations, and taking them in.

use std::sync::Arc;

use csb_envelope::{Code, DelegationRef, Did, Quoted, Refusal};
use csb_mem::{Event, EventKind};
use csb_sig::{Chain, Grant, Revocation, Token};

use crate::grants::{Includes, lineage};
use crate::state::{Change, Reliance, Row, Settings, State};
use crate::step::Step;
use crate::{Delegation, Error, Imported, Node};

impl Node {
    /// Ends a delegation and all below it, here at once, and wherever the result is [imported](Self::import).
    ///
    /// It ends the last grant of `chain`, which must be one whole chain, root first. This node must
    /// have issued that grant, hold it, or have issued one above it.
    pub fn revoke(&self, chain: &Chain) -> Result<Token, Error> {
        check_one_chain(chain)?;
        let (mut delegations, principals) = lineage(chain.grants());
        match delegations.pop() {
            Some(last) if principals.contains(self.did()) => {
                self.sign_revocation(&last, chain.last())
            }
            _ => Err(not_a_party(self.did(), "that chain").into()),
        }
    }

    /// Like [`revoke`](Self::revoke), for a grant that is known only by its issuer and id.
    ///
    /// It fails if this node can tell that the revocation would end nothing: it has issued no such
    /// grant, or it is an Origin from which that grant cannot descend.
    pub fn revoke_by_id(&self, delegation: &DelegationRef) -> Result<Token, Error> {
        let (named, may_be_party) = self.read(|state| {
            let named = named(
                &state
                    .grants
                    .tagged([Includes::Delegation(delegation.clone())]),
                delegation,
            );
            let may_be_party =
                named.is_empty() && may_be_party(state, self.did(), delegation.issuer());
            (named, may_be_party)
        })?;
        let own = named
            .iter()
            .find(|known| known.principals().contains(self.did()));
        if let Some(known) = own {
            return self.sign_revocation(delegation, Some(known.grant()));
        }
        if !named.is_empty() {
            return Err(not_a_party(self.did(), delegation).into());
        }
        if may_be_party {
            return self.revoke_unseen(delegation);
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
        self.write(|step| step.take_revocation(&token))?;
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

/// Those of `grants` that `delegation` names, leaving out the ones below it.
fn named(grants: &[Arc<Delegation>], delegation: &DelegationRef) -> Vec<Arc<Delegation>> {
    let is_it = |known: &&Arc<Delegation>| known.lineage.last() == Some(delegation);
    grants.iter().filter(is_it).cloned().collect()
}

/// Whether `own` could hold, or stand above, a grant of `issuer` that it has never seen.
fn may_be_party(state: &State, own: &Did, issuer: &Did) -> bool {
    if own == issuer || !own.is_origin() {
        return own != issuer;
    }
    // Another Origin's grants are its own business, unless it was given some of this one's authority.
    let leads_to_issuer = |known: &Arc<Delegation>| {
        known.grant().can_delegate() && (!issuer.is_origin() || known.grant().holder() == issuer)
    };
    let grants = state.grants.tagged([Includes::Principal(own.clone())]);
    grants.iter().any(leads_to_issuer)
}

fn not_a_party(revoker: &Did, what: impl std::fmt::Display) -> Refusal {
    Refusal::new(
        Code::WrongHolder,
        format!("{revoker} is not a party to {what}, so its revocation ends nothing"),
        "Have an issuer or the holder revoke it. An executor can block it instead.",
    )
}

/// What the node `own` says of `revocation`, given the known grants that it names.
fn outcome(
    revocation: &Revocation,
    named: &[Arc<Delegation>],
    own: &Did,
) -> Result<Imported, Refusal> {
    let (delegation, revoker) = (revocation.delegation(), revocation.revoker());
    let (issuer, summary) = (
        delegation.issuer(),
        format!("{revoker} revoked {delegation}"),
    );
    if named.is_empty() {
        // This node checks its own revocations before it signs them.
        if revoker != issuer
            && revoker != own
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
    if !named.iter().any(|known| known.principals.contains(revoker)) {
        return Err(not_a_party(revoker, delegation));
    }
    if revocation.is_by_ended_key()
        && !named
            .iter()
            .any(|known| revocation.counts_against(&known.links))
    {
        return Err(Refusal::new(
            Code::KeyExpired,
            format!("the revocation's key has ended, and another key signed {delegation}"),
            "Nothing is revoked here yet. Sign the revocation again with the current key.",
        ));
    }
    Ok(Imported::new(Revocation::KIND, summary))
}

impl Step<'_> {
    /// A revocation that ends nothing is refused, but kept: an issuer may have used one id twice,
    /// and shown this node the other grant.
    pub(crate) fn take_revocation(&mut self, token: &Token) -> Result<Imported, Refusal> {
        let revocation = self
            .state
            .revocations
            .verify(token, &self.state.directory, self.now)?;
        let (delegation, revoker) = (revocation.delegation(), revocation.revoker());
        let under = Includes::Delegation(delegation.clone());
        let concerned = self.state.grants.tagged([under]);
        let named = named(&concerned, delegation);
        let outcome = outcome(&revocation, &named, &self.node.did);
        if self.state.revocations.contains(&revocation) {
            return outcome.map(Imported::unchanged);
        }

        let counts = named
            .iter()
            .any(|known| revocation.counts_against(&known.links));
        let is_own = *revoker == self.node.did;
        if !counts && !is_own {
            self.count_unseen_revocation(&revocation)
                .map_err(|full| outcome.clone().err().unwrap_or(full))?;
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
        outcome
    }

    /// A revocation is kept for good, and to refuse one that counts would leave its grant in force.
    /// So the quotas of `principals` are held against `grant`, which is new here.
    pub(crate) fn check_room_to_revoke(
        &self,
        principals: &[Did],
        grant: &Grant,
    ) -> Result<(), Refusal> {
        let quotas = &self.node.config.quotas;
        let refuse = |reason, next_step| Err(Refusal::new(Code::RateLimit, reason, next_step));
        for did in principals.iter().filter(|did| **did != self.node.did) {
            let quota = quotas.revocations;
            if self.state.revocations_by.get(did) >= Some(&quota) {
                return refuse(
                    format!("{did} has {quota} revocations here, so no new grant may involve it"),
                    "Have the executor's operator raise `quotas.revocations`, and let grants expire.",
                );
            }
            if let Some(lost) = self.state.settings.revocations_lost.get(did)
                && (self.unseen_revocations(did) >= quotas.unseen_revocations
                    || grant.issued_at() <= *lost)
            {
                return refuse(
                    format!(
                        "a revocation by {did} was past its quota here, and may have been of this grant"
                    ),
                    "Have the executor's operator raise `quotas.unseen_revocations`, and then issue the grant again.",
                );
            }
        }
        Ok(())
    }

    fn unseen_revocations(&self, revoker: &Did) -> usize {
        self.state
            .unseen_revocations
            .get(revoker)
            .copied()
            .unwrap_or(0)
    }

    fn count_unseen_revocation(&mut self, revocation: &Revocation) -> Result<(), Refusal> {
        let (revoker, quota) = (
            revocation.revoker(),
            self.node.config.quotas.unseen_revocations,
        );
        let count = self.unseen_revocations(revoker);
        // An ended key's grants are refused anyway, and whoever finds that key must not be able to
        // use up its owner's quota, or to keep its owner's grants out.
        let is_live = !revocation.is_by_ended_key();
        if count < if is_live { quota } else { quota / 2 } {
            self.state
                .change(Change::UnseenRevocations(revoker.clone(), count + 1));
            return Ok(());
        }
        let lost = self.state.settings.revocations_lost.get(revoker);
        if is_live && lost < Some(&self.now) {
            let until = self.now + self.node.config.tokens.clock_tolerance;
            let mut settings = Settings::clone(&self.state.settings);
            settings.revocations_lost.insert(revoker.clone(), until);
            self.state.change(Change::Settings(Arc::new(settings)));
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
