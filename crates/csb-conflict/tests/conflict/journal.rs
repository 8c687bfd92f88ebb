//! The stored form of a change is a promise: `journal.jsonl` may grow, and never be rewritten.

use csb_conflict::{Arbiter, Change, Stage, Standing};
use csb_envelope::json::Value;

use crate::scene::{Scene, agent, at, order, yilan};

#[test]
fn a_stored_journal_still_replays() {
    replay_on(Scene::new().arbiter);
    replay_on(Scene::stored().0.arbiter);
}

fn replay_on(mut arbiter: Arbiter) {
    for line in include_str!("journal.jsonl").lines() {
        let change: Change = serde_json::from_str(line).unwrap();
        let stored: Value = serde_json::from_str(line).unwrap();
        assert_eq!(serde_json::to_value(&change).unwrap(), stored);
        arbiter.apply(change);
    }
    assert_eq!(arbiter.poll_event(), None);
    let voting = (arbiter.conflicts()).find(|it| matches!(it.stage(), Stage::Voting { .. }));
    let conflict = voting.unwrap();
    let (id, newcomer) = (conflict.id(), conflict.newcomer().id());
    assert!(arbiter.vote(id, &agent("v0"), newcomer, at(0)).is_err());
    arbiter.decide(id, &yilan(), newcomer, at(0)).unwrap();
    assert_eq!(arbiter.standing(newcomer), Some(Standing::Live));

    // The stored rows are found by digest: this source is still cooling down, and already filed.
    let mut scene = Scene::new();
    scene.arbiter = arbiter;
    scene.events();
    scene.send(order("c", "set").value(3).on("x"));
    assert_eq!(scene.news(), ["queued", "contested", "contested"]);
}
