//! Finding pieces of work in the ledger.

use std::collections::HashMap;

use csb_conflict::ConflictLog;
use csb_envelope::{DelegationRef, Did, Digest, InstructionId};
use csb_mem::{Event, EventKind, Step};
use csb_sig::rules::Charge;
use csb_sig::{Chain, Grant};
use csb_store::{Query, Recall};
use serde::Deserialize;

use super::Oversight;
use crate::engine::oversight::asked::cut;
use crate::engine::oversight::work::{
    Only, Ruling, Work, WorkPage, WorkQuery, attempts, is_refusal_on_arrival,
};
use crate::error::Error;

/// The most pieces of work on a page, and the most that can be asked for by name.
const PAGE: usize = 25;
const MAX_NAMED: usize = 200;

/// A page ends once it has cost this much. Reading one record costs 1, and one instruction's story 8.
const BUDGET: usize = 2400;
const STORY_COST: usize = 8;

/// The kinds of record in an instruction's story, but for refusals, of which a sender can cause any number.
const STORY: [EventKind; 8] = [
    EventKind::Pending,
    EventKind::Approval,
    EventKind::Admitted,
    EventKind::Started,
    EventKind::Completed,
    EventKind::Failed,
    EventKind::NotActed,
    EventKind::Stopped,
];

/// One call's reading of the ledger.
struct History<'a> {
    oversight: &'a Oversight,
    recall: Recall,
    /// Each renewal of the grants that have been looked up.
    grants: HashMap<DelegationRef, Vec<Grant>>,
}

impl Oversight {
    /// A page of what was asked of this executor and how it ended, for as long as the ledger keeps that.
    pub fn work(&self, query: &WorkQuery) -> Result<WorkPage, Error> {
        let is_suspended = self.node.read(|state| {
            let check = |agent| state.suspensions.check([agent], state.directory());
            query.agent.iter().any(|agent| check(agent).is_err())
        })?;
        // The records of what a suspension has stopped are written in batches.
        if is_suspended {
            self.node.finish_reviews()?;
        }
        let mut history = History::of(self, self.view.reader().did())?;
        let mut page = WorkPage {
            items: Vec::new(),
            next: None,
            reached: None,
            is_suspended,
            has_sealed_stop: false,
            keeps_text: self.node.config().memory.keep_text,
        };
        if is_suspended && query.only == Some(Only::Unconfirmed) {
            let mut all = page.clone();
            History::of(self, self.node.did())?.list(query, &mut all)?;
            let stops = Vec::from_iter(all.items.iter().map(|it| it.instruction_id));
            page.has_sealed_stop = history.latest_of(&stops)?.len() < stops.len();
        }
        match (&query.conflict, query.instructions.as_slice()) {
            (None, []) => history.list(query, &mut page)?,
            (None, named) => page.items = history.latest_of(named)?,
            (Some(conflict), _) => page.items = history.latest_of(&history.sides_of(conflict)?)?,
        }
        let kept_whole = usize::from(query.whole);
        page.items.iter_mut().skip(kept_whole).for_each(shorten);
        Ok(page)
    }
}

impl<'a> History<'a> {
    fn of(oversight: &'a Oversight, reader: &Did) -> Result<Self, Error> {
        Ok(Self {
            recall: oversight.node.recall(reader)?,
            oversight,
            grants: HashMap::new(),
        })
    }

    fn list(&mut self, query: &WorkQuery, page: &mut WorkPage) -> Result<(), Error> {
        let kinds = Only::kinds(query.only);
        let mut records = Query::new().kinds(kinds).limit(2 * PAGE);
        let is_stops = matches!(query.only, Some(Only::Stopped | Only::Unconfirmed));
        let agent = (query.agent.iter()).filter(|it| !is_stops || *it != self.oversight.node.did());
        records = agent.fold(records, Query::involving);
        records = query.under.iter().fold(records, Query::under);
        records = query.from.into_iter().fold(records, Query::since);
        records = query.until.into_iter().fold(records, Query::until);

        let (mut after, mut cost) = (query.cursor.map(Into::into), 0);
        loop {
            let found =
                (self.recall).steps(&after.into_iter().fold(records.clone(), Query::after))?;
            for step in found.items {
                let (record, at) = (step.audit_id, step.timestamp);
                cost += if is_refusal_on_arrival(&step.event) {
                    1
                } else {
                    STORY_COST
                };
                let attempt = self.attempt_around(step)?;
                // Work is listed at the first of its records that the query finds.
                let first = attempt.iter().find(|it| kinds.contains(&it.event.kind));
                let work = Work::of(&attempt, self.oversight.now())
                    .filter(|_| first.is_some_and(|first| first.audit_id == record))
                    .filter(|work| query.only.is_none_or(|only| only.includes(work.outcome)));
                let is_full = page.items.len() == PAGE;
                match (work, page.items.last_mut()) {
                    (Some(work), Some(later)) if work.is_repeated_by(later) => {
                        *later = Work {
                            at: later.at,
                            changed_at: later.changed_at,
                            repeats: later.repeats + 1,
                            ..work
                        };
                    }
                    (Some(_), _) if is_full => return Ok(()),
                    (Some(work), _) => page.items.push(Work {
                        cursor: record,
                        at,
                        ..self.complete(work, &attempt)?
                    }),
                    (None, _) => {}
                }
                (page.next, page.reached) = (Some(record), Some(at));
            }
            after = found.next;
            if after.is_none() {
                page.next = None;
            }
            if after.is_none() || cost >= BUDGET {
                return Ok(());
            }
        }
    }

    /// The latest attempt at each of `instructions` that was taken on, or else its latest refusal.
    fn latest_of(&mut self, instructions: &[InstructionId]) -> Result<Vec<Work>, Error> {
        let mut found = Vec::new();
        for id in instructions.iter().take(MAX_NAMED) {
            let latest = |kinds| Query::new().instruction(*id).kinds(kinds).limit(1);
            let step = match self.recall.steps(&latest(&STORY))?.items.pop() {
                Some(step) => Some(step),
                None => self
                    .recall
                    .steps(&latest(&[EventKind::Refused]))?
                    .items
                    .pop(),
            };
            let attempt = step.map(|it| self.attempt_around(it)).transpose()?;
            let attempt = attempt.unwrap_or_default();
            if let Some(work) = Work::of(&attempt, self.oversight.now()) {
                found.push(self.complete(work, &attempt)?);
            }
        }
        Ok(found)
    }

    fn sides_of(&self, conflict: &str) -> Result<Vec<InstructionId>, Error> {
        let records = Query::new()
            .conflict(conflict)
            .oldest_first()
            .limit(MAX_NAMED);
        let mut sides = Vec::new();
        for step in self.recall.steps(&records)?.items {
            sides.extend(step.event.instruction_id.filter(|id| !sides.contains(id)));
        }
        Ok(sides)
    }

    /// The records of the attempt that `step` belongs to, oldest first.
    fn attempt_around(&self, step: Step) -> Result<Vec<Step>, Error> {
        let Some(id) = (step.event.instruction_id).filter(|_| !is_refusal_on_arrival(&step.event))
        else {
            return Ok(vec![step]);
        };
        let all = Query::new().instruction(id).limit(Query::MAX_LIMIT);
        let mut story = self.recall.steps(&all.clone().kinds(&STORY))?.items;
        if story.iter().any(|it| it.event.kind == EventKind::Pending) {
            let refusals = self
                .recall
                .steps(&all.kind(EventKind::Refused).oldest_first())?;
            story.extend(
                (refusals.items.into_iter()).filter(|it| !is_refusal_on_arrival(&it.event)),
            );
        }
        let record = step.audit_id;
        story.push(step);
        story.sort_by_key(|it| it.audit_id);
        story.dedup_by_key(|it| it.audit_id);
        let mut attempts = attempts(story).into_iter();
        let around = attempts.find(|attempt| attempt.iter().any(|it| it.audit_id == record));
        Ok(around.unwrap_or_default())
    }

    /// Adds to `work` what the records of its `attempt` do not hold.
    fn complete(&mut self, mut work: Work, attempt: &[Step]) -> Result<Work, Error> {
        let Some(arrival) = attempt
            .first()
            .filter(|it| !is_refusal_on_arrival(&it.event))
        else {
            return Ok(work);
        };
        // A later attempt's text takes the place of an earlier one's.
        let text = self.oversight.view.text(work.instruction_id)?;
        work.text = text.filter(|text| text.at == arrival.timestamp);
        work.charges = self.charges(&arrival.event)?;
        if let Some(id) = attempt
            .iter()
            .rev()
            .find_map(|it| it.event.text("conflict_id"))
        {
            let records = Query::new().conflict(id).kind(EventKind::Conflict);
            let records = self
                .recall
                .steps(&records.instruction(work.instruction_id).limit(1))?;
            let log = records
                .items
                .first()
                .and_then(|it| it.event.detail.get("log"));
            let log = log.and_then(|log| ConflictLog::deserialize(log).ok());
            work.ruling = log.map(|log| Ruling {
                conflict_id: id.into(),
                method: log.method(),
                by: log.resolved_by().parse().ok(),
            });
        }
        Ok(work)
    }

    /// What the grants' rules take for the instruction that `arrival` records. No record holds that.
    fn charges(&mut self, arrival: &Event) -> Result<Vec<Charge>, Error> {
        let mut wanted: Option<Digest> = arrival.text("grant").and_then(|it| it.parse().ok());
        let mut chain = Vec::new();
        for name in arrival.delegations.iter().rev() {
            let Some(digest) = wanted else { break };
            let mut renewals = self.renewals_of(name)?.iter();
            let Some(grant) = renewals.find(|grant| grant.digest() == digest) else {
                return Ok(Vec::new());
            };
            wanted = grant.parent();
            chain.insert(0, grant.clone());
        }
        let rules = arrival.detail.get("deciding_rules");
        let rules = rules
            .and_then(|it| Vec::deserialize(it).ok())
            .unwrap_or_default();
        let (instruction, executor) = (arrival.instruction.as_ref(), self.oversight.node.did());
        let allowance = Chain::from_iter(chain).allow_as_recorded(instruction, executor, &rules);
        Ok(allowance.map(|it| it.charges().into()).unwrap_or_default())
    }

    fn renewals_of(&mut self, name: &DelegationRef) -> Result<&[Grant], Error> {
        if !self.grants.contains_key(name) {
            let records = Query::new().delegation(name).kind(EventKind::Granted);
            let records = self.recall.steps(&records.limit(Query::MAX_LIMIT))?.items;
            let tokens = records.iter().filter_map(|it| it.event.tokens.first());
            let grants = tokens.filter_map(|token| token.parse().ok()).collect();
            self.grants.insert(name.clone(), grants);
        }
        Ok(self.grants.get(name).map_or(&[], Vec::as_slice))
    }
}

fn shorten(work: &mut Work) {
    work.asked.iter_mut().for_each(|asked| asked.cut());
    if let Some(text) = &mut work.text {
        text.is_cut |= cut(&mut text.asked) | text.answered.as_mut().is_some_and(cut);
    }
}
