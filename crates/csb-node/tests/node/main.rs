//! A node, through its public API and on a clock that the tests move.
#![cfg(test)]

mod admitting;
mod approvals;
mod backlog;
mod binding;
mod budgets;
mod cache;
mod clock_jumps;
mod company;
mod confirmations;
mod conflict_reach;
mod conflicts;
mod crowds;
mod domains;
mod durability;
mod ending;
mod jobs;
mod keys;
mod legacy;
mod lifecycle;
mod mcp;
mod notice_commands;
mod notices;
mod own_rules;
mod policy_files;
#[cfg(feature = "postgres")]
mod postgres;
mod refunds;
mod registry;
mod reminders;
mod repeats;
mod resources;
mod results;
mod revoking;
mod samples;
mod sandboxes;
mod settings;
mod simulation;
mod size;
mod superseding;
mod suspending;
mod timing;
mod world;
