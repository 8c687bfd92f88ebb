//! The entries' embeddings. Each is sealed, since a vector tells much of its sentence.

use csb_mem::AuditId;
use csb_mem::storage::Keyring;
use rusqlite::{OptionalExtension, params};

use super::rows::in_views;
use crate::error::{Failure, Fallible};
use crate::pool::Transaction;

/// Which model made the vectors, and the position up to which every entry has one.
pub(crate) fn extent(views: &Transaction) -> Fallible<Option<(String, u64)>> {
    in_views(|| {
        Ok(views
            .sql("SELECT model, size FROM embedding")?
            .query_row([], |row| row.try_into())
            .optional()?)
    })
}

pub(crate) fn set_extent(views: &Transaction, model: &str, size: u64) -> Fallible<()> {
    in_views(|| {
        views.sql("DELETE FROM embedding")?.execute([])?;
        views
            .sql("INSERT INTO embedding VALUES (?1, ?2)")?
            .execute(params![model, size])?;
        Ok(())
    })
}

pub(crate) fn read(
    views: &Transaction,
    keys: &Keyring,
    model: &str,
    id: AuditId,
) -> Fallible<Vec<f32>> {
    let sealed: Option<Vec<u8>> = in_views(|| {
        let mut sql = views.sql("SELECT sealed FROM vectors WHERE position = ?1")?;
        Ok(sql
            .query_row([id.position()], |row| row.get(0))
            .optional()?)
    })?;
    let bytes = sealed.and_then(|sealed| keys.open(&context(model, id), &sealed).ok());
    let bytes = bytes.ok_or_else(|| {
        Failure::view(format!(
            "the embedding of record {id} was edited or removed"
        ))
    })?;
    Ok(bytes
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(f32::from_le_bytes)
        .collect())
}

pub(crate) fn put(
    views: &Transaction,
    keys: &Keyring,
    model: &str,
    id: AuditId,
    vector: &[f32],
) -> Fallible<()> {
    let bytes: Vec<u8> = vector
        .iter()
        .flat_map(|number| number.to_le_bytes())
        .collect();
    let sealed = keys.seal(&context(model, id), &bytes)?;
    in_views(|| {
        let sql =
            "INSERT INTO vectors VALUES (?1, ?2) ON CONFLICT (position) DO UPDATE SET sealed = ?2";
        views.sql(sql)?.execute(params![id.position(), sealed])?;
        Ok(())
    })
}

/// Seals every vector under the newest key, which is much quicker than making them again.
pub(crate) fn reseal(views: &Transaction, keys: &Keyring) -> Fallible<()> {
    let Some((model, _)) = extent(views)? else {
        return Ok(());
    };
    let ids = in_views(|| {
        let mut sql = views.sql("SELECT position FROM vectors")?;
        Ok(sql
            .query_map([], |row| row.get(0).map(AuditId::new))?
            .collect::<Result<Vec<_>, _>>()?)
    })?;
    for id in ids {
        match read(views, keys, &model, id) {
            Ok(vector) => put(views, keys, &model, id, &vector)?,
            // They are another store's, or damaged. Either way they must not stop a rotation.
            Err(_) => return clear(views),
        }
    }
    Ok(())
}

pub(super) fn remove(views: &Transaction, ids: impl Iterator<Item = AuditId>) -> Fallible<()> {
    in_views(|| {
        let mut sql = views.sql("DELETE FROM vectors WHERE position = ?1")?;
        for id in ids {
            sql.execute([id.position()])?;
        }
        Ok(())
    })
}

pub(super) fn remove_oldest(views: &Transaction, count: u64) -> Fallible<()> {
    in_views(|| {
        let sql = "DELETE FROM vectors WHERE position <= ?1";
        Ok(views.sql(sql)?.execute([count]).map(drop)?)
    })
}

pub(crate) fn clear(views: &Transaction) -> Fallible<()> {
    in_views(|| {
        Ok(views
            .connection()?
            .execute_batch("DELETE FROM vectors; DELETE FROM embedding;")?)
    })
}

fn context(model: &str, id: AuditId) -> Vec<u8> {
    format!("vector {id} {model}").into_bytes()
}
