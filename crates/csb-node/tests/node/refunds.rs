//! The refund story's grant and orders, which the tests of budgets and approvals share.

use csb_envelope::json::Value;
use csb_envelope::{Instruction, InstructionId};
use csb_node::{Error, Imported, Node, Verdict};
use csb_sig::rules::{Approvers, Budget, Check, Rule};
use csb_sig::{Chain, Constraints, Order, Token};

use crate::world::{DAY, World, terms};

/// Refunds of up to `most`, from the budget `refunds`.
pub(crate) fn refund_rule(most: u32) -> Rule {
    Rule::new("refund")
        .with_arg("order", Check::new().glob("ord-*"))
        .with_arg("amount", Check::new().min(0).max(most))
        .spending("refunds", "amount")
}

/// Up to 500 an order and 2,000 a day. From there to 1,500, `approvers` are asked.
pub(crate) fn refund_policy(approvers: Approvers) -> Constraints {
    Constraints::new()
        .with_rule(refund_rule(500))
        .with_rule(refund_rule(1500).with_approval(approvers))
        .with_budget("refunds", Budget::new(2000).per(DAY))
}

pub(crate) fn refund_of(amount: impl Into<Value>) -> Instruction {
    let refund = Instruction::new("shop/orders", "refund").unwrap();
    refund.with_arg("order", "ord-7").with_arg("amount", amount)
}

impl World {
    /// A week's grant to the agent under `constraints`, which it may pass on.
    pub(crate) fn grant_under(&self, constraints: Constraints) -> Chain {
        let terms = terms(&self.agent).with_audience(self.executor.did());
        let terms = terms.with_lifetime(7 * DAY).can_delegate();
        self.origin
            .grant(terms.with_constraints(constraints))
            .unwrap()
    }

    pub(crate) fn refund_order(&self, amount: impl Into<Value>) -> Order {
        self.order().with_instruction(refund_of(amount))
    }

    pub(crate) fn refund(&self, chain: &Chain, amount: impl Into<Value>) -> Verdict {
        self.send(&self.agent, chain, self.refund_order(amount))
    }

    /// What is left of the first budget of `chain`.
    pub(crate) fn left(&self, chain: &Chain) -> String {
        self.executor.budgets().of(chain).unwrap()[0]
            .left()
            .to_string()
    }

    /// The signed approval of `id` by `approver`, who trusts the keys that the executor does.
    pub(crate) fn approval(&self, approver: &Node, id: InstructionId) -> Token {
        for known in self.executor.directory().unwrap().principals() {
            if known.did() != approver.did() {
                approver.pin(&known.document()).unwrap();
            }
        }
        let request = self.executor.approvals().find(id).unwrap().unwrap();
        let verified = approver.approvals().verify(&request).unwrap();
        approver.approvals().approve(&verified).unwrap()
    }

    pub(crate) fn approve(&self, approver: &Node, id: InstructionId) -> Result<Imported, Error> {
        self.executor
            .import_signed(self.approval(approver, id).as_str())
    }

    pub(crate) fn decline(&self, approver: &Node, id: InstructionId) -> Result<Imported, Error> {
        let request = self.executor.approvals().find(id).unwrap().unwrap();
        self.executor
            .import_signed(approver.approvals().decline(&request)?.as_str())
    }
}
