use csb_table::{Part, Single, Table};

use super::Shared;
use crate::outbox::change::Effect;

/// The statements whose peers are not known, oldest first, under numbers that have no gap.
#[derive(Clone, Debug)]
pub(in crate::outbox) struct Deferred {
    rows: Table<u64, Shared>,
    /// So many of the oldest have gone to the peers of an earlier configuration.
    pub(in crate::outbox) sent: Single<usize>,
}

impl Deferred {
    pub(super) fn open(part: Part<'_>) -> Self {
        Self {
            rows: part.table(60),
            sent: part.single(61),
        }
    }

    pub(in crate::outbox) fn len(&self) -> usize {
        let count = self
            .first_number()
            .map(|first| self.end().saturating_sub(first));
        count.map_or(0, |count| count.try_into().unwrap_or(usize::MAX))
    }

    /// All but the oldest `skipped`.
    pub(in crate::outbox) fn after(&self, skipped: usize) -> impl Iterator<Item = Shared> {
        let first = self.first_number().unwrap_or(0);
        let rows = self.rows.range(first.saturating_add(skipped as u64)..);
        rows.map(|(_, notice)| notice)
    }

    pub(super) fn push(&mut self, notice: Shared) {
        self.rows.insert(self.end(), notice);
    }

    pub(super) fn forget_oldest(&mut self, count: usize) {
        let oldest = self.rows.iter().take(count).map(|(number, _)| number);
        for number in oldest.collect::<Vec<_>>() {
            self.rows.remove(&number);
        }
        self.sent.set(self.sent.get().saturating_sub(count));
    }

    pub(super) fn snapshot(&self) -> impl Iterator<Item = Effect> {
        let sent = Some(self.sent.get()).filter(|sent| *sent > 0);
        (self.after(0).map(Effect::Defer)).chain(sent.map(Effect::DeferredSent))
    }

    fn first_number(&self) -> Option<u64> {
        self.rows.first().map(|(number, _)| number)
    }

    fn end(&self) -> u64 {
        let last = self.rows.iter().next_back();
        last.map_or(0, |(number, _)| number.saturating_add(1))
    }
}
