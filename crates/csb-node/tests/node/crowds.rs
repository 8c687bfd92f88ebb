//! Many pending instructions against many live ones. Cost is counted in the ledger's records.

use csb_envelope::{Code, Instruction, InstructionId};
use csb_mem::EventKind;
use csb_node::{HostEventKind, Report};
use csb_sig::{Chain, Order};

use crate::world::*;

fn set(world: &World, value: usize) -> Order {
    let set = Instruction::new("repo/docs", "set").unwrap();
    world.order().with_instruction(set.with_arg("value", value))
}

fn conflict_records(world: &World) -> usize {
    events_of(&world.executor, EventKind::Conflict).len()
}

/// Writes until no timer is due, and returns the most conflict records that one commit made.
fn finish_timers(world: &World) -> usize {
    let (mut most, mut total) = (0, conflict_records(world));
    loop {
        // Any write fires one batch of timers, where a tick would fire many.
        world.executor.ack_event(u64::MAX).unwrap();
        let before = std::mem::replace(&mut total, conflict_records(world));
        most = most.max(total - before);
        if total == before {
            world.executor.tick().unwrap();
            return most.max(conflict_records(world) - total);
        }
    }
}

#[test]
fn a_revoked_holders_pending_instructions_cost_records_for_one_conflict() {
    const CROWD: usize = 40;
    const PENDING: usize = 12;
    let limit = format!("[conflicts.limits]\nmax_pending_per_sender = {PENDING}");
    for is_repeat in [true, false] {
        let world = World::with_config(&limit);
        let order = |action, value| match is_repeat {
            true => world.order_to(action),
            false => set(&world, value),
        };
        for _ in 0..CROWD {
            admitted(&world.send(
                &world.agent,
                &world.grant(&world.agent),
                order("continue", 0),
            ));
        }
        let rival = world.another("axuan");
        let chain = world.grant(&rival);
        let stop = |n| world.send(&rival, &chain, order("stop", n));
        let stops = Vec::from_iter((1..=PENDING).map(|n| pending(&stop(n))));
        let opened = conflict_records(&world);
        assert_eq!(opened, 1 + 32);

        refused(&stop(PENDING + 1), Code::RateLimit);
        assert_eq!(conflict_records(&world), opened + 2);

        world.import(world.origin.revoke(&chain).unwrap());
        finish_timers(&world);
        for id in stops {
            refused(&world.executor.recheck(id), Code::Revoked);
        }
        assert_eq!(conflict_records(&world), 2 * opened + 2 * PENDING);
        assert!(world.executor.conflicts().unwrap().is_empty());
    }
}

#[test]
fn the_sets_behind_a_finished_incumbent_are_ruled_in_bounded_steps() {
    const PENDING: usize = 60;
    let world = World::new();
    let first = admitted(&world.send(&world.agent, &world.grant(&world.agent), set(&world, 0)));
    let senders = ["b", "c", "d"].map(|id| world.another(id));
    let senders = senders.map(|sender| (world.grant(&sender), sender));
    for (value, (chain, sender)) in (1..=PENDING).zip(senders.iter().cycle()) {
        pending(&world.send(sender, chain, set(&world, value)));
    }
    world.take_events();

    let before = conflict_records(&world);
    world.executor.finish(first, Report::completed()).unwrap();
    let at_once = conflict_records(&world) - before;
    // A step closes one conflict and opens another, each with two sides.
    assert!(at_once.max(finish_timers(&world)) <= 2 * 16 * 4);
    let records = conflict_records(&world) - before;
    assert!(records <= 2 * 4 * PENDING, "{records}");

    let mut live = 0;
    for (kind, _) in world.take_events() {
        live += i32::from(kind == HostEventKind::Admitted);
        live -= i32::from(kind == HostEventKind::Superseded);
        assert!(live <= 1);
    }
    assert_eq!(live, 1);
    assert_eq!(world.executor.conflicts().unwrap().len(), PENDING / 3 * 2);
}

/// `count` delegations of the agent, each with a live `start`.
fn start_under_each(world: &World, count: usize) -> Vec<InstructionId> {
    let start = |_| {
        let chain = world.grant(&world.agent);
        admitted(&world.send(&world.agent, &chain, world.order_to("start")))
    };
    (0..count).map(start).collect()
}

fn records_of_each(world: &World, sides: &[InstructionId]) -> Vec<usize> {
    let records = events_of(&world.executor, EventKind::Conflict);
    let count = |id| {
        let about = records.iter().map(|event| event.instruction_id);
        about.filter(|about| *about == Some(id)).count()
    };
    sides.iter().copied().map(count).collect()
}

#[test]
fn every_beaten_incumbent_gets_a_record_however_many_there_are() {
    let world = World::new();
    let mut sides = start_under_each(&world, 10);
    let stop = world.send(&world.origin, &Chain::new(), world.order_to("stop"));
    sides.push(admitted(&stop));
    assert_eq!(records_of_each(&world, &sides), [1; 11]);
    assert_eq!(world.executor.settled_conflicts(10).unwrap().len(), 1);
}

#[test]
fn every_contested_incumbent_gets_records_and_so_does_a_repeat_that_ends_with_them() {
    for newcomer_wins in [false, true] {
        let world = World::new();
        let (sides, rival) = (start_under_each(&world, 10), world.another("axuan"));
        let verdict = world.send(&rival, &world.grant(&rival), world.order_to("stop"));
        let repeat = start_under_each(&world, 1);
        assert_eq!(records_of_each(&world, &sides), [1; 10]);

        let winner = if newcomer_wins {
            pending(&verdict)
        } else {
            sides[0]
        };
        let (executor, conflict) = (world.executor.did(), verdict.conflict_id().unwrap());
        world.import(world.origin.decide(executor, conflict, winner).unwrap());
        assert_eq!(records_of_each(&world, &sides), [2; 10]);
        assert_eq!(
            records_of_each(&world, &repeat),
            [usize::from(newcomer_wins)]
        );
    }
}
