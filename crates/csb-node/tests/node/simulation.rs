//! Seeded histories of three domains, checked step by step against a naive model of the profile.
//!
//! Each domain has an Origin, two agents and an executor on disk. Revocations and declarations
//! reach each executor in their own time, so the three hold different views. Clocks jump, and stores
//! crash, lose their logs, are restored and erase. Nothing that has ended may be admitted again.
//! Each executor also serves a shop, whose refunds are under rules, budgets and approvals.

mod books;
mod executor;
mod facts;
mod history;
mod mishaps;
mod model;
mod shop;

use std::collections::BTreeSet;

use self::history::History;

const STEPS: usize = 500;

/// A history that never got this far would prove nothing.
const WANTED: &str = "admitted admitted:1-hop admitted:2-hops admitted:unmapped duplicate \
    pending:ruling pending:mapping replayed clock_skew revoked key_revoked key_expired used_up \
    conflict_lost trust_insufficient scope_violation \
    event:Admitted event:Refused event:Superseded event:Revoked event:Contested \
    ended:revoked ended:key_revoked ended:trust_insufficient \
    decided confirmed declined late:revocation late:declaration stale:declaration \
    dropped:declaration dropped:confirmation clock:back clock:leap restart \
    crash lost-log restore erased stays-ended \
    refund:admitted refund:pending refund:duplicate refund:failed refund:not-acted refund:retried \
    refund:next-window rule:own rule:parents full:for-good full:window full:parents full:renewed \
    approval:one approval:several approval:too-few approval:repeated approval:not-counted \
    approval:unattainable approval:declined approval:expired";

/// `CSB_SEEDS=4-100` runs other seeds.
#[test]
fn three_executors_agree_with_the_model() {
    let seeds = std::env::var("CSB_SEEDS").unwrap_or("11-13".into());
    let (first, last) = seeds.split_once('-').unwrap();
    let mut seen = BTreeSet::new();
    for seed in first.parse().unwrap()..=last.parse().unwrap() {
        let mut history = History::new(seed);
        for step in 0..STEPS {
            println!("seed {seed}, step {step}");
            history.step();
            if step % 3 == 0 {
                history.step_shop();
            }
        }
        seen.extend(history.finish());
    }
    let missed: Vec<_> = WANTED
        .split(' ')
        .filter(|name| !seen.contains(*name))
        .collect();
    assert!(missed.is_empty(), "never saw {missed:?}");
}
