//! A home whose store is in PostgreSQL.

use std::env;
use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use csb_mem::{DataKey, Progress};
use csb_store::{Postgres, Store};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::config_file::LiveConfig;
use crate::home::{self, DATABASE, DID, Home, STORE};
use crate::{Builder, Error, Node};

/// [`DATABASE`], while the old store may still be in service.
const MOVING: &str = "database.toml.moving";

const VIEWS: &str = "csb.db-views";

/// Where in PostgreSQL a home's store is. The home keeps this in `database.toml`.
///
/// It names the environment variable that holds the URL, so that no file holds the password.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Database {
    url_env: String,
    schema: String,
    #[serde(with = "csb_envelope::duration")]
    timeout: Duration,
}

impl Database {
    /// The schema `csb`, at the URL in `CSB_DATABASE_URL`, with a timeout of 5 s.
    pub fn new() -> Self {
        Self {
            url_env: "CSB_DATABASE_URL".into(),
            schema: "csb".into(),
            timeout: Duration::from_secs(5),
        }
    }

    /// Reads the URL from the environment variable `name`.
    pub fn with_url_env(mut self, name: &str) -> Self {
        self.url_env = name.into();
        self
    }

    /// Keeps the tables in this schema. Each home needs its own.
    pub fn with_schema(mut self, name: &str) -> Self {
        self.schema = name.into();
        self
    }

    /// Waits this long for a connection or an answer.
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    fn locate(&self, url: Option<&str>) -> Result<Postgres, csb_store::Error> {
        let (name, invalid) = (&self.url_env, csb_store::Error::Invalid);
        // What is not a name may be the URL itself, so it is neither shown nor stored.
        if name.is_empty()
            || !name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        {
            return Err(invalid("`url_env` is not the name of an environment variable; put the URL in one, such as CSB_DATABASE_URL, and give only its name".into()));
        }
        let url = url
            .map(String::from)
            .or_else(|| env::var(name).ok())
            .map(Zeroizing::new);
        let url = url.filter(|url| !url.is_empty()).ok_or_else(|| {
            invalid(format!("the environment variable {name} is not set; set it to the database's postgres:// URL"))
        })?;
        Postgres::new(&url)?
            .with_schema(&self.schema)?
            .with_timeout(self.timeout)
    }
}

impl Default for Database {
    fn default() -> Self {
        Self::new()
    }
}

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
        if let Err(failure) = store.with_progress(progress).move_to_postgres(&at) {
            if store.head().is_ok() {
                _ = fs::remove_file(&moving);
            }
            return Err(failure.into());
        }
        drop((store, lock));
        self.open(home.path())
    }
}

impl Home {
    pub(crate) fn open_store(&self, key: &DataKey, url: Option<&str>) -> Result<Store, Error> {
        let path = self.path().join(DATABASE);
        if !path.exists() {
            // Closing the file is the moment of a move, and whoever finds it closed does the rest.
            match Store::open(&self.path().join(STORE), key) {
                Err(csb_store::Error::Moved) => self.finish_move(&path)?,
                outcome => return Ok(outcome?),
            }
        }
        let text = self.read_text(DATABASE)?.unwrap_or_default();
        // The parser's message could quote a URL that was pasted here.
        let database: Database = toml::from_str(&text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start));
            let line = before.unwrap_or_default().matches('\n').count() + 1;
            Error::home(&path, format_args!("line {line} is mistaken; the members are `url_env`, `schema` and `timeout`, each in quotes"))
        })?;
        let open = |at| Store::open_postgres(&at, &self.path().join(VIEWS), key);
        match database.locate(url).and_then(open) {
            // A mistaken URL is a fault of the home, and not of what was asked of it.
            Err(csb_store::Error::Invalid(fault)) => Err(Error::home(&path, fault)),
            outcome => Ok(outcome?),
        }
    }

    fn finish_move(&self, path: &Path) -> Result<(), Error> {
        let renamed = fs::rename(self.path().join(MOVING), path);
        if renamed.is_ok() {
            home::sync_directory_of(path).map_err(|error| Error::home(path, error))?;
        }
        match renamed {
            Err(error) if !path.exists() => Err(Error::home(
                path,
                format_args!(
                    "must say where in PostgreSQL the store was moved ({error}); write it again, or copy it from a replica"
                ),
            )),
            _ => Ok(()),
        }
    }
}
