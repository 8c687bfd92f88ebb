//! A grant with rules and a budget, and an instruction that awaits approval under it.

use csb_envelope::{Instruction, Level, Scopes};
use csb_node::Report;
use csb_sig::{Chain, Order};
use serde_json::json;

use crate::world::*;

const POLICY: &str = r#"{
    "rules": [{"action": "refund", "args": {"amount": {"max": 1500}}, "spend": {"refunds": "amount"}, "approval": {}}],
    "budgets": {"refunds": {"total": 2000}}
}"#;

#[test]
fn rules_are_told_in_words_and_a_pending_approval_is_counted() {
    let world = World::new();
    let shop = world.serve("shop");
    let page = world.console([shop.named()]);
    let mut draft = json!({
        "holder": world.ruolan.did(), "scope": ["refunds"], "level": "execute", "seconds": 600,
        "resource": "shop", "constraints": POLICY,
    });
    let reason = page.refused("review", draft.clone());
    assert!(reason.contains("executor"), "{reason}");
    draft["audience"] = json!([shop.node.did()]);
    let reviewed = page.call("review", draft.clone());
    let [english, chinese] = ["en", "zh"].map(|language| {
        let asked = json!({"constraints": reviewed["constraints"], "language": language});
        page.call("describe", asked).to_string()
    });
    for words in [&english, &chinese] {
        let words = words.replace(',', "");
        for fact in ["1500", "2000", shop.node.did().as_str()] {
            assert!(words.contains(fact), "{words}");
        }
    }
    assert!(
        english.contains("approv") && chinese.contains("规则"),
        "{english} {chinese}"
    );

    let chain: Chain = page.call("grant", draft)["token"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    let refund = Instruction::new("shop/orders", "refund")
        .unwrap()
        .with_arg("amount", 900);
    let order = Order::new(
        shop.node.did(),
        Scopes::new(["refunds"]).unwrap(),
        Level::Execute,
    );
    let message = world
        .ruolan
        .instruct(&chain, order.with_text("Please").with_instruction(refund));
    let id = shop.node.admit(message.unwrap()).instruction_id().unwrap();
    let view = page
        .view_when(|view| view["approvals"] == json!([{"executor": shop.node.did(), "count": 1}]));
    assert_eq!(view["grants"][0]["terms"], reviewed);

    let (own, request) = (world.origin.approvals(), shop.node.approvals().find(id));
    let approval = own.approve(&own.verify(&request.unwrap().unwrap()).unwrap());
    shop.node.import_signed(approval.unwrap().as_str()).unwrap();
    shop.node
        .finish(id, Report::not_acted("the till is shut"))
        .unwrap();
    page.view_when(|view| view["approvals"] == json!([]));
    let mut asked = reference(&chain);
    asked["language"] = json!("en");
    let steps = &page.call("timeline", asked)["steps"];
    let kinds = each(steps, "/kind");
    for kind in ["pending", "approval", "not_acted"] {
        assert!(
            kinds.as_array().unwrap().contains(&json!(kind)),
            "{steps:#}"
        );
    }
}
