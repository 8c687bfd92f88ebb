//! No irreversible instruction runs on against a queued one with nobody told.

use csb_conflict::{ConflictId, Event, QueueReason, Stage, VoterLevel};
use csb_envelope::InstructionId;

use crate::scene::{MINUTE, SECOND, Scene, Sent, order};

fn urgent(scene: &mut Scene) -> Vec<ConflictId> {
    let events = scene.events().into_iter();
    let urgent = events.filter(|event| matches!(event, Event::Urgent { .. }));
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
    scene.send(order("c", "stop").on("web/eu"));
    assert_eq!(urgent(&mut scene), [first.conflict_id()]);
}

/// The jobs that the warnings since the last look name.
fn jobs(scene: &mut Scene) -> Vec<InstructionId> {
    let jobs = scene.events().into_iter().flat_map(|event| match event {
        Event::Urgent { jobs, .. } => jobs,
        _ => Vec::new(),
    });
    jobs.map(|job| job.id()).collect()
}

#[test]
fn a_late_job_is_named_wherever_it_meets_the_queued_newcomer() {
    let mut scene = cooling();
    scene.send(order("a", "continue").on("d/web"));
    scene.send(order("b", "stop").on("d/web"));
    for (resource, is_told) in [
        ("d", true),
        ("d/web/eu", true),
        ("D/web?x", true),
        ("d/api", false),
    ] {
        let job = scene.send(order("a", "continue").on(resource).irreversible());
        assert_eq!(jobs(&mut scene), Vec::from_iter(is_told.then_some(job.id)));
    }
    let secret = order("a", "continue").on("d/web/secret").private();
    scene.send(secret.irreversible());
    assert!(matches!(&scene.events()[..], [told @ Event::Urgent { .. }] if told.is_private()));

    scene.send(order("a", "set").value(1));
    scene.send(order("b", "set").value(2));
    let job = scene.send(order("a", "set").value(1).irreversible());
    assert_eq!(jobs(&mut scene), [job.id]);
}

#[test]
fn other_questions_do_not_hide_the_one_against_a_late_job() {
    let mut scene = cooling();
    scene.send(order("a", "set").value("old").on("d"));
    for value in 0..40 {
        scene.send(order("b", "set").value(value).on("d"));
    }
    scene.send(order("a", "continue").on("d/web"));
    scene.send(order("b", "stop").on("d/web"));
    let job = scene.send(order("a", "continue").on("d/web").irreversible());
    assert_eq!(jobs(&mut scene), [job.id]);
}

#[test]
fn a_job_that_the_newcomer_would_beat_or_that_began_during_its_vote_is_named() {
    let mut scene = cooling();
    let job = scene.send(order("a", "continue").grants(2).irreversible());
    scene.tie();
    assert_eq!(jobs(&mut scene), [job.id]);

    let mut scene = cooling().with_roster(&[VoterLevel::L2; 3]);
    scene.tie();
    let job = scene.send(order("a", "continue").irreversible());
    scene.wait(30 * SECOND);
    assert_eq!(jobs(&mut scene), [job.id]);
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

#[test]
fn a_stop_that_the_origin_chose_and_that_is_queued_again_is_told_of_again() {
    let mut scene = cooling();
    scene.send(order("a", "continue").on("d/web"));
    let stop = scene.send(order("b", "stop").on("d/web"));
    scene.send(order("a", "continue").on("d/web/eu").irreversible());
    assert_eq!(urgent(&mut scene), [stop.conflict_id()]);
    scene.decide(&stop, &stop);
    let next = scene.awaited(&stop).id();
    assert_ne!(next, stop.conflict_id());
    assert_eq!(urgent(&mut scene), [next]);
}
