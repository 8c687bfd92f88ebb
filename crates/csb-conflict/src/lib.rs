#![doc = include_str!("../README.md")]

mod action;
mod aim;
mod arbiter;
mod award;
mod conflict;
mod contender;
mod event;
mod ground;
mod log;
mod naming;
mod outline;
mod policy;
mod rules;
mod source;
mod stance;
mod state;
mod step;
mod vote;
mod wording;

/// The vocabulary that this crate's API uses: DIDs, instructions, times and refusals.
pub use csb_envelope as envelope;
/// The tables in which [`Arbiter::in_tables`] keeps its state.
pub use csb_table as table;

pub use arbiter::foresight::Foresight;
pub use arbiter::{Arbiter, Ruling, Standing};
pub use award::Awards;
pub use conflict::{Conflict, ConflictId, ConflictKind, QueueReason, Severity, Side, Stage};
pub use contender::{Arrival, Contender, Party};
pub use event::Event;
pub use log::{ConflictLog, Method};
pub use policy::Policy;
pub use source::{DesignFlaw, FlawCause, Source};
pub use state::Change;
pub use step::{Rule, Step};
pub use vote::{Vote, VoterLevel};
pub use wording::Wording;
