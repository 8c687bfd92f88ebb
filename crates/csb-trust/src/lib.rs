#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod assess;
mod assessment;
mod change;
mod declaration;
mod graph;
mod guard;
mod held;
mod identity;
#[cfg(feature = "wasm")]
mod memory_budget;
mod policy;
#[cfg(feature = "wasm")]
mod runner;
mod settings;
mod tables;
mod trail;
mod trust;
mod trusted_domain;
mod update;

pub use assessment::{Assessment, ChainFacts, Unconfirmed};
pub use change::Change;
pub use declaration::{Declaration, VerifiedDeclaration};
pub use graph::TrustPath;
pub use guard::Guard;
pub use identity::mapped_identity;
pub use policy::{Policy, SandboxPolicy};
#[cfg(feature = "wasm")]
pub use runner::{HostCall, WasmTask};
pub use settings::DomainSettings;
pub use tables::Confirmation;
pub use trail::{Cause, Trail, TrailEntry};
pub use trust::{Declared, Trust};
pub use trusted_domain::{TrustLevel, TrustedDomain};
pub use update::TrustUpdate;
