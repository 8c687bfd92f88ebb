//! One grant that a node has listed, as this home judges it.

use std::collections::{BTreeMap, BTreeSet};

use csb_envelope::{DelegationRef, Did, Timestamp};
use csb_node::oversight::{GrantQuery, ListedGrant, Obstacle, SignedChain};
use csb_node::{Error, Node};
use csb_sig::{Chain, Grant};

use super::standings::Place;

/// A grant whose chain has passed what checks this home can make.
#[derive(Clone)]
pub(super) struct Known {
    pub(super) name: DelegationRef,
    pub(super) grant: Grant,
    pub(super) chain: Chain,
    pub(super) signed: SignedChain,
    /// The nodes that have it.
    pub(super) seen_by: BTreeSet<Did>,
    pub(super) is_verified: bool,
    pub(super) is_passed_on: bool,
    pub(super) ends_at: Timestamp,
    /// What the home knows for itself, which no executor's word can change.
    pub(super) ended: Option<Obstacle>,
    /// How many earlier grants of its name, with other terms, still count.
    pub(super) earlier: usize,
}

impl Known {
    /// `None` if it is forged, or is not the Origin's to see.
    pub(super) fn check(listed: ListedGrant, node: &Node) -> Result<Option<Self>, Error> {
        let Some((chain, (grant, name))) = listed.chain.read().ok().and_then(|chain| {
            let last = chain.last().cloned().zip(chain.names().pop())?;
            Some((chain, last))
        }) else {
            return Ok(None);
        };
        let mut signed = SignedChain::new(&chain, &*node.directory()?, node.now());
        if signed.documents.is_empty() {
            signed.documents = listed.chain.documents;
        }
        let standing = match node
            .oversight(node.did())?
            .standings(std::slice::from_ref(&signed))
        {
            Err(Error::Refused(_)) => None,
            standings => standings?.pop(),
        };
        // A home knows all of its own keys. Another's may be new, or never pinned here.
        let Some(standing) = standing.filter(|it| match it.obstacle {
            Some(Obstacle::UnknownIssuer) => it.about.as_ref() != Some(node.did()),
            obstacle => obstacle != Some(Obstacle::Forged),
        }) else {
            return Ok(None);
        };
        let expiry = chain.grants().iter().map(Grant::expires_at).min();
        let ends_at = standing.ends_at.or(expiry).unwrap_or_default();
        let mut ended = standing
            .obstacle
            .filter(|it| matches!(it, Obstacle::Revoked | Obstacle::Expired));
        for name in chain.names() {
            ended = ended.or(node
                .statements()
                .has_revoked(&name)?
                .then_some(Obstacle::Revoked));
        }
        Ok(Some(Self {
            is_verified: standing.obstacle != Some(Obstacle::UnknownIssuer),
            is_passed_on: listed.is_passed_on,
            ended: ended.or((ends_at <= node.now()).then_some(Obstacle::Expired)),
            seen_by: BTreeSet::new(),
            earlier: 0,
            name,
            grant,
            chain,
            signed,
            ends_at,
        }))
    }

    pub(super) fn answers(&self, query: &GrantQuery) -> bool {
        let parent = self.chain.names().into_iter().nth_back(1);
        match (&query.named, &query.below, &query.agent) {
            (Some(name), ..) => self.name == *name,
            (_, None, Some(agent)) => self.chain.principals().contains(agent),
            (_, below, _) => parent == *below,
        }
    }

    /// Whether `node` has this very grant, and so lists it on one page or another.
    pub(super) fn is_at(&self, node: &Node) -> Result<bool, Error> {
        let known = super::named(&self.name, node)?;
        Ok(known.iter().any(|it| it.chain.grants == self.signed.grants))
    }

    /// An end that executors report counts only if they are all the places where the grant does.
    pub(super) fn ended_at(&self, places: &[Place]) -> Option<Obstacle> {
        let mut endings = self.grant.audience().iter().map(|audience| {
            let place = places
                .iter()
                .find(|it| *audience == (&it.executor).into())?;
            let obstacle = place.standing.as_ref()?.obstacle?;
            matches!(obstacle, Obstacle::UsedUp | Obstacle::Revoked).then_some(obstacle)
        });
        let first = endings.next()??;
        endings.all(|it| it.is_some()).then_some(first)
    }
}

/// Keeps one grant of each name, or with `keeps_other_terms` one for each set of terms.
///
/// A verified grant comes before any other, since other terms under its name would draw a revocation onto it.
pub(super) fn without_replaced(mut all: Vec<Known>, keeps_other_terms: bool) -> Vec<Known> {
    let order: BTreeMap<_, _> = all
        .iter()
        .enumerate()
        .rev()
        .map(|(place, it)| (it.name.clone(), place))
        .collect();
    all.sort_by_key(|it| {
        let date = (it.grant.vouched_at(), it.grant.issued_at());
        (
            order.get(&it.name).copied(),
            std::cmp::Reverse((it.is_verified && it.ended.is_none(), date)),
        )
    });
    let mut kept = Vec::<Known>::new();
    for known in all {
        let mut namesakes = kept
            .iter_mut()
            .filter(|it| it.name == known.name)
            .peekable();
        let is_doubtful = namesakes
            .peek()
            .is_some_and(|best| best.is_verified && !known.is_verified);
        let mut namesakes = Vec::from_iter(namesakes);
        if is_doubtful
            || namesakes
                .iter()
                .any(|it| it.grant.has_terms_of(&known.grant))
        {
            continue;
        }
        match namesakes.first_mut().filter(|_| !keeps_other_terms) {
            Some(best) => best.earlier += usize::from(known.ended.is_none()),
            None => kept.push(known),
        }
    }
    kept
}
