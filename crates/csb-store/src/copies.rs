//! The copies of a store that lie beside it: those that restores replaced, the draft of a restore
//! that was killed, and the file that a move to PostgreSQL closed.
//!
//! Erasure and rotation of the data key reach each one, or delete it.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use rusqlite::Connection;

use crate::engine::Engine;
use crate::error::{Failure, Fallible, readable};
use crate::pool::Pool;
use crate::{Error, Store, file, views};

const REPLACED: &str = "-replaced-";
const RESTORING: &str = "-restoring";
const LOCK: &str = "lock";

/// A free name for the store that a restore replaces at `path`.
pub(crate) fn next_replaced(path: &Path) -> PathBuf {
    let mut names = (1_u64..).map(|number| file::beside(path, &format!("{REPLACED}{number}")));
    names.find(|name| !name.exists()).unwrap_or_default()
}

/// The locked folder in which a restore prepares its result. Dropping it deletes the folder.
#[derive(Debug)]
pub(crate) struct Scratch {
    folder: PathBuf,
    _lock: File,
}

impl Scratch {
    /// Takes the folder of the store at `path`, and deletes what a killed restore left in it.
    pub(crate) fn take(path: &Path) -> Fallible<Self> {
        let folder = file::beside(path, RESTORING);
        let take = || -> io::Result<File> {
            fs::create_dir_all(&folder)?;
            let lock = File::create(folder.join(LOCK))?;
            lock.try_lock().map_err(|error| match error {
                TryLockError::WouldBlock => io::Error::other("a restore is under way"),
                TryLockError::Error(error) => error,
            })?;
            for entry in fs::read_dir(&folder)? {
                let entry = entry?;
                if entry.file_name() != LOCK {
                    fs::remove_file(entry.path())?;
                }
            }
            Ok(lock)
        };
        let _lock = take().map_err(|error| Failure::io(&folder, error))?;
        Ok(Self { folder, _lock })
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.folder);
    }
}

impl Store {
    /// The stores that restores have replaced here.
    pub(crate) fn replaced_files(&self) -> Fallible<Vec<PathBuf>> {
        let Some(own) = self.own_file() else {
            return Ok(Vec::new());
        };
        let prefix = file::beside(&own, REPLACED);
        let is_replaced = |path: &PathBuf| {
            let path = path.to_string_lossy();
            let number = path.strip_prefix(&*prefix.to_string_lossy());
            number.is_some_and(|number| number.parse::<u64>().is_ok())
        };
        let folder = own.parent().unwrap_or(&own);
        let listed: io::Result<Vec<_>> = fs::read_dir(folder)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let listed = listed.map_err(|error| Failure::io(folder, error))?;
        Ok(listed.into_iter().filter(is_replaced).collect())
    }

    /// Runs `job` on the replaced store at `path`. `None` if that store is too damaged for it.
    pub(crate) fn in_replaced<T>(
        &self,
        path: &Path,
        job: impl FnOnce(&Self) -> Fallible<T>,
    ) -> Fallible<Option<T>> {
        let mut replaced = self.clone();
        replaced.engine = Engine::Sqlite(Pool::of_ledger(path.into()));
        replaced.views = views::pool_of_one(Connection::open_in_memory()?)?;
        replaced.witness = None;
        readable(job(&replaced))
    }

    /// Runs `scrub` on each replaced store, and deletes every copy that it cannot be run on.
    pub(crate) fn scrub_copies(&self, scrub: impl Fn(&Self) -> Fallible<()>) -> Fallible<()> {
        let Some(own) = self.own_file() else {
            return Ok(());
        };
        if file::beside(&own, RESTORING).exists() {
            drop(Scratch::take(&own)?);
        }
        for path in self.replaced_files()? {
            let scrub = |replaced: &Self| scrub(replaced).and_then(|()| replaced.empty_logs());
            if self.in_replaced(&path, scrub)?.is_none() {
                tracing::warn!(path = %path.display(), "deleted a damaged copy of the store, which could not be erased in part");
                file::remove(&path)?;
            }
        }
        if self.engine.is_remote() && matches!(file::connect(&own), Err(Failure(Error::Moved))) {
            file::remove(&own)?;
        }
        Ok(())
    }

    /// Drops the old copies of overwritten pages, or fails if a reader still needs them.
    pub(crate) fn empty_logs(&self) -> Fallible<()> {
        self.engine.forget_overwritten()?;
        self.views.empty_log()
    }

    /// Where the store's file is, or was before a move. The views are named after it.
    fn own_file(&self) -> Option<PathBuf> {
        let views = self.views.path()?;
        let name = views.file_name()?.to_str()?.strip_suffix("-views")?;
        Some(views.with_file_name(name))
    }
}
