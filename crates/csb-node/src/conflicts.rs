//! Looking at conflicts, and the signed ballots and decisions that settle them (DEL-004).

use csb_conflict::{Conflict, ConflictId, ConflictLog, VoterLevel};
use csb_envelope::{Code, Did, InstructionId, Refusal, json};
use csb_mem::{Event, EventKind};
use csb_sig::{Statement, Token};
use serde_json::json;

use crate::step::Step;
use crate::{Error, Imported, Node};

pub(crate) const BALLOT: &str = "ballot";
pub(crate) const DECISION: &str = "decision";

impl Node {
    /// The conflicts that await a vote or the Origin, oldest first.
    ///
    /// This and the next two read as the node's own principal. For another, use [`view`](Self::view).
    pub fn conflicts(&self) -> Result<Vec<Conflict>, Error> {
        self.view(self.did()).conflicts()
    }

    /// The logs of the latest `limit` settled conflicts, newest first.
    pub fn settled_conflicts(&self, limit: usize) -> Result<Vec<ConflictLog>, Error> {
        self.view(self.did()).settled_conflicts(limit)
    }

    /// How a conflict was settled, with its whole decision chain. `None` while it is open, or once
    /// a private side's grant has ended.
    pub fn conflict_log(&self, id: ConflictId) -> Result<Option<ConflictLog>, Error> {
        self.view(self.did()).conflict_log(id)
    }

    /// Sets who votes on the conflicts that no rule settles (§4.5). With nobody, they go to the Origin.
    pub fn set_roster(
        &self,
        voters: impl IntoIterator<Item = (Did, VoterLevel)>,
    ) -> Result<(), Error> {
        let voters: Vec<_> = voters.into_iter().collect();
        self.write(|step| {
            step.state.arbiter.set_roster(voters.clone())?;
            step.note(EventKind::Setting, "roster", |event| {
                event.with("voters", json!(voters))
            });
            Ok(())
        })
    }

    /// Who votes, and with what trust level.
    pub fn roster(&self) -> Result<Vec<(Did, VoterLevel)>, Error> {
        self.read(|state| state.arbiter.roster().collect())
    }

    /// Signs this agent's ballot for the instruction `side`, for `executor` to [import](Self::import).
    pub fn vote(
        &self,
        executor: &Did,
        conflict: ConflictId,
        side: InstructionId,
    ) -> Result<Token, Error> {
        self.choose(BALLOT, executor, conflict, side)
    }

    /// Signs this Origin's decision for the instruction `side`, for `executor` to [import](Self::import).
    pub fn decide(
        &self,
        executor: &Did,
        conflict: ConflictId,
        side: InstructionId,
    ) -> Result<Token, Error> {
        check_origin(self.did(), executor, "decide a conflict")?;
        self.choose(DECISION, executor, conflict, side)
    }

    fn choose(
        &self,
        kind: &str,
        executor: &Did,
        conflict: ConflictId,
        side: InstructionId,
    ) -> Result<Token, Error> {
        let claims = [
            ("aud", json!(executor)),
            ("conflict_id", json!(conflict)),
            ("side", json!(side)),
        ];
        let token = Statement::sign(&self.identity()?, kind, claims, self.now())?;
        self.write(|step| {
            if executor == self.did() {
                return step.take_choice(kind, &token).map(drop);
            }
            step.record(choice(kind, self.did(), conflict, side, &token), false);
            Ok(())
        })?;
        Ok(token)
    }
}

impl Step<'_> {
    pub(crate) fn take_choice(&mut self, kind: &str, token: &Token) -> Result<Imported, Refusal> {
        let statement = Statement::verify(token, kind, &self.state.directory, self.now)?
            .addressed_to(&self.node.did)?;
        let (chooser, members) = (statement.issuer(), statement.members());
        let conflict: ConflictId = members.required("conflict_id", json::parsed)?;
        let side: InstructionId = members.required("side", json::parsed)?;
        self.check_blocks(std::slice::from_ref(chooser), &[])?;

        // A decision may come late, and counts only for a side that still has its authority.
        let involved = self
            .state
            .arbiter
            .involved(conflict)
            .filter_map(|party| self.state.tasks.find(&party.id()));
        self.review_each(involved.cloned().collect());
        let open = self.state.arbiter.conflict(conflict);
        let is_private = open.as_deref().is_some_and(Conflict::is_private);
        if kind == BALLOT {
            self.state.arbiter.vote(conflict, chooser, side, self.now)?;
        } else {
            self.state
                .arbiter
                .decide(conflict, chooser, side, self.now)?;
        }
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

fn choice(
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

/// Requires that `who` is an Origin of `executor`'s domain.
pub(crate) fn check_origin(who: &Did, executor: &Did, act: &str) -> Result<(), Refusal> {
    if who.is_origin() && who.is_in(&executor.domain()) {
        return Ok(());
    }
    Err(Refusal::new(
        Code::UntrustedRoot,
        format!(
            "{who} is not an Origin of {}, so it cannot {act}",
            executor.domain()
        ),
        "Do it from the Origin's own home, and import the result at the executor.",
    ))
}
