//! Taking in the other end's signed result or receipt, and recording it (§5.3.1, steps 6 and 7).

use csb_envelope::{Did, Refusal};
use csb_mem::{AuditId, Event, EventKind};
use csb_sig::Token;
use csb_trust::{InstructionRecord, SignedReceipt, SignedResult, TaskStatus};

use crate::engine::Engine;
use crate::engine::imported::Imported;
use crate::engine::state::sent::Sent;
use crate::engine::state::task::Task;
use crate::engine::task_result::TaskResult;

pub(crate) const RESULT: &str = SignedResult::KIND;
pub(crate) const RECEIPT: &str = SignedReceipt::KIND;

impl Task {
    /// The record that `executor` has, for a receipt to be checked against or a result to be signed from.
    pub(crate) fn record(&self, executor: &Did) -> InstructionRecord {
        let number = self.audit_id.position();
        let mut record = InstructionRecord::new(self.id, executor, self.level, number);
        (record.sender, record.msg_hash) = (self.sender().cloned(), Some(self.msg_hash));
        record
    }
}

impl Engine<'_> {
    pub(crate) fn take_result(&mut self, token: &Token) -> Result<Imported, Refusal> {
        let signed =
            SignedResult::verify(token, &self.state.did, self.state.directory(), self.now)?;
        let sent = self.state.sent.find(signed.instruction_id())?;
        let outcome = signed.check_against(&sent.record())?;
        let result = TaskResult {
            instruction_id: sent.id,
            executor: sent.executor.clone(),
            status: outcome.status,
            finished: outcome.finished,
            level: outcome.level,
            cross_domain: outcome.cross_domain,
            sandbox: outcome.sandbox,
            output_hash: outcome.output_hash,
            executor_audit_id: AuditId::new(signed.log_number()),
            sender_audit_id: sent.audit_id,
        };

        let late = (result.finished).map(|how| format!(", though its work {how} after that"));
        let summary = format!(
            "{} reports {} as {}{}, and its record agrees with {}",
            result.executor,
            sent.id,
            result.status,
            late.unwrap_or_default(),
            sent.audit_id
        );
        let imported = Imported::new(RESULT, summary).with_result(result.clone());
        // Other signers date in whole seconds. Of two with one date, the one further along is newer.
        let newest = Some((signed.issued_at(), result.status));
        let finished_late = result.finished.is_some();
        if (newest, finished_late) <= (sent.result, sent.finished_late) {
            return Ok(imported.unchanged());
        }
        let mut event = Event::new(EventKind::ResultReceived)
            .by(&self.state.did)
            .with_token(token.as_str());
        (event.delegations, event.chain) = (sent.delegations.clone(), sent.chain.clone());
        (event.instruction_id, event.level, event.cross_domain) =
            (Some(sent.id), Some(result.level), result.cross_domain);
        let event = event
            .with("what", RESULT)
            .with("executor", result.executor.as_str())
            .with("outcome", result.status.as_str())
            .with("finished", result.finished.map(TaskStatus::as_str));
        self.record(
            event.with("their_audit_id", result.executor_audit_id.to_string()),
            sent.private,
        );
        self.state.sent.put(Sent {
            result: newest,
            finished_late,
            ..Sent::clone(&sent)
        });
        Ok(imported)
    }

    pub(crate) fn take_receipt(&mut self, token: &Token) -> Result<Imported, Refusal> {
        let receipt =
            SignedReceipt::verify(token, &self.state.did, self.state.directory(), self.now)?;
        let mut task = self.state.task(receipt.instruction_id())?;
        receipt.check_against(&task.record(&self.state.did))?;

        let theirs = AuditId::new(receipt.log_number());
        let summary = format!(
            "the record {theirs} of {} agrees with {}",
            receipt.signer(),
            task.audit_id
        );
        if task.receipted {
            return Ok(Imported::new(RECEIPT, summary).unchanged());
        }
        let event = self
            .state
            .event_about(EventKind::ResultReceived, &task)
            .with_token(token.as_str());
        self.record(
            event
                .with("what", RECEIPT)
                .with("their_audit_id", theirs.to_string()),
            task.private,
        );
        task.receipted = true;
        self.state.instructions.update(&task);
        Ok(Imported::new(RECEIPT, summary))
    }
}
