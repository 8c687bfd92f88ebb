mod bundle;
mod conflicts;
mod facets;
mod search;
mod semantic;
mod stats;

use csb_envelope::DelegationRef;
use csb_mem::{AuditId, Delegation, Entry, EntryId, EventKind, Reader, Step, Trigger};

pub use self::search::Hit;
pub use self::stats::Stats;
use crate::error::Fallible;
use crate::views::Moment;
use crate::views::bits::BLOCK;
use crate::views::rows::Order;
use crate::views::select::Selector;
use crate::views::term::Field;
use crate::{Cursor, Error, Page, Query, Store};

/// A store's memory, as one [`Reader`] may see it (§7.2).
///
/// Each call sees every commit that returned before it. Seals apply before counting and paging,
/// so what is hidden looks like what is absent. A node in memory lists and counts only the records
/// that it [keeps](Store::dropped).
#[derive(Clone, Debug)]
pub struct Recall {
    store: Store,
    reader: Reader,
}

impl Recall {
    pub(crate) fn new(store: Store, reader: Reader) -> Self {
        Self { store, reader }
    }

    /// Who reads, and with which names.
    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    /// One entry.
    pub fn entry(&self, id: EntryId) -> Result<Option<Entry>, Error> {
        let entry = self.one(id.record(), |moment, id| self.entry_at(moment, id))?;
        Ok(entry.filter(|entry| entry.id == id))
    }

    /// The entries that meet `query`.
    pub fn entries(&self, query: &Query) -> Result<Page<Entry>, Error> {
        self.page(query, (Field::Entry, ""), |moment, id| {
            self.entry_at(moment, id)
        })
    }

    /// One delegation's state.
    pub fn delegation(&self, delegation: &DelegationRef) -> Result<Option<Delegation>, Error> {
        let mut page = self.delegations(&Query::new().delegation(delegation).limit(1))?;
        if page.items.is_empty() {
            // Its grant may be among the records that a ledger in memory has dropped.
            self.store
                .read(|ledger, _| ledger.dropped().require_all())?;
        }
        Ok(page.items.pop())
    }

    /// The delegations whose grants meet `query`.
    pub fn delegations(&self, query: &Query) -> Result<Page<Delegation>, Error> {
        self.page(
            query,
            (Field::Trigger, Trigger::Created.as_str()),
            |moment, id| {
                Ok(moment
                    .load(id)?
                    .and_then(|(leaf, event, life)| self.reader.delegation(&leaf, &event, &life)))
            },
        )
    }

    /// One ledger record, such as a verdict's `audit_id`.
    pub fn step(&self, id: AuditId) -> Result<Option<Step>, Error> {
        self.one(id, |moment, id| self.step_at(moment, id))
    }

    /// The ledger records that meet `query`, refusals and housekeeping included.
    pub fn steps(&self, query: &Query) -> Result<Page<Step>, Error> {
        self.page(query, (Field::Record, ""), |moment, id| {
            self.step_at(moment, id)
        })
    }

    /// One delegation's audit trail, oldest first (§7.4.2). `query` narrows and pages it.
    pub fn trail(&self, delegation: &DelegationRef, query: Query) -> Result<Page<Step>, Error> {
        self.steps(&query.delegation(delegation).oldest_first())
    }

    /// The part of its trail that is conflicts.
    ///
    /// A private conflict's `log` and `summary` are left out unless the reader may read every side.
    /// Any log leaves out the arguments of the sides whose content the reader may not read.
    pub fn conflicts(&self, delegation: &DelegationRef, query: Query) -> Result<Page<Step>, Error> {
        self.trail(delegation, query.kind(EventKind::Conflict))
    }

    /// A record that is being erased has left the views, and with it went the status that sealed it.
    fn one<T>(
        &self,
        id: AuditId,
        load: impl Fn(&Moment<'_>, AuditId) -> Fallible<Option<T>>,
    ) -> Result<Option<T>, Error> {
        self.store.view(|moment| {
            moment.ledger.dropped().require(id)?;
            let listed = Selector::either(Field::Record, "").bits(
                &moment.rows,
                Order::Ascending,
                id.position() / BLOCK,
            )?;
            if listed.contains(id.position()) {
                load(moment, id)
            } else {
                Ok(None)
            }
        })
    }

    fn page<T>(
        &self,
        query: &Query,
        base: (Field, &str),
        load: impl Fn(&Moment<'_>, AuditId) -> Fallible<Option<T>>,
    ) -> Result<Page<T>, Error> {
        let (limit, selector) = (query.checked_limit()?, query.selector(&self.reader, base)?);
        self.store.view(|moment| {
            if let (Order::Ascending, Some(after)) = (query.order, query.after) {
                // Going on from there would skip records without a word.
                moment.ledger.dropped().require_head(after.position())?;
            }
            let mut ids = selector.take(&moment.rows, query.order, query.after, limit + 1)?;
            let has_more = ids.len() > limit;
            ids.truncate(limit);
            // The reader checks each seal again, against the record itself.
            let items = ids.iter().filter_map(|id| load(moment, *id).transpose());
            Ok(Page {
                items: items.collect::<Fallible<_>>()?,
                next: ids.last().filter(|_| has_more).copied().map(Cursor),
            })
        })
    }

    fn entry_at(&self, moment: &Moment<'_>, id: AuditId) -> Fallible<Option<Entry>> {
        Ok(moment
            .load(id)?
            .and_then(|(leaf, event, life)| self.reader.entry(&leaf, &event, &life)))
    }

    fn step_at(&self, moment: &Moment<'_>, id: AuditId) -> Fallible<Option<Step>> {
        let Some((leaf, mut event, life)) = moment.load(id)? else {
            return Ok(None);
        };
        self.seal_other_sides(moment, &leaf, &mut event)?;
        Ok(self.reader.step(&leaf, event, &life))
    }
}
