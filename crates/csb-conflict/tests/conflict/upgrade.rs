//! `unfolded.rows` has the tables of an arbiter whose indexes and digests name resources and actions
//! as they were written. Each line is a key in hex and its row. The file is never rewritten.
//!
//! On `Deploy/Web`, the Origin has upheld a's `继续` over b's `停止`. On `Jobs/A`, c's `continue` and
//! d's `stop` are put to a vote. On `Config`, a has `set` a value.

use std::sync::Arc;

use csb_conflict::{Rule, Stage};
use csb_envelope::InstructionId;
use csb_table::{MemoryStorage, Storage};

use crate::scene::{DAY, MINUTE, START, Scene, agent, at, order};

fn stored() -> (Scene, Arc<MemoryStorage>) {
    let (mut scene, storage) = Scene::stored();
    scene.sent = 100;
    for line in include_str!("unfolded.rows").lines() {
        let (key, row) = line.split_once(' ').unwrap_or((line, ""));
        let byte = |pair| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap();
        let key = key.as_bytes().chunks(2).map(byte).collect();
        storage.set(key, Some(row.into()));
    }
    (scene, storage)
}

#[test]
fn questions_have_the_right_answers_before_any_change() {
    let (scene, storage) = stored();
    let bytes = storage.bytes();
    let id = InstructionId::new(&agent("x"), "1");
    let rival = order("x", "stop").on("deploy").contender(id, START);
    assert!(scene.arbiter.has_rivals(&rival, START));
    let resource = "Jobs/A".parse().unwrap();
    assert!(
        scene
            .arbiter
            .uncounted_vote(&resource, at(MINUTE))
            .is_some()
    );
    assert_eq!(storage.bytes(), bytes);
}

#[test]
fn its_instructions_answers_and_counts_still_hold_and_then_leave_nothing() {
    let (mut scene, storage) = stored();
    let again = scene.send(order("b", "stop").on("Deploy/Web"));
    assert_eq!(again.outcome(), ("lost", Rule::Upheld));
    let set = scene.send(order("b", "设置").on("Config").value(2).grants(2));
    assert_eq!(set.outcome(), ("lost", Rule::Grantor));
    let vote = scene.arbiter.conflicts().next().unwrap().id();
    let repeat = scene.send(order("e", "停止").on("jobs/a"));
    assert_eq!(repeat.conflict_id(), vote);

    let upheld = scene
        .arbiter
        .live()
        .find(|it| it.instruction().action() == "继续");
    scene.arbiter.withdraw(upheld.unwrap().id(), START);
    let stop = scene.send(order("b", "stop").on("Deploy/Web"));
    let next = scene.send(order("a", "continue").on("Deploy/Web"));
    assert_eq!(next.outcome(), ("admitted", Rule::OriginPrecedent));
    assert_eq!(scene.standing(&stop), None);
    scene.withdraw(&next);
    scene.send(order("b", "stop").on("Deploy/Web").irreversible());
    let cooling = scene.send(order("a", "start").on("Deploy/Web"));
    assert!(matches!(cooling.conflict().stage(), Stage::Queued { .. }));

    scene.wait(40 * DAY);
    assert!(!storage.has_bad_row());
    assert!(storage.bytes() < 150, "only counters and voters stay");
}
