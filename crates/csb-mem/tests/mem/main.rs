//! The ledger's tree and records, sealing, and the entries that readers get.
#![cfg(test)]

mod entries;
mod records;
mod tree;
