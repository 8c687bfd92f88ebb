//! No irreversible instruction runs on against a queued one with nobody told.

use csb_conflict::{ConflictId, Event, QueueReason, Stage};

use crate::scene::{MINUTE, SECOND, Scene, Sent, order};

fn urgent(scene: &mut Scene) -> Vec<ConflictId> {
    let events = scene.events().into_iter();
    let urgent = events.filter(|event| matches!(event, Event::Urgent(_)));
    urgent.filter_map(|event| event.conflict_id()).collect()
}

fn clash(scene: &mut Scene, job: &str) -> Sent {
    scene.send(order("a", "continue").on(job).irreversible());
    scene.send(order("b", "stop").on(job).lasts(MINUTE))
}

/// A scene in which `b` has just interrupted the Origin.
fn cooling() -> Scene {
    let mut scene = Scene::new();
    clash(&mut scene, "first");
    assert_eq!(scene.news(), ["escalated", "contested"]);
    scene
}

#[test]
fn every_kind_of_queue_tells_of_an_irreversible_job() {
    let limit = |text| Scene::with_policy(text);
    let never =
        r#"{"conflict_resolution": {"auxiliary_rules": {"max_daily_origin_escalations": 0}}}"#;
    for (mut scene, pause, expected) in [
        (Scene::new(), 0, QueueReason::Cooldown),
        (limit(never), 6, QueueReason::DailyLimit),
        (
            limit(r#"{"limits": {"max_sources": 1}}"#),
            6,
            QueueReason::SourceLimit,
        ),
    ] {
        clash(&mut scene, "first");
        scene.wait(pause * MINUTE);
        scene.events();
        let second = clash(&mut scene, "second");
        let stage = second.conflict().stage();
        assert!(matches!(stage, Stage::Queued { reason, .. } if reason == expected));
        assert_eq!(urgent(&mut scene), [second.conflict_id()]);
    }
}

#[test]
fn one_sender_tells_of_one_job_once_in_a_cooldown() {
    let mut scene = cooling();
    clash(&mut scene, "second");
    assert_eq!(scene.news(), ["queued", "contested", "urgent"]);
    for _ in 0..10 {
        scene.wait(20 * SECOND);
        scene.send(order("b", "stop").on("second").lasts(SECOND));
    }
    assert_eq!(urgent(&mut scene), []);
}

#[test]
fn a_reversible_job_waits_quietly_until_an_irreversible_one_joins_it() {
    let mut scene = cooling();
    let (_, stop) = scene.tie();
    assert_eq!(urgent(&mut scene), []);
    scene.send(order("a", "continue").on("job/part").irreversible());
    assert_eq!(urgent(&mut scene), [stop.conflict_id()]);
}

#[test]
fn a_repeat_that_joins_a_queued_question_tells_of_the_job() {
    let mut scene = cooling();
    scene.send(order("a", "continue").on("web/eu"));
    let first = scene.send(order("b", "stop").on("web/eu"));
    scene.send(order("a", "continue").on("web").irreversible());
    scene.events();
    scene.send(order("b", "stop").on("web/eu"));
    assert_eq!(urgent(&mut scene), [first.conflict_id()]);
}

#[test]
fn a_queued_crowd_tells_since_it_may_hide_a_job() {
    let mut scene = cooling();
    for _ in 0..32 {
        scene.send(order("a", "continue"));
    }
    scene.send(order("a", "start").irreversible());
    let stop = scene.send(order("b", "stop"));
    assert_eq!(urgent(&mut scene), [stop.conflict_id()]);
}
