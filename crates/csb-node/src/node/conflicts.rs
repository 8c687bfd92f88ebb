//! Looking at conflicts, and signing the ballots and decisions that settle them (DEL-004).

use csb_conflict::{Arbiter, Conflict, ConflictId, ConflictLog, VoterLevel};
use csb_envelope::{Did, InstructionId};
use csb_mem::EventKind;
use csb_sig::{Statement, Token};
use serde_json::json;

use crate::engine::statements::Came;
use crate::engine::statements::choices::{BALLOT, DECISION, choice};
use crate::error::Error;
use crate::node::Node;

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
        self.write(|engine| {
            engine.state.arbiter.set_roster(voters.clone())?;
            engine.note(EventKind::Setting, "roster", |event| {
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
        Arbiter::check_decider(self.did(), executor)?;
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
        self.write(|engine| {
            if executor == self.did() {
                return engine.take_choice(kind, &token, Came::Now).map(drop);
            }
            engine.record(choice(kind, self.did(), conflict, side, &token), false);
            engine.log_token(&token, self.did(), Came::Now);
            Ok(())
        })?;
        Ok(token)
    }
}
