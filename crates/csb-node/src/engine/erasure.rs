//! Erasure in the working state, which has copies of what the ledger's records hold.
//!
//! An instruction keeps its id and how it ended, so a retry is still refused and the host is still
//! told. A notice that carries a signed statement stays until it has arrived.

use csb_envelope::Timestamp;
use csb_store::Erased;

use crate::engine::state::State;
use crate::engine::state::host_events::StoredEvent;
use crate::engine::state::jobs::Stage;
use crate::engine::state::task::Task;

/// How many things one step of an erasure looks at.
const BATCH: usize = 64;

/// How far an erasure has got. If it is lost, the erasure starts over.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Progress {
    /// The instructions whose records are erased are left, from this one on.
    Listed(usize),
    /// The ended instructions after this timer are left.
    Old((Timestamp, u64)),
    /// The host's events after this one are left.
    Events(u64),
    /// The jobs that changed after this one are left.
    Jobs(u64),
    /// Old kept text is left.
    Texts,
    /// Old notices are left.
    Notices,
}

impl Default for Progress {
    fn default() -> Self {
        Self::Listed(0)
    }
}

impl State {
    /// Erases one batch of what `erased` covers. Returns false once nothing is left.
    pub(crate) fn erase(&mut self, erased: &Erased, progress: &mut Progress) -> bool {
        *progress = match *progress {
            Progress::Listed(done) => {
                let left = erased.instructions().get(done..).unwrap_or_default();
                for id in left.iter().take(BATCH) {
                    self.instructions
                        .find(*id)
                        .iter()
                        .for_each(|task| self.erase_task(task, erased));
                    self.outbox.erase_quotes_of(*id);
                    self.contents.texts.remove(*id);
                }
                match left.len() > BATCH {
                    true => Progress::Listed(done + BATCH),
                    false => Progress::Old(Default::default()),
                }
            }
            Progress::Old(after) => {
                let longest_kept = self.config.quotas.retry_window.max(Task::REPORT_WINDOW);
                let ended = self.instructions.ended(after);
                let old: Vec<_> = ended
                    .take_while(|((at, _), _)| erased.is_due(*at - longest_kept))
                    .take(BATCH)
                    .collect();
                old.iter()
                    .for_each(|(_, task)| self.erase_task(task, erased));
                old.last()
                    .map_or(Progress::Events(0), |(timer, _)| Progress::Old(*timer))
            }
            Progress::Events(after) => {
                let events: Vec<_> = self.host_events.after(after).take(BATCH).collect();
                for event in &events {
                    if let Some(task) = event.task.as_ref().filter(|task| covers(erased, task)) {
                        self.host_events.put(StoredEvent {
                            task: Some(task.erased()),
                            ..StoredEvent::clone(event)
                        });
                    }
                }
                events
                    .last()
                    .map_or(Progress::Jobs(0), |last| Progress::Events(last.id))
            }
            Progress::Jobs(after) => {
                let old = (self.jobs.changed_after(after))
                    .take_while(|job| erased.is_due(job.changed_at));
                let old: Vec<_> = old.take(BATCH).collect();
                for job in old.iter().filter(|job| job.stage == Stage::Ended) {
                    self.jobs.remove(job);
                }
                old.last()
                    .map_or(Progress::Texts, |last| Progress::Jobs(last.change))
            }
            Progress::Texts => {
                let texts = &mut self.contents.texts;
                match (0..BATCH).all(|_| texts.remove_oldest_if(|at| erased.is_due(at))) {
                    true => Progress::Texts,
                    false => Progress::Notices,
                }
            }
            Progress::Notices => {
                return self
                    .outbox
                    .erase_oldest(|raised_at| erased.is_due(raised_at));
            }
        };
        true
    }

    fn erase_task(&mut self, task: &Task, erased: &Erased) {
        if !task.phase().is_open() && covers(erased, task) {
            self.instructions.update(&task.erased());
        }
    }
}

fn covers(erased: &Erased, task: &Task) -> bool {
    task.instruction.is_some() && (erased.includes(task.id) || erased.is_due(task.expires_at))
}
