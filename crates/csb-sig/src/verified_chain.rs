use csb_envelope::{Code, Did, McpCall, Quoted, Refusal, Timestamp};

use crate::chain::check_length;
use crate::claims::check_unexpired;
use crate::grant::broken;
use crate::rules::Allowance;
use crate::{Authorized, Chain, Directory, Link, Revocation, Revocations, VerifiedInvocation};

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
            link.check_follows(links.last().map(Link::grant))?;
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
        if let Some(call) = invocation.claims().call() {
            McpCall::check_scope(call.scope(), invocation.claims().scopes().as_slice())?;
        }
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
            Some(last) if claims.delegation_id() != Some(last.grant().id()) => {
                return Err(broken(format!(
                    "the invocation's `delegation_id` is not that of the last grant, {}",
                    Quoted::new(last.grant().id())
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
            None => directory.check_in_office(sender, Timestamp::MAX)?,
            Some(_) => {}
        }
        let ends_at = Link::standing(&self.links, directory, revocations, now)?;
        self.chain.check_reach(claims.scopes(), claims.level())?;

        let grantor = self.links.first().map_or(sender, Link::issuer);
        invocation
            .key()
            .check_caps(grantor, (claims.scopes(), claims.level()), directory)?;
        let allowance = self
            .chain
            .allow(claims.instruction(), invocation.executor())?;
        claims.check_call_under(&allowance)?;
        let authorized = Authorized {
            principals: std::iter::once(grantor)
                .chain(self.links.iter().map(|link| link.grant().holder()))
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
