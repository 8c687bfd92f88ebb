use csb_envelope::{Code, Did, Level, Quoted, Refusal, Scopes, Timestamp};

use crate::claims::check_unexpired;
use crate::{Directory, KeyRef, Link, Revocations, VerifiedInvocation};

/// Proof that an invocation lies within its chain, in the terms of the Origin's own domain.
#[derive(Clone, Debug)]
pub struct Authorized {
    pub(crate) invocation: VerifiedInvocation,
    pub(crate) links: Vec<Link>,
    pub(crate) grantor: Did,
    pub(crate) principals: Vec<Did>,
    pub(crate) expires_at: Timestamp,
}

impl Authorized {
    /// The invocation, with the content that it signs.
    pub fn invocation(&self) -> &VerifiedInvocation {
        &self.invocation
    }

    /// The grants, root first.
    pub fn links(&self) -> &[Link] {
        &self.links
    }

    /// The Origin behind the instruction.
    pub fn grantor(&self) -> &Did {
        &self.grantor
    }

    /// Every principal, Origin first and sender last.
    pub fn principals(&self) -> &[Did] {
        &self.principals
    }

    /// When the instruction stops being live: its own `exp`, cut to its chain's end.
    pub fn expires_at(&self) -> Timestamp {
        self.expires_at
    }

    /// Checks that the invocation can mean only its own chain. `issuers` are those that the
    /// executor knows to have given the sender a grant with the id of the last one.
    pub fn check_unambiguous(&self, issuers: impl IntoIterator<Item = Did>) -> Result<(), Refusal> {
        let is_named = self.invocation.claims().delegation_issuer().is_some();
        match self.links.last().filter(|_| !is_named) {
            Some(last) if issuers.into_iter().any(|did| did != *last.issuer()) => {
                Err(Refusal::new(
                    Code::BrokenChain,
                    format!(
                        "two issuers have given the sender a grant {}, and the invocation does not say which it means",
                        Quoted::new(last.grant().id())
                    ),
                    "Sign the last grant's `iss` as `delegation_iss`.",
                ))
            }
            _ => Ok(()),
        }
    }

    /// Checks that the instruction is still live and still has its authority, and says until when.
    pub fn recheck(
        &self,
        directory: &Directory,
        revocations: &Revocations,
        now: Timestamp,
    ) -> Result<Timestamp, Refusal> {
        let (key, claims) = (self.invocation.key(), self.invocation.claims());
        let reach = (claims.scopes(), claims.level());
        let ends_at = Self::standing(key, &self.links, reach, directory, revocations, now)?;
        check_unexpired(self.expires_at, now).map_err(|it| it.within("the instruction"))?;
        Ok(ends_at.min(self.expires_at))
    }

    /// Like [`recheck`](Self::recheck), for a host that has stored only an instruction's parts: the
    /// sender's `key`, the `links`, and the scopes and level asked for. Returns when the first of
    /// those keys and grants ends. The host checks the instruction's own expiry.
    pub fn standing(
        key: &KeyRef,
        links: &[Link],
        (scopes, level): (&Scopes, Level),
        directory: &Directory,
        revocations: &Revocations,
        now: Timestamp,
    ) -> Result<Timestamp, Refusal> {
        let key_ends = directory.standing(key, now)?;
        let chain_ends = Link::standing(links, directory, revocations, now)?;
        let sender = key.owner();
        let grantor = links.first().map_or(sender, Link::issuer);
        key.check_caps(grantor, (scopes, level), directory)?;
        Ok(key_ends.min(chain_ends))
    }
}
