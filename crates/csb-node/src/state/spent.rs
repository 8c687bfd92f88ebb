use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use csb_envelope::{Did, InstructionId, Timestamp};
use serde::{Deserialize, Serialize};

/// The most ids in one stored row.
const IDS_PER_ROW: usize = 64;

/// How long an id outlasts its authority, in case the clock that ended that was wrong.
const GRACE: Duration = Duration::from_secs(3600);

/// The ids of instructions that were admitted and have been forgotten, each kept for as long as
/// the authority that it ran under lives. A retry of one is a duplicate.
#[derive(Debug, Default)]
pub(crate) struct SpentIds {
    ids: HashMap<InstructionId, (Timestamp, Summary)>,
    by_end: BTreeMap<(Timestamp, Did), Vec<InstructionId>>,
    by_sender: HashMap<Did, usize>,
}

/// All that is needed to answer a retry: a hash of what was asked, and whether it only informed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Summary(pub(crate) u32, pub(crate) bool);

/// Some ids of one sender, which are kept until one time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SpentRow {
    pub(crate) sender: Did,
    pub(crate) until: Timestamp,
    pub(crate) ids: Vec<(InstructionId, Summary)>,
}

impl SpentIds {
    pub(crate) fn find(&self, id: InstructionId, now: Timestamp) -> Option<Summary> {
        let (until, summary) = self.ids.get(&id)?;
        (now < *until).then_some(*summary)
    }

    pub(crate) fn count(&self, sender: &Did) -> usize {
        self.by_sender.get(sender).copied().unwrap_or(0)
    }

    pub(crate) fn next_to_forget(&self) -> Option<Timestamp> {
        self.by_end.keys().next().map(|(until, _)| *until + GRACE)
    }

    pub(super) fn put(&mut self, row: SpentRow) {
        *self.by_sender.entry(row.sender.clone()).or_default() += row.ids.len();
        let batch = self.by_end.entry((row.until, row.sender)).or_default();
        for (id, summary) in row.ids {
            let kept = self.ids.entry(id).or_insert((row.until, summary));
            if kept.0 < row.until {
                *kept = (row.until, summary);
            }
            batch.push(id);
        }
    }

    pub(super) fn forget(&mut self, horizon: Timestamp) {
        let through = horizon - GRACE;
        while let Some(batch) = self.by_end.first_entry().filter(|it| it.key().0 <= through) {
            let ((_, sender), ids) = batch.remove_entry();
            if let Some(count) = self.by_sender.get_mut(&sender) {
                *count = count.saturating_sub(ids.len());
            }
            for id in ids {
                if self.find(id, through).is_none() {
                    self.ids.remove(&id);
                }
            }
        }
        if self.ids.len() < self.ids.capacity() / 4 {
            self.ids.shrink_to_fit();
        }
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = SpentRow> {
        self.by_end.iter().flat_map(move |((until, sender), ids)| {
            let with_summary = |id: &InstructionId| Some((*id, self.ids.get(id)?.1));
            ids.chunks(IDS_PER_ROW).map(move |ids| SpentRow {
                sender: sender.clone(),
                until: *until,
                ids: ids.iter().filter_map(with_summary).collect(),
            })
        })
    }
}
