//! `GET /v1/origin`: what awaits an Origin at this executor, and the grants that it has seen.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use csb_conflict::Conflict;
use csb_envelope::{Code, DelegationRef, Did, Refusal};
use csb_mem::Step;
use csb_node::{DelegationStatus, Error, Node};
use csb_sig::Grant;
use csb_store::{Page, Query};
use csb_trust::Unconfirmed;
use serde::{Deserialize, Serialize};

use super::caller::Host;
use super::parameters::Parameters;
use super::{Answer, Api};
use crate::blocking;

pub(super) const DELEGATION: &[(&str, &str)] = &[
    ("delegation_id", "The delegation's id. It is required."),
    ("issuer", "Its issuer's DID. It is required."),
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
    /// How many of the three did not fit.
    pub(crate) omitted: usize,
}

/// A grant as it was signed, so that the reader need not take this node's word for its terms.
#[derive(Serialize, Deserialize)]
pub(crate) struct Held {
    pub(crate) grant: Grant,
    pub(crate) status: DelegationStatus,
}

pub(super) async fn overview(State(api): State<Arc<Api>>, Host(caller): Host) -> Answer<Overview> {
    Ok(Json(
        blocking::call(&api.node, move |node| Overview::of(node, &caller.did)).await?,
    ))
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
    parameters.end()?;
    let delegation = DelegationRef::new(issuer.parse()?, &id);
    Ok(Json(
        blocking::call(&api.node, move |node| {
            latest_steps(node, &caller.did, &delegation)
        })
        .await?,
    ))
}

/// The end of a trail, newest first, with no need to page through its past.
pub(crate) fn latest_steps(
    node: &Node,
    reader: &Did,
    delegation: &DelegationRef,
) -> Result<Page<Step>, Error> {
    Ok(node
        .recall(reader)?
        .steps(&Query::new().delegation(delegation).limit(MAX_STEPS))?)
}

impl Overview {
    /// What the seals let `reader` see. A grant's token is content, since its constraints quote
    /// arguments.
    fn of(node: &Node, reader: &Did) -> Result<Self, Error> {
        let mut overview = Self::of_questions(node, reader)?;
        let view = node.view(reader);
        let mut known = view.delegations()?;
        known.retain(|known| view.reader().may_read_content(known.principals()));
        // An active grant's parent is active, so any cut of this order keeps each grant's parent.
        known.sort_by_key(|known| {
            let (grant, has_ended) = (known.grant(), known.status() != DelegationStatus::Active);
            (
                has_ended,
                grant.grantor() != reader,
                known.principals().len(),
                Reverse(grant.issued_at()),
            )
        });
        let mut shown = HashSet::new();
        for known in known {
            let grant = known.grant();
            if grant.parent().is_none_or(|parent| shown.contains(&parent)) {
                shown.insert(grant.digest());
                overview.grants.push(Held {
                    grant: grant.clone(),
                    status: known.status(),
                });
            }
        }
        overview.cut();
        Ok(overview)
    }

    /// Like [`of`](Self::of), without the grants.
    pub(crate) fn of_questions(node: &Node, reader: &Did) -> Result<Self, Error> {
        let domain = node.did().domain();
        if !reader.is_origin() || !reader.is_in(&domain) {
            return Err(Error::Refused(Refusal::new(
                Code::UntrustedRoot,
                format!("{reader} is not an Origin of {domain}"),
                "Only an executor's own Origins may see what awaits them.",
            )));
        }
        Ok(Self {
            conflicts: node.view(reader).conflicts()?,
            mappings: node.unconfirmed_mappings()?,
            grants: Vec::new(),
            omitted: 0,
        })
    }

    /// Holds it to its limits, so that no sender or executor can swamp the page that revokes them.
    pub(crate) fn cut(&mut self) {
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
