//! The vote (§4.5) and the Origin's decision.

use std::collections::BTreeMap;
use std::sync::Arc;

use csb_envelope::{Code, Did, InstructionId, Refusal, Timestamp};

use super::Arbiter;
use crate::ground::Ground;
use crate::log::Resolver;
use crate::state::{Effect, Row};
use crate::{Conflict, ConflictId, Party, Severity, Side, Source, Stage, Step, Vote, VoterLevel};

impl Arbiter {
    /// Replaces the roster. Open votes keep the one that they began with; an empty one means that
    /// no vote opens.
    ///
    /// # Errors
    ///
    /// `too_large` past [`MAX_VOTERS`](Self::MAX_VOTERS), and `malformed` for a voter with two levels.
    pub fn set_roster(
        &mut self,
        voters: impl IntoIterator<Item = (Did, VoterLevel)>,
    ) -> Result<(), Refusal> {
        let mut roster = BTreeMap::new();
        for (voter, trust) in voters {
            if let Some(other) = roster.insert(voter.clone(), trust)
                && other != trust
            {
                return Err(Refusal::malformed(
                    format!("the roster has {voter} at both {other} and {trust}"),
                    "List each voter once.",
                ));
            }
            if roster.len() > Self::MAX_VOTERS {
                return Err(Refusal::new(
                    Code::TooLarge,
                    format!("the roster has more than {} voters", Self::MAX_VOTERS),
                    "List fewer voters.",
                ));
            }
        }
        let old = BTreeMap::from_iter(self.state.roster());
        for voter in old.keys().filter(|voter| !roster.contains_key(voter)) {
            self.commit(Effect::Voter(voter.clone(), None));
        }
        for (voter, trust) in roster {
            if old.get(&voter) != Some(&trust) {
                self.commit(Effect::Voter(voter, Some(trust)));
            }
        }
        Ok(())
    }

    /// Counts the ballot of an authenticated `voter` for `side`: the newcomer, or any incumbent for
    /// them all. The vote closes as soon as no further ballot could change it.
    ///
    /// # Errors
    ///
    /// `expired` if the conflict or its vote is not open, `wrong_holder` if the voter is a party or
    /// not on the roster, `replayed` for a second ballot, and `malformed` if `side` is not a side.
    pub fn vote(
        &mut self,
        conflict: ConflictId,
        voter: &Did,
        side: InstructionId,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let open = self.open_conflict(conflict, now)?;
        self.check_voter(&open, voter, now)?;
        let side = self.side_named(&open, side, now)?;
        self.commit(Effect::Ballot(conflict, voter.clone(), side));
        if let Some(open) = self.state.open.find(conflict)
            && let Some(vote) = &open.vote
            && vote.tally().is_final(&self.policy)
        {
            self.close_vote(open, now);
        }
        self.handle_timeout(now);
        Ok(())
    }

    /// Checks that `origin` may [`decide`](Self::decide) the conflicts of `executor`, for a program
    /// that signs a decision far from the arbiter.
    ///
    /// # Errors
    ///
    /// `untrusted_root` unless it is an Origin of the executor's domain.
    pub fn check_decider(origin: &Did, executor: &Did) -> Result<(), Refusal> {
        let domain = executor.domain();
        if origin.is_origin() && origin.is_in(&domain) {
            return Ok(());
        }
        Err(Refusal::new(
            Code::UntrustedRoot,
            format!("{origin} is not an Origin of {domain}, so it cannot decide a conflict"),
            "Have an Origin of that domain sign the decision, and give it to the executor.",
        ))
    }

    /// Settles an open conflict, at any stage, as an authenticated local `origin` decided.
    ///
    /// A winning newcomer displaces the conflict's incumbents, and whatever asks for the same on
    /// their resources. It is then ruled against the rest that is live, of which the Origin knew
    /// nothing. The decision holds for as long as `side` lives, against all but a local Origin's own
    /// instruction.
    ///
    /// # Errors
    ///
    /// `untrusted_root` unless `origin` is an Origin of the executor's domain, `expired` if the
    /// conflict is not open, and `malformed` if `side` is not a side.
    pub fn decide(
        &mut self,
        conflict: ConflictId,
        origin: &Did,
        side: InstructionId,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        Self::check_decider(origin, &self.executor)?;
        let mut conflict = self.open_conflict(conflict, now)?;
        let winner = self.side_named(&conflict, side, now)?;
        let ground = Ground::Decided {
            origin: origin.clone(),
        };
        conflict.steps.push(Step::new(ground, Some(winner)));
        self.set_precedents(&conflict, winner, now);
        let named = self.party(side);
        self.award(
            conflict,
            winner,
            named.as_deref(),
            Resolver::Origin(origin),
            now,
        );
        self.handle_timeout(now);
        Ok(())
    }

    /// Puts a new conflict to the vote, unless it is too grave or the vote could not succeed.
    pub(super) fn prepare_vote(
        &self,
        conflict: &mut Conflict,
        incumbents: &[Arc<Party>],
        now: Timestamp,
    ) -> bool {
        let policy = &self.policy;
        if conflict.severity == Severity::High || !policy.vote_enabled {
            return false;
        }
        let roster = BTreeMap::from_iter(self.state.roster());
        if roster.is_empty() {
            return false;
        }
        if conflict.is_full() {
            conflict.steps.push(Step::new(Ground::NoVoteOnCrowd, None));
            return false;
        }
        let parties = incumbents.iter().chain([&conflict.newcomer]);
        let parties = parties.flat_map(|party| party.stakeholders()).collect();
        let vote = Vote::open(&roster, &parties, policy);
        let (voters, needed) = (vote.tally().voters, policy.vote_min_ballots);
        if voters < needed {
            let step = Step::new(Ground::TooFewVoters { needed, voters }, None);
            conflict.steps.push(step);
            return false;
        }
        let until = now + policy.vote_timeout;
        conflict.stage = Stage::Voting { until };
        conflict.vote = Some(vote);
        true
    }

    pub(super) fn close_vote(&mut self, mut conflict: Conflict, now: Timestamp) {
        let tally = conflict.vote.as_ref().map(Vote::tally).unwrap_or_default();
        let counted = tally.winner(&self.policy);
        // The Origin may have decided another conflict for an incumbent while this vote was open.
        let is_upheld = (self.state.incumbents(conflict.id))
            .any(|incumbent| self.state.winners.is_upheld_by_origin(incumbent.id()));
        let winner = counted.filter(|side| *side == Side::Incumbent || !is_upheld);
        let ground = match counted {
            Some(_) if winner.is_none() => Ground::CountOverruled { tally },
            Some(_) => Ground::Counted { tally },
            None if tally.is_quorate(&self.policy) => Ground::Tie { tally },
            None => Ground::NoQuorum { tally },
        };
        conflict.steps.push(Step::new(ground, winner));
        match winner {
            Some(winner) => self.award(conflict, winner, None, Resolver::Vote, now),
            None => self.retry_or_escalate(conflict, now),
        }
    }

    /// The rules look at two instructions at a time, so each pair of agents gets its own precedent.
    fn set_precedents(&mut self, conflict: &Conflict, winner: Side, now: Timestamp) {
        let newcomer = &*conflict.newcomer;
        let mut precedents = BTreeMap::new();
        for incumbent in self.state.incumbents(conflict.id) {
            let chosen = match winner {
                Side::Newcomer => newcomer,
                Side::Incumbent => &incumbent,
            };
            let source = Source::of(newcomer, [&*incumbent]).digest();
            precedents.insert(source, chosen.stance(&self.policy).digest());
        }
        let (until, limit) = (now + self.policy.precedent_window, self.policy.max_sources);
        for (source, value) in precedents {
            if let Some((_, oldest)) = self.state.precedents.in_the_way(&source, limit) {
                self.commit(Effect::Precedent(oldest, None));
            }
            self.commit(Effect::Precedent(source, Some(Row { until, value })));
        }
    }

    fn open_conflict(&self, id: ConflictId, now: Timestamp) -> Result<Conflict, Refusal> {
        let contested = self.state.has_incumbent(id, now);
        (self.state.open.find(id))
            .filter(|conflict| contested && !conflict.newcomer.is_expired(now))
            .ok_or_else(|| {
                Refusal::new(
                    Code::Expired,
                    format!("{id} is not open: it is over, or was never this executor's"),
                    "List the open conflicts, and name one of those.",
                )
            })
    }

    fn check_voter(&self, conflict: &Conflict, voter: &Did, now: Timestamp) -> Result<(), Refusal> {
        let id = conflict.id;
        let is_open = matches!(conflict.stage, Stage::Voting { until } if now < until);
        let is_party = || {
            let mut parties = self.involved(id).chain(conflict.incumbents.iter().cloned());
            parties.any(|party| party.stakeholders().any(|did| did == voter))
        };
        let (code, reason) = match &conflict.vote {
            None => (Code::Expired, format!("{id} was not put to a vote")),
            Some(_) if !is_open => (Code::Expired, format!("the vote on {id} has closed")),
            Some(vote) if vote.ballot(voter).is_some() => {
                (Code::Replayed, format!("{voter} has already voted on {id}"))
            }
            Some(vote) if vote.weight(voter).is_some() => return Ok(()),
            Some(_) if is_party() => (Code::WrongHolder, format!("{voter} is a party to {id}")),
            Some(_) => (
                Code::WrongHolder,
                format!("{voter} was not on the roster when the vote on {id} opened"),
            ),
        };
        let next_step = match code {
            Code::Expired => "Leave it to the Origin to decide.",
            Code::Replayed => "Wait for the result: the first ballot stands.",
            _ => "Leave it to the voters that the conflict lists.",
        };
        Err(Refusal::new(code, reason, next_step))
    }

    fn side_named(
        &self,
        conflict: &Conflict,
        id: InstructionId,
        now: Timestamp,
    ) -> Result<Side, Refusal> {
        let named = self.party(id).filter(|party| !party.is_expired(now));
        let awaited = self.state.awaited_by(id).filter(|_| named.is_some());
        // A conflict shows only its first newcomer, so no other can be chosen unless it is the same.
        if awaited.is_some_and(|awaited| {
            awaited.question() == conflict.id
                && awaited.newcomer.substance() == conflict.newcomer.substance()
        }) {
            Ok(Side::Newcomer)
        } else if named.is_some_and(|it| self.state.waits.is_incumbent(it.place(), conflict.id)) {
            Ok(Side::Incumbent)
        } else {
            Err(Refusal::malformed(
                format!("{id} is not a side of {}, or has ended", conflict.id),
                "Name the conflict's newcomer, or one of its incumbents that is still live.",
            ))
        }
    }
}
