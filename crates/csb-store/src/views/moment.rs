//! What csb-mem's rules read the store through.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::RangeInclusive;

use csb_mem::storage::{Filter, Keyring, Order, Thread, View};
use csb_mem::{AuditId, Event, Leaf, Life, TreeHead};

use super::bits::Bits;
use super::lives;
use super::rows::{Rows, Table};
use super::select::Selector;
use crate::error::{Failure, Fallible};
use crate::{engine, ledger};

/// One moment of the views, and one of the ledger that is no earlier.
pub(crate) struct Moment<'a> {
    pub(crate) rows: Rows<'a>,
    pub(crate) ledger: &'a engine::Transaction,
    pub(crate) keys: &'a Keyring,
    /// The records that the views cover.
    pub(crate) head: TreeHead,
    /// Each life that has been looked up, and the positions that are known to belong to it.
    lives: RefCell<HashMap<Thread, (RangeInclusive<u64>, Life)>>,
}

impl<'a> Moment<'a> {
    pub(super) fn new(
        rows: Rows<'a>,
        ledger: &'a engine::Transaction,
        keys: &'a Keyring,
        head: TreeHead,
    ) -> Self {
        Self {
            rows,
            ledger,
            keys,
            head,
            lives: RefCell::default(),
        }
    }

    /// A record, and what has become of its delegation. `None` if it is absent or erased.
    pub(crate) fn load(&self, id: AuditId) -> Fallible<Option<(Leaf, Event, Life)>> {
        if id.position() > self.head.size() {
            return Ok(None);
        }
        let Some(record) = ledger::record(self.ledger, self.keys, id)? else {
            return if id.position() == 0 {
                Ok(None)
            } else {
                Err(ledger::removed(id).into())
            };
        };
        let Some(event) = record.event()? else {
            return Ok(None);
        };
        let life = record
            .leaf()
            .thread()
            .map(|thread| self.life(thread, id))
            .transpose()?;
        Ok(Some((*record.leaf(), event, life.unwrap_or_default())))
    }

    fn life(&self, thread: Thread, id: AuditId) -> Fallible<Life> {
        let mut known = self.lives.borrow_mut();
        if let Some((_, life)) = known
            .get(&thread)
            .filter(|(span, _)| span.contains(&id.position()))
        {
            return Ok(*life);
        }
        let (since, life) = lives::find(&self.rows, thread, id)?.unwrap_or_default();
        known.insert(thread, (since..=id.position(), life));
        Ok(life)
    }
}

impl View for &Moment<'_> {
    type Error = Failure;

    fn load(&self, id: AuditId) -> Fallible<Option<(Leaf, Event, Life)>> {
        Moment::load(self, id)
    }

    fn find(
        &self,
        filter: Filter,
        order: Order,
        after: Option<AuditId>,
        limit: usize,
    ) -> Fallible<Vec<AuditId>> {
        if let (Order::Ascending, Some(after)) = (order, after) {
            // Going on from there would skip records without a word.
            self.ledger.dropped().require_head(after.position())?;
        }
        Selector::from(filter).take(&self.rows, order, after, limit)
    }

    fn count(&self, filter: Filter) -> Fallible<u64> {
        let blocks = Selector::from(filter).collect(&self.rows)?;
        Ok(blocks.values().map(Bits::len).sum())
    }

    fn lives(&self, grants: &[AuditId], mut visit: impl FnMut(AuditId, Life)) -> Fallible<()> {
        self.rows.scan(Table::Lives, |_, since, value| {
            let since = AuditId::new(since);
            if grants.binary_search(&since).is_ok() {
                visit(since, lives::read(value)?);
            }
            Ok(())
        })
    }
}
