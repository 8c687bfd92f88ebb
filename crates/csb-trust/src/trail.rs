use csb_envelope::{SandboxLevel, Timestamp};
use serde::{Deserialize, Serialize};

/// What a sandboxed task asked for and was told, for the audit log (§5.3.1, step 7).
///
/// It holds the first [`MAX_ENTRIES`](Self::MAX_ENTRIES) allowed calls, as many refused ones, and
/// the stop, so allowed calls never crowd out a refusal. Text is cut to 256 characters. The
/// counts cover every call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trail {
    level: SandboxLevel,
    started_at: Timestamp,
    calls: u64,
    refused: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    stopped: Option<Cause>,
    entries: Vec<TrailEntry>,
}

impl Trail {
    /// The most allowed calls, and the most refused calls, that are listed one by one.
    pub const MAX_ENTRIES: u64 = 256;

    pub(crate) fn new(level: SandboxLevel, started_at: Timestamp) -> Self {
        Self {
            level,
            started_at,
            calls: 0,
            refused: 0,
            stopped: None,
            entries: Vec::new(),
        }
    }

    /// The sandbox's level.
    pub fn level(&self) -> SandboxLevel {
        self.level
    }

    /// When the task started.
    pub fn started_at(&self) -> Timestamp {
        self.started_at
    }

    /// How many operations the task asked for.
    pub fn calls(&self) -> u64 {
        self.calls
    }

    /// How many of them were refused.
    pub fn refused(&self) -> u64 {
        self.refused
    }

    /// Why the task was stopped, if it was. The last entry has the details.
    pub fn stopped(&self) -> Option<Cause> {
        self.stopped
    }

    /// The calls and the stop, in order.
    pub fn entries(&self) -> &[TrailEntry] {
        &self.entries
    }

    pub(crate) fn count_call(&mut self) -> u64 {
        self.calls += 1;
        self.calls
    }

    pub(crate) fn count_refusal(&mut self) {
        self.refused += 1;
    }

    pub(crate) fn record_allowed(
        &mut self,
        operation: &str,
        resource: &str,
        at: Timestamp,
        listed: bool,
    ) {
        if listed && self.calls - self.refused <= Self::MAX_ENTRIES {
            self.push(Some((operation, resource)), None, at);
        }
    }

    pub(crate) fn record_refused(
        &mut self,
        operation: &str,
        resource: &str,
        cause: Cause,
        reason: &str,
        at: Timestamp,
    ) {
        if self.refused <= Self::MAX_ENTRIES {
            self.push(Some((operation, resource)), Some((cause, reason)), at);
        }
    }

    pub(crate) fn record_stop(
        &mut self,
        call: Option<(&str, &str)>,
        cause: Cause,
        reason: &str,
        at: Timestamp,
    ) {
        self.stopped = Some(cause);
        self.push(call, Some((cause, reason)), at);
    }

    fn push(&mut self, call: Option<(&str, &str)>, fault: Option<(Cause, &str)>, at: Timestamp) {
        let cut = |text: &str| text.chars().take(256).collect();
        self.entries.push(TrailEntry {
            at,
            operation: call.map(|(operation, _)| cut(operation)),
            resource: call.map(|(_, resource)| cut(resource)),
            cause: fault.map(|(cause, _)| cause),
            reason: fault.map(|(_, reason)| cut(reason)),
        });
    }
}

/// One call, or the stop, in a [`Trail`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrailEntry {
    at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    operation: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    resource: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cause: Option<Cause>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

impl TrailEntry {
    /// When it happened.
    pub fn at(&self) -> Timestamp {
        self.at
    }

    /// The operation, unless the task was stopped between calls. The task chose this text, so
    /// print it through [`Quoted`](csb_envelope::Quoted).
    pub fn operation(&self) -> Option<&str> {
        self.operation.as_deref()
    }

    /// The resource, on the same terms as the operation.
    pub fn resource(&self) -> Option<&str> {
        self.resource.as_deref()
    }

    /// Why the answer was no. `None` means that the call was allowed.
    pub fn cause(&self) -> Option<Cause> {
        self.cause
    }

    /// The cause, in words.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }
}

/// Why a sandbox refused a call or stopped a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// The operation is forbidden at every level.
    Forbidden,
    /// The sandbox's level does not reach that far.
    OutOfReach,
    /// A name is too long, or is not a plain path.
    BadName,
    /// The task has used all its calls.
    CallLimit,
    /// The task's time is up.
    TimeLimit,
    /// The task asked for too much memory.
    MemoryLimit,
    /// The module is too large or invalid, or does not fit the runner's interface.
    BadModule,
    /// The module crashed.
    Trap,
    /// The host ended the task.
    Cancelled,
}
