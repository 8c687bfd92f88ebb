//! One piece of work, put together from its records in the ledger.

use csb_conflict::Method;
use csb_envelope::{Code, DelegationRef, Did, InstructionId, Level, Scopes, Timestamp};
use csb_mem::{AuditId, Event, EventKind, Step};
use csb_sig::rules::Charge;
use serde::{Deserialize, Serialize};

use super::asked::Asked;
use crate::engine::state::contents::KeptText;

/// Which work to list, newest first. Every condition must hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct WorkQuery {
    /// What this agent sent, and what was sent on authority that it passed on. The stops of the executor
    /// itself are all of its stops.
    pub agent: Option<Did>,
    /// What was sent under this grant, or under any below it.
    pub under: Option<DelegationRef>,
    /// Only work that stands so. The list is then in the order in which it came to that.
    pub only: Option<Only>,
    /// At or after this time.
    pub from: Option<Timestamp>,
    /// At or before this time.
    pub until: Option<Timestamp>,
    /// The latest attempt at each of these instructions, up to 200, in place of a list.
    pub instructions: Vec<InstructionId>,
    /// The instructions that were sides of the conflict with this id, in place of a list.
    pub conflict: Option<String>,
    /// Whether to give long arguments and texts whole. It holds for the first instruction alone.
    pub whole: bool,
    /// The `next` of the page before, or the `cursor` of a piece of work to go on after.
    pub cursor: Option<AuditId>,
}

/// A group of [`Outcome`]s to list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Only {
    /// `completed`.
    Completed,
    /// `failed` and `not_acted`.
    Failed,
    /// `refused`.
    Refused,
    /// `stopped`, `stop_unconfirmed` and `cancel_sent`.
    Stopped,
    /// `stop_unconfirmed` and `cancel_sent`.
    Unconfirmed,
    /// `waiting`.
    Waiting,
    /// `admitted`, `running`, `unreported` and `noted`.
    Open,
    /// Whatever had to wait for a person or a vote, and waits no longer.
    Answered,
}

/// Some work. It may be short, or empty, and still have a `next`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct WorkPage {
    /// The work.
    pub items: Vec<Work>,
    /// Where to go on, if more may follow.
    pub next: Option<AuditId>,
    /// The time of the oldest record that was read.
    pub reached: Option<Timestamp>,
    /// Whether the query's `agent` was suspended here before the page was read.
    pub is_suspended: bool,
    /// For the unconfirmed stops of a suspended agent: whether there is also one that is sealed for the reader.
    pub has_sealed_stop: bool,
    /// Whether the node keeps what is asked and answered, by `memory.keep_text`.
    pub keeps_text: bool,
}

/// One attempt at one instruction, from its arrival to its end.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Work {
    /// Its place in the list.
    pub cursor: AuditId,
    /// The time by which the list is ordered.
    pub at: Timestamp,
    /// The record of its arrival.
    pub record: AuditId,
    /// When it arrived.
    pub arrived_at: Timestamp,
    /// The instruction.
    pub instruction_id: InstructionId,
    /// Who sent it. An unsigned message has no sender.
    pub sender: Option<Did>,
    /// Every principal, Origin first. It is empty if its chain did not count here.
    pub principals: Vec<Did>,
    /// The grant that it was sent under.
    pub grant: Option<DelegationRef>,
    /// Its scopes here.
    pub scopes: Option<Scopes>,
    /// Its level here.
    pub level: Option<Level>,
    /// Its action, resource and arguments.
    pub asked: Option<Asked>,
    /// Its text and its answer, if the node keeps those.
    pub text: Option<KeptText>,
    /// The hash of its message, which tells two texts apart.
    pub message_hash: Option<String>,
    /// Whether it is another Origin's, so that its content is left out.
    pub is_withheld: bool,
    /// What it took from its grants' budgets, or would have.
    pub charges: Vec<Charge>,
    /// How it stands.
    pub outcome: Outcome,
    /// When it came to that.
    pub changed_at: Timestamp,
    /// Why it was refused, or had to stop. Work that is `completed` has one if it finished all the same.
    pub code: Option<Code>,
    /// The same in words, or the host's report of a failure.
    pub reason: Option<String>,
    /// When it expires.
    pub expires_at: Option<Timestamp>,
    /// What it had to wait for.
    pub waited_for: Option<Wait>,
    /// Each approver who answered, and whether they approved.
    pub answers: Vec<(Did, bool)>,
    /// How the last conflict that it was a side of was settled.
    pub ruling: Option<Ruling>,
    /// How many times in a row it was refused just so.
    pub repeats: u32,
}

/// How a piece of work stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// It waits for a person or a vote.
    Waiting,
    /// It never ran.
    Refused,
    /// It only informs, so nothing runs.
    Noted,
    /// It may run, and its host has reported no start.
    Admitted,
    /// Its host has started it.
    Running,
    /// Its time ran out with no word from its host.
    Unreported,
    /// It was carried out.
    Completed,
    /// It went wrong.
    Failed,
    /// Its host is sure that nothing was done.
    NotActed,
    /// It lost its authority, and is known to be over, or never to have run.
    Stopped,
    /// It lost its authority once it could run, and nobody has said that it is over.
    StopUnconfirmed,
    /// It is an MCP call whose server was told to cancel. MCP has no answer that confirms that.
    CancelSent,
}

/// What an instruction waited for first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Wait {
    /// Its approvers.
    Approval,
    /// The end of a conflict.
    Conflict,
    /// The confirmation of a mapping.
    Mapping,
}

/// How a conflict was settled.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Ruling {
    /// The conflict.
    pub conflict_id: String,
    /// By the rules, a vote or an Origin.
    pub method: Method,
    /// The Origin who decided.
    pub by: Option<Did>,
}

impl Only {
    /// The kinds of record by which such work is found.
    pub(crate) fn kinds(only: Option<Self>) -> &'static [EventKind] {
        use EventKind::{Admitted, Completed, Failed, NotActed, Pending, Refused, Stopped};
        match only {
            None => &[Admitted, Pending, Refused],
            Some(Self::Completed) => &[Completed],
            Some(Self::Failed) => &[Failed, NotActed],
            Some(Self::Refused) => &[Refused],
            Some(Self::Stopped | Self::Unconfirmed) => &[Stopped],
            Some(Self::Waiting | Self::Answered) => &[Pending],
            Some(Self::Open) => &[Admitted],
        }
    }

    pub(crate) fn includes(self, outcome: Outcome) -> bool {
        use Outcome::{Admitted, CancelSent, Noted, Running, StopUnconfirmed, Unreported};
        match self {
            Self::Completed => outcome == Outcome::Completed,
            Self::Failed => matches!(outcome, Outcome::Failed | Outcome::NotActed),
            Self::Refused => outcome == Outcome::Refused,
            Self::Stopped => matches!(outcome, Outcome::Stopped | StopUnconfirmed | CancelSent),
            Self::Unconfirmed => matches!(outcome, StopUnconfirmed | CancelSent),
            Self::Waiting => outcome == Outcome::Waiting,
            Self::Open => matches!(outcome, Admitted | Running | Unreported | Noted),
            Self::Answered => outcome != Outcome::Waiting,
        }
    }
}

/// Whether `event` refuses a message that was never taken on, and so is a whole attempt by itself.
pub(crate) fn is_refusal_on_arrival(event: &Event) -> bool {
    event.kind == EventKind::Refused && event.expires_at().is_none()
}

/// Divides the records of one instruction, oldest first, into its attempts.
pub(crate) fn attempts(steps: Vec<Step>) -> Vec<Vec<Step>> {
    use EventKind::{Admitted, Pending, Refused};
    let (mut attempts, mut is_waiting) = (Vec::<Vec<Step>>::new(), false);
    for step in steps {
        let event = &step.event;
        let is_verdict = matches!(event.kind, Admitted | Pending | Refused);
        // Only an arrival has the invocation, but a reader may not be shown that.
        let begins = is_verdict && (!is_waiting || !event.tokens.is_empty());
        if is_verdict {
            is_waiting = event.kind == Pending;
        }
        match attempts.last_mut() {
            Some(attempt) if !begins => attempt.push(step),
            _ if is_verdict => attempts.push(vec![step]),
            _ => {}
        }
    }
    attempts
}

impl Work {
    /// The work that the records of one `attempt` tell of, without what other rows must add.
    pub(crate) fn of(attempt: &[Step], now: Timestamp) -> Option<Self> {
        let Step {
            audit_id,
            timestamp,
            event,
            ..
        } = attempt.first()?;
        let mut work = Self {
            cursor: *audit_id,
            at: *timestamp,
            record: *audit_id,
            arrived_at: *timestamp,
            instruction_id: event.instruction_id?,
            sender: event.actor.clone(),
            principals: event.chain.clone(),
            grant: event.delegations.last().cloned(),
            scopes: None,
            level: None,
            asked: event.instruction.as_ref().map(Asked::whole),
            text: None,
            message_hash: event.text("msg_hash").map(Into::into),
            is_withheld: event.detail.contains_key("withheld"),
            charges: Vec::new(),
            outcome: Outcome::Waiting,
            changed_at: *timestamp,
            code: None,
            reason: None,
            expires_at: None,
            waited_for: None,
            answers: Vec::new(),
            ruling: None,
            repeats: 1,
        };
        attempt.iter().for_each(|step| work.observe(step));
        if work.outcome == Outcome::Admitted && work.expires_at <= Some(now) {
            work.outcome = Outcome::Unreported;
        }
        Some(work)
    }

    fn observe(&mut self, step: &Step) {
        let event = &step.event;
        let is_stopping = matches!(self.outcome, Outcome::Stopped | Outcome::StopUnconfirmed);
        let is_call = self.asked.as_ref().is_some_and(|it| it.is_abridged);
        self.outcome = match event.kind {
            EventKind::Approval => {
                return self
                    .answers
                    .extend(event.actor.clone().zip(event.approves()));
            }
            EventKind::Pending => Outcome::Waiting,
            EventKind::Refused => Outcome::Refused,
            EventKind::Admitted if event.level == Some(Level::Inform) => Outcome::Noted,
            EventKind::Admitted => Outcome::Admitted,
            EventKind::Started => Outcome::Running,
            EventKind::Stopped => match event.is_stop_confirmed() {
                Some(false) => Outcome::StopUnconfirmed,
                None if self.outcome == Outcome::Running => Outcome::StopUnconfirmed,
                // A host may run what is admitted and report no start. An MCP guard always does.
                None if self.outcome == Outcome::Admitted && !is_call => Outcome::StopUnconfirmed,
                _ => Outcome::Stopped,
            },
            EventKind::Completed => Outcome::Completed,
            EventKind::Failed if is_stopping && is_call => Outcome::CancelSent,
            EventKind::Failed | EventKind::NotActed if is_stopping => Outcome::Stopped,
            EventKind::Failed => Outcome::Failed,
            EventKind::NotActed => Outcome::NotActed,
            _ => return,
        };
        if self.outcome == Outcome::Waiting {
            self.waited_for
                .get_or_insert(match event.text("conflict_id") {
                    Some(_) => Wait::Conflict,
                    None if event.awaits_approval() => Wait::Approval,
                    None => Wait::Mapping,
                });
        }
        self.changed_at = step.timestamp;
        self.expires_at = event.expires_at().or(self.expires_at);
        (self.scopes, self.level) = (event.scope.clone(), event.level);
        // A late report does not replace why the work had to stop. A clock that comes back undoes that.
        if !is_stopping || self.outcome == Outcome::Running {
            let has_gone_wrong = !matches!(event.kind, EventKind::Admitted | EventKind::Pending);
            self.code = event.text("code").and_then(|code| code.parse().ok());
            self.reason = event
                .text("reason")
                .filter(|_| has_gone_wrong)
                .map(Into::into);
        }
    }

    /// Whether it is a refusal that only repeats `later`. One that came long after its grant's end says
    /// nothing of what was asked.
    pub(crate) fn is_repeated_by(&self, later: &Self) -> bool {
        let is_plain_refusal =
            |it: &Self| it.outcome == Outcome::Refused && it.expires_at.is_none();
        is_plain_refusal(self)
            && is_plain_refusal(later)
            && (&self.sender, self.code) == (&later.sender, later.code)
            && (later.scopes.is_none()
                || (&self.grant, &self.asked) == (&later.grant, &later.asked))
    }
}
