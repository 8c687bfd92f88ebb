//! Signing a grant again, with the same name and terms.

use std::time::Duration;

use csb_envelope::json::{Object, Value};
use csb_envelope::{Code, Did, Quoted, Refusal, Timestamp};

use crate::claims::{exact_seconds, new_nonce};
use crate::mandate::PER_RENEWAL;
use crate::{Chain, Constraints, Grant, Identity, Mandate, Renewing, Token};

/// How to [renew](Chain::renew) a grant.
///
/// By default the grant lasts as long again, from now, and keeps its [`Mandate`].
#[derive(Clone, Debug, Default)]
pub struct Renewal {
    lifetime: Option<Duration>,
    expires_at: Option<Timestamp>,
    renewing: Option<Option<Renewing>>,
    above: Option<Chain>,
    constraints: Option<Constraints>,
}

impl Renewal {
    /// A renewal with the defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how long this renewal lasts, and each later one.
    #[must_use]
    pub fn with_lifetime(mut self, lifetime: Duration) -> Self {
        self.lifetime = Some(lifetime);
        self
    }

    /// Sets when this renewal expires, as for a grant that only moves to a new key.
    #[must_use]
    pub fn expiring_at(mut self, expires_at: Timestamp) -> Self {
        self.expires_at = Some(expires_at);
        self
    }

    /// Sets who keeps the grant alive from now on. With `None`, nobody does.
    #[must_use]
    pub fn with_renewing(mut self, renewing: Option<Renewing>) -> Self {
        self.renewing = Some(renewing);
        self
    }

    /// Changes the grant's rules and budgets, and keeps what has been spent. Only its issuer can.
    ///
    /// The grant before stays good until it expires, so this takes nothing from a holder who keeps that.
    /// To narrow what another's agent may do, [supersede](crate::Terms::superseding) its grant.
    #[must_use]
    pub fn danger_with_constraints(mut self, constraints: Constraints) -> Self {
        self.constraints = Some(constraints);
        self
    }

    /// Rests the grant on `above`, a renewal of the chain that it was made from.
    #[must_use]
    pub fn under(mut self, above: Chain) -> Self {
        self.above = Some(above);
        self
    }
}

impl Chain {
    /// Signs the last grant again with new dates. It keeps its name, so it shares its counters and
    /// any revocation with the grant before. It never ends sooner than that one, but for its parent.
    ///
    /// `signer` is its issuer or its [renewer](Mandate). Any other Origin signs as the issuer's
    /// [heir](crate::Handover). This checks no signature or revocation.
    pub fn renew(
        &self,
        signer: &Identity,
        renewal: &Renewal,
        now: Timestamp,
    ) -> Result<Self, Refusal> {
        let Some((old, above)) = self.grants().split_last() else {
            return Err(Refusal::malformed(
                "the chain has no grant to renew",
                "Give a grant's whole chain.",
            ));
        };
        let issuer = above.last().map_or(old.grantor(), Grant::holder);
        let above = renewal.above.as_ref().map_or(above, Self::grants);
        let mandate = old.mandate();
        let as_renewer =
            mandate.filter(|it| it.renewer() == signer.did() && signer.did() != issuer);
        check_may_renew((signer.did(), as_renewer.is_some()), issuer, old, renewal)?;

        let mut claims = old.claims()?;
        // Its date tells it from the grant before, even within one second.
        let issued_at = now.max((old.issued_at() + MILLISECOND).min(now + Duration::from_secs(1)));
        let lifetime = (renewal.lifetime.or(mandate.map(Mandate::lifetime)))
            .unwrap_or_else(|| lifetime_of(old, &claims));
        let kept = mandate.map(|it| Renewing {
            until: it.until(),
            renewer: Some(it.renewer().clone()).filter(|renewer| renewer != issuer),
        });
        let renewing = renewal.renewing.clone().unwrap_or(kept);
        let until = renewing.as_ref().map(|it| it.until);
        let until = until.filter(|_| as_renewer.is_some() || renewal.renewing.is_some());
        let wanted =
            (renewal.expires_at.unwrap_or(now + lifetime)).min(until.unwrap_or(Timestamp::MAX));
        // The grant before stays good, so a sooner end would only mislead.
        let expires_at = (wanted.max(old.expires_at()))
            .min(above.last().map_or(Timestamp::MAX, Grant::expires_at));
        if expires_at.as_secs() <= issued_at.as_secs() {
            return Err(Refusal::new(
                Code::Expired,
                format!(
                    "a renewal of {} would end at {expires_at}",
                    Quoted::new(old.id())
                ),
                "Have the grant above it renewed first, or have its issuer set a later date.",
            ));
        }

        claims.retain(|name, _| !PER_RENEWAL.contains(&name.as_str()));
        claims.insert("iat".into(), exact_seconds(issued_at));
        claims.insert("exp".into(), expires_at.as_secs().into());
        claims.insert("nonce".into(), new_nonce()?);
        if let Some(mandate) = as_renewer {
            claims.insert("mandate".into(), mandate.token().as_str().into());
            claims.insert("renewed_by".into(), signer.did().as_str().into());
        } else {
            reissue(&mut claims, signer.did(), (old, issuer), above.last());
            // It must be signed with the grant's own key.
            if let Some(revocation) = old.supersedes().filter(|it| it.kid() == signer.kid()) {
                claims.insert("supersedes".into(), revocation.as_str().into());
            }
            if let Some(constraints) = &renewal.constraints {
                constraints.validate()?;
                claims.insert("constraints".into(), constraints.to_claim(None)?.into());
            }
            claims.remove(LIFETIME);
            match renewing {
                Some(renewing) => renewing.sign_into(&mut claims, signer, lifetime, issued_at)?,
                None if expires_at.as_secs() != (now + lifetime).as_secs() => {
                    _ = claims.insert(LIFETIME.into(), lifetime.as_secs().into())
                }
                None => {}
            }
        }
        let renewed: Grant = Token::sign(signer, claims)?.as_str().parse()?;
        if let Some(parent) = above.last() {
            renewed.check_child(signer.did(), parent)?;
        }
        Ok(above.iter().cloned().chain([renewed]).collect())
    }
}

const MILLISECOND: Duration = Duration::from_millis(1);

/// The claim by which a grant that was signed again, or cut short, says how long its next renewal should last.
const LIFETIME: &str = "lifetime";

/// How long the grant with these `claims` was made to last. Its `exp` is rounded down to a second, and its `iat` may not be.
fn lifetime_of(grant: &Grant, claims: &Object) -> Duration {
    let lasts = (grant.expires_at().as_secs()).saturating_sub(grant.issued_at().as_secs());
    Duration::from_secs(
        claims
            .get(LIFETIME)
            .and_then(Value::as_u64)
            .unwrap_or(lasts),
    )
}

fn check_may_renew(
    (signer, is_renewer): (&Did, bool),
    issuer: &Did,
    grant: &Grant,
    renewal: &Renewal,
) -> Result<(), Refusal> {
    let id = Quoted::new(grant.id());
    let is_longer = renewal.lifetime > grant.mandate().map(Mandate::lifetime);
    let may_be_heir =
        signer.is_origin() && grant.parent().is_none() && signer.is_in(&issuer.domain());
    let (reason, next_step) = if grant.worker_key().is_some() {
        (
            format!("{id} is a worker's grant, which is not renewed"),
            "Spawn a new worker.",
        )
    } else if is_renewer
        && (is_longer || renewal.renewing.is_some() || renewal.constraints.is_some())
    {
        (
            format!("{signer} may only extend {id}, as its mandate says"),
            "Have its issuer make that change.",
        )
    } else if is_renewer || signer == issuer || may_be_heir {
        return Ok(());
    } else {
        (
            format!("{signer} is neither the issuer of {id} nor its renewer"),
            "Ask its issuer to renew it.",
        )
    };
    Err(Refusal::new(Code::WrongHolder, reason, next_step))
}

/// Makes `claims`, which are those of `old` by `issuer`, the claims of `signer` below `parent`.
fn reissue(
    claims: &mut Object,
    signer: &Did,
    (old, issuer): (&Grant, &Did),
    parent: Option<&Grant>,
) {
    let mut set = |name: &str, value: &str| claims.insert(name.into(), Value::from(value));
    set("iss", signer.as_str());
    set("grantor", parent.map_or(signer, Grant::grantor).as_str());
    if let Some(parent) = parent {
        set("parent", &parent.digest().to_string());
    } else if signer != issuer {
        set("csb_use", Grant::INHERITED);
        set("first_iss", old.name_under(issuer).issuer().as_str());
    }
}
