//! Contradictory instructions at a node: rules, votes and the Origin.

use csb_conflict::{ConflictId, Method, Stage, VoterLevel};
use csb_envelope::{Code, InstructionId};
use csb_mem::EventKind;
use csb_node::HostEventKind::{
    Admitted, Contested, DesignFlaw, Refused, Revoked, Superseded, Uncontested,
};
use csb_node::{Node, Report, Status};
use csb_push::Kind;
use csb_sig::{Chain, Message};

use crate::durability::{on_disk, restart};
use crate::world::*;

/// Two agents of equal rank who say "continue" and "stop" in the same second.
pub(crate) struct Tie {
    pub(crate) conflict: ConflictId,
    pub(crate) incumbent: InstructionId,
    pub(crate) newcomer: InstructionId,
    pub(crate) chains: [Chain; 2],
    pub(crate) rival: Node,
    held: Message,
}

pub(crate) fn tie(world: &World) -> Tie {
    let rival = world.another("axuan");
    let once = terms(&rival)
        .with_audience(world.executor.did())
        .with_max_uses(1);
    let chains = [world.grant(&world.agent), world.origin.grant(once).unwrap()];
    let incumbent = admitted(&world.send(&world.agent, &chains[0], world.order_to("continue")));
    let held = rival.instruct(&chains[1], world.order_to("stop")).unwrap();
    let verdict = world.executor.admit(&held);
    assert_eq!(world.take_events(), [(Contested, incumbent)]);
    Tie {
        conflict: verdict.conflict_id().unwrap(),
        incumbent,
        newcomer: pending(&verdict),
        chains,
        rival,
        held,
    }
}

fn voters(world: &World) -> Vec<Node> {
    let voters = ["v1", "v2", "v3"].map(|id| world.another(id));
    world
        .executor
        .set_roster(
            voters
                .iter()
                .map(|voter| (voter.did().clone(), VoterLevel::L2)),
        )
        .unwrap();
    voters.into()
}

#[test]
fn the_origins_own_word_wins_by_rule_and_the_loser_is_told() {
    let world = World::new();
    let chain = world.grant(&world.agent);
    let running = admitted(&world.send(&world.agent, &chain, world.order_to("继续")));
    let verdict = world.send(&world.origin, &Chain::new(), world.order_to("停止"));
    admitted(&verdict);
    assert_eq!(world.take_events(), [(Superseded, running)]);
    refused(&world.executor.recheck(running), Code::ConflictLost);
    refused(
        &world.send(&world.agent, &chain, world.order_to("继续")),
        Code::ConflictLost,
    );

    let log = world
        .executor
        .conflict_log(verdict.conflict_id().unwrap())
        .unwrap()
        .unwrap();
    assert_eq!(log.method(), Method::Rule);
    assert_eq!(world.executor.settled_conflicts(10).unwrap().len(), 2);
    let told: Vec<_> = world
        .executor
        .poll_notices(world.agent.did())
        .unwrap()
        .iter()
        .map(|held| held.notice().kind())
        .collect();
    assert_eq!(told, [Kind::ConflictLost; 2]);
}

#[test]
fn instructions_that_only_share_a_resource_both_run_and_the_overlap_is_logged() {
    let world = World::new();
    let chain = world.grant(&world.agent);
    let first = admitted(&world.send(&world.agent, &chain, world.order_to("update")));
    let verdict = world.send(&world.agent, &chain, world.order_to("read"));
    assert_eq!(
        (verdict.status(), verdict.conflict_id()),
        (Status::Admitted, None)
    );
    assert_eq!(
        events_of(&world.executor, EventKind::Admitted)[1].detail["overlap"]["with"][0],
        first.to_string()
    );
}

#[test]
fn the_origin_decides_for_the_newcomer_and_the_host_gets_its_content_back() {
    let world = World::new();
    let tie = tie(&world);
    assert_eq!(
        world.executor.start(tie.newcomer).unwrap_err().code(),
        Code::LevelExceeded
    );
    let retry = world.send(
        &tie.rival,
        &tie.chains[1],
        world.order_to("stop").with_jti(tie.held.jti()),
    );
    assert_eq!(retry.first_status(), Some(Status::Pending));

    world.clock.advance(secs(120));
    let decision = world
        .origin
        .decide(world.executor.did(), tie.conflict, tie.newcomer)
        .unwrap();
    world.import(&decision);
    assert_eq!(
        world.take_events(),
        [(Superseded, tie.incumbent), (Admitted, tie.newcomer)]
    );
    assert_eq!(
        world
            .executor
            .resume(tie.newcomer, &tie.held)
            .admitted()
            .unwrap()
            .text(),
        "请更新协议 🌸"
    );
    refused(
        &world
            .executor
            .resume(tie.newcomer, r#"{"message":{"text":"other"}}"#),
        Code::MessageAltered,
    );
    assert!(!world.executor.import(decision.as_str()).unwrap().changed());
    let late = world
        .origin
        .decide(world.executor.did(), tie.conflict, tie.incumbent);
    assert_eq!(
        world
            .executor
            .import(late.unwrap().as_str())
            .unwrap_err()
            .code(),
        Code::Expired
    );
    assert_eq!(
        world
            .executor
            .conflict_log(tie.conflict)
            .unwrap()
            .unwrap()
            .resolved_by(),
        world.origin.did().as_str()
    );
}

#[test]
fn a_newcomer_that_loses_after_waiting_gets_its_use_and_its_jti_back() {
    let world = World::new();
    let tie = tie(&world);
    refused(
        &world.send(&tie.rival, &tie.chains[1], world.order()),
        Code::UsedUp,
    );
    world.import(
        world
            .origin
            .decide(world.executor.did(), tie.conflict, tie.incumbent)
            .unwrap(),
    );
    let events = world.take_events();
    assert!(
        events.len() == 2
            && events.contains(&(Refused, tie.newcomer))
            && events.contains(&(Uncontested, tie.incumbent)),
        "{events:?}"
    );
    admitted(&world.send(
        &tie.rival,
        &tie.chains[1],
        world.order().with_jti(tie.held.jti()),
    ));
}

#[test]
fn only_a_local_origins_decision_for_this_executor_counts() {
    let world = World::new();
    let tie = tie(&world);
    assert_eq!(
        world
            .agent
            .decide(world.executor.did(), tie.conflict, tie.incumbent)
            .unwrap_err()
            .code(),
        Code::UntrustedRoot
    );
    let elsewhere = world
        .origin
        .decide(world.agent.did(), tie.conflict, tie.newcomer)
        .unwrap();
    assert_eq!(
        world
            .executor
            .import(elsewhere.as_str())
            .unwrap_err()
            .code(),
        Code::WrongAudience
    );
    let ballot = world
        .origin
        .vote(world.executor.did(), tie.conflict, tie.newcomer)
        .unwrap();
    assert_eq!(
        world.executor.import(ballot.as_str()).unwrap_err().code(),
        Code::Expired
    );
    pending(&world.executor.recheck(tie.newcomer));
}

#[test]
fn a_late_decision_cannot_admit_a_revoked_newcomer() {
    let world = World::new();
    let tie = tie(&world);
    let decision = world
        .origin
        .decide(world.executor.did(), tie.conflict, tie.newcomer)
        .unwrap();
    world.import(world.origin.revoke(&tie.chains[1]).unwrap());
    assert!(world.executor.import(decision.as_str()).is_err());
    refused(&world.executor.recheck(tie.newcomer), Code::Revoked);
    admitted(&world.executor.recheck(tie.incumbent));
}

#[test]
fn a_newcomer_goes_live_when_its_rival_finishes_or_is_revoked() {
    let world = World::new();
    let first = tie(&world);
    world
        .executor
        .finish(first.incumbent, Report::completed())
        .unwrap();
    assert_eq!(world.take_events(), [(Admitted, first.newcomer)]);

    let world = World::new();
    let second = tie(&world);
    world.import(world.origin.revoke(&second.chains[0]).unwrap());
    assert_eq!(
        world.take_events(),
        [(Revoked, second.incumbent), (Admitted, second.newcomer)]
    );
}

#[test]
fn an_undecided_newcomer_is_refused_when_it_expires() {
    let world = World::new();
    let tie = tie(&world);
    world.clock.advance(secs(61));
    assert_eq!(
        world.executor.conflicts().unwrap()[0].stage(),
        Stage::Overdue
    );
    world.clock.advance(secs(600));
    assert_eq!(world.take_events(), [(Refused, tie.newcomer)]);
    refused(&world.executor.recheck(tie.newcomer), Code::Expired);
}

#[test]
fn a_vote_goes_on_across_restarts_and_each_ballot_counts_once() {
    let (mut world, home) = on_disk();
    let voters = voters(&world);
    let tie = tie(&world);
    assert_eq!(world.executor.tick().unwrap(), START + secs(30));
    assert_eq!(
        world.executor.poll_notices(voters[0].did()).unwrap()[0]
            .notice()
            .kind(),
        Kind::VoteRequested
    );
    for (voter, side) in voters
        .iter()
        .zip([tie.newcomer, tie.incumbent, tie.newcomer])
    {
        pending(&world.executor.recheck(tie.newcomer));
        let ballot = voter
            .vote(world.executor.did(), tie.conflict, side)
            .unwrap();
        world.import(&ballot);
        restart(&mut world, &home);
        assert!(!world.executor.import(ballot.as_str()).unwrap().changed());
    }
    assert_eq!(
        world.take_events(),
        [(Superseded, tie.incumbent), (Admitted, tie.newcomer)]
    );
    assert_eq!(
        world
            .executor
            .conflict_log(tie.conflict)
            .unwrap()
            .unwrap()
            .method(),
        Method::Vote
    );
}

#[test]
fn a_vote_that_nobody_joins_goes_to_the_origin_on_a_tick() {
    let world = World::new();
    voters(&world);
    tie(&world);
    assert!(
        world
            .executor
            .poll_notices(world.origin.did())
            .unwrap()
            .is_empty()
    );
    world.clock.set(world.executor.tick().unwrap());
    assert_eq!(world.executor.tick().unwrap(), START + secs(90));
    assert_eq!(
        world.executor.poll_notices(world.origin.did()).unwrap()[0]
            .notice()
            .kind(),
        Kind::Conflict
    );
}

#[test]
fn the_origin_is_interrupted_three_times_a_day_even_across_restarts() {
    let (mut world, home) = on_disk();
    let rival = world.another("axuan");
    let chains = [world.grant(&world.agent), world.grant(&rival)];
    for _ in 0..6 {
        admitted(&world.send(
            &world.agent,
            &chains[0],
            world.order_to("continue").with_lifetime(secs(60)),
        ));
        pending(&world.send(
            &rival,
            &chains[1],
            world.order_to("stop").with_lifetime(secs(60)),
        ));
        world.clock.advance(secs(301));
        restart(&mut world, &home);
    }
    let notices = world.executor.poll_notices(world.origin.did()).unwrap();
    let count = |kind| {
        notices
            .iter()
            .filter(|held| held.notice().kind() == kind)
            .count()
    };
    assert_eq!((count(Kind::Conflict), count(Kind::DesignFlaw)), (3, 1));
    let flaws: Vec<_> = world
        .executor
        .events()
        .unwrap()
        .into_iter()
        .filter(|event| event.kind() == DesignFlaw)
        .collect();
    assert!(
        matches!(&flaws[..], [only] if only.design_flaw().unwrap().source().resource().as_str() == "repo/docs")
    );
}

#[test]
fn opposed_instructions_from_two_nodes_at_once_are_never_both_live() {
    let (world, home) = on_disk();
    let (other, rival) = (
        world.builder().open(home.path()).unwrap(),
        world.another("axuan"),
    );
    let chains = [world.grant(&world.agent), world.grant(&rival)];
    for round in 0..20 {
        let order = |action| {
            world.order().with_instruction(
                csb_envelope::Instruction::new(&format!("job/{round}"), action).unwrap(),
            )
        };
        let messages = [
            world.agent.instruct(&chains[0], order("start")).unwrap(),
            rival.instruct(&chains[1], order("stop")).unwrap(),
        ];
        std::thread::scope(|threads| {
            threads.spawn(|| world.executor.admit(&messages[0]).status());
            threads.spawn(|| other.admit(&messages[1]).status());
        });
        let live = messages
            .iter()
            .filter(|message| other.recheck(message.id()).status() == Status::Admitted);
        assert_eq!(live.count(), 1);
    }
}

#[test]
fn on_a_private_node_conflicts_are_private_and_the_loser_gets_only_the_id() {
    let world = World::with_config("private = true");
    admitted(&world.send(&world.origin, &Chain::new(), world.order_to("stop")));
    let chain = world.grant(&world.agent);
    let verdict = world.send(&world.agent, &chain, world.order_to("continue"));
    let id = verdict.conflict_id().unwrap();
    assert_eq!(
        verdict.refusal().unwrap().reason(),
        format!("an opposed instruction prevailed in {id}")
    );
    let log = world.executor.conflict_log(id).unwrap().unwrap();
    assert!(log.conflict().is_private());
}
