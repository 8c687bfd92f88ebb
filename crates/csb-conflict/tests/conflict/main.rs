//! The arbiter, through its public API and with a clock that the tests move.
#![cfg(test)]

mod actions;
mod bounds;
mod crowds;
mod escalation;
mod holds;
mod journal;
mod log;
mod model;
mod policy;
mod properties;
mod repeats;
mod rules;
mod scene;
mod tables;
mod trees;
mod upgrade;
mod urgent;
mod vote;
mod waiting;
mod wording;
