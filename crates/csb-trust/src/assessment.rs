use std::fmt;
use std::time::Duration;

use csb_envelope::{Did, Digest, Domain, Level, SandboxLevel, Scope, Scopes, Timestamp};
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

/// A mapping that does not count until the Origin [confirms](crate::Trust::confirm) it.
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
    pub(crate) declined: Option<&'a Declined<'a>>,
}

type Declined<'a> = dyn Fn(&Domain) -> Vec<Scope> + 'a;

impl<'a> ChainFacts<'a> {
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
            declined: None,
        }
    }

    /// Gives the longest lifetime among the grants. Where the operator caps grants, a chain of
    /// several principals is refused without it.
    #[must_use]
    pub fn with_longest_grant(mut self, lifetime: Duration) -> Self {
        self.longest_grant = Some(lifetime);
        self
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

    /// Says which scopes of a domain the local Origin has declined. The table does not map one by
    /// itself, unless a [confirmation](crate::Trust::confirm) of it is in force.
    #[must_use]
    pub fn with_declined(mut self, declined: &'a dyn Fn(&Domain) -> Vec<Scope>) -> Self {
        self.declined = Some(declined);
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
