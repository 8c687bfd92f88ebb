//! An instruction that repeats one side of a conflict, before and after the Origin decides.

use csb_envelope::Code;
use csb_node::HostEventKind::{Refused, Uncontested};

use crate::conflicts::tie;
use crate::durability::{on_disk, restart};
use crate::world::*;

#[test]
fn a_repeat_joins_the_question_and_the_decision_holds_across_restarts() {
    let (mut world, home) = on_disk();
    let tie = tie(&world);
    let chain = world.grant(&tie.rival);
    let again = |world: &mut World| {
        world.clock.advance(secs(6));
        restart(world, &home);
        world.send(&tie.rival, &chain, world.order_to("stop"))
    };
    let joined = again(&mut world);
    assert_eq!(joined.conflict_id(), Some(tie.conflict));
    assert_eq!(
        world
            .executor
            .poll_notices(world.origin.did())
            .unwrap()
            .len(),
        1
    );

    restart(&mut world, &home);
    let decision = world
        .origin
        .decide(world.executor.did(), tie.conflict, tie.incumbent);
    world.import(decision.unwrap());
    assert_eq!(
        world.take_events(),
        [
            (Uncontested, tie.incumbent),
            (Refused, tie.newcomer),
            (Refused, pending(&joined))
        ]
    );
    let verdict = again(&mut world);
    refused(&verdict, Code::ConflictLost);
    assert!(
        verdict.reason().contains(&tie.conflict.to_string()),
        "{verdict}"
    );
    admitted(&world.executor.recheck(tie.incumbent));
}

#[test]
fn a_repeat_that_outlives_its_question_names_the_next() {
    let world = World::new();
    let tie = tie(&world);
    world.clock.advance(secs(6));
    let repeat = pending(&world.send(&tie.rival, &world.grant(&tie.rival), world.order_to("stop")));
    world.import(world.origin.revoke(&tie.chains[1]).unwrap());
    let [next] = &world.executor.conflicts().unwrap()[..] else {
        panic!()
    };
    assert_eq!(
        world.executor.recheck(repeat).conflict_id(),
        Some(next.id())
    );
    admitted(&world.executor.recheck(tie.incumbent));
}

#[test]
fn a_decision_outlives_a_brief_leap_of_the_clock() {
    for is_started in [false, true] {
        let (mut world, home) = on_disk();
        let tie = tie(&world);
        let executor = world.executor.did();
        let decision = world.origin.decide(executor, tie.conflict, tie.incumbent);
        world.import(decision.unwrap());
        if is_started {
            world.executor.start(tie.incumbent).unwrap();
        }
        world.clock.set(START + DAY * 30);
        refused(&world.executor.recheck(tie.incumbent), Code::Expired);
        restart(&mut world, &home);
        world.clock.set(START + secs(1));
        admitted(&world.executor.recheck(tie.incumbent));

        world.clock.advance(secs(6));
        let again = world.send(&tie.rival, &world.grant(&tie.rival), world.order_to("stop"));
        refused(&again, Code::ConflictLost);
        admitted(&world.executor.recheck(tie.incumbent));
    }
}
