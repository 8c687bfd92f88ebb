//! Finding the task of a message whose answer was lost.

use axum::http::HeaderMap;
use csb_envelope::json::Object;
use csb_node::Job;
use serde_json::json;

use super::{AgentLine, LIST};
use crate::guard::gate::{Sighting, State};

/// How many pages of running tasks are searched.
const MAX_PAGES: usize = 20;

impl AgentLine {
    /// Searches the list of tasks with these `credentials`. The verdict in a task's history shows whose it is.
    pub(super) async fn search(&self, job: &Job, credentials: Option<&HeaderMap>) -> Sighting {
        const RUNNING: [&str; 3] = [
            "TASK_STATE_SUBMITTED",
            "TASK_STATE_AUTH_REQUIRED",
            "TASK_STATE_WORKING",
        ];
        let unknown = |why: &str| {
            State::Unknown(format!("the agent has named no task for it, and {why}")).into()
        };
        let mut is_conclusive = true;
        // The newest tasks come first, so one page has a task that has only just ended.
        for (status, pages) in [(None, 1)]
            .into_iter()
            .chain(RUNNING.map(|it| (Some(it), MAX_PAGES)))
        {
            let mut params = Object::from_iter([("pageSize".into(), json!(50))]);
            params.extend(status.map(|status| ("status".into(), json!(status))));
            params.extend(
                job.context()
                    .map(|context| ("contextId".into(), json!(context))),
            );
            for left in (0..pages).rev() {
                let page = match self.ask_as(credentials, LIST, &params).await {
                    Ok(answer) => answer.search(job, &mut self.said()),
                    Err(why) => return State::Unknown(why).into(),
                };
                let Some(page) = page else {
                    return unknown("gives no readable list of its tasks");
                };
                if let Some(found) = page.found {
                    return found;
                }
                is_conclusive &=
                    !page.has_unknown_work && (page.next.is_none() || left > 0 || status.is_none());
                let Some(next) = page.next else { break };
                params.insert("pageToken".into(), next.into());
            }
        }
        if is_conclusive {
            State::Absent.into()
        } else {
            unknown("runs some that may be it")
        }
    }
}
