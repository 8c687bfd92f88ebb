//! The refund story's grant and orders, which the tests of rules, budgets and approvals share.

use std::time::Duration;

use csb_envelope::Instruction;
use csb_node::Node;
use csb_sig::rules::{Approvers, Budget, Check, Rule};
use csb_sig::{ApprovalRequest, Constraints, Order, Terms};
use serde_json::{Value, json};

use crate::world::{World, terms};

pub(crate) const DAY: Duration = Duration::from_secs(24 * 3600);

pub(crate) fn rule(most: u32) -> Rule {
    Rule::new("refund")
        .with_arg("amount", Check::new().min(0).max(most))
        .spending("refunds", "amount")
}

pub(crate) fn policy_of(rules: impl IntoIterator<Item = Rule>) -> Constraints {
    let budget = Constraints::new().with_budget("refunds", Budget::new(2000).per(DAY));
    rules.into_iter().fold(budget, Constraints::with_rule)
}

/// Up to 500 an order and 2,000 a day. From there to 1,500, `approvers` are asked.
pub(crate) fn policy(approvers: Approvers) -> Constraints {
    policy_of([rule(500), rule(1500).with_approval(approvers)])
}

pub(crate) fn refund_of(amount: u32) -> Instruction {
    let refund = Instruction::new("shop/orders", "refund").unwrap();
    refund.with_arg("amount", amount)
}

impl World {
    pub(crate) fn terms_under(&self, constraints: Constraints) -> Terms {
        let terms = terms(&self.sender).with_audience(self.executor.did());
        terms.with_lifetime(7 * DAY).with_constraints(constraints)
    }

    /// Has the sender work under a week's grant with `constraints`.
    pub(crate) fn under(mut self, constraints: Constraints) -> Self {
        self.chain = self.origin.grant(self.terms_under(constraints)).unwrap();
        self
    }

    pub(crate) fn refund_order(&self, amount: u32) -> Order {
        self.order("Refund everything")
            .with_instruction(refund_of(amount))
    }

    pub(crate) fn refund(&self, amount: u32) -> (u16, Value) {
        self.post("/v1/admit", None, self.sign(self.refund_order(amount)))
    }

    /// What is left of the sender's budget.
    pub(crate) fn left(&self) -> u32 {
        let asked = json!({"grants": self.chain});
        let (_, answer) = self.post("/v1/budgets", Some(&self.sender), asked);
        answer["budgets"][0]["left"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap()
    }

    pub(crate) fn waiting_for(&self, approver: &Node) -> Vec<ApprovalRequest> {
        let (status, mut page) = self.get("/v1/approvals", Some(approver));
        assert_eq!(status, 200, "{page}");
        serde_json::from_value(page["approvals"].take()).unwrap()
    }

    /// The signed answer of `approver` to the oldest request that names it.
    pub(crate) fn answer_of(&self, approver: &Node, approves: bool) -> String {
        for known in self.executor.directory().unwrap().principals() {
            if known.did() != approver.did() {
                approver.pin(&known.document()).unwrap();
            }
        }
        let (request, own) = (self.waiting_for(approver).remove(0), approver.approvals());
        let token = match approves {
            true => own.approve(&own.verify(&request).unwrap()),
            false => own.decline(&request),
        };
        token.unwrap().as_str().into()
    }

    pub(crate) fn answer(&self, approver: &Node, approves: bool) {
        let (status, told) = self.post("/v1/import", None, self.answer_of(approver, approves));
        assert_eq!(status, 200, "{told}");
    }
}

/// The path `below` the instruction of `verdict`.
pub(crate) fn path_of(verdict: &Value, below: &str) -> String {
    let id = verdict["instruction_id"].as_str().unwrap();
    format!("/v1/instruction/{id}{below}")
}
