//! From admitted to finished, and the timers on the way.

use csb_envelope::{Code, InstructionId, Level};
use csb_mem::EventKind;
use csb_node::{DelegationStatus, HostEventKind, Report};
use csb_sig::Order;
use serde_json::json;

use crate::domains::{Away, order};
use crate::world::*;

#[test]
fn an_instruction_starts_once_and_finishes_once() {
    let world = World::new();
    let (node, id) = (
        &world.executor,
        admitted(
            &world
                .executor
                .admit(world.message(&world.grant(&world.agent))),
        ),
    );
    node.start(id).unwrap();
    assert_eq!(node.start(id).unwrap_err().code(), Code::Replayed);
    admitted(&node.recheck(id));
    node.finish(id, Report::failed("disk full")).unwrap();
    assert_eq!(
        node.finish(id, Report::completed()).unwrap_err().code(),
        Code::UsedUp
    );
    refused(&node.recheck(id), Code::UsedUp);
    assert_eq!(
        events_of(node, EventKind::Failed)[0].detail["reason"],
        "disk full"
    );
    assert_eq!(
        node.delegations().unwrap()[0].status(),
        DelegationStatus::Active
    );
}

#[test]
fn what_only_informs_or_is_unknown_cannot_start() {
    let world = World::new();
    let order = Order::new(world.executor.did(), scopes("docs"), Level::Inform).with_text("FYI");
    let id = admitted(&world.send(&world.agent, &world.grant(&world.agent), order));
    assert_eq!(
        world.executor.start(id).unwrap_err().code(),
        Code::LevelExceeded
    );
    refused(
        &world
            .executor
            .recheck(InstructionId::new(world.agent.did(), "never")),
        Code::Expired,
    );
}

#[test]
fn a_grant_completes_with_the_last_of_its_limited_uses() {
    let world = World::new();
    let chain = world.grant_uses(2);
    let ids = [(); 2].map(|()| admitted(&world.executor.admit(world.message(&chain))));
    for (id, status) in ids
        .into_iter()
        .zip([DelegationStatus::Active, DelegationStatus::Completed])
    {
        world.executor.finish(id, Report::completed()).unwrap();
        assert_eq!(world.executor.delegations().unwrap()[0].status(), status);
    }
}

#[test]
fn only_a_started_instruction_tells_the_host_that_it_expired() {
    let world = World::new();
    let chain = world.grant(&world.agent);
    let [started, idle] = [(); 2].map(|()| admitted(&world.executor.admit(world.message(&chain))));
    world.executor.start(started).unwrap();
    world.clock.advance(secs(599));
    assert_eq!(world.executor.tick().unwrap(), START + secs(600));
    admitted(&world.executor.recheck(idle));

    world.clock.advance(secs(1));
    assert_eq!(world.take_events(), [(HostEventKind::Expired, started)]);
    refused(&world.executor.recheck(idle), Code::Expired);
    world.clock.set(START);
    refused(&world.executor.recheck(idle), Code::Expired);
}

#[test]
fn work_that_ran_past_its_revocation_is_recorded_as_late() {
    let world = World::new();
    let chain = world.grant(&world.agent);
    let id = admitted(&world.executor.admit(world.message(&chain)));
    world.import(world.origin.revoke(&chain).unwrap());
    assert_eq!(world.executor.start(id).unwrap_err().code(), Code::Revoked);
    world.executor.finish(id, Report::completed()).unwrap();
    assert_eq!(
        events_of(&world.executor, EventKind::Completed)[0].detail["late"],
        true
    );
}

#[test]
fn a_grant_expires_into_the_ledger_and_then_leaves_memory() {
    let world = World::new();
    admitted(
        &world
            .executor
            .admit(world.message(&world.grant(&world.agent))),
    );
    world.clock.advance(DAY);
    assert_eq!(
        world.executor.delegations().unwrap()[0].status(),
        DelegationStatus::Expired
    );
    world.clock.advance(DAY);
    assert!(world.executor.delegations().unwrap().is_empty());
    assert_eq!(events_of(&world.executor, EventKind::Expired).len(), 1);
}

#[test]
fn no_host_event_is_dropped_and_past_their_quota_the_sender_waits() {
    let world = World::with_config("[quotas]\nhost_events = 2");
    let chain = world.grant(&world.agent);
    let ids = [(); 3].map(|()| admitted(&world.executor.admit(world.message(&chain))));
    world.import(world.origin.revoke(&chain).unwrap());
    assert_eq!(world.executor.events().unwrap().len(), 3);

    let (fresh, other) = (world.grant(&world.agent), world.another("axuan"));
    refused(
        &world.executor.admit(world.message(&fresh)),
        Code::RateLimit,
    );
    admitted(&world.send(&other, &world.grant(&other), world.order()));
    for id in &ids[..2] {
        world.executor.release_events(*id).unwrap();
    }
    admitted(&world.executor.admit(world.message(&fresh)));
    assert_eq!(world.take_events(), [(HostEventKind::Revoked, ids[2])]);
}

#[test]
fn what_only_informs_is_noted_and_has_no_work_to_finish() {
    let world = World::new();
    let away = Away::trusted(&world);
    let send = || {
        world.send(
            &away.agent,
            &away.chain,
            order(&world, "unmapped").with_jti("a"),
        )
    };
    let (verdict, retry) = (send(), send());
    assert_eq!(json!(verdict)["status"], "noted");
    assert_eq!(json!(retry)["first_status"], "noted");
    assert!(verdict.to_string().starts_with("noted: "));
    let finished = world
        .executor
        .finish(admitted(&verdict), Report::completed());
    assert_eq!(finished.unwrap_err().code(), Code::LevelExceeded);
    assert_eq!(events_of(&world.executor, EventKind::Completed), []);
}
