use std::time::Duration;

use csb_envelope::{Code, Quoted, Refusal, ResourcePath, SandboxLevel, Timestamp};

use crate::{Assessment, Cause, SandboxPolicy, Trail};

/// The sandbox of one task (§5.4). The host asks it before each operation.
///
/// | Level | Public resources | Preset resources | All others |
/// |---|---|---|---|
/// | `isolated` | read | no | no |
/// | `restricted` | read | any operation | no |
/// | `full` | any operation | any operation | any operation |
///
/// The forbidden operations, the time limit and the call limit hold at every level.
///
/// A guard only answers questions. It cannot limit memory, interrupt code that is running, or
/// stop an operation that nobody asked it about. The `wasm` feature's runner can.
#[derive(Debug)]
pub struct Guard {
    policy: SandboxPolicy,
    deadline: Timestamp,
    last_seen: Timestamp,
    stopped: Option<Refusal>,
    trail: Trail,
}

impl Guard {
    /// The longest name of an operation or a resource.
    pub const MAX_NAME_BYTES: usize = 4096;

    /// A guard for a task that starts at `started_at`.
    pub fn new(policy: &SandboxPolicy, level: SandboxLevel, started_at: Timestamp) -> Self {
        Self {
            policy: policy.clone(),
            deadline: started_at + policy.max_time(),
            last_seen: started_at,
            stopped: None,
            trail: Trail::new(level, started_at),
        }
    }

    /// A guard at the level that `assessment` gives. A local chain gets a `full` sandbox.
    pub fn for_assessment(
        policy: &SandboxPolicy,
        assessment: &Assessment,
        started_at: Timestamp,
    ) -> Self {
        let level = assessment.sandbox().unwrap_or(SandboxLevel::Full);
        Self::new(policy, level, started_at)
    }

    /// Brings the deadline forward to `end`, such as the instruction's expiry, if that is sooner.
    #[must_use]
    pub fn with_deadline(mut self, end: Timestamp) -> Self {
        self.deadline = self.deadline.min(end);
        self
    }

    /// Whether the task may do `operation` to `resource` at `now`. The answer goes in the trail.
    ///
    /// A refused call counts against the call limit too. Once time or calls have run out, every
    /// later call is refused. The code is always [`Code::SandboxRestriction`].
    pub fn check(
        &mut self,
        operation: &str,
        resource: &str,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        self.decide(operation, resource, now, false)
    }

    /// With `strict`, any refusal also stops the task.
    pub(crate) fn decide(
        &mut self,
        operation: &str,
        resource: &str,
        now: Timestamp,
        strict: bool,
    ) -> Result<(), Refusal> {
        self.advance(now);
        let calls = self.trail.count_call();
        if let Some(refusal) = &self.stopped {
            self.trail.count_refusal();
            return Err(refusal.clone());
        }
        let limit = self.policy.max_api_calls();
        let spent = self.overdue().or_else(|| {
            (calls > limit.into()).then(|| {
                (
                    Cause::CallLimit,
                    format!("the task has used its {limit} calls"),
                )
            })
        });
        let stops = strict || spent.is_some();
        let Some((cause, reason)) = spent.or_else(|| self.objection(operation, resource)) else {
            self.trail
                .record_allowed(operation, resource, now, self.policy.audit_required());
            return Ok(());
        };
        self.trail.count_refusal();
        if stops {
            return Err(self.stop_at(Some((operation, resource)), cause, reason, now));
        }
        self.trail
            .record_refused(operation, resource, cause, &reason, now);
        Err(cause.refusal(reason))
    }

    /// The time left at `now`, for a host's timeout. It costs no call, and is refused once the
    /// task has stopped or its time is up.
    pub fn time_left(&mut self, now: Timestamp) -> Result<Duration, Refusal> {
        self.advance(now);
        if let Some(refusal) = &self.stopped {
            return Err(refusal.clone());
        }
        match self.overdue() {
            Some((cause, reason)) => Err(self.stop(cause, reason, now)),
            None => Ok(self.deadline.since(now)),
        }
    }

    /// Ends the task, for example because its chain was revoked (§5.5.3) or the host's own memory
    /// limit was hit. Returns what every later call gets. The first stop stands.
    pub fn stop(&mut self, cause: Cause, reason: impl Into<String>, now: Timestamp) -> Refusal {
        self.stop_at(None, cause, reason.into(), now)
    }

    /// Refuses a call because the task has lost its authority, and ends the task.
    ///
    /// A host that rechecks the instruction before each operation calls this in place of
    /// [`check`](Self::check) once that fails, so that the trail lists the call that was cut off.
    pub fn cancel_call(
        &mut self,
        operation: &str,
        resource: &str,
        reason: &str,
        now: Timestamp,
    ) -> Refusal {
        self.trail.count_call();
        self.trail.count_refusal();
        self.stop_at(
            Some((operation, resource)),
            Cause::Cancelled,
            reason.into(),
            now,
        )
    }

    /// The sandbox's level.
    pub fn level(&self) -> SandboxLevel {
        self.trail.level()
    }

    /// The rules in force.
    pub fn policy(&self) -> &SandboxPolicy {
        &self.policy
    }

    /// What the task has asked for so far.
    pub fn trail(&self) -> &Trail {
        &self.trail
    }

    /// The trail of a task that is over.
    pub fn into_trail(self) -> Trail {
        self.trail
    }

    /// A clock that steps back takes the deadline with it, so that the task gains no time.
    fn advance(&mut self, now: Timestamp) {
        self.deadline = self.deadline - self.last_seen.since(now);
        self.last_seen = now;
    }

    fn overdue(&self) -> Option<(Cause, String)> {
        (self.last_seen >= self.deadline).then(|| {
            let reason = format!("the task's time ran out at {}", self.deadline);
            (Cause::TimeLimit, reason)
        })
    }

    fn stop_at(
        &mut self,
        call: Option<(&str, &str)>,
        cause: Cause,
        reason: String,
        now: Timestamp,
    ) -> Refusal {
        let first_stop = || {
            self.trail.record_stop(call, cause, &reason, now);
            cause.refusal(reason)
        };
        self.stopped.get_or_insert_with(first_stop).clone()
    }

    fn objection(&self, operation: &str, resource: &str) -> Option<(Cause, String)> {
        let (shown, named) = (Quoted::new(operation), Quoted::new(resource));
        if operation.len().max(resource.len()) > Self::MAX_NAME_BYTES {
            let reason = format!("a name is longer than {} bytes", Self::MAX_NAME_BYTES);
            return Some((Cause::BadName, reason));
        }
        if self.policy.forbids(operation) {
            let reason = format!("the operation {shown} is forbidden in every sandbox");
            return Some((Cause::Forbidden, reason));
        }
        let level = self.level();
        if level == SandboxLevel::Full {
            return None;
        }
        let resource = match resource.parse::<ResourcePath>() {
            Ok(resource) => resource,
            Err(refusal) => return Some((Cause::BadName, refusal.reason().into())),
        };
        let (public, preset) = (
            self.policy.is_public(&resource),
            self.policy.is_preset(&resource),
        );
        if (preset && level == SandboxLevel::Restricted)
            || (public && self.policy.only_reads(operation))
        {
            return None;
        }
        let fault = match (public, preset) {
            (true, _) => format!("{shown} does more than read the public resource {named}"),
            (_, true) => format!("{named} is a preset resource"),
            _ => format!("{named} is a private resource"),
        };
        Some((
            Cause::OutOfReach,
            format!("{fault}, and the sandbox is {level}"),
        ))
    }
}

impl Cause {
    fn refusal(self, reason: String) -> Refusal {
        let next_step = match self {
            Self::Forbidden => "Ask a principal of the executor's own domain to do it.",
            Self::OutOfReach => {
                "Use another resource, or ask the executor's operator to promote the domain."
            }
            Self::BadName => {
                "Name the operation briefly, and the resource by its plain, full path."
            }
            Self::CallLimit | Self::TimeLimit | Self::MemoryLimit => {
                "Split the task, or ask the executor's operator to raise the limit."
            }
            Self::BadModule | Self::Trap => "Correct the module and send it again.",
            Self::Cancelled => "Send a new instruction if the work is still wanted.",
        };
        Refusal::new(Code::SandboxRestriction, reason, next_step)
    }
}
