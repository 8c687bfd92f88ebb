//! Many pending instructions against many live ones. Cost is counted in the ledger's records.

use csb_envelope::{Code, Instruction};
use csb_mem::EventKind;
use csb_node::{HostEventKind, Report};
use csb_sig::Order;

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
