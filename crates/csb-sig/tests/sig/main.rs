//! `csb-sig` through its public API, on a passed-in clock.
#![cfg(test)]

mod budgets;
mod caps;
mod cast;
mod chains;
mod constraints;
mod documents;
mod invocations;
mod keys;
mod lifecycle;
mod names;
mod pasted;
#[cfg(feature = "precompute")]
mod precompute;
mod printed;
mod properties;
mod replay;
mod revocation;
mod rules;
mod samples;
mod stolen_keys;
mod strict;
mod superseding;
mod tokens;
mod verifier;
