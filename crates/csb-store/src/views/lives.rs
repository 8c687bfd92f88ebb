//! Each delegation's [`Life`], stored under the position of the record that began it.

use csb_mem::storage::{Order, Thread};
use csb_mem::{AuditId, Life, Record};

use super::rows::{Rows, Table};
use crate::error::{Failure, Fallible};

/// The life that the record `id` of `thread` belongs to, and where that began.
pub(crate) fn find(rows: &Rows<'_>, thread: Thread, id: AuditId) -> Fallible<Option<(u64, Life)>> {
    let mut found = None;
    rows.seek(
        Table::Lives,
        key(rows, thread),
        id.position(),
        Order::Descending,
        |since, value| {
            found = Some((since, read(value)?));
            Ok(false)
        },
    )?;
    Ok(found)
}

pub(super) fn put(rows: &mut Rows<'_>, thread: Thread, since: u64, life: &Life) -> Fallible<()> {
    let value = serde_json::json!([
        life.created,
        life.kind,
        life.expires_at,
        life.open,
        life.ended
    ])
    .to_string();
    rows.update(Table::Lives, key(rows, thread), since, |_| value.into())
}

/// Has the delegation of `record` go on from `life`, if its earlier records have been dropped.
pub(super) fn carry_over(rows: &mut Rows<'_>, record: &Record, life: &Life) -> Fallible<()> {
    let id = record.leaf().id();
    match record.leaf().thread().zip(record.payload()) {
        Some((thread, _)) if *life != Life::default() && find(rows, thread, id)?.is_none() => {
            put(rows, thread, id.position(), life)
        }
        _ => Ok(()),
    }
}

pub(crate) fn read(value: &[u8]) -> Fallible<Life> {
    let mut life = Life::default();
    (
        life.created,
        life.kind,
        life.expires_at,
        life.open,
        life.ended,
    ) = serde_json::from_slice(value)
        .map_err(|_| Failure::view("a delegation's status cannot be read"))?;
    Ok(life)
}

/// A term's name begins with 0 or 1, so the file does not show which term is this thread's.
fn key(rows: &Rows<'_>, thread: Thread) -> i64 {
    rows.blind(&[b"life", &thread.as_bytes()[..]].concat())
}
