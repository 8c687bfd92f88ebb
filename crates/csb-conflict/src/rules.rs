//! The rule engine (§4.1 to §4.4). It reads the state and changes nothing.

use std::cell::OnceCell;
use std::cmp::{Ordering, Reverse};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use csb_envelope::{Level, Scope, Timestamp};

use crate::award::Award;
use crate::stance::Stance;
use crate::state::State;
use crate::{Conflict, ConflictId, ConflictKind, Method, Party, Policy, Rule, Side, Source};

mod crowd;
mod grade;

pub(crate) use grade::Grade;
use grade::{kind, precedence, reaches};

/// How many of the latest arrivals on a resource are searched for one that has not expired.
const MAX_NEIGHBOURS: usize = 16;

/// One newcomer before the rules, at one moment.
pub(crate) struct Hearing<'a> {
    policy: &'a Policy,
    state: &'a State,
    newcomer: &'a Party,
    stance: Stance,
    now: Timestamp,
    /// How many other agents oppose the newcomer. Only a tie needs the count.
    opponents: OnceCell<usize>,
    may_wait: OnceCell<bool>,
}

/// What the rules make of a newcomer. Of several bouts, the gravest comes first.
pub(crate) enum Judgment {
    /// Nothing stands in its way. The bout, if any, is a low overlap to log.
    Clear(Option<Bout>),
    /// It beats all of these.
    Wins(Bout, Vec<Bout>),
    /// This one beats it.
    Loses(Bout),
    /// None beats it, and the rules cannot part it from these.
    Open(Bout, Vec<Bout>),
    /// A crowd opposes it, and the rules cannot part it from this incumbent of an open question.
    Behind(Bout, Arc<Conflict>),
    /// Its sender has too many pending for it to wait, or to be heard against a whole crowd.
    OverLimit(Bout),
}

/// The newcomer against one incumbent.
pub(crate) struct Bout {
    pub(crate) incumbent: Arc<Party>,
    pub(crate) kind: ConflictKind,
    pub(crate) grade: Grade,
    /// Each rule tried, with the side that it chose. Only the last can have chosen one.
    pub(crate) findings: Vec<(Finding, Option<Side>)>,
}

/// A rule that was tried, with what it saw that the two parties alone do not show.
#[derive(Clone, Copy)]
pub(crate) enum Finding {
    Plain(Rule),
    Upheld {
        conflict: ConflictId,
        by: Method,
        /// Whether the Origin ruled on the loser's very resource.
        is_final: bool,
    },
    /// The newcomer is later, and that does not count.
    TimeSuspended,
    Equivalence(Option<Difference>),
    Consensus {
        opponents: usize,
    },
}

/// The first test of §4.4 that two instructions fail.
#[derive(Clone, Copy)]
pub(crate) enum Difference {
    Level,
    ScopeOverlap { shared: usize, all: usize },
    Time,
    ChainLength,
}

impl<'a> Hearing<'a> {
    pub(crate) fn new(
        policy: &'a Policy,
        state: &'a State,
        newcomer: &'a Party,
        now: Timestamp,
    ) -> Self {
        Self {
            policy,
            state,
            newcomer,
            stance: newcomer.stance(policy),
            now,
            opponents: OnceCell::new(),
            may_wait: OnceCell::new(),
        }
    }

    /// A newcomer must beat every opposed incumbent, so one defeat ends the hearing. So do as many
    /// undecided bouts as a conflict takes, or a single one if the newcomer may not wait.
    pub(crate) fn judge(&self) -> Judgment {
        let mut opposed = self.opposed().peekable();
        if self.newcomer.level() == Level::Inform || opposed.peek().is_none() {
            // One neighbour stands for all, so that a busy resource costs one log for each arrival.
            let neighbour = opposed.next().or_else(|| {
                let mut latest = self
                    .state
                    .live
                    .arrivals_on(self.newcomer.instruction().resource())
                    .take(MAX_NEIGHBOURS);
                let (place, _) = latest.find(|(_, expiry)| self.now < *expiry)?;
                self.state.live.at(place)
            });
            return Judgment::Clear(neighbour.map(|neighbour| self.overlap(neighbour)));
        }
        let may_wait = self.may_wait();
        let (mut won, mut open) = (Vec::new(), Vec::new());
        for (heard, incumbent) in opposed.enumerate() {
            if heard == Conflict::MAX_INCUMBENTS {
                if !may_wait && !self.newcomer.is_local_origins_own() {
                    return Judgment::OverLimit(self.bout(incumbent));
                }
                if let Some(judgment) = self.judge_by_earlier_conflicts() {
                    return judgment;
                }
            }
            if open.len() == Conflict::MAX_INCUMBENTS {
                break;
            }
            let bout = self.bout(incumbent);
            match bout.winner() {
                Some(Side::Incumbent) => return Judgment::Loses(bout),
                Some(Side::Newcomer) => won.push(bout),
                None if may_wait => open.push(bout),
                None => return Judgment::OverLimit(bout),
            }
        }
        if let Some((first, others)) = gravest_first(open) {
            Judgment::Open(first, others)
        } else if let Some((first, others)) = gravest_first(won) {
            Judgment::Wins(first, others)
        } else {
            Judgment::Clear(None)
        }
    }

    /// The unexpired instructions above `inform` that the newcomer opposes.
    pub(crate) fn opposed(&self) -> impl Iterator<Item = Arc<Party>> + use<'a> {
        self.state.opposed_to(&self.stance, self.policy, self.now)
    }

    /// A local Origin's own instruction joins no question, and nor does one that has won its own.
    pub(crate) fn may_join(&self) -> bool {
        !self.newcomer.is_local_origins_own() && !self.state.winners.contains(self.newcomer.id())
    }

    /// Whether the sender has room for another pending instruction, or this one is pending already.
    fn may_wait(&self) -> bool {
        let open = &self.state.open;
        *self.may_wait.get_or_init(|| {
            open.count_from(self.newcomer.sender()) < self.policy.max_pending_per_sender
                || open.awaited_by(self.newcomer.id()).is_some()
        })
    }

    fn overlap(&self, incumbent: Arc<Party>) -> Bout {
        let informs = self.newcomer.level().min(incumbent.level()) == Level::Inform;
        Bout {
            kind: kind(self.newcomer, &incumbent),
            incumbent,
            grade: if informs {
                Grade::Inform
            } else {
                Grade::Unopposed
            },
            findings: Vec::new(),
        }
    }

    fn bout(&self, party: Arc<Party>) -> Bout {
        let incumbent = &*party;
        let kind = kind(self.newcomer, incumbent);
        let grade = Grade::of(self.newcomer, incumbent, kind);
        let ruled = self.upheld(incumbent, grade).or_else(|| {
            precedence(self.newcomer, incumbent).map(|(rule, side)| (Finding::Plain(rule), side))
        });
        let (mut grade, mut findings) = match (ruled, grade) {
            (Some((finding, side)), _) => (Grade::Opposed, vec![(finding, Some(side))]),
            (None, Grade::Opposed) => (Grade::Opposed, self.weigh(incumbent)),
            (None, high) => (high, Vec::new()),
        };
        if grade == Grade::Opposed
            && let Some(high) = self.reserved_for_origin(incumbent, findings.last())
        {
            (grade, findings) = (high, Vec::new());
        }
        Bout {
            incumbent: party,
            kind,
            grade,
            findings,
        }
    }

    /// Why only the Origin may part the newcomer from `incumbent`, unless the `last` finding stands.
    fn reserved_for_origin(
        &self,
        incumbent: &Party,
        last: Option<&(Finding, Option<Side>)>,
    ) -> Option<Grade> {
        let is_upheld = || self.state.winners.is_upheld_by_origin(incumbent.id());
        match last {
            Some(
                (Finding::Upheld { is_final: true, .. }, _)
                | (Finding::Upheld { .. }, Some(Side::Incumbent))
                | (Finding::Plain(Rule::LocalOrigin | Rule::NearerDomain), _),
            ) => None,
            // A newcomer ends whole too, so the holder of one leaf would decide for the others.
            Some((_, Some(Side::Incumbent))) => {
                let is_leaf = incumbent.aim().is_below(&self.stance.aim);
                (is_leaf && !incumbent.is_local_origins_own()).then_some(Grade::HoldsOnlyPart)
            }
            _ if is_upheld() && !self.newcomer.is_local_origins_own() => Some(Grade::Upheld),
            _ => (!reaches(self.newcomer, incumbent)).then_some(Grade::OutOfReach),
        }
    }

    /// The decision or vote that one side has won against what the other asks for, whoever asks.
    ///
    /// None binds a local Origin's own instruction. In a high conflict a vote binds nothing, and a
    /// decision only what is on a resource that the Origin was shown.
    fn upheld(&self, incumbent: &Party, grade: Grade) -> Option<(Finding, Side)> {
        let won = |side, winner: &Party, loser: &Party| {
            let awards = self.state.winners.awards(winner.id());
            if awards.is_empty() || loser.is_local_origins_own() {
                return None;
            }
            let stance = loser.stance(self.policy);
            let digests = stance.digests(loser.instruction());
            // What lost on a resource has lost on all below it.
            let above = Vec::from_iter(stance.digests_upwards());
            let binding = |award: Arc<Award>| {
                let was_shown = digests.iter().any(|it| award.over.contains(it));
                let has_lost = |it| award.over.contains(it) || award.widened.contains(it);
                let is_covered = was_shown || above.iter().any(has_lost);
                let is_final = was_shown && award.is_origins();
                (is_final || (is_covered && grade == Grade::Opposed))
                    .then_some((is_final, award, side))
            };
            Some(Vec::from_iter(awards.into_iter().filter_map(binding)))
        };
        // Of two, the Origin's counts, and else the newcomer's, which it has only just won.
        let (is_final, award, side) = won(Side::Incumbent, incumbent, self.newcomer)
            .into_iter()
            .chain(won(Side::Newcomer, self.newcomer, incumbent))
            .flatten()
            .max_by_key(|(is_final, award, _)| (*is_final, award.is_origins()))?;
        let (conflict, by) = (award.conflict, award.method);
        Some((
            Finding::Upheld {
                conflict,
                by,
                is_final,
            },
            side,
        ))
    }

    /// Tries the primary rules and then the auxiliary ones, until one chooses a side.
    fn weigh(&self, incumbent: &Party) -> Vec<(Finding, Option<Side>)> {
        let mut findings = Vec::new();
        for &rule in &self.policy.primary_rules {
            let side = self.primary(rule, incumbent);
            if (rule, side) == (Rule::Time, Some(Side::Newcomer)) && self.outlasts_time(incumbent) {
                findings.push((Finding::TimeSuspended, None));
                continue;
            }
            findings.push((Finding::Plain(rule), side));
            if side.is_some() {
                return findings;
            }
        }
        let difference = self.difference(incumbent);
        findings.push((Finding::Equivalence(difference), None));
        if difference.is_none() {
            let side = self.precedent(incumbent);
            findings.push((Finding::Plain(Rule::OriginPrecedent), side));
            // Consensus can only defeat a newcomer, and a tie already ends one that may not wait.
            if side.is_none() && self.may_wait() {
                findings.push(self.consensus());
            }
        }
        findings
    }

    /// Whether the newcomer cannot displace `incumbent` merely by being later. Otherwise an agent
    /// could get round a question, or its answer, by waiting and then asking for something else.
    fn outlasts_time(&self, incumbent: &Party) -> bool {
        let state = self.state;
        (state.waits.is_contested(incumbent.place()) || state.winners.contains(incumbent.id()))
            && self.newcomer.sender() != incumbent.sender()
            && !self.newcomer.is_local_origins_own()
    }

    fn primary(&self, rule: Rule, incumbent: &Party) -> Option<Side> {
        let newcomer = self.newcomer;
        match rule {
            Rule::Grantor => Side::with_more(Reverse(newcomer.rank()), Reverse(incumbent.rank())),
            Rule::Level => {
                let hierarchy = &self.policy.level_hierarchy;
                let height = |party: &Party| {
                    let mut upwards = hierarchy.iter().rev();
                    upwards.position(|level| *level == party.level())
                };
                Side::with_more(height(newcomer), height(incumbent))
            }
            Rule::Time => Side::with_more(newcomer.sequence(), incumbent.sequence()).filter(|_| {
                newcomer.sender() == incumbent.sender()
                    || time_between(newcomer, incumbent) > self.policy.time_tolerance
            }),
            Rule::Scope => Side::with_more(is_precise(newcomer), is_precise(incumbent)),
            _ => None,
        }
    }

    /// §4.4 also asks that one side's scopes contain the other's, which holds in any medium conflict.
    fn difference(&self, incumbent: &Party) -> Option<Difference> {
        let (newcomer, policy) = (self.newcomer, self.policy);
        let (shared, all) = scope_overlap(newcomer, incumbent);
        let length = |party: &Party| party.hops().max(party.grants());
        if newcomer.level().distance(incumbent.level()) > policy.max_level_gap {
            Some(Difference::Level)
        } else if all > 0 && share(shared, all) < policy.min_scope_overlap {
            Some(Difference::ScopeOverlap { shared, all })
        } else if time_between(newcomer, incumbent) > policy.time_tolerance {
            Some(Difference::Time)
        } else if length(newcomer).max(length(incumbent)) > policy.max_chain_length {
            Some(Difference::ChainLength)
        } else {
            None
        }
    }

    /// A precedent favours what the Origin chose, whichever agent asks for it now.
    fn precedent(&self, incumbent: &Party) -> Option<Side> {
        let source = Source::of(self.newcomer, [incumbent]);
        let chosen = self.state.precedents.about(&source, self.now)?.value;
        let is_chosen = |party: &Party| {
            let digests = party.stance(self.policy).digests(party.instruction());
            digests.contains(&chosen)
        };
        Side::with_more(is_chosen(self.newcomer), is_chosen(incumbent))
    }

    /// No live instruction opposes a live one, so the newcomer is alone against its incumbents.
    fn consensus(&self) -> (Finding, Option<Side>) {
        let opponents = *self.opponents.get_or_init(|| {
            let senders = self.opposed().take(Conflict::MAX_INCUMBENTS);
            let senders = senders.map(|incumbent| incumbent.sender().clone());
            let others = senders.filter(|sender| sender != self.newcomer.sender());
            others.collect::<BTreeSet<_>>().len()
        });
        let agreed = opponents > 1
            && opponents + 1 >= self.policy.consensus_min_agents
            && share(opponents, opponents + 1) >= self.policy.consensus_threshold;
        let side = agreed.then_some(Side::Incumbent);
        (Finding::Consensus { opponents }, side)
    }
}

impl Bout {
    /// Whether an earlier decision or vote has settled it.
    pub(crate) fn is_upheld(&self) -> bool {
        matches!(self.findings.last(), Some((Finding::Upheld { .. }, _)))
    }

    fn winner(&self) -> Option<Side> {
        self.findings.last().and_then(|(_, side)| *side)
    }
}

impl Side {
    pub(crate) fn with_more<T: Ord>(newcomer: T, incumbent: T) -> Option<Self> {
        match newcomer.cmp(&incumbent) {
            Ordering::Greater => Some(Self::Newcomer),
            Ordering::Less => Some(Self::Incumbent),
            Ordering::Equal => None,
        }
    }
}

fn gravest_first(mut bouts: Vec<Bout>) -> Option<(Bout, Vec<Bout>)> {
    bouts.sort_by_key(|bout| Reverse((bout.grade.severity(), bout.kind == ConflictKind::Boundary)));
    let mut bouts = bouts.into_iter();
    Some((bouts.next()?, bouts.collect()))
}

/// Zero if the clock stepped back between the two, so that the later one never seems the older.
pub(crate) fn time_between(one: &Party, other: &Party) -> Duration {
    if one.sequence() < other.sequence() {
        other.arrived_at().since(one.arrived_at())
    } else {
        one.arrived_at().since(other.arrived_at())
    }
}

/// An instruction that names no scopes is no more precise than a wildcard.
pub(crate) fn is_precise(party: &Party) -> bool {
    let scopes = party.scopes();
    scopes.is_some_and(|scopes| !scopes.iter().any(Scope::is_wildcard))
}

/// How many scopes the two share, and how many they have in all.
fn scope_overlap(one: &Party, other: &Party) -> (usize, usize) {
    let [one, other] =
        [one, other].map(|party| BTreeSet::from_iter(party.scopes().into_iter().flatten()));
    (one.intersection(&other).count(), one.union(&other).count())
}

/// A quotient rounds as a decimal literal does, so 3 of 5 is exactly `0.6`; `0.6 * 5.0` need not be 3.
pub(crate) fn share(part: usize, whole: usize) -> f64 {
    part as f64 / whole as f64
}
