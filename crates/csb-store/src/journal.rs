//! The working state on disk: a snapshot, and a journal of the commits since.
//!
//! A commit appends one row here and needs no index, whatever it changes. Both tables are sealed
//! whole, so the working state of private delegations needs no handling of its own.

use csb_envelope::Digest;
use csb_mem::{Frontier, Keyring, TreeHead};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::engine::{Ahead, Bulk, Row, Scan, Transaction, Value};
use crate::error::{Failure, Fallible};
use crate::{Error, State};

/// A journal this small is never worth a snapshot.
const MIN_JOURNAL_BYTES: u64 = 256 << 10;

const CHANGES_PER_PART: usize = 512;

/// The low bits of a step count the commits of one [era](Cursor::era).
const STEP_BITS: u32 = 44;

const HOLDS: &str = "SELECT 1 FROM journal WHERE step = ?1 AND mark = ?2";

pub(crate) const COMMITS: Scan = Scan {
    sql: "SELECT step, mark, size, root, changes FROM journal WHERE step > ?1 ORDER BY step",
    key: 0,
    page: 128,
};

pub(crate) const PARTS: Scan = Scan {
    sql: "SELECT part, step, last, changes FROM snapshot WHERE part > ?1 ORDER BY part",
    key: 0,
    page: 8,
};

/// How far a replica has read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cursor {
    pub(crate) step: u64,
    /// Random, so that a restored store which reached the same step is not taken for this one.
    mark: u32,
    pub(crate) head: TreeHead,
    /// How much more the journal may grow before a snapshot is worth considering.
    slack: u64,
}

impl Cursor {
    /// How often the store has been put back on purpose. A restore begins a later era in the very
    /// commit that drops records, which is how a witness tells it from a rollback.
    pub(crate) fn era(&self) -> u64 {
        self.step >> STEP_BITS
    }

    /// Numbers the next commit as the first of an era after this one and after `other`. The
    /// journal must then be [folded](fold), since it has a gap.
    pub(crate) fn begin_era_after(&mut self, other: u64) {
        self.step = (self.era().max(other) + 1) << STEP_BITS;
    }

    fn read(row: &Row<'_>, slack: u64) -> Fallible<Self> {
        Ok(Self {
            step: row.integer(0)?,
            mark: row.integer(1)?,
            head: TreeHead::new(row.integer(2)?, Digest::from_bytes(row.array(3)?)),
            slack,
        })
    }

    /// Binds a row's changes to its place, and makes the head as trustworthy as the data key.
    fn context(&self) -> Vec<u8> {
        format!(
            "journal {} {} {} {}",
            self.step,
            self.mark,
            self.head.size(),
            self.head.root()
        )
        .into_bytes()
    }

    fn open(&self, keys: &Keyring, row: &Row<'_>) -> Fallible<Vec<u8>> {
        keys.open(&self.context(), &row.bytes(4)?)
            .map_err(|_| Failure::damaged(format!("step {} of its journal was edited", self.step)))
    }

    fn read_checked(keys: &Keyring, row: &Row<'_>) -> Fallible<Self> {
        let cursor = Self::read(row, 0)?;
        cursor.open(keys, row).map(|_| cursor)
    }
}

/// Writes the first row, so that there is always a latest one.
pub(crate) fn start(transaction: &Transaction, keys: &Keyring) -> Fallible<()> {
    let head = Frontier::new().head();
    let mut cursor = Cursor {
        step: 0,
        mark: 0,
        head,
        slack: 0,
    };
    append::<()>(transaction, keys, &mut cursor, &[], head)
}

pub(crate) fn append<C: Serialize>(
    transaction: &Transaction,
    keys: &Keyring,
    cursor: &mut Cursor,
    changes: &[C],
    head: TreeHead,
) -> Fallible<()> {
    cursor.step += 1;
    cursor.mark = getrandom::u32().map_err(Error::unavailable)?;
    cursor.head = head;
    let sealed = seal(keys, &cursor.context(), changes)?;
    cursor.slack = cursor.slack.saturating_sub(sealed.len() as u64);
    let root = head.root();
    let row = [
        cursor.step.into(),
        cursor.mark.into(),
        head.size().into(),
        root.as_bytes().into(),
        sealed.into(),
    ];
    transaction.execute("INSERT INTO journal VALUES (?1, ?2, ?3, ?4, ?5)", &row)
}

/// The ledger's head after the latest commit.
pub(crate) fn head(transaction: &Transaction, keys: &Keyring) -> Fallible<TreeHead> {
    Ok(latest(transaction, keys)?.head)
}

/// [`head`] without opening the commit's changes, for a reader that only compares it.
pub(crate) fn claimed_head(transaction: &Transaction) -> Fallible<TreeHead> {
    let sql = "SELECT step, mark, size, root FROM journal ORDER BY step DESC LIMIT 1";
    transaction
        .one(sql, &[], |row| Ok(Cursor::read(row, 0)?.head))?
        .ok_or_else(empty)
}

pub(crate) fn latest(transaction: &Transaction, keys: &Keyring) -> Fallible<Cursor> {
    let sql = "SELECT step, mark, size, root, changes FROM journal ORDER BY step DESC LIMIT 1";
    transaction
        .one(sql, &[], |row| Cursor::read_checked(keys, row))?
        .ok_or_else(empty)
}

/// Whether the journal still has the row at `cursor`, so that reading can go on from there.
pub(crate) fn holds(transaction: &Transaction, cursor: &Cursor) -> Fallible<bool> {
    transaction.exists(HOLDS, &[cursor.step.into(), cursor.mark.into()])
}

/// What [`holds`] and [`follow`] read.
pub(crate) fn ahead(cursor: &Cursor) -> [Ahead<'static>; 2] {
    [
        Ahead::one(HOLDS, &[cursor.step.into(), cursor.mark.into()]),
        Ahead::scan(&COMMITS, cursor.step.into()),
    ]
}

/// Applies the commits after `cursor`.
pub(crate) fn follow<C: DeserializeOwned>(
    transaction: &Transaction,
    keys: &Keyring,
    cursor: &mut Cursor,
    mut apply: impl FnMut(C),
) -> Fallible<()> {
    transaction.scan(&COMMITS, cursor.step.into(), None, |row| {
        let next = Cursor::read(row, cursor.slack)?;
        if next.step != cursor.step + 1 {
            return Err(missing(cursor.step + 1));
        }
        let changes = next.open(keys, row)?;
        parse(&changes)?.into_iter().for_each(&mut apply);
        *cursor = Cursor {
            slack: cursor.slack.saturating_sub(changes.len() as u64),
            ..next
        };
        Ok(())
    })
}

/// Applies the snapshot, and returns the cursor to [`follow`] from.
pub(crate) fn load<C: DeserializeOwned>(
    transaction: &Transaction,
    keys: &Keyring,
    mut apply: impl FnMut(C),
) -> Fallible<Cursor> {
    let (mut step, mut is_whole, mut part) = (1, true, 0);
    transaction.scan(&PARTS, Value::FIRST, None, |row| {
        (step, is_whole) = (row.integer(1)?, row.integer::<i64>(2)? != 0);
        let changes = keys.open(&part_context(step, part, is_whole), &row.bytes(3)?);
        let changes = changes.map_err(|_| Failure::damaged("its snapshot was edited"))?;
        parse(&changes)?.into_iter().for_each(&mut apply);
        part += 1;
        Ok(())
    })?;
    if !is_whole {
        return Err(Failure::damaged("its snapshot was cut short"));
    }

    let sql = "SELECT step, mark, size, root, changes FROM journal WHERE step = ?1";
    transaction
        .one(sql, &[step.into()], |row| Cursor::read_checked(keys, row))?
        .ok_or_else(|| missing(step))
}

/// Takes a snapshot once the journal has outgrown the last one.
///
/// So loading costs at most twice the state's size, and snapshots at most double what is written.
pub(crate) fn compact_if_due(
    transaction: &Transaction,
    keys: &Keyring,
    cursor: &mut Cursor,
    state: &impl State,
) -> Fallible<()> {
    if cursor.slack > 0 {
        return Ok(());
    }
    let sql = "SELECT coalesce(max(step), 0), coalesce(sum(length(changes)), 0) FROM snapshot";
    let (base, snapshot_bytes): (u64, u64) = transaction
        .one(sql, &[], |row| Ok((row.integer(0)?, row.integer(1)?)))?
        .unwrap_or_default();
    let sql = "SELECT coalesce(sum(length(changes)), 0) FROM journal WHERE step > ?1";
    let journal_bytes: u64 = transaction
        .one(sql, &[base.into()], |row| row.integer(0))?
        .unwrap_or_default();
    cursor.slack = snapshot_bytes
        .max(MIN_JOURNAL_BYTES)
        .saturating_sub(journal_bytes);
    if cursor.slack == 0 {
        cursor.slack = snapshot(transaction, keys, cursor.step, state)?.max(MIN_JOURNAL_BYTES);
        // The rows since the previous snapshot stay, so that other replicas need not start over.
        transaction.execute("DELETE FROM journal WHERE step < ?1", &[base.into()])?;
    }
    Ok(())
}

/// Takes a snapshot at the latest commit, `cursor`, and deletes every earlier commit with whatever
/// it held. Other replicas load the state afresh.
pub(crate) fn fold(
    transaction: &Transaction,
    keys: &Keyring,
    cursor: &mut Cursor,
    state: &impl State,
) -> Fallible<()> {
    cursor.slack = snapshot(transaction, keys, cursor.step, state)?.max(MIN_JOURNAL_BYTES);
    transaction.execute("DELETE FROM journal WHERE step < ?1", &[cursor.step.into()])
}

fn snapshot(
    transaction: &Transaction,
    keys: &Keyring,
    step: u64,
    state: &impl State,
) -> Fallible<u64> {
    transaction.execute("DELETE FROM snapshot", &[])?;
    let (mut changes, mut bytes) = (state.snapshot().peekable(), 0);
    for part in 0.. {
        let chunk: Vec<_> = changes.by_ref().take(CHANGES_PER_PART).collect();
        let last = changes.peek().is_none();
        let sealed = seal(keys, &part_context(step, part, last), &chunk)?;
        bytes += sealed.len() as u64;
        let row = [
            part.into(),
            step.into(),
            u64::from(last).into(),
            sealed.into(),
        ];
        transaction.execute("INSERT INTO snapshot VALUES (?1, ?2, ?3, ?4)", &row)?;
        if last {
            break;
        }
    }
    Ok(bytes)
}

/// Checks that the working state would load, whatever its type.
pub(crate) fn check(transaction: &Transaction, keys: &Keyring) -> Fallible<()> {
    let mut cursor = load(transaction, keys, drop::<IgnoredAny>)?;
    follow(transaction, keys, &mut cursor, drop::<IgnoredAny>)
}

/// Seals some of the commits after `step` under the newest key. Returns the last, if any.
pub(crate) fn reseal(
    transaction: &Transaction,
    keys: &Keyring,
    step: u64,
) -> Fallible<Option<u64>> {
    const UPDATE: Bulk = Bulk {
        each: "UPDATE journal SET changes = ?2 WHERE step = ?1",
        all: "UPDATE journal SET changes = new FROM unnest(?1::int8[], ?2::bytea[]) given (at, new)
              WHERE step = at",
    };
    let (mut last, mut resealed) = (None, Vec::new());
    transaction.scan(&COMMITS, step.into(), Some(256), |row| {
        let cursor = Cursor::read(row, 0)?;
        let sealed = keys.seal(&cursor.context(), &cursor.open(keys, row)?)?;
        resealed.push([cursor.step.into(), sealed.into()]);
        last = Some(cursor.step);
        Ok(())
    })?;
    transaction.execute_each(&UPDATE, resealed)?;
    Ok(last)
}

/// Seals one part of the snapshot under the newest key. Returns whether there is such a part.
pub(crate) fn reseal_part(transaction: &Transaction, keys: &Keyring, part: u64) -> Fallible<bool> {
    let sql = "SELECT step, last, changes FROM snapshot WHERE part = ?1";
    let sealed = transaction.one(sql, &[part.into()], |row| {
        let context = part_context(row.integer(0)?, part, row.integer::<i64>(1)? != 0);
        Ok(keys.seal(&context, &keys.open(&context, &row.bytes(2)?)?)?)
    })?;
    let Some(sealed) = sealed else {
        return Ok(false);
    };
    transaction.execute(
        "UPDATE snapshot SET changes = ?2 WHERE part = ?1",
        &[part.into(), sealed.into()],
    )?;
    Ok(true)
}

fn part_context(step: u64, part: u64, last: bool) -> Vec<u8> {
    format!("snapshot {step} {part} {last}").into_bytes()
}

fn seal<C: Serialize>(keys: &Keyring, context: &[u8], changes: &[C]) -> Fallible<Vec<u8>> {
    Ok(keys.seal(
        context,
        &serde_json::to_vec(changes).map_err(Error::unavailable)?,
    )?)
}

fn parse<C: DeserializeOwned>(json: &[u8]) -> Fallible<Vec<C>> {
    // The parser's message could quote private data.
    serde_json::from_slice(json)
        .map_err(|_| Failure::damaged("its journal holds a change that cannot be read"))
}

fn empty() -> Failure {
    Failure::damaged("its journal is empty")
}

fn missing(step: u64) -> Failure {
    Failure::damaged(format!("step {step} of its journal was removed"))
}
