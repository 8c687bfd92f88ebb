//! Erases payloads whose time is up (§7.3).
//!
//! The list of what goes is committed first, as a record, and the payloads then go a few at a
//! time. So no transaction is long, and the ledger verifies at every moment.

mod replaced;

use std::collections::{BTreeSet, HashSet};

use csb_envelope::{InstructionId, Timestamp};
use csb_mem::storage::{Erasure, Keyring, Order, Retention, Thread};
use csb_mem::{AuditId, EventKind, Leaf, Life, Policy};

use crate::engine::{Bulk, Scan, Transaction, Value};
use crate::error::{Failure, Fallible, readable};
use crate::views::Moment;
use crate::views::select::Selector;
use crate::{Admin, Error, Replica, State, Store, ledger, replica};

/// How many records are looked at for one erasure.
const CANDIDATES: usize = 32_768;

const PAYLOADS_PER_COMMIT: usize = 512;

pub(crate) const ERASING: Scan = Scan {
    sql: "SELECT position FROM erasing WHERE position > ?1 ORDER BY position",
    key: 0,
    page: 1024,
};

const ERASE: Bulk = Bulk {
    each: "UPDATE ledger SET payload = NULL WHERE position = ?1",
    all: "UPDATE ledger SET payload = NULL WHERE position = ANY(?1)",
};

/// Records that go together, latest first: all of one delegation's, or one that belongs to none.
struct Group {
    thread: Option<Thread>,
    ids: Vec<AuditId>,
}

/// What an erasure takes, for a working state that has copies of it.
#[derive(Debug)]
pub struct Erased {
    cutoff: Timestamp,
    /// In order, and each once.
    instructions: Vec<InstructionId>,
}

impl Erased {
    /// The instructions whose records are among what is being erased, in order.
    pub fn instructions(&self) -> &[InstructionId] {
        &self.instructions
    }

    /// Whether `id` is one of the [`instructions`](Self::instructions).
    pub fn includes(&self, id: InstructionId) -> bool {
        self.instructions.binary_search(&id).is_ok()
    }

    /// Retention has run out for whatever ended at this time or before.
    pub fn cutoff(&self) -> Timestamp {
        self.cutoff
    }

    /// Whether retention has run out for something that ended at `ended`.
    pub fn is_due(&self, ended: Timestamp) -> bool {
        ended <= self.cutoff
    }
}

impl<S: State> Replica<S> {
    /// [`Admin::erase_due`], and has `forget` remove what is erased from the working state, whose
    /// earlier forms are then deleted.
    ///
    /// `forget` does a bounded batch, and returns true while it has more. Each call is a commit of
    /// its own. After a failure, the next erasure shows `forget` the same instructions again.
    pub fn erase_due(
        &self,
        policy: &Policy,
        now: Timestamp,
        mut forget: impl FnMut(&mut S, &Erased) -> bool,
    ) -> Result<u64, Error> {
        self.store().erase(policy, now, |erased| {
            while self.write(|state, _| forget(state, erased))? {
                replica::leave_a_gap();
            }
            self.drop_old_values()
        })
    }
}

impl Admin<'_> {
    /// Erases the payloads of each delegation that ended `policy.retention` ago, and of records as
    /// old that belong to none. Returns how many it erased.
    ///
    /// Leaves stay, so every proof and checkpoint still holds. Records of keys, trust and settings
    /// are kept. Backups are not touched. If it fails, the next call finishes its work.
    ///
    /// It leaves the working state alone, so a store that has one needs [`Replica::erase_due`].
    pub fn erase_due(self, policy: &Policy, now: Timestamp) -> Result<u64, Error> {
        let store = self.store;
        store.erase(policy, now, |_| Ok(()))
    }
}

impl Store {
    fn erase(
        &self,
        policy: &Policy,
        now: Timestamp,
        forget: impl FnOnce(&Erased) -> Result<(), Error>,
    ) -> Result<u64, Error> {
        let retention = Retention::new(policy, now)?;
        let cutoff = retention.cutoff();
        // A young ledger needs no views to answer, and nor does a time before any record.
        let is_young = cutoff == Timestamp::default()
            || self
                .read(|ledger, keys| ledger::record(ledger, keys, ledger.dropped().first_kept()))?
                .is_none_or(|first| first.leaf().at() > cutoff && first.leaf().at() <= now);
        let count = if is_young {
            0
        } else {
            self.record_due(retention, now)?
        };
        let erasures = self.read(pending)?;
        if erasures.is_empty() && (is_young || !self.is_due_in_replaced(cutoff)?) {
            return Ok(count);
        }

        // An erasure stays listed in `erasing` until no file holds what it took.
        // The state goes first, while the payloads still say which instructions are concerned.
        let instructions = self.instructions_in(&erasures)?;
        forget(&Erased {
            cutoff,
            instructions,
        })?;
        for (leaf, erasure) in &erasures {
            self.index()?;
            self.blank(leaf, erasure)?;
        }
        self.scrub_copies(|replaced| self.erase_in_replaced(replaced, cutoff, now))?;
        self.empty_logs()?;
        for (leaf, _) in &erasures {
            self.write(|transaction, _| {
                let sql = "DELETE FROM erasing WHERE position = ?1";
                transaction.execute(sql, &[leaf.id().position().into()])
            })?;
        }
        Ok(count)
    }

    fn instructions_in(&self, erasures: &[(Leaf, Erasure)]) -> Result<Vec<InstructionId>, Error> {
        self.read(|transaction, keys| {
            let mut instructions = BTreeSet::new();
            for id in erasures.iter().flat_map(|(_, erasure)| erasure.ids()) {
                let record = readable(ledger::record(transaction, keys, id))?.flatten();
                instructions.extend(record.and_then(|record| record.event().ok()??.instruction_id));
            }
            Ok(instructions.into_iter().collect())
        })
    }

    /// Records the erasure of all that is due, and returns how many records that is.
    fn record_due(&self, retention: Retention, now: Timestamp) -> Fallible<u64> {
        let (mut after, mut erased) = (None, 0);
        loop {
            let (groups, last) = self.view(|moment| {
                let ids = Selector::from(retention.candidates()).take(
                    &moment.rows,
                    Order::Ascending,
                    after,
                    CANDIDATES,
                )?;
                Ok((due(moment, &ids, retention)?, ids.last().copied()))
            })?;
            if last.is_none() {
                return Ok(erased);
            }
            after = last;
            erased += self.record_erasure(groups, now)?;
        }
    }

    /// Erases the records `ids` of a copy of a store, which has no views to keep in step.
    pub(crate) fn erase_at_once(&self, ids: Vec<AuditId>, now: Timestamp) -> Fallible<()> {
        if !ids.is_empty() {
            self.record_erasure(vec![Group { thread: None, ids }], now)?;
        }
        let erasures = self.read(pending)?;
        erasures
            .iter()
            .try_for_each(|(leaf, erasure)| self.blank(leaf, erasure))
    }

    fn record_erasure(&self, groups: Vec<Group>, now: Timestamp) -> Fallible<u64> {
        if groups.is_empty() {
            return Ok(0);
        }
        self.write(|transaction, keys| {
            let threads =
                ledger::latest_of(transaction, groups.iter().filter_map(|group| group.thread))?;
            let mut ids = Vec::new();
            for group in groups {
                // A delegation that has just gained a record waits, so that it goes whole.
                let latest = group.thread.and_then(|thread| threads.get(&thread));
                if latest.is_none_or(|latest| group.ids.first() == Some(&latest.id())) {
                    ids.extend(group.ids);
                }
            }
            if !ids.is_empty() {
                let event = ids.iter().copied().collect::<Erasure>().to_event();
                let head = ledger::append_alone(transaction, keys, now, event)?;
                transaction.execute("INSERT INTO erasing VALUES (?1)", &[head.size().into()])?;
            }
            Ok(ids.len() as u64)
        })
    }

    /// Removes the payloads that `erasure`, the record at `leaf`, lists.
    fn blank(&self, leaf: &Leaf, erasure: &Erasure) -> Fallible<()> {
        let ids: Vec<AuditId> = erasure.ids().collect();
        for (chunk, done) in ids
            .chunks(PAYLOADS_PER_COMMIT)
            .zip((0..).step_by(PAYLOADS_PER_COMMIT))
        {
            self.report("erasing", done, ids.len() as u64);
            self.write(|transaction, _| {
                // A restore may have brought back a ledger that lists no such erasure.
                let sql = "SELECT 1 FROM ledger WHERE position = ?1 AND leaf = ?2";
                if transaction
                    .exists(sql, &[leaf.id().position().into(), leaf.to_bytes().into()])?
                {
                    transaction
                        .execute_each(&ERASE, chunk.iter().map(|id| [id.position().into()]))?;
                }
                Ok(())
            })?;
        }
        self.report("erasing", ids.len() as u64, ids.len() as u64);
        Ok(())
    }
}

/// The erasures that are recorded and not finished, each with the leaf of its record.
pub(crate) fn pending(transaction: &Transaction, keys: &Keyring) -> Fallible<Vec<(Leaf, Erasure)>> {
    let mut pending = Vec::new();
    transaction.scan(&ERASING, Value::FIRST, None, |row| {
        let id = AuditId::new(row.integer(0)?);
        let record = ledger::record(transaction, keys, id)?.ok_or_else(|| ledger::removed(id))?;
        let erasure = Erasure::of(&record)?.ok_or_else(|| {
            Failure::damaged(format!(
                "the `erasing` table lists {id}, which is no erasure"
            ))
        })?;
        pending.push((*record.leaf(), erasure));
        Ok(())
    })?;
    Ok(pending)
}

/// The views only suggest `candidates`. What is due is decided from the ledger.
fn due(moment: &Moment<'_>, candidates: &[AuditId], retention: Retention) -> Fallible<Vec<Group>> {
    let (mut groups, mut seen) = (Vec::new(), HashSet::new());
    for &id in candidates {
        let Some((leaf, event, life)) = moment.load(id)? else {
            continue;
        };
        let ids = match leaf.thread() {
            Some(_) if life.created.is_some() && !retention.is_delegation_due(&life, leaf.at()) => {
                Vec::new()
            }
            Some(thread) if seen.insert(thread) => due_thread(moment, thread, retention)?,
            None if retention.is_record_due(&leaf, &event) => vec![id],
            _ => Vec::new(),
        };
        groups.extend((!ids.is_empty()).then_some(Group {
            thread: leaf.thread(),
            ids,
        }));
    }
    Ok(groups)
}

/// All the records of a delegation, if they are due.
fn due_thread(moment: &Moment<'_>, thread: Thread, retention: Retention) -> Fallible<Vec<AuditId>> {
    let (mut ids, mut latest, mut turns) = (Vec::new(), None, Vec::new());
    ledger::walk_back(moment.ledger, moment.keys, thread, |record| {
        let (leaf, Some(event)) = (record.leaf(), record.event()?) else {
            return Ok(false);
        };
        latest = latest.or(Some(leaf.at()));
        ids.push(leaf.id());
        turns.extend(
            (event.kind == EventKind::Granted || event.ending().is_some())
                .then_some((*leaf, event)),
        );
        Ok(true)
    })?;
    let mut life = Life::default();
    turns
        .iter()
        .rev()
        .for_each(|(leaf, event)| life.observe(leaf, event));
    let is_due = latest.is_some_and(|latest| retention.is_delegation_due(&life, latest));
    Ok(if is_due { ids } else { Vec::new() })
}
