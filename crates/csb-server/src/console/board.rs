//! What the console has heard from each executor, and the page's view of it all.

use std::collections::BTreeMap;
use std::sync::Arc;

use csb_conflict::Conflict;
use csb_envelope::{Did, Quoted, Refusal};
use csb_node::{Error, Node, Receiver};
use csb_trust::Unconfirmed;
use serde_json::{Value, json};

use super::remote::Problem;
use super::statements;
use super::tree::{self, Branch, Tree};
use crate::api::origin::Overview;

#[derive(Default)]
pub(super) struct Board {
    pub(super) seats: Vec<Seat>,
}

/// One executor.
#[derive(Clone, Default)]
pub(super) struct Seat {
    pub(super) url: String,
    /// Only ever the person's word.
    pub(super) did: Option<Did>,
    pub(super) claimed: Option<Did>,
    /// Kept when a later read fails, so that a decision can still be signed and carried by hand.
    pub(super) report: Option<Arc<Report>>,
    pub(super) problem: Option<Problem>,
    /// How many reads have begun, and the latest of them that has ended.
    pub(super) asked: u64,
    pub(super) answered: u64,
}

/// An executor's [`Overview`], once checked.
pub(super) struct Report {
    conflicts: Vec<Conflict>,
    mappings: Vec<Unconfirmed>,
    approvals: usize,
    branches: Vec<Branch>,
    omitted: usize,
    /// Whether the executor has pages that were not read.
    has_more: bool,
    discarded: usize,
}

impl Board {
    pub(super) fn seat(&mut self, url: String) -> Result<usize, Refusal> {
        if self.seats.iter().any(|seat| seat.url == url) {
            return Err(Refusal::malformed(
                format!("the executor {} is given twice", Quoted::new(&url)),
                "Give each executor once.",
            ));
        }
        self.seats.push(Seat {
            url,
            ..Seat::default()
        });
        Ok(self.seats.len() - 1)
    }

    /// Records who answers at a seat, for the rest of this launch.
    pub(super) fn identify(
        &mut self,
        executor: usize,
        did: Did,
        origin: &Did,
    ) -> Result<(), Refusal> {
        let taken = self
            .seats
            .iter()
            .find(|seat| seat.did.as_ref() == Some(&did));
        let reason = if did == *origin {
            format!("{did} is this home, which the console reads directly")
        } else if let Some(taken) = taken {
            format!(
                "{did} is already the executor at {}",
                Quoted::new(&taken.url)
            )
        } else if let Some(seat) = self
            .seats
            .get_mut(executor)
            .filter(|seat| seat.did.is_none())
        {
            (seat.did, seat.claimed, seat.problem) = (Some(did), None, None);
            return Ok(());
        } else {
            "no executor there is waiting to be identified".into()
        };
        Err(Refusal::malformed(
            reason,
            "Check who runs at each address, and give one address for each executor.",
        ))
    }

    /// Checks that `did` is one of the executors, or the Origin's own home.
    pub(super) fn check_seated(&self, did: &Did, origin: &Did) -> Result<(), Refusal> {
        if did == origin || self.seats.iter().any(|seat| seat.did.as_ref() == Some(did)) {
            return Ok(());
        }
        Err(Refusal::malformed(
            format!("{did} is not one of this console's executors"),
            "Start the console with --executor for it.",
        ))
    }

    /// The executors as receivers of the home's statements.
    pub(super) fn receivers(&self) -> Vec<Receiver> {
        self.seats.iter().map(Seat::receiver).collect()
    }

    pub(super) fn view(&self, node: &Node) -> Result<Value, Error> {
        let (origin, directory) = (node.did(), node.directory()?);
        let home = node.view(origin).delegations()?;
        let own = Report::new(Overview::of_questions(node, origin)?, node)?;
        let reports = self
            .seats
            .iter()
            .filter_map(|seat| Some((seat.did.as_ref()?, seat.report.as_deref()?)));
        let (mut conflicts, mut mappings, mut branches) = (Vec::new(), Vec::new(), Vec::new());
        let mut approvals = Vec::new();
        for (executor, report) in [(origin, &own)].into_iter().chain(reports) {
            conflicts.extend(
                report
                    .conflicts
                    .iter()
                    .map(|open| json!({"executor": executor, "conflict": open})),
            );
            mappings.extend(
                report
                    .mappings
                    .iter()
                    .map(|open| json!({"executor": executor, "mapping": open})),
            );
            if report.approvals > 0 {
                approvals.push(json!({"executor": executor, "count": report.approvals}));
            }
            branches.push((executor, report.branches.as_slice()));
        }
        let others = directory
            .principals()
            .map(|known| known.did())
            .filter(|did| *did != origin);
        Ok(json!({
            "origin": origin,
            "aliases": directory.aliases().collect::<BTreeMap<_, _>>(),
            "principals": others.collect::<std::collections::BTreeSet<_>>(),
            "executors": self.seats.iter().map(Seat::to_json).collect::<Vec<_>>(),
            "grants": Tree::new(origin, &home, &branches).into_json(&|grant| node.statements().has_revoked(grant).unwrap_or(false), node.now()),
            "conflicts": conflicts,
            "mappings": mappings,
            "approvals": approvals,
            "has_more_at_home": own.has_more || own.omitted > 0,
            "statements": statements::latest(node, &self.receivers())?,
        }))
    }
}

impl Seat {
    fn receiver(&self) -> Receiver {
        (self.did.as_ref()).map_or_else(|| Receiver::unnamed(&self.url), Receiver::executor)
    }

    fn to_json(&self) -> Value {
        let report = self.report.as_deref();
        json!({
            "url": self.url,
            "did": self.did,
            "claimed": self.claimed,
            "is_read": report.is_some(),
            "problem": self.problem,
            "omitted": report.map_or(0, |report| report.omitted),
            "has_more": report.is_some_and(|report| report.has_more),
            "discarded": report.map_or(0, |report| report.discarded),
        })
    }
}

impl Report {
    pub(super) fn new(mut overview: Overview, node: &Node) -> Result<Self, Error> {
        overview.cut();
        let reported = overview.grants.len();
        let branches = tree::check(overview.grants, node.did(), &*node.directory()?, node.now());
        Ok(Self {
            conflicts: overview.conflicts,
            mappings: overview.mappings,
            approvals: overview.approvals,
            omitted: overview.omitted,
            has_more: overview.next.is_some(),
            discarded: reported - branches.len(),
            branches,
        })
    }
}
