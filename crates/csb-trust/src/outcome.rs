use csb_envelope::{Digest, Level, SandboxLevel};

use crate::Assessment;

csb_envelope::wire_enum! {
    /// How an instruction stands at its executor, as a signed result tells it.
    ///
    /// The order is that in which an instruction can pass through them.
    #[non_exhaustive]
    pub enum TaskStatus as "task's status" {
        /// It awaits a person or a vote.
        Pending = "pending",
        /// It was pending, and then refused.
        Refused = "refused",
        /// It is live, and may have started.
        Admitted = "admitted",
        /// It lost a conflict, its authority or its time, and its agent has yet to confirm that it stopped.
        StopUnconfirmed = "stop_unconfirmed",
        /// It lost a conflict, its authority or its time before it finished.
        Stopped = "stopped",
        /// The host reports that it succeeded.
        Completed = "completed",
        /// The host reports that it failed.
        Failed = "failed",
        /// The host reports that it did nothing, so it may be sent again under the same `jti`.
        NotActed = "not_acted",
    }
}

/// What an executor says of an instruction in its signed result (§5.3.1, step 6).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// How the instruction stands.
    pub status: TaskStatus,
    /// For one that was stopped: whether its work went on, and then completed or failed.
    pub finished: Option<TaskStatus>,
    /// The level that the executor gave it.
    pub level: Level,
    /// The mark of an instruction that ran across domains.
    pub cross_domain: bool,
    /// The sandbox that it was given.
    pub sandbox: Option<SandboxLevel>,
    /// The SHA-256 of its output.
    pub output_hash: Option<Digest>,
}

impl Outcome {
    /// The outcome of a local instruction that was given `level`.
    pub fn new(status: TaskStatus, level: Level) -> Self {
        Self {
            status,
            finished: None,
            level,
            cross_domain: false,
            sandbox: None,
            output_hash: None,
        }
    }

    /// The outcome of an instruction that was given the terms of `assessment`.
    pub fn of(assessment: &Assessment, status: TaskStatus) -> Self {
        Self {
            cross_domain: assessment.is_cross_domain(),
            sandbox: assessment.sandbox(),
            ..Self::new(status, assessment.level())
        }
    }

    /// Binds `output` to the result, by its hash.
    #[must_use]
    pub fn with_output(mut self, output: impl AsRef<[u8]>) -> Self {
        self.output_hash = Some(Digest::of(output));
        self
    }

    /// Whether `output` is what the executor signed for.
    pub fn covers(&self, output: impl AsRef<[u8]>) -> bool {
        self.output_hash == Some(Digest::of(output))
    }
}
