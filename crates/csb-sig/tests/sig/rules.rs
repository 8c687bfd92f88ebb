//! Rules in a grant's constraints. The grants are signed by hand, so that no lint protects the evaluator.

mod approvals;
mod deciding;
mod operators;
mod properties;
mod reading;
mod sizes;
mod terms;
mod wording;

use csb_envelope::{Code, Instruction, Refusal};
use csb_sig::rules::Allowance;
use csb_sig::{Chain, Constraints};
use serde_json::{Value, json};

use crate::cast::*;

/// Grants from the Origin to ruolan, on to axuan and on to moqiu, as far as there are `constraints`.
fn chain(constraints: &[Value]) -> Chain {
    let cast = [origin(), ruolan(), axuan(), moqiu()];
    let mut grants: Vec<String> = Vec::new();
    for (pair, constraints) in cast.windows(2).zip(constraints) {
        let (parent, changes) = (grants.last(), json!({"constraints": constraints}));
        grants.push(grant(&pair[0], &pair[1], parent.map(|it| &**it), changes));
    }
    grants.iter().map(|grant| grant.parse().unwrap()).collect()
}

fn asking(action: &str, args: Value) -> Instruction {
    Instruction::from_json(&json!({"resource": "shop", "action": action, "args": args})).unwrap()
}

fn allow(constraints: &Value, instruction: &Instruction) -> Result<Allowance, Refusal> {
    chain(std::slice::from_ref(constraints)).allow(Some(instruction), &executor())
}

/// The number of the rule that decides.
fn decide(rules: &Value, action: &str, args: Value) -> Result<usize, Refusal> {
    allow(&json!({"rules": rules}), &asking(action, args)).map(|it| it.deciding_rules()[0].1)
}

/// What a signer makes of `claim`.
fn read(claim: &Value) -> Result<Constraints, Refusal> {
    Constraints::from_json(claim.as_object().unwrap())
}

/// Constraints whose one rule puts `operators` on the argument `x` of the action `a`.
fn on_x(operators: Value) -> Value {
    json!({"rules": [{"action": "a", "args": {"x": operators}}]})
}

/// Refunds of up to 500, and of up to 1500 with approval, from one budget.
fn refunds() -> Value {
    let args = |most| json!({"order": {"glob": "ord-*"}, "amount": {"min": 1, "max": most}});
    let spend = json!({"refunds": "amount"});
    json!({
        "rules": [
            {"action": "refund", "args": args(500), "spend": spend},
            {"action": "refund", "args": args(1500), "spend": spend, "approval": {}},
            {"action": "look_up", "args": {"order": {}}},
        ],
        "budgets": {"refunds": {"total": 2000, "per": 86_400, "at": executor()}},
    })
}

fn refund(amount: impl Into<Value>) -> Instruction {
    asking("refund", json!({"order": "ord-1", "amount": amount.into()}))
}

#[track_caller]
fn violates<T: std::fmt::Debug>(outcome: Result<T, Refusal>, named: &[&str]) {
    refused(outcome, Code::ConstraintViolation, named);
}
