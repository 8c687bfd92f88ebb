//! Instructions that wait for approvers.

mod conflicts;
mod content;
mod counting;
mod homes;
mod notices;
mod rechecks;

use csb_envelope::Code;
use csb_node::{Awaits, HostEventKind, Node};
use csb_sig::rules::Approvers;
use csb_sig::{Chain, Token};
use serde_json::json;

use crate::refunds::refund_policy;
use crate::world::{DAY, World, admitted, pending, refused};

fn any_of<'a>(need: usize, approvers: impl IntoIterator<Item = &'a Node>) -> Approvers {
    Approvers::any(need, approvers.into_iter().map(Node::did))
}

/// Three approvers, and a grant whose large refunds need two of them.
fn trio(world: &World) -> ([Node; 3], Chain) {
    let approvers = ["a", "b", "c"].map(|id| world.another(id));
    let chain = world.grant_under(refund_policy(any_of(2, &approvers)));
    (approvers, chain)
}

/// The code with which the executor refuses `answer`.
#[track_caller]
fn code_of(world: &World, answer: &Token) -> Code {
    world
        .executor
        .import_signed(answer.as_str())
        .unwrap_err()
        .code()
}

fn revoke_key_of(world: &World, node: &Node) {
    let kid = node.document().unwrap().keys().next().unwrap().0.to_owned();
    world.import(node.revoke_key(node.did(), &kid).unwrap());
}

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

#[test]
fn an_approver_needs_only_the_origins_key_and_minds_its_own_revocations() {
    let world = World::new();
    let finance = world.another("finance");
    finance.pin(&world.origin.document().unwrap()).unwrap();
    world.import(
        world
            .origin
            .endorse(&world.agent.document().unwrap())
            .unwrap(),
    );
    let chain = world.grant_under(refund_policy(any_of(1, [&finance])));
    let order = world.refund_order(1200).with_context_id("case-9");
    let id = pending(&world.send(&world.agent, &chain, order));

    let request = world.executor.approvals().find(id).unwrap().unwrap();
    let verified = finance.approvals().verify(&request).unwrap();
    assert_eq!(verified.task_and_context(), (None, Some("case-9")));
    world.import(finance.approvals().approve(&verified).unwrap());
    admitted(&world.executor.recheck(id));

    finance
        .import_signed(world.origin.revoke(&chain).unwrap().as_str())
        .unwrap();
    assert_eq!(
        finance.approvals().verify(&request).unwrap_err().code(),
        Code::Revoked
    );
}
