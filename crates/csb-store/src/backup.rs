//! Copies of a store, taken and put back while it is in use.

use std::fs::File;
use std::path::Path;

use csb_mem::{DataKey, TreeHead};
use rusqlite::Connection;
use rusqlite::backup::{Backup, StepResult};

use crate::engine::Transaction;
use crate::error::{Failure, Fallible};
use crate::{Checks, Error, Store, file, journal, pool, schema};

const PAGES_PER_STEP: i32 = 4096;

impl Store {
    /// Copies one moment of the store to a new file, holding up no commit. Returns the copy's head.
    ///
    /// The copy is a store in SQLite, whatever this one is in, and opens only with the same key.
    /// The file appears whole or not at all.
    #[doc(hidden)]
    pub fn backup(&self, to: &Path) -> Result<TreeHead, Error> {
        if to.exists() {
            return Err(Error::Invalid(format!(
                "{} exists already; name a new file for the backup",
                to.display()
            )));
        }
        let failed = |error| Failure::io(to, error);
        let to = std::path::absolute(to).map_err(failed)?;
        let folder = to.parent().unwrap_or(&to);
        let draft = tempfile::NamedTempFile::new_in(folder).map_err(failed)?;
        let head = self.read(|transaction, keys| {
            let head = journal::head(transaction, keys)?;
            self.copy(transaction, draft.path())?;
            let copy = file::connect(draft.path())?;
            file::use_log(&copy)?;
            copy.close().map_err(|(_, error)| error)?;
            Ok(head)
        })?;
        draft
            .persist_noclobber(&to)
            .map_err(|error| failed(error.error))?;
        if cfg!(unix) {
            File::open(folder)
                .and_then(|folder| folder.sync_all())
                .map_err(failed)?;
        }
        Ok(head)
    }

    /// Makes the store at `path` what this one is, after [verifying](Self::verify) this one's ledger.
    ///
    /// That store may be open elsewhere, damaged or missing. Its replicas wait for one commit, and
    /// then go on from the restored state. **Everything since the backup is forgotten there**,
    /// revocations and spent uses included. `key` must be this store's, and is that one's after.
    #[doc(hidden)]
    pub fn restore_to(&self, path: &Path, key: &DataKey) -> Result<TreeHead, Error> {
        if self.engine.is_remote() {
            return Err(Error::Invalid(
                "a store in PostgreSQL is no backup; back it up to a file, and restore that".into(),
            ));
        }
        let target = Self::at(path, key)?;
        let is_same = |own: &Path| {
            own.canonicalize()
                .is_ok_and(|own| path.canonicalize().is_ok_and(|path| path == own))
        };
        if self.engine.path().is_some_and(is_same) {
            return Err(Error::Invalid(format!(
                "{} is the store itself; name a backup of it",
                path.display()
            )));
        }
        self.read(|transaction, keys| {
            target.keys.ring(transaction)?;
            let head = self.audit_ledger(transaction, keys, &Checks::new())?.head;
            if !path.exists() {
                file::create(path).map_err(|error| Failure::io(path, error))?;
            }
            let connection = match file::connect(path) {
                Err(Failure(Error::Damaged(_))) => {
                    file::reset(path).and_then(|()| file::connect(path))
                }
                outcome => outcome,
            }?;
            file::use_log(&connection)?;
            let views = target.discard_views()?;
            schema::check_not_newer(&connection)?;
            self.copy(transaction, path)?;
            views.commit()?;
            Ok(head)
        })
    }

    fn copy(&self, from: &Transaction, to: &Path) -> Fallible<()> {
        match from {
            Transaction::Sqlite(from) => self.copy_pages(from, &mut file::connect(to)?),
            #[cfg(feature = "postgres")]
            Transaction::Postgres(_) => {
                let size = journal::claimed_head(from)?.size();
                let to =
                    crate::engine::Engine::Sqlite(pool::Pool::of_file(to.into(), file::connect))
                        .create()?;
                crate::copy::tables(from, &to, |done| self.report("copying", done, size))?;
                to.commit()
            }
        }
    }

    /// The open transaction keeps SQLite from starting over whenever someone commits.
    fn copy_pages(&self, from: &pool::Transaction, to: &mut Connection) -> Fallible<()> {
        let backup = Backup::new(from.connection()?, to)?;
        loop {
            let step = backup.step(PAGES_PER_STEP)?;
            let pages = |count: i32| u64::try_from(count).unwrap_or(0);
            let progress = backup.progress();
            self.report(
                "copying",
                pages(progress.pagecount - progress.remaining),
                pages(progress.pagecount),
            );
            match step {
                StepResult::Done => return Ok(()),
                StepResult::More => {}
                _ => return Err(Error::unavailable("another writer kept the file locked").into()),
            }
        }
    }
}
