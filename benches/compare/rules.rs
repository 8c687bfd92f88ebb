//! What rules and a budget add to a warm admit, and Tenuo on the same rules.
//!
//! Each of three grants has ten rules of three arguments, and the last rule decides. The root's also
//! spends from a daily budget, which Tenuo cannot count.

use std::collections::HashMap;
use std::hint::black_box;
use std::time::{Duration, SystemTime};

use csb_benches::{Cast, EXECUTOR, admit};
use csb_envelope::{Instruction, Level, Scopes};
use csb_node::Node;
use csb_sig::rules::{Budget, Check, Rule};
use csb_sig::{Chain, Constraints, Policy, Terms};
use tenuo::wire::{WarrantStack, decode_stack, encode_stack};
use tenuo::{
    Authorizer, ConstraintSet, ConstraintValue, OneOf, Pattern, Range, SigningKey, Warrant,
};

use crate::ours::BATCH;
use crate::peers::case;
use crate::rounds::{Case, time};

const ACTIONS: [&str; 10] = [
    "quote", "reserve", "charge", "capture", "void", "credit", "discount", "invoice", "rebate",
    "refund",
];
const CURRENCIES: [&str; 3] = ["CNY", "EUR", "USD"];
const DAY: Duration = Duration::from_secs(24 * 3600);

pub fn cases() -> Vec<Case> {
    vec![
        admits("warm_without_rules", |_| Constraints::new()),
        admits("warm_with_rules", ten_rules),
        tenuo(),
    ]
}

fn ten_rules(depth: usize) -> Constraints {
    let rule = |action| {
        Rule::new(action)
            .with_arg("order", Check::new().glob("ord-*"))
            .with_arg("amount", Check::new().min(1).max(500))
            .with_arg("currency", Check::new().one_of(CURRENCIES))
    };
    let [others @ .., refund] = ACTIONS.map(rule);
    let rules = others
        .into_iter()
        .fold(Constraints::new(), Constraints::with_rule);
    match depth {
        0 => rules
            .with_rule(refund.spending("refunds", "amount"))
            .with_budget("refunds", Budget::new(1e12).per(DAY)),
        _ => rules.with_rule(refund),
    }
}

/// Both cases send the same instruction, on a resource of its own.
fn admits(name: &'static str, constraints: fn(usize) -> Constraints) -> Case {
    let (cast, now) = (Cast::new(), || SystemTime::now().into());
    let node = cast.introduce(Node::in_memory(EXECUTOR).unwrap());
    let mut chain = Chain::new();
    for (depth, pair) in cast.identities.windows(2).enumerate() {
        let terms = Terms::new(
            pair[1].did(),
            Scopes::new(["docs"]).unwrap(),
            Level::Execute,
        );
        let terms = terms.with_audience(&cast.executor).can_delegate();
        let terms = terms.with_constraints(constraints(depth));
        chain = chain
            .delegate(&pair[0], &terms, &Policy::default(), now())
            .unwrap();
    }
    // The buffers are kept. Freed, they would spare whichever case came next its page faults.
    let mut requests = vec![Vec::new(); BATCH];
    let run = move || {
        for request in &mut requests {
            let order = format!("ord-{}", fastrand::u64(..));
            let refund = Instruction::new(&format!("shop/{order}"), "refund").unwrap();
            let refund = refund
                .with_arg("order", order)
                .with_arg("amount", 120)
                .with_arg("currency", "EUR");
            let message =
                (cast.order().with_instruction(refund)).sign(&cast.identities[3], &chain, now());
            message.unwrap().as_ref().clone_into(request);
        }
        time(1, &requests, || |request: &Vec<u8>| admit(&node, request))
    };
    (name, Box::new(run))
}

fn tenuo() -> Case {
    let keys: [SigningKey; 4] = std::array::from_fn(|_| SigningKey::generate());
    let mut within = ConstraintSet::new();
    within.insert("order", Pattern::new("ord-*").unwrap());
    within.insert("amount", Range::new(Some(1.0), Some(500.0)).unwrap());
    within.insert("currency", OneOf::new(CURRENCIES));
    let root = (ACTIONS.iter()).fold(Warrant::builder(), |root, action| {
        root.capability(*action, within.clone())
    });
    let root = root.ttl(DAY).holder(keys[1].public_key());
    let mut chain = vec![root.build(&keys[0]).unwrap()];
    for depth in 1..3 {
        let child = chain[depth - 1].attenuate().inherit_all();
        chain.push(
            child
                .holder(keys[depth + 1].public_key())
                .build(&keys[depth])
                .unwrap(),
        );
    }
    let bytes = encode_stack(&WarrantStack::new(chain.clone())).unwrap();
    case("tenuo_with_rules", move || {
        let args = HashMap::from([
            (
                "order".to_owned(),
                ConstraintValue::String(format!("ord-{}", fastrand::u64(..))),
            ),
            ("amount".to_owned(), ConstraintValue::Integer(120)),
            ("currency".to_owned(), ConstraintValue::String("EUR".into())),
        ]);
        let (proof, bytes) = (
            chain[2].sign(&keys[3], "refund", &args).unwrap(),
            bytes.clone(),
        );
        let authorizer = Authorizer::new().with_trusted_root(keys[0].public_key());
        move || {
            let stack = decode_stack(&bytes).unwrap();
            black_box(
                authorizer
                    .check_chain(&stack.0, "refund", &args, Some(&proof), &[])
                    .unwrap(),
            );
        }
    })
}
