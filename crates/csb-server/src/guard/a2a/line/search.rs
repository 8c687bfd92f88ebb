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
        let unnamed = |why: &str| format!("the agent has named no task for it, and {why}");
        // One page that fails leaves a doubt, and the next may still have the task.
        let mut doubt = None;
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
                let page = self
                    .ask_as(credentials, LIST, &params)
                    .await
                    .and_then(|answer| {
                        let page = answer.search(job, &mut self.said());
                        page.ok_or_else(|| unnamed("gives no readable list of its tasks"))
                    });
                let page = match page {
                    Ok(page) => page,
                    Err(why) => {
                        doubt = Some(why);
                        break;
                    }
                };
                if let Some(found) = page.found {
                    return found;
                }
                if page.has_unknown_work || (page.next.is_some() && left == 0 && status.is_some()) {
                    doubt = Some(unnamed("runs some that may be it"));
                }
                let Some(next) = page.next else { break };
                params.insert("pageToken".into(), next.into());
            }
        }
        doubt.map_or(State::Absent, State::Unknown).into()
    }
}
