//! What time, or the end of something awaited, sets going. Each call does a bounded share of it.

use std::sync::Arc;

use csb_envelope::{InstructionId, Resource, Timestamp};

use super::Arbiter;
use crate::state::{Awaited, Effect};
use crate::{Awards, Conflict, ConflictId, Event, Party, Stage};

/// The most steps of each kind in one call.
const BATCH: usize = 16;

/// A call takes up no further conflict once its conflicts have raised this many events.
const MAX_EVENTS: usize = 64;

impl Arbiter {
    /// Fires a bounded number of the timers that are due at `now`. Calling it early or late does no
    /// harm: an instruction that has expired opposes nobody, whether or not its timer has fired.
    pub fn handle_timeout(&mut self, now: Timestamp) {
        for _ in 0..BATCH {
            let first = self.state.live.first_to_expire();
            let due = first.filter(|(expiry, _)| *expiry <= now);
            match due.and_then(|(_, place)| self.state.live.at(place)) {
                Some(party) => self.expire_live(party, now),
                None => break,
            }
        }
        for _ in 0..BATCH {
            let due = self.state.next_to_forget().filter(|until| *until <= now);
            match due.and_then(|_| self.state.first_to_forget()) {
                Some((_, forget)) => self.commit(forget),
                None => break,
            }
        }
        if self.is_paused {
            return;
        }
        let enough = self.events.len() + MAX_EVENTS;
        for _ in 0..BATCH {
            if self.events.len() >= enough || !(self.take_turn(now) || self.advance(now)) {
                break;
            }
        }
    }

    /// Pauses the open conflicts, or lets them go on. While they are paused, no vote closes by its
    /// timer and no waiting instruction is ruled afresh. Instructions still expire.
    ///
    /// Pause them while you withdraw a large revocation in batches, so that nothing is ruled for or
    /// against an instruction that is about to go. The setting is not stored.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    /// When [`handle_timeout`](Self::handle_timeout) next has something to do. The time is in the
    /// past for as long as an earlier call has left work over.
    pub fn poll_timeout(&self) -> Option<Timestamp> {
        let state = &self.state;
        let timers = [
            state.live.first_to_expire().map(|(expiry, _)| expiry),
            state.waits.first_turn().map(|(_, since)| since),
            state.open.first_due().map(|(due, _)| due),
            state.next_to_forget(),
        ];
        timers.into_iter().flatten().min()
    }

    /// A conflict on or above `resource` whose vote is over, and that no timer has counted yet. Until
    /// it is [counted](Self::count), a live instruction on that resource may already have lost.
    pub fn uncounted_vote(&self, resource: &Resource, now: Timestamp) -> Option<ConflictId> {
        self.state.open.vote_over(resource, now)
    }

    /// Counts an [uncounted vote](Self::uncounted_vote) ahead of the other timers, even in a pause.
    pub fn count(&mut self, id: ConflictId, now: Timestamp) {
        let is_over = |it: &Conflict| matches!(it.stage, Stage::Voting { until } if until <= now);
        if let Some(conflict) = self.state.open.find(id).filter(is_over) {
            self.move_on(conflict, now);
        }
    }

    /// Fires the timer of one live or pending instruction ahead of the others, if its time is up.
    /// This is for a host that ends instructions by its own timers, and wants the event first.
    pub fn expire(&mut self, id: InstructionId, now: Timestamp) {
        if let Some(party) = self.state.party(id).filter(|it| it.is_expired(now)) {
            match self.state.awaited_by(id) {
                Some(conflict) => self.expire_pending(conflict, now),
                None => self.expire_live(party, now),
            }
        }
    }

    /// Gives a turn to each conflict that waits on something which has ended.
    pub(super) fn release(&mut self, ended: Awaited, now: Timestamp) {
        if let Some(first) = self.state.waits.next_waiter(ended, None) {
            let round = self.state.waits.round().saturating_add(1);
            self.commit(Effect::Turn((round, first, ended), Some(now)));
        }
    }

    fn expire_live(&mut self, party: Arc<Party>, now: Timestamp) {
        let won = self.state.winners.awards(party.id());
        let awards = (!won.is_empty()).then_some(Awards(won));
        self.end_live(party.place(), now);
        self.events.push_back(Event::Expired { party, awards });
    }

    /// Returns false if no conflict has a turn.
    fn take_turn(&mut self, now: Timestamp) -> bool {
        let Some((turn @ (round, waiter, ended), since)) = self.state.waits.first_turn() else {
            return false;
        };
        self.commit(Effect::Turn(turn, None));
        if let Some(next) = self.state.waits.next_waiter(ended, Some(waiter)) {
            self.commit(Effect::Turn((round, next, ended), Some(since.min(now))));
        }
        if round != self.state.waits.round() {
            self.commit(Effect::Round(round));
        }
        if let Some(conflict) = self.left_alone(waiter.1, now) {
            self.revisit(conflict, now);
        }
        true
    }

    /// The open conflict `id`, if no incumbent of its own is left.
    fn left_alone(&self, id: ConflictId, now: Timestamp) -> Option<Conflict> {
        (!self.state.has_incumbent(id, now)).then(|| self.state.open.find(id))?
    }

    /// Moves on the conflict whose timer is first. Returns false if none is due.
    fn advance(&mut self, now: Timestamp) -> bool {
        let due = self.state.open.first_due().filter(|(due, _)| *due <= now);
        let conflict = due.and_then(|(_, id)| self.state.open.find(id));
        conflict.map(|it| self.move_on(it, now)).is_some()
    }

    fn move_on(&mut self, conflict: Conflict, now: Timestamp) {
        match conflict.stage {
            _ if conflict.newcomer.is_expired(now) => self.expire_pending(conflict, now),
            // Its incumbents have expired, and their own timers are further back in the queue.
            _ if !self.state.has_incumbent(conflict.id, now) => self.revisit(conflict, now),
            Stage::Voting { .. } => self.close_vote(conflict, now),
            Stage::Queued { .. } => self.retry_or_escalate(conflict, now),
            _ => self.mark_overdue(conflict),
        }
    }
}
