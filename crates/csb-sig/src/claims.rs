//! The claims of §6.2, which grants, invocations and plain tokens share.

use std::borrow::Cow;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use csb_envelope::json::{Flat, Object, Raw, Value};
use csb_envelope::{Audience, Code, Did, Level, Refusal, Scopes, Timestamp};

use crate::secret_key::fill_random;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Claims {
    /// A DID, or an alias that only the receiver's directory can resolve.
    pub(crate) issuer: Box<str>,
    pub(crate) subject: Box<str>,
    pub(crate) audience: Vec<Box<str>>,
    pub(crate) dated: Dated,
    pub(crate) expires_at: Timestamp,
    pub(crate) nonce: Box<str>,
    pub(crate) scopes: Scopes,
    pub(crate) level: Level,
}

impl Claims {
    pub(crate) fn read(members: &Flat<'_>) -> Result<Self, Refusal> {
        Ok(Self {
            issuer: members.required("iss", Raw::name)?.into(),
            subject: members.required("sub", Raw::name)?.into(),
            audience: members.required("aud", audience)?,
            dated: Dated::read(members)?,
            expires_at: members.required("exp", Raw::seconds)?,
            nonce: members.required("nonce", nonce)?.into(),
            scopes: members.required("scope", Raw::scopes)?,
            level: members.required("level", Raw::parsed)?,
        })
    }

    /// The claims of a new token, with a fresh nonce. Times are whole seconds, rounded down.
    pub(crate) fn write(
        (issuer, subject): (&Did, &Did),
        audience: &[Audience],
        (scopes, level): (&Scopes, Level),
        (now, expires_at): (Timestamp, Timestamp),
    ) -> Result<Object, Refusal> {
        if expires_at.as_secs() <= now.as_secs() {
            return Err(Refusal::new(
                Code::Expired,
                "the token would be expired when issued",
                "Give it a lifetime of at least one second.",
            ));
        }

        let audience = match audience {
            [only] => only.to_string().into(),
            all => all.iter().map(Audience::to_string).collect(),
        };
        Ok(Object::from_iter([
            ("iss".into(), issuer.as_str().into()),
            ("sub".into(), subject.as_str().into()),
            ("aud".into(), audience),
            ("iat".into(), now.as_secs().into()),
            ("exp".into(), expires_at.as_secs().into()),
            ("nonce".into(), new_nonce()?),
            (
                "scope".into(),
                scopes.iter().map(|scope| scope.as_str()).collect(),
            ),
            ("level".into(), level.as_str().into()),
        ]))
    }

    /// The time checks of a token that is signed for one send (§6.1.3, steps 4 and 5).
    pub(crate) fn check_fresh(&self, now: Timestamp, tolerance: Duration) -> Result<(), Refusal> {
        self.dated.check_begun(now, tolerance)?;
        let age = now.since(self.dated.issued_at);
        if age > tolerance {
            return Err(Refusal::new(
                Code::ClockSkew,
                format!(
                    "it was signed {} ago, and {} is allowed",
                    seconds(age),
                    seconds(tolerance)
                ),
                "Sign it again just before sending, and keep both clocks on NTP.",
            ));
        }
        check_in_seconds(self.expires_at)?;
        check_unexpired(self.expires_at, now)
    }
}

/// When a token starts to count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Dated {
    pub(crate) issued_at: Timestamp,
    not_before: Option<Timestamp>,
}

impl Dated {
    pub(crate) fn read(members: &Flat<'_>) -> Result<Self, Refusal> {
        Ok(Self {
            issued_at: members.required("iat", Raw::seconds)?,
            not_before: members.optional("nbf", Raw::seconds)?,
        })
    }

    pub(crate) fn check_begun(self, now: Timestamp, tolerance: Duration) -> Result<(), Refusal> {
        for (claim, time) in [("iat", Some(self.issued_at)), ("nbf", self.not_before)] {
            let ahead = time.unwrap_or_default().since(now);
            if ahead > tolerance {
                return Err(Refusal::new(
                    Code::ClockSkew,
                    format!(
                        "its `{claim}` is {} ahead, and {} is allowed",
                        seconds(ahead),
                        seconds(tolerance)
                    ),
                    "Keep both clocks on NTP, and write JWT times in seconds.",
                ));
            }
        }
        Ok(())
    }
}

/// Any date since 1978, in milliseconds and read as seconds, lies past the last [`Timestamp`].
pub(crate) fn check_in_seconds(expires_at: Timestamp) -> Result<(), Refusal> {
    if expires_at < Timestamp::MAX {
        return Ok(());
    }
    Err(Refusal::malformed(
        "its `exp` is after the year 9999, so it must count milliseconds",
        "Write `exp` in seconds since 1970, and sign again.",
    ))
}

pub(crate) fn check_unexpired(expires_at: Timestamp, now: Timestamp) -> Result<(), Refusal> {
    if now < expires_at {
        return Ok(());
    }
    Err(Refusal::new(
        Code::Expired,
        format!(
            "it expired {} ago, at {expires_at}",
            seconds(now.since(expires_at))
        ),
        "Ask its issuer for a new one.",
    ))
}

/// `time` as a claim that keeps its milliseconds.
pub(crate) fn exact_seconds(time: Timestamp) -> Value {
    match time.as_millis() % 1000 {
        0 => time.as_secs().into(),
        _ => (time.as_millis() as f64 / 1000.0).into(),
    }
}

pub(crate) fn new_nonce() -> Result<Value, Refusal> {
    let mut nonce = [0; 32];
    fill_random(&mut nonce)?;
    Ok(URL_SAFE_NO_PAD.encode(nonce).into())
}

pub(crate) fn seconds(duration: Duration) -> String {
    format!("{} s", duration.as_millis() as f64 / 1000.0)
}

pub(crate) fn audience(value: Raw<'_>) -> Result<Vec<Box<str>>, Refusal> {
    let read = |name: Raw<'_>| name.name().map(Into::into);
    match value.items().next() {
        Some(_) => value.list(read),
        None => Ok(vec![read(value)?]),
    }
}

fn nonce(value: Raw<'_>) -> Result<Cow<'_, str>, Refusal> {
    let nonce = value.text()?;
    match nonce.chars().count() {
        16..=128 => Ok(nonce),
        length => Err(Refusal::malformed(
            format!("it has {length} characters, where 16 to 128 are allowed"),
            "Use 32 random bytes in base64url.",
        )),
    }
}
