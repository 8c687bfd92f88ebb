//! What may they do? The grants that the home and the executors know, as one list.
//!
//! Executors report grants as they were signed, and the terms shown are read from the token. So none can
//! have the person revoke one grant in the belief that it is another.

mod known;
mod standings;

use std::collections::BTreeSet;
use std::sync::Arc;

use csb_envelope::{DelegationRef, Did, Digest, Language, Refusal, Timestamp};
use csb_node::oversight::{GrantQuery, ListedGrant};
use csb_node::{Error, Node};
use serde::Deserialize;
use serde_json::{Value, json};

use self::known::{Known, without_replaced};
use super::desk::Desk;
use super::merge::{Cursor, PAGE, Part};
use super::remote::Problem;
use super::seat::{Seat, answered, gaps};
use super::terms::{names, terms};

#[derive(Deserialize)]
pub(super) struct Wanted {
    #[serde(default)]
    query: GrantQuery,
    language: Language,
    cursor: Option<Cursor<u64>>,
}

impl Desk {
    pub(super) async fn grants(self: &Arc<Self>, wanted: Wanted) -> Result<Value, Refusal> {
        let (cursor, query) = (wanted.cursor.unwrap_or_default(), wanted.query);
        let query_for = |executor: &Did| {
            let mut query = query.clone();
            query.cursor = cursor.place_in(executor.as_str())?;
            Some(query)
        };
        let heard = self.gather(query_for, read).await;
        let (mut missing, is_one) = (gaps(&heard), query.named.is_some());
        let forged = Vec::from_iter(
            answered(&heard)
                .filter(|(_, it)| it.has_forgery)
                .map(|(by, _)| by.clone()),
        );
        let (mut known, next) = cursor.merge(
            answered(&heard)
                .map(|(by, it)| it.part(by, self.origin()))
                .collect(),
        );
        for known in &mut known {
            let has_it =
                answered(&heard).filter(|(_, it)| it.digests.contains(&known.grant.digest()));
            known.seen_by = has_it.map(|(by, _)| by.clone()).collect();
        }
        let known = without_replaced(known, is_one);

        let (places, unheard) = self.places_of(&known).await?;
        missing.extend(unheard);
        self.at_home(move |node, _| {
            let names = names(&*node.directory()?);
            let suspended: BTreeSet<Did> = node.suspensions()?.iter().map(|it| it.subject().clone()).collect();
            let each = known.iter().zip(places).map(|(known, places)| {
                let above = known.chain.grants().iter().zip(known.chain.names()).rev().skip(1).filter(|_| is_one);
                let above = above.map(|(grant, name)| json!({"name": name, "terms": terms(grant, wanted.language, &names)}));
                let is_own = known.grant.grantor() == node.did();
                let suspended = known.chain.principals().into_iter().find(|did| suspended.contains(did));
                json!({
                    "name": known.name, "digest": known.grant.digest(), "principals": known.chain.principals(),
                    "terms": terms(&known.grant, wanted.language, &names), "above": Vec::from_iter(above),
                    "ends_at": known.ends_at, "is_verified": known.is_verified, "is_own": is_own,
                    "is_passed_on": known.is_passed_on, "earlier": known.earlier,
                    "ended": known.ended.or_else(|| known.ended_at(&places)), "suspended": suspended,
                    "may_revoke": is_own && known.ended.is_none(), "places": places,
                    "token": (is_one && is_own && known.grant.parent().is_none()).then(|| known.grant.as_str()),
                })
            });
            Ok(json!({"items": Vec::from_iter(each), "next": next, "gaps": missing, "forged": forged}))
        })
        .await
    }
}

/// The grants of this name that `node` has, renewals and ended ones included.
pub(super) fn named(name: &DelegationRef, node: &Node) -> Result<Vec<ListedGrant>, Error> {
    let mut query = GrantQuery::default();
    (query.named, query.with_ended) = (Some(name.clone()), true);
    Ok(node.oversight(node.did())?.grants(&query)?.items)
}

/// One node's page, once this home has checked it.
struct Checked {
    /// Each with its place in that node's list.
    grants: Vec<(u64, Known)>,
    /// Those, and the grants that are left to the home's own list.
    digests: BTreeSet<Digest>,
    next: Option<u64>,
    has_forgery: bool,
}

async fn read(desk: Arc<Desk>, seat: Arc<Seat>, query: GrantQuery) -> Result<Checked, Problem> {
    let page = desk.ask(&seat, query.clone()).await?;
    let checking = desk.at_home(move |node, _| {
        let mut checked = Checked {
            grants: Vec::new(),
            digests: BTreeSet::new(),
            next: page.next,
            has_forgery: false,
        };
        for listed in page.items.into_iter().take(PAGE) {
            let cursor = listed.cursor;
            let Some(known) = Known::check(listed, node)?.filter(|it| it.answers(&query)) else {
                checked.has_forgery = true;
                continue;
            };
            let is_wanted = checked.digests.insert(known.grant.digest())
                && (known.ended.is_none() || query.with_ended)
                && (seat.remote.is_none() || !known.is_at(node)?);
            checked.grants.extend(is_wanted.then_some((cursor, known)));
        }
        Ok(checked)
    });
    checking.await.map_err(Problem::Unreachable)
}

impl Checked {
    /// The Origin's own verified grants come first, so that no partner or executor can push them off a page.
    fn part(&self, by: &Did, origin: &Did) -> Part<u64, Known> {
        let items = self.grants.iter().map(|(cursor, known)| {
            let is_own = known.is_verified && known.grant.grantor() == origin;
            let date = is_own.then(|| known.grant.issued_at());
            (date.unwrap_or_default(), *cursor, known.clone())
        });
        Part {
            source: by.to_string(),
            items: items.collect(),
            next: self.next,
            reached: Timestamp::default(),
        }
    }
}
