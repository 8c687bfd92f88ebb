//! Budgets: what is charged, what is held, and how they are read.

mod giving_back;
mod lasting;
mod race;
pub(crate) mod staff;

use std::cell::Cell;

use csb_envelope::json::Value;
use csb_envelope::{Code, Level};
use csb_node::{Awaits, Block, Builder, Config, Node, Status, Verdict};
use csb_sig::rules::{Approvers, Balance, Budget, Check, Rule, RuleSource};
use csb_sig::{Chain, Constraints, Identity, Order, Terms};
use serde_json::json;
use tempfile::TempDir;

use self::staff::{answer, ask, delegate, member, terms_at};
use crate::durability::on_disk;
use crate::refunds::{refund_of, refund_rule};
use crate::world::*;

/// An owner, a lead and two sub-agents, at the executor of a world.
struct Shop {
    world: World,
    staff: [Identity; 4],
    jtis: Cell<u32>,
}

impl Shop {
    fn new() -> Self {
        Self::of(World::new())
    }

    fn on_disk() -> (Self, TempDir) {
        let (world, home) = on_disk();
        (Self::of(world), home)
    }

    fn of(world: World) -> Self {
        let staff = [0, 1, 2, 3].map(|number| member("home", number));
        for member in &staff {
            world.executor.pin(&member.document()).unwrap();
        }
        Self {
            world,
            staff,
            jtis: Cell::new(0),
        }
    }

    fn node(&self) -> &Node {
        &self.world.executor
    }

    fn holder(&self, chain: &Chain) -> &Identity {
        let holds = |it: &&Identity| chain.last().is_none_or(|last| last.holder() == it.did());
        self.staff.iter().find(holds).unwrap()
    }

    fn terms(&self, holder: usize, constraints: Constraints) -> Terms {
        terms_at(self.node(), &self.staff[holder], constraints)
    }

    fn sign(&self, parent: &Chain, terms: &Terms) -> Chain {
        delegate(parent, self.holder(parent), terms, self.node().now())
    }

    /// The owner's grant to the lead. It always has the same id, so a second one is a renewal.
    fn grant(&self, constraints: Constraints) -> Chain {
        self.sign(&Chain::new(), &self.terms(1, constraints).with_id("shop"))
    }

    fn send(&self, chain: &Chain, jti: &str, amount: impl Into<Value>) -> Verdict {
        ask(self.node(), self.holder(chain), chain, jti, amount)
    }

    fn refund(&self, chain: &Chain, amount: impl Into<Value>) -> Verdict {
        let jti = self.jtis.replace(self.jtis.get() + 1);
        self.send(chain, &jti.to_string(), amount)
    }

    fn answer(&self, id: csb_envelope::InstructionId, approves: bool) {
        answer(self.node(), &self.staff[0], id, approves).unwrap();
    }

    /// What is left of each budget of `chain`.
    fn left(&self, chain: &Chain) -> String {
        lefts(&self.node().budgets().of(chain).unwrap())
    }
}

fn lefts(balances: &[Balance]) -> String {
    Vec::from_iter(balances.iter().map(|it| it.left().to_string())).join(" ")
}

/// Refunds of up to 500 from `budget`, and of up to 1,500 if the issuer approves.
fn policy(budget: Budget) -> Constraints {
    Constraints::new()
        .with_rule(refund_rule(500))
        .with_rule(refund_rule(1500).with_approval(Approvers::new()))
        .with_budget("refunds", budget)
}

/// Any amount, from a budget of `total`.
fn any_amount(total: f64) -> Constraints {
    let rule = Rule::new("refund").with_arg("amount", Check::new().optional());
    Constraints::new()
        .with_rule(rule.with_other_args().spending("refunds", "amount"))
        .with_budget("refunds", Budget::new(total))
}

/// The executor's own rules take every refund from a budget of `total`.
fn with_own_budget(builder: Builder, total: f64) -> Builder {
    let mut config = Config::default();
    config.policy.everyone = any_amount(total);
    builder.with_config(config)
}

#[test]
fn every_grant_of_a_chain_is_charged_or_none_is() {
    let shop = Shop::of(World::around(|it| {
        with_own_budget(it, 2000.0).in_memory(EXECUTOR).unwrap()
    }));
    let root = shop.grant(policy(Budget::new(700)));
    let [small, large] = [(2, 300), (3, 900)]
        .map(|(holder, total)| shop.sign(&root, &shop.terms(holder, policy(Budget::new(total)))));
    admitted(&shop.refund(&small, 250));
    refused(&shop.refund(&small, 51), Code::OverBudget);
    let verdict = shop.refund(&large, 451);
    refused(&verdict, Code::OverBudget);
    for words in ["451", "refunds", "shop", "450 left of 700"] {
        assert!(verdict.reason().contains(words), "{verdict}");
    }
    assert_eq!(
        [shop.left(&small), shop.left(&large)],
        ["450 50", "450 900"]
    );
    assert_eq!(lefts(&shop.node().budgets().own().unwrap()), "1750");

    admitted(&shop.refund(&large, 450));
    for chain in [&root, &small, &large] {
        refused(&shop.refund(chain, 1e-9), Code::OverBudget);
        admitted(&shop.refund(chain, 0));
    }
}

#[test]
fn a_counter_that_two_grants_of_a_chain_share_is_charged_once() {
    let shop = Shop::new();
    let shared = |holder, total| shop.terms(holder, any_amount(total)).with_id("same");
    let to_itself = shop.sign(&shop.grant(Constraints::new()), &shared(1, 100.0));
    let again = shop.sign(&to_itself, &shared(3, 80.0));
    admitted(&shop.refund(&again, 60));
    assert_eq!(shop.left(&again), "40 20");
    refused(&shop.refund(&again, 21), Code::OverBudget);
}

#[test]
fn a_counter_belongs_to_an_issuer_an_id_and_a_name() {
    let shop = Shop::new();
    let calls = Rule::new("refund").with_other_args().costing("calls", 1);
    let calls = Constraints::new()
        .with_rule(calls)
        .with_budget("calls", Budget::new(2));
    let root = shop.grant(any_amount(100.0));
    let child = shop.sign(&root, &shop.terms(2, any_amount(90.0)).with_id("shop"));
    let other_id = shop.sign(&Chain::new(), &shop.terms(1, any_amount(100.0)));
    let other_name = shop.grant(calls);
    admitted(&shop.refund(&root, 10));
    admitted(&shop.refund(&other_name, 400));
    assert_eq!(
        [&child, &other_id, &other_name].map(|it| shop.left(it)),
        ["90 90", "100", "1"]
    );
    admitted(&shop.refund(&other_name, 400));
    refused(&shop.refund(&other_name, 0), Code::OverBudget);
}

#[test]
fn a_budget_that_is_counted_elsewhere_cannot_be_spent_here() {
    let shop = Shop::new();
    let elsewhere = shop.world.agent.did();
    let terms = shop.terms(1, policy(Budget::new(100).at(elsewhere)));
    let chain = shop.sign(&Chain::new(), &terms.with_audience(elsewhere));
    let verdict = shop.refund(&chain, 1);
    refused(&verdict, Code::ConstraintViolation);
    assert!(verdict.reason().contains(elsewhere.as_str()), "{verdict}");
    assert_eq!(shop.left(&chain), "");
}

#[test]
fn no_later_rule_is_tried_past_a_total_or_after_a_bad_amount() {
    let shop = Shop::new();
    let spare = Rule::new("refund").with_other_args().costing("spare", 1);
    let chain = shop.grant(
        any_amount(0.3)
            .with_rule(spare)
            .with_budget("spare", Budget::new(99)),
    );
    for bad in [
        json!(-1),
        json!(1e-10),
        json!(0.1 + 0.2),
        json!("0.1"),
        json!(null),
        json!(true),
        json!([0.1]),
    ] {
        refused(&shop.refund(&chain, bad), Code::ConstraintViolation);
    }
    for amount in [0.1, 0.2] {
        admitted(&shop.refund(&chain, amount));
    }
    for amount in [1e-9, 1e15] {
        refused(&shop.refund(&chain, amount), Code::OverBudget);
    }
    assert_eq!(shop.left(&chain), "0 99");
}

#[test]
fn a_total_holds_over_every_window_and_a_hold_counts_in_all() {
    let shop = Shop::new();
    let chain = shop.grant(policy(Budget::new(1000).per(secs(600))));
    admitted(&shop.refund(&chain, 300));
    let id = pending(&shop.refund(&chain, 600));
    shop.world.clock.advance(secs(599));
    refused(&shop.refund(&chain, 101), Code::OverBudget);
    shop.world.clock.advance(secs(1));
    refused(&shop.refund(&chain, 401), Code::OverBudget);
    admitted(&shop.refund(&chain, 400));

    shop.world.clock.advance(secs(300));
    shop.answer(id, true);
    admitted(&shop.node().recheck(id));
    for (wait, left) in [(299, "0"), (1, "400"), (299, "400"), (1, "1000")] {
        shop.world.clock.advance(secs(wait));
        assert_eq!(shop.left(&chain), left);
    }
}

#[test]
fn what_waits_cannot_pass_a_total_that_the_operator_has_lowered() {
    let (mut shop, home) = Shop::on_disk();
    let set_total = |world: &mut World, total| {
        world.executor = with_own_budget(world.builder(), total).open(&home).unwrap()
    };
    set_total(&mut shop.world, 2000.0);
    let chain = shop.grant(policy(Budget::new(5000)));
    let id = pending(&shop.refund(&chain, 1200));
    let request = shop.node().approvals().find(id).unwrap().unwrap();
    let request = shop.node().approvals().verify(&request).unwrap();
    set_total(&mut shop.world, 3000.0);
    pending(&shop.node().recheck(id));
    set_total(&mut shop.world, 100.0);
    let approval = request.approve(&shop.staff[0], START).unwrap();
    _ = shop.node().import_signed(approval.as_str());
    assert_eq!(shop.node().recheck(id).status(), Status::Refused);
    assert_eq!(lefts(&shop.node().budgets().own().unwrap()), "100");
}

#[test]
fn a_party_is_shown_the_budgets_of_its_own_active_grants() {
    let shop = Shop::new();
    let (root, renewed) = (
        shop.grant(policy(Budget::new(2000))),
        shop.grant(policy(Budget::new(2000))),
    );
    let [first, second] = [2, 3].map(|holder| {
        shop.sign(
            &root,
            &shop
                .terms(holder, any_amount(900.0))
                .with_id(holder.to_string()),
        )
    });
    admitted(&shop.refund(&first, 100));
    pending(&shop.refund(&second, 600));
    admitted(&shop.refund(&renewed, 0.5));
    let listed = |party: Option<&Identity>| {
        let (page, next) = shop
            .node()
            .budgets()
            .of_grants(party.map(Identity::did), None)
            .unwrap();
        assert_eq!(next, None);
        page
    };
    let all = listed(None);
    assert_eq!(lefts(&all), "1299.5 800 300");
    assert_eq!(
        [all[0].spent(), all[0].held()].map(|it| it.to_string()),
        ["100.5", "600"]
    );
    assert!(matches!(all[0].source(), RuleSource::Grant(name) if name.id() == "shop"));
    assert_eq!(listed(Some(&shop.staff[0])), all);
    assert_eq!(lefts(&listed(Some(&shop.staff[3]))), "300");
    assert_eq!(listed(Some(&member("home", 9))), []);

    let forger = Identity::new(
        shop.staff[0].did().clone(),
        csb_sig::SecretKey::from_bytes(&[7; 32]),
    );
    let made_up = delegate(
        &Chain::new(),
        &forger,
        &shop.terms(1, policy(Budget::new(1))).with_id("shop"),
        START,
    );
    assert!(shop.node().budgets().of(&made_up).is_err());
    shop.world.clock.advance(7 * DAY);
    assert_eq!(listed(None), []);
}

#[test]
fn a_dry_run_agrees_with_admit_and_changes_nothing() {
    let shop = Shop::of(World::around(|it| {
        with_own_budget(it, 2000.0).in_memory(EXECUTOR).unwrap()
    }));
    let root = shop.grant(policy(Budget::new(2500)));
    let child = shop.sign(&root, &shop.terms(2, any_amount(800.0)));
    let once = Terms::new(shop.staff[3].did(), scopes("docs"), Level::Execute)
        .with_audience(shop.node().did());
    let once = shop.sign(&root, &once.with_max_uses(1));
    let check = |chain: &Chain, amount: f64, expected: &str| {
        let order = Order::new(shop.node().did(), scopes("docs"), Level::Execute)
            .with_instruction(refund_of(amount));
        let standing = || (shop.left(&root), shop.node().ledger().head().unwrap());
        let before = standing();
        let dry_run = shop.node().dry_run(chain, &order);
        assert_eq!(standing(), before);
        let verdict = shop.refund(chain, amount);
        let outcome = verdict
            .code()
            .map_or(verdict.status().to_string(), |it| it.to_string());
        assert_eq!(outcome, expected, "{verdict}");
        match dry_run {
            Err(error) => assert_eq!(Some(error.code()), verdict.code()),
            Ok(dry_run) => {
                assert_eq!((verdict.code(), verdict.awaits()), (None, &*dry_run.awaits));
                assert_eq!(
                    dry_run.rules[0].1,
                    1 + usize::from(dry_run.awaits == [Awaits::Approval])
                );
                let left = dry_run.balances[0].left() - dry_run.charges[0].amount();
                assert_eq!(left.to_string(), shop.left(&root));
            }
        }
    };
    check(&child, 100.25, "admitted");
    check(&child, 700.0, "over_budget");
    check(&child, 699.75, "pending");
    check(&root, 1501.0, "constraint_violation");
    check(&root, 1e-10, "constraint_violation");
    check(&root, 1201.0, "over_budget");
    check(&once, 1.0, "admitted");
    check(&once, 1.0, "used_up");
    shop.world.clock.advance(HOUR);
    check(&child, 500.0, "admitted");
    shop.node()
        .block(Block::Principal(shop.staff[2].did().clone()))
        .unwrap();
    check(&child, 1.0, "revoked");
}
