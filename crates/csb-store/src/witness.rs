//! A small file, apart from the database, that names the latest commit and so shows a rollback.
//!
//! The file is written after the commit is on disk. A crash can leave it behind the store, or
//! empty, and never ahead.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use csb_mem::TreeHead;
use csb_mem::storage::Keyring;

use crate::engine::Transaction;
use crate::error::{Failure, Fallible};
use crate::journal::{self, Cursor};
use crate::{Admin, Error, Store, ledger};

#[derive(Debug)]
pub(crate) struct Witness(PathBuf);

/// A point in a store's history.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Point {
    /// See [`Cursor::era`].
    pub(crate) era: u64,
    head: TreeHead,
}

impl Point {
    pub(crate) fn of(cursor: &Cursor) -> Self {
        Self {
            era: cursor.era(),
            head: cursor.head,
        }
    }

    /// Whether the store, whose latest commit is `latest`, has lost this point.
    pub(crate) fn is_lost(self, transaction: &Transaction, latest: &Cursor) -> Fallible<bool> {
        if self.era != latest.era() {
            return Ok(self.era > latest.era());
        }
        Ok(!ledger::extends(transaction, self.head, latest.head)?)
    }

    fn read(file: &File) -> io::Result<Option<Self>> {
        let mut bytes = Vec::with_capacity(256);
        file.take(256).read_to_end(&mut bytes)?;
        let parse = |line: &str| {
            let mut words = line.split(' ');
            let era: u16 = words.next()?.parse().ok()?;
            let head = TreeHead::new(words.next()?.parse().ok()?, words.next()?.parse().ok()?);
            let era = era.into();
            Some(Self { era, head })
        };
        let text = String::from_utf8_lossy(&bytes);
        Ok(text.lines().next().and_then(parse))
    }
}

impl Witness {
    /// The latest point that was committed here. Call it before a reading transaction begins.
    pub(crate) fn read(&self) -> Fallible<Option<Point>> {
        let read = |file: File| file.lock_shared().and_then(|()| Point::read(&file));
        match File::open(&self.0).and_then(read) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            outcome => outcome.map_err(|error| Failure::io(&self.0, error)),
        }
    }

    /// Notes `point`, unless another process has noted a later one. The commit stands if this fails.
    pub(crate) fn advance(&self, point: Point) {
        let order = |point: Point| (point.era, point.head.size());
        let write = || -> io::Result<()> {
            let mut options = OpenOptions::new();
            #[cfg(unix)]
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
            options.read(true).write(true).create(true).truncate(false);
            let mut file = options.open(&self.0)?;
            file.lock()?;
            if Point::read(&file)?.is_some_and(|noted| order(noted) >= order(point)) {
                return Ok(());
            }
            let (era, size) = order(point);
            file.rewind()?;
            file.write_all(format!("{era:05} {size:020} {}\n", point.head.root()).as_bytes())
        };
        if let Err(error) = write() {
            tracing::warn!(%error, path = %self.0.display(), "could not note the latest commit");
        }
    }
}

impl Admin<'_> {
    /// A handle on the store that notes each commit in the file `path`, and holds the store to what
    /// that file says.
    pub fn with_witness(self, path: &Path) -> Store {
        let mut store = self.store.clone();
        store.witness = Some(Arc::new(Witness(path.into())));
        store
    }
}

impl Store {
    /// The latest era that the home has noted, or 0. Each restore begins a later era, which tells it
    /// from a rollback.
    pub fn witnessed_era(&self) -> Result<u64, Error> {
        Ok(self.witnessed()?.map_or(0, |point| point.era))
    }

    /// Fails with [`Error::RolledBack`] if the store has lost a commit that was made here.
    pub fn check_not_rolled_back(&self) -> Result<(), Error> {
        let point = self.witnessed()?;
        self.read(|transaction, keys| require(point, transaction, keys))
    }

    pub(crate) fn witnessed(&self) -> Fallible<Option<Point>> {
        self.witness
            .as_ref()
            .map_or(Ok(None), |witness| witness.read())
    }
}

/// Requires that the store holds `point`, which was read before `transaction` began.
pub(crate) fn require(
    point: Option<Point>,
    transaction: &Transaction,
    keys: &Keyring,
) -> Fallible<()> {
    match point {
        Some(point) if point.is_lost(transaction, &journal::latest(transaction, keys)?)? => {
            Err(Error::RolledBack.into())
        }
        _ => Ok(()),
    }
}
