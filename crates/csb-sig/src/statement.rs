use csb_envelope::json::{self, Members, Object};
use csb_envelope::{Code, Did, Refusal, Timestamp};

use crate::claims::{self, Dated};
use crate::{Directory, Identity, KeyRef, Token};

/// A signed statement of one kind, such as a ballot, whose signature has been checked.
///
/// Statements are JWTs with `iss`, `iat` and their own `csb_use`.
#[derive(Clone, Debug)]
pub struct Statement<'a> {
    token: &'a Token,
    key: KeyRef,
    dated: Dated,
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
        let own = [
            ("csb_use", kind.into()),
            ("iss", identity.did().as_str().into()),
            ("iat", claims::exact_seconds(now)),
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
        let statement = Self::verify_any_date(token, kind, directory, now)?;
        statement.check_begun(directory, now)?;
        Ok(statement)
    }

    /// Like [`verify`](Self::verify), for a statement that takes authority away, which a fast
    /// clock must not keep out.
    pub fn verify_any_date(
        token: &'a Token,
        kind: &str,
        directory: &Directory,
        now: Timestamp,
    ) -> Result<Self, Refusal> {
        Self::read(token, kind, |issuer| {
            directory.authenticate(issuer, &token.jws, now)
        })
    }

    /// Checks the signature alone, by a known key in any state.
    pub(crate) fn identify(
        token: &'a Token,
        kind: &str,
        directory: &Directory,
    ) -> Result<Self, Refusal> {
        Self::read(token, kind, |issuer| directory.identify(issuer, &token.jws))
    }

    fn read(
        token: &'a Token,
        kind: &str,
        signer: impl FnOnce(&str) -> Result<KeyRef, Refusal>,
    ) -> Result<Self, Refusal> {
        let members = token.members(Some(kind))?;
        Ok(Self {
            dated: token.read_claims(Dated::read)?,
            key: signer(members.required("iss", json::name)?)?,
            token,
        })
    }

    /// Checks that it is not dated further ahead of `now` than the directory's clock tolerance.
    pub fn check_begun(&self, directory: &Directory, now: Timestamp) -> Result<(), Refusal> {
        self.dated
            .check_begun(now, directory.policy().clock_tolerance)
    }

    /// Requires that `aud` names `receiver`.
    pub fn addressed_to(self, receiver: &Did) -> Result<Self, Refusal> {
        let audience =
            (self.token).read_claims(|members| members.required("aud", claims::audience))?;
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
        self.dated.issued_at
    }

    /// Its claims, to read those that belong to its kind.
    pub fn members(&self) -> Members<'a> {
        Members::of(self.token.claims())
    }
}
