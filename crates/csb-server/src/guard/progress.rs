use csb_node::Report;
use serde_json::Value;

use super::reply::TaskName;

/// What the agent's answers have said of one instruction so far, in either version of A2A.
#[derive(Debug, Default)]
pub(super) struct Progress {
    pub(super) task: Option<TaskName>,
    state: State,
}

#[derive(Debug, Default)]
enum State {
    #[default]
    Working,
    /// The agent did not answer, so a question that the task shows may be from the turn before.
    Unanswered,
    /// The task waits for another message, which will be another instruction.
    Interrupted,
    /// A message may bring the credential, or the agent may get it elsewhere and simply go on.
    AwaitingAuth,
    Completed,
    Failed(Report),
}

impl Progress {
    /// Takes in a JSON-RPC response, or one event of a stream.
    pub(super) fn note(&mut self, response: &Value) {
        if self.has_ended() {
            return;
        }
        if let Some(code) = response.pointer("/error/code") {
            // Once there is a task, an error is about one call, and the task may well go on.
            if self.task.is_none() {
                let code = code.as_i64().unwrap_or_default();
                self.fail(Report::failed(&format!(
                    "the agent answered with the error {code}"
                )));
            }
            return;
        }
        let result = &response["result"];
        let mut wrapped = ["task", "statusUpdate", "artifactUpdate", "message"].into_iter();
        let item = wrapped.find_map(|name| result.get(name)).unwrap_or(result);
        if item.get("parts").is_some() {
            if self.task.is_none() {
                self.state = State::Completed;
            }
            return;
        }
        let id = item["taskId"].as_str().or(item["id"].as_str());
        if let (None, Some(id)) = (&self.task, id) {
            let context = item["contextId"].as_str().unwrap_or_default();
            self.task = Some(TaskName {
                id: id.into(),
                context: context.into(),
            });
        }
        let Some(state) = item.pointer("/status/state").and_then(Value::as_str) else {
            return;
        };
        let state = state.trim_start_matches("TASK_STATE_").replace('_', "-");
        self.state = match state.to_lowercase().as_str() {
            "completed" => State::Completed,
            // The agent's own words could quote the message, whose text the ledger never holds.
            state @ ("failed" | "canceled" | "rejected") => State::Failed(Report::failed(
                &format!("the agent's task ended as {state}"),
            )),
            "input-required" | "auth-required" if matches!(self.state, State::Unanswered) => return,
            "input-required" => State::Interrupted,
            "auth-required" => State::AwaitingAuth,
            _ => State::Working,
        };
    }

    /// Takes back an interruption that may be left over from the task's turn before.
    pub(super) fn doubt_interruption(&mut self) {
        if matches!(self.state, State::Interrupted) {
            self.state = State::Working;
        }
    }

    /// Allows for a message that never arrived, if the call has ended without naming its task.
    pub(super) fn doubt_arrival(&mut self) {
        if self.task.is_none() && !self.has_ended() {
            self.state = State::Unanswered;
        }
    }

    pub(super) fn fail(&mut self, report: Report) {
        self.state = State::Failed(report);
    }

    /// Whether nothing that the agent says later can change the outcome.
    pub(super) fn has_ended(&self) -> bool {
        matches!(self.state, State::Completed | State::Failed(_))
    }

    pub(super) fn has_failed(&self) -> bool {
        matches!(self.state, State::Failed(_))
    }

    /// Whether the task has stopped to ask for something that a message can bring.
    pub(super) fn is_waiting(&self) -> bool {
        matches!(self.state, State::Interrupted | State::AwaitingAuth)
    }

    /// The outcome, if the agent has done all that it will for this instruction.
    pub(super) fn report(&self) -> Option<Report> {
        match &self.state {
            State::Working | State::Unanswered | State::AwaitingAuth => None,
            State::Interrupted | State::Completed => Some(Report::completed()),
            State::Failed(report) => Some(report.clone()),
        }
    }
}
