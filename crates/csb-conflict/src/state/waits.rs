//! What each open conflict waits on, and whose turn it is to be looked at again.
//!
//! Any number of conflicts can wait on one incumbent or one question. Its end therefore writes one
//! [`Turn`], which then moves along those conflicts, one for each step of the timer.

use std::ops::Bound::{Excluded, Included};

use csb_envelope::{InstructionId, Timestamp};
use csb_table::{Key, Part, Single, Table};
use serde::{Deserialize, Serialize};

use crate::ConflictId;
use crate::conflict::Waiter;
use crate::contender::{HIGHEST_ID, LOWEST_ID, Place};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Awaited {
    Incumbent(Place),
    Question(ConflictId),
}

/// A round, the next conflict to look at, and the thing that it waited on, which has ended.
///
/// Whatever ends during one round has its turns in the next. So when waiters displace one another,
/// those that wait again are ruled once more, against the last winner, and not against each.
pub(crate) type Turn = (u64, Waiter, Awaited);

#[derive(Clone, Debug)]
pub(crate) struct Waits {
    waiters: Table<(Awaited, Waiter)>,
    /// Ended incumbents stay until their conflict goes.
    incumbents: Table<(ConflictId, InstructionId, u64)>,
    /// Each with the time of the ending.
    turns: Table<Turn, Timestamp>,
    round: Single<u64>,
}

impl Waits {
    pub(super) fn in_part(part: Part<'_>) -> Self {
        Self {
            waiters: part.table(30),
            incumbents: part.table(31),
            turns: part.table(32),
            round: part.single(33),
        }
    }

    pub(super) fn add(&mut self, waiter: Waiter, awaited: Awaited) {
        if let Awaited::Incumbent((sequence, id)) = awaited {
            self.incumbents.insert((waiter.1, id, sequence), ());
        }
        self.waiters.insert((awaited, waiter), ());
    }

    /// Forgets all that `waiter` waits on: its incumbents, or the `question` that it joined.
    pub(super) fn remove(&mut self, waiter: Waiter, question: ConflictId) {
        if question != waiter.1 {
            self.waiters.remove(&(Awaited::Question(question), waiter));
        }
        for (sequence, id) in Vec::from_iter(self.incumbents(waiter.1)) {
            self.incumbents.remove(&(waiter.1, id, sequence));
            (self.waiters).remove(&(Awaited::Incumbent((sequence, id)), waiter));
        }
    }

    pub(super) fn set_turn(&mut self, turn: Turn, since: Option<Timestamp>) {
        match since {
            Some(since) => self.turns.insert(turn, since),
            None => self.turns.remove(&turn),
        }
    }

    pub(super) fn set_round(&mut self, round: u64) {
        self.round.set(round);
    }

    /// The round of the last turn that was taken.
    pub(crate) fn round(&self) -> u64 {
        self.round.get()
    }

    pub(crate) fn first_turn(&self) -> Option<(Turn, Timestamp)> {
        self.turns.first()
    }

    pub(super) fn turns(&self) -> impl Iterator<Item = (Turn, Timestamp)> {
        self.turns.iter()
    }

    /// The incumbents of `conflict`, live or not, by id.
    pub(super) fn incumbents(&self, conflict: ConflictId) -> impl Iterator<Item = Place> {
        let all = (conflict, LOWEST_ID, 0)..=(conflict, HIGHEST_ID, u64::MAX);
        (self.incumbents.range(all)).map(|((_, id, sequence), ())| (sequence, id))
    }

    pub(super) fn contests(&self) -> impl Iterator<Item = (ConflictId, Place)> {
        (self.incumbents.iter()).map(|((conflict, id, sequence), ())| (conflict, (sequence, id)))
    }

    pub(crate) fn is_incumbent(&self, (sequence, id): Place, conflict: ConflictId) -> bool {
        self.incumbents.contains(&(conflict, id, sequence))
    }

    pub(crate) fn is_contested(&self, incumbent: Place) -> bool {
        (self.next_waiter(Awaited::Incumbent(incumbent), None)).is_some()
    }

    /// The first to wait on `awaited`, or the first after `last`.
    pub(crate) fn next_waiter(&self, awaited: Awaited, last: Option<Waiter>) -> Option<Waiter> {
        let from = last.map_or(Included((0, ConflictId::LOWEST)), Excluded);
        let to = Included((awaited, (u64::MAX, ConflictId::HIGHEST)));
        let mut rest = self.waiters.range((from.map(|from| (awaited, from)), to));
        rest.next().map(|((_, waiter), ())| waiter)
    }
}

impl Key for Awaited {
    fn write(&self, bytes: &mut Vec<u8>) {
        match *self {
            Self::Incumbent(place) => (0_u8, place).write(bytes),
            Self::Question(id) => (1_u8, id).write(bytes),
        }
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        match u8::read(bytes)? {
            0 => Key::read(bytes).map(Self::Incumbent),
            _ => Key::read(bytes).map(Self::Question),
        }
    }
}
