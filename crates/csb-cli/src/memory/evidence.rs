//! What `csb audit check` says of a bundle that holds.

use csb::mem::{Evidence, InstructionEvidence, KeyBasis, SignedAnswer};

use super::tables;
use super::words::Words;
use crate::output::{joined, or_dash};

pub(crate) fn summarise(evidence: &Evidence) -> String {
    let withheld = evidence
        .withheld
        .iter()
        .map(|(id, kind)| format!("{id} ({})", or_dash(*kind)));
    let (node, time) = (&evidence.recorded_by, tables::time(evidence.as_of));
    let notes = tables::facts([
        ("verified", format!("as recorded by {node} at {time}")),
        ("withheld", joined(withheld, ", ")),
        ("revoked key", joined(&evidence.revoked_signers, ", ")),
        ("unchecked", joined(&evidence.unchecked, ", ")),
    ]);
    let ruled =
        (evidence.instructions.iter()).filter(|it| !it.rules.is_empty() || it.by_earlier_reading);
    format!(
        "{notes}\n{}\n\n{}{}",
        tables::delegation(&evidence.delegation, Words::default()),
        tables::steps(&evidence.trail, Words::default()),
        joined(ruled.map(|it| format!("\n\n{}", instruction(it))), "")
    )
}

fn instruction(shown: &InstructionEvidence) -> String {
    let (id, arrived) = (shown.instruction_id, shown.arrived);
    let outcome = match (shown.admitted, shown.not_acted) {
        (None, _) => match shown.ran_unadmitted {
            Some(work) => {
                format!("held in {arrived}, and RUN in {work} with NO ADMISSION in this bundle")
            }
            None => format!("held in {arrived}, and not admitted"),
        },
        (Some(admitted), None) => format!("admitted in {admitted}"),
        (Some(admitted), Some(undone)) => {
            format!("admitted in {admitted}, and not acted on in {undone}")
        }
    };
    let mut facts = vec![("instruction", format!("{id}, {outcome}"))];
    facts.extend(
        (shown.caused_by)
            .map(|cause| ("caused by", format!("{cause}, by its sender's signed word"))),
    );
    facts.extend((shown.rules.iter()).map(|it| {
        (
            "rule",
            format!("{} of {}: {}", it.number, it.source, it.rule),
        )
    }));
    facts.extend(shown.charges.iter().map(|it| {
        let (amount, budget, source) = (it.amount(), it.budget(), it.source());
        (
            "amount",
            format!("{amount} from the budget {budget:?} of {source}"),
        )
    }));
    facts.extend(shown.counted_at.map(|at| {
        (
            "counted",
            format!(
                "as of {}, from which the node's clock had gone back",
                tables::time(at)
            ),
        )
    }));
    facts.extend(shown.quorums.iter().map(|it| {
        let approvers = joined(it.approvers(), ", ");
        (
            "needs",
            format!("{} of {approvers}, for {}", it.need(), it.source()),
        )
    }));
    facts.extend(shown.answers.iter().map(answer));
    if shown.by_earlier_reading {
        facts.push(("constraints", "met only as csb 0.1.0 read them".into()));
    }
    tables::facts(facts)
}

fn answer(answer: &SignedAnswer) -> (&'static str, String) {
    let key = match answer.key {
        KeyBasis::Given => "a key that you gave",
        KeyBasis::Endorsed => "a key that its Origin endorsed",
        KeyBasis::Revoked => "a key that has since been revoked",
        _ => "a key that could not be checked",
    };
    let verb = if answer.approves {
        "approved"
    } else {
        "declined"
    };
    (
        verb,
        format!("by {} in {}, with {key}", answer.approver, answer.record),
    )
}
