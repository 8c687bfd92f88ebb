use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use csb_envelope::{Did, Quoted, Refusal};
use serde::{Deserialize, Serialize};

use crate::action::Word;
use crate::rules::share;
use crate::{Policy, Side};

/// A weighted vote (§4.5): the roster as it stood at the opening, less the parties, and the ballots.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Vote {
    weights: BTreeMap<Did, u8>,
    ballots: BTreeMap<Did, Side>,
}

impl Vote {
    pub(crate) fn open(
        roster: &BTreeMap<Did, VoterLevel>,
        parties: &BTreeSet<&Did>,
        policy: &Policy,
    ) -> Self {
        let weight = |trust: VoterLevel| if policy.vote_weighted { trust as u8 } else { 1 };
        let voters = roster.iter().filter(|(voter, _)| !parties.contains(voter));
        Self {
            weights: voters
                .map(|(voter, trust)| (voter.clone(), weight(*trust)))
                .collect(),
            ballots: BTreeMap::new(),
        }
    }

    /// Who may vote, in order.
    pub fn voters(&self) -> impl Iterator<Item = &Did> {
        self.weights.keys()
    }

    /// The weight of `voter`'s ballot. `None` if they may not vote.
    pub fn weight(&self, voter: &Did) -> Option<u8> {
        self.weights.get(voter).copied()
    }

    /// The side that `voter` chose, if they have voted.
    pub fn ballot(&self, voter: &Did) -> Option<Side> {
        self.ballots.get(voter).copied()
    }

    pub(crate) fn cast(&mut self, voter: Did, side: Side) {
        self.ballots.insert(voter, side);
    }

    pub(crate) fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        for (voter, &weight) in self.weights.iter().filter(|(_, weight)| **weight > 0) {
            let ballot = self.ballot(voter);
            tally.voters += 1;
            tally.ballots += usize::from(ballot.is_some());
            *match ballot {
                Some(Side::Newcomer) => &mut tally.newcomer,
                Some(Side::Incumbent) => &mut tally.incumbent,
                None => &mut tally.uncast,
            } += usize::from(weight);
        }
        tally
    }
}

/// The count of a vote. Voters without weight are in none of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(crate) voters: usize,
    pub(crate) ballots: usize,
    pub(crate) newcomer: usize,
    pub(crate) incumbent: usize,
    pub(crate) uncast: usize,
}

impl Tally {
    pub(crate) fn is_quorate(&self, policy: &Policy) -> bool {
        let cast = self.newcomer + self.incumbent;
        self.ballots >= policy.vote_min_ballots
            && share(cast, cast + self.uncast) >= policy.vote_quorum
    }

    /// Whether no further ballot could change the result.
    pub(crate) fn is_final(&self, policy: &Policy) -> bool {
        let lead = self.newcomer.abs_diff(self.incumbent);
        self.uncast == 0 || (self.is_quorate(policy) && lead > self.uncast)
    }

    pub(crate) fn winner(&self, policy: &Policy) -> Option<Side> {
        Side::with_more(self.newcomer, self.incumbent).filter(|_| self.is_quorate(policy))
    }
}

/// How far a voter is trusted, which sets the weight of its ballot. Written `L0` to `L3`;
/// parsing also takes `l2` and `2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[expect(clippy::exhaustive_enums, reason = "the protocol fixes the list")]
pub enum VoterLevel {
    /// Weight 0: the ballot is recorded and counts for nothing.
    L0,
    /// Weight 1.
    L1,
    /// Weight 2.
    L2,
    /// Weight 3.
    L3,
}

impl FromStr for VoterLevel {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        match Word::of(text).as_str() {
            "l0" | "0" => Ok(Self::L0),
            "l1" | "1" => Ok(Self::L1),
            "l2" | "2" => Ok(Self::L2),
            "l3" | "3" => Ok(Self::L3),
            _ => Err(Refusal::malformed(
                format!("{} is not a trust level", Quoted::new(text)),
                "Use L0, L1, L2 or L3.",
            )),
        }
    }
}

impl fmt::Display for VoterLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "L{}", *self as u8)
    }
}
