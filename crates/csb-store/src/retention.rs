//! Erases payloads whose time is up (§7.3).
//!
//! The list of what goes is committed first, as a record, and the payloads then go a few at a
//! time. So no transaction is long, and the ledger verifies at every moment.

use std::collections::HashSet;

use csb_envelope::Timestamp;
use csb_mem::{AuditId, Erasure, EventKind, Life, Policy, Thread};

use crate::engine::Bulk;
use crate::error::{Failure, Fallible};
use crate::views::Moment;
use crate::views::rows::Order;
use crate::views::select::Selector;
use crate::views::term::{self, Field};
use crate::{Error, Store, ledger};

/// How many records are looked at for one erasure.
const CANDIDATES: usize = 32_768;

const PAYLOADS_PER_COMMIT: usize = 512;

const ERASE: Bulk = Bulk {
    each: "UPDATE ledger SET payload = NULL WHERE position = ?1",
    all: "UPDATE ledger SET payload = NULL WHERE position = ANY(?1)",
};

/// Records that go together, latest first: all of one delegation's, or one that belongs to none.
struct Group {
    thread: Option<Thread>,
    ids: Vec<AuditId>,
}

impl Store {
    /// Erases the payloads of each delegation that ended `policy.retention` ago, and of records as
    /// old that belong to none. Returns how many it erased.
    ///
    /// Leaves stay, so every proof and checkpoint still holds. Records of keys, trust and settings
    /// are kept. Backups are not touched.
    #[doc(hidden)]
    pub fn erase_due(&self, policy: &Policy, now: Timestamp) -> Result<u64, Error> {
        self.finish_erasures()?;
        let Some(cutoff) = now
            .since(Timestamp::default())
            .checked_sub(policy.retention)
        else {
            return Ok(0);
        };
        let cutoff = Timestamp::default() + cutoff;
        // A young ledger needs no views to answer.
        if self
            .record(AuditId::new(1))?
            .is_none_or(|first| first.leaf().at() > cutoff && first.leaf().at() <= now)
        {
            return Ok(0);
        }
        let (mut after, mut erased) = (None, 0);
        loop {
            let (groups, last) = self.view(|moment| {
                let old = Selector::During(0..cutoff.as_millis() + 1, None);
                let erasable =
                    Selector::either(Field::Record, "").without(Selector::either(Field::Kept, ""));
                let ids = Selector::All(vec![old, erasable]).take(
                    &moment.rows,
                    Order::Ascending,
                    after,
                    CANDIDATES,
                )?;
                Ok((due(moment, &ids, cutoff)?, ids.last().copied()))
            })?;
            if last.is_none() {
                return Ok(erased);
            }
            after = last;
            erased += self.record_erasure(groups, now)?;
            self.finish_erasures()?;
        }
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

    /// Carries out the erasures that are recorded, by this call or by one that was cut short.
    fn finish_erasures(&self) -> Fallible<()> {
        loop {
            let next = self.read(|transaction, keys| {
                let sql = "SELECT position FROM erasing ORDER BY position LIMIT 1";
                let Some(id) = transaction.one(sql, &[], |row| row.integer(0).map(AuditId::new))?
                else {
                    return Ok(None);
                };
                let record =
                    ledger::record(transaction, keys, id)?.ok_or_else(|| ledger::removed(id))?;
                let erasure = Erasure::of(&record)?;
                let erasure = erasure.ok_or_else(|| {
                    Failure::damaged(format!(
                        "the `erasing` table lists {id}, which is no erasure"
                    ))
                })?;
                Ok(Some((*record.leaf(), erasure)))
            })?;
            let Some((leaf, erasure)) = next else {
                return Ok(());
            };
            self.index()?;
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
            self.write(|transaction, _| {
                transaction.execute(
                    "DELETE FROM erasing WHERE position = ?1",
                    &[leaf.id().position().into()],
                )
            })?;
            self.report("erasing", ids.len() as u64, ids.len() as u64);
            self.engine.forget_overwritten()?;
            self.views.empty_log()?;
        }
    }
}

/// The views only suggest `candidates`. What is due is decided from the ledger.
fn due(moment: &Moment<'_>, candidates: &[AuditId], cutoff: Timestamp) -> Fallible<Vec<Group>> {
    let (mut groups, mut seen) = (Vec::new(), HashSet::new());
    for &id in candidates {
        let Some((leaf, event, life)) = moment.load(id)? else {
            continue;
        };
        let ids = match leaf.thread() {
            Some(_) if life.created.is_some() && life.ended.is_none_or(|(_, at)| at > cutoff) => {
                Vec::new()
            }
            Some(thread) if seen.insert(thread) => due_thread(moment, thread, cutoff)?,
            None if leaf.at() <= cutoff && !term::is_kept(&event) => vec![id],
            _ => Vec::new(),
        };
        groups.extend((!ids.is_empty()).then_some(Group {
            thread: leaf.thread(),
            ids,
        }));
    }
    Ok(groups)
}

/// A delegation's time runs from its end. One that was never granted here runs from its last record.
fn due_thread(moment: &Moment<'_>, thread: Thread, cutoff: Timestamp) -> Fallible<Vec<AuditId>> {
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
    let since = life
        .ended
        .map(|(_, at)| at)
        .or(latest.filter(|_| life.created.is_none()));
    Ok(if since.is_some_and(|at| at <= cutoff) {
        ids
    } else {
        Vec::new()
    })
}
