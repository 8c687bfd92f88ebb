//! The ledger's tree and records, sealing, and the entries that readers get.
#![cfg(test)]

mod entries;
mod memory;
mod queries;
mod records;
mod tree;
