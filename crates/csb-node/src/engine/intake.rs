//! What a guard's agent takes: the checks that an agent which never reads a verdict would miss.
//!
//! They are part of admission, so an instruction that fails one spends nothing and wins no conflict.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use csb_envelope::{
    Code, InstructionId, Level, Quoted, Refusal, SandboxLevel, Scope, Scopes, Timestamp,
};
use serde::{Deserialize, Serialize};

use crate::engine::job::Job;
use crate::engine::state::task::Task;

/// The longest id that goes with an instruction alone.
const MAX_ID_BYTES: usize = 64;

/// The most bytes of scopes that go with an instruction alone.
const MAX_SCOPE_BYTES: usize = 128;

/// Which instructions a guard's agent takes. With no scope named, it takes only those that hold `*`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Intake {
    /// The guard's name for the agent.
    pub agent: String,
    /// An instruction must hold all of these.
    pub required_scopes: Vec<Scope>,
    /// It must hold one of these, if there are any. A wildcard stands for each scope that it covers.
    pub accepted_scopes: Vec<Scope>,
    /// The scope that each action needs. If there are any, other actions are refused, and the agent
    /// gets the instruction alone, since the text could ask for another action.
    pub action_scopes: BTreeMap<String, Scope>,
    /// Whether any scope will do where none is named. The agent must then check them by itself.
    pub danger_any_scope: bool,
    /// Whether the agent also gets what it must not simply run: `inform`, and what needs a sandbox.
    pub danger_obeys_verdict: bool,
    /// Whether the agent gets the sender's own parts wherever no rule withholds them.
    pub danger_unchecked_parts: bool,
    /// Whether the guard forwards what is refused too. The record of each refusal then says so.
    #[serde(default)]
    pub danger_observe_only: bool,
}

/// What a guard says of one message, beside the message.
#[derive(Clone)]
pub struct Submission {
    pub(crate) began: Timestamp,
    pub(crate) route: Arc<str>,
    call_id: Option<String>,
    pub(crate) input_for: Option<InstructionId>,
    pub(crate) objection: Option<Refusal>,
}

impl Submission {
    /// A message whose first byte came at `began`, as for [`Node::admit_since`](crate::Node::admit_since).
    ///
    /// `route` is what a guard needs to reach the agent about it after a restart, in the guard's own
    /// format. The node keeps that, encrypted, until the job ends.
    pub fn new(began: Timestamp, route: &str) -> Self {
        Self {
            began,
            route: route.into(),
            call_id: None,
            input_for: None,
            objection: None,
        }
    }

    /// Says that the message only brings input for which the agent has asked, in its work on `job`.
    /// From the same sender, it then goes on with that job, and is neither checked by rules nor charged.
    #[must_use]
    pub fn as_input_for(mut self, job: &Job) -> Self {
        self.input_for = Some(job.id());
        self
    }

    /// Has the node give and record the guard's own `refusal`, if the rules would let the message pass.
    #[must_use]
    pub fn with_objection(mut self, refusal: Refusal) -> Self {
        self.objection = Some(refusal);
        self
    }

    /// Names the unsigned id of the call, which the agent will get as it came.
    #[must_use]
    pub fn with_call_id(mut self, id: &str) -> Self {
        self.call_id = Some(id.into());
        self
    }
}

/// Leaves out the route, which can hold the caller's credentials.
impl fmt::Debug for Submission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Submission")
            .field("began", &self.began)
            .finish_non_exhaustive()
    }
}

/// A message's way through a guard.
pub(crate) struct Guarded {
    pub(crate) intake: Intake,
    pub(crate) submission: Submission,
    pub(crate) task: Option<String>,
    pub(crate) context: Option<String>,
}

impl Intake {
    /// For the agent that guards know as `agent`. Guards that use one name share their jobs, so they
    /// must reach the same agent.
    pub fn new(agent: impl Into<String>) -> Self {
        Self {
            agent: agent.into(),
            ..Self::default()
        }
    }

    /// Whether the agent gets `task` at all.
    pub(super) fn forwards(&self, task: &Task) -> bool {
        task.local_level() > Level::Inform || self.danger_obeys_verdict
    }

    /// Whether the agent gets the instruction of `task` in place of the sender's parts.
    pub(super) fn withholds_text(&self, task: &Task) -> bool {
        let is_unchecked = task.has_plain_conditions || !self.action_scopes.is_empty();
        task.withholds_text || (is_unchecked && !self.danger_unchecked_parts)
    }

    pub(super) fn check_reach(&self, task: &Task) -> Result<(), Refusal> {
        let held = task.local_scopes().map_or(&[][..], Scopes::as_slice);
        self.check_scopes(held, task.instruction.as_ref().map(|it| it.action()))?;
        if self.withholds_text(task) && held != task.call_scope.as_slice() {
            check_scopes_are_plain(held)?;
        }
        match task.sandbox() {
            Some(level) if level != SandboxLevel::Full && !self.danger_obeys_verdict => {
                Err(Refusal::new(
                    Code::SandboxRestriction,
                    format!(
                        "the instruction must run in the sandbox `{level}`, and this agent has none"
                    ),
                    "Ask the executor's operator to promote your domain to `full`.",
                ))
            }
            _ => Ok(()),
        }
    }

    fn check_scopes(&self, held: &[Scope], action: Option<&str>) -> Result<(), Refusal> {
        let lacks = |what: String| {
            Err(Refusal::new(
                Code::ScopeViolation,
                format!("this agent needs {what}, which the instruction lacks"),
                "Send a new instruction with that, under a grant that covers it.",
            ))
        };
        let holds = |needed: &Scope| held.iter().any(|scope| scope.covers(needed));
        let Self {
            required_scopes: required,
            accepted_scopes: accepted,
            action_scopes: by_action,
            ..
        } = self;
        let names_none = required.is_empty() && accepted.is_empty() && by_action.is_empty();
        if names_none && !self.danger_any_scope && !held.iter().any(Scope::is_global) {
            return Err(Refusal::new(
                Code::ScopeViolation,
                "this agent's guard names no scope, so it needs the scope *, which the instruction lacks",
                "Ask the agent's operator to name its scope with `Guard::require_scope`.",
            ));
        }
        let for_action = action.and_then(|action| by_action.get(action));
        if for_action.is_none() && !by_action.is_empty() {
            return lacks(format!(
                "one of the actions {}",
                listed(by_action.keys().map(Quoted::new))
            ));
        }
        if let Some(missing) = required
            .iter()
            .chain(for_action)
            .find(|needed| !holds(needed))
        {
            return lacks(format!("the scope {missing}"));
        }
        let is_met =
            |wanted: &Scope| holds(wanted) || held.iter().any(|scope| wanted.covers(scope));
        if !accepted.is_empty() && !accepted.iter().any(is_met) {
            return lacks(format!("one of the scopes {}", listed(accepted)));
        }
        Ok(())
    }
}

impl Guarded {
    /// No rule checks the ids that a caller chooses: the call's, and that of a `new_context`. So
    /// beside an instruction alone, neither may have room for a sentence.
    pub(super) fn check_ids_are_plain(&self, new_context: Option<&str>) -> Result<(), Refusal> {
        let is_plain =
            |id: &str| id.len() <= MAX_ID_BYTES && id.bytes().all(|it| it.is_ascii_graphic());
        let ids = [
            ("id", self.submission.call_id.as_deref()),
            ("contextId", new_context),
        ];
        match ids
            .into_iter()
            .find(|(_, id)| id.is_some_and(|id| !is_plain(id)))
        {
            None => Ok(()),
            Some((name, _)) => Err(Refusal::new(
                Code::ConstraintViolation,
                format!(
                    "the agent gets the instruction alone, and the call's `{name}` could carry other words"
                ),
                format!(
                    "Use an id of up to {MAX_ID_BYTES} ASCII characters with no space, such as a UUID."
                ),
            )),
        }
    }
}

/// The verdict that the agent gets has the scopes, and under a wildcard the sender chooses their text.
fn check_scopes_are_plain(scopes: &[Scope]) -> Result<(), Refusal> {
    let has_gap =
        |scope: &Scope| (scope.as_str()).contains(|c: char| c.is_whitespace() || c.is_control());
    let length: usize = scopes.iter().map(|scope| scope.as_str().len()).sum();
    if length <= MAX_SCOPE_BYTES && !scopes.iter().any(has_gap) {
        return Ok(());
    }
    Err(Refusal::new(
        Code::ConstraintViolation,
        "the agent gets the instruction alone, and its scopes could carry other words",
        format!(
            "Ask only for the scopes that it needs: up to {MAX_SCOPE_BYTES} bytes in all, with no space."
        ),
    ))
}

fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}
