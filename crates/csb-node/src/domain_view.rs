//! How a node stands towards other domains, for its operator.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use csb_envelope::{Domain, Scope, Timestamp};
use csb_trust::{Confirmation, DomainSettings, TrustGraph, TrustPath, Unconfirmed};
use serde::Serialize;

use crate::state::{Reliance, Settings};
use crate::step::Step;
use crate::{Block, Error, Node};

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

impl Node {
    /// Every foreign domain that this node has a key, declaration, table, setting or block for.
    pub fn domains(&self) -> Result<Vec<DomainView>, Error> {
        let survey = self.write(|step| Ok(step.survey()))?;
        Ok(survey
            .known
            .iter()
            .map(|domain| survey.view_of(domain))
            .collect())
    }

    /// One of [`domains`](Self::domains), if it is among them.
    #[doc(hidden)]
    pub fn domain(&self, domain: &Domain) -> Result<Option<DomainView>, Error> {
        let survey = self.write(|step| Ok(step.survey()))?;
        Ok(survey
            .known
            .get(domain)
            .map(|domain| survey.view_of(domain)))
    }

    /// The mappings that pending instructions wait on, by domain.
    #[doc(hidden)]
    pub fn unconfirmed_mappings(&self) -> Result<Vec<Unconfirmed>, Error> {
        let by_domain = self.write(|step| Ok(step.unconfirmed_by_domain()))?;
        Ok(by_domain.into_values().flatten().collect())
    }
}

/// A copy of what the views are made from. Each costs a search, which then holds up no verdict.
struct Survey {
    known: BTreeSet<Domain>,
    blocked: BTreeSet<Domain>,
    unconfirmed: BTreeMap<Domain, Vec<Unconfirmed>>,
    graph: TrustGraph,
    domain_settings: BTreeMap<Domain, DomainSettings>,
    /// The id of each table in force, and its confirmations.
    tables: BTreeMap<Domain, (String, Vec<Confirmation>)>,
    settings: Arc<Settings>,
    now: Timestamp,
}

impl Step<'_> {
    fn survey(&self) -> Survey {
        let (trust, blocks) = (&self.state.trust, self.state.settings.blocks.iter());
        let blocked: BTreeSet<Domain> = blocks
            .filter_map(|block| match block {
                Block::Domain(domain) => Some(domain.clone()),
                _ => None,
            })
            .collect();
        let pinned = self.state.directory.principals();
        let graph = trust.graph();
        let domain_settings: BTreeMap<_, _> = trust.all_settings().collect();
        let mapped: BTreeSet<_> = (trust.tables())
            .map(|table| table.source_domain().clone())
            .collect();
        let confirmations: Vec<_> = trust.confirmations().collect();
        let tables = mapped.iter().filter_map(|source| {
            let table = trust.table_for(source, self.now)?;
            let all = confirmations.iter();
            let confirmed = all.filter(|given| given.table() == table.digest());
            Some((
                source.clone(),
                (table.id().into(), confirmed.cloned().collect()),
            ))
        });
        let known = graph
            .listed_domains()
            .chain(&mapped)
            .chain(domain_settings.keys())
            .chain(&blocked)
            .cloned()
            .chain(pinned.map(|known| known.did().domain()))
            .filter(|domain| domain != trust.local_domain())
            .collect();
        Survey {
            known,
            blocked,
            unconfirmed: self.unconfirmed_by_domain(),
            graph,
            domain_settings,
            tables: tables.collect(),
            settings: self.state.settings.clone(),
            now: self.now,
        }
    }

    fn unconfirmed_by_domain(&self) -> BTreeMap<Domain, Vec<Unconfirmed>> {
        let (mut by_domain, mut seen) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        let foreign = self.state.tasks.tagged([Reliance::Trust]);
        for open in foreign.iter().flat_map(|task| self.unconfirmed(task)) {
            let domain = open.source_domain().clone();
            if seen.insert((domain.clone(), open.scope().clone())) {
                by_domain.entry(domain).or_default().push(open);
            }
        }
        by_domain
    }
}

impl Survey {
    fn view_of(&self, domain: &Domain) -> DomainView {
        let is_blocked = |domain: &Domain| self.blocked.contains(domain);
        let path = self
            .graph
            .path_avoiding(domain, Some(&is_blocked), self.now);
        let (table, confirmed) = self.tables.get(domain).cloned().unzip();
        let confirmed = confirmed.unwrap_or_default();
        let mut declined = BTreeSet::from_iter(self.settings.declined_scopes(domain));
        declined.retain(|scope| {
            table.is_some() && confirmed.iter().all(|given| given.scope() != scope)
        });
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
            table,
            confirmed,
            declined: declined.into_iter().collect(),
            unconfirmed: self.unconfirmed.get(domain).cloned().unwrap_or_default(),
        }
    }
}
