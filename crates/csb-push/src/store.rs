use std::convert::Infallible;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use csb_envelope::{Did, Timestamp};

use crate::{Config, Draft, Event, Naming, Notice, Outbox, Policy};

/// Where an [`Outbox`] lives, and the clock that it runs on.
///
/// Dispatchers and sessions reach the outbox only through this.
pub trait Store: Send + Sync + 'static {
    /// Why the store could not be reached. It is logged.
    type Error: fmt::Display;

    /// Runs `change` on the latest state, alone among all writers, with the current time.
    ///
    /// Before returning `Ok`, drain the outbox's events and make its changes durable. On `Err`,
    /// the outbox must be as if `change` had not run.
    fn write<T>(&self, change: impl FnOnce(&mut Outbox, Timestamp) -> T) -> Result<T, Self::Error>;

    /// Runs `look` on the latest state, with the current time, and writes nothing.
    ///
    /// This is called several times a second, and must see what other processes have raised.
    fn read<T>(&self, look: impl FnOnce(&Outbox, Timestamp) -> T) -> Result<T, Self::Error>;
}

impl<S: Store> Store for Arc<S> {
    type Error = S::Error;

    fn write<T>(&self, change: impl FnOnce(&mut Outbox, Timestamp) -> T) -> Result<T, S::Error> {
        S::write(self, change)
    }

    fn read<T>(&self, look: impl FnOnce(&Outbox, Timestamp) -> T) -> Result<T, S::Error> {
        S::read(self, look)
    }
}

/// An outbox in memory, which is lost with the process. Clones share it.
#[derive(Clone)]
pub struct MemoryStore {
    outbox: Arc<Mutex<Outbox>>,
    clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    on_event: Arc<dyn Fn(Event) + Send + Sync>,
}

impl MemoryStore {
    /// An empty outbox on the system's clock. Drops and failures are logged through `tracing`.
    pub fn new(policy: Policy) -> Self {
        Self {
            outbox: Arc::new(Mutex::new(Outbox::new(policy))),
            clock: Arc::new(|| SystemTime::now().into()),
            on_event: Arc::new(log),
        }
    }

    /// Reads the time from `clock`.
    #[must_use]
    pub fn with_clock(mut self, clock: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        self.clock = Arc::new(clock);
        self
    }

    /// Words notices by `naming`: see [`Outbox::set_naming`].
    #[must_use]
    pub fn with_naming(self, naming: Naming) -> Self {
        self.lock().set_naming(naming);
        self
    }

    /// Passes each event to `handler` in place of the log. The store is not locked meanwhile.
    #[must_use]
    pub fn on_event(mut self, handler: impl Fn(Event) + Send + Sync + 'static) -> Self {
        self.on_event = Arc::new(handler);
        self
    }

    /// [`Outbox::tell`] at the current time.
    pub fn tell<'d>(
        &self,
        draft: &Draft,
        recipients: impl IntoIterator<Item = &'d Did>,
        config: &Config,
    ) {
        let Ok(()) = self.write(|outbox, now| outbox.tell(draft, recipients, config, now));
    }

    /// [`Outbox::raise`] at the current time.
    pub fn raise(&self, notice: Notice) -> bool {
        let Ok(raised) = self.write(|outbox, now| outbox.raise(notice, now));
        raised
    }

    fn lock(&self) -> MutexGuard<'_, Outbox> {
        // Only a caller's closure can panic, and the outbox is whole between its calls.
        self.outbox.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Store for MemoryStore {
    type Error = Infallible;

    fn write<T>(&self, change: impl FnOnce(&mut Outbox, Timestamp) -> T) -> Result<T, Infallible> {
        let mut outbox = self.lock();
        let result = change(&mut outbox, (self.clock)());
        let events: Vec<_> = std::iter::from_fn(|| outbox.poll_event()).collect();
        drop(outbox);
        events.into_iter().for_each(&*self.on_event);
        Ok(result)
    }

    fn read<T>(&self, look: impl FnOnce(&Outbox, Timestamp) -> T) -> Result<T, Infallible> {
        Ok(look(&self.lock(), (self.clock)()))
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new(Policy::default())
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").finish_non_exhaustive()
    }
}

fn log(event: Event) {
    match event {
        Event::Delivered { notice, channel } => {
            tracing::debug!(id = %notice.id(), channel, "notice delivered");
        }
        Event::Dropped { notice, rule } => {
            tracing::info!(id = %notice.id(), %rule, "notice dropped");
        }
        Event::Stalled { notice, error } => {
            tracing::warn!(id = %notice.id(), to = %notice.recipient(), error, "notice stalled");
        }
        Event::Parked { notice, error } => {
            tracing::warn!(id = %notice.id(), to = %notice.recipient(), error, "notice parked");
        }
    }
}
