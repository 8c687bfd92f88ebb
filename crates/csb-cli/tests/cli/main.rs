//! The `csb` binary, run as a user runs it.
#![cfg(test)]

mod conflict_words;
mod conflicts;
mod crashes;
mod crowds;
mod delegation;
mod domains;
mod input;
mod keys;
mod legacy;
mod limits;
mod mistakes;
mod notices;
mod notices_in_chinese;
mod partners;
mod pasting;
mod postgres;
mod processes;
mod queries;
mod serving;
mod settings;
mod superseding;
mod surface;
mod typing;
mod world;
