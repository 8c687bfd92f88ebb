use std::fmt;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, PoisonError, RwLock};

use csb_envelope::{Did, MappingFunctions, Refusal, Timestamp};
use csb_sig::{Directory, GrantCache};
use csb_store::{Replica, Store};

use crate::config_file::LiveConfig;
use crate::home::Home;
use crate::keys::Signers;
use crate::state::State;
use crate::step::Step;
use crate::{Builder, Clock, Config, Error};

/// One principal's side of the protocol: it grants, instructs, and [admits](Self::admit).
///
/// Every method blocks until what it did is recorded, and needs no async runtime. A node is
/// `Send + Sync`, and its clones share it.
#[derive(Clone)]
pub struct Node(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) did: Did,
    pub(crate) config: LiveConfig,
    pub(crate) clock: Box<dyn Clock>,
    pub(crate) functions: MappingFunctions,
    pub(crate) home: Option<Home>,
    pub(crate) signers: Signers,
    pub(crate) grant_cache: GrantCache,
    pub(crate) replica: Replica<State>,
    /// The directory as last seen, so that signatures are checked with no lock held. Whatever is
    /// decided from it counts only if the state still holds this very `Arc`.
    pub(crate) directory: RwLock<Arc<Directory>>,
    /// The hour in which this process last ran retention.
    pub(crate) retention_period: AtomicU64,
}

impl Node {
    /// A node for the principal `did`, with a new key, that forgets everything when it is dropped.
    ///
    /// That includes nonces and revocations, so an executor that restarts needs a home.
    pub fn in_memory(did: &str) -> Result<Self, Error> {
        Self::builder().in_memory(did)
    }

    /// A node for the principal `did`, with a new key, in a new home.
    pub fn create(home: impl AsRef<Path>, did: &str) -> Result<Self, Error> {
        Self::builder().create(home, did)
    }

    /// The node that lives in `home`.
    pub fn open(home: impl AsRef<Path>) -> Result<Self, Error> {
        Self::builder().open(home)
    }

    /// A way to choose the clock, the configuration or the key.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// The principal that this node is.
    pub fn did(&self) -> &Did {
        &self.0.did
    }

    /// The configuration in force. A node that reads `config.toml` takes an edit at its next verdict.
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// The time by the node's clock.
    pub fn now(&self) -> Timestamp {
        self.0.clock.now()
    }

    /// The raw ledger, private records included. Keep it from anyone but the operator.
    pub fn ledger(&self) -> &Store {
        self.0.replica.store()
    }

    /// Fires the timers that are due, runs `change`, and commits both.
    ///
    /// What `change` did is committed even if it then refuses, so it checks before it changes.
    pub(crate) fn write<T>(
        &self,
        change: impl FnOnce(&mut Step<'_>) -> Result<T, Refusal>,
    ) -> Result<T, Error> {
        let outcome = self.0.replica.write(|state, ledger| {
            let mut step = Step {
                node: &self.0,
                now: self.now(),
                state,
                ledger,
            };
            let first_record = step.ledger.next_id();
            step.follow_clock();
            step.fire_timers();
            step.follow_config();
            let outcome = change(&mut step);
            step.drain();
            (step.state).store_timeline(step.ledger.next_id() != first_record);
            self.publish(step.state);
            outcome
        });
        Ok(outcome??)
    }

    /// Like [`write`](Self::write), for a question about an instruction that is already taken on.
    ///
    /// It first takes any edit of `config.toml`. A mistaken one stops no work that is under way.
    pub(crate) fn write_by_current_config<T>(
        &self,
        change: impl FnOnce(&mut Step<'_>) -> Result<T, Refusal>,
    ) -> Result<T, Error> {
        _ = self.0.config.refresh();
        self.write(change)
    }

    pub(crate) fn read<T>(&self, query: impl FnOnce(&State) -> T) -> Result<T, Error> {
        Ok(self.0.replica.read(|state| {
            self.publish(state);
            query(state)
        })?)
    }

    pub(crate) fn last_seen_directory(&self) -> Arc<Directory> {
        self.0
            .directory
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    fn publish(&self, state: &State) {
        if !Arc::ptr_eq(&self.last_seen_directory(), &state.directory) {
            *self
                .0
                .directory
                .write()
                .unwrap_or_else(PoisonError::into_inner) = state.directory.clone();
        }
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node")
            .field("did", self.did())
            .field("home", &self.0.home)
            .finish_non_exhaustive()
    }
}
