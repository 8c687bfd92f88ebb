use std::time::Duration;

use csb_envelope::{Audience, Code, Did, Level, Refusal, Scopes, Timestamp};

use crate::claims::Claims;
use crate::token::check_kind;
use crate::{Directory, Identity, ReplayGuard, Token};

/// A verified token of §6.2, for peers that follow the protocol's text literally.
///
/// It binds no message and is not traced to an Origin: it shows only that its issuer made these
/// claims just now. A node treats it as `unsigned`.
#[derive(Clone, Debug)]
pub struct PlainToken {
    issuer: Did,
    claims: Claims,
}

impl PlainToken {
    /// Signs a token that `audience` can accept once, within 5 s.
    pub fn sign(
        issuer: &Identity,
        subject: &Did,
        audience: impl Into<Audience>,
        scopes: &Scopes,
        level: Level,
        lifetime: Duration,
        now: Timestamp,
    ) -> Result<Token, Refusal> {
        let claims = Claims::write(
            (issuer.did(), subject),
            &[audience.into()],
            (scopes, level),
            (now, now + lifetime),
        )?;
        Token::sign(issuer, claims)
    }

    /// Checks `token` by the seven steps of §6.1.3, and that `receiver` is in its audience.
    pub fn verify(
        token: &Token,
        directory: &Directory,
        replay: &mut ReplayGuard,
        receiver: &Did,
        now: Timestamp,
    ) -> Result<Self, Refusal> {
        let claims = token.read_claims(|claims| {
            check_kind(claims, None)?;
            Claims::read(claims)
        })?;
        let issuer = directory
            .authenticate(&claims.issuer, &token.jws, now)?
            .owner()
            .clone();
        let names_receiver = |name: &str| {
            name == receiver.as_str()
                || name
                    .parse::<Audience>()
                    .is_ok_and(|audience| audience.includes(receiver))
        };
        if !claims.audience.iter().any(|name| names_receiver(name)) {
            return Err(Refusal::new(
                Code::WrongAudience,
                format!("the token is not for {receiver}"),
                "Set `aud` to the receiver or its domain.",
            ));
        }
        claims.check_fresh(now, directory.policy().clock_tolerance)?;
        replay.consume(&issuer, &claims.nonce, claims.dated.issued_at, now)?;
        directory.check_caps(&issuer, &issuer, (&claims.scopes, claims.level))?;
        Ok(Self { issuer, claims })
    }

    /// Who signed it.
    pub fn issuer(&self) -> &Did {
        &self.issuer
    }

    /// Its `sub`.
    pub fn subject(&self) -> &str {
        &self.claims.subject
    }

    /// The scopes that it claims.
    pub fn scopes(&self) -> &Scopes {
        &self.claims.scopes
    }

    /// The level that it claims.
    pub fn level(&self) -> Level {
        self.claims.level
    }

    /// When it expires.
    pub fn expires_at(&self) -> Timestamp {
        self.claims.expires_at
    }
}
