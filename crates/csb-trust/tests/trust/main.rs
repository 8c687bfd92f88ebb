//! csb-trust through its public API.
#![cfg(test)]

mod assessment;
#[cfg(feature = "wasm")]
mod costly_modules;
mod decisions;
mod declarations;
mod drafts;
mod guard;
mod introductions;
mod origins;
mod paths;
mod properties;
mod results;
#[cfg(feature = "wasm")]
mod runner;
mod stored;
mod withdrawals;
mod world;
