//! Putting a backup in a store's place.
//!
//! The result is prepared in a draft beside the store, and then copied in by one transaction. That
//! transaction takes the store's write lock before the store is read, so it misses no commit.

mod former;

use std::fs;
use std::path::{Path, PathBuf};

use csb_envelope::Timestamp;
use csb_mem::{Event, TreeHead};
use rusqlite::backup::Backup;

pub use self::former::Former;
use crate::copies::{self, Scratch};
use crate::error::{Failure, Fallible};
use crate::witness::Point;
use crate::{Admin, Checks, Error, Store, file, journal, pool};

/// A restore whose result is yet to be put in place.
#[derive(Debug)]
#[non_exhaustive]
pub struct Restoring {
    /// A verified copy of the backup, less what the former store had erased.
    pub draft: Store,
    /// The backup's size and root.
    pub head: TreeHead,
    /// The backup's era.
    pub era: u64,
    /// The store that is being replaced, if it opens. Nothing commits to it meanwhile.
    pub former: Option<Former>,
    /// The latest era of the store that is being replaced. The draft must begin a later one.
    pub former_era: u64,
}

impl Restoring {
    /// Erases from the draft the grants that the former store has no trace of, for a caller who
    /// knows that it once had them. A restore records every grant again, unless it is erased.
    pub fn erase_untraced(&self, now: Timestamp) -> Result<(), Error> {
        let untraced = self.former.iter().flat_map(|former| &former.untraced);
        Ok(self.draft.erase_at_once(untraced.copied().collect(), now)?)
    }
}

impl Admin<'_> {
    /// Replaces the store, which may be open elsewhere, damaged or missing, with `backup`.
    ///
    /// `prepare` completes the draft, and is shown the former store's later records that pass
    /// `wanted`. Returns its answer, and where the former store is kept. Unless all of this
    /// succeeds, the store is as it was.
    pub fn restore_from<T, E: From<Error>>(
        self,
        backup: &Store,
        now: Timestamp,
        wanted: fn(&Event) -> bool,
        prepare: impl FnOnce(Restoring) -> Result<T, E>,
    ) -> Result<(T, Option<PathBuf>), E> {
        let store = self.store;
        let path = store.restorable_file(backup)?;
        let mut target = match file::connect(path) {
            Ok(connection) => Some(connection),
            Err(Failure(Error::Damaged(_))) => None,
            Err(_) if !path.exists() => None,
            Err(failure) => return Err(failure.0.into()),
        };
        let scratch = Scratch::take(path).map_err(Error::from)?;
        let (draft_path, kept) = (scratch.path("draft"), scratch.path("former"));
        let head = Admin::of(backup).backup(&draft_path)?;
        let draft = Store::open(&draft_path, store.keys.own())?;
        draft.read(|ledger, keys| draft.audit_ledger(ledger, keys, &Checks::new()))?;

        // The lock on the views keeps out rotations of the data key.
        let views = store.discard_views().map_err(Error::from)?;
        let source = file::connect(&draft_path).map_err(Error::from)?;
        let copy = target.as_mut().map(|target| lock(&source, target));
        let copy = copy.transpose().map_err(Error::from)?;
        let is_locked = copy.is_some();
        let restoring = store.draft_restore(&draft, head, is_locked, now, wanted)?;
        let answer = prepare(restoring)?;

        let install = || -> Fallible<Option<PathBuf>> {
            let point = Point::of(&draft.read(journal::latest)?);
            let replaced = store.keep_former(path, &kept, is_locked)?;
            let installed = store.without_views(views, || match copy {
                Some(copy) => store.copy_pages(&copy),
                None => {
                    file::start_over(path)?;
                    store.copy_pages(&Backup::new(&source, &mut file::connect(path)?)?)
                }
            });
            if installed.is_err() && is_locked {
                _ = replaced.as_deref().map(file::remove);
            }
            installed?;
            store.witness.iter().for_each(|file| file.advance(point));
            store.engine.flush_when_idle();
            Ok(replaced)
        };
        Ok((answer, install().map_err(Error::from)?))
    }
}

impl Store {
    fn restorable_file(&self, backup: &Self) -> Result<&Path, Error> {
        let (Some(path), Some(source)) = (self.engine.path(), backup.engine.path()) else {
            return Err(Error::Invalid(
                "only a store in a file is restored, from a backup in a file".into(),
            ));
        };
        let real = |path: &Path| path.canonicalize().ok();
        if real(path).is_some() && real(path) == real(source) {
            return Err(Error::Invalid(format!(
                "{} is the store itself; name a backup of it",
                path.display()
            )));
        }
        Ok(path)
    }

    /// Compares the draft with this store, and repeats there what this one did for good.
    fn draft_restore(
        &self,
        draft: &Self,
        head: TreeHead,
        is_locked: bool,
        now: Timestamp,
        wanted: fn(&Event) -> bool,
    ) -> Result<Restoring, Error> {
        let keys_of = |store: &Self| store.read(|transaction, _| crate::keys::sealed(transaction));
        let kept = match is_locked.then(|| keys_of(self)) {
            None | Some(Err(Error::Damaged(_) | Error::WrongKey)) => None,
            Some(kept) => Some(kept?),
        };
        let era = draft.read(journal::latest)?.era();
        let former = kept
            .as_ref()
            .map(|_| Former::read(self, draft, wanted))
            .transpose()?;
        if let Some(former) = &former {
            draft.erase_at_once(former.erased.clone(), now)?;
        }
        // A data key that has been destroyed here must not return. Its number may be in use again.
        if let Some(kept) = kept
            && keys_of(draft)?.iter().any(|key| !kept.contains(key))
        {
            draft.seal_under_new_key(now)?;
        }
        let former_era = former.as_ref().map_or(0, |former| former.era);
        Ok(Restoring {
            draft: draft.clone(),
            former_era: former_era.max(self.witnessed_era()?),
            head,
            era,
            former,
        })
    }

    /// Copies the file at `path` by way of `copy`: through SQLite if it `is_database`.
    fn keep_former(
        &self,
        path: &Path,
        copy: &Path,
        is_database: bool,
    ) -> Fallible<Option<PathBuf>> {
        if !path.exists() {
            return Ok(None);
        }
        let replaced = copies::next_replaced(path);
        let failed = |error| Failure::io(&replaced, error);
        if is_database {
            file::create(copy).map_err(failed)?;
            self.copy(&self.engine.read()?, copy)?;
        } else {
            fs::copy(path, copy).map_err(failed)?;
            file::sync(copy)?;
        }
        fs::rename(copy, &replaced).map_err(failed)?;
        file::sync_folder(&replaced)?;
        Ok(Some(replaced))
    }

    /// Runs `replace` while the views are empty and locked, so that they never describe a ledger
    /// that is gone.
    fn without_views(
        &self,
        discarded: pool::Transaction,
        replace: impl FnOnce() -> Fallible<()>,
    ) -> Fallible<()> {
        discarded.commit()?;
        let again = self.discard_views()?;
        replace()?;
        // The store is replaced, and this matters only if a query came between the two locks.
        _ = again.commit();
        Ok(())
    }
}

/// Begins a copy into `target`, and takes its write lock without copying a page.
///
/// SQLite holds the lock from a backup's first step until its last, and reads `source` afresh at
/// each step.
fn lock<'a, 'b>(
    source: &'a rusqlite::Connection,
    target: &'b mut rusqlite::Connection,
) -> Fallible<Backup<'a, 'b>> {
    file::use_log(target)?;
    let copy = Backup::new(source, target)?;
    crate::backup::step(&copy, 0)?;
    Ok(copy)
}
