//! Signed results and receipts, by which the two ends of an instruction check each other's
//! records (§5.3.1, steps 6 and 7).

use csb_envelope::{Code, Digest, InstructionId, Refusal, json};
use csb_mem::{AuditId, Event, EventKind};
use csb_sig::{Statement, Token};

use crate::engine::Engine;
use crate::engine::imported::Imported;
use crate::engine::state::sent::Sent;
use crate::engine::state::task::TaskStatus;
use crate::engine::task_result::TaskResult;

pub(crate) const RESULT: &str = "result";
pub(crate) const RECEIPT: &str = "receipt";

impl Engine<'_> {
    pub(crate) fn take_result(&mut self, token: &Token) -> Result<Imported, Refusal> {
        let statement = Statement::verify(token, RESULT, self.state.directory(), self.now)?
            .addressed_to(&self.state.did)?;
        let members = statement.members();
        let sent = self
            .state
            .sent
            .find(members.required("instruction_id", json::parsed)?)?;
        let result = TaskResult {
            instruction_id: sent.id,
            executor: statement.issuer().clone(),
            status: members.required("status", json::parsed)?,
            finished: members.optional("finished", json::parsed)?,
            level: members.required("level", json::parsed)?,
            cross_domain: members.required("cross_domain", json::flag)?,
            sandbox: members.optional("sandbox", json::parsed)?,
            output_hash: members.optional("output_hash", json::parsed)?,
            executor_audit_id: members.required("audit_id", json::parsed)?,
            sender_audit_id: sent.audit_id,
        };
        check_agreement(
            sent.id,
            [
                ("executor", result.executor == sent.executor),
                (
                    "message",
                    Some(members.required("msg_hash", json::parsed)?) == sent.msg_hash,
                ),
                ("level", result.level <= sent.level),
            ],
        )?;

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
        let newest = Some((statement.issued_at(), result.status));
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
        let statement = Statement::verify(token, RECEIPT, self.state.directory(), self.now)?
            .addressed_to(&self.state.did)?;
        let members = statement.members();
        let mut task = self
            .state
            .task(members.required("instruction_id", json::parsed)?)?;
        let theirs: AuditId = members.required("audit_id", json::parsed)?;
        check_agreement(
            task.id,
            [
                ("sender", task.sender() == Some(statement.issuer())),
                (
                    "message",
                    members.required("msg_hash", json::parsed::<Digest>)? == task.msg_hash,
                ),
            ],
        )?;

        let summary = format!(
            "the record {theirs} of {} agrees with {}",
            statement.issuer(),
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

fn check_agreement<const N: usize>(
    id: InstructionId,
    points: [(&str, bool); N],
) -> Result<(), Refusal> {
    match points.iter().find(|(_, agrees)| !agrees) {
        Some((point, _)) => Err(Refusal::new(
            Code::MessageAltered,
            format!("the other end's record of {id} differs from this one in its {point}"),
            "Keep the statement as evidence, and compare both ledgers.",
        )),
        None => Ok(()),
    }
}
