#![doc = include_str!("../README.md")]

mod approval;
mod approval_request;
mod authorized;
mod caps;
mod chain;
mod claims;
mod constraints;
mod directory;
mod document;
mod early;
mod grant;
mod grant_cache;
#[cfg(feature = "precompute")]
mod hot_keys;
mod identity;
mod invocation;
mod key_record;
mod key_revocation;
mod key_revoked;
#[cfg(feature = "precompute")]
mod key_table;
mod lifecycle;
mod namesakes;
mod order;
pub mod pasted;
mod plain;
mod policy;
mod principal;
mod public_key;
pub mod registry;
mod replay;
mod revocation;
pub mod rules;
mod secret_key;
mod statement;
mod strict;
mod suspension;
mod terms;
mod token;
mod uses;
mod verified_chain;
mod verifier;

/// The vocabulary that this crate's API names: DIDs, scopes, levels, times, requests and refusals.
pub use csb_envelope as envelope;
/// The ordered tables in which nonces, uses and revocations can be kept, for a host with its own storage.
pub use csb_table as table;

pub use approval::Approval;
pub use approval_request::{ApprovalRequest, VerifiedRequest};
pub use authorized::Authorized;
pub use caps::Caps;
pub use chain::Chain;
pub use constraints::Constraints;
pub use directory::Directory;
pub use document::DidDocument;
pub use early::EarlyStatements;
pub use grant::Grant;
pub use grant_cache::GrantCache;
pub use identity::{Identity, Signer};
pub use invocation::{Invocation, SignedInvocation, VerifiedInvocation};
pub use key_record::{KeyRecord, KeyRef, KeyState};
pub use key_revoked::KeyRevoked;
pub use lifecycle::KeyStatement;
pub use order::{Message, Order};
pub use plain::PlainToken;
pub use policy::Policy;
pub use principal::Principal;
pub use public_key::PublicKey;
pub use replay::{ReplayGuard, ReplayRow};
pub use revocation::{Revocation, Revocations};
pub use secret_key::SecretKey;
pub use statement::Statement;
pub use suspension::{Resumption, Suspension, Suspensions};
pub use terms::Terms;
pub use token::Token;
pub use uses::{UseCounter, UseRow};
pub use verified_chain::{Link, VerifiedChain};
pub use verifier::Verifier;
