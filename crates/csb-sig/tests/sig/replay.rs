//! No token passes twice.

use std::sync::Arc;
use std::time::Duration;

use csb_envelope::{Code, Did, Refusal, Timestamp};
use csb_sig::{Policy, ReplayGuard, ReplayRow};
use csb_table::{MemoryStorage, Tables};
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
        assert!(!guard.prune(NOW + 6 * SECOND));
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

/// A guard that is opened anew for each call.
#[derive(Default)]
struct Stored {
    storage: Arc<MemoryStorage>,
    policy: Policy,
}

impl Stored {
    fn open(&self) -> ReplayGuard {
        ReplayGuard::in_tables(self.policy.clone(), &Tables::stored(self.storage.clone()))
    }

    fn operations<T>(&self, call: impl FnOnce(&mut ReplayGuard) -> T) -> (T, u64) {
        let before = self.storage.operations();
        (call(&mut self.open()), self.storage.operations() - before)
    }

    /// Prunes all that is due, and checks that each call is small.
    fn prune(&self, now: Timestamp) {
        loop {
            let (has_more, operations) = self.operations(|guard| guard.prune(now));
            assert!(operations <= 250, "{operations}");
            let next = self.open().next_prune();
            assert_eq!(has_more, next.is_some_and(|at| at <= now));
            if !has_more {
                return;
            }
        }
    }

    fn rows(&self) -> usize {
        self.open().rows().count()
    }
}

#[test]
fn a_burst_is_forgotten_a_few_nonces_at_a_time() {
    let mut stored = Stored::default();
    stored.policy.nonce_capacity = 10;
    let cost = |nonce: &str, at| {
        stored
            .operations(|guard| spend(guard, nonce, at).unwrap())
            .1
    };
    cost("first", NOW);
    assert_eq!(cost("second", NOW), 6);
    (0..500).for_each(|nonce| _ = cost(&nonce.to_string(), NOW));
    assert_eq!(stored.open().next_prune(), Some(NOW + 5001 * MS));
    assert_eq!(stored.operations(|guard| guard.prune(NOW)), (false, 1));

    let later = NOW + 6 * SECOND;
    assert_eq!(cost("late", later), 6 + 2 * 4);
    stored.prune(later);
    assert_eq!(stored.rows(), 10 + 1);
    assert_eq!(stored.open().next_prune(), Some(NOW + HOUR));
    stored.prune(later + HOUR);
    assert_eq!((stored.rows(), stored.open().next_prune()), (1, None));
    assert!(stored.storage.bytes() < 200);
    let again = spend(&mut stored.open(), "late", later);
    refused(again, Code::Replayed, &["clock"]);
}

#[test]
fn many_issuers_make_neither_pruning_nor_a_rewind_longer() {
    let stored = Stored::default();
    let name = |n| format!("did:csb:home:agent:{n}").parse::<Did>().unwrap();
    let consume = |n, at| stored.open().consume(&name(n), "n", at, at);
    (0..200).for_each(|n| _ = consume(n, NOW + DAY).unwrap());
    stored.prune(NOW + 2 * DAY);
    refused(consume(7, NOW), Code::Replayed, &["clock"]);

    assert_eq!(stored.operations(|guard| guard.rewind(NOW)).1, 2);
    let mut copy = restored(stored.open().rows(), &stored.policy);
    copy.consume(&name(7), "n", NOW, NOW).unwrap();
    refused(consume(7, NOW - HOUR), Code::Replayed, &["clock"]);
    consume(7, NOW).unwrap();
    // A floor that is raised after the rewind stays.
    stored.prune(NOW + HOUR);
    refused(consume(7, NOW), Code::Replayed, &["clock"]);
}

#[test]
fn nonces_from_a_clock_that_ran_ahead_are_kept_and_hold_up_no_others() {
    let mut stored = Stored::default();
    (stored.policy.nonce_capacity, stored.policy.max_nonces) = (2, 4);
    let spend = |nonce: &str, at| spend(&mut stored.open(), nonce, at);
    for nonce in ["a", "b", "c", "d"] {
        spend(nonce, NOW + DAY).unwrap();
    }
    for n in 0..20 {
        spend(&n.to_string(), NOW + n * 6 * SECOND).unwrap();
    }
    stored.prune(NOW + DAY);
    assert_eq!(stored.rows(), 4 + 1);
    refused(spend("a", NOW + DAY), Code::Replayed, &["already used"]);
    stored.prune(NOW + DAY + HOUR);
    assert_eq!(stored.rows(), 1);
}

#[test]
fn a_new_policy_applies_to_stored_nonces() {
    let mut stored = Stored::default();
    stored.policy.nonce_lifetime = 365 * DAY;
    for nonce in 0..20 {
        spend(&mut stored.open(), &nonce.to_string(), NOW).unwrap();
    }
    stored.prune(NOW + DAY);
    assert_eq!(stored.rows(), 20);
    (stored.policy.nonce_lifetime, stored.policy.max_nonces) = (HOUR, 4);
    spend(&mut stored.open(), "19", NOW + DAY).unwrap();
    stored.prune(NOW + DAY + HOUR);
    assert_eq!(stored.rows(), 1);
}

#[test]
fn each_stored_form_of_a_row_is_read() {
    let rows = [
        json!({"seen": [[1, 2], NOW, NOW]}),
        json!({"floor": NOW + DAY}),
        json!({"rewound": NOW}),
    ];
    let rows = rows.map(|row| serde_json::from_value(json!([executor(), row])).unwrap());
    let guard = restored(rows, &Policy::default());
    assert_eq!(
        json!(guard.rows().collect::<Vec<_>>()),
        json!([[executor(), {"floor": NOW}], [executor(), {"seen": [[1, 2], NOW, NOW]}]])
    );
}

#[test]
fn the_longest_times_that_a_policy_can_name_do_not_overflow() {
    let mut policy = Policy::default();
    (policy.clock_tolerance, policy.nonce_lifetime) = (Duration::MAX, Duration::MAX);
    let mut guard = ReplayGuard::new(policy);
    spend(&mut guard, "n", NOW).unwrap();
    guard.prune(NOW + HOUR);
    refused(spend(&mut guard, "n", NOW + HOUR), Code::Replayed, &[]);
}
