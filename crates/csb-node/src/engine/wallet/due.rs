//! Which grants this node should sign again, and on what.

use csb_envelope::{Code, DelegationRef, Quoted, Refusal, Timestamp};
use csb_sig::{Chain, Grant, Link, Mandate, Renewal};

use crate::engine::state::State;
use crate::engine::state::grants::Includes;
use crate::engine::state::wallet::Kept;

/// What this node is to a grant that it may renew.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Issuer,
    Heir,
    Renewer,
}

impl State {
    fn role_in(&self, chain: &Chain) -> Option<Role> {
        let (grant, principals) = (chain.last()?, chain.principals());
        let issuer = principals.iter().nth_back(1)?;
        if *issuer == self.did {
            Some(Role::Issuer)
        } else if grant.parent().is_none()
            && self.directory().heirs(issuer).any(|it| *it == self.did)
        {
            Some(Role::Heir)
        } else {
            (grant.mandate()?.renewer() == &self.did).then_some(Role::Renewer)
        }
    }

    /// The latest chain of the grant `name` that this node has.
    pub(crate) fn chain_named(&self, name: &DelegationRef) -> Option<Chain> {
        let seen = || {
            let known = self.grants.including(Includes::Last(name)).last()?;
            Some(
                self.grants
                    .links(&known)
                    .ok()?
                    .iter()
                    .map(Link::grant)
                    .cloned()
                    .collect(),
            )
        };
        self.wallet
            .get(name)
            .map(|kept| kept.newest.clone())
            .or_else(seen)
    }

    /// The chain from which to renew `given` on request, and the renewal of its parent to rest that on.
    pub(crate) fn basis_for(
        &self,
        given: &Chain,
        now: Timestamp,
    ) -> Result<(Chain, Chain), Refusal> {
        let kept = given.names().pop().and_then(|name| self.wallet.get(&name));
        let issued_here = kept.as_ref().and_then(|kept| kept.issued_here.clone());
        let is_issued_here = issued_here.is_some();
        let basis =
            (issued_here.or(kept.map(|kept| kept.newest.clone()))).unwrap_or_else(|| given.clone());
        let Some((grant, role)) = basis.last().zip(self.role_in(&basis)) else {
            let id = Quoted::new(given.last().map_or("", Grant::id));
            return Err(Refusal::new(
                Code::WrongHolder,
                format!(
                    "{} is neither the issuer of {id}, nor that one's heir, nor its renewer",
                    self.did
                ),
                "Ask its issuer to renew it.",
            ));
        };
        self.revocations.check_names(&basis, self.directory())?;
        // A renewer's work is checked against its mandate, once it is signed.
        if !is_issued_here && role != Role::Renewer {
            self.check_was_signed(grant)?;
        }
        let above = self.above(&basis, now);
        Ok((basis, above))
    }

    /// Checks that keys which are not revoked signed `grant`, however long ago.
    fn check_was_signed(&self, grant: &Grant) -> Result<(), Refusal> {
        Link::verify(grant, self.directory(), grant.issued_at()).map(drop)
    }

    fn above(&self, chain: &Chain, now: Timestamp) -> Chain {
        let above = chain.grants().split_last().map(|(_, above)| above);
        self.newest_of(&above.into_iter().flatten().cloned().collect(), now)
    }

    /// What to renew the grant `name` from, and how, if that is due. `key` is the name and the end of
    /// the key that would sign.
    ///
    /// A grant with a mandate is due once a third of its life has gone. Any grant is due, with no later
    /// expiry, if it would end early: with an old key, with an Origin that has left, or with its parent's.
    pub(crate) fn due_renewal(
        &self,
        name: &DelegationRef,
        (kid, key_ends): (&str, Timestamp),
        now: Timestamp,
    ) -> Option<(Chain, Renewal)> {
        let kept = self.wallet.get(name)?;
        let (basis, role) = self.unasked_basis(&kept)?;
        let grant = basis.last()?;
        let is_same = kept.newest.last()?.has_terms_of(grant);
        let current = if is_same { &kept.newest } else { basis };
        let (expires_at, ends_at) = (
            current.last()?.expires_at(),
            self.chain_ends(current, now).unwrap_or(now),
        );

        let mandate = grant.mandate().filter(|it| now < it.until());
        let extended = mandate.map(|it| it.until().min(now + it.lifetime()));
        let wanted = extended.unwrap_or_default().max(expires_at);
        let above = self.above(basis, now);
        // A limit that has passed is left for the renewal to fail on, so that the caller hears of it.
        let limit = match role {
            Role::Renewer => self.mandate_ends(grant, now),
            _ => self.chain_ends(&above, now).ok(),
        };
        let gains = ends_at < wanted.min(key_ends).min(limit.unwrap_or(Timestamp::MAX));
        let is_late = |mandate: &Mandate| ends_at.since(now) <= mandate.lifetime() * 2 / 3;
        let is_due = gains && (ends_at < expires_at || mandate.is_some_and(is_late));
        let has_new_origin = above
            .last()
            .is_some_and(|parent| parent.grantor() != grant.grantor());
        let must_move = role == Role::Heir
            || has_new_origin
            || (role == Role::Issuer && mandate.is_some() && grant.kid() != kid);
        let renewal = Renewal::new().expiring_at(wanted).under(above);
        (now < wanted && (is_due || must_move)).then(|| (basis.clone(), renewal))
    }

    /// The chain of `kept` that this node may renew without being asked. Nothing that was revoked comes
    /// back that way, whether by its name or with its key.
    fn unasked_basis<'a>(&self, kept: &'a Kept) -> Option<(&'a Chain, Role)> {
        let basis = kept.issued_here.as_ref().unwrap_or(&kept.newest);
        let (grant, role) = (basis.last()?, self.role_in(basis)?);
        let issuer = basis.principals().into_iter().nth_back(1)?;
        let principal = self.directory().principal(&issuer)?;
        let key = principal
            .keys()
            .iter()
            .rfind(|key| key.kid() == grant.kid())?;
        let may = match role {
            Role::Issuer => {
                kept.issued_here.is_some()
                    && (grant.parent().is_some() || principal.handover().is_none())
            }
            Role::Heir | Role::Renewer => true,
        };
        let is_unrevoked = !self.directory().is_discredited(&key.reference(&issuer))
            && self
                .revocations
                .check_names(basis, self.directory())
                .is_ok();
        (may && is_unrevoked).then_some((basis, role))
    }

    /// When the key behind the mandate of the root `grant` ends, if it has not.
    fn mandate_ends(&self, grant: &Grant, now: Timestamp) -> Option<Timestamp> {
        let keys = self.directory().principal(grant.grantor())?.keys();
        let key = keys.iter().rfind(|key| key.kid() == grant.kid())?;
        Some(key.ends_at()).filter(|end| now < *end)
    }
}
