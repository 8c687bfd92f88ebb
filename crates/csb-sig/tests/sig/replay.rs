//! No token passes twice.

use csb_envelope::{Code, Refusal, Timestamp};
use csb_sig::{Policy, ReplayGuard, ReplayRow};
use serde_json::json;

use crate::cast::*;

fn spend(guard: &mut ReplayGuard, nonce: &str, at: Timestamp) -> Result<ReplayRow, Refusal> {
    guard.consume(&executor(), nonce, at, at)
}

fn restored(rows: impl IntoIterator<Item = ReplayRow>, policy: &Policy) -> ReplayGuard {
    let mut guard = ReplayGuard::new(policy.clone());
    for row in rows {
        guard.restore(serde_json::from_str(&json!(row).to_string()).unwrap());
    }
    guard
}

#[test]
fn a_nonce_belongs_to_its_issuer_and_is_kept_for_an_hour() {
    let mut guard = ReplayGuard::new(Policy::default());
    spend(&mut guard, "n", NOW).unwrap();
    guard.consume(ruolan().did(), "n", NOW, NOW).unwrap();
    refused(
        spend(&mut guard, "n", NOW + HOUR - MS),
        Code::Replayed,
        &["agent:exec"],
    );
    spend(&mut guard, "n", NOW + HOUR).unwrap();
}

#[test]
fn a_forged_token_does_not_spend_the_nonce() {
    let mut verifier = verifier();
    let forged = sign(
        &axuan().with_kid(origin().kid()),
        &invocation(&origin(), json!({})),
    );
    refused(
        check(&mut verifier, &request(&[], &forged)),
        Code::BadSignature,
        &[],
    );
    invoke_at(&mut verifier, &[], &origin(), json!({})).unwrap();
}

#[test]
fn a_flood_of_10_001_nonces_and_a_restart_let_nothing_through() {
    let policy = Policy::default();
    let mut guard = ReplayGuard::new(policy.clone());
    let journal: Vec<_> = (0..=10_001)
        .map(|nonce| spend(&mut guard, &nonce.to_string(), NOW).unwrap())
        .collect();
    for mut guard in [
        restored(journal, &policy),
        restored(guard.rows(), &policy),
        guard,
    ] {
        refused(
            guard.consume(&executor(), "0", NOW, NOW + 5 * SECOND),
            Code::Replayed,
            &["already used"],
        );
        guard.prune(NOW + 6 * SECOND);
        assert_eq!(
            guard.rows().count(),
            10_000 + 1,
            "the capacity, and the floor"
        );
        refused(spend(&mut guard, "0", NOW), Code::Replayed, &["clock"]);
        spend(&mut guard, "fresh", NOW + 6 * SECOND).unwrap();
    }
}

#[test]
fn the_hard_cap_limits_one_issuer_for_a_few_seconds() {
    let mut policy = Policy::default();
    (policy.nonce_capacity, policy.max_nonces) = (2, 4);
    let mut guard = ReplayGuard::new(policy);
    for nonce in ["a", "b", "c", "d"] {
        spend(&mut guard, nonce, NOW).unwrap();
    }
    refused(
        spend(&mut guard, "e", NOW + 5 * SECOND),
        Code::RateLimit,
        &["agent:exec", "4"],
    );
    refused(spend(&mut guard, "a", NOW), Code::Replayed, &[]);
    guard.consume(ruolan().did(), "e", NOW, NOW).unwrap();
    spend(&mut guard, "e", NOW + 5001 * MS).unwrap();
}

#[test]
fn a_clock_that_steps_back_revives_no_token() {
    let mut verifier = verifier();
    invoke_at(&mut verifier, &[], &origin(), json!({})).unwrap();
    verifier.prune(NOW + DAY);
    refused(
        invoke_at(&mut verifier, &[], &origin(), json!({})),
        Code::Replayed,
        &["clock"],
    );
    invoke_at(
        &mut verifier,
        &[],
        &origin(),
        json!({"iat": T + 1, "nonce": "f".repeat(16)}),
    )
    .unwrap();
}
