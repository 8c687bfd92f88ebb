use csb_envelope::{Code, DelegationRef, Did, Quoted, Refusal, Timestamp};
use serde::{Deserialize, Serialize};

use crate::chain::check_length;
use crate::claims::check_unexpired;
use crate::grant::broken;
use crate::rules::Allowance;
use crate::{
    Authorized, Chain, Directory, Grant, KeyRef, Revocation, Revocations, VerifiedInvocation,
};

/// A chain whose signatures, dates, audiences and narrowing have all been checked.
///
/// It comes only from [`verify`](Self::verify), and only it can [`authorize`](Self::authorize).
#[derive(Clone, Debug)]
pub struct VerifiedChain {
    chain: Chain,
    links: Vec<Link>,
    revocations: Vec<Revocation>,
}

impl VerifiedChain {
    /// Checks `chain` for use at `executor`.
    pub fn verify(
        chain: &Chain,
        directory: &Directory,
        executor: &Did,
        now: Timestamp,
    ) -> Result<Self, Refusal> {
        check_length(chain.grants().len(), directory.policy().max_grants)?;
        let mut links: Vec<Link> = Vec::with_capacity(chain.grants().len());
        let mut revocations = Vec::new();
        chain.each(|grant| {
            let link = Link::verify(grant, directory, now)?;
            grant.check_audience(executor)?;
            grant
                .0
                .claims
                .dated
                .check_begun(now, directory.policy().clock_tolerance)?;
            check_unexpired(grant.expires_at(), now)?;
            match links.last() {
                Some(parent) => grant.check_child(link.issuer(), &parent.grant)?,
                None => grant.check_root(link.issuer())?,
            }
            revocations.extend(link.supersedes(directory, now)?);
            links.push(link);
            Ok(())
        })?;
        Ok(Self {
            chain: chain.clone(),
            links,
            revocations,
        })
    }

    /// The grants, root first, each with the key that signed it.
    pub fn links(&self) -> &[Link] {
        &self.links
    }

    /// What its grants carry to end those that they [supersede](crate::Terms::superseding). Add
    /// each to the executor's [`Revocations`].
    pub fn revocations(&self) -> &[Revocation] {
        &self.revocations
    }

    /// Checks that this chain covers `invocation`: its holder, revocations, scope, level and
    /// constraints, and the caps in each principal's document.
    ///
    /// It keeps no state, so it refuses an instruction whose deciding rule has `spend` or `approval`.
    pub fn authorize(
        &self,
        invocation: &VerifiedInvocation,
        directory: &Directory,
        revocations: &Revocations,
        now: Timestamp,
    ) -> Result<Authorized, Refusal> {
        let (authorized, allowance) =
            self.authorize_on_terms(invocation, directory, revocations, now)?;
        allowance.check_needs_no_state().map(|()| authorized)
    }

    /// Like [`authorize`](Self::authorize), for an executor that will itself make the charges of the
    /// [`Allowance`], and run nothing until its quorums are met.
    pub fn authorize_on_terms(
        &self,
        invocation: &VerifiedInvocation,
        directory: &Directory,
        revocations: &Revocations,
        now: Timestamp,
    ) -> Result<(Authorized, Allowance), Refusal> {
        let (sender, claims) = (invocation.sender(), invocation.claims());
        // The chain may have been verified for another executor than the invocation was.
        self.chain
            .each(|grant| grant.check_audience(invocation.executor()))?;
        if let (None, Some(id)) = (self.chain.last(), &claims.delegation_id) {
            return Err(Refusal::new(
                Code::BrokenChain,
                format!(
                    "the invocation names the grant {}, and no grant came with it",
                    Quoted::new(id)
                ),
                "Send its chain in `grants`. An Origin that needs none leaves out `delegation_id`.",
            ));
        }
        self.chain.check_holder(sender)?;
        if directory.resolve_issuer(&claims.claims.subject).as_ref() != Ok(sender) {
            return Err(Refusal::new(
                Code::WrongHolder,
                format!(
                    "the invocation's `sub` is {}, not its sender",
                    Quoted::new(&claims.claims.subject)
                ),
                "Set both `iss` and `sub` to the holder's DID.",
            ));
        }
        let issuer = (claims.delegation_issuer()).map(|name| directory.resolve_issuer(name));
        match self.links.last() {
            Some(last) if claims.delegation_id() != Some(last.grant.id()) => {
                return Err(broken(format!(
                    "the invocation's `delegation_id` is not that of the last grant, {}",
                    Quoted::new(last.grant.id())
                )));
            }
            Some(last) if issuer.is_some_and(|named| named.as_ref() != Ok(last.issuer())) => {
                return Err(broken(format!(
                    "the invocation's `delegation_iss` is not the issuer of the last grant, {}",
                    last.issuer()
                )));
            }
            None if !sender.is_in(directory.domain()) => {
                return Err(Refusal::new(
                    Code::UntrustedRoot,
                    format!("{sender} is the Origin of another domain, and presents no grant"),
                    "Have it grant authority to an agent, or to itself, and send that grant.",
                ));
            }
            _ => {}
        }
        let ends_at = Link::standing(&self.links, directory, revocations, now)?;
        self.chain.check_reach(claims.scopes(), claims.level())?;

        let grantor = self.links.first().map_or(sender, Link::issuer);
        directory.check_caps(sender, grantor, (claims.scopes(), claims.level()))?;
        let allowance = self
            .chain
            .allow(claims.instruction(), invocation.executor())?;
        let authorized = Authorized {
            principals: std::iter::once(grantor)
                .chain(self.links.iter().map(|link| link.grant.holder()))
                .cloned()
                .collect(),
            grantor: grantor.clone(),
            links: self.links.clone(),
            invocation: invocation.withholding_text(allowance.withholds_text()),
            expires_at: claims
                .expires_at()
                .min(ends_at)
                .min(directory.standing(invocation.key(), now)?),
        };
        Ok((authorized, allowance))
    }
}

/// A grant together with the key that was found to have signed it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    grant: Grant,
    key: KeyRef,
}

impl Link {
    /// Checks one grant's key and signature, and nothing else.
    pub fn verify(grant: &Grant, directory: &Directory, now: Timestamp) -> Result<Self, Refusal> {
        Ok(Self {
            key: directory.authenticate(grant.issuer(), &grant.0.jws, now)?,
            grant: grant.clone(),
        })
    }

    /// Verifies the revocation that the grant carries, if it [supersedes](crate::Terms::superseding) another.
    pub fn supersedes(
        &self,
        directory: &Directory,
        now: Timestamp,
    ) -> Result<Option<Revocation>, Refusal> {
        let verify = |claim: &Result<_, Refusal>| {
            let token = claim.as_ref().map_err(Refusal::clone)?;
            self.grant.check_signed_alike(token)?;
            Revocation::verify(token, directory, now)
        };
        let verified = self.grant.0.supersedes.as_deref().map(verify).transpose();
        verified.map_err(|refusal| refusal.within("`supersedes`"))
    }

    /// Checks what can change after a chain was verified: keys, expiry, revocations and caps.
    ///
    /// Returns when the chain ends, which is when its first grant or signing key does.
    pub fn standing(
        links: &[Self],
        directory: &Directory,
        revocations: &Revocations,
        now: Timestamp,
    ) -> Result<Timestamp, Refusal> {
        let mut ends_at = Timestamp::MAX;
        Self::each(links, |link, _| {
            ends_at = ends_at
                .min(link.grant.expires_at())
                .min(directory.standing(&link.key, now)?);
            check_unexpired(link.grant.expires_at(), now)
        })?;
        Self::each(links, |_, so_far| revocations.check(so_far))?;
        Self::each(links, |link, _| {
            let (grant, issuer) = (&link.grant, link.issuer());
            let caps = directory.caps(issuer)?;
            if caps.can_delegate == Some(false) {
                return Err(broken(format!(
                    "the document of {issuer} does not let it grant"
                )));
            }
            caps.check(issuer, grant.grantor(), grant.scopes(), grant.level())
        })?;
        Ok(ends_at)
    }

    /// Checks each link, given with the chain that ends in it, and names the one at fault.
    pub(crate) fn each(
        links: &[Self],
        mut check: impl FnMut(&Self, &[Self]) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        links.iter().zip(1..).try_for_each(|(link, position)| {
            check(link, links.get(..position).unwrap_or_default()).map_err(|refusal| {
                refusal.within(format_args!(
                    "grant {position} ({})",
                    Quoted::new(link.grant.id())
                ))
            })
        })
    }

    /// The grant.
    pub fn grant(&self) -> &Grant {
        &self.grant
    }

    /// Who signed it.
    pub fn issuer(&self) -> &Did {
        self.key.owner()
    }

    /// The key that signed it.
    pub fn key(&self) -> &KeyRef {
        &self.key
    }

    /// The name by which a revocation refers to it.
    pub fn delegation(&self) -> DelegationRef {
        DelegationRef::new(self.issuer().clone(), self.grant.id())
    }
}
