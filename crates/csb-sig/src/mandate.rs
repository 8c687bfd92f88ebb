//! An issuer's word on who may extend one grant, and how far.

use std::str::FromStr;
use std::time::Duration;

use csb_envelope::json::{self, Object};
use csb_envelope::{Code, Did, Digest, Refusal, Timestamp};

use crate::claims::{Dated, seconds};
use crate::{EarlyStatements, Grant, Identity, Statement, Token};

/// The claims that differ between the renewals of one grant. All others are its terms.
pub(crate) const PER_RENEWAL: [&str; 6] =
    ["iat", "exp", "nonce", "mandate", "renewed_by", "supersedes"];

/// An issuer's word that one principal may extend one grant, until a date.
///
/// It travels inside that grant, and names the hash of its terms. So its renewer can sign the same
/// terms with new dates, and nothing else.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mandate {
    token: Token,
    issuer: Box<str>,
    renewer: Did,
    issued_at: Timestamp,
    until: Timestamp,
    lifetime: Duration,
    terms: Digest,
}

/// Who is to keep a grant alive, and until when.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Renewing {
    pub(crate) until: Timestamp,
    pub(crate) renewer: Option<Did>,
}

impl Renewing {
    /// The grant's issuer renews it when it is due, and never past `until`.
    pub fn until(until: Timestamp) -> Self {
        Self {
            until,
            renewer: None,
        }
    }

    /// Lets `renewer` do that too, with its own key. Only an Origin's grant can have one.
    #[must_use]
    pub fn by(mut self, renewer: &Did) -> Self {
        self.renewer = Some(renewer.clone());
        self
    }

    /// Adds the mandate to the `claims` of a grant that `issuer` is about to sign.
    pub(crate) fn sign_into(
        &self,
        claims: &mut Object,
        issuer: &Identity,
        lifetime: Duration,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let renewer = self.renewer.as_ref().unwrap_or(issuer.did());
        let may_have_renewer =
            !claims.contains_key("parent") && renewer.is_in(&issuer.did().domain());
        if claims.contains_key("cnf") || (renewer != issuer.did() && !may_have_renewer) {
            return Err(Refusal::malformed(
                "only an Origin's grant can have a renewer, who must be in its domain, and a worker's is not renewed",
                "Let the issuer renew it, with `csb renew --due`. Spawn a new worker.",
            ));
        }
        let own = [
            ("sub", renewer.as_str().into()),
            ("exp", self.until.as_secs().into()),
            ("lifetime", lifetime.as_secs().into()),
            ("terms", terms_of(claims)?.to_string().into()),
        ];
        let mandate = Statement::sign(issuer, Mandate::KIND, own, now)?;
        claims.insert("mandate".into(), mandate.as_str().into());
        Ok(())
    }
}

impl Mandate {
    /// The `csb_use` of its token.
    pub const KIND: &str = "mandate";

    /// Who may renew the grant. It is the issuer itself if nobody else may.
    pub fn renewer(&self) -> &Did {
        &self.renewer
    }

    /// The latest expiry that a renewal may have.
    pub fn until(&self) -> Timestamp {
        self.until
    }

    /// The longest that one renewal may last.
    pub fn lifetime(&self) -> Duration {
        self.lifetime
    }

    /// When the issuer signed it.
    pub fn issued_at(&self) -> Timestamp {
        self.issued_at
    }

    /// The statement, unverified.
    pub fn token(&self) -> &Token {
        &self.token
    }

    /// Checks that it lets `renewer` sign `grant`. It checks no signature.
    pub(crate) fn check_allows(&self, renewer: &Did, grant: &Grant) -> Result<(), Refusal> {
        let lasts = grant.expires_at().since(grant.issued_at());
        let fault = if *self.issuer != *grant.issuer()
            || self.issued_at > grant.issued_at() + EarlyStatements::NEAR
        {
            "its mandate names another issuer, or is dated after it".into()
        } else if !renewer.is_in(&grant.grantor().domain()) {
            format!("its renewer, {renewer}, is in another domain")
        } else if *renewer != self.renewer {
            format!("its mandate is for {}, not for {renewer}", self.renewer)
        } else if grant.expires_at() > self.until {
            format!("its mandate ends at {}", self.until)
        } else if lasts > self.lifetime {
            format!(
                "it lasts {}, and its mandate allows {}",
                seconds(lasts),
                seconds(self.lifetime)
            )
        } else if grant.terms() != Ok(self.terms) {
            "its terms are not those of its mandate".into()
        } else {
            return Ok(());
        };
        Err(Refusal::new(
            Code::BrokenChain,
            fault,
            "A renewer changes only the dates, within its mandate. Have the issuer sign anything else.",
        ))
    }
}

impl FromStr for Mandate {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let token: Token = text.parse()?;
        token.read_claims(|claims| {
            crate::token::check_kind(claims, Some(Self::KIND))?;
            Ok(Self {
                issuer: claims.required("iss", json::Raw::name)?.into(),
                renewer: claims.required("sub", json::Raw::parsed)?,
                issued_at: Dated::read(claims)?.issued_at,
                until: claims.required("exp", json::Raw::seconds)?,
                lifetime: Duration::from_secs(claims.required("lifetime", json::Raw::count)?),
                terms: claims.required("terms", json::Raw::parsed)?,
                token: token.clone(),
            })
        })
    }
}

/// The hash of a grant's `claims`, but for those that a renewal changes.
pub(crate) fn terms_of(claims: &Object) -> Result<Digest, Refusal> {
    let mut terms = claims.clone();
    terms.retain(|name, _| !PER_RENEWAL.contains(&name.as_str()));
    Ok(Digest::of(json::canonical(&terms)?))
}
