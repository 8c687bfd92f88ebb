//! Finds the first or last row of a span, in the overlay and the tree together.

use super::{Rows, pages};
use crate::entries::Cell;
use crate::error::Fallible;
use crate::span::{End, Span, just_after};
use crate::tree::Pages;

/// A search that steps over this many removed rows or gaps notes one gap in their place.
const MIN_STEPS_FOR_GAP: usize = 8;

type Found = Option<(Vec<u8>, Vec<u8>)>;

impl Rows {
    pub(super) fn find(&mut self, span: Span<'_>, end: End) -> Fallible<Found> {
        let mut steps = 0;
        let found = self.search(span, end, &mut steps)?;
        if steps >= MIN_STEPS_FOR_GAP {
            let mut after = Vec::new();
            self.overlay.gaps.insert(match (&found, end) {
                (None, _) => span,
                (Some((key, _)), End::Front) => Span::new(span.from, Some(key)),
                (Some((key, _)), End::Back) => {
                    Span::new(just_after(key, &mut after), Some(span.to))
                }
            });
        }
        Ok(found)
    }

    fn search(&mut self, span: Span<'_>, end: End, steps: &mut usize) -> Fallible<Found> {
        let mut left = (!span.is_empty()).then_some(span);
        while let Some(span) = left {
            let (span, beyond) = self.overlay.gaps.split(span, end);
            (left, *steps) = (beyond, *steps + 1);
            let mut changes = self.overlay.range(span);
            let mut changes = std::iter::from_fn(|| end.next(&mut changes)).peekable();

            // The overlay is read in step with the tree, so neither is read past the answer.
            let mut visit = |pages: &mut Pages<'_>, key: &[u8], cell: Cell<'_>| {
                while let Some(change) = changes.next_if(|(at, _)| end.meets_first(at, key)) {
                    *steps += 1;
                    match change {
                        (at, Some(value)) => return Ok(Some((at.into(), value.into()))),
                        (at, None) if at == key => return Ok(None),
                        (_, None) => {}
                    }
                }
                Ok(Some((key.into(), pages.value(cell)?)))
            };
            if let Some(root) = self.root.filter(|_| !span.is_empty()) {
                let mut pages = pages(&self.source, &mut self.cache)?;
                if let Some(found) = pages.find(root, (span, end), &mut visit)? {
                    return Ok(Some(found));
                }
            }
            for (key, value) in changes {
                *steps += 1;
                if let Some(value) = value {
                    return Ok(Some((key.into(), value.into())));
                }
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removed_rows_are_crossed_once_from_either_end() {
        for end in [End::Front, End::Back] {
            let (mut rows, all) = (Rows::default(), Span::new(&[], None));
            let key = |number: u32| match end {
                End::Front => number.to_be_bytes().to_vec(),
                End::Back => (9000 - number).to_be_bytes().to_vec(),
            };
            let expect = |rows: &mut Rows, number| {
                let mut steps = 0;
                rows.search(all, end, &mut steps).unwrap();
                assert_eq!(rows.find(all, end).unwrap().unwrap().0, key(number));
                steps
            };
            for number in 0..6000 {
                rows.overlay
                    .write(key(number), (number >= 5000).then(Vec::new));
            }
            assert!(expect(&mut rows, 5000) > 5000);
            // A queue that is taken from the front, with a row that jumps the queue now and then.
            for number in 5000..5999 {
                rows.overlay.write(key(number), None);
                if number % 7 == 0 {
                    rows.overlay.write(key(number - 3000), Some(Vec::new()));
                    assert!(expect(&mut rows, number - 3000) < 20);
                    rows.overlay.write(key(number - 3000), None);
                }
                assert!(expect(&mut rows, number + 1) < 20);
            }
        }
    }
}
