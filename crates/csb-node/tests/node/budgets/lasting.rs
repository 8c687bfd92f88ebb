//! Counters outlast renewals, restarts, restores, wrong clocks and erasure.

use std::{fs, thread};

use csb_envelope::{Code, Level};
use csb_node::{Report, Status};
use csb_sig::Order;
use csb_sig::rules::Budget;
use tempfile::TempDir;

use super::staff::ask;
use super::{Shop, policy};
use crate::durability::restart;
use crate::refunds::refund_of;
use crate::world::*;

impl Shop {
    fn back_up(&self) -> TempDir {
        let backup = TempDir::new().unwrap();
        self.node().backup(&backup).unwrap();
        backup
    }

    fn wait(&self, time: std::time::Duration) {
        self.world.clock.advance(time);
        self.world.let_ten_minutes_pass();
    }
}

#[test]
fn a_renewal_refills_nothing_even_after_the_records_are_erased() {
    let shop = Shop::of(World::with_config("memory.retention = '1d'"));
    admitted(&shop.refund(&shop.grant(policy(Budget::new(700))), 500));
    admitted(&shop.refund(&shop.single_use(), 1));
    shop.wait(30 * DAY);
    shop.node().erase_due().unwrap();
    assert!(
        events(shop.node())
            .iter()
            .all(|it| it.instruction.is_none())
    );
    assert_eq!(shop.node().delegations().unwrap().len(), 0);

    refused(&shop.refund(&shop.single_use(), 1), Code::UsedUp);
    refused(
        &shop.refund(&shop.grant(policy(Budget::new(700))), 201),
        Code::OverBudget,
    );
    for (budget, left) in [
        (Budget::new(900), "400"),
        (Budget::new(100), "0"),
        (Budget::new(700).per(31 * DAY), "200"),
        (Budget::new(700).per(DAY), "700"),
    ] {
        assert_eq!(shop.left(&shop.grant(policy(budget))), left);
    }
}

#[test]
fn threads_on_two_replicas_spend_exactly_the_total() {
    let (shop, home) = Shop::on_disk();
    let chain = shop.grant(policy(Budget::new(2.5)));
    let nodes = [
        shop.node().clone(),
        shop.world.builder().open(&home).unwrap(),
    ];
    let (lead, chain, nodes) = (&shop.staff[1], &chain, &nodes);
    let codes: Vec<_> = thread::scope(|scope| {
        let caller = |number: usize| {
            let send = move |turn| {
                ask(
                    &nodes[number % 2],
                    lead,
                    chain,
                    &format!("{number}-{turn}"),
                    0.1,
                )
                .code()
            };
            scope.spawn(move || Vec::from_iter((0..5).map(send)))
        };
        let callers = Vec::from_iter((0..8).map(caller));
        callers
            .into_iter()
            .flat_map(|it| it.join().unwrap())
            .collect()
    });
    let count = |code| codes.iter().filter(|it| **it == code).count();
    assert_eq!((count(None), count(Some(Code::OverBudget))), (25, 15));
}

#[test]
fn spending_and_holds_survive_a_restart_and_a_restore() {
    let (mut shop, home) = Shop::on_disk();
    let chain = shop.grant(policy(Budget::new(2000).per(DAY)));
    let before = admitted(&shop.refund(&chain, 100));
    let approved = pending(&shop.refund(&chain, 600));
    let backup = shop.back_up();
    shop.answer(approved, true);
    shop.not_acted(before).unwrap();
    let (verdict, waiting) = (shop.refund(&chain, 200), pending(&shop.refund(&chain, 700)));
    restart(&mut shop.world, &home);
    assert_eq!(shop.left(&chain), "500");

    shop.world.builder().restore(&backup, &home).unwrap();
    assert_eq!(shop.left(&chain), "500");
    assert!(shop.not_acted(before).is_err());
    let report = Report::not_acted("busy").for_attempt(verdict.audit_id().unwrap());
    shop.node().finish(admitted(&verdict), report).unwrap();
    shop.answer(waiting, false);
    assert_eq!(shop.left(&chain), "1400");

    // With no old store, only the backup can tell what was spent.
    let bare = TempDir::new().unwrap();
    let error = shop.world.builder().restore(&backup, &bare).unwrap_err();
    assert!(error.to_string().contains("budgets"), "{error}");
    shop.world.executor = shop
        .world
        .builder()
        .force_restore(&backup, &bare)
        .unwrap()
        .0;
    assert_eq!(shop.left(&chain), "1300");
}

#[test]
fn a_forced_restore_adds_up_what_two_parted_stores_have_spent() {
    let (mut shop, _home) = Shop::on_disk();
    let chain = shop.grant(policy(Budget::new(5000)));
    admitted(&shop.refund(&chain, 1));
    let [here, there] = ["here", "there"].map(|jti| pending(&shop.send(&chain, jti, 1000)));
    let twin = shop.back_up();
    admitted(&shop.refund(&chain, 20));
    shop.answer(here, true);
    shop.node().start(here).unwrap();
    let backup = shop.back_up();

    restart(&mut shop.world, &twin);
    admitted(&shop.refund(&chain, 300));
    shop.answer(here, false);
    shop.answer(there, true);
    pending(&shop.refund(&chain, 777));
    shop.world.builder().force_restore(&backup, &twin).unwrap();
    assert_eq!(shop.left(&chain), "2679");
    for jti in ["here", "there"] {
        assert_eq!(
            shop.send(&chain, jti, 1000).status(),
            Status::Duplicate,
            "{jti}"
        );
    }
}

#[test]
fn a_store_that_was_rolled_back_shows_no_balance_and_allows_no_dry_run() {
    let (mut shop, home) = Shop::on_disk();
    let chain = shop.grant(policy(Budget::new(100)));
    let older = shop.back_up();
    admitted(&shop.refund(&chain, 100));
    fs::copy(
        home.path().join("last-commit"),
        older.path().join("last-commit"),
    )
    .unwrap();
    restart(&mut shop.world, &older);
    refused(&shop.refund(&chain, 100), Code::Unavailable);
    let order = Order::new(shop.node().did(), scopes("docs"), Level::Execute);
    let dry_run = shop
        .node()
        .dry_run(&chain, &order.with_instruction(refund_of(100)));
    assert_eq!(dry_run.unwrap_err().code(), Code::Unavailable);
    assert_eq!(
        shop.node().budgets().of(&chain).unwrap_err().code(),
        Code::Unavailable
    );
}

#[test]
fn a_brief_leap_neither_refills_a_window_nor_fills_it_with_the_past() {
    let shop = Shop::new();
    let chain = shop.grant(policy(Budget::new(1000).per(secs(900))));
    for _ in 0..10 {
        shop.world.let_ten_minutes_pass();
        admitted(&shop.refund(&chain, 300));
    }
    let now = shop.node().now();
    for leap in [2 * HOUR, 3650 * DAY] {
        shop.world.clock.set(now + leap);
        shop.node().tick().unwrap();
        shop.world.clock.set(now);
        assert_eq!(shop.left(&chain), "400");
    }
}

#[test]
fn what_a_clock_spent_far_ahead_counts_for_one_window_once_it_is_back() {
    let shop = Shop::new();
    let chain = shop.grant(policy(Budget::new(1000).per(HOUR)));
    shop.world.clock.set(START + 3 * DAY);
    let [_, unused] = [500, 400].map(|amount| admitted(&shop.refund(&chain, amount)));
    shop.world.clock.set(START + secs(10));
    refused(&shop.refund(&chain, 101), Code::OverBudget);
    shop.wait(HOUR / 2);
    admitted(&shop.refund(&chain, 100));
    shop.not_acted(unused).unwrap();
    assert_eq!(shop.left(&chain), "400");
    shop.wait(HOUR / 2);
    assert_eq!(shop.left(&chain), "900");
}

#[test]
fn a_clock_that_goes_back_does_not_date_spending_early() {
    let shop = Shop::new();
    let chain = shop.grant(policy(Budget::new(1000).per(HOUR)));
    shop.wait(2 * HOUR);
    let reached = shop.node().now();
    shop.world.clock.set(START);
    admitted(&shop.refund(&chain, 500));
    shop.world.clock.set(reached + HOUR - secs(1));
    assert_eq!(shop.left(&chain), "500");
}
