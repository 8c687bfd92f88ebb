//! `GET /v1/origin`: what awaits an Origin at this executor, and the grants that it has seen.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use csb_conflict::Conflict;
use csb_envelope::{Code, DelegationRef, Did, Refusal};
use csb_mem::Step;
use csb_node::{DelegationStatus, Error, Node, View};
use csb_sig::Grant;
use csb_store::Page;
use csb_trust::Unconfirmed;
use serde::{Deserialize, Serialize};

use self::cursor::Cursor;
use super::caller::Host;
use super::parameters::Parameters;
use super::{Answer, Api};
use crate::blocking;

mod cursor;

pub(super) const PAGE: &[(&str, &str)] = &[
    (
        "limit",
        "The most grants in a page, from 1 to the default of 1000. It bounds the other two lists too.",
    ),
    ("cursor", "The `next` of the page before."),
];

pub(super) const TRAIL: &[(&str, &str)] = &[
    ("delegation_id", "The delegation's id. It is required."),
    ("issuer", "Its issuer's DID. It is required."),
    (
        "limit",
        "The size of a page, from 1 to 1000. The default is 100.",
    ),
    ("cursor", "The `next` of the page before."),
];

const MAX_QUESTIONS: usize = 100;
const MAX_QUESTION_BYTES: usize = 1 << 20;
/// More sides, steps or targets than one question ever has.
const MAX_PARTS: usize = 128;
const MAX_GRANTS: usize = 1000;
pub(crate) const MAX_STEPS: usize = 100;

#[derive(Serialize, Deserialize)]
pub(crate) struct Overview {
    /// Oldest first.
    pub(crate) conflicts: Vec<Conflict>,
    pub(crate) mappings: Vec<Unconfirmed>,
    /// Each after its parent.
    pub(crate) grants: Vec<Held>,
    /// How many of the three were read and did not fit.
    pub(crate) omitted: usize,
    /// The cursor of the next page, if more follow.
    #[serde(default)]
    pub(crate) next: Option<String>,
}

/// A grant as it was signed, so that the reader need not take this node's word for its terms.
#[derive(Serialize, Deserialize)]
pub(crate) struct Held {
    pub(crate) grant: Grant,
    pub(crate) status: DelegationStatus,
}

pub(super) async fn overview(
    State(api): State<Arc<Api>>,
    Host(caller): Host,
    mut parameters: Parameters,
) -> Answer<Overview> {
    let limit = parameters.take_limit(MAX_GRANTS)?;
    let cursor = parameters.take_cursor()?.unwrap_or(Cursor::START);
    parameters.end()?;
    let page = blocking::call(&api.node, move |node| {
        Overview::page(node, &caller.did, cursor, limit)
    });
    Ok(Json(page.await?))
}

/// A delegation that this executor has never seen has an empty trail.
pub(super) async fn trail(
    State(api): State<Arc<Api>>,
    Host(caller): Host,
    mut parameters: Parameters,
) -> Answer<Page<Step>> {
    let (Some(id), Some(issuer)) = (
        parameters.take("delegation_id")?,
        parameters.take("issuer")?,
    ) else {
        return Err(Refusal::malformed(
            "the query names no delegation",
            "Give `delegation_id` and `issuer`.",
        )
        .into());
    };
    let page = parameters.take_page(MAX_STEPS)?;
    parameters.end()?;
    let delegation = DelegationRef::new(issuer.parse()?, &id);
    Ok(Json(
        blocking::call(&api.node, move |node| {
            Ok(node
                .recall(&caller.did)?
                .steps(&page.delegation(&delegation))?)
        })
        .await?,
    ))
}

impl Overview {
    /// The first page, without the grants.
    #[cfg(feature = "console")]
    pub(crate) fn of_questions(node: &Node, reader: &Did) -> Result<Self, Error> {
        let cursor = Cursor {
            grants: None,
            ..Cursor::START
        };
        Self::page(node, reader, cursor, MAX_QUESTIONS)
    }

    /// What the seals let `reader` see of the next `limit` items of each list.
    fn page(node: &Node, reader: &Did, from: Cursor, limit: usize) -> Result<Self, Error> {
        let domain = node.did().domain();
        if !reader.is_origin() || !reader.is_in(&domain) {
            return Err(Error::Refused(Refusal::new(
                Code::UntrustedRoot,
                format!("{reader} is not an Origin of {domain}"),
                "Only an executor's own Origins may see what awaits them.",
            )));
        }
        let (view, questions) = (node.view(reader), limit.min(MAX_QUESTIONS));
        let conflicts = from
            .conflicts
            .map(|after| view.conflicts_after(after, questions));
        let (conflicts, more_conflicts) = conflicts.transpose()?.unwrap_or_default();
        let mappings = from
            .mappings
            .map(|given| mappings_after(node, given, questions));
        let (mappings, more_mappings) = mappings.transpose()?.unwrap_or_default();
        let grants = from.grants.map(|after| grants_after(&view, after, limit));
        let (grants, more_grants) = grants.transpose()?.unwrap_or_default();
        let next = Cursor {
            conflicts: more_conflicts.map(Some),
            mappings: more_mappings,
            grants: more_grants.map(Some),
        };
        let mut page = Self {
            conflicts,
            mappings,
            grants,
            omitted: 0,
            next: (!next.is_end()).then(|| next.to_string()),
        };
        page.cut(reader);
        Ok(page)
    }

    /// Adds the page that follows. [`cut`](Self::cut) chooses what to keep of the two.
    #[cfg(feature = "console")]
    pub(crate) fn extend(&mut self, page: Self) {
        self.conflicts.extend(page.conflicts);
        self.mappings.extend(page.mappings);
        self.grants.extend(page.grants);
        self.omitted = self.omitted.saturating_add(page.omitted);
        self.next = page.next;
    }

    /// Holds it to its limits, so that no sender or executor can swamp the page that revokes them.
    pub(crate) fn cut(&mut self, reader: &Did) {
        let count = |all: &Self| all.conflicts.len() + all.mappings.len() + all.grants.len();
        let before = count(self);
        cut_questions(&mut self.conflicts, |open| {
            open.incumbents().count() + open.steps().len()
        });
        cut_questions(&mut self.mappings, |open| open.targets().len());
        rank(&mut self.grants, reader);
        self.grants.truncate(MAX_GRANTS);
        self.omitted = self.omitted.saturating_add(before - count(self));
    }
}

fn mappings_after(
    node: &Node,
    given: usize,
    limit: usize,
) -> Result<(Vec<Unconfirmed>, Option<usize>), Error> {
    let mut rest = node.unconfirmed_mappings()?.into_iter().skip(given);
    let page = rest.by_ref().take(limit).collect();
    Ok((page, rest.next().map(|_| given + limit)))
}

/// A grant's token is content, since its constraints quote arguments.
fn grants_after(
    view: &View,
    after: Option<u64>,
    limit: usize,
) -> Result<(Vec<Held>, Option<u64>), Error> {
    let (mut known, next) = view.delegations_after(after, limit)?;
    known.retain(|known| view.reader().may_read_content(known.principals()));
    known.sort_by_key(|known| known.principals().len());
    let (mut shown, mut grants) = (HashSet::new(), Vec::new());
    for known in known {
        let (grant, status) = (known.grant().clone(), known.status());
        // On a later page, the parent may have been on an earlier one.
        if after.is_some() || grant.parent().is_none_or(|parent| shown.contains(&parent)) {
            shown.insert(grant.digest());
            grants.push(Held { grant, status });
        }
    }
    Ok((grants, next))
}

/// Puts first the active, then the reader's own, the nearest to their root and the newest.
///
/// A grant ranks no higher than its parent, so any cut of this order keeps each grant's parent.
fn rank(grants: &mut [Held], reader: &Did) {
    let mut standings = HashMap::new();
    for Held { grant, status } in &*grants {
        let above = grant.parent().and_then(|parent| standings.get(&parent));
        let (has_ended, depth): (bool, usize) = above.copied().unwrap_or_default();
        let has_ended = has_ended || *status != DelegationStatus::Active;
        standings.insert(grant.digest(), (has_ended, depth + 1));
    }
    grants.sort_by_cached_key(|Held { grant, .. }| {
        let (has_ended, depth) = standings.get(&grant.digest()).copied().unwrap_or_default();
        (
            has_ended,
            grant.grantor() != reader,
            depth,
            Reverse(grant.issued_at()),
        )
    });
}

fn cut_questions<T: Serialize>(questions: &mut Vec<T>, parts: impl Fn(&T) -> usize) {
    let mut room = MAX_QUESTION_BYTES;
    questions.retain(|question| {
        let size = serde_json::to_vec(question).map_or(usize::MAX, |json| json.len());
        let left = room
            .checked_sub(size)
            .filter(|_| parts(question) <= MAX_PARTS);
        left.map(|left| room = left).is_some()
    });
    questions.truncate(MAX_QUESTIONS);
}
