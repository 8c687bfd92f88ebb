//! Stop: one act, and whether the work has really stopped.

use csb_envelope::Code;
use csb_node::{Node, Report};
use serde_json::{Value, json};

use crate::world::*;

/// Stops `agent`, and gives what the one executor then says.
fn stop(page: &Page, agent: &Node) -> Value {
    page.sign(json!({"act": "suspend", "agent": agent.did()}));
    let has_arrived = |it: &Value| it["places"][1]["is_suspended"] == true;
    page.until("stop", json!({"agent": agent.did()}), has_arrived)["places"][1].take()
}

#[test]
fn one_act_stops_an_agent_with_all_that_it_passed_on_and_shows_what_still_runs() {
    let world = World::new();
    let (a, root) = (world.serve("a"), world.grant(&world.ruolan, "docs"));
    let [used, unused] = [(); 2].map(|()| {
        world
            .ruolan
            .delegate(&root, terms(&world.mingde, "docs"))
            .unwrap()
    });
    let running = instruct(&world.mingde, &used, &a.node, "edit")
        .instruction_id()
        .unwrap();
    a.node.start(running).unwrap();

    let (page, agent) = (
        world.console([a.named()]),
        json!({"agent": world.ruolan.did()}),
    );
    let act = json!({"act": "suspend", "agent": world.ruolan.did()});
    assert_eq!(page.sign(act.clone()), page.sign(act));
    let stop = page.until("stop", agent.clone(), |it| {
        it["places"][1]["is_suspended"] == true
    });
    assert_eq!(
        each(&stop["places"][1]["unconfirmed"], "/instruction_id"),
        json!([running])
    );
    assert_eq!(
        instruct(&world.mingde, &unused, &a.node, "edit").code(),
        Some(Code::Revoked)
    );

    a.node
        .finish(running, Report::canceled("it stopped"))
        .unwrap();
    let stop = page.until("stop", agent, |it| {
        it["places"][1]["unconfirmed"] == json!([])
    });
    assert_eq!(stop["places"][1]["is_whole"], true);

    let resumed = page.sign(json!({"act": "resume", "agent": world.ruolan.did()}));
    assert_eq!(
        page.sign(json!({"act": "resume", "agent": world.ruolan.did()})),
        resumed
    );
    page.arrivals(&resumed, "/has_arrived", json!([true]));
    submit(&world.mingde, &unused, &a.node, "edit");
}

#[test]
fn work_with_no_reported_start_may_be_running_and_a_stopped_executors_is_all_of_its_work() {
    for is_executor in [false, true] {
        let world = World::new();
        let (a, chain) = (world.serve("a"), world.grant(&world.ruolan, "docs"));
        let admitted = instruct(&world.ruolan, &chain, &a.node, "edit").instruction_id();
        let place = stop(
            &world.console([a.named()]),
            if is_executor { &a.node } else { &world.ruolan },
        );
        assert_eq!(
            each(&place["unconfirmed"], "/instruction_id"),
            json!([admitted])
        );
    }
}

#[test]
fn another_origins_private_work_is_not_shown_and_is_not_called_stopped() {
    let world = World::new();
    let (a, other) = (world.serve("a"), world.node("home:origin:other"));
    pin(&a.node, &[&other]);
    let private = other.grant(terms(&world.ruolan, "docs").private()).unwrap();
    let running = instruct(&world.ruolan, &private, &a.node, "edit")
        .instruction_id()
        .unwrap();
    a.node.start(running).unwrap();

    let page = world.console([a.named()]);
    let place = stop(&page, &world.ruolan);
    assert_eq!(
        (&place["unconfirmed"], &place["has_sealed"]),
        (&json!([]), &json!(true))
    );
    a.node
        .finish(running, Report::canceled("it stopped"))
        .unwrap();
    assert_eq!(stop(&page, &world.ruolan)["has_sealed"], false);
}
