//! The claims of a grant that is a worker's, can be renewed, or has passed to an heir.

use csb_envelope::json::{self, Flat, Members, Raw};
use csb_envelope::{Did, Refusal};

use super::Grant;
use crate::{Mandate, PublicKey};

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
