//! Starting a notice's tries afresh, and ending those of a notice that has stopped mattering.

use std::ops::Bound::{Excluded, Included};

use super::change::Effect;
use super::held::{Held, Progress};
use super::page::Cursor;
use super::{BATCH, Outbox};
use crate::route::Route;
use crate::{Kind, NoticeId, Priority, Routes};

impl Outbox {
    /// Gives a fresh set of tries to a notice that is parked, relayed or waiting for a retry, as
    /// after a channel is mended. Returns `false` if there is no such notice.
    pub fn retry(&mut self, id: NoticeId) -> bool {
        let Some(held) = self.held(id).filter(|held| held.is_held_up()) else {
            return false;
        };
        let progress = Progress {
            moot: held.progress.moot,
            ..Progress::default()
        };
        self.record(Effect::Progress { id, progress });
        true
    }

    /// Makes due at once each HIGH notice that still matters and is held up, parked ones too.
    ///
    /// Call it when dispatching starts, since the channels may have been mended. A
    /// [`Dispatcher`](crate::Dispatcher) does so. It does one batch, and each
    /// [`claim`](Self::claim) does another.
    pub fn resume(&mut self, routes: &Routes) {
        self.resume_after(None, routes);
    }

    /// Whether [`resume`](Self::resume) may have work.
    pub(crate) fn may_resume(&self, routes: &Routes) -> bool {
        let mut notices = self.routed_high(routes, None);
        let mut batch = notices.by_ref().take(BATCH);
        batch.any(|(_, held, routes)| is_resumable(&held, routes)) || notices.next().is_some()
    }

    pub(super) fn resume_after(&mut self, after: Option<Cursor>, routes: &Routes) {
        let batch: Vec<_> = self.routed_high(routes, after).take(BATCH).collect();
        let reached = batch.get(BATCH - 1).map(|(cursor, ..)| cursor.clone());
        for (_, held, routes) in batch {
            if is_resumable(&held, routes) {
                let (id, progress) = (held.notice.id(), held.progress.restarted());
                self.record(Effect::Progress { id, progress });
            }
        }
        if reached != self.tables.resumed_to.get() {
            self.record(Effect::ResumedTo(reached));
        }
    }

    /// The HIGH notices of the recipients that have routes, each with those routes.
    fn routed_high<'r>(
        &self,
        routes: &'r Routes,
        after: Option<Cursor>,
    ) -> impl Iterator<Item = (Cursor, Held, &'r [Route])> {
        let queues = &self.tables.queues;
        routes.0.iter().flat_map(move |(recipient, routes)| {
            let (first, last) = Cursor::span(recipient, Priority::High).into_inner();
            let from =
                (after.clone().filter(|after| *after >= first)).map_or(Included(first), Excluded);
            let entries = queues.in_order.range((from, Included(last)));
            entries.map_while(|(cursor, (number, _))| {
                Some((cursor, queues.at(number)?, routes.as_slice()))
            })
        })
    }

    /// The id of each conflict on which a notice still asks for a vote or a decision.
    pub fn conflicts_asked_about(&self) -> impl Iterator<Item = String> {
        self.tables.queues.conflicts_asked_about()
    }

    /// Says that ballots on `conflict` are too late, so that the requests for them are parked once
    /// [`Policy::high_retries`](crate::Policy::high_retries) are spent.
    pub fn vote_closed(&mut self, conflict: &str) {
        self.mark_moot(&[Kind::VoteRequested], conflict);
    }

    /// The same for every notice that asks for a vote or a decision on `conflict`. A notice that
    /// it is [queued](crate::Draft::conflict_queued) still goes, since what it warns of runs on.
    pub fn conflict_settled(&mut self, conflict: &str) {
        self.mark_moot(&[Kind::VoteRequested, Kind::Conflict], conflict);
    }

    fn mark_moot(&mut self, kinds: &[Kind], conflict: &str) {
        for held in self.tables.queues.asking_about(conflict) {
            if kinds.contains(&held.notice.kind) {
                let id = held.notice.id();
                let progress = Progress {
                    moot: true,
                    ..held.progress
                };
                self.record(Effect::Progress { id, progress });
            }
        }
    }
}

fn is_resumable(held: &Held, routes: &[Route]) -> bool {
    let Progress { relayed, shown, .. } = &held.progress;
    held.still_matters()
        && held.is_held_up()
        && (!relayed || held.notice.must_be_applied())
        && routes.iter().any(|route| !shown.contains(&route.channel))
}
