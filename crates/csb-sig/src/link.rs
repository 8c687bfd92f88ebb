use csb_envelope::{DelegationRef, Did, Quoted, Refusal, Timestamp};
use serde::{Deserialize, Serialize};

use crate::claims::check_unexpired;
use crate::grant::broken;
use crate::{Directory, Grant, KeyRef, Revocation, Revocations};

/// A grant together with the key that was found to have signed it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    grant: Grant,
    key: KeyRef,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    renewer: Option<KeyRef>,
}

impl Link {
    /// Checks one grant's key and signature, or its renewer's and the mandate of that, and nothing else.
    pub fn verify(grant: &Grant, directory: &Directory, now: Timestamp) -> Result<Self, Refusal> {
        grant.check_extensions_read()?;
        let (key, renewer) = match grant.renewed_by() {
            None => (
                directory.authenticate(grant.issuer(), &grant.0.jws, now)?,
                None,
            ),
            Some(renewer) => {
                let mandate = grant
                    .mandate()
                    .ok_or_else(|| broken("it has a renewer, and no mandate".into()))?;
                let key = directory.authenticate(grant.issuer(), &mandate.token().jws, now);
                let key = key.map_err(|refusal| refusal.within("`mandate`"))?;
                let signer = directory.authenticate(renewer.as_str(), &grant.0.jws, now)?;
                mandate.check_allows(renewer, grant)?;
                (key, Some(signer))
            }
        };
        grant.check_extensions(key.owner())?;
        // Until this holds, the name that it claims is another Origin's.
        if let Some(first) = grant.first_issuer() {
            directory.check_inherits(key.owner(), first, now)?;
        }
        Ok(Self {
            grant: grant.clone(),
            key,
            renewer,
        })
    }

    /// Checks that the grant follows from `parent`, or with `None` that it starts a chain.
    pub fn check_follows(&self, parent: Option<&Grant>) -> Result<(), Refusal> {
        match parent {
            Some(parent) => self.grant.check_child(self.issuer(), parent),
            None => self.grant.check_root(self.issuer()),
        }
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
                .min(link.keys_end(directory, now)?)
                .min(link.grant.expires_at());
            check_unexpired(link.grant.expires_at(), now)
        })?;
        Self::each(links, |_, so_far| revocations.check(so_far, directory))?;
        Self::each(links, |link, _| {
            let (grant, issuer) = (&link.grant, link.issuer());
            if let Some(first) = grant.first_issuer() {
                directory.check_inherits(issuer, first, now)?;
            }
            directory.check_may_grant(issuer)?;
            directory.check_caps(issuer, grant.grantor(), (grant.scopes(), grant.level()))
        })?;
        Ok(ends_at)
    }

    /// Checks that the keys behind the grant still count, and says when the first of them ends.
    pub fn keys_end(&self, directory: &Directory, now: Timestamp) -> Result<Timestamp, Refusal> {
        if self.grant.parent().is_none() {
            directory.check_in_office(self.issuer(), self.grant.vouched_at())?;
        }
        self.keys().try_fold(Timestamp::MAX, |end, key| {
            Ok(end.min(directory.standing(key, now)?))
        })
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

    /// Who gave it.
    pub fn issuer(&self) -> &Did {
        self.key.owner()
    }

    /// The issuer's key that signed it, or its renewer's mandate.
    pub fn key(&self) -> &KeyRef {
        &self.key
    }

    /// That key, and then the renewer's if one signed it.
    pub fn keys(&self) -> impl Iterator<Item = &KeyRef> {
        [&self.key].into_iter().chain(&self.renewer)
    }

    /// The name by which a revocation refers to it.
    pub fn delegation(&self) -> DelegationRef {
        self.grant.name_under(self.issuer())
    }
}
