//! Removing the notices whose content must be erased. One that carries a statement stays.

use csb_envelope::{InstructionId, Timestamp};

use super::change::Effect;
use super::{BATCH, Outbox};

impl Outbox {
    /// Acknowledges, as the operator, each notice of a conflict that `instruction` is a side of and
    /// each request to approve it, and forgets those that have expired.
    pub fn erase_quotes_of(&mut self, instruction: InstructionId) {
        for id in self.tables.queues.quoting(instruction) {
            self.ack_as_operator(id);
        }
        for id in self.tables.copies.quoting(instruction) {
            self.record(Effect::ForgetCopy { id });
        }
    }

    /// Acknowledges, as the operator, a batch of the oldest notices that carry no statement and
    /// were raised at a time that `is_due`. Returns `true` if more are left.
    #[must_use]
    pub fn erase_oldest(&mut self, is_due: impl Fn(Timestamp) -> bool) -> bool {
        let oldest = self.tables.queues.erasable.iter();
        let due = oldest.map_while(|((raised_at, _), id)| is_due(raised_at).then_some(id));
        let due: Vec<_> = due.take(BATCH + 1).collect();
        for id in due.iter().take(BATCH) {
            self.ack_as_operator(*id);
        }
        due.len() > BATCH
    }
}
