//! What the gate's followers can do for an MCP call, which is only to close the record of one that was abandoned.

use std::time::Duration;

use csb_node::{Job, Node, Started};

use crate::guard::gate::{Line, Sighting, State};

/// How long a stopped call is left to the process that made it, which records its end within seconds.
const OWN_RECORD_TIME: Duration = Duration::from_secs(10);

/// MCP has no way to ask about a call but the call's own connection.
#[derive(Clone)]
pub(super) struct NoLine(pub(super) Node);

impl Line for NoLine {
    const NEEDS_CALLER: bool = true;

    async fn deliver(&self, _: &Started) -> Sighting {
        State::NotActed("no client waits for it".into()).into()
    }

    async fn look(&self, _: &str, _: Option<&Job>) -> Sighting {
        unknown()
    }

    /// A stopped call that nobody has recorded was made by a process that has died.
    async fn find(&self, job: &Job) -> Sighting {
        match job.ending() {
            Some((_, at)) if at + OWN_RECORD_TIME <= self.0.now() => {
                State::Failed("the guard that sent it ended before it saw an answer".into()).into()
            }
            _ => unknown(),
        }
    }

    async fn cancel(&self, _: &str) -> Sighting {
        unknown()
    }
}

fn unknown() -> Sighting {
    State::Unknown("the call is on another process's connection to the server".into()).into()
}
