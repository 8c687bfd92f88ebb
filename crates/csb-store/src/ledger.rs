//! The ledger's rows.

mod draft;
mod dropped;
mod tail;

use std::collections::{HashMap, HashSet};

use csb_envelope::{Digest, Timestamp};
use csb_mem::storage::{Keyring, Thread};
use csb_mem::{AuditId, Auditor, Event, Frontier, Leaf, Record, Tree, TreeHead};

pub(crate) use self::draft::{Draft, Finished};
use self::draft::{Latest, finish};
pub(crate) use self::dropped::Dropped;
pub(crate) use self::tail::Tail;
use crate::engine::{Bulk, Row, Scan, Transaction, Value};
use crate::error::{Failure, Fallible};
use crate::journal;

pub(crate) const RECORDS: Scan = Scan {
    sql: "SELECT position, leaf, subtree, payload FROM ledger WHERE position > ?1 ORDER BY position",
    key: 0,
    page: 512,
};

pub(crate) const PUT_RECORDS: Bulk = Bulk {
    each: "INSERT INTO ledger VALUES (?1, ?2, ?3, ?4)",
    all: "INSERT INTO ledger SELECT * FROM unnest(?1::int8[], ?2::bytea[], ?3::bytea[], ?4::bytea[])",
};

pub(crate) const PUT_THREADS: Bulk = Bulk {
    each: "INSERT INTO threads VALUES (?1, ?2) ON CONFLICT DO UPDATE SET position = ?2",
    all: "INSERT INTO threads SELECT * FROM unnest(?1::bytea[], ?2::int8[])
          ON CONFLICT (thread) DO UPDATE SET position = excluded.position",
};

/// Writes `drafts` in three statements, however many they are.
pub(crate) fn append(
    transaction: &Transaction,
    keys: &Keyring,
    tree: &mut Frontier,
    drafts: &[Draft],
) -> Fallible<()> {
    let mut latest = links(transaction, drafts.iter().filter_map(Draft::thread))?;
    insert(transaction, &finish(drafts, keys, tree, &mut latest)?)
}

/// What the next record of each of `threads` links to, if anything.
fn links(transaction: &Transaction, threads: impl Iterator<Item = Thread>) -> Fallible<Latest> {
    Ok(latest_of(transaction, threads)?
        .into_iter()
        .map(|(thread, leaf)| (thread, (leaf.id(), leaf.hash())))
        .collect())
}

pub(crate) fn insert(transaction: &Transaction, records: &[Finished<'_>]) -> Fallible<()> {
    let rows = records.iter().map(|record| {
        [
            record.leaf.id().position().into(),
            record.leaf.to_bytes().into(),
            record.subtree.as_bytes().into(),
            (&*record.payload).into(),
        ]
    });
    transaction.execute_each(&PUT_RECORDS, rows)?;
    let threads: HashMap<Thread, AuditId> = records
        .iter()
        .filter_map(|record| Some((record.leaf.thread()?, record.leaf.id())))
        .collect();
    transaction.execute_each(
        &PUT_THREADS,
        threads
            .iter()
            .map(|(thread, id)| [thread.as_bytes().into(), id.position().into()]),
    )
}

/// Deletes the first `count` records of a ledger in memory, and the rows that name them.
pub(crate) fn delete_oldest(transaction: &Transaction, count: u64) -> Fallible<()> {
    [
        "DELETE FROM ledger WHERE position <= ?1",
        "DELETE FROM threads WHERE position <= ?1",
        "DELETE FROM erasing WHERE position <= ?1",
    ]
    .into_iter()
    .try_for_each(|sql| transaction.execute(sql, &[count.into()]))
}

/// Commits a record of the store's own, which changes no working state.
pub(crate) fn append_alone(
    transaction: &Transaction,
    keys: &Keyring,
    at: Timestamp,
    event: Event,
) -> Fallible<TreeHead> {
    let cursor = journal::latest(transaction, keys)?;
    let mut tree = frontier(transaction, cursor.head)?;
    let draft = Draft {
        at,
        event,
        private: false,
    };
    append(transaction, keys, &mut tree, &[draft])?;
    journal::append_head(transaction, keys, &cursor, tree.head())?;
    Ok(tree.head())
}

/// The tree's right edge, which must still lead to `head`: nothing is appended to a broken ledger.
pub(crate) fn frontier(transaction: &Transaction, head: TreeHead) -> Fallible<Frontier> {
    let tree = frontier_at(transaction, head.size())?;
    if tree.head() != head {
        return Err(csb_mem::Error::damaged(
            AuditId::new(head.size()),
            "or one before it was rewritten",
        )
        .into());
    }
    Ok(tree)
}

pub(crate) fn frontier_at(transaction: &Transaction, size: u64) -> Fallible<Frontier> {
    const SUBTREES: Bulk = Bulk {
        each: "SELECT position, subtree FROM ledger WHERE position = ?1",
        all: "SELECT position, subtree FROM ledger WHERE position = ANY(?1)",
    };
    // The edge has a subtree for each bit of `size`, which ends where the lower bits are cleared.
    let ends = (0..u64::BITS)
        .filter(|bit| size >> bit & 1 == 1)
        .map(|bit| [(size >> bit << bit).into()]);
    let mut subtrees = HashMap::new();
    transaction.query_each(&SUBTREES, ends, |row| {
        subtrees.insert(row.integer::<u64>(0)?, Digest::from_bytes(row.array(1)?));
        Ok(())
    })?;
    Frontier::resume(size, |position| {
        subtrees
            .remove(&position)
            .map_or_else(|| dropped_subtree(transaction, position), Ok)
    })
}

/// The subtree of a record that has no row.
fn dropped_subtree(transaction: &Transaction, position: u64) -> Fallible<Digest> {
    let subtree = transaction.dropped().tree.subtree(position);
    subtree.ok_or_else(|| absent(transaction, AuditId::new(position)))
}

/// Whether the ledger, whose head is `head`, has grown from `earlier`.
///
/// A ledger in memory only ever grows, so a head of its own from before the records that it keeps
/// counts. For a head from outside, first call [`Dropped::require_head`].
pub(crate) fn extends(
    transaction: &Transaction,
    earlier: TreeHead,
    head: TreeHead,
) -> Fallible<bool> {
    Ok(earlier == head
        || earlier.size() < transaction.dropped().count()
        || (earlier.size() < head.size()
            && frontier_at(transaction, earlier.size())?.head() == earlier))
}

/// The stored hashes, for making proofs.
pub(crate) struct Hashes<'a>(pub(crate) &'a Transaction);

impl Tree for Hashes<'_> {
    type Error = Failure;

    fn leaf(&mut self, position: u64) -> Fallible<Digest> {
        let id = AuditId::new(position);
        Ok(leaf(self.0, id)?.ok_or_else(|| absent(self.0, id))?.hash())
    }

    fn subtree(&mut self, position: u64) -> Fallible<Digest> {
        let sql = "SELECT subtree FROM ledger WHERE position = ?1";
        let subtree = self.0.one(sql, &[position.into()], |row| row.array(0))?;
        let subtree = subtree.map(Digest::from_bytes);
        subtree.map_or_else(|| dropped_subtree(self.0, position), Ok)
    }
}

pub(crate) fn leaf(transaction: &Transaction, id: AuditId) -> Fallible<Option<Leaf>> {
    let sql = "SELECT position, leaf FROM ledger WHERE position = ?1";
    transaction.one(sql, &[id.position().into()], read_leaf)
}

/// How many rows the ledger has, for when the journal cannot say.
pub(crate) fn count(transaction: &Transaction) -> Fallible<u64> {
    let count = transaction.one("SELECT count(*) FROM ledger", &[], |row| row.integer(0))?;
    Ok(count.unwrap_or(0))
}

pub(crate) fn record(
    transaction: &Transaction,
    keys: &Keyring,
    id: AuditId,
) -> Fallible<Option<Record>> {
    let sql = "SELECT position, leaf, subtree, payload FROM ledger WHERE position = ?1";
    transaction.one(sql, &[id.position().into()], |row| {
        Ok(read_record(row, keys)?.0)
    })
}

/// Up to `limit` records in order, starting at `first`.
pub(crate) fn records(
    transaction: &Transaction,
    keys: &Keyring,
    first: AuditId,
    limit: usize,
) -> Fallible<Vec<Record>> {
    transaction.dropped().require(first.max(AuditId::new(1)))?;
    let mut records = Vec::new();
    scan(transaction, keys, first, Some(limit), |record, _| {
        records.push(record);
        Ok(())
    })?;
    Ok(records)
}

/// Streams records from `first` on, each with its stored subtree hash.
pub(crate) fn scan(
    transaction: &Transaction,
    keys: &Keyring,
    first: AuditId,
    limit: Option<usize>,
    mut visit: impl FnMut(Record, Digest) -> Fallible<()>,
) -> Fallible<()> {
    let after = first
        .position()
        .checked_sub(1)
        .map_or(Value::Integer(-1), Value::from);
    transaction.scan(&RECORDS, after, limit, |row| {
        let (record, subtree) = read_record(row, keys)?;
        visit(record, subtree)
    })
}

fn read_record(row: &Row<'_>, keys: &Keyring) -> Fallible<(Record, Digest)> {
    let leaf = read_leaf(row)?;
    let unreadable =
        |what| csb_mem::Error::damaged(leaf.id(), format!("was edited: its {what} cannot be read"));
    let subtree = row.array(2).map_err(|_| unreadable("place in the tree"))?;
    let payload = match row.optional_bytes(3).map_err(|_| unreadable("payload"))? {
        Some(sealed) if leaf.is_private() => Some(
            keys.open(&context(leaf.id()), &sealed)
                .map_err(|_| unreadable("sealed payload"))?,
        ),
        clear => clear.map(Into::into),
    };
    Ok((
        Record::from_parts(leaf, payload)?,
        Digest::from_bytes(subtree),
    ))
}

/// Follows a delegation's hash links back from its latest record, while `visit` says to go on and
/// the records are kept.
pub(crate) fn walk_back(
    transaction: &Transaction,
    keys: &Keyring,
    thread: Thread,
    mut visit: impl FnMut(Record) -> Fallible<bool>,
) -> Fallible<()> {
    let mut next = latest(transaction, thread)?.map(|leaf| (leaf.id(), leaf.hash()));
    while let Some((id, hash)) = next.filter(|(id, _)| !transaction.dropped().includes(*id)) {
        let record = record(transaction, keys, id)?.ok_or_else(|| removed(id))?;
        if record.leaf().hash() != hash {
            return Err(csb_mem::Error::damaged(
                id,
                "was edited: its successor links to another hash",
            )
            .into());
        }
        let previous = record.leaf().previous();
        next = if visit(record)? { previous } else { None };
    }
    Ok(())
}

/// Seals the private payloads among some records after `position` under the newest key. Returns
/// the last position that it looked at, if any.
pub(crate) fn reseal(
    transaction: &Transaction,
    keys: &Keyring,
    position: u64,
) -> Fallible<Option<u64>> {
    const UPDATE: Bulk = Bulk {
        each: "UPDATE ledger SET payload = ?2 WHERE position = ?1",
        all: "UPDATE ledger SET payload = new FROM unnest(?1::int8[], ?2::bytea[]) given (at, new)
              WHERE position = at",
    };
    let (mut last, mut resealed) = (None, Vec::new());
    transaction.scan(&RECORDS, position.into(), Some(512), |row| {
        let leaf = read_leaf(row)?;
        let id = leaf.id();
        let sealed = row.optional_bytes(3)?.filter(|_| leaf.is_private());
        if let Some(sealed) = sealed.filter(|sealed| !keys.is_current(sealed)) {
            let payload = keys.open(&context(id), &sealed);
            let payload = payload.map_err(|_| {
                csb_mem::Error::damaged(id, "was edited: its sealed payload cannot be read")
            })?;
            resealed.push([
                id.position().into(),
                keys.seal(&context(id), &payload)?.into(),
            ]);
        }
        last = Some(id.position());
        Ok(())
    })?;
    transaction.execute_each(&UPDATE, resealed)?;
    Ok(last)
}

/// Checks the table of each delegation's latest record against what `auditor` has seen.
pub(crate) fn check_threads(transaction: &Transaction, auditor: &Auditor) -> Fallible<()> {
    const THREADS: Scan = Scan {
        sql: "SELECT position, leaf, thread FROM threads LEFT JOIN ledger USING (position)
              WHERE thread > ?1 ORDER BY thread",
        key: 2,
        page: 2048,
    };
    const NEWEST_FIRST: Scan = Scan {
        sql: "SELECT position, leaf FROM ledger WHERE position < ?1 ORDER BY position DESC",
        key: 0,
        page: 2048,
    };
    let mut count = 0;
    transaction.scan(&THREADS, Value::FIRST_BYTES, None, |row| {
        let leaf = read_leaf(row)?;
        if !auditor.is_latest(Thread::from_bytes(row.array(2)?), &leaf) {
            return Err(not_latest(leaf.id()).into());
        }
        count += 1;
        Ok(())
    })?;
    if count == auditor.threads() {
        return Ok(());
    }
    transaction.scan(&NEWEST_FIRST, u64::MAX.into(), None, |row| {
        let leaf = read_leaf(row)?;
        if let Some(thread) = leaf.thread()
            && latest(transaction, thread)?.is_none()
        {
            return Err(csb_mem::Error::damaged(
                leaf.id(),
                "is its delegation's latest, and the `threads` table has lost it",
            )
            .into());
        }
        Ok(())
    })?;
    Err(Failure::damaged(
        "the `threads` table lists a delegation twice",
    ))
}

pub(crate) fn latest(transaction: &Transaction, thread: Thread) -> Fallible<Option<Leaf>> {
    Ok(latest_of(transaction, [thread].into_iter())?.remove(&thread))
}

/// The latest record of each of `threads` that has one.
pub(crate) fn latest_of(
    transaction: &Transaction,
    threads: impl Iterator<Item = Thread>,
) -> Fallible<HashMap<Thread, Leaf>> {
    const LATEST: Bulk = Bulk {
        each: "SELECT position, leaf, thread FROM threads LEFT JOIN ledger USING (position)
               WHERE thread = ?1",
        all: "SELECT position, (SELECT leaf FROM ledger WHERE position = threads.position), thread
              FROM threads WHERE thread = ANY(?1)",
    };
    let (threads, mut latest): (HashSet<_>, _) = (threads.collect(), HashMap::new());
    transaction.query_each(
        &LATEST,
        threads.iter().map(|thread| [thread.as_bytes().into()]),
        |row| {
            let (leaf, thread) = (read_leaf(row)?, Thread::from_bytes(row.array(2)?));
            if leaf.thread() != Some(thread) {
                return Err(not_latest(leaf.id()).into());
            }
            latest.insert(thread, leaf);
            Ok(())
        },
    )?;
    Ok(latest)
}

fn read_leaf(row: &Row<'_>) -> Fallible<Leaf> {
    let id = AuditId::new(row.integer(0)?);
    match row.bytes(1).ok().and_then(|bytes| Leaf::from_bytes(&bytes)) {
        Some(leaf) if leaf.id() == id => Ok(leaf),
        Some(leaf) => Err(csb_mem::Error::damaged(
            id,
            format!("was moved: {} stands in its place", leaf.id()),
        )
        .into()),
        None => Err(
            csb_mem::Error::damaged(id, "was edited or removed: its leaf cannot be read").into(),
        ),
    }
}

fn not_latest(id: AuditId) -> csb_mem::Error {
    csb_mem::Error::damaged(
        id,
        "is not the latest of the delegation that the `threads` table says",
    )
}

/// Why the record `id`, which the ledger's head covers, has no row.
fn absent(transaction: &Transaction, id: AuditId) -> Failure {
    match transaction.dropped() {
        dropped if dropped.includes(id) => dropped.error().into(),
        _ => removed(id).into(),
    }
}

pub(crate) fn removed(id: AuditId) -> csb_mem::Error {
    csb_mem::Error::damaged(id, "was removed")
}

/// Binds a sealed payload to its record and its seal.
fn context(id: AuditId) -> Vec<u8> {
    format!("{id} private").into_bytes()
}
