//! Where each domain's declarations are kept, in a row for each use, so that a question reads no
//! more of them than it needs.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use csb_envelope::{Digest, Domain};
use csb_sig::KeyRef;
use csb_table::{Part, Table};
use serde::{Deserialize, Serialize};

use crate::TrustedDomain;
use crate::graph::{Graph, Terms};
use crate::held::Held;

#[derive(Clone, Debug)]
pub(crate) struct Declarations {
    /// All that is known of each domain's declarations. The other tables are made from it.
    held: Table<Domain, Arc<Held>>,
    /// A row for each domain that has a declaration in force.
    summaries: Table<Domain, Summary>,
    /// What a path search needs of each of those.
    terms: Table<Domain, Arc<[Terms]>>,
    /// The local domain's entries, as far as they count.
    own_entries: Table<Domain, TrustedDomain>,
    graph: GraphCache,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Summary {
    signer: KeyRef,
    /// The keys behind the entries that stay beside that declaration.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    kept_signers: Vec<KeyRef>,
    /// The digest of its row in `terms`.
    terms: Digest,
}

impl Declarations {
    pub(crate) fn in_tables(part: Part<'_>) -> Self {
        Self {
            held: part.table(0),
            summaries: part.table(1),
            terms: part.table(2),
            own_entries: part.table(3),
            graph: GraphCache::default(),
        }
    }

    pub(crate) fn held(&self, domain: &Domain) -> Arc<Held> {
        self.held.get(domain).unwrap_or_default()
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (Domain, Arc<Held>)> {
        self.held.iter()
    }

    /// The keys behind the entries in force, in the order of the domains that declare them.
    pub(crate) fn signers(&self) -> impl Iterator<Item = (Domain, KeyRef)> {
        let summaries = self.summaries.iter();
        summaries.flat_map(|(domain, summary)| {
            let keys = summary.kept_signers.into_iter().chain([summary.signer]);
            keys.map(move |key| (domain.clone(), key))
        })
    }

    pub(crate) fn own_entry(&self, domain: &Domain) -> Option<TrustedDomain> {
        self.own_entries.get(domain)
    }

    /// Replaces what is held of `domain`. If it is the local domain, `own_changes` are the domains
    /// whose entries differ from before.
    pub(crate) fn put(&mut self, domain: &Domain, held: &Arc<Held>, own_changes: &[&Domain]) {
        for &changed in own_changes {
            match held.entry(changed) {
                Some(entry) => self.own_entries.insert(changed.clone(), entry.clone()),
                None => self.own_entries.remove(changed),
            }
        }
        if let Some(newest) = &held.newest {
            let withheld = held.withheld().map(Terms::withheld);
            let terms: Arc<[Terms]> = held.entries().map(Terms::of).chain(withheld).collect();
            let summary = Summary {
                signer: newest.signer.clone(),
                kept_signers: held.kept_signers(),
                terms: Terms::digest(&terms),
            };
            self.summaries.insert(domain.clone(), summary);
            self.terms.insert(domain.clone(), terms);
        } else {
            self.summaries.remove(domain);
            self.terms.remove(domain);
        }
        self.held.insert(domain.clone(), held.clone());
    }

    /// The graph of the declarations in force. Only those that have changed are read again.
    pub(crate) fn graph(&self) -> Arc<Graph> {
        let mut cached = self.graph.lock();
        let version = Some(self.summaries.version());
        if cached.version != version {
            let is_whole = self.refresh(Arc::make_mut(&mut cached.graph));
            cached.version = version.filter(|_| is_whole);
        }
        cached.graph.clone()
    }

    /// Returns false if a read may have failed, so that the graph does not outlive the failure.
    fn refresh(&self, graph: &mut Graph) -> bool {
        let summaries: Vec<_> = self.summaries.iter().collect();
        graph.retain(|domain, digest| {
            let place = summaries.binary_search_by_key(&domain, |(domain, _)| domain);
            let summary = place.ok().and_then(|place| summaries.get(place));
            summary.is_some_and(|(_, summary)| summary.terms == digest)
        });
        for (domain, summary) in &summaries {
            if !graph.has_declaration_of(domain) {
                let Some(terms) = self.terms.get(domain) else {
                    return false;
                };
                graph.link(domain, terms, summary.terms);
            }
        }
        let last = self.summaries.iter().next_back();
        last.is_some() && last.as_ref() == summaries.last()
    }
}

#[derive(Debug, Default)]
struct GraphCache(Mutex<CachedGraph>);

#[derive(Clone, Debug, Default)]
struct CachedGraph {
    /// The version of `summaries` that the graph shows.
    version: Option<u64>,
    graph: Arc<Graph>,
}

impl GraphCache {
    fn lock(&self) -> MutexGuard<'_, CachedGraph> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Copies of a table in memory go their own ways under the same versions, so each has its own cache.
impl Clone for GraphCache {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.lock().clone()))
    }
}
