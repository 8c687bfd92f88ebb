//! What an adapter has seen of a job's work, in words that belong to no protocol.

use csb_node::{Named, Report};

/// What one answer of the agent's says.
#[derive(Clone, Debug)]
pub(in crate::guard) struct Sighting {
    pub(in crate::guard) state: State,
    /// The agent's names for the work, if the answer shows that it took this job's message.
    pub(in crate::guard) named: Option<Named>,
    /// What tells this status of a task from a later one with the same state, such as its time.
    pub(in crate::guard) mark: Option<String>,
    /// What was answered, for people. An adapter reads it only under `memory.keep_text`.
    pub(in crate::guard) text: Option<String>,
    /// An answer that the agent keeps in no task, in the adapter's own format.
    pub(in crate::guard) reply: Option<String>,
}

/// A reason here goes into the ledger, so it never has the agent's own words, which could quote the message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::guard) enum State {
    Working,
    /// The task waits for another message, which will be another instruction.
    Asking,
    /// A message may bring the credential, or the agent may get it elsewhere and simply go on.
    AwaitingAuth,
    Completed,
    Canceled,
    Failed(String),
    /// The agent turned the message away before it did anything.
    NotActed(String),
    /// The agent says that it has no such task.
    Absent,
    /// Nothing was learnt, for this reason.
    Unknown(String),
}

impl State {
    /// Whether nothing that the agent says later can change the outcome.
    pub(in crate::guard) fn is_final(&self) -> bool {
        matches!(
            self,
            Self::Completed | Self::Canceled | Self::Failed(_) | Self::NotActed(_)
        )
    }

    /// Whether the task has stopped to ask for something that a message can bring.
    pub(in crate::guard) fn is_waiting(&self) -> bool {
        matches!(self, Self::Asking | Self::AwaitingAuth)
    }
}

impl From<State> for Sighting {
    fn from(state: State) -> Self {
        Self {
            state,
            named: None,
            mark: None,
            text: None,
            reply: None,
        }
    }
}

impl Sighting {
    /// The outcome, if the agent has done all that it will for the instruction.
    pub(super) fn report(&self) -> Option<Report> {
        let report = match &self.state {
            State::Working | State::AwaitingAuth | State::Unknown(_) => return None,
            State::Asking | State::Completed => Report::completed(),
            State::Canceled => Report::canceled("the agent's task ended as canceled"),
            State::Absent => Report::canceled("the agent says that it has no running task for it"),
            State::Failed(reason) => Report::failed(reason),
            State::NotActed(reason) => Report::not_acted(reason),
        };
        Some(
            self.text
                .as_deref()
                .into_iter()
                .fold(report, Report::with_answer),
        )
    }
}
