use std::collections::BTreeMap;

use csb_mem::{DelegationStatus, SealLevel, Trigger};
use serde::Serialize;

use crate::error::Fallible;
use crate::views::bits::BLOCK;
use crate::views::lives;
use crate::views::rows::{Order, Table};
use crate::views::select::Selector;
use crate::views::term::Field;
use crate::{Error, Query, Recall};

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

impl Recall {
    /// Counts the entries that meet `query`, and the delegations whose grants do.
    pub fn stats(&self, query: &Query) -> Result<Stats, Error> {
        let entries = query.selector(&self.reader, (Field::Entry, ""))?;
        let grants = query.selector(&self.reader, (Field::Trigger, Trigger::Created.as_str()))?;
        self.store.view(|moment| {
            let rows = &moment.rows;
            let (entries, grants) = (entries.collect(rows)?, grants.collect(rows)?);
            let count = |of: &BTreeMap<_, _>, mut with: Selector| -> Fallible<u64> {
                of.iter()
                    .map(|(block, bits)| {
                        Ok(with.bits(rows, Order::Ascending, *block)?.and(bits).len())
                    })
                    .sum()
            };
            let by_event = Trigger::ALL.iter().map(|event| {
                Ok((
                    *event,
                    count(&entries, Selector::either(Field::Trigger, event.as_str()))?,
                ))
            });
            let by_event = by_event.collect::<Fallible<BTreeMap<_, _>>>()?;

            let private =
                Selector::term(true, Field::Trigger, Trigger::Created.as_str()).collect(rows)?;
            let mut by_status: BTreeMap<_, _> = DelegationStatus::ALL
                .iter()
                .map(|status| (*status, 0))
                .collect();
            let mut by_seal: BTreeMap<_, _> =
                SealLevel::ALL.iter().map(|seal| (*seal, 0)).collect();
            rows.scan(Table::Lives, |_, since, value| {
                let [is_counted, is_private] = [&grants, &private].map(|set| {
                    set.get(&(since / BLOCK))
                        .is_some_and(|bits| bits.contains(since))
                });
                if is_counted {
                    let life = lives::read(value)?;
                    *by_status.entry(life.status()).or_default() += 1;
                    *by_seal
                        .entry(SealLevel::of(
                            is_private,
                            &life,
                            self.reader.policy(),
                            self.reader.now(),
                        ))
                        .or_default() += 1;
                }
                Ok(())
            })?;
            Ok(Stats {
                delegations: by_status.values().sum(),
                by_status,
                by_seal,
                cross_domain: count(&grants, Selector::either(Field::CrossDomain, ""))?,
                entries: by_event.values().sum(),
                by_event,
            })
        })
    }
}
