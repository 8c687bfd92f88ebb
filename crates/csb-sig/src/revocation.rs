use std::collections::HashMap;

use csb_envelope::json;
use csb_envelope::{Code, DelegationRef, Did, Refusal, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Directory, Identity, Link, Statement, Token};

/// One principal's word that a delegation has ended.
///
/// It counts if that principal issued the grant, holds it, or issued a grant further up the
/// chain. That is decided when a chain is checked, so a revocation may arrive before its grant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revocation {
    delegation: DelegationRef,
    revoker: Did,
    revoked_at: Timestamp,
}

impl Revocation {
    /// The `csb_use` of a revocation.
    pub const KIND: &str = "revocation";

    /// Signs a revocation of `delegation`.
    pub fn sign(
        revoker: &Identity,
        delegation: &DelegationRef,
        now: Timestamp,
    ) -> Result<Token, Refusal> {
        let claims = [
            ("delegation_id", delegation.id().into()),
            ("delegation_iss", delegation.issuer().as_str().into()),
        ];
        Statement::sign(revoker, Self::KIND, claims, now)
    }

    /// Checks a revocation's signature and date.
    pub fn verify(token: &Token, directory: &Directory, now: Timestamp) -> Result<Self, Refusal> {
        let statement = Statement::verify(token, Self::KIND, directory, now)?;
        let members = statement.members();
        let issuer = members.required("delegation_iss", |name| {
            directory.resolve_issuer(json::name(name)?)
        })?;
        Ok(Self {
            delegation: DelegationRef::new(issuer, members.required("delegation_id", json::name)?),
            revoker: statement.issuer().clone(),
            revoked_at: statement.issued_at(),
        })
    }

    /// What it ends.
    pub fn delegation(&self) -> &DelegationRef {
        &self.delegation
    }

    /// Who signed it.
    pub fn revoker(&self) -> &Did {
        &self.revoker
    }

    /// When it was signed.
    pub fn revoked_at(&self) -> Timestamp {
        self.revoked_at
    }

    /// Whether its revoker may end the last of `links`, a chain that is given root first.
    #[doc(hidden)]
    pub fn counts_against(&self, links: &[Link]) -> bool {
        links.last().is_some_and(|last| {
            last.delegation() == self.delegation
                && (*last.grant().holder() == self.revoker
                    || links.iter().any(|link| *link.issuer() == self.revoker))
        })
    }
}

/// Every revocation that an executor has seen. It only grows, so none can undo another.
#[derive(Clone, Debug, Default)]
pub struct Revocations(HashMap<DelegationRef, Vec<Revocation>>);

impl Revocations {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a revocation. Returns false if its revoker had already revoked that delegation.
    pub fn insert(&mut self, revocation: Revocation) -> bool {
        let is_new = !self.contains(&revocation);
        if is_new {
            self.0
                .entry(revocation.delegation.clone())
                .or_default()
                .push(revocation);
        }
        is_new
    }

    /// Whether the same revoker has revoked the same delegation.
    pub fn contains(&self, revocation: &Revocation) -> bool {
        self.0
            .get(&revocation.delegation)
            .is_some_and(|all| all.iter().any(|known| known.revoker == revocation.revoker))
    }

    /// Every revocation, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = &Revocation> {
        self.0.values().flatten()
    }

    /// Checks the last of `links` alone.
    pub(crate) fn check(&self, links: &[Link]) -> Result<(), Refusal> {
        let last = links.last().filter(|_| !self.0.is_empty());
        let candidates = last.and_then(|last| self.0.get(&last.delegation()));
        match candidates
            .into_iter()
            .flatten()
            .find(|revocation| revocation.counts_against(links))
        {
            Some(revocation) => Err(Refusal::new(
                Code::Revoked,
                format!(
                    "{} revoked it at {}",
                    revocation.revoker, revocation.revoked_at
                ),
                "A revocation is never undone. Ask for a new grant.",
            )),
            None => Ok(()),
        }
    }
}
