//! Which grants an executor knows, and how any chain would stand there.

use std::time::Duration;

use csb_envelope::{Code, DelegationRef, Did, Level, Refusal, Timestamp};
use csb_mem::Reader;
use csb_sig::rules::{Balance, RuleSource};
use csb_sig::{Chain, Directory, Link};
use csb_trust::ChainFacts;
use serde::{Deserialize, Serialize};

use super::chain::{self, SignedChain};
use crate::engine::state::State;
use crate::engine::state::delegation::Delegation;
use crate::engine::state::grants::Includes;

/// The most grants on a page, and the most that are read to fill one.
const PAGE: usize = 25;
const MAX_READ: usize = 1000;

/// Which grants to list, newest first. With no `named`, `below` or `agent`, those that an Origin signed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct GrantQuery {
    /// The grants of this name, renewals included.
    pub named: Option<DelegationRef>,
    /// Those that pass on this one directly.
    pub below: Option<DelegationRef>,
    /// Those that this agent holds, and all that it has passed on.
    pub agent: Option<Did>,
    /// Whether to list those that have ended. A node forgets a grant a day after its expiry.
    pub with_ended: bool,
    /// The `next` of the page before, or the `cursor` of a grant to go on after.
    pub cursor: Option<u64>,
}

/// Some grants. It may be short, or empty, and still have a `next`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct GrantPage {
    /// The grants.
    pub items: Vec<ListedGrant>,
    /// Where to go on, if more may follow.
    pub next: Option<u64>,
}

/// One grant, as the last of its chain.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ListedGrant {
    /// Its place in the list.
    pub cursor: u64,
    /// Its chain.
    pub chain: SignedChain,
    /// Whether the node knows a grant that passes it on.
    pub is_passed_on: bool,
}

/// How a chain stands at one node, whether or not the node has seen it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
#[derive(Default)]
pub struct GrantStanding {
    /// The first thing that would have its holder refused.
    pub obstacle: Option<Obstacle>,
    /// The principal that the obstacle is about.
    pub about: Option<Did>,
    /// When it ends: at its expiry, or sooner with a key that signed it.
    pub ends_at: Option<Timestamp>,
    /// How many of the last grant's uses are spent here.
    pub uses: u64,
    /// The budgets of each of its grants that are counted here.
    pub balances: Vec<Balance>,
}

/// Why a chain would be refused, in the order of the checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Obstacle {
    /// A signature is wrong, or a grant does not follow from the one above.
    Forged,
    /// The key of an issuer is not known here.
    UnknownIssuer,
    /// It, a grant above it, or a key that signed one, is revoked.
    Revoked,
    /// Its time is up, or that of a key that signed it.
    Expired,
    /// It is wider than an issuer's or its holder's caps.
    Capped,
    /// One of its principals is suspended, or this node is.
    Suspended,
    /// It does not count at this node.
    Elsewhere,
    /// The operator has blocked it, or one of its principals.
    Blocked,
    /// Its holder has no live key here.
    UnknownHolder,
    /// It comes from a domain that is not trusted far enough.
    Untrusted,
    /// Its uses are spent.
    UsedUp,
}

type Stopped = (Obstacle, Option<Did>);

impl State {
    pub(crate) fn grant_page(
        &self,
        query: &GrantQuery,
        reader: &Reader,
        now: Timestamp,
    ) -> GrantPage {
        let what = match (&query.named, &query.below, &query.agent) {
            (Some(name), ..) => Includes::Last(name),
            (_, None, Some(agent)) => Includes::Principal(agent),
            (_, below, _) => Includes::Parent(below.as_ref()),
        };
        let mut rows = (self.grants.newest(what, query.cursor.unwrap_or(u64::MAX))).peekable();
        let (mut items, mut last) = (Vec::new(), None);
        for (cursor, known) in rows.by_ref().take(MAX_READ) {
            last = Some(cursor);
            let known = self.as_it_stands(known, now);
            let is_wanted = (known.is_active() || query.with_ended)
                && reader.may_read_content(known.principals())
                && (query.named.is_some() || !self.is_renewed(&known, now));
            items.extend(
                is_wanted
                    .then(|| self.listed(cursor, &known, now))
                    .flatten(),
            );
            if items.len() == PAGE {
                break;
            }
        }
        let next = rows.peek().and(last);
        GrantPage { items, next }
    }

    /// `None` if the node lacks a grant above it.
    fn listed(&self, cursor: u64, known: &Delegation, now: Timestamp) -> Option<ListedGrant> {
        let links = self.grants.links(known).ok();
        let links = links.filter(|links| links.len() == known.lineage.len())?;
        let chain: Chain = links.iter().map(|link| link.grant().clone()).collect();
        let name = known.reference();
        let mut below = self.grants.including(Includes::Parent(Some(&name)));
        Some(ListedGrant {
            cursor,
            chain: SignedChain::new(&chain, self.directory(), now),
            is_passed_on: below.next().is_some(),
        })
    }

    /// `links` are what [`verify_for_standing`] gave, and `directory` has the chain's documents.
    pub(crate) fn chain_standing(
        &self,
        (chain, links): (&Chain, Result<Vec<Link>, Stopped>),
        directory: &Directory,
        now: Timestamp,
    ) -> GrantStanding {
        let mut standing = GrantStanding::default();
        let checked = links.and_then(|links| {
            let of = |link: &Link| {
                let source = RuleSource::Grant(link.delegation());
                self.balances(&source, link.grant().constraints(), now)
            };
            standing.balances = links.iter().flat_map(of).collect();
            standing.uses = links
                .last()
                .map_or(0, |it| self.uses.used(&it.delegation()));
            let ends_at = Link::standing(&links, directory, &self.revocations, self.latest(now));
            standing.ends_at =
                Some(ends_at.map_err(|why| (obstacle_of(&why, Obstacle::Capped), None))?);
            self.check_usable(chain, &links, directory, now)
        });
        if let Err((obstacle, about)) = checked {
            (standing.obstacle, standing.about) = (Some(obstacle), about);
        }
        standing
    }

    fn check_usable(
        &self,
        chain: &Chain,
        links: &[Link],
        directory: &Directory,
        now: Timestamp,
    ) -> Result<(), Stopped> {
        let require = |holds: bool, obstacle, about: Option<&Did>| match holds {
            true => Ok(()),
            false => Err((obstacle, about.cloned())),
        };
        let (principals, Some(last)) = (chain.principals(), links.last()) else {
            return Err((Obstacle::Forged, None));
        };
        for did in principals.iter().chain([&self.did]) {
            let is_free = self.suspensions.check([did], directory).is_ok();
            require(is_free, Obstacle::Suspended, Some(did))?;
        }
        let is_for_here = |link: &Link| {
            link.grant()
                .audience()
                .iter()
                .any(|it| it.includes(&self.did))
        };
        require(links.iter().all(is_for_here), Obstacle::Elsewhere, None)?;
        require(
            self.check_blocks(&principals, links).is_ok(),
            Obstacle::Blocked,
            None,
        )?;

        let (grant, holder) = (last.grant(), last.grant().holder());
        if grant.worker_key().is_none() {
            let mut keys = directory
                .principal(holder)
                .into_iter()
                .flat_map(|it| it.keys());
            let is_known = keys.any(|key| directory.standing(&key.reference(holder), now).is_ok());
            require(is_known, Obstacle::UnknownHolder, Some(holder))?;
        }
        let facts = ChainFacts::new(&principals, Level::Inform, grant.scopes(), Duration::ZERO);
        let trusted = self.assess_facts(facts.with_grants(links), now);
        let is_trusted = !trusted.is_err_and(|why| why.code() == Code::TrustInsufficient);
        require(is_trusted, Obstacle::Untrusted, None)?;
        require(self.uses.check(last).is_ok(), Obstacle::UsedUp, None)
    }
}

/// Checks the signatures of `chain`, which needs no lock.
pub(crate) fn verify_for_standing(
    chain: &Chain,
    directory: &Directory,
    now: Timestamp,
) -> Result<Vec<Link>, Stopped> {
    chain::verify(chain, directory, now).map_err(|(place, why)| {
        let issuer = chain.principals().into_iter().nth(place);
        (obstacle_of(&why, Obstacle::Forged), issuer)
    })
}

fn obstacle_of(refusal: &Refusal, otherwise: Obstacle) -> Obstacle {
    match refusal.code() {
        Code::UnknownKey => Obstacle::UnknownIssuer,
        Code::Revoked | Code::KeyRevoked => Obstacle::Revoked,
        Code::Expired | Code::KeyExpired => Obstacle::Expired,
        _ => otherwise,
    }
}
