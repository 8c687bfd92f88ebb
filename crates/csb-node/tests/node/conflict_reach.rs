//! Conflicts across spellings and a tree of resources, and those that wait in the queue.

use csb_envelope::{Code, Instruction};
use csb_node::HostEventKind::Superseded;
use csb_push::Priority::{High, Medium};
use csb_sig::{Chain, Order};

use crate::world::*;

fn order(world: &World, resource: &str, action: &str) -> Order {
    (world.order()).with_instruction(Instruction::new(resource, action).unwrap())
}

#[test]
fn the_origins_stop_ends_what_continues_below_it_in_any_language() {
    let world = World::new();
    let chain = world.grant(&world.agent);
    let go = |resource| world.send(&world.agent, &chain, order(&world, resource, "继续"));
    let [leaf, sibling] = ["deploy/web/eu", "deploy/api"].map(|it| admitted(&go(it)));
    let stop = order(&world, "deploy/web", "Stop");
    admitted(&world.send(&world.origin, &Chain::new(), stop));
    assert_eq!(world.take_events(), [(Superseded, leaf)]);
    admitted(&world.executor.recheck(sibling));
    refused(&go("Deploy/Web/us"), Code::ConflictLost);
}

#[test]
fn the_origin_hears_of_a_second_irreversible_job_and_is_interrupted_once() {
    let world = World::new();
    let rival = world.another("axuan");
    let chains = [world.grant(&world.agent), world.grant(&rival)];
    let conflicts = ["db/one", "db/two", "db/three"].map(|job| {
        let run = Instruction::new(job, "continue").unwrap().irreversible();
        admitted(&world.send(
            &world.agent,
            &chains[0],
            world.order().with_instruction(run),
        ));
        let verdict = world.send(&rival, &chains[1], order(&world, job, "stop"));
        pending(&verdict);
        verdict.conflict_id().unwrap().to_string()
    });
    let told = || {
        let held = world.executor.poll_notices(world.origin.did()).unwrap();
        conflicts.each_ref().map(|id| {
            let notices = held.iter().map(|held| held.notice());
            let about = notices.filter(|notice| notice.data()["conflict_id"] == **id);
            Vec::from_iter(about.map(|notice| notice.priority()))
        })
    };
    assert_eq!(told(), [[High], [Medium], [Medium]]);

    // The second has its turn after the cooldown, and the third expires in the queue.
    world.let_ten_minutes_pass();
    assert_eq!(world.executor.conflicts().unwrap(), []);
    let [_, second, third] = told();
    assert!(second.contains(&High), "{second:?}");
    assert_eq!(third, [Medium]);
}

#[test]
fn the_origin_is_told_of_each_irreversible_job_that_starts_beside_a_queued_stop() {
    let world = World::new();
    let rival = world.another("axuan");
    let chains = [world.grant(&world.agent), world.grant(&rival)];
    for job in ["first", "d/web"] {
        admitted(&world.send(&world.agent, &chains[0], order(&world, job, "continue")));
        pending(&world.send(&rival, &chains[1], order(&world, job, "stop")));
    }
    let jobs = ["d", "d/web/eu"].map(|resource| {
        let run = Instruction::new(resource, "continue")
            .unwrap()
            .irreversible();
        let order = world.order().with_instruction(run);
        (
            resource,
            admitted(&world.send(&world.agent, &chains[0], order)),
        )
    });
    // The stop expires in the queue or after it, and the notices outlast it.
    world.let_ten_minutes_pass();
    let held = world.executor.poll_notices(world.origin.did()).unwrap();
    for (resource, id) in jobs {
        let mut notices = held.iter().map(|held| held.notice());
        let told =
            notices.find(|it| it.data().get("irreversible") == Some(&serde_json::json!([id])));
        let told = told.unwrap();
        assert_eq!(told.data()["sides"][1]["instruction"]["resource"], resource);
        assert_eq!(told.data()["sides"][1].get("command"), None);
        assert!(
            told.text()
                .contains(&format!("Running meanwhile, and irreversible: {id}"))
        );
    }
}
