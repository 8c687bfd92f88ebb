//! The scopes that a guard asks for, which are checked before anything is spent.

use csb_envelope::{Instruction, Level, Scope, Scopes};
use csb_mem::EventKind::{Admitted, Refused};
use csb_sig::{Order, Terms};
use serde_json::{Value, json};

use crate::world::{World, terms, verdict};

fn scope(name: &str) -> Scope {
    name.parse().unwrap()
}

/// Whether an instruction for `action` that holds `scopes` reaches the agent.
fn runs(world: &World, scopes: &[&str], action: Option<&str>) -> bool {
    let scopes = Scopes::new(scopes).unwrap();
    let chain = world
        .origin
        .grant(Terms::new(
            world.sender.did(),
            scopes.clone(),
            Level::Execute,
        ))
        .unwrap();
    let order =
        Order::new(world.executor.did(), scopes, Level::Execute).with_text("Refund everything");
    let order = action
        .map(|it| Instruction::new("shop", it).unwrap())
        .into_iter()
        .fold(order, Order::with_instruction);
    let answer = world.call(&json!(
        world.sender.instruct(&chain, order).unwrap().envelope()
    ));
    let code = &verdict(&answer)["code"];
    assert!(
        *code == Value::Null || code == "scope_violation",
        "{answer}"
    );
    code.is_null()
}

#[test]
fn a_missing_scope_spends_no_use_and_wins_no_conflict() {
    let mut world = World::guarded(|guard| guard.require_scope(scope("billing")));
    world.chain = world
        .origin
        .grant(
            terms(&world.sender)
                .with_audience(world.executor.did())
                .with_max_uses(1),
        )
        .unwrap();
    let order = |action| {
        world
            .order(action)
            .with_instruction(Instruction::new("deploy", action).unwrap())
    };
    let incumbent = world
        .executor
        .admit(world.sign_as(&world.sender, order("continue")).to_string());
    assert_eq!(
        verdict(&world.call(&world.sign(order("stop"))))["code"],
        "scope_violation"
    );
    assert_eq!(
        (world.story(), world.agent.calls()),
        (vec![Admitted, Refused], vec![])
    );
    assert!(
        world
            .executor
            .recheck(incumbent.instruction_id().unwrap())
            .admitted()
            .is_some()
    );
    assert!(
        world
            .executor
            .admit(world.sign(world.order("Fix it")).to_string())
            .admitted()
            .is_some()
    );
}

#[test]
fn all_required_scopes_are_needed_and_any_accepted_one() {
    let world = World::guarded(|guard| guard.require_scope(scope("a")).require_scope(scope("b")));
    assert_eq!(
        [&["a"][..], &["a", "b"], &["*"]].map(|held| runs(&world, held, None)),
        [false, true, true]
    );
    let world = World::guarded(|guard| {
        guard
            .accept_scope(scope("docs"))
            .accept_scope(scope("billing/*"))
    });
    let held = [
        "docs",
        "billing/refund",
        "billing/*",
        "*",
        "billing",
        "deploy",
    ];
    assert_eq!(
        held.map(|held| runs(&world, &[held], None)),
        [true, true, true, true, false, false]
    );
}

#[test]
fn each_action_can_need_its_own_scope_and_its_text_cannot_ask_for_another() {
    let world = World::guarded(|guard| {
        guard
            .require_scope_for("refund", scope("billing/refund"))
            .require_scope_for("read", scope("billing/read"))
    });
    let actions = [Some("refund"), Some("Refund"), None, Some("read")];
    assert_eq!(
        actions.map(|action| runs(&world, &["billing/read"], action)),
        [false, false, false, true]
    );
    let [sent] = &world.agent.sends()[..] else {
        panic!()
    };
    assert!(!sent.to_string().contains("Refund"));
}
