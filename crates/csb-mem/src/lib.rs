#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod audit;
mod bundle;
mod checkpoint;
mod cipher;
mod delegation;
mod embedder;
mod entry;
mod erasure;
mod error;
mod event;
mod event_json;
mod life;
mod merkle;
#[cfg(feature = "semantic")]
mod mini_lm;
mod policy;
mod progress;
mod proof;
mod reader;
mod record;
mod seal;
mod sentence;
mod trusted_keys;

pub use audit::Auditor;
pub use bundle::{Bundle, Evidence, Exhibit};
pub use checkpoint::Checkpoint;
pub use cipher::DataKey;
pub use csb_envelope::Names;
pub use delegation::Delegation;
pub use embedder::Embedder;
pub use entry::{Entry, EntryId, EntryKind, Link, Metadata, Priority, Trigger};
pub use error::Error;
pub use event::{Event, EventKind};
pub use life::{DelegationStatus, Life};
pub use merkle::{Frontier, TreeHead};
#[cfg(feature = "semantic")]
pub use mini_lm::MiniLm;
pub use policy::Policy;
pub use progress::Progress;
pub use proof::{Proof, Tree};
pub use reader::{Reader, Step};
pub use record::{AuditId, Leaf, Record};
pub use seal::{Seal, SealLevel, Tier};
pub use trusted_keys::TrustedKeys;

// For the other csb crates, and outside the public API.
#[doc(hidden)]
pub use {cipher::IndexKey, cipher::Keyring, erasure::Erasure, record::Recorder, record::Thread};
