#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod assess;
mod assessment;
#[cfg(feature = "wasm")]
mod compile_cost;
mod declaration;
mod declarations;
mod graph;
mod guard;
mod held;
mod identity;
mod mappings;
#[cfg(feature = "wasm")]
mod memory_budget;
mod path;
mod policy;
#[cfg(feature = "wasm")]
mod runner;
mod settings;
mod trail;
mod trust;
mod trusted_domain;
mod update;

pub use assessment::{Assessment, ChainFacts, Unconfirmed};
pub use declaration::{Declaration, VerifiedDeclaration};
pub use guard::Guard;
pub use identity::mapped_identity;
pub use mappings::Confirmation;
pub use path::TrustPath;
pub use policy::{Policy, SandboxPolicy};
#[cfg(feature = "wasm")]
pub use runner::{HostCall, WasmTask};
pub use settings::DomainSettings;
pub use trail::{Cause, Trail, TrailEntry};
pub use trust::{Change, Declared, Trust, TrustGraph};
pub use trusted_domain::{TrustLevel, TrustedDomain};
pub use update::TrustUpdate;
