//! Sentences for people. Text that a sender chose appears only through [`Quoted`].
//!
//! No sentence quotes an instruction's arguments, since the other side reads it too.

use csb_envelope::{Code, Quoted, Refusal};

use crate::rules::{self, Bout, Difference, Finding, Grade};
use crate::{Conflict, ConflictLog, Method, Party, Rule, Severity, Side, Stage, Step};

/// The decision chain of one bout. Each comparison gives the newcomer first.
pub(crate) fn steps<'a>(newcomer: &'a Party, bout: &'a Bout) -> impl Iterator<Item = Step> {
    let incumbent = &*bout.incumbent;
    let findings = bout.findings.iter().map(move |&(finding, side)| {
        let (rule, detail) = match finding {
            Finding::Plain(rule) => (rule, comparison(rule, side, newcomer, incumbent)),
            Finding::Upheld(conflict, Method::Origin) => (
                Rule::Upheld,
                format!("the Origin chose between these in {conflict}"),
            ),
            Finding::Upheld(conflict, _) => (
                Rule::Upheld,
                format!("a vote chose between these in {conflict}"),
            ),
            Finding::TimeSuspended => (
                Rule::Time,
                "being later does not count against what is contested or upheld".into(),
            ),
            Finding::Equivalence(difference) => (Rule::Equivalence, equivalence(difference)),
            Finding::Consensus { opponents } => (
                Rule::AgentConsensus,
                format!(
                    "{opponents} of {} agents against the newcomer",
                    opponents + 1
                ),
            ),
        };
        Step::new(rule, side, detail)
    });
    std::iter::once(Step::new(Rule::Severity, None, severity(bout.grade)))
        .chain(findings)
        .map(move |step| step.with_incumbent(incumbent.id()))
}

pub(crate) fn summary(conflict: &Conflict) -> String {
    let [newcomer, incumbents] = sides(conflict);
    format!(
        "{} {} conflict on {}: {newcomer} against {incumbents}",
        conflict.severity,
        conflict.kind,
        Quoted::new(conflict.source.resource()),
    )
}

pub(crate) fn resolution(conflict: &Conflict, winner: Option<Side>) -> String {
    let [newcomer, incumbents] = sides(conflict);
    let mut steps = conflict.steps.iter().rev();
    let ground = steps.find(|step| step.favours() == winner);
    let (rule, detail) = ground.map_or((Rule::Lapse, ""), |step| (step.rule(), step.detail()));
    match winner {
        Some(Side::Newcomer) => {
            format!("{newcomer} prevails over {incumbents} ({rule}: {detail})")
        }
        Some(Side::Incumbent) => format!("{newcomer} yields to {incumbents} ({rule}: {detail})"),
        None if conflict.severity == Severity::Low => {
            format!("{newcomer} goes ahead beside {incumbents}")
        }
        None => format!("no ruling between {newcomer} and {incumbents}: {detail}"),
    }
}

/// What the sender of `loser` is told. A private conflict, or one in a domain that is not the
/// sender's, is named and not described.
pub(crate) fn defeat(loser: &Party, log: &ConflictLog) -> Refusal {
    let conflict = log.conflict();
    let reason = if conflict.private || loser.hops() > 0 {
        format!("an opposed instruction prevailed in {}", conflict.id)
    } else {
        format!("in {}, {}", conflict.id, log.detail())
    };
    Refusal::new(
        Code::ConflictLost,
        reason,
        "Send it again once the other instruction has ended, or ask the Origin.",
    )
}

fn sides(conflict: &Conflict) -> [String; 2] {
    let newcomer = &*conflict.newcomer;
    let incumbent = conflict.incumbents().next().unwrap_or(newcomer);
    let differ_in_args = newcomer.instruction().action() == incumbent.instruction().action()
        && conflict.severity > Severity::Low;
    let [newcomer, mut incumbents] = [newcomer, incumbent].map(|party| {
        let action = Quoted::new(party.instruction().action());
        format!("{action} from {}", party.sender())
    });
    if differ_in_args {
        incumbents += " (other arguments)";
    }
    if conflict.incumbent_count > 1 {
        let is_partial = conflict.is_full() && conflict.stage != Stage::Settled;
        let least = if is_partial { "at least " } else { "" };
        incumbents += &format!(" and {least}{} more", conflict.incumbent_count - 1);
    }
    [newcomer, incumbents]
}

fn severity(grade: Grade) -> &'static str {
    match grade {
        Grade::Unopposed => "low, as the two are not opposed",
        Grade::Inform => "low, as an `inform` runs nothing",
        Grade::Opposed => "medium, as the two are opposed",
        Grade::RivalOrigins => "high, as they come from different Origins equally far away",
        Grade::BothOverride => "high, as both are `override`",
        Grade::Boundary => "high, as neither's scopes cover the other's",
        Grade::Upheld => "high, as the Origin has upheld the incumbent",
        Grade::Irreversible => "high, as the incumbent is irreversible and not outranked",
    }
}

fn comparison(rule: Rule, side: Option<Side>, newcomer: &Party, incumbent: &Party) -> String {
    let both = |show: fn(&Party) -> String| show(newcomer) + " against " + &show(incumbent);
    match rule {
        Rule::LocalOrigin => "one is a local Origin's own instruction".into(),
        Rule::NearerDomain => both(|party| count(party.hops(), "hop")),
        Rule::Grantor => {
            both(|party| count(party.hops(), "hop") + " and " + &count(party.grants(), "grant"))
        }
        Rule::Level => both(|party| party.level().to_string()),
        Rule::Time => {
            let gap = rules::time_between(newcomer, incumbent);
            match side {
                Some(side) if newcomer.sender() == incumbent.sender() => {
                    format!("the {side} is the same sender's later instruction")
                }
                Some(side) => format!("the {side} arrived {gap:?} later"),
                None if gap.is_zero() => "they arrived together".into(),
                None => format!("they arrived only {gap:?} apart"),
            }
        }
        Rule::Scope => both(|party| match party.scopes() {
            Some(_) if rules::is_precise(party) => "precise".into(),
            Some(_) => "a wildcard".into(),
            None => "no scope".into(),
        }),
        _ if side.is_some() => "the Origin lately chose this between the same agents".into(),
        _ => "the Origin has not lately chosen either between these agents".into(),
    }
}

fn equivalence(difference: Option<Difference>) -> String {
    let ground = match difference {
        None => return "equivalent, so the auxiliary rules apply".into(),
        Some(Difference::Level) => "their levels are too far apart",
        Some(Difference::ScopeOverlap(ratio)) => &format!("their scopes overlap by {ratio:.2}"),
        Some(Difference::Time) => "they arrived too far apart",
        Some(Difference::ChainLength) => "a chain is too long",
    };
    format!("not equivalent, as {ground}")
}

fn count(number: u8, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
