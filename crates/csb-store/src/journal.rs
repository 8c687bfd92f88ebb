//! The journal: one sealed row for each recent commit.
//!
//! A row holds the commit's changes to the working state, the root of the tree under them, and the
//! ledger's head. A commit appends one row and needs no index, whatever it changes.

mod effects;

use csb_envelope::Digest;
use csb_mem::storage::Keyring;
use csb_mem::{Frontier, TreeHead};

pub(crate) use self::effects::{COMMIT_BYTES, Changes, Effects, Layout, Sweep};
use crate::Error;
use crate::engine::{Ahead, Bulk, Row, Scan, Transaction, Value};
use crate::entries::Entries;
use crate::error::{Failure, Fallible};

/// The low bits of a step count the commits of one [era](Cursor::era).
const STEP_BITS: u32 = 44;

const HOLDS: &str = "SELECT 1 FROM journal WHERE step = ?1 AND mark = ?2";

/// A commit of format 1 or 2 is a JSON list of changes. This one has none.
const NO_EARLIER_CHANGES: &[u8] = b"[]";

pub(crate) const COMMITS: Scan = Scan {
    sql: "SELECT step, mark, size, root, changes FROM journal WHERE step > ?1 ORDER BY step",
    key: 0,
    page: 128,
};

/// One commit, as a place in the journal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cursor {
    pub(crate) step: u64,
    /// Random, so that a restored store which reached the same step is not taken for this one.
    mark: u64,
    pub(crate) head: TreeHead,
    /// `None` in a store of format 1 or 2.
    pub(crate) layout: Option<Layout>,
}

impl Cursor {
    /// How often the store has been put back on purpose. A restore begins a later era in the very
    /// commit that drops records, which is how a witness tells it from a rollback.
    pub(crate) fn era(&self) -> u64 {
        self.step >> STEP_BITS
    }

    /// Numbers the next commit as the first of an era after this one and after `other`. That commit
    /// must delete every earlier one, since it leaves a gap.
    pub(crate) fn begin_era_after(&mut self, other: u64) {
        self.step = (self.era().max(other) + 1) << STEP_BITS;
    }

    /// The next commit, before it has changed anything.
    pub(crate) fn next(&self) -> Fallible<Effects> {
        let mut layout = self.layout.clone().unwrap_or_default();
        layout.add_to_tail(COMMIT_BYTES);
        Ok(Effects {
            mark: getrandom::u64().map_err(Error::unavailable)? >> 1,
            previous_mark: self.mark,
            layout,
            flushed_from: None,
            changes: Changes::Rows(Entries::default()),
        })
    }

    /// Reads a row's place and its sealed content, but not its layout.
    pub(crate) fn open(keys: &Keyring, row: &Row<'_>) -> Fallible<(Self, Vec<u8>)> {
        let cursor = Self::claimed(row)?;
        let content = keys.open(&cursor.context(), &row.bytes(4)?);
        let content = content.map_err(|_| damaged(cursor.step, "was edited"))?;
        Ok((cursor, content))
    }

    /// Reads a row of format 3.
    fn read(keys: &Keyring, row: &Row<'_>) -> Fallible<(Self, Effects)> {
        let (cursor, content) = Self::open(keys, row)?;
        cursor.with_effects(&content)
    }

    fn with_effects(mut self, content: &[u8]) -> Fallible<(Self, Effects)> {
        let effects = Effects::parse(self.mark, content);
        let effects = effects.ok_or_else(|| damaged(self.step, "cannot be read"))?;
        self.layout = Some(effects.layout.clone());
        Ok((self, effects))
    }

    fn claimed(row: &Row<'_>) -> Fallible<Self> {
        Ok(Self {
            step: row.integer(0)?,
            mark: row.integer(1)?,
            head: TreeHead::new(row.integer(2)?, Digest::from_bytes(row.array(3)?)),
            layout: None,
        })
    }

    /// Binds a row's content to its place, and makes the head as trustworthy as the data key.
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

    fn insert(&self, transaction: &Transaction, keys: &Keyring, content: &[u8]) -> Fallible<()> {
        let root = self.head.root();
        let row = [
            self.step.into(),
            self.mark.into(),
            self.head.size().into(),
            root.as_bytes().into(),
            keys.seal(&self.context(), content)?.into(),
        ];
        transaction.execute("INSERT INTO journal VALUES (?1, ?2, ?3, ?4, ?5)", &row)
    }
}

/// Writes the first row, so that there is always a latest one.
pub(crate) fn start(transaction: &Transaction, keys: &Keyring) -> Fallible<()> {
    let before = Cursor {
        step: 0,
        mark: 0,
        head: Frontier::new().head(),
        layout: None,
    };
    let mut effects = before.next()?;
    effects.layout.oldest = 1;
    append(transaction, keys, &before, &effects, before.head).map(drop)
}

/// Writes the commit after `latest`, which leaves the ledger at `head`.
pub(crate) fn append(
    transaction: &Transaction,
    keys: &Keyring,
    latest: &Cursor,
    effects: &Effects,
    head: TreeHead,
) -> Fallible<Cursor> {
    let cursor = Cursor {
        step: latest.step + 1,
        mark: effects.mark,
        head,
        layout: Some(effects.layout.clone()),
    };
    cursor.insert(transaction, keys, &effects.to_bytes())?;
    Ok(cursor)
}

/// Writes a commit that changes no working state, and keeps the store in the format that it has.
pub(crate) fn append_head(
    transaction: &Transaction,
    keys: &Keyring,
    latest: &Cursor,
    head: TreeHead,
) -> Fallible<()> {
    let effects = latest.next()?;
    if latest.layout.is_some() {
        return append(transaction, keys, latest, &effects, head).map(drop);
    }
    let cursor = Cursor {
        step: latest.step + 1,
        mark: effects.mark & u64::from(u32::MAX),
        head,
        layout: None,
    };
    cursor.insert(transaction, keys, NO_EARLIER_CHANGES)
}

/// Deletes the commits before `step`, whose changes the tree must hold.
pub(crate) fn delete_before(
    transaction: &Transaction,
    layout: &mut Layout,
    step: u64,
) -> Fallible<()> {
    if layout.oldest < step {
        let sql = "DELETE FROM journal WHERE step >= ?1 AND step < ?2";
        transaction.execute(sql, &[layout.oldest.into(), step.into()])?;
        (layout.oldest, layout.kept) = (step, layout.kept.max(step));
    }
    Ok(())
}

/// The ledger's head after the latest commit.
pub(crate) fn head(transaction: &Transaction, keys: &Keyring) -> Fallible<TreeHead> {
    Ok(latest(transaction, keys)?.head)
}

/// [`head`] without opening the commit's changes, for a reader that only compares it.
pub(crate) fn claimed_head(transaction: &Transaction) -> Fallible<TreeHead> {
    let sql = "SELECT step, mark, size, root FROM journal ORDER BY step DESC LIMIT 1";
    transaction
        .one(sql, &[], |row| Ok(Cursor::claimed(row)?.head))?
        .ok_or_else(empty)
}

pub(crate) fn latest(transaction: &Transaction, keys: &Keyring) -> Fallible<Cursor> {
    let sql = "SELECT step, mark, size, root, changes FROM journal ORDER BY step DESC LIMIT 1";
    let latest = transaction.one(sql, &[], |row| Cursor::open(keys, row))?;
    let (cursor, content) = latest.ok_or_else(empty)?;
    if content.starts_with(b"[") {
        return Ok(cursor);
    }
    Ok(cursor.with_effects(&content)?.0)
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

/// Shows `visit` each commit after `cursor`, and moves `cursor` to the last.
pub(crate) fn follow(
    transaction: &Transaction,
    keys: &Keyring,
    cursor: &mut Cursor,
    mut visit: impl FnMut(&Cursor, &Effects),
) -> Fallible<()> {
    let (after, mark) = (cursor.step, Some(cursor.mark));
    read_after(transaction, keys, after, mark, |next, effects| {
        visit(&next, effects);
        *cursor = next;
    })
}

/// Shows `visit` each commit whose changes the tree may lack, as `latest` tells.
pub(crate) fn read_tail(
    transaction: &Transaction,
    keys: &Keyring,
    latest: &Layout,
    mut visit: impl FnMut(&Effects),
) -> Fallible<()> {
    read_after(transaction, keys, latest.flushed, None, |_, it| visit(it))
}

/// Checks that the journal has the commits that `latest` says it has, and no others.
pub(crate) fn check(transaction: &Transaction, keys: &Keyring, latest: &Layout) -> Fallible<()> {
    transaction.scan(&COMMITS, Value::FIRST, Some(1), |row| {
        match row.integer::<u64>(0)? {
            step if step < latest.oldest => Err(damaged(step, "was put back")),
            _ => Ok(()),
        }
    })?;
    let before = latest.oldest.saturating_sub(1);
    read_after(transaction, keys, before, None, |_, _| {})
}

/// Reads the commits after `step`, whose `mark` may be known. They must form one chain.
fn read_after(
    transaction: &Transaction,
    keys: &Keyring,
    mut step: u64,
    mut mark: Option<u64>,
    mut visit: impl FnMut(Cursor, &Effects),
) -> Fallible<()> {
    transaction.scan(&COMMITS, step.into(), None, |row| {
        if row.integer::<u64>(0)? != step + 1 {
            return Err(missing(step + 1));
        }
        let (cursor, effects) = Cursor::read(keys, row)?;
        if mark.is_some_and(|mark| mark != effects.previous_mark) {
            return Err(damaged(step, "was replaced"));
        }
        (step, mark) = (cursor.step, Some(cursor.mark));
        visit(cursor, &effects);
        Ok(())
    })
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
        let (cursor, content) = Cursor::open(keys, row)?;
        let sealed = keys.seal(&cursor.context(), &content)?;
        resealed.push([cursor.step.into(), sealed.into()]);
        last = Some(cursor.step);
        Ok(())
    })?;
    transaction.execute_each(&UPDATE, resealed)?;
    Ok(last)
}

fn empty() -> Failure {
    Failure::damaged("its journal is empty")
}

pub(crate) fn missing(step: u64) -> Failure {
    damaged(step, "was removed")
}

fn damaged(step: u64, how: &str) -> Failure {
    Failure::damaged(format!("step {step} of its journal {how}"))
}
