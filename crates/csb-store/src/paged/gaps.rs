//! Spans that are known to hold no row.
//!
//! The front of a queue can be thousands of removed rows that are not yet flushed. A search notes
//! the span that it crossed, so that later searches step over it.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

use crate::span::{End, Span, just_after};

/// With more gaps than this, all are forgotten, and searches find the useful ones again.
const MAX_GAPS: usize = 1024;

/// The start and end of each gap. No two touch.
#[derive(Default)]
pub(super) struct Gaps(BTreeMap<Vec<u8>, Vec<u8>>);

impl Gaps {
    /// Cuts `span` at the first gap that a search from `end` meets. Returns the part to search
    /// before that gap, and the part beyond it.
    pub(super) fn split<'a>(&'a self, span: Span<'a>, end: End) -> (Span<'a>, Option<Span<'a>>) {
        let mut gaps = self
            .around(span.from)
            .into_iter()
            .chain(self.starting_in(span));
        let Some(gap) = end.next(&mut gaps) else {
            return (span, None);
        };
        let low = Span::new(span.from, Some(gap.from));
        let high = Span::new(gap.to, Some(span.to));
        let (near, far) = match end {
            End::Front => (low, high),
            End::Back => (high, low),
        };
        (near, (!far.is_empty()).then_some(far))
    }

    /// Notes that `span` holds no row.
    pub(super) fn insert(&mut self, span: Span<'_>) {
        self.forget_if_many();
        let (mut from, mut to) = (span.from.to_vec(), span.to.to_vec());
        while let Some(gap) = self.last_from(&to).filter(|gap| *gap.to >= *from) {
            let start = gap.from.to_vec();
            to = to.max(self.0.remove(&start).unwrap_or_default());
            from = from.min(start);
        }
        self.0.insert(from, to);
    }

    /// Notes that there is a row at `key`.
    pub(super) fn fill(&mut self, key: &[u8]) {
        self.forget_if_many();
        let Some(gap) = self.around(key) else {
            return;
        };
        let (from, to) = (gap.from.to_vec(), gap.to.to_vec());
        self.0.remove(&from);
        let after = just_after(key, &mut Vec::new()).to_vec();
        let sides = [(from, key.to_vec()), (after, to)];
        self.0
            .extend(sides.into_iter().filter(|(from, to)| from < to));
    }

    fn forget_if_many(&mut self) {
        if self.0.len() >= MAX_GAPS {
            self.0.clear();
        }
    }

    fn around(&self, key: &[u8]) -> Option<Span<'_>> {
        self.last_from(key).filter(|gap| key < gap.to)
    }

    /// The last gap that starts at `key` or before it.
    fn last_from(&self, key: &[u8]) -> Option<Span<'_>> {
        let mut gaps = self.0.range::<[u8], _>((Unbounded, Included(key)));
        gaps.next_back().map(|(from, to)| Span { from, to })
    }

    /// The gaps that start after the first key of `span`, which is not empty, and within it.
    fn starting_in(&self, span: Span<'_>) -> impl DoubleEndedIterator<Item = Span<'_>> + use<'_> {
        let bounds = (Excluded(span.from), Excluded(span.to));
        let gaps = self.0.range::<[u8], _>(bounds);
        gaps.map(|(from, to)| Span { from, to })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_that_cut_a_gap_up_leave_a_bounded_number() {
        let mut gaps = Gaps::default();
        gaps.insert(Span::new(&[], None));
        for number in 0..5000_u32 {
            gaps.fill(&number.to_be_bytes());
            assert!(gaps.0.len() <= MAX_GAPS);
        }
    }
}
