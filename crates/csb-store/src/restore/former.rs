//! What the store that a restore replaces has beyond its backup.

use std::collections::HashSet;

use csb_mem::storage::{Erasure, Keyring};
use csb_mem::{AuditId, Event, EventKind, Leaf, Record};

use crate::engine::Transaction;
use crate::error::{Fallible, readable};
use crate::{Error, Store, journal, ledger, retention, tree};

/// The store that a restore replaces, as far as it can be read.
#[derive(Debug)]
#[non_exhaustive]
pub struct Former {
    /// The store itself.
    pub store: Store,
    /// Its era, or 0 if its latest commit cannot be read.
    pub era: u64,
    /// How many records it has.
    pub size: u64,
    /// How many of its first records are also the backup's.
    pub shared: u64,
    /// The wanted ones among its other records, oldest first.
    pub later: Vec<(Leaf, Event)>,
    /// How many of its other records cannot be read.
    pub unread: u64,
    /// Whether any page of its working state fails to open.
    pub has_damaged_page: bool,
    /// The wanted records that only the backup has.
    pub backup_only: Vec<(Leaf, Event)>,
    /// The backup's records that the former store had erased.
    pub(super) erased: Vec<AuditId>,
    /// The backup's records of grants that the former store has no trace of.
    pub(super) untraced: Vec<AuditId>,
}

impl Former {
    pub(super) fn read(
        store: &Store,
        backup: &Store,
        wanted: fn(&Event) -> bool,
    ) -> Result<Self, Error> {
        store.read(|ours, keys| {
            let latest = readable(journal::latest(ours, keys))?;
            let root = latest
                .as_ref()
                .and_then(|latest| latest.layout.as_ref()?.root);
            let (era, size) = match latest {
                Some(latest) => (latest.era(), latest.head.size()),
                None => (0, readable(ledger::count(ours))?.unwrap_or(0)),
            };
            let mut former = Self {
                store: store.clone(),
                era,
                size,
                shared: backup.read(|theirs, keys| shared(ours, size, theirs, keys))?,
                later: Vec::new(),
                unread: 0,
                has_damaged_page: readable(tree::open_all(ours, keys, root))?.is_none(),
                backup_only: Vec::new(),
                erased: Vec::new(),
                untraced: Vec::new(),
            };
            let erased = former.read_later(ours, keys, wanted)?;
            former.read_backup_only(ours, backup, &erased, wanted)?;
            let is_shared = |id: &&AuditId| id.position() <= former.shared;
            let erased: Vec<_> = erased.iter().filter(is_shared).collect();
            former.erased.extend(erased);
            Ok(former)
        })
    }

    /// Returns the ids that the later records list as erased. A payload that is merely gone is
    /// damage, which the backup mends.
    fn read_later(
        &mut self,
        ours: &Transaction,
        keys: &Keyring,
        wanted: fn(&Event) -> bool,
    ) -> Fallible<Vec<AuditId>> {
        let pending = readable(retention::pending(ours, keys))?.unwrap_or_default();
        let mut erased = Vec::new();
        for id in (self.shared + 1..=self.size).map(AuditId::new) {
            let read =
                |record: Record| Ok((*record.leaf(), record.event()?, Erasure::of(&record)?));
            let record =
                ledger::record(ours, keys, id).and_then(|record| record.map(read).transpose());
            let is_erased = pending.iter().any(|(_, erasure)| erasure.contains(id));
            match readable(record)?.flatten() {
                None => self.unread += 1,
                Some((_, _, Some(erasure))) => erased.extend(erasure.ids()),
                Some((leaf, Some(event), _)) if wanted(&event) && !is_erased => {
                    self.later.push((leaf, event));
                }
                Some(_) => {}
            }
        }
        Ok(erased)
    }

    /// Past the shared records, an id means another record in each store, so delegations are compared.
    fn read_backup_only(
        &mut self,
        ours: &Transaction,
        backup: &Store,
        erased: &[AuditId],
        wanted: fn(&Event) -> bool,
    ) -> Fallible<()> {
        if backup.head()?.size() == self.shared {
            return Ok(());
        }
        let mut threads = HashSet::new();
        for id in erased {
            let leaf = readable(ledger::leaf(ours, *id))?.flatten();
            threads.extend(leaf.and_then(|leaf| leaf.thread()));
        }
        let (first, mut untraced) = (AuditId::new(self.shared + 1), HashSet::new());
        Ok(backup.read(|theirs, keys| {
            ledger::scan(theirs, keys, first, None, |record, _| {
                let (leaf, Some(event)) = (*record.leaf(), record.event()?) else {
                    return Ok(());
                };
                if let Some(thread) = leaf.thread() {
                    if event.kind == EventKind::Granted
                        && readable(ledger::latest(ours, thread))? == Some(None)
                    {
                        untraced.insert(thread);
                    }
                    self.erased
                        .extend(threads.contains(&thread).then_some(leaf.id()));
                    self.untraced
                        .extend(untraced.contains(&thread).then_some(leaf.id()));
                }
                self.backup_only
                    .extend(wanted(&event).then_some((leaf, event)));
                Ok(())
            })
        })?)
    }
}

/// How many records two ledgers share. Leaves are salted, so equal ones have one history.
fn shared(ours: &Transaction, size: u64, backup: &Transaction, keys: &Keyring) -> Fallible<u64> {
    let latest = journal::latest(backup, keys)?;
    if readable(journal::holds(ours, &latest))? == Some(true) {
        return Ok(latest.head.size());
    }
    for id in (1..=size.min(latest.head.size())).rev().map(AuditId::new) {
        if readable(ledger::leaf(ours, id))? == Some(ledger::leaf(backup, id)?) {
            return Ok(id.position());
        }
    }
    Ok(0)
}
