#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod admit;
mod blocks;
mod builder;
mod clock;
mod clock_jumps;
mod config;
mod config_file;
mod confirmations;
mod conflicts;
#[cfg(feature = "postgres")]
mod database;
mod delivery;
mod directory;
mod domain_view;
mod domains;
mod error;
mod grants;
mod home;
mod host_events;
mod import;
mod introduction;
mod keys;
mod legacy;
mod memory;
mod node;
mod notices;
mod refusals;
mod report;
mod requests;
mod resources;
mod results;
mod retries;
mod revocations;
mod rulings;
mod sandbox;
mod seals;
mod sending;
mod standing;
mod state;
mod step;
mod timers;
mod verdict;

pub use blocks::Block;
pub use builder::Builder;
pub use clock::{Clock, ManualClock};
pub use config::{Config, Quotas};
pub use csb_mem::DelegationStatus;
#[cfg(feature = "postgres")]
pub use database::Database;
pub use domain_view::DomainView;
pub use error::Error;
pub use grants::Delegation;
pub use host_events::{HostEvent, HostEventKind};
pub use import::Imported;
pub use introduction::Introduction;
pub use keys::Rotation;
pub use memory::Restored;
pub use node::Node;
pub use report::Report;
pub use results::{TaskResult, TaskStatus};
pub use sandbox::Sandbox;
pub use seals::View;
pub use verdict::{Admitted, Status, Verdict};
