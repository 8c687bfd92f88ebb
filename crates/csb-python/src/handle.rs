//! A library node that can be closed, and that is opened again after a [fork](crate::fork).

use std::mem;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use csb::Node;
use csb::registry::Syncing;
use pyo3::Python;
use zeroize::Zeroizing;

use crate::errors::{Error, Result};
use crate::fork;

pub(crate) struct Handle {
    home: Option<Home>,
    state: Mutex<State>,
}

/// What it takes to open a node again.
pub(crate) struct Home {
    /// Absolute, since the process may change its directory.
    path: PathBuf,
    passphrase: Option<Zeroizing<String>>,
}

enum State {
    Open(Node, Option<Syncing>),
    ClosedForFork { was_syncing: bool },
    LeftWithParent,
    Closed,
}

impl Home {
    pub(crate) fn at(path: PathBuf, passphrase: Option<String>) -> Self {
        // The library says what is wrong with a path that has no absolute form.
        let path = std::path::absolute(&path).unwrap_or(path);
        let passphrase = passphrase.map(Zeroizing::new);
        Self { path, passphrase }
    }

    fn open(&self) -> Result<Node> {
        let mut builder = Node::builder();
        if let Some(passphrase) = self.passphrase.clone() {
            builder = builder.with_passphrase(move || Ok(passphrase.clone()));
        }
        Ok(builder.open(&self.path)?)
    }
}

impl Handle {
    pub(crate) fn in_memory(did: &str) -> Result<Arc<Self>> {
        fork::between_forks(|| Self::watched(Node::in_memory(did)?, None))
    }

    pub(crate) fn create(home: Home, did: &str) -> Result<Arc<Self>> {
        fork::between_forks(|| Self::watched(Node::create(&home.path, did)?, Some(home)))
    }

    pub(crate) fn open(home: Home) -> Result<Arc<Self>> {
        fork::between_forks(|| Self::watched(home.open()?, Some(home)))
    }

    fn watched(node: Node, home: Option<Home>) -> Result<Arc<Self>> {
        let state = Mutex::new(State::open(node)?);
        let handle = Arc::new(Self { home, state });
        fork::watch(&handle);
        Ok(handle)
    }

    /// Runs `call` on the node, with the GIL released.
    pub(crate) fn call<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&Node) -> Result<T> + Send,
    ) -> Result<T> {
        py.detach(|| fork::between_forks(|| call(&self.node()?)))
    }

    fn node(&self) -> Result<Node> {
        let mut state = self.state();
        if let (State::ClosedForFork { .. }, Some(home)) = (&*state, &self.home) {
            *state = State::open(home.open()?)?;
        }
        match &*state {
            State::Open(node, _) => Ok(node.clone()),
            State::LeftWithParent => Err(Error::usage(
                "a node in memory stays with the parent of a fork, since a copy would admit replays and spend budgets again. Give the node a home.",
            )),
            State::ClosedForFork { .. } | State::Closed => {
                Err(Error::usage("the node is closed. Open it again."))
            }
        }
    }

    /// Starts or stops the syncing, once a [call](Self::call) has followed or left a registry.
    pub(crate) fn update_syncing(&self) -> Result<()> {
        if let State::Open(node, syncing) = &mut *self.state() {
            *syncing = syncing_of(node)?;
        }
        Ok(())
    }

    pub(crate) fn close(&self) -> Result<()> {
        fork::between_forks(|| {
            let state = mem::replace(&mut *self.state(), State::Closed);
            state.close();
            Ok(())
        })
    }

    pub(crate) fn before_fork(&self) {
        let mut state = self.state();
        if let (State::Open(_, syncing), Some(_)) = (&*state, &self.home) {
            let was_syncing = syncing.is_some();
            mem::replace(&mut *state, State::ClosedForFork { was_syncing }).close();
        }
    }

    /// A follower must go on publishing, so it does not wait for its next call.
    pub(crate) fn after_fork_in_parent(&self) {
        if matches!(*self.state(), State::ClosedForFork { was_syncing: true }) {
            // If this fails, the next call tries again and raises the error.
            _ = self.node();
        }
    }

    pub(crate) fn after_fork_in_child(&self) {
        let mut state = self.state();
        match &mut *state {
            // It is in memory. Dropping it could wait for a lock that one of the parent's threads held.
            State::Open(..) => mem::forget(mem::replace(&mut *state, State::LeftWithParent)),
            State::ClosedForFork { was_syncing } => *was_syncing = false,
            State::LeftWithParent | State::Closed => {}
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn open(node: Node) -> Result<Self> {
        let syncing = syncing_of(&node)?;
        Ok(Self::Open(node, syncing))
    }

    fn close(self) {
        if let Self::Open(node, syncing) = self {
            drop(syncing);
            node.close();
        }
    }
}

fn syncing_of(node: &Node) -> Result<Option<Syncing>> {
    let follows = node.follower().status()?;
    let syncing = follows.map(|_| node.follower().keep_in_sync());
    Ok(syncing.transpose()?)
}
