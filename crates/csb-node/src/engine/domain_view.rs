//! How a node stands towards other domains, for its operator.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use csb_envelope::{Domain, Scope, Timestamp};
use csb_mem::Event;
use csb_trust::{
    Confirmation, DomainSettings, TrustGraph, TrustPath, Unconfirmed, mapped_identity,
};
use serde::Serialize;

use crate::engine::state::State;
use crate::engine::state::instructions::Reliance;
use crate::engine::state::settings::{Block, Settings};

/// How many waiting instructions are looked at under one lock.
const BATCH: usize = 64;

/// How a node stands towards one foreign domain.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DomainView {
    /// The domain.
    pub domain: Domain,
    /// How far away it is, if any path of trust leads to it.
    pub hops: Option<u8>,
    /// When that path expires.
    pub trusted_until: Option<Timestamp>,
    /// Whether the operator has blocked it.
    pub blocked: bool,
    /// The operator's settings for it.
    pub settings: DomainSettings,
    /// The id of the mapping table in force.
    pub table: Option<String>,
    /// The mappings of that table that the Origin has confirmed.
    pub confirmed: Vec<Confirmation>,
    /// The scopes of that table that the Origin has declined, and has not confirmed since.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub declined: Vec<Scope>,
    /// The mappings that pending instructions wait on.
    pub unconfirmed: Vec<Unconfirmed>,
}

/// Adds the mapped forms (§5.5.1) of its sender and its Origin to the record of a cross-domain instruction.
pub(crate) fn with_identities(event: Event) -> Event {
    if !event.cross_domain {
        return event;
    }
    let sender = event.actor.as_ref().map(mapped_identity);
    let origin = event.chain.first().map(mapped_identity);
    event
        .with("identity", sender)
        .with("origin_identity", origin)
}

/// A copy of what the views are made from. Each costs a search, which then holds up no verdict.
pub(crate) struct Survey {
    /// Every foreign domain that the node has a key, declaration, table, setting or block for.
    pub(crate) known: BTreeSet<Domain>,
    graph: TrustGraph,
    domain_settings: BTreeMap<Domain, DomainSettings>,
    tables: BTreeMap<Domain, TableInForce>,
    settings: Arc<Settings>,
    now: Timestamp,
}

/// A domain's table, and what the Origin has decided under it.
pub(super) struct TableInForce {
    id: String,
    pub(super) confirmed: Vec<Confirmation>,
    pub(super) declined: Vec<Scope>,
}

impl State {
    pub(crate) fn survey(&self, now: Timestamp) -> Survey {
        let (trust, graph) = (&self.trust, self.trust.graph());
        let blocked = self
            .settings()
            .blocks
            .iter()
            .filter_map(|block| match block {
                Block::Domain(domain) => Some(domain),
                _ => None,
            });
        let domain_settings: BTreeMap<_, _> = trust.all_settings().collect();
        let mapped = self.mapped_domains();
        let known = (graph.listed_domains().chain(&mapped))
            .chain(domain_settings.keys())
            .chain(blocked)
            .cloned()
            .chain(
                self.directory()
                    .principals()
                    .map(|known| known.did().domain()),
            )
            .filter(|domain| domain != trust.local_domain())
            .collect();
        Survey {
            known,
            graph,
            domain_settings,
            tables: self.tables_in_force(now),
            settings: self.settings().clone(),
            now,
        }
    }

    fn mapped_domains(&self) -> BTreeSet<Domain> {
        let tables = self.trust.tables();
        tables.map(|table| table.source_domain().clone()).collect()
    }

    pub(super) fn tables_in_force(&self, now: Timestamp) -> BTreeMap<Domain, TableInForce> {
        let (trust, mapped) = (&self.trust, self.mapped_domains());
        let confirmations: Vec<_> = trust.confirmations().collect();
        let tables = mapped.iter().filter_map(|source| {
            let table = trust.table_for(source, now)?;
            let confirmed = confirmations
                .iter()
                .filter(|given| given.table() == table.digest());
            let confirmed: Vec<_> = confirmed.cloned().collect();
            let mut declined = trust.declined(source);
            declined.retain(|scope| confirmed.iter().all(|given| given.scope() != scope));
            let in_force = TableInForce {
                id: table.id().into(),
                confirmed,
                declined,
            };
            Some((source.clone(), in_force))
        });
        tables.collect()
    }

    /// The mappings that a batch of the instructions after the one numbered `after` wait for, and
    /// the number to go on from if more may follow.
    pub(crate) fn unconfirmed_after(
        &self,
        after: u64,
        now: Timestamp,
    ) -> (Vec<Unconfirmed>, Option<u64>) {
        let (mut found, mut last) = (Vec::new(), None);
        for (number, task) in self
            .instructions
            .tagged(Reliance::Confirmation.tag(), after)
            .take(BATCH)
        {
            last = Some(number);
            if now < task.expires_at {
                found.extend(self.unconfirmed(&task, now));
            }
        }
        (found, last)
    }
}

impl Survey {
    /// The view of `domain`, given all the mappings that instructions wait for.
    pub(crate) fn view_of(&self, domain: &Domain, unconfirmed: &[Unconfirmed]) -> DomainView {
        let is_blocked = |domain: &Domain| {
            self.settings
                .blocks
                .contains(&Block::Domain(domain.clone()))
        };
        let path = self
            .graph
            .path_avoiding(domain, Some(&is_blocked), self.now);
        let table = self.tables.get(domain);
        let unconfirmed = unconfirmed
            .iter()
            .filter(|open| open.source_domain() == domain);
        DomainView {
            domain: domain.clone(),
            hops: path.as_ref().map(TrustPath::hops),
            trusted_until: path.as_ref().map(TrustPath::expires_at),
            blocked: is_blocked(domain),
            settings: self
                .domain_settings
                .get(domain)
                .copied()
                .unwrap_or_default(),
            table: table.map(|table| table.id.clone()),
            confirmed: table.map_or_else(Vec::new, |table| table.confirmed.clone()),
            declined: table.map_or_else(Vec::new, |table| table.declined.clone()),
            unconfirmed: unconfirmed.cloned().collect(),
        }
    }
}
