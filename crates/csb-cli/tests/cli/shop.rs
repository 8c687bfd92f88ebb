//! The refund story's homes and grant, which the tests of approvals and budgets share.

use serde_json::{Value, json};

use crate::world::{Home, Run, World, text};

pub(crate) struct Shop {
    pub(crate) world: World,
    pub(crate) owner: Home,
    pub(crate) agent: Home,
    pub(crate) executor: Home,
}

impl Shop {
    /// The file `chain` allows 500 an order and 2,000 a day. From there to 1,500, the owner is asked.
    pub(crate) fn new() -> Self {
        Self::with(&json!({"approval": {}}))
    }

    /// The same, with `members` in the rule for large refunds.
    pub(crate) fn with(members: &Value) -> Self {
        let (world, owner, agent, executor) = World::with_trio();
        owner.pin(&agent);
        let rule = |most| {
            let args = json!({"order": {}, "amount": {"max": most}});
            json!({"action": "refund", "args": args, "spend": {"refunds": "amount"}})
        };
        let mut large = rule(1500);
        (large.as_object_mut().unwrap()).extend(members.as_object().unwrap().clone());
        let budgets = json!({"refunds": {"total": 2000, "per": 86400, "at": executor.did}});
        let policy = json!({"rules": [rule(500), large], "budgets": budgets});
        world.save(
            "chain",
            owner.grant(&agent, &format!("--id may --constraints {policy}")),
        );
        Self {
            world,
            owner,
            agent,
            executor,
        }
    }

    /// The options of a refund, after its executor and its text.
    pub(crate) fn order(order: &str, amount: u32) -> String {
        let args = json!({"order": order, "amount": amount});
        format!("--chain chain --scope docs --resource shop/orders --action refund --args {args}")
    }

    pub(crate) fn request(&self, order: &str, amount: u32, options: &str) -> String {
        let (to, order) = (&self.executor.did, Self::order(order, amount));
        self.agent
            .run(&format!("instruct {to} please {order} {options}"))
            .ok()
    }

    /// The id of a refund that has been sent.
    pub(crate) fn refund(&self, amount: u32, options: &str) -> String {
        let verdict = self.executor.admit(self.request("ord-7", amount, options));
        text(&verdict["instruction_id"]).into()
    }

    pub(crate) fn standing(&self, id: &str) -> String {
        crate::world::outcome(&self.executor.run(&format!("--json recheck {id}")).verdict()).into()
    }

    /// Saves what waits as the file `waiting`.
    pub(crate) fn export(&self) -> Value {
        let waiting = self.executor.json("approvals");
        self.world.save("waiting", waiting.to_string());
        waiting
    }
}

/// Requires this exit status and each of `lines` in the result, which is returned.
#[track_caller]
pub(crate) fn says(run: Run, status: i32, lines: &[&str]) -> String {
    assert_eq!(run.status, Some(status), "{run:?}");
    for line in lines {
        assert!(
            run.out.contains(line),
            "no {line:?} in\n{}{}",
            run.out,
            run.err
        );
    }
    run.out
}
