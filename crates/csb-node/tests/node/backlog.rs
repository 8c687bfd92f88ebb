//! Verdicts and records are the same whether or not the timers and reviews have caught up.

use csb_conflict::VoterLevel;
use csb_envelope::{Code, Instruction, InstructionId, Level};
use csb_mem::EventKind;
use csb_node::{Block, HostEventKind, Node, Status};
use csb_sig::{Caps, Chain, Order};

use crate::conflicts::{Tie, tie};
use crate::domains::{self, Away, scope};
use crate::size::{CROWD, crowd, stopped};
use crate::world::*;

/// An order that the arbiter holds, and that opposes nothing.
fn apart(world: &World, number: usize) -> Order {
    let asked = Instruction::new(&format!("repo/{number}"), "continue").unwrap();
    world.order().with_instruction(asked)
}

/// More instructions than one call's timers end, which all expire after five seconds.
fn fill_timers(world: &World, chain: &Chain) {
    for number in 0..100 {
        let order = apart(world, number).with_lifetime(secs(5));
        admitted(&world.send(&world.agent, chain, order));
    }
}

#[test]
fn an_incumbent_that_a_wrong_clock_passed_over_is_not_live_beside_its_rival() {
    // The clock comes back from a leap, or steps back a little.
    for (ahead, back) in [(HOUR, secs(1)), (secs(9), secs(7))] {
        let world = World::new();
        let chain = world.grant(&world.agent);
        fill_timers(&world, &chain);
        let first = world.order_to("continue").with_lifetime(secs(8));
        let first = admitted(&world.send(&world.agent, &chain, first));

        world.clock.set(START + ahead);
        let rival = admitted(&world.send(&world.agent, &chain, world.order_to("stop")));
        world.clock.set(START + back);

        refused(&world.executor.recheck(first), Code::Expired);
        admitted(&world.executor.recheck(rival));
    }
}

#[test]
fn a_waiter_whose_time_had_passed_does_not_win_when_the_clock_goes_back() {
    let world = World::new();
    world.let_ten_minutes_pass();
    let (chain, rival) = (world.grant(&world.agent), world.another("rival"));
    let lasting = admitted(&world.executor.admit(world.message(&chain)));
    let [incumbent, waiter] = [("continue", 30), ("stop", 40)]
        .map(|(action, life)| world.order_to(action).with_lifetime(secs(life)));
    admitted(&world.send(&world.agent, &chain, incumbent));
    let waiter = pending(&world.send(&rival, &world.grant(&rival), waiter));
    world.take_events();
    for _ in 0..12 {
        world.clock.advance(secs(5));
        admitted(&world.executor.recheck(lasting));
    }

    world.clock.set(START + secs(610));

    assert_eq!(world.take_events(), [(HostEventKind::Refused, waiter)]);
}

#[test]
fn what_expired_before_a_revocation_is_not_recorded_as_stopped_by_it() {
    let world = World::new();
    let root = terms(&world.agent).can_delegate();
    let root = world.origin.grant(root).unwrap();
    let worker = world.another("worker");
    for _ in 0..60 {
        let brief = terms(&worker).with_lifetime(secs(300));
        crowd(
            &world,
            &worker,
            &world.agent.delegate(&root, brief).unwrap(),
            1,
        );
    }
    world.clock.advance(HOUR);

    world.import(world.origin.revoke(&root).unwrap());
    world.executor.tick().unwrap();

    assert_eq!(stopped(&world.executor), []);
    let count = |kind| events_of(&world.executor, kind).len();
    assert_eq!([EventKind::Revoked, EventKind::Expired].map(count), [1, 60]);
}

/// A tie whose vote the newcomer leads, and a repeat of its incumbent. Two voters could still turn it.
fn leading_vote(world: &World, voters: &[Node; 5]) -> (Tie, InstructionId) {
    let roster = voters.iter().map(|it| (it.did().clone(), VoterLevel::L2));
    world.executor.set_roster(roster).unwrap();
    let tie = tie(world);
    let repeat = world.send(&world.agent, &tie.chains[0], world.order_to("continue"));
    for (voter, side) in voters
        .iter()
        .zip([tie.newcomer, tie.newcomer, tie.incumbent])
    {
        world.import(
            voter
                .vote(world.executor.did(), tie.conflict, side)
                .unwrap(),
        );
    }
    (tie, admitted(&repeat))
}

fn five_voters(world: &World) -> [Node; 5] {
    ["v1", "v2", "v3", "v4", "v5"].map(|id| world.another(id))
}

/// Leaves a review unfinished.
fn revoke_a_crowd(world: &World) {
    let chain = world.grant(&world.agent);
    crowd(world, &world.agent, &chain, CROWD);
    world.import(world.origin.revoke(&chain).unwrap());
}

#[test]
fn a_repeat_of_a_votes_loser_is_stopped_before_any_timer_counts_the_vote() {
    let asks: [fn(&Node, InstructionId) -> Option<Code>; 3] = [
        |node, id| node.start(id).err().map(|error| error.code()),
        |node, id| node.recheck(id).code(),
        |node, id| node.recheck_all(&[id]).unwrap()[0].code(),
    ];
    for ask in asks {
        let world = World::new();
        let (_, repeat) = leading_vote(&world, &five_voters(&world));
        world.clock.advance(secs(31));
        assert_eq!(ask(&world.executor, repeat), Some(Code::ConflictLost));
    }
}

#[test]
fn the_loser_of_a_vote_does_not_start_during_a_review_and_does_not_wait_for_it() {
    let world = World::new();
    let (tie, _) = leading_vote(&world, &five_voters(&world));
    revoke_a_crowd(&world);
    world.clock.advance(secs(31));

    let refusal = world.executor.start(tie.incumbent).unwrap_err();

    assert_eq!(refusal.code(), Code::ConflictLost);
    assert!(stopped(&world.executor).len() < CROWD);
}

#[test]
fn a_ballot_counts_during_a_review_and_does_not_wait_for_it() {
    let world = World::new();
    let voters = five_voters(&world);
    let (tie, _) = leading_vote(&world, &voters);
    revoke_a_crowd(&world);

    for voter in &voters[3..] {
        world.import(
            voter
                .vote(world.executor.did(), tie.conflict, tie.incumbent)
                .unwrap(),
        );
    }

    assert!(stopped(&world.executor).len() < CROWD);
    refused(&world.executor.recheck(tie.newcomer), Code::ConflictLost);
}

#[test]
fn a_winner_is_not_ruled_against_a_revoked_rival_that_the_review_has_yet_to_reach() {
    let world = World::new();
    let (tie, other) = (tie(&world), world.another("other"));
    let chain = world.grant(&other);
    crowd(&world, &other, &chain, CROWD);
    let unlike = Instruction::new("repo/docs", "continue")
        .unwrap()
        .with_arg("fast", true);
    let rival = admitted(&world.send(&other, &chain, world.order().with_instruction(unlike)));
    world.import(world.origin.revoke(&chain).unwrap());

    world.import(
        world
            .origin
            .decide(world.executor.did(), tie.conflict, tie.newcomer)
            .unwrap(),
    );

    admitted(&world.executor.recheck(tie.newcomer));
    refused(&world.executor.recheck(rival), Code::Revoked);
}

#[test]
fn an_incumbent_keeps_its_place_after_a_leap_in_which_the_node_was_only_read() {
    let world = World::new();
    let (chain, rival) = (world.grant(&world.agent), world.another("rival"));
    let lasting = admitted(&world.executor.admit(world.message(&chain)));
    let [incumbent, waiter] = [("continue", 30), ("stop", 300)]
        .map(|(action, life)| world.order_to(action).with_lifetime(secs(life)));
    let incumbent = admitted(&world.send(&world.agent, &chain, incumbent));
    let waiter = pending(&world.send(&rival, &world.grant(&rival), waiter));

    world.clock.set(START + secs(60));
    admitted(&world.executor.recheck(lasting));
    world.clock.set(START + secs(1));

    admitted(&world.executor.recheck(incumbent));
    pending(&world.executor.recheck(waiter));
}

#[test]
fn caps_that_a_message_lifts_at_once_have_still_stopped_everything() {
    let world = World::new();
    let chain = world.grant(&world.agent);
    let ids = crowd(&world, &world.agent, &chain, CROWD);
    let endorse = |level| {
        world.clock.advance(secs(1));
        let (document, mut caps) = (world.agent.document().unwrap(), Caps::default());
        caps.max_level = Some(level);
        world.origin.endorse_with_caps(&document, |_| caps).unwrap()
    };

    world.import(endorse(Level::Request));
    let wider = endorse(Level::Execute);
    let order = world.order().with_documents([wider.as_str()]);
    admitted(&world.send(&world.agent, &chain, order));

    assert_eq!(stopped(&world.executor), ids);
}

#[test]
fn a_reset_of_the_clock_hides_nothing_from_a_blocks_review() {
    let world = World::new();
    let chain = world.grant(&world.agent);
    let mut ids = crowd(&world, &world.agent, &chain, CROWD);
    world.clock.advance(secs(5));
    let brief = world.order().with_lifetime(secs(598));
    ids.push(admitted(&world.send(&world.agent, &chain, brief)));
    let block = Block::Principal(world.agent.did().clone());

    world.executor.block(block.clone()).unwrap();
    world.clock.set(START);
    world.executor.reset_clock().unwrap();
    world.executor.unblock(&block).unwrap();

    assert_eq!(stopped(&world.executor), ids);
}

#[test]
fn instructions_that_waited_for_a_mapping_reach_the_arbiter_in_their_order() {
    let world = World::new();
    let away = Away::trusted(&world);
    let send = |number| {
        let asked = Instruction::new(&format!("repo/{number}"), "continue").unwrap();
        let order = domains::order(&world, "admin").with_instruction(asked);
        pending(&world.send(&away.agent, &away.chain, order))
    };
    let ids: Vec<_> = (0..40).map(send).collect();

    let word = (world.origin).confirm_mapping(None, &away.domain, &scope("admin"), &scope("ops"));
    world.import(word.unwrap());

    let events = world.take_events();
    assert_eq!(Vec::from_iter(events.iter().map(|(_, id)| *id)), ids);
    assert_eq!(world.executor.recheck(ids[39]).status(), Status::Admitted);
}

#[test]
fn a_grant_that_makes_room_for_another_keeps_its_last_records_in_its_trail() {
    let world = World::with_config("quotas.grants = 1");
    let chain = world.grant(&world.agent);
    for id in crowd(&world, &world.agent, &chain, 100) {
        world.executor.start(id).unwrap();
    }
    world.clock.advance(DAY);

    let next = world.grant(&world.agent);
    admitted(&world.executor.admit(world.message(&next)));
    world.executor.tick().unwrap();

    let stops = events_of(&world.executor, EventKind::Stopped);
    let trail = [csb_envelope::DelegationRef::new(
        world.origin.did().clone(),
        chain.last().unwrap().id(),
    )];
    assert_eq!(stops.len(), 100);
    assert!(stops.iter().all(|stop| stop.delegations == trail));
}
