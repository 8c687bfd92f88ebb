use std::collections::HashMap;
use std::sync::Arc;

use csb_envelope::{Digest, Domain, Timestamp};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{TrustPath, TrustedDomain};

/// Who declares trust in whom: an index over the declarations in force.
///
/// A search runs backwards, from the foreign domain to the local one. An edge's hop limit bounds
/// the rest of the path, which going backwards is already known, and a shorter rest never breaks
/// a limit that a longer one keeps. So each domain is settled once, loops or not, and a search
/// crosses each edge at most once.
#[derive(Clone, Debug, Default)]
pub(crate) struct Graph {
    /// The domains that have a declaration, by their place in `nodes`.
    index: HashMap<Domain, usize>,
    nodes: Vec<Node>,
    /// The places of declarations that are gone.
    vacant: Vec<usize>,
    /// The edges into each domain that declares nothing. Most are such, and a path can only end there.
    leaves: HashMap<Domain, SmallVec<[Edge; 1]>>,
}

/// What a search needs of one entry: its domain, hops, hop limit and expiry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Terms(Domain, u8, u8, Timestamp);

impl Terms {
    pub(crate) fn of(entry: &TrustedDomain) -> Self {
        let (domain, hops) = (entry.domain().clone(), entry.trust_level().hops());
        Self(domain, hops, entry.max_hops(), entry.expires_at())
    }

    /// Terms that name `domain` and never count.
    pub(crate) fn withheld(domain: &Domain) -> Self {
        Self(domain.clone(), 1, 0, Timestamp::default())
    }

    pub(crate) fn digest(all: &[Self]) -> Digest {
        let mut bytes = Vec::new();
        for Self(domain, hops, max_hops, expires_at) in all {
            bytes.extend(domain.as_str().bytes().chain([0, *hops, *max_hops]));
            bytes.extend(expires_at.as_millis().to_be_bytes());
        }
        Digest::of(bytes)
    }
}

#[derive(Clone, Debug)]
struct Node {
    domain: Domain,
    trusts: Arc<[Terms]>,
    digest: Digest,
    /// Sorted by the declaring domain, so that replicas choose alike among equal paths. The
    /// first dozen lie inline, which saves a search a cache miss for most domains.
    trusted_by: SmallVec<[Edge; 12]>,
}

/// Sixteen bytes, because a search that fails is bound by how fast it can read these.
#[derive(Clone, Copy, Debug)]
struct Edge {
    from: u32,
    hops: u8,
    max_hops: u8,
    expires_at: Timestamp,
}

impl Edge {
    fn source(&self) -> usize {
        self.from as usize
    }
}

/// One question to the graph.
pub(crate) struct Search<'a> {
    pub(crate) from: &'a Domain,
    pub(crate) to: &'a Domain,
    pub(crate) now: Timestamp,
    pub(crate) blocked: Option<&'a dyn Fn(&Domain) -> bool>,
}

pub(crate) enum Found {
    Path(TrustPath),
    /// There are paths, but each breaks a hop limit.
    TooFar,
}

impl Graph {
    pub(crate) fn has_declaration_of(&self, domain: &Domain) -> bool {
        self.index.contains_key(domain)
    }

    /// Every domain that a declaration lists, in no order.
    pub(crate) fn listed(&self) -> impl Iterator<Item = &Domain> {
        let nodes = self.nodes.iter().filter(|node| !node.trusted_by.is_empty());
        nodes.map(|node| &node.domain).chain(self.leaves.keys())
    }

    /// Adds the declaration of `domain`, which has none here.
    pub(crate) fn link(&mut self, domain: &Domain, trusts: Arc<[Terms]>, digest: Digest) {
        let source = self.vacant.pop().unwrap_or(self.nodes.len());
        let Ok(from) = source.try_into() else {
            return;
        };
        let trusted_by = self.leaves.remove(domain).into_iter().flatten();
        let node = Node {
            domain: domain.clone(),
            trusts: trusts.clone(),
            digest,
            trusted_by: trusted_by.collect(),
        };
        match self.nodes.get_mut(source) {
            Some(slot) => *slot = node,
            None => self.nodes.push(node),
        }
        self.index.insert(domain.clone(), source);
        for &Terms(ref target, hops, max_hops, expires_at) in &*trusts {
            let Err(place) = self.place(self.trusted_by(target), domain) else {
                continue;
            };
            let edge = Edge {
                from,
                hops,
                max_hops,
                expires_at,
            };
            match self.node_mut(target) {
                Some(node) => node.trusted_by.insert(place, edge),
                None => (self.leaves.entry(target.clone()).or_default()).insert(place, edge),
            }
        }
    }

    /// Keeps the declarations that `is_wanted` picks, by their domain and the digest of their terms.
    pub(crate) fn retain(&mut self, is_wanted: impl Fn(&Domain, Digest) -> bool) {
        let nodes = self.index.values().filter_map(|at| self.nodes.get(*at));
        let unwanted: Vec<_> = nodes
            .filter(|node| !is_wanted(&node.domain, node.digest))
            .map(|node| (node.domain.clone(), node.trusts.clone()))
            .collect();
        for (domain, trusts) in unwanted {
            self.unlink(&domain, &trusts);
        }
    }

    fn unlink(&mut self, domain: &Domain, trusts: &[Terms]) {
        for Terms(target, ..) in trusts {
            let Ok(place) = self.place(self.trusted_by(target), domain) else {
                continue;
            };
            if let Some(node) = self.node_mut(target) {
                node.trusted_by.remove(place);
            } else if let Some(edges) = self.leaves.get_mut(target) {
                edges.remove(place);
                if edges.is_empty() {
                    self.leaves.remove(target);
                }
            }
        }
        if let Some(node) = self.node_mut(domain) {
            node.trusts = Arc::default();
            let edges = std::mem::take(&mut node.trusted_by);
            if !edges.is_empty() {
                self.leaves
                    .insert(domain.clone(), edges.into_iter().collect());
            }
        }
        self.vacant.extend(self.index.remove(domain));
    }

    /// The shortest path that keeps to `max_hops` and to every declaration's own limit, or `None`
    /// if there is no path at all.
    pub(crate) fn search(&self, search: &Search<'_>, max_hops: u8) -> Option<Found> {
        if search.from == search.to {
            return Some(Found::Path(TrustPath::within(search.from)));
        }
        let start = *self.index.get(search.from)?;
        // A leaf takes the place after the last node.
        let end = *self.index.get(search.to).unwrap_or(&self.nodes.len());
        // For each domain: the fewest hops to the end so far, and the next domain on that way.
        let mut distance = vec![None; self.nodes.len() + 1];
        let mut onward = vec![end; self.nodes.len() + 1];
        *distance.get_mut(end)? = Some(0);
        // An edge costs one hop or two, so three queues do the work of a heap.
        let mut queues = [vec![end], Vec::new(), Vec::new()];
        let mut past_a_limit = Vec::new();
        for rest in 0..max_hops {
            let [current, next, after] = &mut queues;
            for at in current.drain(..) {
                if *distance.get(at)? != Some(rest) {
                    continue;
                }
                for edge in self.edges_into(at, search) {
                    let (from, hops) = (edge.source(), rest.saturating_add(edge.hops));
                    let known = distance.get_mut(from)?;
                    if known.is_some_and(|fewest| fewest <= hops) {
                        continue;
                    }
                    if edge.hops > edge.max_hops.min(max_hops).saturating_sub(rest) {
                        past_a_limit.push(from);
                        continue;
                    }
                    *known = Some(hops);
                    *onward.get_mut(from)? = at;
                    match edge.hops {
                        1 if from == start => return self.trace(start, end, &onward, hops, search),
                        1 => next.push(from),
                        _ => after.push(from),
                    }
                }
            }
            queues.rotate_left(1);
        }
        if let Some(hops) = *distance.get(start)? {
            return self.trace(start, end, &onward, hops, search);
        }
        let followed = distance
            .iter()
            .map(|hops| hops.is_some_and(|hops| hops < max_hops));
        let frontier = queues.into_iter().flatten().chain(past_a_limit);
        self.reaches(start, frontier, followed.collect(), search)
            .then_some(Found::TooFar)
    }

    /// Carries a failed search on without limits, past the domains that it has `seen`.
    fn reaches(
        &self,
        start: usize,
        frontier: impl Iterator<Item = usize>,
        mut seen: Vec<bool>,
        search: &Search<'_>,
    ) -> bool {
        let mut is_new = |at: usize| {
            seen.get_mut(at)
                .is_some_and(|seen| !std::mem::replace(seen, true))
        };
        let mut queue: Vec<_> = frontier.filter(|at| is_new(*at)).collect();
        if queue.contains(&start) {
            return true;
        }
        let mut done = 0;
        while let Some(&at) = queue.get(done) {
            done += 1;
            for from in self.edges_into(at, search).map(Edge::source) {
                if from == start {
                    return true;
                }
                if is_new(from) {
                    queue.push(from);
                }
            }
        }
        false
    }

    /// Nobody's trust reaches a blocked domain, and so none passes through it.
    fn edges_into<'a>(&'a self, at: usize, search: &Search<'a>) -> impl Iterator<Item = &'a Edge> {
        let now = search.now;
        let (domain, edges) = self.at(at, search);
        let is_blocked = search.blocked.is_some_and(|blocked| blocked(domain));
        let edges = if is_blocked { &[] } else { edges };
        edges.iter().filter(move |edge| now < edge.expires_at)
    }

    /// The domain at one place of a search, and the edges into it.
    fn at<'a>(&'a self, at: usize, search: &Search<'a>) -> (&'a Domain, &'a [Edge]) {
        match self.nodes.get(at) {
            Some(node) => (&node.domain, &node.trusted_by),
            None => (search.to, self.trusted_by(search.to)),
        }
    }

    fn trace(
        &self,
        start: usize,
        end: usize,
        onward: &[usize],
        hops: u8,
        search: &Search<'_>,
    ) -> Option<Found> {
        let mut domains = vec![search.from.clone()];
        let mut expires_at = Timestamp::MAX;
        let mut at = start;
        while at != end {
            let next = *onward.get(at)?;
            let (domain, edges) = self.at(next, search);
            let edge = edges.get(self.place(edges, domains.last()?).ok()?)?;
            expires_at = expires_at.min(edge.expires_at);
            domains.push(domain.clone());
            at = next;
        }
        Some(Found::Path(TrustPath {
            domains,
            hops,
            expires_at,
        }))
    }

    /// Where the edge from `from` is, or belongs, among `edges`.
    fn place(&self, edges: &[Edge], from: &Domain) -> Result<usize, usize> {
        let name = |edge: &Edge| self.nodes.get(edge.source()).map(|node| &node.domain);
        edges.binary_search_by_key(&Some(from), name)
    }

    fn trusted_by(&self, domain: &Domain) -> &[Edge] {
        match self.index.get(domain).and_then(|at| self.nodes.get(*at)) {
            Some(node) => &node.trusted_by,
            None => self.leaves.get(domain).map_or(&[], |edges| edges),
        }
    }

    fn node_mut(&mut self, domain: &Domain) -> Option<&mut Node> {
        self.nodes.get_mut(*self.index.get(domain)?)
    }
}
