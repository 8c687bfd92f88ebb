//! Writes that share one transaction.

use std::sync::{Arc, OnceLock};

use super::Appender;
use super::local::{Local, Synced};
use crate::engine::{Commit, Transaction};
use crate::error::{Failure, Fallible};
use crate::journal::{self, Cursor};
use crate::paged::{Pace, Paged};
use crate::witness::Point;
use crate::{Error, State, Store};

/// Writes that share one transaction. It owns `Synced`, so only a commit can give that back.
#[derive(Debug)]
pub(super) struct Batch {
    pub(super) transaction: Transaction,
    pub(super) synced: Synced,
    pub(super) appender: Appender,
    pub(super) members: usize,
    pub(super) outcome: Arc<OnceLock<Result<(), Error>>>,
}

impl Batch {
    /// Brings `local` to the latest commit, under the write lock that `transaction` holds.
    pub(super) fn begin(
        store: &Store,
        local: &mut Local<impl State>,
        transaction: Transaction,
        from: Option<Cursor>,
    ) -> Fallible<Self> {
        // Another process of this home may have made the commit that is lost, so each batch asks.
        let witnessed = store.witnessed()?;
        let mut synced = local.sync(store, &transaction, from, witnessed)?;
        synced.tail.catch_up(&transaction, synced.cursor.head)?;
        let mut appender = Appender::after(synced.tail.size());
        appender.is_rolled_back = synced.has_lost(witnessed, &transaction)?;
        if synced.cursor.layout.is_none() {
            appender.pace = Pace::AtOnce;
        }
        Ok(Self {
            transaction,
            synced,
            appender,
            members: 0,
            outcome: Arc::default(),
        })
    }

    /// Runs one member's `change`. If a read in it fails, the whole batch is lost.
    pub(super) fn run<S: State, T>(
        mut self,
        local: &mut Local<S>,
        change: impl FnOnce(&mut S, &mut Appender) -> T,
    ) -> Fallible<(Self, T)> {
        let change = |state: &mut S| change(state, &mut self.appender);
        let (transaction, value) = local.run(self.transaction, &self.synced, change)?;
        self.transaction = transaction;
        Ok((self, value))
    }

    pub(super) fn commit(self, store: &Store, paged: &Paged) -> Fallible<Synced> {
        let (transaction, appender, mut synced) = (self.transaction, self.appender, self.synced);
        let mut rows = paged.rows();
        if !rows.has_uncommitted() && appender.drafts().is_empty() && appender.pace == Pace::Steady
        {
            return Ok(synced);
        }
        let _span = tracing::debug_span!(
            "commit",
            writers = self.members,
            records = appender.drafts().len()
        )
        .entered();

        let (mut latest, keys) = (synced.cursor.clone(), &synced.keys);
        if let Some(era) = appender.new_era_after {
            latest.begin_era_after(era);
        }
        let effects = rows.flush(&transaction, keys, &latest, appender.pace)?;
        let note_head = |transaction: &Transaction, head| {
            synced.cursor = journal::append(transaction, keys, &latest, &effects, head)?;
            Ok(())
        };
        let drafts = appender.drafts();
        if let Commit::Unanswered(failure) =
            synced.tail.commit(transaction, keys, drafts, note_head)?
        {
            confirm(store, &synced.cursor, failure)?;
        }
        // A store that was rolled back must not outgrow what its witness saw.
        if let Some(witness) = &store.witness
            && (!appender.is_rolled_back || appender.new_era_after.is_some())
        {
            witness.advance(*synced.witnessed.insert(Point::of(&synced.cursor)));
        }
        Ok(synced)
    }
}

/// Finds out whether a commit whose answer was lost, with `failure`, was made all the same.
///
/// Whoever gets the write lock knows that it has ended, one way or the other. A commit of nothing
/// on top of it then shows that it is as durable as any, since one can be seen before a standby has it.
fn confirm(store: &Store, commit: &Cursor, failure: Failure) -> Fallible<()> {
    let is_made = store.write(|transaction, keys| {
        if !journal::holds(transaction, commit)? {
            return Ok(false);
        }
        let latest = journal::latest(transaction, keys)?;
        journal::append_head(transaction, keys, &latest, latest.head).map(|()| true)
    });
    match (is_made, failure.0) {
        (Ok(true), _) => Ok(()),
        (_, Error::Unavailable(cause)) => Err(Error::unavailable(format_args!(
            "a commit was not answered, and may have been made ({cause})"
        ))
        .into()),
        (_, other) => Err(other.into()),
    }
}
