//! The schemas of rules, budgets and approvals.

use csb::store::Query;
use csb::{Chain, Instruction, Level, Order, Scopes};
use serde_json::{Value, json};

use super::super::validate;
use super::{Used, YILAN, disagreements, segment};
use crate::vectors::{CAST, Run, SUITES, sign};
use crate::{items, text};

/// Checks what a node writes at each step of the vectors that have the most in play.
pub(super) fn check_outputs(used: &mut Used) {
    let suite = &SUITES["approvals"];
    for name in [
        "a decline frees the amount, the use and the jti",
        "a hold counts in every window, and is dated when it is admitted",
        "a holder above does not count for the grant that it holds",
        "a reused jti inherits no approval",
        "a decision gives no approval",
    ] {
        let case = case("approvals", name);
        let mut run = Run::start(suite, case);
        for step in items(&case["steps"]) {
            let verdict = run.take(step).unwrap();
            let (requests, _) = run.node.approvals().waiting(None, None).unwrap();
            let (balances, _) = run.node.budgets().of_grants(None, None).unwrap();
            used.check_each("verdict", &verdict.into_iter().collect());
            used.check_each("approval-request", &json!(requests));
            used.check_each("balance", &json!(balances));
        }
        let recall = run.node.recall(&YILAN.parse().unwrap()).unwrap();
        let steps = recall.steps(&Query::new()).unwrap().items;
        used.check_each("audit-step", &json!(steps));
        used.check_each("host-event", &json!(run.node.events().unwrap()));
        let logs = run.node.settled_conflicts(10).unwrap();
        used.check_each("conflict-log", &json!(logs));
    }

    let name = "a pending instruction holds its amount, until it expires unadmitted";
    let case = case("budgets", name);
    let node = Run::start(&SUITES["budgets"], case).node;
    let chain = text(&case["steps"][0]["grants"][0]).parse().unwrap();
    let order = Order::new(node.did(), Scopes::new(["docs"]).unwrap(), Level::Execute);
    let pay = Instruction::new("shop", "pay").unwrap();
    let order = order.with_instruction(pay.with_arg("amount", 60.5));
    used.check("dry-run", &json!(node.dry_run(&chain, &order).unwrap()));
}

#[test]
fn constraints_fit_their_schema_exactly_when_an_executor_reads_them() {
    let case = case("rules", "empty rules admit nothing");
    let grant = text(&case["steps"][0]["grants"][0]);
    let mut claims = segment(grant, 1);
    claims["constraints"] = json!({
        "resource": {"prefix": "shop"},
        "args.n": {"min": 1, "max": 5},
        "rules": [{
            "action": ["pay"], "resource": {"glob": "shop/*"}, "other_args": true, "text": true,
            "args": {
                "n": {"min": 1, "max": 5, "one_of": [1, null], "optional": true},
                "files": {"max_length": 2, "each": {"path": "/srv", "prefix": "/srv"}},
                "to": {"fields": {"link": {"url": ["https://example.com"]}}},
            },
            "spend": {"money": "n"}, "approval": {"from": [YILAN], "need": 1},
        }],
        "budgets": {"money": {"total": 10, "at": CAST["executor"], "per": 60}},
    });
    let executor = text(&CAST["executor"]).parse().unwrap();
    let ping = Instruction::new("shop", "ping").unwrap().with_arg("n", 1);
    let faults = disagreements("grant", &claims, |claims| {
        // A first rule that allows `ping` leaves only a mistake to refuse it.
        let mut claims = claims.clone();
        if let Some(Value::Array(rules)) = claims.pointer_mut("/constraints/rules") {
            rules.insert(0, json!({"action": "ping", "other_args": true}));
        }
        (sign(&segment(grant, 0), &claims, YILAN).parse::<Chain>())
            .is_ok_and(|chain| chain.allow(Some(&ping), &executor).is_ok())
    });
    // No schema can say that `spend` must name a budget.
    let dangling = ["budgets", "budgets/money"].map(|it| format!("grant/constraints/{it} = None"));
    assert_eq!(faults, dangling);
}

#[test]
fn the_schema_refuses_each_invalid_vector_whose_fault_is_its_shape() {
    let fitting = items(&SUITES["rules"]["cases"]).iter().filter(|case| {
        let (step, fits) = (&case["steps"][0], |grant| {
            validate("grant", &segment(text(grant), 1)).is_ok()
        });
        step["valid"] == false && items(&step["grants"]).iter().all(fits)
    });
    assert_eq!(
        Vec::from_iter(fitting.map(|case| text(&case["name"]))),
        [
            "invalid: a relative root",
            "invalid: a base with no scheme",
            "invalid: spending a budget that is not there",
            "invalid: needing more approvers than are distinct",
            "invalid: a free rule after one that spends",
            "invalid: a rule that only spends after one that needs approval",
            "invalid: a free star after one that spends",
            "past the limit: 9 levels of each and fields",
        ]
    );
}

fn case(suite: &str, name: &str) -> &'static Value {
    let mut cases = items(&SUITES[suite]["cases"]).iter();
    cases.find(|case| case["name"] == name).unwrap()
}
