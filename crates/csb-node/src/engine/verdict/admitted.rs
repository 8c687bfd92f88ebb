use std::sync::{Arc, OnceLock};

use csb_envelope::{
    Code, Did, Instruction, InstructionId, Level, McpCall, Part, Quoted, Refusal, SandboxLevel,
    Scope, Scopes, Timestamp,
};

use crate::engine::state::task::{Basis, Task};

/// An instruction that has passed every check and is recorded. It comes only from a [`Verdict`](crate::Verdict).
#[derive(Clone, Debug)]
pub struct Admitted {
    pub(super) task: Arc<Task>,
    /// The sender's own parts, if they are at hand and the host needs them.
    pub(super) signed: Option<Arc<[Part]>>,
    /// The whole of an MCP call, and the instruction alone. Each is built when it is first read.
    call: OnceLock<Option<McpCall>>,
    alone: OnceLock<Option<Box<Part>>>,
}

impl Admitted {
    pub(super) fn new(task: Arc<Task>, parts: Option<Arc<[Part]>>) -> Self {
        Self {
            signed: parts.filter(|_| task.needs_message()),
            task,
            call: OnceLock::new(),
            alone: OnceLock::new(),
        }
    }

    /// The id by which to recheck it and report on it.
    pub fn id(&self) -> InstructionId {
        self.task.id
    }

    /// How binding it is here. At [`Level::Inform`], run nothing.
    pub fn level(&self) -> Level {
        self.task.local_level()
    }

    /// What it may touch, by local names. A foreign instruction whose scope has no local name has none.
    pub fn scopes(&self) -> &[Scope] {
        self.task.local_scopes().map_or(&[], Scopes::as_slice)
    }

    /// Checks that it may run an operation that needs `scope`.
    pub fn require(&self, scope: &str) -> Result<(), Refusal> {
        self.task.check_runnable()?;
        let scope: Scope = scope.parse()?;
        if self.scopes().iter().any(|held| held.covers(&scope)) {
            return Ok(());
        }
        Err(Refusal::new(
            Code::ScopeViolation,
            format!(
                "the operation needs the scope {}, which the instruction lacks",
                Quoted::new(&scope)
            ),
            "Leave that operation out, or ask for an instruction with that scope.",
        ))
    }

    /// The content to act on: what the sender signed, and nothing else of the request. Under rules that
    /// do not say `text`, it is the [instruction alone](Instruction::to_part).
    ///
    /// A node keeps a message's own parts only from its need of approval until its start. So any other
    /// verdict that comes later, from a recheck or a host event, lacks them: get them from
    /// [`Node::resume`](crate::Node::resume).
    pub fn parts(&self) -> &[Part] {
        if !self.is_instruction_only() {
            return self.signed.as_deref().unwrap_or_default();
        }
        let alone = self
            .alone
            .get_or_init(|| Some(self.instruction()?.to_part().into()));
        alone.as_deref().map_or(&[], std::slice::from_ref)
    }

    /// Whether rules keep the message's own parts from the host, which must then act on the
    /// [`instruction`](Self::instruction) alone.
    pub fn is_instruction_only(&self) -> bool {
        self.task.withholds_text
    }

    /// The text parts, one to a line.
    pub fn text(&self) -> String {
        self.parts()
            .iter()
            .filter_map(Part::as_text)
            .collect::<Vec<_>>()
            .join("\n")
    }

    /// The signed resource, action and arguments, if the sender gave them.
    ///
    /// The arguments of an MCP call are in its message, so a verdict that lacks the [`parts`](Self::parts) has none.
    pub fn instruction(&self) -> Option<&Instruction> {
        if !self.task.is_call() {
            return self.task.instruction.as_ref();
        }
        let signed = self.signed.as_ref()?;
        let call = self.call.get_or_init(|| McpCall::from_parts(signed).ok());
        call.as_ref().map(McpCall::instruction)
    }

    /// The Origin behind it: a DID, or in legacy mode the name in the local entry.
    pub fn grantor(&self) -> &str {
        match &self.task.basis {
            Basis::Signed(signed) => signed.principals.first().map_or("", Did::as_str),
            Basis::Legacy { entry, .. } => entry.grantor().unwrap_or("operator"),
        }
    }

    /// Who sent it: a DID, or in legacy mode the name that the host vouched for.
    pub fn sender(&self) -> &str {
        match &self.task.basis {
            Basis::Signed(signed) => signed.key.owner().as_str(),
            Basis::Legacy { peer, .. } => peer,
        }
    }

    /// Whether it rests on a v0.8 trust list and the host's word, with no signature.
    pub fn is_legacy(&self) -> bool {
        self.task.signed().is_none()
    }

    /// The sandbox that a cross-domain instruction must run in. See [`Node::sandbox`](crate::Node::sandbox).
    pub fn sandbox(&self) -> Option<SandboxLevel> {
        self.task.sandbox()
    }

    /// When it stops being live.
    pub fn expires_at(&self) -> Timestamp {
        self.task.expires_at
    }

    pub(super) fn reason(&self) -> String {
        let (task, scopes) = (&self.task, &self.task.scopes);
        match &task.local {
            Some(local) => local.reason.clone(),
            None if self.is_legacy() => format!(
                "a local entry gives {} {scopes}",
                Quoted::new(self.sender())
            ),
            None if task.grant().is_none() => {
                format!("the Origin {} asks for {scopes}", self.sender())
            }
            None => format!("{} holds {scopes} from {}", self.sender(), self.grantor()),
        }
    }
}
