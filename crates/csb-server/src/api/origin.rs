//! `GET /v1/origin`: what awaits an Origin at this executor, and the grants that it has seen.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use csb_conflict::Conflict;
use csb_envelope::{DelegationRef, Did, Refusal};
use csb_mem::Step;
use csb_node::{DelegationStatus, Error, Node};
use csb_sig::Grant;
use csb_store::Page;
use csb_trust::Unconfirmed;
use serde::Serialize;

use self::cursor::Cursor;
use super::caller::Host;
use super::parameters::Parameters;
use super::{Answer, Api};
use crate::blocking;

mod cursor;
mod grants;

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
const MAX_STEPS: usize = 100;

#[derive(Serialize)]
pub(super) struct Overview {
    /// Oldest first.
    conflicts: Vec<Conflict>,
    mappings: Vec<Unconfirmed>,
    /// Each after its parent.
    grants: Vec<Held>,
    /// How many conflicts, mappings and grants were read and did not fit.
    omitted: usize,
    /// The cursor of the next page, if more follow.
    next: Option<String>,
}

/// A grant as it was signed, so that the reader need not take this node's word for its terms.
#[derive(Serialize)]
struct Held {
    grant: Grant,
    status: DelegationStatus,
}

pub(super) async fn overview(
    State(api): State<Arc<Api>>,
    Host(caller): Host,
    mut parameters: Parameters,
) -> Answer<Overview> {
    let limit = parameters.take_limit(MAX_GRANTS)?;
    let cursor = parameters.take_cursor()?.unwrap_or_default();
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
    /// What the seals let `reader` see of the next `limit` items of each list.
    fn page(node: &Node, reader: &Did, from: Cursor, limit: usize) -> Result<Self, Error> {
        node.oversight(reader)?;
        let (view, questions) = (node.view(reader), limit.min(MAX_QUESTIONS));
        let (conflicts, more_conflicts) = from.conflicts.page(|after| {
            let (mut open, next) = view.conflicts_after(after, questions)?;
            let last = fit(&mut open, questions).map(|last| (last.opened_at(), last.id()));
            Ok((open, last.or(next)))
        })?;
        let (mappings, more_mappings) = from.mappings.page(|after| {
            let key = |open: &Unconfirmed| (open.source_domain().clone(), open.scope().clone());
            let mut open = node.unconfirmed_mappings()?;
            open.retain(|open| Some(key(open)) > after);
            let last = fit(&mut open, questions).map(key);
            Ok((open, last))
        })?;
        let (grants, more_grants) =
            (from.grants).page(|after| grants::page(&view, after, limit))?;
        let next = Cursor {
            conflicts: more_conflicts,
            mappings: more_mappings,
            grants: more_grants,
        };
        let mut page = Self {
            conflicts,
            mappings,
            grants,
            omitted: 0,
            next: (!next.is_end()).then(|| next.to_string()),
        };
        page.cut();
        Ok(page)
    }

    /// Holds it to its limits, so that no sender can swamp the reader.
    fn cut(&mut self) {
        let count = |all: &Self| all.conflicts.len() + all.mappings.len() + all.grants.len();
        let before = count(self);
        cut_questions(&mut self.conflicts, |open| {
            open.incumbents().count() + open.steps().len()
        });
        cut_questions(&mut self.mappings, |open| open.targets().len());
        self.grants.truncate(MAX_GRANTS);
        self.omitted = self.omitted.saturating_add(before - count(self));
    }
}

/// Keeps as many of the first `questions` as make a page. Returns the last of them if any are left.
fn fit<T: Serialize>(questions: &mut Vec<T>, limit: usize) -> Option<&T> {
    let mut bytes = 0_usize;
    let fitting = questions.iter().take(limit).take_while(|question| {
        bytes = bytes.saturating_add(size(question));
        bytes <= MAX_QUESTION_BYTES
    });
    let count = fitting.count().max(1);
    let has_more = count < questions.len();
    questions.truncate(count);
    questions.last().filter(|_| has_more)
}

fn cut_questions<T: Serialize>(questions: &mut Vec<T>, parts: impl Fn(&T) -> usize) {
    let mut room = MAX_QUESTION_BYTES;
    questions.retain(|question| {
        let left = room
            .checked_sub(size(question))
            .filter(|_| parts(question) <= MAX_PARTS);
        left.map(|left| room = left).is_some()
    });
    questions.truncate(MAX_QUESTIONS);
}

fn size(question: &impl Serialize) -> usize {
    serde_json::to_vec(question).map_or(usize::MAX, |json| json.len())
}
