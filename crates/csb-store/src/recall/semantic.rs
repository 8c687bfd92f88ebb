//! Search by meaning (§7.2.3).

use csb_mem::storage::{Facets, Field, Order, Question, Space};
use csb_mem::{AuditId, Embedder, Hit, Query};

use crate::error::Fallible;
use crate::views::bits::Bits;
use crate::views::rows::{Rows, in_views};
use crate::views::select::Selector;
use crate::views::{index_key, vectors};
use crate::{Error, Recall, Store, journal, ledger};

const ENTRIES_PER_COMMIT: usize = 128;

impl Recall {
    /// The entries that meet `query` and best answer `text`, by meaning and by words together.
    ///
    /// It first [embeds](Store::embed) any entries that are new, then compares every entry that
    /// meets `query`. There is one page, of `query`'s limit.
    pub fn search_by_meaning(
        &self,
        text: &str,
        query: &Query,
        embedder: &dyn Embedder,
    ) -> Result<Vec<Hit>, Error> {
        let question = Question::new(text, query, &self.reader, embedder)?;
        self.store.embed(embedder)?;
        self.store.view(|moment| {
            let views = moment.rows.views;
            let (model, size) = vectors::extent(views)?.unwrap_or_default();
            question.rank(&self.rules(moment), |id| {
                // An entry that was committed during this call has only its words.
                let is_embedded = model == embedder.name() && id.position() <= size;
                is_embedded
                    .then(|| vectors::read(views, moment.keys, &model, id))
                    .transpose()
            })
        })
    }
}

impl Store {
    /// Embeds the entries that have no vector from `embedder` yet, and returns how many.
    ///
    /// The model runs with no lock held, so it delays no commit and no query. It is given each
    /// entry's scopes, action and resource, and no name.
    pub fn embed(&self, embedder: &dyn Embedder) -> Result<u64, Error> {
        let (model, entries) = (embedder.name(), || Selector::either(Field::Entry, ""));
        let embedded = |rows: &Rows<'_>| -> Fallible<u64> {
            Ok(vectors::extent(rows.views)?
                .filter(|(name, _)| name == model)
                .map_or(0, |(_, size)| size))
        };
        let total = self.view(|moment| {
            let size = embedded(&moment.rows)?;
            let waiting = |(block, bits): (u64, Bits)| {
                bits.positions(block)
                    .filter(|position| *position > size)
                    .count() as u64
            };
            Ok(entries()
                .collect(&moment.rows)?
                .into_iter()
                .map(waiting)
                .sum())
        })?;
        if total == 0 {
            return Ok(0);
        }

        let (space, mut done) = (Space::new(embedder)?, 0);
        while done < total {
            self.report("embedding", done, total);
            let (head, after, ids, facets) = self.view(|moment| {
                let after = embedded(&moment.rows)?;
                let ids = entries().take(
                    &moment.rows,
                    Order::Ascending,
                    Some(AuditId::new(after)),
                    ENTRIES_PER_COMMIT,
                )?;
                let facets = |id: &AuditId| {
                    let facets = moment.load(*id)?.map(|(_, event, _)| Facets::of(&event));
                    Ok(facets.unwrap_or_default())
                };
                let facets = ids.iter().map(facets).collect::<Fallible<Vec<_>>>()?;
                Ok((moment.head, after, ids, facets))
            })?;
            let Some(last) = ids.last() else {
                break;
            };
            let made = space.place(&facets)?;

            // Meanwhile someone else may have embedded these, erased them or restored a backup.
            let views = in_views(|| self.views.write())?;
            let keys = self.read(|ledger, keys| {
                Ok(ledger::extends(ledger, head, journal::head(ledger, keys)?)?
                    .then(|| keys.clone()))
            })?;
            if let Some(keys) = keys {
                let key = index_key(&keys)?;
                let rows = Rows::new(&views, &key, 0);
                let live = entries().take(
                    &rows,
                    Order::Ascending,
                    Some(AuditId::new(after)),
                    ids.len(),
                )?;
                if embedded(&rows)? == after && live == ids {
                    if after == 0 {
                        vectors::clear(&views)?;
                    }
                    for (id, vector) in ids.iter().zip(&made) {
                        vectors::put(&views, &keys, model, *id, vector)?;
                    }
                    vectors::set_extent(&views, model, last.position())?;
                    in_views(|| views.commit())?;
                }
            }
            done += ids.len() as u64;
        }
        self.report("embedding", total, total);
        Ok(done)
    }
}
