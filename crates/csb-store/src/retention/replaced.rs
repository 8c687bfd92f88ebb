//! Retention in the stores that restores have replaced.
//!
//! No delegation ever ends in such a store. So a record goes there by its own age, or as soon as
//! its delegation is erased in the store that is in service.

use std::collections::HashMap;

use csb_envelope::Timestamp;
use csb_mem::storage::{Retention, Thread};
use csb_mem::{AuditId, Record};

use crate::error::{Fallible, readable};
use crate::{Store, journal, ledger, state};

/// The records of a replaced store that must go.
#[derive(Default)]
struct Due {
    expired: Vec<AuditId>,
    /// These may hold anything, so they go with the first that is erased.
    unreadable: Vec<AuditId>,
}

impl Store {
    /// Whether any replaced store has a record whose time is up.
    pub(super) fn is_due_in_replaced(&self, cutoff: Timestamp) -> Fallible<bool> {
        for path in self.replaced_files()? {
            let due = self.in_replaced(&path, |replaced| self.due_in(replaced, cutoff))?;
            if due.is_some_and(|due| !due.expired.is_empty()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Erases what is due in `replaced`, and its working state, which nothing needs.
    pub(super) fn erase_in_replaced(
        &self,
        replaced: &Self,
        cutoff: Timestamp,
        now: Timestamp,
    ) -> Fallible<()> {
        let due = self.due_in(replaced, cutoff)?;
        replaced.erase_at_once([due.expired, due.unreadable].concat(), now)?;
        replaced.write(|transaction, keys| {
            state::clear(transaction, keys)?;
            transaction.execute("DELETE FROM erasing", &[])
        })
    }

    fn due_in(&self, replaced: &Self, cutoff: Timestamp) -> Fallible<Due> {
        let (mut due, mut erased_here) = (Due::default(), HashMap::new());
        replaced.read(|transaction, keys| {
            for id in (1..=journal::head(transaction, keys)?.size()).map(AuditId::new) {
                let read = |record: Record| Ok((*record.leaf(), record.event()?));
                let record = ledger::record(transaction, keys, id)
                    .and_then(|record| record.map(read).transpose());
                let leaf = match readable(record)? {
                    Some(Some((leaf, Some(event)))) if !Retention::keeps(&event) => leaf,
                    Some(_) => continue,
                    None => {
                        due.unreadable.push(id);
                        continue;
                    }
                };
                let is_due = match leaf.thread() {
                    _ if leaf.at() <= cutoff => true,
                    None => false,
                    Some(thread) => match erased_here.get(&thread) {
                        Some(is_erased) => *is_erased,
                        None => *erased_here
                            .entry(thread)
                            .or_insert(self.has_erased(thread)?),
                    },
                };
                due.expired.extend(is_due.then_some(id));
            }
            Ok(())
        })?;
        Ok(due)
    }

    /// Damage here is no reason to erase there, so a record that cannot be read counts as present.
    fn has_erased(&self, thread: Thread) -> Fallible<bool> {
        let mut is_erased = false;
        self.read(|transaction, keys| {
            readable(ledger::walk_back(transaction, keys, thread, |latest| {
                is_erased = latest.payload().is_none();
                Ok(false)
            }))
        })?;
        Ok(is_erased)
    }
}
