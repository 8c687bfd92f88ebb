//! Instructions that wait for approvers.

use csb_envelope::Code;
use csb_node::{Awaits, HostEventKind};
use csb_sig::rules::Approvers;
use serde_json::json;

use crate::refunds::refund_policy;
use crate::world::{DAY, World, admitted, pending, refused};

#[test]
fn a_large_refund_holds_its_amount_and_runs_once_the_issuer_approves() {
    let world = World::new();
    let chain = world.grant_under(refund_policy(Approvers::new()));
    admitted(&world.refund(&chain, 500));
    let verdict = world.refund(&chain, 1200);
    let id = pending(&verdict);
    assert_eq!(verdict.awaits(), [Awaits::Approval]);
    assert_eq!(world.left(&chain), "300");
    refused(&world.refund(&chain, 301), Code::OverBudget);

    world.clock.advance(DAY / 2);
    assert!(world.approve(&world.origin, id).unwrap().changed());
    assert_eq!(world.take_events(), [(HostEventKind::Admitted, id)]);
    let verdict = world.executor.recheck(id);
    let args = json!({"order": "ord-7", "amount": 1200});
    assert_eq!(
        json!(verdict.admitted().unwrap().parts()),
        json!([{"data": {"resource": "shop/orders", "action": "refund", "args": args}}])
    );

    // It counts from when it was admitted, not from when it was sent.
    world.clock.advance(DAY / 2);
    assert_eq!(world.left(&chain), "800");
    world.clock.advance(DAY / 2);
    assert_eq!(world.left(&chain), "2000");
}

#[test]
fn a_declined_refund_gives_its_amount_back() {
    let world = World::new();
    let chain = world.grant_under(refund_policy(Approvers::new()));
    let id = pending(&world.refund(&chain, 1200));
    world.decline(&world.origin, id).unwrap();
    refused(&world.executor.recheck(id), Code::Declined);
    assert_eq!(world.take_events(), [(HostEventKind::Refused, id)]);
    assert_eq!(world.left(&chain), "2000");
}
