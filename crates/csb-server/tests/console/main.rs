//! The console as its page calls it, against real servers and a lying one, all on loopback.
#![cfg(test)]
#![cfg(feature = "console")]

mod access;
mod delivery;
mod form;
mod grants;
mod inbox;
mod lies;
mod overview;
mod phone;
mod stopping;
mod timeline;
#[path = "../server/wire.rs"]
mod wire;
mod world;
