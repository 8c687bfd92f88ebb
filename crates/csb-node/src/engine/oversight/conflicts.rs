//! An open conflict as it stands now, with what each decision would cause.

use csb_conflict::{Conflict, Standing};
use csb_envelope::{Did, InstructionId, Timestamp};
use csb_mem::Reader;
use serde::{Deserialize, Serialize};

use super::claimant::Claimant;
use crate::engine::state::State;

/// A conflict that awaits a vote or an Origin.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ConflictQuestion {
    /// The conflict as it was opened, with its decision chain so far.
    pub conflict: Conflict,
    /// Its newcomer, each instruction that opposes that now, and the others that wait on those.
    pub sides: Vec<Claimant>,
    /// Each decision that can be signed.
    pub choices: Vec<Choice>,
    /// Whether it involves more instructions than `sides`: very many, or sealed ones.
    pub is_partial: bool,
}

/// One decision, and what it would cause.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Choice {
    /// The instruction that it names.
    pub side: InstructionId,
    /// What would become of each of the question's sides, in their order.
    pub fates: Vec<Fate>,
}

/// What a decision would do to one instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Fate {
    /// It would be in force.
    Runs,
    /// It would be refused, or stopped.
    Ends,
    /// It would wait on a conflict.
    AwaitsRuling,
    /// It would wait for its approvals.
    AwaitsApproval,
}

/// Open conflicts that seals hide from the reader.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct SealedQuestions {
    /// The Origins who may read and decide them. With none, only the executor's operator can see them.
    pub deciders: Vec<Did>,
    /// How many there are.
    pub count: usize,
    /// When the first of them expires.
    pub deadline: Timestamp,
}

impl State {
    /// `conflict`, which `reader` may see, as a question. `None` if it has just closed.
    pub(crate) fn conflict_question(
        &self,
        conflict: &Conflict,
        reader: &Reader,
        now: Timestamp,
    ) -> Option<ConflictQuestion> {
        let foresight = self.arbiter.foresee(conflict.id(), reader.did(), now)?;
        let tasks = foresight.sides.iter().map(|party| {
            let may_read =
                reader.may_read_delegation(party.principals(), party.is_private(), false);
            self.instructions.find(party.id()).filter(|_| may_read)
        });
        let tasks = Vec::from_iter(tasks);
        let choices = foresight.choices.into_iter().map(|(side, standings)| {
            let fates = tasks.iter().zip(standings).filter_map(|(task, standing)| {
                let lacks_approvals = task.as_ref()?.lacks_approvals();
                Some(match standing {
                    None => Fate::Ends,
                    Some(Standing::Pending(_)) => Fate::AwaitsRuling,
                    Some(_) if lacks_approvals => Fate::AwaitsApproval,
                    Some(_) => Fate::Runs,
                })
            });
            Choice {
                side,
                fates: fates.collect(),
            }
        });
        let sides = tasks.iter().flatten();
        Some(ConflictQuestion {
            conflict: (conflict.clone()).with_args_of(|_| false),
            sides: sides.map(|task| self.claimant(task, reader, now)).collect(),
            choices: choices.collect(),
            is_partial: foresight.is_partial || tasks.iter().any(Option::is_none),
        })
    }
}
