//! What a pending instruction waits for.

use csb_conflict::ConflictId;
use csb_envelope::Did;

use crate::engine::state::task::{Phase, Task};
use crate::engine::verdict::Awaits;

pub(super) fn conflict(task: &Task) -> Option<ConflictId> {
    match task.phase() {
        Phase::AwaitingRuling(conflict) => Some(*conflict),
        _ => None,
    }
}

pub(super) fn awaits(task: &Task) -> Vec<Awaits> {
    let first = match task.phase() {
        Phase::AwaitingMapping => Awaits::Mapping,
        Phase::AwaitingRuling(_) => Awaits::Conflict,
        Phase::AwaitingApproval => return vec![Awaits::Approval],
        _ => return Vec::new(),
    };
    let approval = task.lacks_approvals().then_some(Awaits::Approval);
    std::iter::once(first).chain(approval).collect()
}

pub(super) fn reason(task: &Task) -> String {
    let first = match task.phase() {
        Phase::AwaitingMapping => task.local.as_ref().map(|local| local.reason.clone()),
        Phase::AwaitingRuling(conflict) => Some(format!(
            "it contradicts a live instruction, and awaits a ruling on {conflict}"
        )),
        _ => None,
    };
    match (first, missing_approvals(task)) {
        (Some(first), Some(missing)) => {
            format!("{}; it also awaits {missing}", first.trim_end_matches('.'))
        }
        (Some(first), None) => first,
        (None, Some(missing)) => format!("it awaits {missing}"),
        (None, None) => "it has its approvals, and is being checked again".into(),
    }
}

fn missing_approvals(task: &Task) -> Option<String> {
    let approvals = task.approvals.as_ref()?;
    let mut missing = Vec::new();
    for quorum in &approvals.quorums {
        let (given, others): (Vec<&Did>, Vec<&Did>) = quorum
            .approvers()
            .partition(|did| approvals.has_approved(did));
        let names = Vec::from_iter(others.iter().map(|did| did.as_str()));
        let wanted = match quorum.need().saturating_sub(given.len()) {
            0 => continue,
            all if all == names.len() => format!("the approval of {}", names.join(" and ")),
            some => format!("the approval of {some} of {}", names.join(", ")),
        };
        if !missing.contains(&wanted) {
            missing.push(wanted);
        }
    }
    (!missing.is_empty()).then(|| missing.join(", and "))
}
