//! Starting a notice's tries afresh, and ending those of a notice that has stopped mattering.

use super::Outbox;
use super::change::Effect;
use super::held::{Held, Progress};
use crate::{Kind, NoticeId, Routes};

impl Outbox {
    /// Gives a fresh set of tries to a notice that is parked, relayed or waiting for a retry, as
    /// after a channel is mended. Returns `false` if there is no such notice.
    pub fn retry(&mut self, id: NoticeId) -> bool {
        let Some(held) = self.held(id).filter(|held| held.is_held_up()) else {
            return false;
        };
        let progress = Progress {
            moot: held.progress.moot,
            redirected: held.progress.redirected,
            ..Progress::default()
        };
        self.record(Effect::Progress { id, progress });
        true
    }

    /// Makes due at once each HIGH notice that still matters and is held up, parked ones too.
    ///
    /// Call it when dispatching starts, since the channels may have been mended. A
    /// [`Dispatcher`](crate::Dispatcher) does so.
    pub fn resume(&mut self, routes: &Routes) {
        let restart = |held: &Held| Effect::Progress {
            id: held.notice.id(),
            progress: held.progress.restarted(),
        };
        for effect in self.resumable(routes).map(restart).collect::<Vec<_>>() {
            self.record(effect);
        }
    }

    pub(crate) fn resumable(&self, routes: &Routes) -> impl Iterator<Item = &Held> {
        routes.0.iter().flat_map(|(recipient, routes)| {
            self.poll(recipient).filter(|held| {
                let Progress { relayed, shown, .. } = &held.progress;
                held.still_matters()
                    && held.is_held_up()
                    && (!relayed || held.notice.must_be_applied())
                    && routes.iter().any(|route| !shown.contains(&route.channel))
            })
        })
    }

    /// Says that ballots on `conflict` are too late, so that the requests for them are parked once
    /// [`Policy::high_retries`](crate::Policy::high_retries) are spent.
    pub fn vote_closed(&mut self, conflict: &str) {
        self.mark_moot(Kind::VoteRequested, conflict);
    }

    /// The same for every notice that asks for a vote or a decision on `conflict`.
    pub fn conflict_settled(&mut self, conflict: &str) {
        self.vote_closed(conflict);
        self.mark_moot(Kind::Conflict, conflict);
    }

    fn mark_moot(&mut self, kind: Kind, cause: &str) {
        let recipients = self.tables.queues.keys();
        let asking = recipients
            .filter_map(|recipient| self.held(NoticeId::new(kind, recipient, cause)))
            .filter(|held| !held.progress.moot);
        let mark = |held: &Held| Effect::Progress {
            id: held.notice.id(),
            progress: Progress {
                moot: true,
                ..held.progress.clone()
            },
        };
        for effect in asking.map(mark).collect::<Vec<_>>() {
            self.record(effect);
        }
    }
}
