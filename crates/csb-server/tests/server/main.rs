//! The server, called over loopback as its clients call it.
#![cfg(test)]

mod agent;
mod api;
mod approvals;
mod budgets;
mod embedding;
mod forwarding;
mod memory;
mod notices;
mod openapi;
mod pages;
mod queries;
mod refunds;
mod rules;
mod running;
mod strangers;
mod turns;
mod unread;
mod wire;
mod world;
