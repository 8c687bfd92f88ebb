//! The store, its replicas and its views, in real files.
//!
//! With `CSB_TEST_POSTGRES_URL` set, the ledger is in that database instead.
#![cfg(test)]

mod content;
mod dropping;
mod fixture;
mod in_memory;
mod log;
mod meaning;
mod migration;
mod model;
mod pages;
mod parity;
#[cfg(feature = "postgres")]
mod postgres;
mod queries;
mod replicas;
#[cfg(feature = "postgres")]
mod round_trips;
#[cfg(feature = "postgres")]
mod server;
mod tampering;
mod upkeep;
