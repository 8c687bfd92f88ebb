//! What a host does with an admitted instruction: check it again, start it, and say how it ended.

use std::sync::Arc;

use csb_envelope::{Code, Digest, Envelope, InstructionId, Part, Refusal};
use csb_mem::{AuditId, EventKind};
use csb_sig::Token;

use crate::state::{Change, Phase, Reliance, Row, Task};
use crate::step::Step;
use crate::{DelegationStatus, Error, Node, Verdict};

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

    fn phase(&self) -> Phase {
        Phase::Finished {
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
            let task = self.write(|step| step.rechecked(id))?;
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
        self.write(|step| Ok(step.start(id)?.1))
    }

    /// Records how an instruction ended. It is then no longer live, and contradicts nothing.
    ///
    /// One that had been stopped or had expired is recorded too, and marked as late.
    pub fn finish(&self, id: InstructionId, report: Report) -> Result<AuditId, Error> {
        let _span = tracing::info_span!("finish", %id).entered();
        // A signer may block, so this comes before the commit. Without one, the record still stands.
        let foreign = self.read(|state| {
            state
                .tasks
                .find(&id)
                .filter(|task| task.local.is_some())
                .cloned()
        })?;
        let result = foreign.and_then(|task| {
            let signed = self.sign_result(&Task {
                phase: report.phase(),
                ..Task::clone(&task)
            });
            signed
                .inspect_err(|error| tracing::warn!(%error, "could not sign a result"))
                .ok()
        });
        self.write(|step| step.finish(id, &report, result.as_ref()))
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

    fn rechecked(&mut self, id: InstructionId) -> Result<Arc<Task>, Refusal> {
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

    fn finish(
        &mut self,
        id: InstructionId,
        report: &Report,
        result: Option<&Token>,
    ) -> Result<AuditId, Refusal> {
        let task = self.task(id)?;
        let is_late = match task.phase {
            Phase::Admitted | Phase::Started => false,
            Phase::Lapsed | Phase::Stopped(_) => true,
            _ => return Err(out_of_turn(&task)),
        };
        let kind = if report.failure.is_some() {
            EventKind::Failed
        } else {
            EventKind::Completed
        };
        let mut event = self
            .event_about(kind, &task)
            .with("reason", report.failure.as_deref())
            .with("output_hash", report.output.map(|hash| hash.to_string()))
            .with("late", is_late.then_some(true));
        event.tokens.extend(result.map(Token::to_string));
        let audit_id = self.record(event, task.private);
        self.state.change(Change::TaskPhase(id, report.phase()));
        self.state.arbiter.withdraw(id, self.now);
        self.notify_result(
            &task,
            if report.failure.is_some() {
                "failed"
            } else {
                "completed"
            },
            result,
        );
        self.complete_if_used_up(&task);
        Ok(audit_id)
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
