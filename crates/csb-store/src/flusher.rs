//! Moves SQLite's write-ahead log into the main file, on a thread of its own.
//!
//! So no commit runs a checkpoint, the log of a busy store stays short, the main file of an idle
//! store is whole, and a log that grew behind a long reader is cut back once that reader ends.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rusqlite::Connection;

use crate::error::Fallible;
use crate::file::{self, checkpoint};
use crate::schema;

/// A store is idle once it has gone this long without a commit.
pub(crate) const IDLE: Duration = Duration::from_millis(200);

/// How often the flusher looks at a busy log, and how long it waits for a commit.
pub(crate) const TICK: Duration = Duration::from_millis(10);

/// How long it waits for a lock. Writers may be waiting for it meanwhile.
const LOCK_WAIT: Duration = Duration::from_millis(2);

/// A log of this many pages is due to start over.
pub(crate) const LONG_LOG: i64 = 1000;

/// So few pages that a writer may wait while they are moved.
const FEW_PAGES: i64 = 256;

/// The largest log files that are kept. Writing over a file is quicker than growing it.
const IDLE_FILE_BYTES: u64 = 4 << 20;
const BUSY_FILE_BYTES: u64 = 16 << 20;

/// Runs a thread while the log holds commits that the file lacks. Dropping it moves them at once.
#[derive(Debug)]
pub(crate) struct Flusher(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    path: PathBuf,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    commits: u64,
    thread: Option<JoinHandle<()>>,
    gap: Option<Gap>,
    is_closing: bool,
}

/// A pause between commits that the flusher asks of this process's writers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Gap {
    /// One writer waits, for about as long as three commits take.
    Brief,
    /// Writers wait until the flusher has done.
    Whole,
}

impl Flusher {
    pub(crate) fn new(path: &Path) -> Self {
        Self(Arc::new(Shared {
            path: path.into(),
            state: Mutex::default(),
            changed: Condvar::new(),
        }))
    }

    /// Notes that the log may have grown. If no thread can be started, the next call tries again.
    pub(crate) fn schedule(&self) {
        let mut state = self.0.lock();
        state.commits += 1;
        if state.thread.is_none() {
            let shared = self.0.clone();
            let builder = thread::Builder::new().name("csb-flusher".into());
            state.thread = builder.spawn(move || shared.run()).ok();
        }
    }

    /// Notes a commit that `took` so long, and leaves the gap that the flusher wants after it.
    pub(crate) fn after_commit(&self, took: Duration) {
        self.schedule();
        let state = self.0.lock();
        let Some(gap) = state.gap else {
            return;
        };
        self.0.changed.notify_all();
        let limit = match gap {
            Gap::Brief => took * 3 + Duration::from_millis(1),
            Gap::Whole => IDLE,
        };
        let mut state = self.0.wait(state, limit, |state| state.gap == Some(gap));
        state.gap.take_if(|wanted| *wanted == gap);
    }
}

impl Drop for Flusher {
    fn drop(&mut self) {
        let thread = {
            let mut state = self.0.lock();
            state.is_closing = true;
            state.thread.take()
        };
        self.0.changed.notify_all();
        _ = thread.map(JoinHandle::join);
    }
}

impl Shared {
    fn run(&self) {
        let (mut connection, mut seen, mut quiet_since) = (None, 0, Instant::now());
        loop {
            let state = self.wait(self.lock(), TICK, |state| !state.is_closing);
            let (commits, is_last_try) = (state.commits, state.is_closing);
            drop(state);
            if commits != seen && !is_last_try {
                self.attempt(&mut connection, |file| self.shorten(file));
                (seen, quiet_since) = (commits, Instant::now());
            } else if quiet_since.elapsed() >= IDLE || is_last_try {
                let is_done = self.attempt(&mut connection, |file| self.empty(file));
                // Closed first, so that nothing holds the file once the thread is forgotten.
                (connection, quiet_since) = (None, Instant::now());
                let mut state = self.lock();
                if is_last_try || (is_done != Some(false) && state.commits == commits) {
                    state.thread = None;
                    return;
                }
            }
        }
    }

    /// Runs `job` on the flusher's own connection. After a failure the commits stay in the log.
    fn attempt<T>(
        &self,
        connection: &mut Option<Connection>,
        job: impl FnOnce(&Connection) -> Fallible<T>,
    ) -> Option<T> {
        let attempt = || {
            let file = match connection.take() {
                Some(file) if schema::check_not_newer(&file).is_ok() => file,
                _ => file::connect(&self.path)?,
            };
            file.busy_timeout(LOCK_WAIT)?;
            job(connection.insert(file))
        };
        attempt()
            .inspect_err(|failure| {
                tracing::debug!(failure = %failure.0, "could not move the log into the store's file");
            })
            .ok()
    }

    /// Moves all of an idle log. Returns false if a reader holds it back, so that another try is due.
    fn empty(&self, file: &Connection) -> Fallible<bool> {
        Ok(checkpoint(file, "PASSIVE")?.is_moved()
            && (self.log_bytes() <= IDLE_FILE_BYTES || checkpoint(file, "TRUNCATE")?.is_moved()))
    }

    /// Has a long log start over while commits go on.
    ///
    /// SQLite starts a log over only if all of it is in the file, so the last pages must be moved
    /// while writers wait. The rounds before that leave few pages to move, and few to sync.
    fn shorten(&self, file: &Connection) -> Fallible<()> {
        const ROUNDS: usize = 4;
        let is_oversized = self.log_bytes() > BUSY_FILE_BYTES;
        let mut log = checkpoint(file, "NOOP")?;
        for _ in 0..ROUNDS {
            if log.pages < LONG_LOG || log.left() <= FEW_PAGES {
                break;
            }
            let bulk = checkpoint(file, "PASSIVE")?;
            if bulk.is_busy || bulk.left() > FEW_PAGES {
                // A long reader holds the log back, or another process is moving it.
                return Ok(());
            }
            // SQLite syncs the file only if no commit came while it copied. Writers go on during the sync.
            self.in_gap(Gap::Brief, || checkpoint(file, "PASSIVE"))?;
            log = checkpoint(file, "NOOP")?;
        }
        if is_oversized || (log.pages >= LONG_LOG && !log.is_moved()) {
            let mode = if is_oversized { "TRUNCATE" } else { "RESTART" };
            self.in_gap(Gap::Whole, || checkpoint(file, mode))?;
        }
        Ok(())
    }

    /// Runs `job` right after the next commit, if one comes soon.
    fn in_gap<T>(&self, gap: Gap, job: impl FnOnce() -> T) -> T {
        let mut state = self.lock();
        let commits = state.commits;
        state.gap = Some(gap);
        drop(self.wait(state, TICK, |state| state.commits == commits));
        let value = job();
        self.lock().gap = None;
        self.changed.notify_all();
        value
    }

    fn log_bytes(&self) -> u64 {
        std::fs::metadata(file::beside(&self.path, "-wal")).map_or(0, |log| log.len())
    }

    fn wait<'a>(
        &self,
        state: MutexGuard<'a, State>,
        limit: Duration,
        goes_on: impl FnMut(&mut State) -> bool,
    ) -> MutexGuard<'a, State> {
        let waited = self.changed.wait_timeout_while(state, limit, goes_on);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
