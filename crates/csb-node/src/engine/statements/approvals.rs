//! The signed answers of approvers.

use csb_envelope::{Code, Did, InstructionId, Refusal, Timestamp};
use csb_mem::{Event, EventKind};
use csb_sig::{Approval, ApprovalRequest, Token};

use crate::engine::Engine;
use crate::engine::imported::Imported;
use crate::engine::phase::Transition;
use crate::engine::state::State;
use crate::engine::state::duties::Approvals;
use crate::engine::state::host_events::HostEventKind;
use crate::engine::state::instructions::Reliance;
use crate::engine::state::task::{Phase, Task};
use crate::engine::verdict::Verdict;

impl State {
    /// The instructions that await approval, after the one numbered `after`, with their numbers. With
    /// an `approver`, only those whose rules name it.
    pub(crate) fn awaiting_approval<'a>(
        &'a self,
        approver: Option<&Did>,
        after: u64,
    ) -> impl Iterator<Item = (u64, Task)> + use<'a> {
        self.instructions
            .tagged(Reliance::Approval(approver).tag(), after)
    }

    /// What to show the approvers of `task`. `None` unless it awaits them, and still has its authority.
    pub(crate) fn approval_request(&self, task: &Task, now: Timestamp) -> Option<ApprovalRequest> {
        let task = self.reassess(task, now).ok()?.task;
        let approvals = (task.approvals.as_ref())
            .filter(|_| task.awaits_approval() && now < task.expires_at)?;
        let message = self.contents.get(task.id)?;
        let mut request =
            ApprovalRequest::new(task.id, &self.did, task.expires_at, (*message).into());
        request.quorums.clone_from(&approvals.quorums);
        request.approved_by = approvals
            .given
            .iter()
            .map(|key| key.owner().clone())
            .collect();
        request.documents = self.directory().documents_for(task.principals(), now);
        Some(request)
    }
}

impl Engine<'_> {
    pub(crate) fn take_approval(&mut self, token: &Token) -> Result<Imported, Refusal> {
        self.check_not_rolled_back()?;
        let answer = Approval::verify(token, &self.state.did, self.state.directory(), self.now)?;
        let (id, approver) = (answer.instruction_id(), answer.approver());
        self.state
            .check_blocks(std::slice::from_ref(approver), &[])?;
        check_concerns(&answer, &self.state.task(id)?)?;

        // An answer may come late, and counts only for an instruction that still has its authority.
        let mut task = self.recheck(id)?;
        let approvals = check_concerns(&answer, &task)?;
        let is_known = match task.phase() {
            Phase::Refused(why) => !answer.approves() && why.code() == Code::Declined,
            _ => answer.approves() && approvals.has_approved(approver),
        };
        if is_known {
            return Ok(summary(&answer, &task).unchanged());
        }
        if !task.phase().is_pending() {
            return Err(too_late(&task));
        }

        let event = self.state.event_about(EventKind::Approval, &task);
        self.record(
            with_answer(event, approver, id, answer.approves(), token),
            task.private,
        );
        if answer.approves() {
            (task.approvals.iter_mut()).for_each(|it| it.given.push(answer.key().clone()));
            self.count_approval(&task);
        } else {
            let next_step =
                "Do not send it again unchanged. Ask that approver what would be accepted.";
            let refusal = Refusal::new(
                Code::Declined,
                format!("{approver} has declined it"),
                next_step,
            );
            self.notify_unapproved(&task);
            self.set_phase(
                task,
                Transition::Stop(refusal, HostEventKind::Refused, None),
            );
            self.follow_events();
        }
        Ok(summary(&answer, &self.state.task(id)?))
    }

    /// Stores `task` with one more approval. If that was the last, a review reruns its checks and
    /// moves it on.
    fn count_approval(&mut self, task: &Task) {
        self.amend(task);
        if !task.awaits_approval() {
            self.review_tasks([task.id]);
        }
    }

    /// Brings the arbiter and the notices into line with the approvals that `task` has gained or lost.
    /// Call it before `task` is stored.
    pub(in crate::engine) fn follow_approvals(&mut self, task: &Task) {
        if task.approvals.is_some()
            && let Some(before) = self.state.instructions.find(task.id)
        {
            self.state.arbiter.set_hold(task.id, task.lacks_approvals());
            self.ask_as_needed(&before, task);
        }
    }
}

/// Checks that `answer` is from someone who may give it, and is about the invocation of `task`.
fn check_concerns<'t>(answer: &Approval, task: &'t Task) -> Result<&'t Approvals, Refusal> {
    let (id, approver) = (task.id, answer.approver());
    let named = (task.approvals.as_deref()).filter(|it| it.named().any(|did| did == approver));
    let approvals = named.ok_or_else(|| {
        let reason = format!("no rule names {approver} as an approver of {id}");
        Refusal::new(
            Code::WrongHolder,
            reason,
            "Have someone answer whom the rule names.",
        )
    })?;
    if approvals.invocation != answer.invocation() {
        return Err(Refusal::new(
            Code::MessageAltered,
            format!("the answer names another invocation than the one that {id} has here"),
            "List what waits again, and answer that.",
        ));
    }
    if answer.approves() && approvals.approvers().all(|did| did != approver) {
        return Err(Refusal::new(
            Code::WrongHolder,
            format!("{approver} holds the authority that {id} rests on, so cannot approve it"),
            "Have another of its approvers answer.",
        ));
    }
    Ok(approvals)
}

fn too_late(task: &Task) -> Refusal {
    match task.phase() {
        Phase::Refused(why) => why
            .clone()
            .within(format_args!("{} is already refused", task.id)),
        _ => Refusal::new(
            Code::Replayed,
            format!("{} has had its approvals, and is already admitted", task.id),
            "To stop it, revoke its grant.",
        ),
    }
}

fn summary(answer: &Approval, task: &Task) -> Imported {
    let (verb, verdict) = (
        if answer.approves() {
            "approved"
        } else {
            "declined"
        },
        Verdict::of(task.clone(), None),
    );
    let summary = format!(
        "{} has {verb} {}, which is {verdict}",
        answer.approver(),
        task.id
    );
    Imported::new(Approval::KIND, summary)
}

/// The record of an answer.
pub(crate) fn with_answer(
    mut event: Event,
    approver: &Did,
    id: InstructionId,
    approves: bool,
    token: &Token,
) -> Event {
    event.instruction_id = Some(id);
    event
        .by(approver)
        .with_token(token.as_str())
        .with("approve", approves)
}
