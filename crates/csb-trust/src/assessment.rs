use std::fmt;
use std::time::Duration;

use csb_envelope::{
    Code, CrossDomain, Did, Digest, Domain, Envelope, Level, Refusal, SandboxLevel, Scope, Scopes,
    Timestamp,
};
use csb_sig::{Authorized, Link};
use serde::{Deserialize, Serialize};

/// What a chain gets in the executor's domain, from [`Trust::assess`](crate::Trust::assess).
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Assessment {
    pub(crate) cross_domain: bool,
    pub(crate) hops: u8,
    pub(crate) level: Level,
    #[serde(rename = "scope")]
    pub(crate) scopes: Option<Scopes>,
    pub(crate) sandbox: Option<SandboxLevel>,
    pub(crate) unconfirmed: Vec<Unconfirmed>,
    pub(crate) auto_approved: bool,
    pub(crate) trusted_until: Option<Timestamp>,
    pub(crate) steps: Vec<String>,
    #[serde(skip)]
    pub(crate) domains: Vec<Domain>,
}

impl Assessment {
    /// Whether any principal of the chain is foreign.
    pub fn is_cross_domain(&self) -> bool {
        self.cross_domain
    }

    /// How far away the farthest principal is.
    pub fn hops(&self) -> u8 {
        self.hops
    }

    /// The other domains that the chain has a principal of, or is trusted through.
    pub fn domains(&self) -> &[Domain] {
        &self.domains
    }

    /// The level here. It is `inform` whenever there are no [`scopes`](Self::scopes).
    pub fn level(&self) -> Level {
        self.level
    }

    /// The scopes, by their local names. There are none if one of them has no local name, or
    /// while one is [`unconfirmed`](Self::unconfirmed).
    pub fn scopes(&self) -> Option<&Scopes> {
        self.scopes.as_ref()
    }

    /// The sandbox to run it in. Only a local chain has none.
    pub fn sandbox(&self) -> Option<SandboxLevel> {
        self.sandbox
    }

    /// The level, scopes and sandbox together, to compare with those of a later assessment.
    pub fn terms(&self) -> LocalTerms<'_> {
        LocalTerms::new(self.level, self.scopes(), self.sandbox)
    }

    /// The mappings that await the Origin. While there are any, the verdict is `pending`.
    pub fn unconfirmed(&self) -> &[Unconfirmed] {
        &self.unconfirmed
    }

    /// Whether it needs no notice to the operator (§8.2.3): the chain is local, or is directly
    /// trusted and has every scope mapped by a rule with `allow` and `auto_map: true`.
    pub fn is_auto_approved(&self) -> bool {
        self.auto_approved
    }

    /// When a declaration that a foreign chain relies on expires. Assess it again by then.
    pub fn trusted_until(&self) -> Option<Timestamp> {
        self.trusted_until
    }

    /// How the outcome came about, as sentences that are safe to print. The wording may change.
    pub fn steps(&self) -> &[String] {
        &self.steps
    }
}

/// What an instruction has in the executor's domain: its level, local scopes and sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocalTerms<'a> {
    level: Level,
    scopes: Option<&'a Scopes>,
    sandbox: Option<SandboxLevel>,
}

impl<'a> LocalTerms<'a> {
    /// Terms from a host's own storage. [`Assessment::terms`] gives those of an assessment.
    pub fn new(level: Level, scopes: Option<&'a Scopes>, sandbox: Option<SandboxLevel>) -> Self {
        Self {
            level,
            scopes,
            sandbox,
        }
    }

    /// Refuses with `trust_insufficient` if the `current` terms give less than these.
    ///
    /// The host acts on the terms that an instruction was admitted with. So a running instruction
    /// keeps all of them or stops, and never gains from a later assessment.
    pub fn check_kept_by(self, current: LocalTerms<'_>) -> Result<(), Refusal> {
        let keeps_scopes = self.scopes.is_none_or(|had| {
            (current.scopes).is_some_and(|has| has.first_uncovered(had).is_none())
        });
        if keeps_scopes && current.level >= self.level && current.sandbox >= self.sandbox {
            return Ok(());
        }
        Err(Refusal::new(
            Code::TrustInsufficient,
            "the executor now gives this domain less than the instruction was admitted with",
            "Send it again, to be judged on the new terms.",
        ))
    }
}

/// A mapping that does not count until the Origin [confirms](crate::MappingDecision::confirm) it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unconfirmed {
    pub(crate) source_domain: Domain,
    pub(crate) scope: Scope,
    pub(crate) targets: Vec<Scope>,
    pub(crate) table: Digest,
}

impl Unconfirmed {
    /// The foreign domain.
    pub fn source_domain(&self) -> &Domain {
        &self.source_domain
    }

    /// The foreign name.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// The local names to choose from: one, or several where rules tie and disagree.
    pub fn targets(&self) -> &[Scope] {
        &self.targets
    }

    /// The [digest](csb_envelope::MappingTable::digest) of the table that the question is about.
    pub fn table(&self) -> Digest {
        self.table
    }
}

/// What [`Trust::assess`](crate::Trust::assess) needs to know about a chain that has been verified.
#[derive(Clone, Copy)]
pub struct ChainFacts<'a> {
    pub(crate) principals: &'a [Did],
    pub(crate) level: Level,
    pub(crate) scopes: &'a Scopes,
    pub(crate) lifetime: Duration,
    pub(crate) longest_grant: Option<Duration>,
    pub(crate) sandbox_hint: Option<SandboxLevel>,
    pub(crate) blocked: Option<&'a dyn Fn(&Domain) -> bool>,
    pub(crate) supposed: Option<(&'a Scope, &'a Scope)>,
}

impl<'a> ChainFacts<'a> {
    /// The facts of an instruction that csb-sig has `authorized`, and that came in `envelope`.
    pub fn of(authorized: &'a Authorized, envelope: &Envelope) -> Self {
        let claims = authorized.invocation().claims();
        let lifetime = claims.expires_at().since(claims.issued_at());
        let principals = authorized.principals();
        Self::new(principals, claims.level(), claims.scopes(), lifetime)
            .with_grants(authorized.links())
            .with_sandbox_hint(envelope.cross_domain().and_then(CrossDomain::sandbox_level))
    }

    /// A chain of `principals`, Origin first, whose invocation asks for `level` and `scopes` and
    /// lasts `lifetime`, from its `iat` to its `exp`.
    pub fn new(
        principals: &'a [Did],
        level: Level,
        scopes: &'a Scopes,
        lifetime: Duration,
    ) -> Self {
        Self {
            principals,
            level,
            scopes,
            lifetime,
            longest_grant: None,
            sandbox_hint: None,
            blocked: None,
            supposed: None,
        }
    }

    /// Gives the longest lifetime among the grants. Where the operator caps grants, a chain of
    /// several principals is refused without it.
    #[must_use]
    pub fn with_longest_grant(mut self, lifetime: Duration) -> Self {
        self.longest_grant = Some(lifetime);
        self
    }

    /// Gives the grants, for the [longest](Self::with_longest_grant) of their lifetimes.
    #[must_use]
    pub fn with_grants(self, links: &[Link]) -> Self {
        let grants = links.iter().map(Link::grant);
        let lifetimes = grants.map(|grant| grant.expires_at().since(grant.issued_at()));
        self.with_longest_grant(lifetimes.max().unwrap_or_default())
    }

    /// Gives the message's `sandbox_level`, which can only tighten a foreign chain's sandbox.
    #[must_use]
    pub fn with_sandbox_hint(mut self, hint: Option<SandboxLevel>) -> Self {
        self.sandbox_hint = hint;
        self
    }

    /// Says which domains the executor has blocked (§5.5.3). No path ends at one or passes
    /// through one, so blocking a domain also cuts off those trusted only on its word.
    #[must_use]
    pub fn with_blocked(mut self, blocked: &'a dyn Fn(&Domain) -> bool) -> Self {
        self.blocked = Some(blocked);
        self
    }

    /// Has the chain assessed as if the Origin had confirmed `scope` as `target`, to show it what that
    /// would give. Admit nothing by such an assessment.
    #[must_use]
    pub fn danger_supposing(mut self, scope: &'a Scope, target: &'a Scope) -> Self {
        self.supposed = Some((scope, target));
        self
    }
}

impl fmt::Debug for ChainFacts<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChainFacts")
            .field("principals", &self.principals)
            .field("level", &self.level)
            .field("scopes", &self.scopes)
            .field("lifetime", &self.lifetime)
            .field("longest_grant", &self.longest_grant)
            .field("sandbox_hint", &self.sandbox_hint)
            .finish_non_exhaustive()
    }
}
