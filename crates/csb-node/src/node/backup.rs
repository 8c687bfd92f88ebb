//! Copies of a home, taken while the node runs.

use std::path::{Path, PathBuf};

use csb_mem::TreeHead;
use csb_store::Admin;

use crate::error::Error;
use crate::home::{self, CONFIG, Home, KEYS, Making, NOTICES, STORE, STORE_KEY};
use crate::node::Node;

impl Node {
    /// Copies the home to the new directory `to`, holding up nothing. Returns the copy's head.
    ///
    /// The copy is a whole home, private keys included, so guard it as you do this one. Its store
    /// is in SQLite, even if this one is in PostgreSQL. A backup that fails or is killed is no
    /// home, and can be made again in the same directory.
    pub fn backup(&self, to: impl AsRef<Path>) -> Result<TreeHead, Error> {
        let to = Home::at(to.as_ref())?;
        let Some(home) = &self.0.home else {
            return Err(Error::home(
                to.path(),
                "a node in memory has no home to copy here; create it in a home",
            ));
        };
        let unfinished = to.begin(Making::Backup)?;
        let head = Admin::of(self.ledger()).backup(&to.path().join(STORE))?;
        // A key reaches the disk before any record names it, so the keys are copied second.
        copy_missing(home, &to, &[])?;
        unfinished.finish(self.did())?;
        Ok(head)
    }
}

/// Copies each of a home's keys and settings that `to` lacks, but for those that would become `barred`.
pub(super) fn copy_missing(from: &Home, to: &Home, barred: &[PathBuf]) -> Result<(), Error> {
    let (keys, copies) = (from.path().join(KEYS), to.path().join(KEYS));
    home::make_private_directory(&copies).map_err(|error| Error::home(&copies, error))?;
    let keys = home::names_in(&keys).map_err(|error| Error::home(&keys, error))?;
    let whole = keys.iter().filter(|name| !name.ends_with(home::PARTIAL));
    let names = whole.map(|name| Path::new(KEYS).join(name));
    for name in names.chain([STORE_KEY, CONFIG, NOTICES].map(PathBuf::from)) {
        let copy = to.path().join(&name);
        if !copy.exists()
            && !barred.contains(&copy)
            && let Some(bytes) = home::read(&from.path().join(&name))?
        {
            home::write_new(&copy, &bytes)?;
        }
    }
    Ok(())
}
