//! Turns records into rows. However the records are batched, the rows come out the same.

use std::collections::{BTreeMap, HashMap};

use csb_envelope::Timestamp;
use csb_mem::storage::{Erasure, Field, Order, Thread, terms};
use csb_mem::{AuditId, DelegationStatus, Event, Leaf, Life, Record};

use super::bits::{BLOCK, Bits};
use super::rows::{Rows, Table};
use super::select::Selector;
use super::{lives, vectors};
use crate::error::Fallible;
use crate::ledger::{self, Dropped};

/// A batch ends at about this many bytes in memory. Large ones rewrite fewer pages in all.
const BATCH_BYTES: usize = 48 << 20;

/// Records to a read. A store in memory cannot commit during one.
const CHUNK: u64 = 256;

/// Indexes one batch of the records after `done`, up to `wanted`. Returns the last that it took.
pub(super) fn index(
    rows: &mut Rows<'_>,
    dropped: &Dropped,
    mut done: u64,
    wanted: u64,
    mut read: impl FnMut(AuditId, usize) -> Fallible<Vec<Record>>,
) -> Fallible<u64> {
    let mut batch = Batch::default();
    while done < wanted && batch.bytes < BATCH_BYTES {
        let count = (wanted - done).min(CHUNK);
        let mut records =
            read(AuditId::new(done + 1), usize::try_from(count).unwrap_or(1))?.into_iter();
        for _ in 0..count {
            done += 1;
            let record = records
                .next()
                .filter(|record| record.leaf().id().position() == done);
            let record = record.ok_or_else(|| ledger::removed(AuditId::new(done)))?;
            if let Some(life) = dropped.lives.get(&record.leaf().id()) {
                lives::carry_over(rows, &record, life)?;
            }
            batch.add(rows, &record)?;
            if let Some(erasure) = Erasure::of(&record)? {
                std::mem::take(&mut batch).write(rows)?;
                erase(rows, &erasure)?;
            }
        }
    }
    batch.write(rows)?;
    Ok(done)
}

#[derive(Default)]
struct Batch {
    postings: HashMap<Box<[u8]>, Vec<u64>>,
    times: Vec<(u64, Timestamp)>,
    /// The latest life of each delegation that the batch has met, and where it began.
    lives: HashMap<Thread, (u64, Life)>,
    /// By delegation and the start of its life: where its status last changed, and to what.
    changes: HashMap<(Thread, u64), (u64, DelegationStatus)>,
    bytes: usize,
}

impl Batch {
    fn add(&mut self, rows: &mut Rows<'_>, record: &Record) -> Fallible<()> {
        let (leaf, position) = (record.leaf(), record.leaf().id().position());
        self.times.push((position, leaf.at()));
        self.bytes += 128;
        let Some(event) = record.event()? else {
            return Ok(());
        };
        let status = self.observe(rows, leaf, &event)?;
        let mut name = Vec::new();
        terms(leaf, &event, status, |field, value| {
            name.clear();
            field.write(leaf.is_private(), value, &mut name);
            match self.postings.get_mut(name.as_slice()) {
                Some(positions) if positions.last() == Some(&position) => {}
                Some(positions) => {
                    positions.push(position);
                    self.bytes += 12;
                }
                None => {
                    self.postings.insert(name.as_slice().into(), vec![position]);
                    self.bytes += name.len() + 160;
                }
            }
        });
        Ok(())
    }

    fn observe(
        &mut self,
        rows: &mut Rows<'_>,
        leaf: &Leaf,
        event: &Event,
    ) -> Fallible<DelegationStatus> {
        let (Some(thread), position) = (leaf.thread(), leaf.id().position()) else {
            return Ok(DelegationStatus::Active);
        };
        let (mut since, before) = match self.lives.get(&thread) {
            Some(known) => *known,
            None => lives::find(rows, thread, leaf.id())?.unwrap_or_default(),
        };
        let mut life = before;
        life.observe(leaf, event);
        if life != before {
            if since == 0 || life.created != before.created {
                since = position;
            }
            lives::put(rows, thread, since, &life)?;
            if life.ended.is_some() || (before.ended.is_some() && since < position) {
                self.changes
                    .insert((thread, since), (position, life.status()));
            }
        }
        self.lives.insert(thread, (since, life));
        Ok(life.status())
    }

    fn write(self, rows: &mut Rows<'_>) -> Fallible<()> {
        let mut postings: Vec<_> = self
            .postings
            .into_iter()
            .map(|(name, positions)| (rows.blind(&name), positions))
            .collect();
        postings.sort_unstable_by_key(|(key, _)| *key);
        for (key, positions) in postings {
            for run in positions.chunk_by(|a, b| a / BLOCK == b / BLOCK) {
                let (block, added) = (
                    run.first().map_or(0, |first| first / BLOCK),
                    run.iter().copied().collect(),
                );
                rows.update(Table::Postings, key, block, |old| {
                    Bits::from_bytes(old).or(&added).to_bytes()
                })?;
            }
        }
        write_times(rows, &self.times)?;

        // The records from before a change of status now have the new one.
        let mut moves: BTreeMap<(bool, DelegationStatus, u64), Bits> = BTreeMap::new();
        for ((thread, since), (changed, status)) in self.changes {
            let earlier = since..changed;
            for private in [false, true] {
                let key = rows.blind(&Field::Thread.name(private, thread.as_bytes()));
                rows.seek(
                    Table::Postings,
                    key,
                    since / BLOCK,
                    Order::Ascending,
                    |block, value| {
                        let moved = moves.entry((private, status, block)).or_insert(Bits::NONE);
                        Bits::from_bytes(value)
                            .positions(block)
                            .filter(|at| earlier.contains(at))
                            .for_each(|at| moved.insert(at));
                        Ok(true)
                    },
                )?;
            }
        }
        for ((private, status, block), moved) in moves {
            for any in DelegationStatus::ALL {
                let key = rows.blind(&Field::DelegationStatus.name(private, any.as_str()));
                rows.update(Table::Postings, key, block, |old| match *any == status {
                    true => Bits::from_bytes(old).or(&moved).to_bytes(),
                    false => Bits::from_bytes(old).without(&moved).to_bytes(),
                })?;
            }
        }
        Ok(())
    }
}

fn write_times(rows: &mut Rows<'_>, times: &[(u64, Timestamp)]) -> Fallible<()> {
    for run in times.chunk_by(|a, b| a.0 / 64 == b.0 / 64) {
        let word = run.first().map_or(0, |(position, _)| position / 64);
        let place = run.first().map_or(0, |(position, _)| position % 64);
        rows.update(Table::Times, 0, word, |old| {
            // There is no record 0, and others may be dropped. Their places keep the rest at theirs.
            let gap = (old.len() as u64 / 8..place).map(|_| 0);
            let added = gap.chain(run.iter().map(|(_, at)| at.as_millis()));
            old.iter()
                .copied()
                .chain(added.flat_map(u64::to_be_bytes))
                .collect()
        })?;
    }
    for run in times.chunk_by(|a, b| a.0 / BLOCK == b.0 / BLOCK) {
        let block = run.first().map_or(0, |(position, _)| position / BLOCK);
        rows.update(Table::Spans, 0, block, |old| {
            let all = || read_times(old).chain(run.iter().map(|(_, at)| at.as_millis()));
            [all().min(), all().max()]
                .into_iter()
                .flatten()
                .flat_map(u64::to_be_bytes)
                .collect()
        })?;
    }
    Ok(())
}

pub(super) fn read_times(value: &[u8]) -> impl Iterator<Item = u64> {
    value.as_chunks().0.iter().copied().map(u64::from_be_bytes)
}

/// The payloads that gave the terms may be gone already, so this looks at every row.
fn erase(rows: &mut Rows<'_>, erasure: &Erasure) -> Fallible<()> {
    let mut erased: BTreeMap<u64, Bits> = BTreeMap::new();
    for position in erasure.ids().map(AuditId::position) {
        erased
            .entry(position / BLOCK)
            .or_insert(Bits::NONE)
            .insert(position);
    }
    // A rebuild meets every past erasure, and has indexed none of their records.
    let mut listed = Selector::either(Field::Record, "");
    let mut is_indexed = false;
    for (block, gone) in &erased {
        is_indexed |= !listed
            .bits(rows, Order::Ascending, *block)?
            .and(gone)
            .is_empty();
    }
    if !is_indexed {
        return Ok(());
    }

    let mut stale = Vec::new();
    rows.scan(Table::Postings, |key, block, value| {
        let gone = erased
            .get(&block)
            .filter(|gone| !Bits::from_bytes(value).and(gone).is_empty());
        stale.extend(gone.map(|gone| (key, block, gone)));
        Ok(())
    })?;
    for (key, block, gone) in stale {
        rows.update(Table::Postings, key, block, |old| {
            Bits::from_bytes(old).without(gone).to_bytes()
        })?;
    }

    let mut ended = Vec::new();
    rows.scan(Table::Lives, |key, since, _| {
        ended.extend(
            erasure
                .contains(AuditId::new(since))
                .then_some((key, since)),
        );
        Ok(())
    })?;
    for (key, since) in ended {
        rows.update(Table::Lives, key, since, |_| Vec::new())?;
    }
    vectors::remove(rows.views, erasure.ids())
}
