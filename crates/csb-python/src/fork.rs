//! Keeping `fork()` away from open stores.
//!
//! SQLite keeps one table of file locks for each process, and a child inherits the table without
//! the locks. So even a connection that the child opens anew is unsafe if the parent had one open.
//! Before a fork, the hooks here wait for the calls in progress and close every home. Parent and
//! child then each open theirs again.
//!
//! Calls wait on atomics, since a child could inherit a lock from a thread that it does not have.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;
use std::{process, thread};

use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::errors::{Error, Result};
use crate::handle::Handle;

static IS_FORKING: AtomicBool = AtomicBool::new(false);
static CALLS_IN_PROGRESS: AtomicUsize = AtomicUsize::new(0);
/// The process that has made calls, or 0. Another one is a child that was forked without the hooks.
static PROCESS: AtomicU32 = AtomicU32::new(0);
/// Locked only within a call or a hook.
static HANDLES: Mutex<Vec<Weak<Handle>>> = Mutex::new(Vec::new());

thread_local! {
    static IS_FORKING_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// Runs `call` while no fork is under way, and makes any fork wait for it. Release the GIL first.
pub(crate) fn between_forks<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    let here = process::id();
    if (PROCESS.compare_exchange(0, here, SeqCst, SeqCst)).is_err_and(|other| other != here) {
        return Err(Error::usage(
            "this process was forked without Python's fork hooks, after its parent had used csb. Make the first node after the fork.",
        ));
    }
    if IS_FORKING_THREAD.get() {
        return Err(Error::usage(
            "a node cannot be used during a fork. Import csb_protocol before you register the fork hook that uses it.",
        ));
    }
    let _in_progress = loop {
        let in_progress = InProgress::begin();
        if !IS_FORKING.load(SeqCst) {
            break in_progress;
        }
        drop(in_progress);
        wait_until(|| !IS_FORKING.load(SeqCst));
    };
    call()
}

struct InProgress;

impl InProgress {
    fn begin() -> Self {
        CALLS_IN_PROGRESS.fetch_add(1, SeqCst);
        Self
    }
}

impl Drop for InProgress {
    fn drop(&mut self) {
        CALLS_IN_PROGRESS.fetch_sub(1, SeqCst);
    }
}

/// Has the hooks see to `handle`. Call it [between forks](between_forks).
pub(crate) fn watch(handle: &Arc<Handle>) {
    let mut handles = HANDLES.lock().unwrap_or_else(PoisonError::into_inner);
    handles.retain(|handle| handle.strong_count() > 0);
    handles.push(Arc::downgrade(handle));
}

pub(crate) fn register_hooks(py: Python<'_>) -> PyResult<()> {
    // Windows has no fork.
    let Some(register) = py.import("os")?.getattr_opt("register_at_fork")? else {
        return Ok(());
    };
    let hooks = PyDict::new(py);
    hooks.set_item("before", wrap_pyfunction!(before, py)?)?;
    hooks.set_item("after_in_parent", wrap_pyfunction!(after_in_parent, py)?)?;
    hooks.set_item("after_in_child", wrap_pyfunction!(after_in_child, py)?)?;
    register.call((), Some(&hooks)).map(drop)
}

#[pyfunction]
fn before(py: Python<'_>) {
    // What a fork without hooks has left here must stay untouched, in any later child too.
    if ![0, process::id()].contains(&PROCESS.load(SeqCst)) {
        return;
    }
    py.detach(|| {
        wait_until(|| !IS_FORKING.swap(true, SeqCst));
        wait_until(|| CALLS_IN_PROGRESS.load(SeqCst) == 0);
        each_handle(Handle::before_fork);
    });
    IS_FORKING_THREAD.set(true);
}

#[pyfunction]
fn after_in_parent(py: Python<'_>) {
    if IS_FORKING_THREAD.replace(false) {
        py.detach(|| {
            each_handle(Handle::after_fork_in_parent);
            IS_FORKING.store(false, SeqCst);
        });
    }
}

#[pyfunction]
fn after_in_child() {
    if IS_FORKING_THREAD.replace(false) {
        each_handle(Handle::after_fork_in_child);
        PROCESS.store(0, SeqCst);
        CALLS_IN_PROGRESS.store(0, SeqCst);
        IS_FORKING.store(false, SeqCst);
    }
}

fn each_handle(hook: fn(&Handle)) {
    let handles = HANDLES.lock().unwrap_or_else(PoisonError::into_inner);
    for handle in handles.iter().filter_map(Weak::upgrade) {
        hook(&handle);
    }
}

fn wait_until(is_ready: impl Fn() -> bool) {
    while !is_ready() {
        thread::sleep(Duration::from_millis(1));
    }
}
