#![doc = include_str!("../README.md")]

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
#[cfg(feature = "precompute")]
mod key_table;
mod lifecycle;
mod order;
pub mod pasted;
mod plain;
mod policy;
mod principal;
mod public_key;
mod replay;
mod revocation;
mod secret_key;
mod statement;
mod strict;
mod terms;
mod token;
mod uses;
mod verified_chain;
mod verifier;

pub use caps::Caps;
pub use chain::Chain;
pub use constraints::Constraints;
pub use directory::Directory;
pub use document::DidDocument;
pub use early::EarlyStatements;
pub use grant::Grant;
pub use identity::{Identity, Signer};
pub use invocation::{Invocation, SignedInvocation, VerifiedInvocation};
pub use key_record::{KeyRecord, KeyRef, KeyState};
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
pub use terms::Terms;
pub use token::Token;
pub use uses::{UseCounter, UseRow};
pub use verified_chain::{Authorized, Link, VerifiedChain};
pub use verifier::Verifier;

// For the other csb crates, and outside the public API.
#[doc(hidden)]
pub use grant_cache::GrantCache;
