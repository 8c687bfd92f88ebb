//! How each grant of a page stands at the executors where it counts: what is left of it, or why it cannot work.

use std::sync::Arc;

use csb_envelope::{Did, Digest, Refusal, Timestamp};
use csb_node::oversight::GrantStanding;
use csb_node::{Error, Node};
use serde::Serialize;

use super::known::Known;
use crate::api::oversight::StandingQuery;
use crate::console::desk::Desk;
use crate::console::seat::{Gap, gaps};

/// What was last heard of each grant that has uses or budgets, in the order of the grants' expiry.
const LAST_HEARD: &str = "console/standing/";

/// One grant at one executor, by that executor's word.
#[derive(Serialize)]
pub(super) struct Place {
    pub(super) executor: Did,
    /// `None` if it has never answered.
    pub(super) standing: Option<GrantStanding>,
    /// Whether that is only the last that it said.
    is_old: bool,
}

impl Desk {
    /// The places of each of `grants`, in their order.
    pub(super) async fn places_of(
        self: &Arc<Self>,
        grants: &[Known],
    ) -> Result<(Vec<Vec<Place>>, Vec<Gap>), Refusal> {
        let query_for = |executor: &Did| {
            let there = grants.iter().filter(|it| self.counts_at(it, executor));
            let chains = Vec::from_iter(there.map(|it| it.signed.clone()));
            (!chains.is_empty()).then_some(StandingQuery { chains })
        };
        let heard = self.ask_all(query_for).await;
        let mut places = Vec::from_iter(grants.iter().map(|_| Vec::new()));
        for heard in &heard {
            let mut standings = heard.value.iter().flat_map(|it| &it.items);
            let there = grants
                .iter()
                .zip(&mut places)
                .filter(|(it, _)| self.counts_at(it, &heard.executor));
            for (known, places) in there {
                let place = Place {
                    executor: heard.executor.clone(),
                    standing: standings.next().cloned(),
                    is_old: heard.gap.is_some(),
                };
                places.push((key(known, &heard.executor), place));
            }
        }
        let places = self
            .at_home(move |node, _| with_last_heard(places, node))
            .await?;
        Ok((places, gaps(&heard)))
    }

    /// A private grant is shown only to an executor that it names, or that has it. The home executes only
    /// what names it.
    fn counts_at(&self, known: &Known, executor: &Did) -> bool {
        let mut audiences = known.chain.grants().iter().map(|grant| grant.audience());
        let is_named = known.grant.audience().contains(&executor.into());
        let may_be_shown = executor != self.origin()
            && (!known.chain.is_private() || known.seen_by.contains(executor));
        audiences.all(|all| all.iter().any(|it| it.includes(executor)))
            && (is_named || may_be_shown)
    }
}

/// The key under which to keep what `executor` says of `known`, if that has anything to use up.
fn key(known: &Known, executor: &Did) -> Option<String> {
    let has_budget = known
        .chain
        .grants()
        .iter()
        .any(|it| it.constraints().budgets().next().is_some());
    let id = Digest::of(format!("{executor} {}", known.grant.digest()));
    (has_budget || known.grant.max_uses().is_some())
        .then(|| format!("{}/{id}", expiring_at(known.grant.expires_at())))
}

fn expiring_at(time: Timestamp) -> String {
    format!("{LAST_HEARD}{:015}", time.as_millis())
}

/// Keeps each new standing, and gives the kept one where an executor has said nothing since the launch.
fn with_last_heard(
    all: Vec<Vec<(Option<String>, Place)>>,
    node: &Node,
) -> Result<Vec<Vec<Place>>, Error> {
    let expired = node.notes().list::<serde::de::IgnoredAny>(
        LAST_HEARD,
        Some(&expiring_at(node.now())),
        100,
    )?;
    let mut changes = Vec::from_iter(expired.into_iter().map(|(key, _)| (key, None)));
    let mut complete = |(key, mut place): (Option<String>, Place)| {
        match (
            key.filter(|key| *key > expiring_at(node.now())),
            &place.standing,
        ) {
            (Some(key), Some(standing)) => changes.push((key, Some(standing.clone()))),
            (Some(key), None) => place.standing = node.notes().get(&key)?,
            (None, _) => {}
        }
        Ok::<_, Error>(place)
    };
    let all = all
        .into_iter()
        .map(|places| places.into_iter().map(&mut complete).collect());
    let all = all.collect::<Result<_, _>>()?;
    node.notes().change(changes)?;
    Ok(all)
}
