//! The signed ballots and decisions that settle conflicts (DEL-004).

use csb_conflict::{Conflict, ConflictId};
use csb_envelope::{Did, Digest, InstructionId, Refusal, json};
use csb_mem::{Event, EventKind};
use csb_sig::{Statement, Token};

use crate::engine::Engine;
use crate::engine::imported::Imported;
use crate::engine::statements::Came;

pub(crate) const BALLOT: &str = "ballot";
pub(crate) const DECISION: &str = "decision";

impl Engine<'_> {
    pub(crate) fn take_choice(
        &mut self,
        kind: &str,
        token: &Token,
        came: Came,
    ) -> Result<Imported, Refusal> {
        let id = Digest::of(token.as_str());
        if let Some(repeat) = self.state.answer_repeat(id, kind) {
            return Ok(repeat);
        }
        let (directory, at) = self.keys_for(token, came);
        let statement =
            Statement::verify(token, kind, &directory, at)?.addressed_to(&self.state.did)?;
        // A choice cannot be undone, and its chooser may have been suspended.
        if came == Came::Now {
            self.check_up_to_date()?;
        }
        let (chooser, members) = (statement.issuer(), statement.members());
        let conflict: ConflictId = members.required("conflict_id", json::parsed)?;
        let side: InstructionId = members.required("side", json::parsed)?;
        self.state
            .check_blocks(std::slice::from_ref(chooser), &[])?;

        // A decision may come late, and counts only for a side that still has its authority.
        self.review_sides_of(conflict);
        let open = self.state.arbiter.conflict(conflict);
        let is_private = open.as_deref().is_some_and(Conflict::is_private);
        if kind == BALLOT {
            self.state.arbiter.vote(conflict, chooser, side, self.now)?;
        } else {
            directory.check_owner(chooser)?;
            self.state
                .arbiter
                .decide(conflict, chooser, side, self.now)?;
        }
        self.state.counted_choices.insert(id, ());
        self.record(choice(kind, chooser, conflict, side, token), is_private);
        let outcome = self
            .state
            .arbiter
            .conflict(conflict)
            .map_or("settled".into(), |open| open.stage().to_string());
        Ok(Imported::new(
            kind,
            format!("counted the {kind} of {chooser} on {conflict}, which is {outcome}"),
        ))
    }
}

/// The record of a ballot or a decision.
pub(crate) fn choice(
    kind: &str,
    chooser: &Did,
    conflict: ConflictId,
    side: InstructionId,
    token: &Token,
) -> Event {
    let event = Event::new(EventKind::Decision)
        .by(chooser)
        .with_token(token.as_str())
        .with("what", kind);
    event
        .with("conflict_id", String::from(conflict))
        .with("side", side.to_string())
}
