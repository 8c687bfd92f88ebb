//! An instruction runs once: its `jti` stays spent for as long as its authority lives.

use csb_envelope::{
    Code, DelegationRef, Digest, Instruction, Level, Refusal, Scopes, Timestamp, json,
};
use csb_mem::EventKind;
use csb_sig::{Grant, Invocation, VerifiedInvocation};

use crate::engine::Engine;
use crate::engine::state::State;
use crate::engine::state::instructions::{SpentId, Summary};
use crate::engine::state::task::Task;
use crate::engine::verdict::Verdict;

impl Engine<'_> {
    /// The verdict on an invocation whose `jti` is spent, or `None` if that is free.
    pub(super) fn answer_retry(&mut self, invocation: &VerifiedInvocation) -> Option<Verdict> {
        let (sender, claims) = (invocation.sender(), invocation.claims());
        let (first, spent) = self.state.instructions.history(invocation.id(), self.now);
        let first = first.map(|first| self.reviewed(first));
        let first = first.filter(|first| self.now < self.state.jti_spent_until(first));
        let Summary(asked, only_informs) = first.as_ref().map(summary).or(spent)?;
        let (hash, scopes) = (claims.msg_hash(), claims.scopes());
        if asked != fingerprint(hash, claims.level(), scopes, claims.instruction()) {
            let refusal = Refusal::malformed(
                "the `jti` already names an instruction with another text, scope, level or instruction",
                "Give a new instruction a new `jti`.",
            );
            return Some(self.refuse(sender, claims, false, refusal));
        }
        Some(match first {
            Some(first) if first.is_declined_call() => Verdict::of(first, None),
            Some(first) => self.repeat(first, claims),
            None => {
                let recorded = self.record_claims(EventKind::Duplicate, sender, claims, true, None);
                Verdict::duplicate_of_forgotten(only_informs, recorded)
            }
        })
    }

    fn repeat(&mut self, first: Task, claims: &Invocation) -> Verdict {
        let mut event = self.state.event_about(EventKind::Duplicate, &first);
        // The record is in the first one's trail, which must not show another delegation's token.
        if claims.chain().last().map(Grant::digest) == first.grant()
            && claims.delegation_id() == event.delegations.last().map(DelegationRef::id)
        {
            event = event.with_token(claims.as_str());
        }
        let is_private = first.private || claims.chain().is_private();
        let audit_id = self.record_unadmitted(event, first.grant(), is_private);
        Verdict::duplicate(first, audit_id)
    }
}

impl State {
    /// Drops a task that has ended, and keeps its id if it was admitted.
    pub(crate) fn forget_task(&mut self, task: &Task) {
        if let Some(spent) = self.spent_id(task) {
            self.instructions.spend(spent);
        }
        if task.is_guarded {
            self.contents.replies.remove(&task.id);
        }
        self.instructions.remove(task.id);
    }

    /// What must be kept of `task` so that it never runs again, if it was admitted.
    pub(crate) fn spent_id(&self, task: &Task) -> Option<SpentId> {
        let was_admitted = !task.is_void() && !task.phase().is_pending();
        Some(SpentId {
            id: task.id,
            sender: task.account().filter(|_| was_admitted)?.clone(),
            until: self.authority_ends_at(task),
            summary: summary(task),
        })
    }

    fn jti_spent_until(&self, task: &Task) -> Timestamp {
        match task.is_void() {
            true if task.is_declined_call() => task.expires_at,
            true => Timestamp::default(),
            false => self.authority_ends_at(task).max(task.kept_until()),
        }
    }

    /// When the grant of `task` expires or, for an Origin's own instruction, the key that signed it.
    fn authority_ends_at(&self, task: &Task) -> Timestamp {
        let end = task.signed().and_then(|signed| match signed.grant {
            Some(grant) => Some(self.grants.find(grant)?.grant().expires_at()),
            None => Some(self.keys.record(&signed.key)?.ends_at()),
        });
        end.unwrap_or_default()
    }
}

impl Task {
    /// An MCP client hears of a decline only by calling again. That must not ask the approver anew.
    fn is_declined_call(&self) -> bool {
        self.is_call() && self.ending() == Some(Code::Declined)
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
    // The hash of an MCP call covers its instruction, of which a task has only part.
    let instruction = instruction.filter(|it| !it.is_confidential());
    let asked = json::canonical(&(msg_hash, level, scopes, instruction)).unwrap_or_default();
    u32::from_be_bytes(Digest::of(asked).prefix())
}
