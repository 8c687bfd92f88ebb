use std::borrow::Borrow;
use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::sync::{PoisonError, RwLock};

use csb_envelope::Refusal;

use crate::{Grant, Policy, VerifiedChain};

/// Grants that have verified before, so that their text is neither parsed nor signature-checked again.
///
/// Read with [`Invocation::read_cached`](crate::Invocation::read_cached), and
/// [`remember`](Self::remember) each chain that verifies.
///
/// It saves only that work. A grant remembers which key its signature holds under, and every use
/// still looks that key up and checks its state, the dates, the audience, the narrowing and the
/// revocations. Only a [`VerifiedChain`] adds to it, so strangers cannot fill it. It holds at most
/// [`Policy::cached_grants`] grants, counting one for each started KiB of text, and drops the
/// half that has gone longest without use.
#[derive(Debug)]
pub struct GrantCache {
    capacity: usize,
    generations: RwLock<Generations>,
}

#[derive(Debug, Default)]
struct Generations {
    young: HashSet<Cached>,
    young_weight: usize,
    old: HashSet<Cached>,
}

impl GrantCache {
    /// An empty cache.
    pub fn new(policy: &Policy) -> Self {
        Self {
            capacity: policy.cached_grants,
            generations: RwLock::default(),
        }
    }

    /// Keeps the grants of `chain`.
    pub fn remember(&self, chain: &VerifiedChain) {
        let grants = || chain.links().iter().map(|link| link.grant());
        let generations = self
            .generations
            .read()
            .unwrap_or_else(PoisonError::into_inner);
        if grants().all(|grant| generations.young.contains(signature(grant.as_str()))) {
            return;
        }
        drop(generations);

        let mut generations = self
            .generations
            .write()
            .unwrap_or_else(PoisonError::into_inner);
        let mut dropped = Vec::new();
        for grant in grants() {
            let weight = grant.as_str().len().div_ceil(1024);
            if weight > self.capacity / 2 || generations.young.contains(signature(grant.as_str())) {
                continue;
            }
            if generations.young_weight + weight > self.capacity / 2 {
                let next = Generations {
                    old: std::mem::take(&mut generations.young),
                    ..Generations::default()
                };
                dropped.push(std::mem::replace(&mut *generations, next));
            }
            generations.young_weight += weight;
            generations.young.insert(Cached(grant.clone()));
        }
        // Freeing a generation takes a while, so the lock goes first.
        drop(generations);
    }

    /// How many grants it holds.
    pub fn len(&self) -> usize {
        let generations = self
            .generations
            .read()
            .unwrap_or_else(PoisonError::into_inner);
        generations.young.union(&generations.old).count()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The grant with exactly this text, from the cache if it is there.
    pub(crate) fn read(&self, text: &str) -> Result<Grant, Refusal> {
        let generations = self
            .generations
            .read()
            .unwrap_or_else(PoisonError::into_inner);
        let found = generations
            .young
            .get(signature(text))
            .or_else(|| generations.old.get(signature(text)));
        let found = found.map(|cached| cached.0.clone());
        drop(generations);
        found
            .filter(|grant| grant.as_str() == text)
            .map_or_else(|| text.parse(), Ok)
    }
}

/// A grant, found by the end of its signature so that a lookup need not hash its whole text.
#[derive(Debug)]
struct Cached(Grant);

fn signature(token: &str) -> &[u8] {
    token.as_bytes().rchunks(32).next().unwrap_or_default()
}

impl Borrow<[u8]> for Cached {
    fn borrow(&self) -> &[u8] {
        signature(self.0.as_str())
    }
}

impl Hash for Cached {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        signature(self.0.as_str()).hash(hasher);
    }
}

impl PartialEq for Cached {
    fn eq(&self, other: &Self) -> bool {
        signature(self.0.as_str()) == signature(other.0.as_str())
    }
}

impl Eq for Cached {}
