//! Instructions that cannot run yet.

use csb_conflict::{Rule, Standing, VoterLevel};
use csb_envelope::Level;

use crate::scene::*;

/// `a` continues, and `b`, who is on hold, waits to stop it.
fn held_tie(scene: &mut Scene) -> (Sent, Sent) {
    let incumbent = scene.send(order("a", "continue"));
    let held = scene.send(order("b", "stop").on_hold());
    assert_eq!(held.status(), "pending");
    scene.events();
    (incumbent, held)
}

#[test]
fn by_the_rules_alone_it_stops_nothing_and_blocks_nothing() {
    let (mut scene, storage) = Scene::stored();
    let running = scene.send(order("a", "continue"));
    let bytes = storage.bytes();
    for held in [order("b", "stop").own(), order("b", "stop").on("other")] {
        let held = scene.send(held.on_hold());
        assert_eq!((held.status(), scene.standing(&held)), ("admitted", None));
    }
    assert_eq!((scene.news(), storage.bytes()), (vec![], bytes));
    assert_eq!(scene.standing(&running), Some(Standing::Live));
    let weak = scene.send(order("c", "continue").on("other").level(Level::Request));
    assert_eq!(weak.status(), "admitted");
}

#[test]
fn it_can_lose_at_once() {
    let mut scene = Scene::new();
    scene.send(order("a", "continue").own());
    let held = scene.send(order("b", "stop").on_hold());
    assert_eq!(held.outcome(), ("lost", Rule::LocalOrigin));
}

#[test]
fn it_stands_aside_when_its_incumbent_ends_unless_the_hold_is_lifted() {
    for (is_on_hold, standing) in [(true, None), (false, Some(Standing::Live))] {
        let mut scene = Scene::new();
        let (incumbent, held) = held_tie(&mut scene);
        scene.arbiter.set_hold(held.id, is_on_hold);
        scene.withdraw(&incumbent);
        assert_eq!(scene.news(), ["log", "admitted"]);
        assert_eq!(scene.standing(&held), standing);
    }
}

#[test]
fn the_origins_choice_keeps_its_place_before_and_after_the_hold() {
    let mut scene = Scene::new();
    let (incumbent, held) = held_tie(&mut scene);
    // Another sender's repeat is no incumbent, and ends because of the decision.
    let repeat = scene.send(order("c", "continue"));
    scene.decide(&held, &held);
    assert_eq!(scene.standing(&incumbent), None);
    assert_eq!(scene.standing(&repeat), None);
    for is_on_hold in [true, false] {
        scene.arbiter.set_hold(held.id, is_on_hold);
        scene.wait(MINUTE);
        assert_eq!(scene.standing(&held), Some(Standing::Live));
        let again = scene.send(order("a", "continue"));
        assert_eq!(again.outcome(), ("lost", Rule::Upheld));
    }
}

#[test]
fn a_choice_does_not_let_it_end_what_only_the_rules_would() {
    let mut scene = Scene::new();
    let weaker = scene.send(order("a", "start").level(Level::Request));
    let (incumbent, held) = held_tie(&mut scene);
    scene.decide(&held, &held);
    assert_eq!(scene.standing(&incumbent), None);
    assert_eq!(scene.standing(&weaker), Some(Standing::Live));
    assert_eq!(scene.standing(&held), None);
}

#[test]
fn changing_the_hold_keeps_the_ballots_and_those_who_joined() {
    let mut scene = Scene::new().with_roster(&[VoterLevel::L2; 3]);
    let (_, held) = held_tie(&mut scene);
    let joined = scene.send(order("c", "stop").on_hold());
    scene.vote("v0", &held, &held).unwrap();
    scene.arbiter.set_hold(held.id, false);
    scene.arbiter.set_hold(joined.id, false);
    assert_eq!(scene.awaited(&joined).id(), held.conflict_id());
    for voter in ["v1", "v2"] {
        scene.vote(voter, &held, &held).unwrap();
    }
    assert_eq!(scene.standing(&held), Some(Standing::Live));
    assert_eq!(scene.standing(&joined), Some(Standing::Live));
}
