//! `csb-envelope` through its public API.
#![cfg(test)]

mod carriers;
mod legacy;
mod parts;
mod paths;
mod properties;
mod samples;
mod strict_json;
mod trust_lists;
mod typing;
mod vocabulary;

use csb_envelope::{Code, Envelope, Refusal};
use serde_json::Value;

fn read(request: &Value) -> Result<Envelope, Refusal> {
    request.to_string().parse()
}

/// Asserts the code, and that the reason names `named`.
#[track_caller]
fn refused<T: std::fmt::Debug>(outcome: Result<T, Refusal>, code: Code, named: &str) {
    let refusal = outcome.unwrap_err();
    assert_eq!(refusal.code(), code, "{refusal}");
    assert!(refusal.reason().contains(named), "no {named} in: {refusal}");
    assert!(refusal.next_step().ends_with('.'), "{refusal}");
}
