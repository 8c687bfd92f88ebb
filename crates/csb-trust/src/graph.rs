use std::collections::HashMap;

use csb_envelope::{Domain, Timestamp};
use smallvec::SmallVec;

use crate::TrustedDomain;

/// Who declares trust in whom: an index over the declarations in force.
///
/// A search runs backwards, from the foreign domain to the local one. An edge's hop limit bounds
/// the rest of the path, which going backwards is already known, and a shorter rest never breaks
/// a limit that a longer one keeps. So each domain is settled once, loops or not, and a search
/// crosses each edge at most once.
#[derive(Clone, Debug, Default)]
pub(crate) struct Graph {
    index: HashMap<Domain, usize>,
    nodes: Vec<Node>,
    /// Slots of domains that nothing mentions any more, so that memory follows the declarations.
    vacant: Vec<usize>,
}

#[derive(Clone, Debug)]
struct Node {
    domain: Domain,
    declares: bool,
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

/// The shortest line of declarations from the executor's domain to another (§5.2.2).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TrustPath {
    domains: Vec<Domain>,
    hops: u8,
    expires_at: Timestamp,
}

impl TrustPath {
    /// The domains on the way, the executor's first. Each declares trust in the next.
    pub fn domains(&self) -> &[Domain] {
        &self.domains
    }

    /// The distance. An `indirect` declaration counts as two hops.
    pub fn hops(&self) -> u8 {
        self.hops
    }

    /// When the first of its declarations expires.
    pub fn expires_at(&self) -> Timestamp {
        self.expires_at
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
    /// Adds the edges of `from`, which has none.
    pub(crate) fn link<'a>(
        &mut self,
        from: &Domain,
        trusted: impl Iterator<Item = &'a TrustedDomain>,
    ) {
        let source = self.intern(from);
        if let Some(node) = self.nodes.get_mut(source) {
            node.declares = true;
        }
        for entry in trusted {
            let target = self.intern(entry.domain());
            let place = self.place(target, from);
            if let (Err(place), Some(node), Ok(from)) =
                (place, self.nodes.get_mut(target), source.try_into())
            {
                let edge = Edge {
                    from,
                    hops: entry.trust_level().hops(),
                    max_hops: entry.max_hops(),
                    expires_at: entry.expires_at(),
                };
                node.trusted_by.insert(place, edge);
            }
        }
    }

    /// Undoes [`link`](Self::link).
    pub(crate) fn unlink<'a>(
        &mut self,
        from: &Domain,
        trusted: impl Iterator<Item = &'a TrustedDomain>,
    ) {
        for entry in trusted {
            let Some(&target) = self.index.get(entry.domain()) else {
                continue;
            };
            if let (Ok(place), Some(node)) = (self.place(target, from), self.nodes.get_mut(target))
            {
                node.trusted_by.remove(place);
            }
            self.release(target);
        }
        if let Some(&source) = self.index.get(from) {
            if let Some(node) = self.nodes.get_mut(source) {
                node.declares = false;
            }
            self.release(source);
        }
    }

    /// The shortest path that keeps to `max_hops` and to every declaration's own limit, or `None`
    /// if there is no path at all.
    pub(crate) fn search(&self, search: &Search<'_>, max_hops: u8) -> Option<Found> {
        if search.from == search.to {
            return Some(Found::Path(TrustPath {
                domains: vec![search.from.clone()],
                hops: 0,
                expires_at: Timestamp::MAX,
            }));
        }
        let (start, end) = (*self.index.get(search.from)?, *self.index.get(search.to)?);
        // For each domain: the fewest hops to the end so far, and the next domain on that way.
        let mut distance = vec![None; self.nodes.len()];
        let mut onward = vec![end; self.nodes.len()];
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
                        1 if from == start => return self.trace(start, end, &onward, hops),
                        1 => next.push(from),
                        _ => after.push(from),
                    }
                }
            }
            queues.rotate_left(1);
        }
        if let Some(hops) = *distance.get(start)? {
            return self.trace(start, end, &onward, hops);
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
    fn edges_into(&self, at: usize, search: &Search<'_>) -> impl Iterator<Item = &Edge> {
        let now = search.now;
        let edges: &[Edge] = match self.nodes.get(at) {
            Some(node) if !search.blocked.is_some_and(|blocked| blocked(&node.domain)) => {
                &node.trusted_by
            }
            _ => &[],
        };
        edges.iter().filter(move |edge| now < edge.expires_at)
    }

    fn trace(&self, start: usize, end: usize, onward: &[usize], hops: u8) -> Option<Found> {
        let mut domains = vec![self.nodes.get(start)?.domain.clone()];
        let mut expires_at = Timestamp::MAX;
        let mut at = start;
        while at != end {
            let next = *onward.get(at)?;
            let node = self.nodes.get(next)?;
            let edge = node
                .trusted_by
                .get(self.place(next, domains.last()?).ok()?)?;
            expires_at = expires_at.min(edge.expires_at);
            domains.push(node.domain.clone());
            at = next;
        }
        Some(Found::Path(TrustPath {
            domains,
            hops,
            expires_at,
        }))
    }

    /// Where the edge from `from` is, or belongs, among those into `target`.
    fn place(&self, target: usize, from: &Domain) -> Result<usize, usize> {
        let name = |edge: &Edge| self.nodes.get(edge.source()).map(|node| &node.domain);
        let node = self.nodes.get(target).ok_or(0_usize)?;
        node.trusted_by.binary_search_by_key(&Some(from), name)
    }

    fn intern(&mut self, domain: &Domain) -> usize {
        if let Some(&known) = self.index.get(domain) {
            return known;
        }
        let node = Node {
            domain: domain.clone(),
            declares: false,
            trusted_by: SmallVec::new(),
        };
        let at = self.vacant.pop().unwrap_or(self.nodes.len());
        match self.nodes.get_mut(at) {
            Some(slot) => *slot = node,
            None => self.nodes.push(node),
        }
        self.index.insert(domain.clone(), at);
        at
    }

    fn release(&mut self, at: usize) {
        if let Some(node) = self.nodes.get(at)
            && !node.declares
            && node.trusted_by.is_empty()
        {
            self.index.remove(&node.domain);
            self.vacant.push(at);
        }
    }
}
