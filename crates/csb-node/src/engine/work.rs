//! What a host does with an admitted instruction: check it again, start it, and say how it ended.

use csb_conflict::{ConflictId, Standing};
use csb_envelope::{Code, InstructionId, Refusal, Timestamp};
use csb_mem::{AuditId, DelegationStatus};
use csb_sig::Token;

use crate::engine::Engine;
use crate::engine::phase::Transition;
use crate::engine::report::Report;
use crate::engine::standing::Finding;
use crate::engine::state::State;
use crate::engine::state::task::{Phase, Task};
use crate::engine::verdict::Verdict;

impl State {
    /// A vote that is over and uncounted, and that `task` may have lost.
    fn uncounted_vote(&self, task: &Task, now: Timestamp) -> Option<ConflictId> {
        let asked = task
            .instruction
            .as_ref()
            .filter(|_| task.phase().is_open())?;
        self.arbiter.uncounted_vote(asked.resource(), now)
    }

    /// The task of `id` as a [recheck](Engine::recheck) would give it, if that would change nothing.
    pub(crate) fn recheck_unchanged(
        &self,
        id: InstructionId,
        now: Timestamp,
    ) -> Option<Result<Task, Refusal>> {
        let Ok(task) = self.task(id) else {
            return Some(self.task(id));
        };
        // A timer of the arbiter's can settle a conflict either way.
        let may_be_ruled_on = task.phase().is_open()
            && self.arbiter.poll_timeout().is_some_and(|due| due <= now)
            && matches!(
                self.arbiter.standing(id),
                Some(Standing::Pending(_) | Standing::Contested)
            );
        let is_unchanged = !may_be_ruled_on
            && self.uncounted_vote(&task, now).is_none()
            && matches!(self.examine(&task, now), Finding::Unchanged);
        is_unchanged.then_some(Ok(task))
    }
}

impl Engine<'_> {
    /// Reviews the instructions `ids`, and gives each one's task as the host may act on it.
    pub(crate) fn recheck_all(
        &mut self,
        ids: &[InstructionId],
    ) -> Result<Vec<Result<Task, Refusal>>, Refusal> {
        self.bring_up_to_date(ids)?;
        let standing = |id: &InstructionId| {
            let task = self.state.task(*id)?;
            self.state.if_in_touch(task, self.words_at_start, self.now)
        };
        Ok(ids.iter().map(standing).collect())
    }

    pub(crate) fn recheck(&mut self, id: InstructionId) -> Result<Task, Refusal> {
        self.bring_up_to_date(&[id])?;
        self.state.task(id)
    }

    /// Does for the instructions `ids` what the timers and reviews have yet to do.
    fn bring_up_to_date(&mut self, ids: &[InstructionId]) -> Result<(), Refusal> {
        self.check_not_rolled_back()?;
        ids.iter().for_each(|id| self.count_votes_against(*id));
        self.review_tasks(ids.iter().copied());
        Ok(())
    }

    /// Counts the votes that the instruction `id` may have lost, ahead of their timers.
    fn count_votes_against(&mut self, id: InstructionId) {
        while let Some(task) = self.state.instructions.find(id)
            && let Some(conflict) = self.state.uncounted_vote(&task, self.now)
        {
            self.review_sides_of(conflict);
            self.state.arbiter.count(conflict, self.now);
            self.follow_events();
        }
    }

    /// Returns the task, and the record of its start.
    pub(crate) fn start(&mut self, id: InstructionId) -> Result<(Task, AuditId), Refusal> {
        let task = self.startable(id)?;
        task.check_runnable()?;
        let (task, record) = self.set_phase(task, Transition::Start);
        let record = record.unwrap_or(task.audit_id);
        Ok((task, record))
    }

    /// The task of `id`, if it is admitted and nobody has started it.
    pub(super) fn startable(&mut self, id: InstructionId) -> Result<Task, Refusal> {
        let task = self.recheck(id)?;
        match task.phase() {
            Phase::Admitted => self.check_up_to_date().map(|()| task),
            _ => Err(out_of_turn(&task)),
        }
    }

    /// The task of `id`, if the host may give `report` on it.
    pub(crate) fn reportable(
        &mut self,
        id: InstructionId,
        report: &Report,
    ) -> Result<Task, Refusal> {
        let task = self.recheck(id)?;
        let is_foreign =
            |named: &AuditId| *named != task.audit_id && !task.known_by.contains(named);
        if let Some(named) = report.attempt.filter(is_foreign) {
            return Err(Refusal::new(
                Code::Replayed,
                format!("{named} is no verdict or start of the latest attempt at {id}"),
                "Report on each attempt once, with the audit id of its verdict or of its start.",
            ));
        }
        match task.phase() {
            Phase::Admitted | Phase::Started => {}
            Phase::Lapsed | Phase::Stopped(_) if task.late_report.is_none() => {}
            _ => return Err(out_of_turn(&task)),
        }
        if report.not_acted && report.attempt.is_none() && task.is_later_attempt {
            return Err(Refusal::new(
                Code::Replayed,
                format!(
                    "an earlier attempt at {id} was not acted on, and this report does not say which attempt it means"
                ),
                "Name the audit id of the attempt's verdict or start: `--attempt`, `\"attempt\"` or `Report::for_attempt`.",
            ));
        }
        task.check_runnable().map(|()| task)
    }

    /// Records how a [reportable](Self::reportable) task ended, and tells its sender.
    pub(crate) fn report(
        &mut self,
        task: Task,
        report: &Report,
        result: Option<&Token>,
    ) -> AuditId {
        if let Some(answer) = &report.answer {
            self.state
                .contents
                .texts
                .add_answer(task.id, answer, &self.state.config.quotas);
        }
        let (task, record) = self.set_phase(task, Transition::Finish(report, result));
        // An MCP client has had its answer. Another domain's sender still gets a signed result.
        if !task.is_call() || result.is_some() {
            self.notify_result(&task, task.status().as_str(), result);
        }
        self.complete_if_used_up(&task);
        record.unwrap_or(task.audit_id)
    }

    /// A finished task completes only a grant that has no use left and nothing else running. A
    /// late `not_acted` gives a completed grant a use back.
    fn complete_if_used_up(&mut self, task: &Task) {
        let Some(known) = self.state.grant_of(task) else {
            return;
        };
        if known.status == DelegationStatus::Completed && task.is_void() && self.now < known.ends_at
        {
            return self.reinstate_grant(&known);
        }
        if !known.is_active() {
            return;
        }
        let limit = known.grant().max_uses();
        let is_used_up =
            |state: &State| limit.is_some_and(|limit| state.uses.used(&known.reference()) >= limit);
        if !is_used_up(self.state) {
            return;
        }
        self.review_tasks_of(known.digest());
        let is_busy = limit > Some(1) && self.state.has_open_tasks(known.digest());
        if is_used_up(self.state) && !is_busy {
            self.end_grant(&known, DelegationStatus::Completed);
        }
    }
}

fn out_of_turn(task: &Task) -> Refusal {
    let verdict = Verdict::of(task.clone(), None);
    match verdict.refusal() {
        Some(refusal) => refusal.clone(),
        None if task.phase().is_pending() => Refusal::new(
            Code::LevelExceeded,
            format!("{} is still pending", task.id),
            verdict.next_step().to_owned(),
        ),
        None => Refusal::new(
            Code::Replayed,
            format!("{} has already been started", task.id),
            "Leave it to the worker that started it.",
        ),
    }
}
