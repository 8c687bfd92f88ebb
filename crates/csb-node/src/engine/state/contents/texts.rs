//! What `memory.keep_text` keeps: what each instruction asked, and what was answered.

use std::sync::Arc;

use csb_envelope::{InstructionId, Timestamp};
use csb_table::{Part, Single, Table};
use serde::{Deserialize, Serialize};

use crate::config::Quotas;
use crate::engine::job::Owner;

/// What one instruction asked and what was answered, for people to read. From [`View::text`](crate::View::text).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct KeptText {
    /// When the instruction arrived.
    pub at: Timestamp,
    /// The sender's own parts, one to a line. A file is only named.
    pub asked: String,
    /// Whether the agent was given the instruction alone, and so none of `asked`.
    pub instruction_only: bool,
    /// The answer, once there is one.
    pub answered: Option<String>,
    /// Whether either is cut short.
    pub is_cut: bool,
}

impl KeptText {
    /// The most that is kept of what was asked, and of the answer: 64 KiB.
    pub const MAX_BYTES: usize = 64 << 10;
}

/// The start of some lines, and whether more followed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Excerpt(String, bool);

impl Excerpt {
    pub(crate) fn of(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut text = String::new();
        for (line, number) in lines.into_iter().zip(0..) {
            text.extend((number > 0).then_some('\n'));
            let (line, room) = (
                line.as_ref(),
                KeptText::MAX_BYTES.saturating_sub(text.len()),
            );
            text.extend(
                (0..=room.min(line.len()))
                    .rev()
                    .find_map(|end| line.get(..end)),
            );
            if line.len() > room || text.len() > KeptText::MAX_BYTES {
                return Self(text, true);
            }
        }
        Self(text, false)
    }
}

/// About what one kept text takes beside its words.
const OVERHEAD_BYTES: usize = 512;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Asked {
    number: u64,
    owner: Owner,
    at: Timestamp,
    text: Excerpt,
    instruction_only: bool,
}

#[derive(Debug)]
pub(crate) struct Texts {
    asked: Table<InstructionId, Arc<Asked>>,
    answers: Table<InstructionId, Excerpt>,
    oldest_first: Table<u64, (Timestamp, InstructionId)>,
    last_number: Single<u64>,
    bytes: Single<usize>,
}

impl Texts {
    pub(super) fn new(part: Part<'_>) -> Self {
        Self {
            asked: part.table(5),
            answers: part.table(6),
            oldest_first: part.table(7),
            bytes: part.single(8),
            last_number: part.single(9),
        }
    }

    pub(crate) fn get(&self, id: InstructionId) -> Option<(Owner, KeptText)> {
        let asked = Arc::unwrap_or_clone(self.asked.get(&id)?);
        let answer = self.answers.get(&id);
        let text = KeptText {
            at: asked.at,
            is_cut: asked.text.1 || answer.as_ref().is_some_and(|answer| answer.1),
            asked: asked.text.0,
            instruction_only: asked.instruction_only,
            answered: answer.map(|answer| answer.0),
        };
        Some((asked.owner, text))
    }

    /// Keeps what was asked, in place of an earlier attempt's text.
    pub(crate) fn add(
        &mut self,
        (id, owner, at): (InstructionId, Owner, Timestamp),
        text: Excerpt,
        instruction_only: bool,
        quotas: &Quotas,
    ) {
        self.remove(id);
        let (number, bytes) = (self.last_number.get() + 1, OVERHEAD_BYTES + text.0.len());
        self.last_number.set(number);
        self.asked.insert(
            id,
            Arc::new(Asked {
                number,
                owner,
                at,
                text,
                instruction_only,
            }),
        );
        self.oldest_first.insert(number, (at, id));
        self.count(bytes, quotas);
    }

    /// Keeps an answer, if what was asked is kept.
    pub(crate) fn add_answer(&mut self, id: InstructionId, text: &Excerpt, quotas: &Quotas) {
        if self.asked.contains(&id) && !self.answers.contains(&id) {
            self.answers.insert(id, text.clone());
            self.count(text.0.len(), quotas);
        }
    }

    /// Frees at most twice what it adds, so that lowering the quota makes no commit long.
    fn count(&mut self, added: usize, quotas: &Quotas) {
        let before = self.bytes.get();
        self.bytes.set(before + added);
        let most = quotas.text_bytes.max(before.saturating_sub(added));
        while self.bytes.get() > most && self.remove_oldest_if(|_| true) {}
    }

    pub(crate) fn remove(&mut self, id: InstructionId) {
        let Some(asked) = self.asked.take(&id) else {
            return;
        };
        self.oldest_first.remove(&asked.number);
        let answer = self.answers.take(&id).unwrap_or_default();
        let bytes = OVERHEAD_BYTES + asked.text.0.len() + answer.0.len();
        self.bytes.set(self.bytes.get().saturating_sub(bytes));
    }

    /// Returns whether it removed one.
    pub(crate) fn remove_oldest_if(&mut self, is_due: impl FnOnce(Timestamp) -> bool) -> bool {
        let oldest = self.oldest_first.first().filter(|(_, (at, _))| is_due(*at));
        oldest.map(|(_, (_, id))| self.remove(id)).is_some()
    }
}
