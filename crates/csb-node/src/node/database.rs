//! Moving a home's store to PostgreSQL.

use std::fs::{self, File};
use std::path::Path;

use csb_mem::Progress;
use csb_store::Admin;

use crate::error::Error;
use crate::home::config_file::LiveConfig;
use crate::home::database::{Database, MOVING};
use crate::home::{self, DATABASE, DID, Home};
use crate::node::Node;
use crate::node::builder::Builder;

impl Builder {
    /// Reaches the home's [`Database`] at `url`, in place of the one in the environment.
    pub fn with_database_url(mut self, url: &str) -> Self {
        self.database_url = Some(String::from(url).into());
        self
    }

    /// Moves the store of `home` from SQLite to `to`, verifies it there, and opens the home.
    ///
    /// Nodes that have the old file open answer `unavailable` from then on, until they are opened
    /// again. However the move ends, the store is in service in exactly one place.
    pub fn move_to_postgres(
        self,
        home: impl AsRef<Path>,
        to: &Database,
        progress: impl Fn(Progress) + Send + Sync + 'static,
    ) -> Result<Node, Error> {
        let home = Home::at(home.as_ref())?;
        let url = self.database_url.as_deref().map(String::as_str);
        LiveConfig::of(&home)?;
        let (_, store) = home.open(url)?;
        let (did, moving) = (home.path().join(DID), home.path().join(MOVING));
        let lock = File::open(&did).map_err(|error| Error::home(&did, error))?;
        lock.try_lock().map_err(|error| {
            Error::home(
                home.path(),
                format_args!("cannot be locked ({error}); wait for any other move of it to end"),
            )
        })?;
        if home.path().join(DATABASE).exists() {
            return Err(Error::home(
                home.path(),
                "is in PostgreSQL already; to move it elsewhere, back it up and move the backup",
            ));
        }
        // The draft of a move that has closed the file meanwhile must not be replaced.
        store.head()?;

        let at = to.locate(url)?;
        let text = toml::to_string(to).map_err(|error| Error::home(&moving, error))?;
        _ = fs::remove_file(&moving);
        home::write_new(&moving, text.as_bytes())?;
        if let Err(failure) = Admin::of(&store.with_progress(progress)).move_to_postgres(&at) {
            if store.head().is_ok() {
                _ = fs::remove_file(&moving);
            }
            return Err(failure.into());
        }
        drop((store, lock));
        self.open(home.path())
    }
}
