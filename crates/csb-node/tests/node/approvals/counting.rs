//! Whose answers count, and for what.

use csb_envelope::{Code, Digest};
use csb_mem::EventKind;
use csb_node::{Awaits, Block, HostEventKind, Node, Report, Status};
use csb_sig::Chain;
use csb_sig::rules::Approvers;

use super::notices::requests;
use super::{any_of, code_of, revoke_key_of, trio};
use crate::refunds::refund_policy;
use crate::world::*;

/// The agent passes `chain` on to `holder`, with rules of its own.
fn pass_on(world: &World, chain: &Chain, holder: &Node, approvers: Approvers) -> Chain {
    let terms = terms(holder).with_audience(world.executor.did());
    let terms = terms.with_constraints(refund_policy(approvers));
    world.agent.delegate(chain, terms).unwrap()
}

#[test]
fn two_of_three_must_approve_and_each_counts_once() {
    let world = World::new();
    let ([a, b, c], chain) = trio(&world);
    let id = pending(&world.refund(&chain, 900));
    let (first, late) = (world.approval(&a, id), world.approval(&c, id));
    world.import(&first);
    assert!(
        !world
            .executor
            .import_signed(first.as_str())
            .unwrap()
            .changed()
    );
    world.clock.advance(secs(1));
    a.rotate_key().unwrap();
    world.pin(&a);
    assert!(!world.approve(&a, id).unwrap().changed());
    let request = world.executor.approvals().find(id).unwrap().unwrap();
    assert_eq!(request.approved_by, [a.did().clone()]);
    assert_eq!(
        world.executor.start(id).unwrap_err().code(),
        Code::LevelExceeded
    );
    assert_eq!(world.take_events(), []);

    world.approve(&b, id).unwrap();
    assert_eq!(world.take_events(), [(HostEventKind::Admitted, id)]);
    assert!(
        !world
            .executor
            .import_signed(first.as_str())
            .unwrap()
            .changed()
    );
    assert_eq!(code_of(&world, &late), Code::Replayed);
    assert_eq!(
        code_of(&world, &c.approvals().decline(&request).unwrap()),
        Code::Replayed
    );
    assert_eq!(events_of(&world.executor, EventKind::Approval).len(), 2);
    world.executor.start(id).unwrap();
}

#[test]
fn no_holder_of_that_grant_or_below_counts_and_each_may_decline() {
    let world = World::new();
    let sub = world.another("sub");
    let root = world.grant_under(refund_policy(any_of(
        1,
        [&world.origin, &world.agent, &sub],
    )));
    let below = terms(&sub).with_audience(world.executor.did());
    let chain = world.agent.delegate(&root, below).unwrap();
    for holder in [&world.agent, &sub] {
        let id = pending(&world.send(&sub, &chain, world.refund_order(900)));
        assert_eq!(
            world.approve(holder, id).unwrap_err().code(),
            Code::WrongHolder
        );
        assert!(requests(&world, holder).is_empty());
        pending(&world.executor.recheck(id));
        world.decline(holder, id).unwrap();
        refused(&world.executor.recheck(id), Code::Declined);
    }
}

#[test]
fn each_grant_needs_its_own_approvals_and_an_issuer_above_counts() {
    let world = World::new();
    let sub = world.another("sub");
    let root = world.grant_under(refund_policy(Approvers::new()));
    let chain = pass_on(&world, &root, &sub, Approvers::new());
    for [first, last] in [[&world.origin, &world.agent], [&world.agent, &world.origin]] {
        let id = pending(&world.send(&sub, &chain, world.refund_order(600)));
        world.approve(first, id).unwrap();
        let reason = world.executor.recheck(id).reason();
        assert_eq!(reason, format!("it awaits the approval of {}", last.did()));
        world.approve(last, id).unwrap();
        admitted(&world.executor.recheck(id));
    }

    // One answer counts for every grant that names its signer.
    let chain = pass_on(&world, &root, &sub, any_of(1, [&world.origin]));
    let id = pending(&world.send(&sub, &chain, world.refund_order(600)));
    world.approve(&world.origin, id).unwrap();
    admitted(&world.executor.recheck(id));
}

#[test]
fn with_too_few_who_can_count_it_is_refused_at_once() {
    let world = World::new();
    let ([a, b, _], chain) = trio(&world);
    let sub = world.another("sub");
    let root = world.grant_under(refund_policy(any_of(2, [&a, &sub])));
    let below = terms(&sub).with_audience(world.executor.did());
    let below = world.agent.delegate(&root, below).unwrap();
    let message = sub.instruct(&below, world.refund_order(900));
    let code = message.map_or_else(|it| Some(it.code()), |it| world.executor.admit(it).code());
    assert_eq!(code, Some(Code::ConstraintViolation));

    for approver in [a, b] {
        world
            .executor
            .block(Block::Principal(approver.did().clone()))
            .unwrap();
    }
    refused(&world.refund(&chain, 900), Code::ConstraintViolation);
    assert_eq!(world.left(&chain), "2000");
    admitted(&world.refund(&chain, 500));
}

#[test]
fn a_blocked_approver_does_not_count_before_or_after_approving() {
    let world = World::new();
    let ([a, b, c], chain) = trio(&world);
    let block = |node: &Node| Block::Principal(node.did().clone());
    let id = pending(&world.refund(&chain, 900));
    let answer = world.approval(&a, id);
    world.import(&answer);
    world.executor.block(block(&a)).unwrap();
    assert_eq!(code_of(&world, &answer), Code::Revoked);
    assert_eq!(world.decline(&a, id).unwrap_err().code(), Code::Revoked);
    world.approve(&b, id).unwrap();
    pending(&world.executor.recheck(id));
    world.approve(&c, id).unwrap();
    admitted(&world.executor.recheck(id));
    world.take_events();

    let id = pending(&world.refund(&chain, 900));
    world.executor.block(block(&b)).unwrap();
    assert_eq!(world.take_events(), [(HostEventKind::Refused, id)]);
    assert_eq!(world.left(&chain), "1100");
}

#[test]
fn an_approval_by_a_revoked_key_does_not_count() {
    let world = World::new();
    let ([a, b, c], chain) = trio(&world);
    let id = pending(&world.refund(&chain, 900));
    let answer = world.approval(&a, id);
    world.import(&answer);
    revoke_key_of(&world, &a);
    assert_eq!(code_of(&world, &answer), Code::KeyRevoked);
    world.approve(&b, id).unwrap();
    pending(&world.executor.recheck(id));
    world.approve(&c, id).unwrap();
    admitted(&world.executor.recheck(id));
}

#[test]
fn any_named_approver_declines_it_even_after_approving() {
    let world = World::new();
    let ([a, b, _], chain) = trio(&world);
    let id = pending(&world.refund(&chain, 900));
    let request = world.executor.approvals().find(id).unwrap().unwrap();
    let late = world.approval(&b, id);
    world.approve(&a, id).unwrap();
    let no = a.approvals().decline(&request).unwrap();
    world.import(&no);
    assert!(!world.executor.import_signed(no.as_str()).unwrap().changed());
    assert_eq!(code_of(&world, &late), Code::Declined);
    assert_eq!(world.take_events(), [(HostEventKind::Refused, id)]);
}

#[test]
fn an_answer_from_nobody_named_or_for_elsewhere_changes_nothing() {
    let world = World::new();
    let ([a, ..], chain) = trio(&world);
    let id = pending(&world.refund(&chain, 900));
    let request = world.executor.approvals().find(id).unwrap().unwrap();
    let stranger = world.another("stranger");
    for unnamed in [&stranger, &world.origin] {
        assert_eq!(
            world.approve(unnamed, id).unwrap_err().code(),
            Code::WrongHolder
        );
        assert_eq!(
            world.decline(unnamed, id).unwrap_err().code(),
            Code::WrongHolder
        );
    }
    let mut forged = request.clone();
    let quorums = serde_json::to_string(&request.quorums).unwrap();
    let quorums = quorums.replace(a.did().as_str(), stranger.did().as_str());
    forged.quorums = serde_json::from_str(&quorums).unwrap();
    assert_eq!(
        code_of(&world, &stranger.approvals().decline(&forged).unwrap()),
        Code::WrongHolder
    );

    let mut elsewhere = request.clone();
    elsewhere.executor = stranger.did().clone();
    assert_eq!(
        code_of(&world, &a.approvals().decline(&elsewhere).unwrap()),
        Code::WrongAudience
    );
    assert_eq!(world.executor.approvals().find(id).unwrap(), Some(request));
    assert!(events_of(&world.executor, EventKind::Approval).is_empty());
}

#[test]
fn a_reused_jti_inherits_no_answer() {
    let world = World::new();
    let chain = world.grant_under(refund_policy(Approvers::new()));
    let send = || {
        pending(&world.send(
            &world.agent,
            &chain,
            world.refund_order(900).with_jti("one"),
        ))
    };
    let id = send();
    let yes = world.approval(&world.origin, id);
    let request = world.executor.approvals().find(id).unwrap().unwrap();
    let no = world.origin.approvals().decline(&request).unwrap();
    world.import(&no);

    assert_eq!(send(), id);
    for earlier in [&yes, &no] {
        assert_eq!(code_of(&world, earlier), Code::MessageAltered);
    }
    world.approve(&world.origin, id).unwrap();
    world
        .executor
        .finish(id, Report::not_acted("no till"))
        .unwrap();
    assert_eq!(send(), id);
    assert_eq!(world.executor.recheck(id).awaits(), [Awaits::Approval]);
}

#[test]
fn a_retry_while_it_waits_is_a_duplicate_and_its_approval_is_for_the_first() {
    let world = World::new();
    let chain = world.grant_under(refund_policy(Approvers::new()));
    let order = || world.refund_order(900).with_jti("one");
    let first = world.agent.instruct(&chain, order()).unwrap();
    let id = pending(&world.executor.admit(&first));
    let retry = world.send(&world.agent, &chain, order());
    assert_eq!(
        (retry.status(), retry.first_status()),
        (Status::Duplicate, Some(Status::Pending))
    );
    assert_eq!(retry.awaits(), [Awaits::Approval]);
    assert_eq!(world.left(&chain), "1100");

    let answer = world.approval(&world.origin, id);
    let hash = Digest::of(first.invocation().as_str()).to_string();
    assert_eq!(answer.claims()["invocation"], hash);
    world.import(answer);
    let retry = world.send(&world.agent, &chain, order());
    assert_eq!(
        (retry.first_status(), retry.awaits()),
        (Some(Status::Admitted), &[][..])
    );
}
