use std::collections::VecDeque;
use std::sync::Arc;

use csb_envelope::{Code, Did, Instruction, InstructionId, Level, Refusal, Timestamp};
use csb_table::Tables;

use crate::aim::Aim;
use crate::ground::Ground;
use crate::stance::Stance;
use crate::state::{Effect, State};
use crate::{
    Arrival, Change, Conflict, ConflictId, ConflictLog, Contender, Event, Party, Policy, Severity,
    VoterLevel,
};

mod ballots;
mod escalation;
pub(crate) mod foresight;
mod opening;
mod repeats;
mod settlement;
mod timers;

/// Keeps one executor's live instructions free of contradiction (DEL-004).
///
/// Two opposed instructions above `inform` are never both live, no ruling changes a level, and the
/// same calls give the same results. The arbiter does no I/O and reads no clock. After each call
/// that takes `now`, drain [`poll_event`](Self::poll_event) and arrange to call
/// [`handle_timeout`](Self::handle_timeout) at [`poll_timeout`](Self::poll_timeout). A call that
/// returns an error has changed nothing; any other also fires a bounded number of the timers
/// that are due.
///
/// It holds the live instructions, the open conflicts, and at most `max_sources` rows each of
/// escalation counts, precedents and filed flaws, which all expire.
#[derive(Clone, Debug)]
pub struct Arbiter {
    executor: Did,
    policy: Policy,
    state: State,
    events: VecDeque<Event>,
    journal: Option<Vec<Change>>,
    is_paused: bool,
}

impl Arbiter {
    /// The most voters on a roster.
    pub const MAX_VOTERS: usize = 256;

    /// An arbiter for `executor`. The Origins of its domain decide what rules and votes cannot.
    pub fn new(executor: Did, policy: Policy) -> Self {
        Self::in_tables(executor, policy, &Tables::in_memory())
    }

    /// An arbiter whose whole state is the rows of `tables`, under the letter `c`.
    ///
    /// It reads nothing yet, and between calls it keeps only the events and changes that are not
    /// yet taken. The rows do not depend on `policy`. On stored tables, a clone has the same rows.
    pub fn in_tables(executor: Did, policy: Policy, tables: &Tables) -> Self {
        Self {
            executor,
            policy,
            state: State::open(tables),
            events: VecDeque::new(),
            journal: None,
            is_paused: false,
        }
    }

    /// Records every change of state for [`take_changes`](Self::take_changes).
    #[must_use]
    pub fn with_journal(mut self) -> Self {
        self.journal.get_or_insert_default();
        self
    }

    /// Rules on a new instruction.
    ///
    /// # Errors
    ///
    /// `expired` if its time is up, and `replayed` if its id is live or pending.
    pub fn submit(&mut self, contender: Contender, now: Timestamp) -> Result<Ruling, Refusal> {
        let (id, expires_at) = (contender.party().id(), contender.party().expires_at());
        if expires_at <= now {
            return Err(Refusal::new(
                Code::Expired,
                format!("{id} expired at {expires_at}"),
                "Send it again with a later expiry.",
            ));
        }
        let held = self.party(id);
        if held.as_ref().is_some_and(|held| !held.is_expired(now)) {
            return Err(Refusal::new(
                Code::Replayed,
                format!("{id} is already live or pending"),
                "Give a new instruction a new `jti`.",
            ));
        }
        self.state.upgrade_indexes();
        self.handle_timeout(now);
        if held.is_some() {
            self.expire(id, now);
        }
        let party = contender.arrive(now, self.state.next_sequence());
        let ruling = self.rule(Arc::new(party), now);
        if ruling
            .conflict()
            .is_none_or(|it| it.severity == Severity::Low)
        {
            return Ok(ruling);
        }
        let mark = self.events.len();
        self.handle_timeout(now);
        Ok(self.retract(id, mark).unwrap_or(ruling))
    }

    /// Whether `contender` is opposed to anything that is live at `now`. If not, it would be
    /// admitted, and would displace nothing.
    pub fn has_rivals(&self, contender: &Contender, now: Timestamp) -> bool {
        let party = contender.clone().arrive(now, self.state.next_sequence());
        party.level() > Level::Inform && self.hearing(&party, now).opposed().next().is_some()
    }

    /// Notes the arrival of an instruction that cannot be submitted yet, so that waiting does not
    /// make it newer than those sent after it. Give the result to that one instruction only.
    pub fn keep_place(&mut self, now: Timestamp) -> Arrival {
        let sequence = self.state.next_sequence();
        self.commit(Effect::Sequence(sequence));
        Arrival { at: now, sequence }
    }

    /// Ends an instruction that completed, failed or was revoked, and says how it stood. A newcomer
    /// that waited only on it is ruled afresh.
    pub fn withdraw(&mut self, id: InstructionId, now: Timestamp) -> Option<Standing> {
        let standing = self.standing(id);
        self.withdraw_all([id], now);
        standing
    }

    /// Ends several instructions at one stroke. Use this for a revocation: withdrawn one by one, a
    /// revoked incumbent could make way for a newcomer that is revoked too. For more than one call
    /// can take, [pause](Self::set_paused) the conflicts first.
    pub fn withdraw_all(&mut self, ids: impl IntoIterator<Item = InstructionId>, now: Timestamp) {
        let mut others = Vec::new();
        for id in ids {
            match self.state.live.place_of(id) {
                Some(place) => self.end_live(place, now),
                None => others.push(id),
            }
        }
        for id in others {
            if let Some(conflict) = self.state.awaited_by(id) {
                self.lapse(conflict, Ground::NewcomerWithdrawn, now);
                self.forget_awards(id);
            }
        }
        self.handle_timeout(now);
    }

    /// Brings forward the expiry of a live or pending instruction, as when a key behind it is to
    /// end sooner. A later `expires_at` changes nothing.
    pub fn shorten(&mut self, id: InstructionId, expires_at: Timestamp) {
        let Some(party) = self.party(id).filter(|party| !party.is_expired(expires_at)) else {
            return;
        };
        self.replace(party.expiring_at(expires_at));
    }

    /// Puts a live or pending instruction [on hold](Contender::with_hold), or says that it can now run.
    /// That counts from its next ruling, and causes none.
    pub fn set_hold(&mut self, id: InstructionId, is_on_hold: bool) {
        if let Some(party) = self.party(id).filter(|it| it.is_on_hold() != is_on_hold) {
            self.replace(party.with_hold(is_on_hold));
        }
    }

    fn replace(&mut self, party: Party) {
        let party = Arc::new(party);
        self.commit(match self.state.awaited_by(party.id()) {
            Some(conflict) => Effect::PutConflict(Arc::new(Conflict {
                newcomer: party,
                ..conflict
            })),
            None => Effect::PutLive(party),
        });
    }

    /// The next event. Events are kept until they are polled.
    pub fn poll_event(&mut self) -> Option<Event> {
        let event = self.events.pop_front();
        if self.events.is_empty() {
            self.events.shrink_to(16);
        }
        event
    }

    /// How an instruction stands. `None` if it has ended, or was never submitted.
    pub fn standing(&self, id: InstructionId) -> Option<Standing> {
        let State { live, open, .. } = &self.state;
        match live.place_of(id) {
            Some(place) if self.state.waits.is_contested(place) => Some(Standing::Contested),
            Some(_) => Some(Standing::Live),
            None => Some(Standing::Pending(open.question_of(open.awaited_by(id)?)?)),
        }
    }

    /// A live or pending instruction.
    pub fn party(&self, id: InstructionId) -> Option<Arc<Party>> {
        self.state.party(id)
    }

    /// The live instructions, by id. It reads them all at once.
    pub fn live(&self) -> impl ExactSizeIterator<Item = Arc<Party>> {
        Vec::from_iter(self.state.live.iter()).into_iter()
    }

    /// The latest time of arrival among the live instructions on the resource of `asked`, and the
    /// first [`MAX_INCUMBENTS`](Conflict::MAX_INCUMBENTS) that oppose it. A host whose clock has gone
    /// back learns from this whether anything took an expired instruction's place meanwhile.
    pub fn last_arrival_near(&self, asked: &Instruction, now: Timestamp) -> Option<Timestamp> {
        // Whoever sent it, it is taken at its widest.
        let (state, stance) = (
            &self.state,
            Stance::of(asked, Aim::of(asked, true), &self.policy),
        );
        let latest = state.live.arrivals_on(asked.resource()).next();
        let rivals = state.opposed_to(&stance, &self.policy, now);
        (rivals.take(Conflict::MAX_INCUMBENTS))
            .chain(latest.and_then(|(place, _)| state.live.at(place)))
            .map(|party| party.arrived_at())
            .max()
    }

    /// The open conflicts, by id. A repeat that has joined one makes no further entry.
    pub fn conflicts(&self) -> impl Iterator<Item = Arc<Conflict>> {
        let conflicts = self.state.open.iter().map(Arc::new);
        conflicts.filter(|conflict| conflict.question() == conflict.id)
    }

    /// The same conflicts, oldest first, each read only when it is asked for. To go on after a
    /// page, give the `opened_at` and the id of its `last` conflict, which need not still be open.
    pub fn conflicts_after(
        &self,
        last: Option<(Timestamp, ConflictId)>,
    ) -> impl Iterator<Item = Arc<Conflict>> {
        (self.state.open.questions_after(last)).filter_map(|id| self.conflict(id))
    }

    /// An open conflict.
    pub fn conflict(&self, id: ConflictId) -> Option<Arc<Conflict>> {
        self.state.open.find(id).map(Arc::new)
    }

    /// The newcomer of an open conflict, then each of its incumbents that is still live. Recheck
    /// their chains, and withdraw the revoked ones, before passing on a ballot or a decision.
    pub fn involved(&self, id: ConflictId) -> impl Iterator<Item = Arc<Party>> {
        let newcomer = self.state.open.newcomer(id);
        newcomer.into_iter().chain(self.state.incumbents(id))
    }

    /// The newcomer of the open conflict `id`, and every live instruction that it opposes: all that
    /// a vote or a decision can end, or rule the newcomer against.
    pub fn at_stake(&self, id: ConflictId, now: Timestamp) -> Vec<InstructionId> {
        let Some(newcomer) = self.state.open.newcomer(id) else {
            return Vec::new();
        };
        let rivals = Vec::from_iter(self.hearing(&newcomer, now).opposed().map(|it| it.id()));
        [vec![newcomer.id()], rivals].concat()
    }

    /// The policy in force.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// The voters for votes yet to open.
    pub fn roster(&self) -> impl Iterator<Item = (Did, VoterLevel)> {
        self.state.roster()
    }

    /// The changes since the last call; none without [`with_journal`](Self::with_journal).
    pub fn take_changes(&mut self) -> Vec<Change> {
        self.journal
            .as_mut()
            .map(std::mem::take)
            .unwrap_or_default()
    }

    /// Replays another replica's change, without recording it or raising events.
    pub fn apply(&mut self, change: Change) {
        self.state.apply(change.0);
    }

    /// Changes that rebuild this state in a new arbiter. Events not yet polled are not part of it.
    pub fn snapshot(&self) -> impl Iterator<Item = Change> {
        self.state.snapshot().map(Change)
    }

    fn commit(&mut self, effect: Effect) {
        if let Some(journal) = &mut self.journal {
            journal.push(Change(effect.clone()));
        }
        self.state.apply(effect);
    }

    /// A newcomer that displaces an incumbent frees those who waited on it, and one of them may
    /// displace the newcomer in turn. The host has not yet heard that it was live, so it just lost.
    fn retract(&mut self, id: InstructionId, mark: usize) -> Option<Ruling> {
        if self.events.len() == mark || self.standing(id).is_some() {
            return None;
        }
        let mut ruling = None;
        for event in self.events.split_off(mark) {
            match event {
                Event::Superseded {
                    party,
                    refusal,
                    log,
                } if party.id() == id => ruling = Some(Ruling::Lost { refusal, log }),
                Event::Contested { party, .. } | Event::Uncontested { party, .. }
                    if party.id() == id => {}
                event => self.events.push_back(event),
            }
        }
        ruling
    }
}

/// The answer to [`Arbiter::submit`]. Each log in it is also raised as [`Event::Logged`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
#[expect(clippy::exhaustive_enums, reason = "a host must handle every outcome")]
pub enum Ruling {
    /// The instruction is live. Stop what [`Event::Superseded`] names before running it.
    ///
    /// One that is [on hold](Contender::with_hold) is not live, and must be submitted again.
    #[non_exhaustive]
    Admitted {
        /// The conflict that it won or the overlap that was noted, if there was either.
        log: Option<Arc<ConflictLog>>,
    },
    /// The instruction must not run.
    #[non_exhaustive]
    Lost {
        /// What to tell its sender: `conflict_lost`, or `rate_limit` if it would have to wait and
        /// its sender has too many pending.
        refusal: Refusal,
        /// The conflict that it lost.
        log: Arc<ConflictLog>,
    },
    /// The instruction waits for [`Event::Admitted`] or [`Event::Lost`].
    #[non_exhaustive]
    Pending {
        /// The conflict that it waits on. Its stage says what for, and tells nothing of the rival.
        conflict: Arc<Conflict>,
    },
}

impl Ruling {
    /// The conflict behind the ruling, if there was one.
    pub fn conflict(&self) -> Option<&Conflict> {
        match self {
            Self::Admitted { log } => log.as_deref().map(ConflictLog::conflict),
            Self::Lost { log, .. } => Some(log.conflict()),
            Self::Pending { conflict } => Some(conflict),
        }
    }

    /// The ruling in one line for the executor's own people. It describes both sides, private or not.
    pub fn explanation(&self) -> String {
        match self {
            Self::Admitted { log: None } => "no other instruction is live on the resource".into(),
            Self::Admitted { log: Some(log) } | Self::Lost { log, .. } => log.detail().into(),
            Self::Pending { conflict } => format!("{conflict}; {}", conflict.stage),
        }
    }
}

/// Where an instruction that has not ended stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::exhaustive_enums, reason = "a host must handle every outcome")]
pub enum Standing {
    /// It is live.
    Live,
    /// It is live, and an opposed newcomer is waiting.
    Contested,
    /// It waits on this conflict.
    Pending(ConflictId),
}
