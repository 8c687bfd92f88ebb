//! An instruction runs once: its `jti` stays spent for as long as its authority lives.

use std::sync::Arc;

use csb_envelope::{
    Code, DelegationRef, Did, Digest, Instruction, InstructionId, Level, Refusal, Scopes,
    Timestamp, json,
};
use csb_mem::EventKind;
use csb_sig::{Grant, Invocation};

use crate::Verdict;
use crate::state::{Change, Phase, Row, SpentRow, State, Summary, Task};
use crate::step::Step;

impl Step<'_> {
    /// The verdict on an invocation whose `jti` is spent, or `None` if that is free.
    pub(crate) fn answer_retry(&mut self, sender: &Did, claims: &Invocation) -> Option<Verdict> {
        let id = InstructionId::new(sender, claims.jti());
        let first = (self.state.tasks.find(&id))
            .filter(|first| self.now < self.jti_spent_until(first))
            .cloned();
        let Summary(asked, only_informs) = match &first {
            Some(first) => summary(first),
            None => self.state.spent.find(id, self.now)?,
        };
        let (hash, scopes) = (claims.msg_hash(), claims.scopes());
        if asked != fingerprint(hash, claims.level(), scopes, claims.instruction()) {
            let refusal = Refusal::malformed(
                "the `jti` already names an instruction with another text, scope, level or instruction",
                "Give a new instruction a new `jti`.",
            );
            return Some(self.refuse(sender, claims, false, refusal));
        }
        Some(match first {
            Some(first) => self.repeat(&first, claims),
            None => {
                let recorded = self.record_claims(EventKind::Duplicate, sender, claims, true, None);
                Verdict::duplicate_of_forgotten(only_informs, recorded)
            }
        })
    }

    fn repeat(&mut self, first: &Arc<Task>, claims: &Invocation) -> Verdict {
        let mut event = self.event_about(EventKind::Duplicate, first);
        // The record is in the first one's trail, which must not show another delegation's token.
        if claims.chain().last().map(Grant::digest) == first.grant()
            && claims.delegation_id() == event.delegations.last().map(DelegationRef::id)
        {
            event = event.with_token(claims.as_str());
        }
        let is_private = first.private || claims.chain().is_private();
        Verdict::duplicate(
            first,
            self.record_unadmitted(event, first.grant(), is_private),
        )
    }

    /// Drops `task` from the state, and keeps its id if it was admitted.
    pub(crate) fn forget_task(&mut self, task: &Task) {
        if let Some(row) = self.state.spent_row(task) {
            self.state.change(Change::Spent(row));
        }
        self.state.change(Change::TaskForgotten(task.id));
    }

    /// No id is given up to make room, since its instruction could then run again.
    pub(crate) fn check_room_for_jti(&self, sender: &Did) -> Result<(), Refusal> {
        let quota = self.node.config.quotas.spent_ids;
        if self.state.spent.count(sender) < quota {
            return Ok(());
        }
        Err(Refusal::new(
            Code::RateLimit,
            format!(
                "{sender} has had {quota} instructions admitted under authority that still lives"
            ),
            "Send under grants that expire sooner, or have the executor's operator raise `quotas.spent_ids`.",
        ))
    }

    fn jti_spent_until(&self, task: &Task) -> Timestamp {
        match task.phase {
            Phase::Refused(_) => Timestamp::default(),
            _ => self.state.authority_ends_at(task).max(task.kept_until()),
        }
    }
}

impl State {
    /// What must be kept of `task` so that it never runs again, if it was admitted.
    pub(crate) fn spent_row(&self, task: &Task) -> Option<SpentRow> {
        let was_admitted = !matches!(task.phase, Phase::Refused(_)) && !task.phase.is_pending();
        Some(SpentRow {
            sender: task.sender().filter(|_| was_admitted)?.clone(),
            until: self.authority_ends_at(task),
            ids: vec![(task.id, summary(task))],
        })
    }

    /// When the grant of `task` expires or, for an Origin's own instruction, the key that signed it.
    fn authority_ends_at(&self, task: &Task) -> Timestamp {
        let end = task.signed().and_then(|signed| match signed.grant {
            Some(grant) => Some(self.grants.find(&grant)?.expires_at()),
            None => Some(self.key_record(&signed.key)?.ends_at()),
        });
        end.unwrap_or_default()
    }
}

fn summary(task: &Task) -> Summary {
    let (hash, instruction) = (Some(task.msg_hash), task.instruction.as_ref());
    let asked = fingerprint(hash, task.level, &task.scopes, instruction);
    Summary(asked, task.local_level() == Level::Inform)
}

/// A short hash of what is asked. A collision only turns one refusal to run into another.
fn fingerprint(
    msg_hash: Option<Digest>,
    level: Level,
    scopes: &Scopes,
    instruction: Option<&Instruction>,
) -> u32 {
    let scopes: std::collections::BTreeSet<_> = scopes.iter().collect();
    let asked = json::canonical(&(msg_hash, level, scopes, instruction)).unwrap_or_default();
    u32::from_be_bytes((Digest::of(asked).as_bytes().first_chunk().copied()).unwrap_or_default())
}
