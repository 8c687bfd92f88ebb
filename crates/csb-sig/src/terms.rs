use std::time::Duration;

use csb_envelope::json::Value;
use csb_envelope::{Audience, Code, DelegationRef, Did, Level, Quoted, Refusal, Scopes, Timestamp};
use serde_json::json;

use crate::claims::Claims;
use crate::secret_key::random_id;
use crate::{Constraints, Grant, Identity, PublicKey, Renewing, Revocation, Token};

const RANDOM_ID_PREFIX: &str = "del_";
const MAX_ID_CHARS: usize = 128;

/// What a new grant gives, and to whom.
///
/// By default it lasts 24 hours, counts anywhere in the Origin's domain, and cannot be passed on.
/// A child takes its parent's audience by default, and ends with its parent if that comes sooner.
#[derive(Clone, Debug)]
pub struct Terms {
    holder: Holder,
    scopes: Scopes,
    level: Level,
    lifetime: Option<Duration>,
    audience: Vec<Audience>,
    grantee: Option<String>,
    can_delegate: bool,
    max_uses: Option<u64>,
    private: bool,
    constraints: Constraints,
    id: Option<String>,
    supersedes: Option<DelegationRef>,
    renewing: Option<Renewing>,
}

#[derive(Clone, Debug)]
enum Holder {
    Principal(Did),
    /// Its key may be yet to be made.
    Worker(Option<Box<PublicKey>>),
}

impl Terms {
    const DEFAULT_LIFETIME: Duration = Duration::from_secs(24 * 3600);
    const WORKERS_LIFETIME: Duration = Duration::from_secs(3600);

    /// Lets `holder` instruct within `scopes`, up to `level`.
    pub fn new(holder: &Did, scopes: Scopes, level: Level) -> Self {
        Self {
            holder: Holder::Principal(holder.clone()),
            ..Self::for_worker(scopes, level)
        }
    }

    /// Terms for a **worker**: a key that nobody has pinned or endorsed. The grant binds that key,
    /// and lasts an hour by default. The worker can instruct under it, and do nothing else.
    ///
    /// A node's `spawn` makes the key. Without a node, give it with [`with_worker_key`](Self::with_worker_key).
    pub fn for_worker(scopes: Scopes, level: Level) -> Self {
        Self {
            holder: Holder::Worker(None),
            scopes,
            level,
            lifetime: None,
            audience: Vec::new(),
            grantee: None,
            can_delegate: false,
            max_uses: None,
            private: false,
            constraints: Constraints::new(),
            id: None,
            supersedes: None,
            renewing: None,
        }
    }

    /// Makes the worker that has `key` the holder. It signs as [`Identity::worker`].
    #[must_use]
    pub fn with_worker_key(mut self, key: PublicKey) -> Self {
        self.holder = Holder::Worker(Some(key.into()));
        self
    }

    /// Has the grant renewed whenever that is due, each time for its [lifetime](Self::with_lifetime).
    #[must_use]
    pub fn with_renewing(mut self, renewing: Renewing) -> Self {
        self.renewing = Some(renewing);
        self
    }

    /// Sets how long the grant lasts.
    #[must_use]
    pub fn with_lifetime(mut self, lifetime: Duration) -> Self {
        self.lifetime = Some(lifetime);
        self
    }

    /// Adds an executor or a domain where the grant counts, in place of the default.
    #[must_use]
    pub fn with_audience(mut self, audience: impl Into<Audience>) -> Self {
        self.audience.push(audience.into());
        self
    }

    /// Lets the holder pass on part of the grant.
    #[must_use]
    pub fn can_delegate(mut self) -> Self {
        self.can_delegate = true;
        self
    }

    /// Limits how many instructions the grant admits. It then needs one executor, named by
    /// [`with_audience`](Self::with_audience), and cannot be passed on.
    #[must_use]
    pub fn with_max_uses(mut self, uses: u64) -> Self {
        self.max_uses = Some(uses);
        self
    }

    /// Has nodes seal their memories of the grant, and of its children, as private.
    #[must_use]
    pub fn private(mut self) -> Self {
        self.private = true;
        self
    }

    /// Gives the holder a display name.
    #[must_use]
    pub fn with_grantee(mut self, name: impl Into<String>) -> Self {
        self.grantee = Some(name.into());
        self
    }

    /// Puts [rules](crate::rules) or conditions on every instruction under the grant.
    #[must_use]
    pub fn with_constraints(mut self, constraints: Constraints) -> Self {
        self.constraints = constraints;
        self
    }

    /// Chooses the `delegation_id`, such as `del_billing_2027_001`, in place of a random one.
    ///
    /// An id goes into URLs and shell commands. So it has up to 128 ASCII letters, digits, `_`,
    /// `-` and `.`, and starts with a letter or a digit.
    ///
    /// An issuer must use an id once, since a revocation ends every grant of that issuer and id.
    /// A node refuses a second use. Without one, keep a list of the ids that you have chosen.
    #[must_use]
    pub fn with_id(mut self, id: impl AsRef<str>) -> Self {
        self.id = Some(id.as_ref().trim().into());
        self
    }

    /// Has the grant replace `old` (§7.1.2).
    ///
    /// The grant then carries its issuer's [`Revocation`] of `old`, so `old` ends wherever the new
    /// grant is seen. Like any revocation, that counts only if the issuer issued `old`, holds it,
    /// or issued a grant above it. The new grant inherits nothing from `old`.
    #[must_use]
    pub fn superseding(mut self, old: DelegationRef) -> Self {
        self.supersedes = Some(old);
        self
    }

    /// The id that [`with_id`](Self::with_id) chose.
    pub fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    /// The grant that [`superseding`](Self::superseding) named.
    pub fn supersedes(&self) -> Option<&DelegationRef> {
        self.supersedes.as_ref()
    }

    /// Signs the terms as they stand. The caller checks that they follow from `parent`.
    pub(crate) fn sign(
        &self,
        issuer: &Identity,
        parent: Option<&Grant>,
        now: Timestamp,
    ) -> Result<Grant, Refusal> {
        self.validate()?;
        let grantor = parent.map_or(issuer.did(), Grant::grantor);
        let own_domain = [grantor.domain().into()];
        let audience = match self.audience.as_slice() {
            [] => parent.map_or(own_domain.as_slice(), Grant::audience),
            given => given,
        };
        let (holder, worker_key) = self.holder_under(issuer.did())?;
        let by_default = worker_key.map_or(Self::DEFAULT_LIFETIME, |_| Self::WORKERS_LIFETIME);
        let lifetime = self.lifetime.unwrap_or(by_default);
        // A renewed grant's lifetime is that of each renewal, which its parent may cut.
        let may_cut = self.lifetime.is_none() || self.renewing.is_some();
        let limits = (parent
            .filter(|_| may_cut)
            .map(Grant::expires_at)
            .into_iter())
        .chain(self.renewing.as_ref().map(|it| it.until));
        let expires_at = limits.fold(now + lifetime, Timestamp::min);
        let parties = (issuer.did(), &holder);
        let mut claims = Claims::write(
            parties,
            audience,
            (&self.scopes, self.level),
            (now, expires_at),
        )?;
        let only_executor = match audience {
            [Audience::Principal(executor)] => Some(executor),
            _ => None,
        };
        let constraints = self.constraints.to_claim(only_executor)?;
        self.check_budgets_within(audience)?;
        let id = match &self.id {
            Some(chosen) => chosen.clone(),
            None => format!("{RANDOM_ID_PREFIX}{}", random_id()?),
        };
        if self.supersedes == Some(DelegationRef::new(issuer.did().clone(), &id)) {
            return Err(Refusal::malformed(
                format!("the grant {} would supersede itself", Quoted::new(&id)),
                "Give the new grant an id of its own.",
            ));
        }
        let revocation = (self.supersedes.as_ref())
            .map(|old| Revocation::sign(issuer, old, now))
            .transpose()?;
        let own: [(&str, Option<Value>); 12] = [
            ("cnf", worker_key.map(|key| json!({"jwk": key.to_jwk()}))),
            ("csb_use", Some(Grant::KIND.into())),
            ("delegation_id", Some(id.into())),
            ("supersedes", revocation.map(|token| token.as_str().into())),
            ("grantor", Some(grantor.as_str().into())),
            ("domain", Some(grantor.domain().as_str().into())),
            ("grantee", self.grantee.as_deref().map(Into::into)),
            (
                "parent",
                parent.map(|parent| parent.digest().to_string().into()),
            ),
            ("can_delegate", self.can_delegate.then_some(true.into())),
            ("max_uses", self.max_uses.map(Into::into)),
            (
                "private",
                (self.private || parent.is_some_and(Grant::is_private)).then_some(true.into()),
            ),
            (
                "constraints",
                (!constraints.is_empty()).then(|| constraints.into()),
            ),
        ];
        claims.extend(
            own.into_iter()
                .filter_map(|(name, value)| Some((name.into(), value?))),
        );
        if let Some(renewing) = &self.renewing {
            renewing.sign_into(&mut claims, issuer, lifetime, now)?;
        }
        Token::sign(issuer, claims)?.as_str().parse()
    }

    /// The holder of a grant by `issuer`, with its key if it is a worker.
    fn holder_under(&self, issuer: &Did) -> Result<(Did, Option<&PublicKey>), Refusal> {
        match &self.holder {
            Holder::Principal(did) => Ok((did.clone(), None)),
            Holder::Worker(Some(key)) if !self.can_delegate => {
                Ok((key.worker_in(&issuer.domain())?, Some(key)))
            }
            Holder::Worker(Some(_)) => Err(Refusal::malformed(
                "a worker cannot pass its grant on",
                "Have its parent spawn each worker.",
            )),
            Holder::Worker(None) => Err(Refusal::malformed(
                "the terms are for a worker, and name no key",
                "Give them to `spawn`, or name the key with `Terms::with_worker_key`.",
            )),
        }
    }

    /// Refuses terms that promise what no executor would honour.
    fn validate(&self) -> Result<(), Refusal> {
        if self.level == Level::Override && !self.scopes.is_global() {
            return Err(Refusal::new(
                Code::LevelExceeded,
                "only a global grant can give override",
                "Grant the scope \"*\", or the level execute.",
            ));
        }
        if self.can_delegate && self.max_uses.is_some() {
            return Err(Refusal::malformed(
                "a grant with limited uses cannot be passed on",
                "Leave out one of the two.",
            ));
        }
        self.id.as_deref().map_or(Ok(()), check_id)?;
        Ok(self.constraints.validate()?)
    }

    fn check_budgets_within(&self, audience: &[Audience]) -> Result<(), Refusal> {
        for (name, _, at) in self.constraints.budgets() {
            if let Some(at) = at.filter(|at| !audience.iter().any(|it| it.includes(at))) {
                return Err(Refusal::new(
                    Code::WrongAudience,
                    format!(
                        "the budget {} is counted at {at}, where the grant does not count",
                        Quoted::new(name)
                    ),
                    "Add that executor to the grant's audience, or correct the budget's `at`.",
                ));
            }
        }
        Ok(())
    }
}

fn check_id(id: &str) -> Result<(), Refusal> {
    let is_allowed = |it: &char| it.is_ascii_alphanumeric() || matches!(it, '_' | '-' | '.');
    let is_random = |digits: &str| digits.len() == 32 && hex::decode(digits).is_ok();
    let fault = if let Some(character) = id.chars().find(|it| !is_allowed(it)) {
        format!("has {character:?}")
    } else if !id.starts_with(|first: char| first.is_ascii_alphanumeric()) {
        "does not start with a letter or a digit".into()
    } else if id.len() > MAX_ID_CHARS {
        format!("has {} characters", id.len())
    } else if id == "stats" {
        "is taken by the address /v1/delegation/stats".into()
    } else if id.strip_prefix(RANDOM_ID_PREFIX).is_some_and(is_random) {
        // So a list of the chosen ids is enough to tell whether one has been used.
        "has the form that is kept for random ids".into()
    } else {
        return Ok(());
    };
    Err(Refusal::malformed(
        format!("the `delegation_id` {} {fault}", Quoted::new(id)),
        format!(
            "Choose an id like del_billing_001, of up to {MAX_ID_CHARS} ASCII letters, digits, `_`, `-` and `.`."
        ),
    ))
}
