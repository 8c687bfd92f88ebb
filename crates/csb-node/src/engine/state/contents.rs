//! The one place where the node keeps a message's content. Like every row, it is encrypted on disk.

use std::sync::Arc;

use csb_envelope::{Code, Did, InstructionId, Refusal};
use csb_table::{Part, Table};

pub use self::texts::KeptText;
pub(crate) use self::texts::{Excerpt, Texts};
use crate::config::Quotas;

mod texts;

#[derive(Debug)]
pub(crate) struct Contents {
    /// The messages that wait.
    messages: Table<InstructionId, Arc<str>>,
    /// The sender and length of each message, so that removing one need not read it.
    sizes: Table<InstructionId, (Option<Did>, usize)>,
    /// How many messages each sender has, and their bytes. Legacy peers are counted together.
    by_sender: Table<Option<Did>, (usize, usize)>,
    /// What a guard needs to reach the agent about each open job. It can hold the caller's credentials.
    pub(crate) routes: Table<InstructionId, Arc<str>>,
    /// The answer to a held job that opened no task, until the node forgets its instruction.
    pub(crate) replies: Table<InstructionId, Arc<str>>,
    pub(crate) texts: Texts,
}

impl Contents {
    pub(super) fn new(part: Part<'_>) -> Self {
        Self {
            messages: part.table(0),
            sizes: part.table(1),
            by_sender: part.table(2),
            routes: part.table(3),
            replies: part.table(4),
            texts: Texts::new(part),
        }
    }

    pub(crate) fn get(&self, id: InstructionId) -> Option<Arc<str>> {
        self.messages.get(&id)
    }

    /// Checks that `sender` may have one more message, of `length` bytes.
    pub(crate) fn check_room(
        &self,
        sender: Option<&Did>,
        length: usize,
        quotas: &Quotas,
    ) -> Result<(), Refusal> {
        let (count, bytes) = self.by_sender.get(&sender.cloned()).unwrap_or_default();
        if count < quotas.kept_messages && bytes + length <= quotas.kept_bytes {
            return Ok(());
        }
        Err(Refusal::new(
            Code::RateLimit,
            format!(
                "the sender has {count} messages of {bytes} bytes here that await a decision or their start"
            ),
            "Wait until some are settled, or have the executor's operator raise `quotas.kept_messages` or `quotas.kept_bytes`.",
        ))
    }

    pub(crate) fn put(&mut self, id: InstructionId, sender: Option<&Did>, text: Arc<str>) {
        self.remove(id);
        let (count, bytes) = self.by_sender.get(&sender.cloned()).unwrap_or_default();
        self.by_sender
            .insert(sender.cloned(), (count + 1, bytes + text.len()));
        self.sizes.insert(id, (sender.cloned(), text.len()));
        self.messages.insert(id, text);
    }

    pub(crate) fn remove(&mut self, id: InstructionId) {
        let Some((sender, length)) = self.sizes.take(&id) else {
            return;
        };
        self.messages.remove(&id);
        match self.by_sender.get(&sender).unwrap_or_default() {
            (0 | 1, _) => self.by_sender.remove(&sender),
            (count, bytes) => self
                .by_sender
                .insert(sender, (count - 1, bytes.saturating_sub(length))),
        }
    }
}
