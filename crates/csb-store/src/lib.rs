#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod backlog;
mod backup;
mod copies;
#[cfg(feature = "postgres")]
mod copy;
mod earlier;
mod engine;
mod entries;
mod error;
mod file;
mod flusher;
mod journal;
mod keys;
mod ledger;
mod paged;
mod pool;
#[cfg(feature = "postgres")]
mod postgres;
mod query;
mod recall;
mod replica;
mod restore;
mod retention;
mod rotation;
mod schema;
mod span;
mod state;
mod store;
mod tree;
mod verify;
mod views;
mod witness;

pub use error::Error;
pub use query::{Cursor, Page, Query};
pub use recall::{Hit, Recall, Stats};
pub use store::Store;
pub use verify::{Audit, Checks};

// For the other csb crates, and outside the public API.
#[cfg(feature = "postgres")]
#[doc(hidden)]
pub use self::postgres::Postgres;
#[doc(hidden)]
pub use replica::{Appender, Replica};
#[doc(hidden)]
pub use restore::{Former, Restoring};
#[doc(hidden)]
pub use retention::Erased;
#[doc(hidden)]
pub use state::State;
