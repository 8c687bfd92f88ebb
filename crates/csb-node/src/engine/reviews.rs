//! Ending what a change has left without authority.
//!
//! A revocation, a block or a change of keys or trust is one row, and holds from the commit that
//! stores it. A review then finds the grants and instructions that it ends, a batch at a time, and
//! writes their records and the host's events. Meanwhile nothing may lose to an instruction that has
//! no authority. So the arbiter's timers are paused, a newcomer with a rival waits, and a vote or a
//! decision has its own sides reviewed first.

use std::collections::BTreeMap;
use std::sync::Arc;

use csb_conflict::ConflictId;
use csb_envelope::{Digest, Domain, InstructionId, Scope, Timestamp};

use crate::engine::Engine;
use crate::engine::phase::Transition;
use crate::engine::standing::Finding;
use crate::engine::state::State;
use crate::engine::state::delegation::Delegation;
use crate::engine::state::host_events::HostEventKind;
use crate::engine::state::instructions::Reliance;
use crate::engine::state::reviews::{Cursor, Review, Subject};
use crate::engine::state::settings::Settings;
use crate::engine::state::task::Task;

/// How many things a review checks in the step that begins it.
const FIRST_BATCH: usize = 32;

/// One thing that a review must check.
#[expect(clippy::large_enum_variant, reason = "it lives for one turn of a loop")]
enum Item {
    Grant(Arc<Delegation>),
    Task(Task),
}

impl State {
    /// The next thing for `review` to check. The review's cursor moves past it.
    fn next_item(&self, review: &mut Review) -> Option<Item> {
        let cursor = &mut review.cursor;
        let task_with = |tag, cursor: &mut Cursor| {
            let (number, task) = self.instructions.tagged(tag, cursor.task).next()?;
            cursor.task = number;
            Some(Item::Task(task))
        };
        match &review.subject {
            Subject::Confirmed => task_with(Reliance::Confirmation.tag(), cursor),
            Subject::Instructions(tag) => task_with(*tag, cursor),
            Subject::Declined { through, .. } => {
                task_with(Reliance::Confirmation.tag(), cursor).filter(|_| cursor.task <= *through)
            }
            Subject::Grants { tag, .. } => {
                let last = cursor.grant;
                let task =
                    last.and_then(|(_, digest)| task_with(Reliance::Grant(digest).tag(), cursor));
                task.or_else(|| {
                    let after = last.map_or(0, |(number, _)| number);
                    let (number, known) = self.grants.tagged(*tag, after).next()?;
                    (cursor.grant, cursor.task) = (Some((number, known.digest())), 0);
                    Some(Item::Grant(known))
                })
            }
            Subject::Everything => {
                let (timer, task) = self
                    .instructions
                    .open((cursor.expiry, cursor.task))
                    .next()?;
                (cursor.expiry, cursor.task) = timer;
                Some(Item::Task(task))
            }
        }
    }

    /// Whether `task` waits for the Origin to confirm the mapping of `scope` from `source`.
    pub(super) fn awaits_mapping_of(
        &self,
        task: &Task,
        source: &Domain,
        scope: &Scope,
        now: Timestamp,
    ) -> bool {
        let unconfirmed = self.unconfirmed(task, now);
        unconfirmed
            .iter()
            .any(|open| (open.source_domain(), open.scope()) == (source, scope))
    }
}

impl Engine<'_> {
    /// Begins to review `subjects`. A short review is over when this returns.
    pub(super) fn review(&mut self, subjects: impl IntoIterator<Item = Subject>) {
        for mut review in subjects.into_iter().map(Review::from) {
            if self.state.next_item(&mut review).is_some() {
                self.state.reviews.begin(review.subject, self.now);
                self.reviewing_since.get_or_insert(self.now);
                self.has_begun_review = true;
            }
        }
        if self.has_begun_review {
            self.continue_reviews(FIRST_BATCH);
        }
    }

    /// Reviews the open instructions that rest on `reliance`.
    pub(super) fn review_reliant(&mut self, reliance: Reliance<'_>) {
        self.review([Subject::Instructions(reliance.tag())]);
    }

    /// Changes the settings, and stops whatever they no longer allow.
    pub(crate) fn change_settings(&mut self, edit: impl FnOnce(&mut Settings)) {
        let before = self.state.settings().clone();
        self.state.settings.edit(edit);
        if !Arc::ptr_eq(&before, self.state.settings()) {
            self.review([Subject::Everything]);
        }
    }

    /// Checks up to `batch` more things for the reviews that are unfinished.
    pub(super) fn continue_reviews(&mut self, batch: usize) {
        let tasks = self.advance_reviews(batch);
        self.pause_conflicts_for_reviews();
        self.review_tasks(tasks);
    }

    pub(super) fn pause_conflicts_for_reviews(&mut self) {
        let is_paused = self.reviewing_since.is_some() && self.state.reviews.may_stop_more();
        self.state.arbiter.set_paused(is_paused);
    }

    /// Moves the reviews past `batch` things. It deals with the grants, and returns the instructions.
    fn advance_reviews(&mut self, mut batch: usize) -> Vec<InstructionId> {
        let mut tasks = Vec::new();
        while let Some(mut review) = self.state.reviews.first() {
            let mut ahead = review.clone();
            while let Some(item) = self.state.next_item(&mut ahead) {
                if batch == 0 {
                    self.state.reviews.put(review);
                    return tasks;
                }
                (batch, review.cursor) = (batch - 1, ahead.cursor);
                match (item, &review.subject) {
                    (Item::Grant(known), Subject::Grants { cause, .. }) => {
                        _ = self.review_grant(&known, cause.as_ref())
                    }
                    (Item::Task(task), declined @ Subject::Declined { .. }) => {
                        self.refuse_if_declined(task, declined)
                    }
                    (Item::Task(task), _) => tasks.push(task.id),
                    (Item::Grant(_), _) => {}
                }
            }
            self.state.reviews.remove(&review);
        }
        tasks
    }

    /// Refuses `task` if it waits for the mapping that `subject` declines.
    fn refuse_if_declined(&mut self, task: Task, subject: &Subject) {
        if let Subject::Declined {
            source,
            scope,
            refusal,
            ..
        } = subject
            && self.state.awaits_mapping_of(&task, source, scope, self.now)
        {
            let refused = Transition::Stop(refusal.clone(), HostEventKind::Refused, None);
            self.set_phase(task, refused);
        }
    }

    /// Reviews the oldest open instructions under the grant `digest`, whose timers may be behind.
    pub(super) fn review_tasks_of(&mut self, digest: Digest) {
        let open = self
            .state
            .instructions
            .tagged(Reliance::Grant(digest).tag(), 0);
        let ids: Vec<_> = open.take(FIRST_BATCH).map(|(_, task)| task.id).collect();
        self.review_tasks(ids);
    }

    /// Reviews the instructions that settling `conflict` will rule on, so that it need not wait for
    /// an unfinished review to reach them.
    pub(super) fn review_sides_of(&mut self, conflict: ConflictId) {
        let arbiter = &self.state.arbiter;
        let ids = match self.state.reviews.may_stop_more() {
            true => arbiter.at_stake(conflict, self.now),
            false => arbiter.involved(conflict).map(|party| party.id()).collect(),
        };
        self.review_tasks(ids);
    }

    /// Stops those of `ids` that have lost their authority, and moves on those that need wait no longer.
    pub(super) fn review_tasks(&mut self, ids: impl IntoIterator<Item = InstructionId>) {
        let (mut expired, mut confirmed) = (Vec::new(), BTreeMap::new());
        for id in ids {
            let Some(task) = self.state.instructions.find(id) else {
                continue;
            };
            match self.state.examine(&task, self.now) {
                Finding::Unchanged => {}
                Finding::Expired => expired.push(id),
                Finding::LostAuthority(why) => {
                    _ = self.set_phase(task, Transition::Stop(why, HostEventKind::Revoked, None))
                }
                Finding::Amended(task) => self.amend(&task),
                Finding::Confirmed(fresh) => _ = confirmed.insert((task.audit_id, id), fresh),
            }
        }
        self.follow_events();
        self.expire(&expired, self.now);
        if !confirmed.is_empty() && self.state.reviews.may_stop_more() {
            return self.state.reviews.begin(Subject::Confirmed, self.now);
        }
        // They keep their order, so those that the review has yet to reach are left to it.
        let reached = self.state.reviews.last_confirmed().unwrap_or(u64::MAX);
        for ((_, id), fresh) in confirmed {
            // One that kept its place in a conflict may just have lost it, to another of these.
            let stored = self.state.instructions.find(id);
            if stored.is_some_and(|task| task.phase() == fresh.task.phase())
                && self.state.instructions.number_of(id) <= Some(reached)
            {
                self.resubmit(fresh);
            }
        }
    }

    /// Stores an open task whose expiry may have come forward, or whose approvals have changed.
    pub(super) fn amend(&mut self, task: &Task) {
        self.follow_approvals(task);
        self.state.arbiter.shorten(task.id, task.expires_at);
        self.state.instructions.update(task);
    }
}
