//! The Origin's signed word on the mappings that a table does not make by itself (§2.4).

use std::fmt;

use csb_envelope::{Code, Did, Digest, Domain, Quoted, Refusal, Scope, Timestamp, json};
use csb_sig::{Directory, Identity, KeyRef, Statement, Token};
use serde_json::json;

/// An Origin's choice on one foreign scope: to confirm its local name, or to decline it.
///
/// The Origin signs it with [`Trust::sign_decision`](crate::Trust::sign_decision). The executor
/// makes a [`VerifiedDecision`] of the token, and gives that to [`Trust::decide`](crate::Trust::decide).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MappingDecision {
    source: Domain,
    scope: Scope,
    target: Option<Scope>,
    executor: Option<Did>,
}

impl MappingDecision {
    /// The `csb_use` of its token.
    pub const KIND: &'static str = "mapping_decision";

    /// Confirms that `source`'s `scope` means `target` here. The table must give that name.
    pub fn confirm(source: &Domain, scope: &Scope, target: &Scope) -> Self {
        Self {
            target: Some(target.clone()),
            ..Self::decline(source, scope)
        }
    }

    /// Keeps `source`'s `scope` from mapping until the Origin confirms it.
    pub fn decline(source: &Domain, scope: &Scope) -> Self {
        Self {
            source: source.clone(),
            scope: scope.clone(),
            target: None,
            executor: None,
        }
    }

    /// Names the one executor where it counts. With `None`, it counts at any executor of the
    /// Origin's domain that anyone hands it to.
    #[must_use]
    pub fn with_executor(mut self, executor: Option<&Did>) -> Self {
        self.executor = executor.cloned();
        self
    }

    /// The foreign domain.
    pub fn source_domain(&self) -> &Domain {
        &self.source
    }

    /// The foreign name.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// The local name, or `None` if it declines.
    pub fn target(&self) -> Option<&Scope> {
        self.target.as_ref()
    }

    /// `replaces` is the date of a decision ahead of the signer's clock, which this one outranks.
    pub(crate) fn sign(
        &self,
        origin: &Identity,
        issued_at: Timestamp,
        replaces: Option<Timestamp>,
    ) -> Result<Token, Refusal> {
        let executor = self.executor.as_ref().unwrap_or(origin.did());
        check_origin(origin.did(), &executor.domain(), "decide a mapping")?;
        self.check_not_wildcard()?;
        let claims = [
            ("aud", json!(self.executor)),
            ("source_domain", json!(self.source)),
            ("source_scope", json!(self.scope)),
            ("target_scope", json!(self.target)),
            ("replaces", json!(replaces)),
        ];
        Statement::sign(origin, Self::KIND, claims, issued_at)
    }

    /// Refuses a decline that would stop nothing, because its scope is a wildcard or is mistyped.
    pub fn check_spelling(&self) -> Result<(), Refusal> {
        self.check_not_wildcard()?;
        match self.target {
            Some(_) => Ok(()),
            None => self.scope.check_spelling(),
        }
    }

    fn check_not_wildcard(&self) -> Result<(), Refusal> {
        if self.target.is_some() || !self.scope.is_wildcard() {
            return Ok(());
        }
        Err(Refusal::malformed(
            format!(
                "{} is a wildcard, so declining it stops nothing",
                Quoted::new(&self.scope)
            ),
            "Decline each scope by name, or import a table with a `deny` rule for the prefix.",
        ))
    }
}

/// A [`MappingDecision`] that an Origin of the executor's domain has signed. It displays as a clause.
#[derive(Clone, Debug)]
pub struct VerifiedDecision {
    pub(crate) decision: MappingDecision,
    pub(crate) signer: KeyRef,
    pub(crate) digest: Digest,
    pub(crate) issued_at: Timestamp,
    pub(crate) replaces: Option<Timestamp>,
    /// The refusal of a confirmation, if it is dated ahead. A decline counts at any date.
    pub(crate) too_early: Option<Refusal>,
    pub(crate) is_awaited: bool,
}

impl VerifiedDecision {
    /// Checks that an Origin of `executor`'s domain signed `token`, for `executor` or for all.
    pub fn verify(
        token: &Token,
        executor: &Did,
        directory: &Directory,
        now: Timestamp,
    ) -> Result<Self, Refusal> {
        let mut statement =
            Statement::verify_any_date(token, MappingDecision::KIND, directory, now)?;
        let audience = statement.members().optional("aud", Ok)?;
        if audience.is_some() {
            statement = statement.addressed_to(executor)?;
        }
        let act = "decide a mapping here";
        check_origin(statement.issuer(), &executor.domain(), act)?;
        directory.check_owner(statement.issuer())?;
        let members = statement.members();
        Ok(Self {
            decision: MappingDecision {
                source: members.required("source_domain", json::parsed)?,
                scope: members.required("source_scope", json::parsed)?,
                target: members.optional("target_scope", json::parsed)?,
                executor: audience.map(|_| executor.clone()),
            },
            signer: statement.key().clone(),
            digest: Digest::of(token.as_str()),
            issued_at: statement.issued_at(),
            replaces: members.optional("replaces", json::millis)?,
            too_early: statement.check_begun(directory, now).err(),
            is_awaited: false,
        })
    }

    /// Says whether a pending instruction asks for this very scope. A sender may ask for any
    /// scope, so a decline of such a one counts even if it [looks mistyped](MappingDecision::check_spelling).
    #[must_use]
    pub fn with_awaited(mut self, is_awaited: bool) -> Self {
        self.is_awaited = is_awaited;
        self
    }

    /// What was signed.
    pub fn decision(&self) -> &MappingDecision {
        &self.decision
    }

    /// The key that signed it.
    pub fn signer(&self) -> &KeyRef {
        &self.signer
    }
}

impl fmt::Display for VerifiedDecision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (origin, decision) = (self.signer.owner(), &self.decision);
        let scope = Quoted::new(&decision.scope);
        let what = format!("the scope {scope} of {}", decision.source);
        match &decision.target {
            Some(target) => write!(f, "{origin} confirmed {what} as {}", Quoted::new(target)),
            None => write!(f, "{origin} declined {what}"),
        }
    }
}

/// Refuses `who` unless it is an Origin of `domain`, which alone may do `act`.
pub(crate) fn check_origin(who: &Did, domain: &Domain, act: &str) -> Result<(), Refusal> {
    if who.is_origin() && who.is_in(domain) {
        return Ok(());
    }
    Err(Refusal::new(
        Code::UntrustedRoot,
        format!("{who} is not an Origin of {domain}, so it cannot {act}"),
        "Sign it with the Origin's key, in the Origin's own home, and import the result at the executor.",
    ))
}
