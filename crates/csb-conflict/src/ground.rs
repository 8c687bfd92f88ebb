//! What a step of a decision chain found, as data from which a sentence in any language is made.

use csb_envelope::{Did, Level, Timestamp};
use serde::{Deserialize, Serialize};

use crate::rules::{self, Bout, Difference, Finding, Grade};
use crate::vote::Tally;
use crate::{ConflictId, Method, Party, QueueReason, Rule, Side, Step};

/// Its JSON is a stored format. Each pair gives the newcomer first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "snake_case")]
pub(crate) enum Ground {
    Graded { grade: Grade },
    LocalOrigin,
    Upheld { conflict: ConflictId, by: Method },
    Hops { hops: [u8; 2] },
    Ranks { hops: [u8; 2], grants: [u8; 2] },
    Levels { levels: [Level; 2] },
    SameSender { later: Side },
    Later { later: Side, gap_ms: u64 },
    Together { gap_ms: u64 },
    TimeSuspended,
    Scopes { scopes: [Precision; 2] },
    Equivalent,
    LevelsApart,
    ScopesApart { overlap_percent: usize },
    TimesApart,
    ChainTooLong,
    Precedent,
    NoPrecedent,
    Consensus { opponents: usize },
    NoVoteOnCrowd,
    TooFewVoters { needed: usize, voters: usize },
    Counted { tally: Tally },
    CountOverruled { tally: Tally },
    Tie { tally: Tally },
    NoQuorum { tally: Tally },
    Queued { reason: QueueReason },
    Escalated { until: Timestamp },
    Overdue,
    FailsafeOff,
    Decided { origin: Did },
    Crowd,
    RepeatsEnd { count: usize },
    JoinsRepeat { question: ConflictId },
    JoinsCrowd { question: ConflictId },
    PendingLimit { pending: usize },
    NewcomerWithdrawn,
    NewcomerExpired,
    IncumbentsEnded,
    QuestionClosed { question: ConflictId },
    RulesCanSettle,
}

/// How narrowly an instruction names its scopes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Precision {
    Precise,
    Wildcard,
    NoScope,
}

impl Ground {
    pub(crate) fn rule(&self) -> Rule {
        match self {
            Self::Graded { .. } => Rule::Severity,
            Self::LocalOrigin => Rule::LocalOrigin,
            Self::Upheld { .. } => Rule::Upheld,
            Self::Hops { .. } => Rule::NearerDomain,
            Self::Ranks { .. } => Rule::Grantor,
            Self::Levels { .. } => Rule::Level,
            Self::SameSender { .. }
            | Self::Later { .. }
            | Self::Together { .. }
            | Self::TimeSuspended => Rule::Time,
            Self::Scopes { .. } => Rule::Scope,
            Self::Equivalent
            | Self::LevelsApart
            | Self::ScopesApart { .. }
            | Self::TimesApart
            | Self::ChainTooLong => Rule::Equivalence,
            Self::Precedent | Self::NoPrecedent => Rule::OriginPrecedent,
            Self::Consensus { .. } => Rule::AgentConsensus,
            Self::NoVoteOnCrowd
            | Self::TooFewVoters { .. }
            | Self::Counted { .. }
            | Self::CountOverruled { .. }
            | Self::Tie { .. }
            | Self::NoQuorum { .. } => Rule::ConsensusVote,
            Self::Queued { .. } => Rule::OriginQueue,
            Self::Escalated { .. } | Self::Overdue | Self::FailsafeOff => Rule::OriginEscalation,
            Self::Decided { .. } => Rule::OriginDecision,
            Self::Crowd
            | Self::RepeatsEnd { .. }
            | Self::JoinsRepeat { .. }
            | Self::JoinsCrowd { .. } => Rule::Repeat,
            Self::PendingLimit { .. } => Rule::PendingLimit,
            Self::NewcomerWithdrawn
            | Self::NewcomerExpired
            | Self::IncumbentsEnded
            | Self::QuestionClosed { .. }
            | Self::RulesCanSettle => Rule::Lapse,
        }
    }

    fn of(finding: Finding, side: Option<Side>, sides: [&Party; 2]) -> Self {
        let (hops, grants) = (sides.map(Party::hops), sides.map(Party::grants));
        match finding {
            Finding::Plain(Rule::LocalOrigin) => Self::LocalOrigin,
            Finding::Plain(Rule::NearerDomain) => Self::Hops { hops },
            Finding::Plain(Rule::Grantor) => Self::Ranks { hops, grants },
            Finding::Plain(Rule::Level) => Self::Levels {
                levels: sides.map(Party::level),
            },
            Finding::Plain(Rule::Time) => Self::of_time(side, sides),
            Finding::Plain(Rule::Scope) => Self::Scopes {
                scopes: sides.map(Precision::of),
            },
            Finding::Plain(_) if side.is_some() => Self::Precedent,
            Finding::Plain(_) => Self::NoPrecedent,
            Finding::Upheld { conflict, by, .. } => Self::Upheld { conflict, by },
            Finding::TimeSuspended => Self::TimeSuspended,
            Finding::Equivalence(None) => Self::Equivalent,
            Finding::Equivalence(Some(Difference::Level)) => Self::LevelsApart,
            Finding::Equivalence(Some(Difference::ScopeOverlap { shared, all })) => {
                let overlap_percent = (shared * 100).checked_div(all).unwrap_or(100);
                Self::ScopesApart { overlap_percent }
            }
            Finding::Equivalence(Some(Difference::Time)) => Self::TimesApart,
            Finding::Equivalence(Some(Difference::ChainLength)) => Self::ChainTooLong,
            Finding::Consensus { opponents } => Self::Consensus { opponents },
        }
    }

    fn of_time(later: Option<Side>, [newcomer, incumbent]: [&Party; 2]) -> Self {
        let gap = rules::time_between(newcomer, incumbent);
        let gap_ms = u64::try_from(gap.as_millis()).unwrap_or(u64::MAX);
        match later {
            Some(later) if newcomer.sender() == incumbent.sender() => Self::SameSender { later },
            Some(later) => Self::Later { later, gap_ms },
            None => Self::Together { gap_ms },
        }
    }
}

impl Precision {
    fn of(party: &Party) -> Self {
        match party.scopes() {
            Some(_) if rules::is_precise(party) => Self::Precise,
            Some(_) => Self::Wildcard,
            None => Self::NoScope,
        }
    }
}

/// The decision chain of one bout.
pub(crate) fn steps<'a>(newcomer: &'a Party, bout: &'a Bout) -> impl Iterator<Item = Step> {
    let (incumbent, grade) = (&*bout.incumbent, bout.grade);
    let findings = bout.findings.iter().map(move |&(finding, side)| {
        Step::new(Ground::of(finding, side, [newcomer, incumbent]), side)
    });
    std::iter::once(Step::new(Ground::Graded { grade }, None))
        .chain(findings)
        .map(move |step| step.with_incumbent(incumbent.id()))
}
