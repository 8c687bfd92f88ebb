//! Writing what was seen of a job to the node, even through an outage of its store.

use csb_node::{Job, Named, Report};
use tokio::time::sleep;

use super::watch::OUTAGE_PAUSE;
use super::{Line, Visit};

/// The most entries of one job that wait for the store. A follower can learn any later one again.
const MAX_UNWRITTEN: usize = 4;

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) job: Job,
    pub(super) named: Option<Named>,
    pub(super) report: Option<Report>,
    pub(super) reply: Option<String>,
}

impl Entry {
    /// An outage holds up no caller. The entry is then tried again until it is written, and meanwhile
    /// counts as a visit, so that no follower sees the same again.
    pub(super) async fn write<L: Line>(self, visit: &Visit<L>) {
        if self.try_write(visit).await {
            return;
        }
        if let Some(task) = self.named.as_ref().and_then(|named| named.task.clone()) {
            visit.remember_task(task);
        }
        if let Some(waiting) = visit.companion(MAX_UNWRITTEN) {
            visit.gate.in_background(async move {
                sleep(OUTAGE_PAUSE).await;
                while !self.try_write(&waiting).await {
                    sleep(OUTAGE_PAUSE).await;
                }
            });
        }
    }

    async fn try_write<L: Line>(&self, visit: &Visit<L>) -> bool {
        let Self {
            job,
            named,
            report,
            reply,
        } = self.clone();
        let written = visit.gate.ask(move |node| match report {
            Some(report) => node
                .jobs()
                .finish(&job, named.as_ref(), report, reply.as_deref()),
            None => node.jobs().accept(&job, &named.unwrap_or_default()),
        });
        written.await.map(|job| visit.take(job)).is_ok()
    }
}
