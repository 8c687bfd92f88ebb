//! Copies of a home, taken and put back while the node runs.

use std::fs;
use std::path::{Path, PathBuf};

use csb_mem::{DataKey, TreeHead};
use csb_store::Store;
use serde::Serialize;

use crate::home::{self, CONFIG, DATABASE, DID, Home, KEYS, NOTICES, STORE, STORE_KEY};
use crate::later::Later;
use crate::{Builder, Error, Node};

/// What [`Builder::restore`] did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Restored {
    /// The backup's size and root.
    pub head: TreeHead,
    /// Where the store that was replaced is kept, if there was one.
    pub replaced: Option<PathBuf>,
    /// How many signed statements from after the backup were taken in again.
    pub reapplied: usize,
    /// What could not be carried over, each as a sentence.
    pub warnings: Vec<String>,
}

impl Node {
    /// Copies the home to the new directory `to`, holding up nothing. Returns the copy's head.
    ///
    /// The copy is a whole home, private keys included, so guard it as you do this one. Its store
    /// is in SQLite, even if this one is in PostgreSQL.
    pub fn backup(&self, to: impl AsRef<Path>) -> Result<TreeHead, Error> {
        let to = Home::at(to.as_ref())?;
        let to = to.path();
        let Some(home) = &self.0.home else {
            return Err(Error::home(
                to,
                "a node in memory has no home to copy here; create it in a home",
            ));
        };
        if fs::read_dir(to).is_ok_and(|mut files| files.next().is_some()) {
            return Err(Error::home(
                to,
                "is not empty, and a backup never overwrites; name a new directory",
            ));
        }
        home::make_private_directory(to).map_err(|error| Error::home(to, error))?;
        let head = self.ledger().backup(&to.join(STORE))?;
        // A key reaches the disk before any record names it, so the keys are copied second.
        copy_missing(home.path(), to)?;
        Ok(head)
    }
}

impl Builder {
    /// Puts `home` back as [`Node::backup`] found it, and opens it. The backup is verified first.
    ///
    /// `home` may be missing, damaged, or in use by nodes that then go on from the restored state.
    /// Its store is kept beside the new one, and the revocations, key statements, declarations and
    /// mapping decisions that it had gained are taken in again. **All else since the backup is
    /// forgotten**: spent uses, and, with a warning, blocks and pins. Files that `home` still has,
    /// such as its configuration, stay as they are.
    /// A home in PostgreSQL is refused.
    pub fn restore(
        self,
        backup: impl AsRef<Path>,
        home: impl AsRef<Path>,
    ) -> Result<(Node, Restored), Error> {
        let (backup, home) = (Home::at(backup.as_ref())?, Home::at(home.as_ref())?);
        if home.path().canonicalize().is_ok_and(|home| {
            backup
                .path()
                .canonicalize()
                .is_ok_and(|backup| backup == home)
        }) {
            return Err(Error::home(
                backup.path(),
                "is the home itself; name a backup of it",
            ));
        }
        if !backup.path().join(DID).exists() {
            return Err(Error::home(
                backup.path(),
                "there is no backup here; name a directory that `csb audit backup` made",
            ));
        }
        if backup.path().join(DATABASE).exists() {
            return Err(Error::home(
                backup.path(),
                "holds no store, which is in PostgreSQL; make a backup with `csb audit backup`",
            ));
        }
        if home.path().join(DATABASE).exists() {
            return Err(Error::home(
                home.path(),
                "is in PostgreSQL, which is not restored in place; stop every replica, run `csb audit backup NEW`, restore into the home NEW, and move that to an empty schema with `csb database move`",
            ));
        }
        let (did, source) = backup.open(None)?;
        let (key_path, path) = (home.path().join(STORE_KEY), home.path().join(STORE));
        let secret = home::read(&backup.path().join(STORE_KEY))?.unwrap_or_default();
        let key = DataKey::from_bytes(&secret).ok_or(csb_store::Error::WrongKey)?;
        let own = home::read(&key_path)?;
        if own.as_ref().is_some_and(|own| *own != secret) {
            return Err(Error::home(
                &key_path,
                "is not the backup's, so this is another home; restore into a new directory",
            ));
        }
        let head = source.verify()?;
        home::make_private_directory(home.path())
            .map_err(|error| Error::home(home.path(), error))?;

        let (mut later, mut warnings, mut replaced) = (Later::default(), Vec::new(), None);
        if path.exists() {
            let mut names =
                (1_u64..).map(|number| home.path().join(format!("{STORE}-replaced-{number}")));
            let kept = names.find(|name| !name.exists()).unwrap_or_default();
            match Store::open(&path, &key).and_then(|store| store.backup(&kept).map(|_| store)) {
                Ok(store) => later = Later::read(&store, head, &did)?,
                Err(csb_store::Error::Damaged(_) | csb_store::Error::WrongKey) => {
                    fs::copy(&path, &kept).map_err(|error| Error::home(&kept, error))?;
                    warnings.push("the old store cannot be read, so import again any revocation since the backup".into());
                }
                Err(other) => return Err(other.into()),
            }
            replaced = Some(kept);
        }
        let head = source.restore_to(&path, &key)?;
        copy_missing(backup.path(), home.path())?;

        let node = self.open(home.path())?;
        let reapplied = later.take_in(&node, &mut warnings)?;
        Ok((
            node,
            Restored {
                head,
                replaced,
                reapplied,
                warnings,
            },
        ))
    }
}

/// Copies each of a home's small files that `to` lacks. `did` makes it a home, so that goes last.
fn copy_missing(from: &Path, to: &Path) -> Result<(), Error> {
    let (keys, copies) = (from.join(KEYS), to.join(KEYS));
    home::make_private_directory(&copies).map_err(|error| Error::home(&copies, error))?;
    let listed = fs::read_dir(&keys).and_then(|files| {
        files
            .map(|file| Ok(Path::new(KEYS).join(file?.file_name())))
            .collect()
    });
    let listed: Vec<PathBuf> = listed.map_err(|error| Error::home(&keys, error))?;
    for name in listed
        .into_iter()
        .chain([STORE_KEY, CONFIG, NOTICES, DID].map(PathBuf::from))
    {
        if let Some(bytes) = home::read(&from.join(&name))?.filter(|_| !to.join(&name).exists()) {
            home::write_new(&to.join(&name), &bytes)?;
        }
    }
    Ok(())
}
