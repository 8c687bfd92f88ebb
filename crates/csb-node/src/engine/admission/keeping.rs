//! What the node keeps of a message's content, and when.

use std::borrow::Cow;

use csb_envelope::{Code, MAX_MESSAGE_BYTES, Part, Refusal, Timestamp};
use csb_sig::Invocation;

use crate::engine::job::Owner;
use crate::engine::rulings::contender;
use crate::engine::standing::Localised;
use crate::engine::state::State;
use crate::engine::state::contents::Excerpt;
use crate::engine::state::task::Task;

impl State {
    /// The message to keep if the instruction has to wait: for its approvers to read, or for its
    /// guard to send later. It is refused if there would be no room for it.
    pub(super) fn message_to_keep(
        &self,
        localised: &Localised,
        invocation: &Invocation,
        now: Timestamp,
    ) -> Result<Option<String>, Refusal> {
        let task = &localised.task;
        let has_rivals = || contender(task).is_some_and(|it| self.arbiter.has_rivals(&it, now));
        let may_be_held = task.keeps_message() && (localised.awaits_mapping || has_rivals());
        if !task.lacks_approvals() && !may_be_held {
            return Ok(None);
        }
        let message = invocation.to_envelope()?.to_string();
        if task.lacks_approvals() && message.len() > MAX_MESSAGE_BYTES {
            let reason = format!(
                "the message would be over {MAX_MESSAGE_BYTES} bytes as its approvers get it"
            );
            return Err(Refusal::new(Code::TooLarge, reason, "Send less with it."));
        }
        (self.contents).check_room(task.account(), message.len(), &self.config.quotas)?;
        Ok(Some(message))
    }

    /// Keeps what `task` asks, under `memory.keep_text`.
    pub(super) fn keep_text(&mut self, task: &Task, parts: &[Part], now: Timestamp) {
        if self.config.memory.keep_text {
            let text = Excerpt::of(parts.iter().map(readable));
            let about = (task.id, Owner::of(task), now);
            (self.contents.texts).add(about, text, task.withholds_text, &self.config.quotas);
        }
    }
}

fn readable(part: &Part) -> Cow<'_, str> {
    match (part.as_text(), part.as_raw()) {
        (Some(text), _) => text.into(),
        (_, Some(_)) => {
            let name = part.filename().or(part.media_type());
            format!("[file: {}]", name.unwrap_or("unnamed")).into()
        }
        _ => serde_json::to_string(part).unwrap_or_default().into(),
    }
}
