//! Finds the records that meet a condition, a block at a time, skipping blocks that cannot.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use csb_mem::AuditId;
use csb_mem::storage::{Field, Filter, Order};

use super::bits::{BLOCK, Bits};
use super::indexer::read_times;
use super::rows::{Rows, Table};
use crate::error::Fallible;

/// A [`Filter`] at work. It reads ahead as it goes, so it serves for one pass in one order.
#[derive(Clone, Debug)]
pub(crate) enum Selector {
    Term(Postings),
    /// Every one of at least one.
    All(Vec<Self>),
    Any(Vec<Self>),
    Without(Box<Self>, Box<Self>),
    /// Recorded in this range of milliseconds. Holds the spans of the blocks that overlap it.
    During(Range<u64>, Option<BTreeMap<u64, Range<u64>>>),
}

impl From<Filter> for Selector {
    fn from(filter: Filter) -> Self {
        let each = |parts: Vec<Filter>| parts.into_iter().map(Self::from).collect();
        match filter {
            Filter::Term {
                private,
                field,
                value,
            } => Self::Term(Postings {
                name: field.name(private, value),
                ahead: VecDeque::new(),
                stride: 1,
                is_spent: false,
            }),
            Filter::All(parts) => Self::All(each(parts)),
            Filter::Any(parts) => Self::Any(each(parts)),
            Filter::Without(kept, dropped) => {
                Self::Without(Self::from(*kept).into(), Self::from(*dropped).into())
            }
            Filter::During(range) => Self::During(range, None),
        }
    }
}

impl Selector {
    /// A term among public and private records alike.
    pub(crate) fn either(field: Field, value: impl AsRef<[u8]>) -> Self {
        Filter::either(field, value).into()
    }

    /// Visits each block from `first` on that has matches, while `visit` says to go on.
    pub(crate) fn blocks(
        mut self,
        rows: &Rows<'_>,
        order: Order,
        first: u64,
        mut visit: impl FnMut(u64, Bits) -> Fallible<bool>,
    ) -> Fallible<()> {
        let mut next = Some(first);
        while let Some(block) = next {
            next = self.bound(rows, order, block)?;
            if next == Some(block) {
                let bits = self.bits(rows, order, block)?;
                if !bits.is_empty() && !visit(block, bits)? {
                    break;
                }
                next = match order {
                    Order::Ascending => block.checked_add(1),
                    Order::Descending => block.checked_sub(1),
                };
            }
        }
        Ok(())
    }

    /// Up to `limit` matches, beginning past `after`.
    pub(crate) fn take(
        self,
        rows: &Rows<'_>,
        order: Order,
        after: Option<AuditId>,
        limit: usize,
    ) -> Fallible<Vec<AuditId>> {
        let after = after.map_or(
            if order == Order::Ascending {
                0
            } else {
                u64::MAX
            },
            AuditId::position,
        );
        let mut found = Vec::new();
        self.blocks(rows, order, after / BLOCK, |block, bits| {
            let mut positions: Vec<u64> = bits
                .positions(block)
                .filter(|at| precedes(order, after, *at))
                .collect();
            if order == Order::Descending {
                positions.reverse();
            }
            found.extend(
                positions
                    .into_iter()
                    .take(limit - found.len())
                    .map(AuditId::new),
            );
            Ok(found.len() < limit)
        })?;
        Ok(found)
    }

    /// Every match, by block.
    pub(crate) fn collect(self, rows: &Rows<'_>) -> Fallible<BTreeMap<u64, Bits>> {
        let mut found = BTreeMap::new();
        self.blocks(rows, Order::Ascending, 0, |block, bits| {
            Ok(found.insert(block, bits).is_none())
        })?;
        Ok(found)
    }

    /// A block from `block` on, before which nothing matches. `None` if nothing more does.
    fn bound(&mut self, rows: &Rows<'_>, order: Order, block: u64) -> Fallible<Option<u64>> {
        Ok(match self {
            Self::Term(postings) => postings.seek(rows, order, block)?.map(|(found, _)| *found),
            Self::All(parts) => {
                for part in parts {
                    let bound = part.bound(rows, order, block)?;
                    if bound != Some(block) {
                        return Ok(bound);
                    }
                }
                Some(block)
            }
            Self::Any(parts) => {
                let mut nearest = None;
                for part in parts {
                    let bound = part.bound(rows, order, block)?;
                    nearest = nearest
                        .into_iter()
                        .chain(bound)
                        .reduce(|a, b| if precedes(order, a, b) { a } else { b });
                }
                nearest
            }
            Self::Without(kept, _) => kept.bound(rows, order, block)?,
            Self::During(range, spans) => {
                let spans = overlapping(rows, range, spans)?;
                let found = match order {
                    Order::Ascending => spans.range(block..).next(),
                    Order::Descending => spans.range(..=block).next_back(),
                };
                found.map(|(found, _)| *found)
            }
        })
    }

    /// The matches in `block`, which is no earlier in `order` than any asked for before.
    pub(crate) fn bits(&mut self, rows: &Rows<'_>, order: Order, block: u64) -> Fallible<Bits> {
        Ok(match self {
            Self::Term(postings) => match postings.seek(rows, order, block)? {
                Some((found, value)) if *found == block => Bits::from_bytes(value),
                _ => Bits::NONE,
            },
            Self::All(parts) => {
                let mut bits = Bits::ALL;
                for part in parts {
                    bits = bits.and(&part.bits(rows, order, block)?);
                    if bits.is_empty() {
                        break;
                    }
                }
                bits
            }
            Self::Any(parts) => {
                let mut bits = Bits::NONE;
                for part in parts {
                    bits = bits.or(&part.bits(rows, order, block)?);
                }
                bits
            }
            Self::Without(kept, dropped) => kept
                .bits(rows, order, block)?
                .without(&dropped.bits(rows, order, block)?),
            Self::During(range, spans) => match overlapping(rows, range, spans)?.get(&block) {
                None => Bits::NONE,
                Some(span) if range.start <= span.start && span.end <= range.end => Bits::ALL,
                Some(_) => {
                    let (mut bits, words) = (Bits::NONE, BLOCK / 64);
                    rows.seek(
                        Table::Times,
                        0,
                        block.saturating_mul(words),
                        Order::Ascending,
                        |word, value| {
                            let is_in_block = word / words == block;
                            let times = read_times(value)
                                .zip(word % words * 64..)
                                .filter(|(at, _)| is_in_block && range.contains(at));
                            times.for_each(|(_, offset)| bits.insert(offset));
                            Ok(is_in_block)
                        },
                    )?;
                    bits
                }
            },
        })
    }
}

/// One term's rows, read ahead in ever longer strides.
#[derive(Clone, Debug)]
pub(crate) struct Postings {
    name: Vec<u8>,
    ahead: VecDeque<(u64, Vec<u8>)>,
    stride: usize,
    is_spent: bool,
}

impl Postings {
    const MAX_STRIDE: usize = 32;

    fn seek(
        &mut self,
        rows: &Rows<'_>,
        order: Order,
        block: u64,
    ) -> Fallible<Option<&(u64, Vec<u8>)>> {
        while self
            .ahead
            .front()
            .is_some_and(|(found, _)| precedes(order, *found, block))
        {
            self.ahead.pop_front();
        }
        if self.ahead.is_empty() && !self.is_spent {
            self.stride = (self.stride * 2).min(Self::MAX_STRIDE);
            rows.seek(
                Table::Postings,
                rows.blind(&self.name),
                block,
                order,
                |found, value| {
                    self.ahead.push_back((found, value.into()));
                    Ok(self.ahead.len() < self.stride)
                },
            )?;
            self.is_spent = self.ahead.len() < self.stride;
        }
        Ok(self.ahead.front())
    }
}

fn overlapping<'a>(
    rows: &Rows<'_>,
    range: &Range<u64>,
    spans: &'a mut Option<BTreeMap<u64, Range<u64>>>,
) -> Fallible<&'a BTreeMap<u64, Range<u64>>> {
    if spans.is_none() {
        let mut found = Vec::new();
        rows.scan(Table::Spans, |_, block, value| {
            let mut times = read_times(value);
            let span = times.next().unwrap_or(0)..times.next().unwrap_or(0).saturating_add(1);
            found.extend(
                (span.start < range.end && range.start < span.end).then_some((block, span)),
            );
            Ok(())
        })?;
        *spans = Some(found.into_iter().collect());
    }
    Ok(spans.get_or_insert_default())
}

fn precedes(order: Order, a: u64, b: u64) -> bool {
    match order {
        Order::Ascending => a < b,
        Order::Descending => a > b,
    }
}
