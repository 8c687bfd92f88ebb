//! csb-trust through its public API.
#![cfg(test)]

mod assessment;
#[cfg(feature = "wasm")]
mod costly_modules;
mod declarations;
mod guard;
mod paths;
mod properties;
#[cfg(feature = "wasm")]
mod runner;
mod stored;
mod withdrawals;
mod world;
