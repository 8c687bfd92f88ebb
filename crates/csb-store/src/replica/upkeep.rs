//! Jobs on the whole working state, each done in many short commits.

use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use csb_table::Storage;

use super::{Patience, Replica};
use crate::error::Fallible;
use crate::journal::Layout;
use crate::paged::Pace;
use crate::{Error, State};

/// About how many bytes of rows one commit of a copy takes.
const COPY_BYTES: usize = 1 << 20;

impl<S: State> Replica<S> {
    /// Replaces every row with the rows of `other`, which it only reads.
    ///
    /// This takes many commits, so it is for a draft that nothing else uses, and for an `other`
    /// that nothing writes meanwhile.
    pub fn copy_state_from<O: State>(&self, other: &Replica<O>) -> Result<(), Error> {
        if self.backlog.is_some() || other.backlog.is_some() {
            return Err(Error::Invalid(
                "a replica in memory has no stored rows to copy or replace".into(),
            ));
        }
        self.in_batch(Patience::Wait, |local, mut batch| {
            let cursor = &batch.synced.cursor;
            self.paged.rows().remove_all(&batch.transaction, cursor)?;
            local.attach();
            batch.appender.pace = Pace::AtOnce;
            Ok((batch, ()))
        })?;
        let mut after = Vec::new();
        loop {
            let rows = other.read(|_| rows_after(&*other.paged, &after))?;
            let Some((last, _)) = rows.last() else {
                return Ok(());
            };
            after.clone_from(last);
            let put = |(key, value)| self.paged.set(key, Some(value));
            self.write(|_, _| rows.into_iter().for_each(put))?;
        }
    }

    /// Commits until neither the journal nor a page holds anything of a row that has been replaced
    /// or removed before this call.
    pub(crate) fn drop_old_values(&self) -> Result<(), Error> {
        if self.backlog.is_some() {
            return Ok(());
        }
        let (changed, _) = self.hurry()?;
        // A sweep's commits name the keys that it passes, so they must go too.
        let swept = self.hurry_until(|layout| layout.flushed >= changed)?;
        self.hurry_until(|layout| layout.oldest > swept).map(drop)
    }

    fn hurry_until(&self, is_done: impl Fn(&Layout) -> bool) -> Result<u64, Error> {
        loop {
            match self.hurry()? {
                (step, Some(layout)) if is_done(&layout) => return Ok(step),
                _ => leave_a_gap(),
            }
        }
    }

    /// Makes one hurried commit. Returns the step and the layout of the commit before it.
    fn hurry(&self) -> Result<(u64, Option<Layout>), Error> {
        let hurry = |_: &mut _, mut batch: super::Batch| -> Fallible<_> {
            batch.appender.pace = batch.appender.pace.max(Pace::Hurried);
            let cursor = batch.synced.cursor.clone();
            Ok((batch, (cursor.step, cursor.layout)))
        };
        Ok(self.in_batch(Patience::Wait, hurry)?.unwrap_or_default())
    }
}

/// Lets writers in other processes, which poll for the lock, have a turn during a long job.
pub(crate) fn leave_a_gap() {
    std::thread::sleep(Duration::from_millis(2));
}

fn rows_after(storage: &dyn Storage, key: &[u8]) -> Vec<(Vec<u8>, Vec<u8>)> {
    let (mut rows, mut bytes) = (Vec::<(Vec<u8>, Vec<u8>)>::new(), 0);
    while bytes < COPY_BYTES {
        let last = rows.last().map_or(key, |(key, _)| key);
        let Some((key, value)) = storage.first((Excluded(last), Unbounded)) else {
            break;
        };
        bytes += size_of::<(Vec<u8>, Vec<u8>)>() + key.len() + value.len();
        rows.push((key, value));
    }
    rows
}
