//! Keys that an agent makes for one job, and the causes that calls name.

use csb_envelope::{Code, Instruction};
use csb_mem::EventKind;
use csb_node::{Block, HostEventKind};
use csb_sig::{Policy, Revocation, Terms};

use super::*;
use crate::world::{HOUR, START, World, admitted, events, events_of, refused, terms};

fn docs() -> Terms {
    Terms::for_worker(scopes("docs"), Level::Execute)
}

/// A world whose agent may delegate, and knows its Origin.
fn world_with(config: &str) -> (World, Chain) {
    let world = World::with_config(config);
    pin(&world.agent, &world.origin);
    let chain = world
        .origin
        .grant(terms(&world.agent).can_delegate())
        .unwrap();
    (world, chain)
}

#[test]
fn a_worker_needs_no_pin_and_ends_with_its_parent() {
    for end in ["revoke", "suspend", "block", "key", "parent", "time"] {
        let (world, chain) = world_with("");
        let (agent, worker) = (
            world.agent.did(),
            world.agent.spawn(&chain, docs()).unwrap(),
        );
        let own = worker.wallet().held().unwrap().remove(0);
        let verdict = ask(&worker, &world.executor);
        assert_eq!(
            verdict.principals(),
            [world.origin.did(), agent, worker.did()].map(Clone::clone)
        );
        assert!(
            world
                .executor
                .directory()
                .unwrap()
                .principal(worker.did())
                .is_none()
        );
        let next = worker.instruct(&own, world.order()).unwrap();
        let kid = crate::world::newest_kid(&world.agent);
        match end {
            "revoke" => world.import(world.origin.revoke(&chain).unwrap()),
            "suspend" => world.import(world.origin.suspend(agent).unwrap()),
            "block" => world
                .executor
                .block(Block::Principal(agent.clone()))
                .unwrap(),
            "key" => world.import(world.agent.revoke_key(agent, &kid).unwrap()),
            "parent" => world.import(world.agent.revoke(&own).unwrap()),
            _ => {
                assert_eq!(own.last().unwrap().expires_at(), START + HOUR);
                continue;
            }
        }
        assert_eq!(
            world.take_events(),
            [(HostEventKind::Revoked, admitted(&verdict))],
            "{end}"
        );
        assert!(world.executor.admit(next).refusal().is_some(), "{end}");
    }
}

#[test]
fn a_worker_has_nothing_beyond_its_grant() {
    let (world, chain) = world_with("");
    let key = SecretKey::generate().unwrap();
    let worker = Identity::worker(&world.agent.did().domain(), key.clone()).unwrap();
    let own = world
        .agent
        .delegate(&chain, docs().with_worker_key(key.public_key()))
        .unwrap();
    admitted(&force(&worker, &own, &world.executor));

    let unbound = world
        .origin
        .grant(Terms::new(worker.did(), scopes("docs"), Level::Execute))
        .unwrap();
    for other in [&chain, &unbound, &Chain::new()] {
        refused(&force(&worker, other, &world.executor), Code::UnknownKey);
    }
    let stranger = Identity::new(worker.did().clone(), SecretKey::generate().unwrap());
    refused(&force(&stranger, &own, &world.executor), Code::BadSignature);
    let below = own.delegate(&worker, &terms(&world.agent), &Policy::default(), START);
    assert_eq!(below.unwrap_err().code(), Code::BrokenChain);
    fails(
        world.agent.spawn(&chain, docs().can_delegate()),
        Code::Malformed,
    );
    fails(
        world
            .agent
            .spawn(&chain, Terms::for_worker(scopes("*"), Level::Execute)),
        Code::BrokenChain,
    );
    let revocation = Revocation::sign(&worker, &chain.names()[0], START).unwrap();
    fails(world.executor.import(revocation.as_str()), Code::UnknownKey);
}

#[test]
fn a_bearer_token_of_a_worker_is_good_for_its_jobs_alone_while_its_grant_counts() {
    let (world, chain) = world_with("");
    let (worker, executor) = (world.agent.spawn(&chain, docs()).unwrap(), &world.executor);
    let token = worker.bearer_token(executor.did(), HOUR).unwrap();
    fails(
        executor.jobs().authenticate(token.as_str()),
        Code::UnknownKey,
    );
    admitted(&ask(&worker, executor));
    assert_eq!(
        executor.jobs().authenticate(token.as_str()).unwrap(),
        *worker.did()
    );
    fails(executor.authenticate(token.as_str()), Code::UnknownKey);
    world.import(world.origin.revoke(&chain).unwrap());
    fails(
        executor.jobs().authenticate_to_stop(token.as_str()),
        Code::Revoked,
    );
}

#[test]
fn no_grant_binds_a_key_to_a_known_principal_and_a_stranger_who_writes_one_gets_no_record() {
    let world = World::new();
    let parent = Member::new(world.builder(), "home:agent:parent");
    world.pin(&parent);
    let key = SecretKey::generate().unwrap();
    let root = world.origin.grant(terms(&parent).can_delegate()).unwrap();
    let own = parent
        .delegate(&root, docs().with_worker_key(key.public_key()))
        .unwrap();
    let before = events(&world.executor).len();
    for victim in [world.agent.did(), world.origin.did(), world.executor.did()] {
        let posing = altered(&own, &parent.identity(), &json!({"sub": victim}), START);
        refused(
            &force(
                &Identity::new(victim.clone(), key.clone()),
                &posing,
                &world.executor,
            ),
            Code::Malformed,
        );
    }
    let worker = Identity::worker(&parent.did().domain(), key.clone()).unwrap();
    let unsigned = altered(
        &own,
        &Identity::new(parent.did().clone(), key).with_kid(&parent.kid),
        &json!({}),
        START,
    );
    let verdict = force(&worker, &unsigned, &world.executor);
    assert_eq!(
        (verdict.code(), verdict.instruction_id()),
        (Some(Code::BadSignature), None)
    );
    assert_eq!(events(&world.executor).len(), before);

    let other_way = altered(
        &own,
        &parent.identity(),
        &json!({"cnf": {"jkt": "x"}, "sub": world.agent.did()}),
        START,
    );
    refused(
        &world
            .executor
            .admit(world.agent.instruct(&other_way, world.order()).unwrap()),
        Code::Malformed,
    );
}

#[test]
fn workers_share_their_parents_quota_and_its_side_of_a_conflict() {
    let (world, chain) = world_with("quotas.instructions = 2");
    let spawn = || world.agent.spawn(&chain, docs()).unwrap();
    let codes = [(); 3].map(|()| ask(&spawn(), &world.executor).code());
    assert_eq!(codes, [None, None, Some(Code::RateLimit)]);

    let (world, chain) = world_with("");
    let rival = world.another("rival");
    admitted(&world.send(&rival, &world.grant(&rival), world.order_to("continue")));
    let worker = world.agent.spawn(&chain, docs()).unwrap();
    let stop = world
        .order()
        .with_instruction(Instruction::new("repo/docs", "stop").unwrap());
    let conflict = world
        .send(&worker, &Chain::new(), stop)
        .conflict_id()
        .unwrap();
    let log = json!(world.executor.conflict_log(conflict).unwrap().unwrap());
    assert_eq!(
        log["conflict_log"]["conflicting_agents"],
        json!([rival.did(), world.agent.did()]),
        "{log}"
    );
}

#[test]
fn a_cause_is_in_the_verdict_the_timeline_and_the_evidence_and_gives_nothing() {
    let (world, chain) = world_with("");
    let wide =
        Order::new(world.agent.did(), scopes("*"), Level::Override).with_text("Do all it takes");
    let cause = admitted(
        &world
            .agent
            .admit(world.origin.instruct(&Chain::new(), wide).unwrap()),
    );
    let worker = world.agent.spawn(&chain, docs()).unwrap();
    let (own, executor) = (worker.wallet().held().unwrap().remove(0), &world.executor);
    let verdict = world.send(&worker, &own, world.order().caused_by(cause));
    assert_eq!(
        (json!(verdict)["caused_by"].clone(), verdict.level()),
        (json!(cause), Level::Execute)
    );
    assert_eq!(
        executor.recheck(admitted(&verdict)).caused_by(),
        Some(cause)
    );
    assert_eq!(
        events_of(&worker, EventKind::Sent)[0].caused_by(),
        Some(cause)
    );

    let late = worker
        .instruct(&own, world.order().caused_by(cause))
        .unwrap();
    world.import(world.origin.revoke(&chain).unwrap());
    let late = executor.admit(late);
    assert_eq!(
        (late.code(), late.caused_by()),
        (Some(Code::Revoked), Some(cause))
    );

    let evidence = evidence_of(executor, &own.names()[1], &[&world.origin, &world.agent]);
    assert_eq!(
        (evidence.instructions[0].caused_by, evidence.unchecked.len()),
        (Some(cause), 0)
    );
    assert!(
        evidence.trail[1]
            .content
            .ends_with(&format!("caused by {cause}.")),
        "{:?}",
        evidence.trail
    );
}
