use std::collections::BTreeMap;

use serde::Serialize;

use super::{ENTRIES, GRANTS};
use crate::storage::{Field, Filter, View};
use crate::{DelegationStatus, Query, Recall, SealLevel, Trigger};

/// Counts of what one reader can see (§7.2.2). Every map has all its keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Stats {
    /// How many delegations there are.
    pub delegations: u64,
    /// The delegations by status.
    pub by_status: BTreeMap<DelegationStatus, u64>,
    /// The delegations by seal.
    pub by_seal: BTreeMap<SealLevel, u64>,
    /// The delegations that involve another domain.
    pub cross_domain: u64,
    /// How many entries there are.
    pub entries: u64,
    /// The entries by event.
    pub by_event: BTreeMap<Trigger, u64>,
}

impl<V: View> Recall<V> {
    /// Counts the entries that meet `query`, and the delegations whose grants do.
    pub fn stats(&self, query: &Query) -> Result<Stats, V::Error> {
        let entries = query.filter(&self.reader, ENTRIES)?;
        let grants = query.filter(&self.reader, GRANTS)?;
        let mut by_event = BTreeMap::new();
        for event in Trigger::ALL {
            let of_event = Filter::either(Field::Trigger, event.as_str());
            by_event.insert(*event, self.view.count(of_event.and(entries.clone()))?);
        }

        let (mut by_status, mut by_seal) = (zeros(DelegationStatus::ALL), zeros(SealLevel::ALL));
        let private = self.all(Filter::term(true, GRANTS.0, GRANTS.1))?;
        let (policy, now) = (self.reader.policy(), self.reader.now());
        self.view.lives(&self.all(grants.clone())?, |grant, life| {
            let seal = SealLevel::of(private.binary_search(&grant).is_ok(), &life, policy, now);
            *by_status.entry(life.status()).or_default() += 1;
            *by_seal.entry(seal).or_default() += 1;
        })?;
        Ok(Stats {
            delegations: by_status.values().sum(),
            by_status,
            by_seal,
            cross_domain: (self.view).count(Filter::either(Field::CrossDomain, "").and(grants))?,
            entries: by_event.values().sum(),
            by_event,
        })
    }
}

fn zeros<K: Copy + Ord>(keys: &[K]) -> BTreeMap<K, u64> {
    keys.iter().map(|key| (*key, 0)).collect()
}
