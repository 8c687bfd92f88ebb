//! The claims of a grant that is a worker's, can be renewed, or has passed to an heir.

use csb_envelope::json::{self, Flat, Members, Raw};
use csb_envelope::{DelegationRef, Did, Digest, Refusal, Timestamp};

use super::{Grant, Inner};
use crate::mandate::terms_of;
use crate::{Directory, Mandate, PublicKey};

pub(crate) struct Extensions {
    pub(crate) worker_key: Option<PublicKey>,
    pub(crate) mandate: Option<Mandate>,
    pub(crate) renewed_by: Option<Did>,
    pub(crate) first_issuer: Option<Did>,
}

impl Extensions {
    /// `None` for a grant that has none of these claims, as most do.
    pub(super) fn read(members: &Flat<'_>, is_inherited: bool) -> Option<Result<Self, Refusal>> {
        let has = |claim| members.find(claim).is_some_and(|it| !it.is_null());
        let read = || {
            let first_issuer = is_inherited.then(|| members.required("first_iss", Raw::parsed));
            Ok(Self {
                worker_key: members.optional("cnf", confirmation)?,
                mandate: members.optional("mandate", Raw::parsed)?,
                renewed_by: members.optional("renewed_by", Raw::parsed)?,
                first_issuer: first_issuer.transpose()?,
            })
        };
        (is_inherited || ["cnf", "mandate", "renewed_by"].into_iter().any(has)).then(read)
    }

    /// Checks that they fit the rest of `grant`, which `issuer` gave.
    pub(super) fn check(&self, grant: &Grant, issuer: &Did) -> Result<(), Refusal> {
        if let Some(key) = &self.worker_key {
            let worker = key.worker_in(&issuer.domain())?;
            if *grant.holder() != worker {
                return Err(Refusal::malformed(
                    format!(
                        "its `cnf` binds a key to {}, and that key's worker is {worker}",
                        grant.holder()
                    ),
                    "Set `sub` to the worker's DID. A grant to a known principal has no `cnf`.",
                ));
            }
        }
        if grant.parent().is_some() && (self.renewed_by.is_some() || self.first_issuer.is_some()) {
            return Err(Refusal::malformed(
                "only a root grant can have `renewed_by` or `first_iss`",
                "Have its own issuer renew it.",
            ));
        }
        Ok(())
    }
}

impl Grant {
    /// The name by which it is revoked and counted, if `issuer` gave it. That stays the same through
    /// renewals, and when it passes to an heir.
    pub fn name_under(&self, issuer: &Did) -> DelegationRef {
        DelegationRef::new(self.first_issuer().unwrap_or(issuer).clone(), self.id())
    }

    /// The Origin that first issued it, if it has passed to an heir.
    pub fn first_issuer(&self) -> Option<&Did> {
        self.extensions()?.first_issuer.as_ref()
    }

    /// The key that it binds, if its holder is a [worker](crate::Terms::for_worker).
    pub fn worker_key(&self) -> Option<&PublicKey> {
        self.extensions()?.worker_key.as_ref()
    }

    /// Who may renew it, and until when.
    pub fn mandate(&self) -> Option<&Mandate> {
        self.extensions()?.mandate.as_ref()
    }

    /// The renewer that signed it, if its issuer did not.
    pub fn renewed_by(&self) -> Option<&Did> {
        self.extensions()?.renewed_by.as_ref()
    }

    pub(crate) fn used_mandate(&self) -> Option<&Mandate> {
        self.renewed_by().and(self.mandate())
    }

    /// When its issuer last vouched for it: its own date, or that of its renewer's mandate.
    pub fn vouched_at(&self) -> Timestamp {
        (self.used_mandate()).map_or(self.issued_at(), Mandate::issued_at)
    }

    /// The hash of its terms, which a [`Mandate`] names.
    pub(crate) fn terms(&self) -> Result<Digest, Refusal> {
        self.0
            .terms
            .get_or_init(|| terms_of(&self.claims()?))
            .clone()
    }

    /// Whether it gives the same holder the same authority as `other`, as a renewal does.
    pub fn has_terms_of(&self, other: &Self) -> bool {
        let terms = |it| {
            let it: &Inner = it;
            let reach = (
                &it.claims.scopes,
                it.claims.level,
                &it.audience,
                &it.constraints,
            );
            (
                &it.id,
                &it.holder,
                reach,
                it.can_delegate,
                it.max_uses,
                it.private,
            )
        };
        terms(&self.0) == terms(&other.0)
    }

    /// The Origins beside its `grantor` whose revocations of it count, each up to a date: its first
    /// issuer, and those that [oversee](Directory::overseers) the grantor or once did.
    pub(crate) fn origins_over<'a>(
        &'a self,
        directory: &'a Directory,
    ) -> impl Iterator<Item = (&'a Did, Timestamp)> {
        let first = self
            .first_issuer()
            .filter(|it| !directory.is_above(self.grantor(), it));
        (first.map(|it| (it, Timestamp::MAX)).into_iter())
            .chain(directory.overseers_ever(self.grantor()))
    }

    fn extensions(&self) -> Option<&Extensions> {
        self.0.extensions.as_deref()?.as_ref().ok()
    }

    pub(crate) fn check_extensions_read(&self) -> Result<(), Refusal> {
        match self.0.extensions.as_deref() {
            Some(Err(fault)) => Err(fault.clone()),
            _ => Ok(()),
        }
    }

    pub(crate) fn check_extensions(&self, issuer: &Did) -> Result<(), Refusal> {
        self.extensions()
            .map_or(Ok(()), |it| it.check(self, issuer))
    }
}

/// RFC 7800's `cnf`. Any other way of confirming would be a limit that goes unchecked.
fn confirmation(claim: Raw<'_>) -> Result<PublicKey, Refusal> {
    let claim = claim.object()?.to_object();
    if claim.len() != 1 || claim.values().any(|jwk| jwk.get("d").is_some()) {
        return Err(Refusal::malformed(
            "it must have a public key as `jwk`, and nothing else",
            "Put the worker's public key in `cnf.jwk`.",
        ));
    }
    Members::of(&claim).required("jwk", |jwk| PublicKey::from_jwk(json::object(jwk)?))
}
