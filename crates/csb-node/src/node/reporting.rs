//! What a host does with an admitted instruction: check it again, start it, and say how it ended.

use std::ops::ControlFlow;
use std::sync::Arc;

use csb_envelope::{Code, Envelope, InstructionId, MESSAGE_BYTES_CEILING, Part, Refusal};
use csb_mem::AuditId;
use csb_sig::Token;
use csb_trust::TaskStatus;

use crate::engine::Engine;
use crate::engine::report::Report;
use crate::engine::state::task::{Outcome, Phase, Task};
use crate::engine::verdict::{Verdict, unavailable};
use crate::error::Error;
use crate::node::Node;

/// How many instructions are rechecked under one lock.
const RECHECKS_PER_LOCK: usize = 64;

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
        match Envelope::parse_up_to(MESSAGE_BYTES_CEILING, request.as_ref()) {
            Ok(envelope) => self.verdict_now(id, Some(envelope.shared_parts())),
            Err(refusal) => Verdict::refused(refusal, None),
        }
    }

    fn verdict_now(&self, id: InstructionId, parts: Option<Arc<[Part]>>) -> Verdict {
        let _span = tracing::debug_span!("recheck", %id).entered();
        let verdict = || {
            let task = self
                .as_they_stand(&[id])?
                .pop()
                .unwrap_or_else(|| Err(unavailable("a recheck gave no answer")))?;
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
            let parts = parts.map_or_else(|| self.kept_parts(&task), |parts| Ok(Some(parts)))?;
            Ok(Verdict::of(task, parts))
        };
        verdict().unwrap_or_else(|error| Verdict::refused(error.into_refusal(), None))
    }

    /// The parts of an instruction that has been approved, and is yet to be started.
    fn kept_parts(&self, task: &Task) -> Result<Option<Arc<[Part]>>, Error> {
        if !task.keeps_message() || !task.needs_message() || *task.phase() != Phase::Admitted {
            return Ok(None);
        }
        let Some(message) = self.read(|state| state.contents.get(task.id))? else {
            return Ok(None);
        };
        // Its `jti` may have been freed and used again since the task was read.
        Ok(signed_parts(&message, task)?)
    }

    /// [`recheck`](Self::recheck) for many instructions, in the order of `ids`.
    pub fn recheck_all(&self, ids: &[InstructionId]) -> Result<Vec<Verdict>, Error> {
        let mut verdicts = Vec::with_capacity(ids.len());
        for ids in ids.chunks(RECHECKS_PER_LOCK) {
            let verdict = |task: Result<Task, Refusal>| {
                task.map_or_else(Verdict::from, |task| Verdict::of(task, None))
            };
            verdicts.extend(self.as_they_stand(ids)?.into_iter().map(verdict));
        }
        Ok(verdicts)
    }

    /// The tasks of `ids`, as the host may act on them. The write lock is taken only if there is a change to record.
    fn as_they_stand(&self, ids: &[InstructionId]) -> Result<Vec<Result<Task, Refusal>>, Error> {
        _ = self.0.config.refresh();
        self.0.contact.await_first_sync();
        let at_start = self.0.contact.words_at_start();
        let unchanged = self.read_authority(|state, now| {
            let standing = |id: &InstructionId| {
                let task = state.recheck_unchanged(*id, now)?;
                Some(task.and_then(|task| state.if_in_touch(task, at_start, now)))
            };
            ids.iter().map(standing).collect()
        })?;
        unchanged.map_or_else(|| self.write(|engine| engine.recheck_all(ids)), Ok)
    }

    /// Rechecks an instruction and records that the host has begun it.
    ///
    /// It succeeds once, so of several workers only one runs the instruction.
    pub fn start(&self, id: InstructionId) -> Result<AuditId, Error> {
        self.0.contact.await_first_sync();
        self.write_by_current_config(|engine| Ok(engine.start(id)?.1))
    }

    /// Records how an instruction ended. It is then no longer live, and contradicts nothing.
    ///
    /// One that had been stopped or had expired stays so, and its record is marked as late. One
    /// that only informs has no work to report, and is refused.
    pub fn finish(&self, id: InstructionId, report: Report) -> Result<AuditId, Error> {
        self.finish_if(id, report, |_, _| Ok(()))
    }

    /// Like [`finish`](Self::finish), in one commit with `prepare`, which may refuse and may run twice.
    pub(super) fn finish_if(
        &self,
        id: InstructionId,
        mut report: Report,
        prepare: impl Fn(&mut Engine<'_>, &mut Report) -> Result<(), Refusal>,
    ) -> Result<AuditId, Error> {
        let _span = tracing::info_span!("finish", %id).entered();
        let mut result: Option<(TaskStatus, Option<Token>)> = None;
        loop {
            // Another domain's sender gets a signed result. A signer may block, so that is signed
            // between two steps, and signed again if the instruction was stopped meanwhile.
            let step = self.write(|engine| {
                prepare(engine, &mut report)?;
                let task = engine.reportable(id, &report)?;
                let finished = task.finished(report.outcome());
                let signed = result
                    .take()
                    .filter(|(status, _)| *status == finished.status());
                Ok(match (signed, &task.local) {
                    (None, Some(_)) => ControlFlow::Continue(finished),
                    (signed, _) => {
                        let token = signed.and_then(|(_, token)| token);
                        ControlFlow::Break(engine.report(task, &report, token.as_ref()))
                    }
                })
            });
            match step? {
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

    /// Signs how an instruction stands here, for its sender to [import](Self::import).
    ///
    /// It names the message's hash and this node's record, and is marked if it is cross-domain.
    pub fn result(&self, id: InstructionId) -> Result<Token, Error> {
        _ = self.0.config.refresh();
        let task = match self.read_authority(|state, now| state.recheck_unchanged(id, now))? {
            Some(task) => task?,
            None => self.write(|engine| engine.recheck(id))?,
        };
        self.sign_result(&task)
    }

    fn sign_result(&self, task: &Task) -> Result<Token, Error> {
        let late = task
            .late_report
            .as_deref()
            .copied()
            .filter(|late| !late.canceled);
        let output = match task.phase() {
            Phase::Finished(outcome) => outcome.output,
            _ => late.and_then(|outcome| outcome.output),
        };
        let mut outcome = csb_trust::Outcome::new(task.status(), task.local_level());
        (outcome.finished, outcome.output_hash) = (late.map(Outcome::status), output);
        (outcome.cross_domain, outcome.sandbox) = (task.local.is_some(), task.sandbox());
        let record = task.record(self.did());
        Ok(record.sign_result(&self.identity()?, &outcome, self.now())?)
    }

    /// Signs this sender's own record of an instruction, for its executor to [import](Self::import).
    pub fn receipt(&self, id: InstructionId) -> Result<Token, Error> {
        let sent = self.read(|state| state.sent.find(id))??;
        Ok(sent.record().sign_receipt(&self.identity()?, self.now())?)
    }
}

/// The parts of a `message` that the node has kept, if they are those that were signed for `task`.
pub(super) fn signed_parts(message: &str, task: &Task) -> Result<Option<Arc<[Part]>>, Refusal> {
    let parts = Envelope::parse_up_to(MESSAGE_BYTES_CEILING, message.as_bytes())?.shared_parts();
    Ok((Part::digest(&parts)? == task.msg_hash).then_some(parts))
}
