use csb_envelope::json::{self, Members, Object};
use csb_envelope::{Code, Did, Refusal, Timestamp};

use crate::claims::{self, Dated};
use crate::{Directory, Identity, KeyRef, Token};

/// A signed statement of one kind, such as a ballot, whose signature and date have been checked.
///
/// Statements are JWTs with `iss`, `iat` and their own `csb_use`.
#[derive(Clone, Debug)]
pub struct Statement<'a> {
    members: Members<'a>,
    key: KeyRef,
    issued_at: Timestamp,
}

impl<'a> Statement<'a> {
    /// Signs `claims` as a statement of `kind`.
    ///
    /// `iat` keeps its milliseconds, so that of two statements in one second the later one wins.
    pub fn sign<'n>(
        identity: &Identity,
        kind: &str,
        claims: impl IntoIterator<Item = (&'n str, json::Value)>,
        now: Timestamp,
    ) -> Result<Token, Refusal> {
        let iat = match now.as_millis() % 1000 {
            0 => now.as_secs().into(),
            _ => (now.as_millis() as f64 / 1000.0).into(),
        };
        let own = [
            ("csb_use", kind.into()),
            ("iss", identity.did().as_str().into()),
            ("iat", iat),
        ];
        let claims: Object = claims
            .into_iter()
            .chain(own)
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| (name.into(), value))
            .collect();
        Token::sign(identity, claims)
    }

    /// Checks that `token` is of `kind`, is signed by a live key, and is not dated ahead.
    pub fn verify(
        token: &'a Token,
        kind: &str,
        directory: &Directory,
        now: Timestamp,
    ) -> Result<Self, Refusal> {
        let members = token.members(Some(kind))?;
        let dated = Dated::read(members)?;
        let key = directory.authenticate(members.required("iss", json::name)?, &token.jws, now)?;
        dated.check_begun(now, directory.policy().clock_tolerance)?;
        Ok(Self {
            members,
            key,
            issued_at: dated.issued_at,
        })
    }

    /// Requires that `aud` names `receiver`.
    pub fn addressed_to(self, receiver: &Did) -> Result<Self, Refusal> {
        let audience = self.members.required("aud", claims::audience)?;
        if audience
            .iter()
            .any(|name| name.parse::<Did>().as_ref() == Ok(receiver))
        {
            return Ok(self);
        }
        Err(Refusal::new(
            Code::WrongAudience,
            format!("the statement is not addressed to {receiver}"),
            "Give it to the node that its `aud` names.",
        ))
    }

    /// Who signed it.
    pub fn issuer(&self) -> &Did {
        self.key.owner()
    }

    /// The key that signed it.
    pub fn key(&self) -> &KeyRef {
        &self.key
    }

    /// When it was signed.
    pub fn issued_at(&self) -> Timestamp {
        self.issued_at
    }

    /// Its claims.
    #[doc(hidden)]
    pub fn members(&self) -> Members<'a> {
        self.members
    }
}
