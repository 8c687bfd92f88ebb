//! What a host does with an admitted instruction: check it again, start it, and say how it ended.

use std::ops::ControlFlow;
use std::sync::Arc;

use csb_envelope::{Code, Digest, Envelope, InstructionId, Part, Refusal};
use csb_mem::{AuditId, EventKind};
use csb_sig::Token;

use crate::state::{Change, Outcome, Phase, Reliance, Row, Task};
use crate::step::Step;
use crate::{DelegationStatus, Error, Node, TaskStatus, Verdict};

/// How an instruction ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    failure: Option<String>,
    output: Option<Digest>,
}

impl Report {
    const MAX_REASON_CHARS: usize = 1024;

    /// It was carried out.
    pub fn completed() -> Self {
        Self {
            failure: None,
            output: None,
        }
    }

    /// It failed or was declined. The first 1,024 characters of `reason` go into the ledger.
    pub fn failed(reason: &str) -> Self {
        Self {
            failure: Some(reason.chars().take(Self::MAX_REASON_CHARS).collect()),
            output: None,
        }
    }

    /// Binds what it produced to the signed result. Only the hash is kept.
    #[must_use]
    pub fn with_output(mut self, output: impl AsRef<[u8]>) -> Self {
        self.output = Some(Digest::of(output));
        self
    }

    fn outcome(&self) -> Outcome {
        Outcome {
            failed: self.failure.is_some(),
            output: self.output,
        }
    }
}

impl Node {
    /// How an instruction stands at this moment, after any revocation, block or ruling since.
    ///
    /// Call it just before each step that cannot be undone.
    pub fn recheck(&self, id: InstructionId) -> Verdict {
        self.verdict_now(id, None)
    }

    /// Like [`recheck`](Self::recheck), and gives the signed content back from the `request` that
    /// the host held while the instruction was pending.
    pub fn resume(&self, id: InstructionId, request: impl AsRef<[u8]>) -> Verdict {
        match Envelope::parse(request.as_ref()) {
            Ok(envelope) => self.verdict_now(id, Some(envelope.shared_parts())),
            Err(refusal) => Verdict::refused(refusal, None),
        }
    }

    fn verdict_now(&self, id: InstructionId, parts: Option<Arc<[Part]>>) -> Verdict {
        let _span = tracing::debug_span!("recheck", %id).entered();
        let verdict = || {
            let task = self.write_by_current_config(|step| step.rechecked(id))?;
            if parts
                .as_deref()
                .map(Part::digest)
                .transpose()?
                .is_some_and(|hash| hash != task.msg_hash)
            {
                return Err(Error::Refused(Refusal::new(
                    Code::MessageAltered,
                    format!("the message's parts are not those of {id}"),
                    "Pass the request that this instruction came in.",
                )));
            }
            Ok(Verdict::of(&task, parts))
        };
        verdict().unwrap_or_else(|error| Verdict::refused(error.into_refusal(), None))
    }

    /// Rechecks an instruction and records that the host has begun it.
    ///
    /// It succeeds once, so of several workers only one runs the instruction.
    pub fn start(&self, id: InstructionId) -> Result<AuditId, Error> {
        self.write_by_current_config(|step| Ok(step.start(id)?.1))
    }

    /// Records how an instruction ended. It is then no longer live, and contradicts nothing.
    ///
    /// One that had been stopped or had expired stays so, and its record is marked as late. One
    /// that only informs has no work to report, and is refused.
    pub fn finish(&self, id: InstructionId, report: Report) -> Result<AuditId, Error> {
        let _span = tracing::info_span!("finish", %id).entered();
        let mut result: Option<(TaskStatus, Option<Token>)> = None;
        loop {
            // Another domain's sender gets a signed result. A signer may block, so that is signed
            // between two turns, and signed again if the instruction was stopped meanwhile.
            let turn = self.write(|step| {
                let task = step.finishable(id)?;
                let finished = task.finished(report.outcome());
                let signed = result
                    .take()
                    .filter(|(status, _)| *status == finished.status());
                Ok(match (signed, &task.local) {
                    (None, Some(_)) => ControlFlow::Continue(finished),
                    (signed, _) => {
                        let token = signed.and_then(|(_, token)| token);
                        ControlFlow::Break(step.finish(finished, &report, token.as_ref()))
                    }
                })
            });
            match turn? {
                ControlFlow::Break(audit_id) => return Ok(audit_id),
                ControlFlow::Continue(finished) => {
                    // Without a result, the record still stands.
                    let token = (self.sign_result(&finished))
                        .inspect_err(|error| tracing::warn!(%error, "could not sign a result"));
                    result = Some((finished.status(), token.ok()));
                }
            }
        }
    }
}

impl Step<'_> {
    pub(crate) fn task(&self, id: InstructionId) -> Result<Arc<Task>, Refusal> {
        self.state.tasks.find(&id).cloned().ok_or_else(|| {
            Refusal::new(
                Code::Expired,
                format!("{id} is not held here: it was refused on arrival, ended long ago, or never came"),
                "Only an admitted or pending instruction is followed. For any other, read the ledger at its verdict's `audit_id`.",
            )
        })
    }

    pub(crate) fn rechecked(&mut self, id: InstructionId) -> Result<Arc<Task>, Refusal> {
        self.check_not_rolled_back()?;
        self.review_each(vec![self.task(id)?]);
        self.task(id)
    }

    pub(crate) fn start(&mut self, id: InstructionId) -> Result<(Arc<Task>, AuditId), Refusal> {
        let task = self.rechecked(id)?;
        if task.phase != Phase::Admitted {
            return Err(out_of_turn(&task));
        }
        task.check_runnable()?;
        self.state.change(Change::TaskPhase(id, Phase::Started));
        let audit_id = self.record(self.event_about(EventKind::Started, &task), task.private);
        Ok((task, audit_id))
    }

    fn finishable(&mut self, id: InstructionId) -> Result<Arc<Task>, Refusal> {
        let task = self.rechecked(id)?;
        match task.phase {
            Phase::Admitted | Phase::Started => {}
            Phase::Lapsed | Phase::Stopped(_) if task.late_report.is_none() => {}
            _ => return Err(out_of_turn(&task)),
        }
        task.check_runnable().map(|()| task)
    }

    /// Stores `task`, which already has the outcome of `report`, and tells its sender.
    fn finish(&mut self, task: Task, report: &Report, result: Option<&Token>) -> AuditId {
        let kind = match report.failure {
            Some(_) => EventKind::Failed,
            None => EventKind::Completed,
        };
        let mut event = self
            .event_about(kind, &task)
            .with("reason", report.failure.as_deref())
            .with("output_hash", report.output.map(|hash| hash.to_string()))
            .with("late", task.late_report.is_some().then_some(true));
        event.tokens.extend(result.map(Token::to_string));
        let audit_id = self.record(event, task.private);
        self.state.change(match task.late_report {
            Some(_) => Change::Task(Arc::new(task.clone())),
            None => Change::TaskPhase(task.id, task.phase.clone()),
        });
        self.state.arbiter.withdraw(task.id, self.now);
        self.notify_result(&task, task.status().as_str(), result);
        self.complete_if_used_up(&task);
        audit_id
    }

    /// A finished task completes only a grant that has no use left and nothing else running.
    fn complete_if_used_up(&mut self, task: &Task) {
        let known = task
            .grant()
            .and_then(|digest| self.state.grants.find(&digest));
        let Some(known) = known
            .filter(|known| known.status() == DelegationStatus::Active)
            .cloned()
        else {
            return;
        };
        let is_busy = || self.state.tasks.has_tagged(&Reliance::Grant(known.key()));
        let is_done =
            |limit| self.state.uses.used(&known.reference()) >= limit && (limit == 1 || !is_busy());
        if known.grant().max_uses().is_some_and(is_done) {
            self.end_grant(&known, DelegationStatus::Completed, |event| event);
        }
    }
}

fn out_of_turn(task: &Arc<Task>) -> Refusal {
    let verdict = Verdict::of(task, None);
    match verdict.refusal() {
        Some(refusal) => refusal.clone(),
        None if task.phase.is_pending() => Refusal::new(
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
