//! The arbiter, through its public API and with a clock that the tests move.
#![cfg(test)]

mod bounds;
mod crowds;
mod escalation;
mod journal;
mod log;
mod model;
mod policy;
mod properties;
mod repeats;
mod rules;
mod scene;
mod tables;
mod vote;
mod waiting;
