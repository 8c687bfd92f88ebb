//! Work and memory stay bounded. Both are measured by counting allocations, not by a clock.

use allocation_counter::measure;
use csb_conflict::{QueueReason, Ruling, Stage, Standing, VoterLevel};
use csb_envelope::Code;

use crate::scene::{DAY, MINUTE, Scene, at, order};

fn crowded(count: usize, action: &str) -> Scene {
    let mut scene = Scene::new();
    for n in 0..count {
        scene.send(order(&format!("a{}", n % 50), action).value(1));
        assert!(scene.events().len() <= 1, "one log at most for an overlap");
    }
    scene
}

#[test]
fn a_crowded_resource_costs_a_newcomer_nothing_more() {
    for (crowd, newcomer, status) in [
        ("update", order("b", "update"), "admitted"),
        ("update", order("b", "stop"), "admitted"),
        ("set", order("b", "set").value(1), "admitted"),
        ("continue", order("b", "stop").grants(2), "lost"),
    ] {
        let [few, many] = [10, 2000].map(|count| {
            let mut scene = crowded(count, crowd);
            let cost = measure(|| assert_eq!(scene.send(newcomer.clone()).status(), status));
            assert_eq!(scene.news(), ["log"]);
            cost.count_total
        });
        assert!(many <= few + 12, "{few} allocations became {many}");
    }
}

#[test]
fn a_conflict_with_a_crowd_has_a_short_log_and_small_changes() {
    let mut scene = crowded(500, "continue");
    scene.arbiter = scene.arbiter.with_journal();
    let newcomer = scene.send(order("b", "stop").scopes(&["x"]));
    let conflict = newcomer.conflict();
    assert_eq!(
        (conflict.incumbents().count(), conflict.incumbent_count()),
        (8, 32)
    );
    assert_eq!(scene.arbiter.involved(conflict.id()).count(), 33);
    scene.decide(&newcomer, &newcomer);
    let news = scene.news();
    let count = |name| news.iter().filter(|event| **event == name).count();
    // The decision ends its own incumbents, and the ruling after it ends the rest.
    assert_eq!([count("log"), count("superseded")], [2, 500]);
    for change in scene.arbiter.take_changes() {
        assert!(serde_json::to_vec(&change).unwrap().len() < 8000);
    }
}

#[test]
fn finished_instructions_free_their_memory() {
    let mut scene = Scene::new().with_roster(&[VoterLevel::L1; 3]);
    let usage = measure(|| {
        for job in 0..1000 {
            let [a, b] = ["a", "b"].map(|side| format!("{side}{job}"));
            let incumbent = scene.send(order(&a, "continue").on(job).lasts(MINUTE));
            let scope = if job % 2 == 0 { "docs" } else { "other" };
            let newcomer = scene.send(order(&b, "stop").on(job).scopes(&[scope]));
            match job % 5 {
                0 => scene.decide(&newcomer, &newcomer),
                1 => scene.decide(&newcomer, &incumbent),
                2 => drop(scene.withdraw(&incumbent)),
                3 => drop(scene.withdraw(&newcomer)),
                _ => {}
            }
        }
        scene.wait(30 * DAY);
        scene.events();
    });
    assert_eq!(scene.arbiter.poll_timeout(), None);
    assert_eq!(
        scene.arbiter.snapshot().count(),
        5,
        "two counters and the roster"
    );
    assert!(usage.bytes_max > 3_000_000, "{usage:?}");
    // Each emptied B-tree keeps its root.
    assert!(usage.bytes_current < 24_000, "{usage:?}");
}

#[test]
fn a_withdrawn_instruction_leaves_nothing_to_wait_for() {
    let mut scene = Scene::new();
    let usage = measure(|| {
        let sent = Vec::from_iter((0..2000).map(|job| scene.send(order("a", "start").on(job))));
        for sent in &sent {
            assert_eq!(scene.withdraw(sent), Some(Standing::Live));
        }
    });
    assert_eq!(scene.arbiter.poll_timeout(), None);
    assert!(usage.bytes_current < 4200, "{usage:?}");
}

#[test]
fn a_sender_has_a_limit_of_pending_instructions() {
    let mut scene = Scene::with_policy(r#"{"limits": {"max_pending_per_sender": 2}}"#);
    let (_, first) = scene.tie();
    assert_eq!(scene.send(order("b", "stop")).status(), "pending");
    let Ruling::Lost { refusal, .. } = scene.send(order("b", "stop")).ruling else {
        panic!()
    };
    assert_eq!(refusal.code(), Code::RateLimit);
    assert_eq!(scene.send(order("b", "update")).status(), "admitted");
    assert_eq!(scene.send(order("c", "stop")).status(), "pending");
    scene.withdraw(&first);
    assert_eq!(scene.send(order("b", "stop")).status(), "pending");
}

#[test]
fn bookkeeping_stops_at_its_limit_without_forgetting_an_escalation() {
    let mut scene = Scene::with_policy(r#"{"limits": {"max_sources": 5}}"#);
    for job in 0..100 {
        let incumbent = scene.send(order("a", "continue").on(job));
        let newcomer = scene.send(order(&format!("b{job}"), "stop").on(job).scopes(&["x"]));
        match newcomer.conflict().stage() {
            Stage::Queued { reason, until, .. } if job >= 5 => {
                assert_eq!((reason, until), (QueueReason::SourceLimit, at(DAY)));
            }
            Stage::Escalated { .. } if job < 5 => {}
            stage => panic!("{job}: {stage:?}"),
        }
        scene.decide(&newcomer, &incumbent);
        scene.withdraw(&incumbent);
    }
    assert_eq!(scene.arbiter.snapshot().count(), 1 + 4 * 5);
}

#[test]
fn nothing_is_journalled_unless_asked() {
    let mut scene = Scene::new();
    scene.tie();
    assert_eq!(scene.arbiter.take_changes(), []);
}
