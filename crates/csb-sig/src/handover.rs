//! An Origin's word that another takes its place.

use csb_envelope::{Code, Did, Refusal, Timestamp, json};
use serde::{Deserialize, Serialize};

use crate::{Directory, Identity, KeyRef, Principal, Statement, Token};

/// An Origin's word that its heir takes its place.
///
/// From then on it gives no new grant or instruction. What it signed before works until its keys
/// end, which leaves the heir time to [renew](crate::Chain::renew) its grants.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handover {
    pub(crate) heir: Did,
    pub(crate) at: Timestamp,
    pub(crate) until: Timestamp,
    pub(crate) by: KeyRef,
    pub(crate) token: String,
}

impl Handover {
    /// The `csb_use` of its token.
    pub const KIND: &str = "handover";

    /// Signs the place of `origin` over to `heir`. Its keys end at `until`, if not before.
    pub fn sign(
        origin: &Identity,
        heir: &Did,
        until: Timestamp,
        now: Timestamp,
    ) -> Result<Token, Refusal> {
        let claims = [
            ("sub", heir.as_str().into()),
            ("exp", until.as_secs().into()),
        ];
        Statement::sign(origin, Self::KIND, claims, now)
    }

    /// Who takes over.
    pub fn heir(&self) -> &Did {
        &self.heir
    }

    /// When it was signed.
    pub fn signed_at(&self) -> Timestamp {
        self.at
    }

    /// The statement.
    pub fn as_str(&self) -> &str {
        &self.token
    }

    /// Its signer as `token` leaves it, or `None` if the token is no news.
    pub(crate) fn evaluate(
        token: &Token,
        directory: &Directory,
        now: Timestamp,
    ) -> Result<Option<Principal>, Refusal> {
        let members = token.members(Some(Self::KIND))?;
        let origin = directory.resolve_issuer(members.required("iss", json::name)?)?;
        let earlier = directory.principal(&origin).and_then(Principal::handover);
        if earlier.is_some_and(|known| known.token == token.as_str()) {
            return Ok(None);
        }
        let statement = Statement::verify(token, Self::KIND, directory, now)?;
        let heir: Did = members.required("sub", json::parsed)?;
        let is_peer =
            || directory.principal(&heir).is_some() && directory.added_by(&heir).is_none();
        let is_eligible = heir.is_origin()
            && directory.governs(&origin, &heir)
            && (is_peer() || directory.added_by(&heir) == Some(&origin))
            && directory
                .principal(&heir)
                .is_some_and(|it| it.handover.is_none());
        if !is_eligible {
            let reason = match earlier {
                Some(earlier) => format!("{origin} has already handed over, to {}", earlier.heir),
                None => format!("{origin} cannot hand over to {heir}"),
            };
            let next_step =
                "An Origin hands over once, to one that it has added or that is pinned beside it.";
            return Err(Refusal::new(Code::UntrustedRoot, reason, next_step));
        }
        let until = members.required("exp", json::seconds)?;
        let mut principal = directory.principal_or_unknown(&origin);
        for key in &mut principal.keys {
            key.retires_at.get_or_insert(until);
        }
        principal.handover = Some(Self {
            heir,
            at: statement.issued_at(),
            until,
            by: statement.key().clone(),
            token: token.to_string(),
        });
        Ok(Some(principal))
    }
}
