//! The grants, conflicts, jobs and kept text of the working state, as the seals let one principal see them (§7.3).

use csb_conflict::{Conflict, ConflictId, ConflictLog, Party};
use csb_envelope::{Did, InstructionId, Timestamp};
use csb_mem::{DelegationStatus, EventKind, Reader};
use csb_store::Query;

use crate::engine::job::{JobSummary, Owner};
use crate::engine::state::State;
use crate::engine::state::contents::KeptText;
use crate::engine::state::delegation::Delegation;
use crate::error::Error;
use crate::node::Node;

/// How many conflicts are read under one lock.
const CONFLICTS_PER_LOCK: usize = 64;

const JOBS_PER_PAGE: usize = 200;

/// Where a page of open conflicts ended: when the last one opened, and its id.
type ConflictCursor = (Timestamp, ConflictId);

/// What one principal may see of a node's grants and conflicts, from [`Node::view`].
///
/// [`Reader`] makes every decision, as it does for [`Node::recall`].
#[derive(Clone, Debug)]
pub struct View {
    node: Node,
    reader: Reader,
}

impl Node {
    /// The node's grants and conflicts as `reader` may see them. The caller makes sure who that is.
    pub fn view(&self, reader: &Did) -> View {
        View {
            node: self.clone(),
            reader: Reader::new(reader, self.did(), self.now())
                .ranked_by(&self.last_seen_directory()),
        }
    }
}

impl View {
    /// Who reads.
    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    /// The grants that the node has issued or verified, oldest first. A private one that has ended
    /// is for its Origin alone.
    pub fn delegations(&self) -> Result<Vec<Delegation>, Error> {
        Ok(self.readable(self.node.delegations()?))
    }

    /// What the reader may see of a page of [`Node::delegations_after`]. Only the cursor says
    /// whether more follow.
    pub fn delegations_after(
        &self,
        after: Option<u64>,
        limit: usize,
    ) -> Result<(Vec<Delegation>, Option<u64>), Error> {
        let (known, next) = self.node.delegations_after(after, limit)?;
        Ok((self.readable(known), next))
    }

    fn readable(&self, mut known: Vec<Delegation>) -> Vec<Delegation> {
        let all_private = self.node.config().private;
        known.retain(|known| {
            let has_ended = known.status() != DelegationStatus::Active;
            let is_private = known.private || all_private;
            (self.reader).may_read_delegation(known.principals(), is_private, has_ended)
        });
        known
    }

    /// What was asked and answered in the instruction `id`, if `memory.keep_text` has kept that, and
    /// the reader may read it.
    pub fn text(&self, id: InstructionId) -> Result<Option<KeptText>, Error> {
        self.node.read(|state| {
            let (owner, text) = state.contents.texts.get(id)?;
            state.may_read_work(&self.reader, &owner).then_some(text)
        })
    }

    /// Whether the reader may read and cancel the work that `owner` ordered.
    pub fn may_read(&self, owner: &Owner) -> Result<bool, Error> {
        self.node
            .read(|state| state.may_read_work(&self.reader, owner))
    }

    /// What the reader may see of a page of the guards' open jobs, and the cursor to pass as `after` if
    /// more may follow.
    pub fn jobs(&self, after: Option<u64>) -> Result<(Vec<JobSummary>, Option<u64>), Error> {
        self.node.catch_up()?;
        self.node.read(|state| {
            let mut open = state.jobs.open_after(after.unwrap_or(0)).peekable();
            let page: Vec<_> = open.by_ref().take(JOBS_PER_PAGE).collect();
            let next = open.peek().and(page.last()).map(|last| last.number);
            let shown = page
                .iter()
                .filter(|job| state.may_read_work(&self.reader, &job.owner));
            (shown.map(|job| JobSummary::of(job)).collect(), next)
        })
    }

    /// The conflicts that await a vote or the Origin, oldest first.
    ///
    /// One with a private side is left out unless the reader may read each such side. A side's
    /// arguments are left out unless the reader may read its content.
    pub fn conflicts(&self) -> Result<Vec<Conflict>, Error> {
        Ok(self.conflicts_after(None, usize::MAX)?.0)
    }

    /// Up to `limit` of the open conflicts that the reader may see, and the cursor to pass as `after`
    /// if more follow.
    pub fn conflicts_after(
        &self,
        mut after: Option<ConflictCursor>,
        limit: usize,
    ) -> Result<(Vec<Conflict>, Option<ConflictCursor>), Error> {
        self.node.catch_up()?;
        let (mut shown, limit) = (Vec::new(), limit.max(1));
        loop {
            let batch;
            (batch, after) = self.batch_of_conflicts(after)?;
            shown.extend(batch);
            if shown.len() > limit {
                shown.truncate(limit);
                let next = shown.last().map(|last| (last.opened_at(), last.id()));
                return Ok((shown, next));
            }
            if after.is_none() {
                return Ok((shown, None));
            }
        }
    }

    /// What the reader may see of the next few conflicts. The cursor may name one that is sealed.
    fn batch_of_conflicts(
        &self,
        after: Option<ConflictCursor>,
    ) -> Result<(Vec<Conflict>, Option<ConflictCursor>), Error> {
        let (open, next) = self.node.read(|state| {
            let mut rest = state.arbiter.conflicts_after(after);
            let page = rest.by_ref().take(CONFLICTS_PER_LOCK);
            let page = Vec::from_iter(page.map(|open| (self.may_read_sides(state, &open), open)));
            let next = rest.next().and(page.last());
            let next = next.map(|(_, last)| (last.opened_at(), last.id()));
            (page, next)
        })?;
        let mut shown = Vec::new();
        for (by_state, conflict) in open {
            if by_state.map_or_else(|| self.may_read_private_conflict(conflict.id()), Ok)? {
                let may_read = |side: &Party| self.reader.may_read_content(side.principals());
                shown.push(Conflict::clone(&conflict).with_args_of(may_read));
            }
        }
        Ok((shown, next))
    }

    /// The logs of the latest `limit` settled conflicts that the reader may see, newest first.
    pub fn settled_conflicts(&self, limit: usize) -> Result<Vec<ConflictLog>, Error> {
        self.logs(Query::new(), limit)
    }

    /// How a conflict was settled, with its whole decision chain. `None` while it is open, or if a
    /// seal hides it.
    pub fn conflict_log(&self, id: ConflictId) -> Result<Option<ConflictLog>, Error> {
        Ok(self.logs(Query::new().conflict(&id.to_string()), 1)?.pop())
    }

    /// Whether the ledger's seals let the reader read every side of a private conflict.
    pub fn may_read_private_conflict(&self, id: ConflictId) -> Result<bool, Error> {
        let recall = self.node.recall(self.reader.did())?;
        Ok(recall.may_read_private_conflict(&id.to_string())?)
    }

    /// Whether the reader may see the open `conflict`.
    pub(super) fn may_read_conflict(&self, conflict: &Conflict) -> Result<bool, Error> {
        let by_state = self
            .node
            .read(|state| self.may_read_sides(state, conflict))?;
        by_state.map_or_else(|| self.may_read_private_conflict(conflict.id()), Ok)
    }

    /// `None` if the private side has ended and is not described, so that only the ledger knows it.
    fn may_read_sides(&self, state: &State, conflict: &Conflict) -> Option<bool> {
        let may_read = |side: &Party| {
            let task = state.instructions.find(side.id());
            let has_ended = match task.map(|task| task.grant()) {
                Some(Some(grant)) => (state.grants.find(grant))
                    .is_none_or(|known| !state.as_it_stands(known, self.node.now()).is_active()),
                _ => state.arbiter.standing(side.id()).is_none(),
            };
            (self.reader).may_read_delegation(side.principals(), side.is_private(), has_ended)
        };
        let involved = Vec::from_iter(state.arbiter.involved(conflict.id()));
        let sides = || involved.iter().map(|it| &**it).chain(conflict.incumbents());
        (!conflict.is_private() || sides().any(Party::is_private)).then(|| sides().all(may_read))
    }

    fn logs(&self, query: Query, limit: usize) -> Result<Vec<ConflictLog>, Error> {
        let recall = self.node.recall(self.reader.did())?;
        let (mut logs, mut query) = (Vec::new(), Some(query.kind(EventKind::Conflict)));
        while let Some(asked) = query.filter(|_| logs.len() < limit) {
            let page = recall.steps(&asked)?;
            query = page.next.map(|next| asked.after(next));
            for mut step in page.items {
                let log = step.event.detail.remove("log");
                let log = log.and_then(|log| serde_json::from_value(log).ok());
                // Each side has a record with the same log, and they stand together.
                logs.extend(log.filter(|log| logs.last() != Some(log)));
            }
        }
        logs.truncate(limit);
        Ok(logs)
    }
}
