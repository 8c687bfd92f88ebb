use csb_envelope::{Did, Instruction, InstructionId, Level, Scopes, Timestamp};
use serde::{Deserialize, Serialize};

use crate::outline::Reading;

/// An instruction's order of arrival and its id. An id can come again after it has ended, so rows
/// refer to an instruction by both.
pub(crate) type Place = (u64, InstructionId);

pub(crate) const LOWEST_ID: InstructionId = InstructionId::from_bytes([0; 16]);
pub(crate) const HIGHEST_ID: InstructionId = InstructionId::from_bytes([u8::MAX; 16]);

/// An instruction whose authority the host has verified, ready for
/// [`Arbiter::submit`](crate::Arbiter::submit).
#[derive(Clone, Debug)]
#[must_use]
pub struct Contender(Party, Option<Arrival>);

impl Contender {
    /// An instruction from `sender` on the authority of `origin`, at its effective `level`.
    ///
    /// Until told otherwise it is local and public, has no scopes, and rests on one grant, or on
    /// none if the sender is the Origin.
    pub fn new(
        id: InstructionId,
        sender: Did,
        origin: Did,
        level: Level,
        instruction: Instruction,
        expires_at: Timestamp,
    ) -> Self {
        let party = Party {
            id,
            sender,
            origin,
            hops: 0,
            grants: 0,
            level,
            scopes: None,
            instruction,
            args_withheld: false,
            principals: Vec::new(),
            private: false,
            on_hold: false,
            arrived_at: Timestamp::default(),
            expires_at,
            sequence: 0,
        };
        Self(party, None)
    }

    /// How many domain hops away the chain is; 0 is local.
    pub fn with_hops(mut self, hops: u8) -> Self {
        self.0.hops = hops;
        self
    }

    /// How many grants the chain has. Only an Origin's own instruction can have 0: for any other
    /// sender, 0 counts as 1.
    pub fn with_grants(mut self, grants: u8) -> Self {
        self.0.grants = grants;
        self
    }

    /// The scopes, by their local names.
    pub fn with_scopes(mut self, scopes: impl Into<Option<Scopes>>) -> Self {
        self.0.scopes = scopes.into();
        self
    }

    /// Every principal of the chain, Origin first. None of them may vote on this instruction.
    pub fn with_principals(mut self, principals: impl IntoIterator<Item = Did>) -> Self {
        self.0.principals = principals.into_iter().collect();
        self
    }

    /// Marks everything about this instruction's conflicts as private. No rule reads the mark.
    pub fn with_private(mut self, private: bool) -> Self {
        self.0.private = private;
        self
    }

    /// Says that it cannot run yet, as when it awaits an approval. It can lose, or wait on a conflict.
    ///
    /// If the rules alone would admit it, the ruling is `Admitted`, yet it displaces nothing and does
    /// not become live: submit it again once it can run. It does become live, and so keeps its place, if
    /// the Origin or a vote chooses it over all that opposes it. See [`Arbiter::set_hold`](crate::Arbiter::set_hold).
    pub fn with_hold(mut self, is_on_hold: bool) -> Self {
        self.0.on_hold = is_on_hold;
        self
    }

    /// Has the rules count it as having arrived at `arrival`, and not when it is submitted.
    pub fn with_arrival(mut self, arrival: impl Into<Option<Arrival>>) -> Self {
        self.1 = arrival.into();
        self
    }

    /// The instruction, which has no place in the order of arrival yet.
    pub(crate) fn party(&self) -> &Party {
        &self.0
    }

    pub(crate) fn arrive(self, arrived_at: Timestamp, sequence: u64) -> Party {
        let (arrived_at, sequence) = self
            .1
            .map_or((arrived_at, sequence), |kept| (kept.at, kept.sequence));
        let own = self.0.sender == self.0.origin && self.0.sender.is_origin();
        Party {
            grants: self.0.grants.max(u8::from(!own)),
            arrived_at,
            sequence,
            ..self.0
        }
    }
}

/// One instruction's place in the order of arrival, from [`Arbiter::keep_place`](crate::Arbiter::keep_place).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Arrival {
    pub(crate) at: Timestamp,
    pub(crate) sequence: u64,
}

/// A submitted instruction, with everything that the rules weigh.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Party {
    id: InstructionId,
    sender: Did,
    origin: Did,
    hops: u8,
    grants: u8,
    level: Level,
    #[serde(default, rename = "scope", skip_serializing_if = "Option::is_none")]
    scopes: Option<Scopes>,
    instruction: Instruction,
    /// The instruction has arguments, which this reader may not see.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    args_withheld: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    principals: Vec<Did>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    private: bool,
    /// It could not run yet, as when it awaited an approval.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    on_hold: bool,
    arrived_at: Timestamp,
    expires_at: Timestamp,
    /// The order of arrival, which holds within a millisecond and when the clock steps back.
    sequence: u64,
}

impl Party {
    pub(crate) fn is_on_hold(&self) -> bool {
        self.on_hold
    }

    pub(crate) fn with_hold(&self, on_hold: bool) -> Self {
        Self {
            on_hold,
            ..self.clone()
        }
    }

    /// The instruction's id.
    pub fn id(&self) -> InstructionId {
        self.id
    }

    /// Who sent it.
    pub fn sender(&self) -> &Did {
        &self.sender
    }

    /// The Origin at the root of its chain.
    pub fn origin(&self) -> &Did {
        &self.origin
    }

    /// How many domain hops away its chain is.
    pub fn hops(&self) -> u8 {
        self.hops
    }

    /// How many grants its chain has.
    pub fn grants(&self) -> u8 {
        self.grants
    }

    /// Its effective level, which no ruling changes.
    pub fn level(&self) -> Level {
        self.level
    }

    /// Its local scopes.
    pub fn scopes(&self) -> Option<&Scopes> {
        self.scopes.as_ref()
    }

    /// What it asks for.
    pub fn instruction(&self) -> &Instruction {
        &self.instruction
    }

    /// Whether its instruction has arguments that were left out for this reader.
    pub fn has_withheld_args(&self) -> bool {
        self.args_withheld
    }

    /// The principals of its chain, as the host gave them.
    pub fn principals(&self) -> &[Did] {
        &self.principals
    }

    /// Whether the host marked it private.
    pub fn is_private(&self) -> bool {
        self.private
    }

    /// When it was submitted or, if it joined an open question, when that question's newcomer was.
    pub fn arrived_at(&self) -> Timestamp {
        self.arrived_at
    }

    /// The first moment at which it no longer counts.
    pub fn expires_at(&self) -> Timestamp {
        self.expires_at
    }

    pub(crate) fn sequence(&self) -> u64 {
        self.sequence
    }

    pub(crate) fn place(&self) -> Place {
        (self.sequence, self.id)
    }

    /// The grantor's rank; less is higher.
    pub(crate) fn rank(&self) -> (u8, u8) {
        (self.hops, self.grants)
    }

    pub(crate) fn is_local_origins_own(&self) -> bool {
        self.rank() == (0, 0)
    }

    pub(crate) fn is_expired(&self, now: Timestamp) -> bool {
        self.expires_at <= now
    }

    pub(crate) fn expiring_at(&self, expires_at: Timestamp) -> Self {
        Self {
            expires_at,
            ..self.clone()
        }
    }

    pub(crate) fn arriving_with(&self, first: &Self) -> Self {
        Self {
            arrived_at: self.arrived_at.min(first.arrived_at),
            ..self.clone()
        }
    }

    pub(crate) fn withhold_args(&mut self) {
        self.args_withheld |= self.instruction.remove_args();
    }

    /// Everyone with a stake in this instruction, perhaps more than once.
    pub(crate) fn stakeholders(&self) -> impl Iterator<Item = &Did> {
        [&self.sender, &self.origin]
            .into_iter()
            .chain(&self.principals)
    }

    /// Equal for two instructions when one merely repeats the other.
    pub(crate) fn substance(&self) -> impl Eq + std::hash::Hash {
        let authority = (&self.origin, self.rank(), self.level, &self.scopes);
        let asked = &self.instruction;
        let Reading { outline, query, .. } = Reading::of(asked.resource());
        let wish = (outline, query, self.word());
        let request = (wish, asked.args_digest(), asked.is_irreversible());
        (&self.sender, authority, request)
    }
}
