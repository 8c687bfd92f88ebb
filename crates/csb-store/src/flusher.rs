//! Moves SQLite's write-ahead log into the main file once commits pause, so that the main file of
//! an idle store is whole.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::file;

/// How long the store must go without a commit. A busy store is left to SQLite's own checkpoints.
const PAUSE: Duration = Duration::from_millis(200);

/// Runs a thread while the log holds commits that the file lacks. Dropping it moves them at once.
#[derive(Debug)]
pub(crate) struct Flusher(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    path: PathBuf,
    state: Mutex<State>,
    closing: Condvar,
}

#[derive(Debug, Default)]
struct State {
    commits: u64,
    thread: Option<JoinHandle<()>>,
    is_closing: bool,
}

impl Flusher {
    pub(crate) fn new(path: &Path) -> Self {
        Self(Arc::new(Shared {
            path: path.into(),
            state: Mutex::default(),
            closing: Condvar::new(),
        }))
    }

    /// Notes that the log has grown. If no thread can be started, the next commit tries again.
    pub(crate) fn schedule(&self) {
        let mut state = self.0.lock();
        state.commits += 1;
        if state.thread.is_none() {
            let shared = self.0.clone();
            let builder = thread::Builder::new().name("csb-flusher".into());
            state.thread = builder.spawn(move || shared.run()).ok();
        }
    }
}

impl Drop for Flusher {
    fn drop(&mut self) {
        let thread = {
            let mut state = self.0.lock();
            state.is_closing = true;
            state.thread.take()
        };
        self.0.closing.notify_one();
        _ = thread.map(JoinHandle::join);
    }
}

impl Shared {
    fn run(&self) {
        let mut state = self.lock();
        loop {
            let commits = state.commits;
            (state, _) = self
                .closing
                .wait_timeout_while(state, PAUSE, |state| !state.is_closing)
                .unwrap_or_else(PoisonError::into_inner);
            let is_last_try = state.is_closing;
            if state.commits != commits && !is_last_try {
                continue;
            }
            drop(state);
            let is_done = self.flush();
            state = self.lock();
            if is_last_try || (is_done && state.commits == commits) {
                state.thread = None;
                return;
            }
        }
    }

    /// Returns false if a reader holds part of the log back, so that another try is worthwhile.
    fn flush(&self) -> bool {
        let moved = file::connect(&self.path).and_then(|file| file::checkpoint(&file, "PASSIVE"));
        moved.unwrap_or_else(|failure| {
            tracing::debug!(failure = %failure.0, "could not move the log into the store's file");
            true
        })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
