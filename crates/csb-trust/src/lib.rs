#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod assess;
mod assessment;
#[cfg(feature = "wasm")]
mod compile_cost;
mod decision;
mod decisions;
mod declaration;
mod declarations;
mod graph;
mod guard;
mod held;
mod identity;
mod introduction;
mod mappings;
#[cfg(feature = "wasm")]
mod memory_budget;
mod outcome;
mod path;
mod policy;
mod results;
#[cfg(feature = "wasm")]
mod runner;
mod settings;
mod trail;
mod trust;
mod trusted_domain;
mod update;

/// The vocabulary that this crate's API uses: DIDs, scopes, levels, mapping tables and refusals.
pub use csb_envelope as envelope;
/// Keys, grants and invocations, and the checks that a chain passes before it is assessed.
pub use csb_sig as sig;
/// The tables in which [`Trust::in_tables`] keeps its state.
pub use csb_table as table;

pub use assessment::{Assessment, ChainFacts, LocalTerms, Unconfirmed};
pub use decision::{MappingDecision, VerifiedDecision};
pub use declaration::{Declaration, DeclarationDraft, VerifiedDeclaration};
pub use guard::Guard;
pub use identity::mapped_identity;
pub use introduction::{Introduced, Introduction, Pinned};
pub use mappings::Confirmation;
pub use outcome::{Outcome, TaskStatus};
pub use path::TrustPath;
pub use policy::{Policy, SandboxPolicy};
pub use results::{InstructionRecord, SignedReceipt, SignedResult};
#[cfg(feature = "wasm")]
pub use runner::{HostCall, WasmTask};
pub use settings::DomainSettings;
pub use trail::{Cause, Trail, TrailEntry};
pub use trust::{Change, Decided, Declared, Dropped, EarlierDecisions, Trust, TrustGraph};
pub use trusted_domain::{TrustLevel, TrustedDomain};
pub use update::TrustUpdate;
