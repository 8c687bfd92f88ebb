//! The Origin: its decision, the cooldown, the daily limit and design flaws.

use csb_conflict::{Event, FlawCause, QueueReason, Rule, Stage, Standing};
use csb_envelope::{Code, InstructionId, Timestamp};

use crate::scene::{DAY, MINUTE, START, Scene, Sent, agent, at, order, origin, yilan};

fn queued(sent: &Sent) -> Option<(QueueReason, Timestamp)> {
    match sent.conflict().stage() {
        Stage::Queued { reason, until, .. } => Some((reason, until)),
        _ => None,
    }
}

/// A high conflict whose newcomer is `sender`'s.
fn clash(scene: &mut Scene, incumbent: &str, sender: &str, resource: &str) -> (Sent, Sent) {
    let incumbent = scene.send(order(incumbent, "continue").on(resource).irreversible());
    (incumbent, scene.send(order(sender, "stop").on(resource)))
}

fn end(scene: &mut Scene, (incumbent, newcomer): &(Sent, Sent)) {
    let both = [incumbent.id, newcomer.id];
    scene.arbiter.withdraw_all(both, scene.now);
}

#[test]
fn a_late_decision_counts_once() {
    let mut scene = Scene::new();
    let (incumbent, newcomer) = scene.tie();
    assert_eq!(scene.news(), ["escalated", "contested"]);
    assert_eq!(scene.arbiter.poll_timeout(), Some(at(MINUTE)));
    scene.wait(2 * DAY);
    assert_eq!(scene.news(), ["overdue"]);
    assert_eq!(scene.awaited(&newcomer).stage(), Stage::Overdue);
    assert_eq!(scene.standing(&incumbent), Some(Standing::Contested));

    scene.decide(&newcomer, &newcomer);
    assert_eq!(scene.news(), ["log", "superseded", "admitted"]);
    let conflict = newcomer.conflict_id();
    let again = scene
        .arbiter
        .decide(conflict, &yilan(), incumbent.id, scene.now);
    assert_eq!(again.unwrap_err().code(), Code::Expired);
    assert_eq!(scene.arbiter.conflicts().count(), 0);
}

#[test]
fn only_a_local_origin_decides() {
    let mut scene = Scene::new();
    let (_, newcomer) = scene.tie();
    let mut decide = |who| {
        let conflict = newcomer.conflict_id();
        scene.arbiter.decide(conflict, &who, newcomer.id, START)
    };
    for who in [agent("b"), agent("exec"), origin("far", "yilan")] {
        assert_eq!(decide(who).unwrap_err().code(), Code::UntrustedRoot);
    }
    decide(origin("home", "other")).unwrap();
}

#[test]
fn an_old_decision_names_no_later_conflict_and_none_at_another_executor() {
    let [first, second] = [("a", "continue"), ("b", "stop")].map(|(sender, action)| {
        let id = InstructionId::new(&agent(sender), "same");
        (
            id,
            order(sender, action).irreversible().contender(id, START),
        )
    });
    let open = |executor| {
        let mut arbiter = csb_conflict::Arbiter::new(agent(executor), Default::default());
        let _admitted = arbiter.submit(first.1.clone(), START).unwrap();
        let ruling = arbiter.submit(second.1.clone(), START).unwrap();
        (arbiter, ruling.conflict().unwrap().id())
    };
    let (mut arbiter, old) = open("exec");
    assert_eq!(open("exec").1, old);
    assert_ne!(open("other").1, old);

    arbiter.decide(old, &yilan(), first.0, START).unwrap();
    let retry = arbiter.submit(second.1.clone(), START).unwrap();
    assert_ne!(retry.conflict().unwrap().id(), old);
    assert!(arbiter.decide(old, &yilan(), second.0, START).is_err());
}

#[test]
fn the_cooldown_holds_for_the_source_and_for_the_triggering_agent() {
    let mut scene = Scene::new();
    let first = clash(&mut scene, "a", "b", "job");
    end(&mut scene, &first);
    scene.wait(5 * MINUTE - 1);
    let cooling = Some((QueueReason::Cooldown, at(5 * MINUTE)));
    assert_eq!(queued(&clash(&mut scene, "b", "a", "job").1), cooling);
    assert_eq!(queued(&clash(&mut scene, "c", "b", "two").1), cooling);
    assert_eq!(queued(&clash(&mut scene, "b", "c", "three").1), None);
}

#[test]
fn the_queue_drains_in_order_one_cooldown_apart() {
    let mut scene = Scene::new();
    let clashes = ["1", "2", "3"].map(|job| clash(&mut scene, "a", "b", job));
    scene.events();
    for (_, newcomer) in &clashes[1..] {
        scene.wait(5 * MINUTE - 1);
        assert_eq!(scene.news(), ["overdue"]);
        scene.wait(1);
        let [Event::Escalated(conflict)] = &scene.events()[..] else {
            panic!()
        };
        assert_eq!(conflict.id(), newcomer.conflict_id());
    }
}

#[test]
fn queued_conflicts_do_not_count_and_can_be_decided() {
    let mut scene = Scene::new();
    let incumbent = scene.send(order("a", "set").irreversible());
    scene.send(order("b", "set").value("first"));
    for value in 0..10 {
        let newcomer = scene.send(order("b", "set").value(value));
        assert!(queued(&newcomer).is_some());
        scene.decide(&newcomer, &incumbent);
    }
    scene.wait(5 * MINUTE);
    assert_eq!(queued(&scene.send(order("b", "set").value("last"))), None);
    assert!(!scene.news().contains(&"flaw"));
}

#[test]
fn a_queued_tie_follows_a_decision_made_meanwhile() {
    let mut scene = Scene::new();
    let [incumbent, first, second] = [("a", 0), ("b", 1), ("b", 2)]
        .map(|(sender, value)| scene.send(order(sender, "set").value(value)));
    scene.decide(&first, &incumbent);
    scene.events();
    scene.wait(5 * MINUTE);
    assert_eq!(scene.news(), ["log", "uncontested", "log", "lost"]);
    assert_eq!(scene.standing(&second), None);
}

#[test]
fn a_fourth_in_a_rolling_day_files_one_flaw_and_waits() {
    let mut scene = Scene::new();
    for _ in 0..3 {
        let pair = clash(&mut scene, "a", "b", "job");
        assert_eq!(queued(&pair.1), None);
        end(&mut scene, &pair);
        scene.wait(60 * MINUTE);
    }
    scene.events();
    let (_, fourth) = clash(&mut scene, "a", "b", "job");
    assert_eq!(queued(&fourth), Some((QueueReason::DailyLimit, at(DAY))));
    let Event::DesignFlaw(flaw) = &scene.events()[0] else {
        panic!()
    };
    assert_eq!(flaw.cause(), FlawCause::RepeatedEscalation);
    assert_eq!(flaw.source().agents(), ["a", "b"].map(agent));

    scene.send(order("a", "set").value(0));
    let fifth = scene.send(order("b", "set").value(1));
    assert!(fifth.conflict().is_design_flaw());
    scene.wait(DAY - 180 * MINUTE - 1);
    assert_eq!(scene.news(), ["log", "queued", "contested"]);
    scene.wait(60 * MINUTE);
    assert_eq!(scene.news(), ["escalated", "overdue"]);
    scene.wait(1);
    assert_eq!(scene.news(), ["escalated"]);
}

#[test]
fn a_boundary_conflict_files_one_flaw_for_its_source() {
    let flaws = |policy| {
        let mut scene = Scene::with_policy(policy);
        scene.send(order("a", "continue").scopes(&["csb-protocol"]));
        for sender in ["b", "b", "c", "b"] {
            scene.send(order(sender, "stop").scopes(&["protocol-group"]));
            scene.wait(DAY);
        }
        let events = scene.events().into_iter();
        let flaws = events.filter_map(|event| match event {
            Event::DesignFlaw(flaw) => Some(flaw.cause()),
            _ => None,
        });
        flaws.collect::<Vec<_>>()
    };
    assert_eq!(flaws("{}"), [FlawCause::ScopeBoundary; 2]);
    let off =
        r#"{"conflict_resolution": {"origin_failsafe": {"auto_archive_design_flaw": false}}}"#;
    assert_eq!(flaws(off), []);
}

#[test]
fn without_the_failsafe_the_incumbent_stays() {
    let policy = r#"{"conflict_resolution": {"origin_failsafe": {"enabled": false}}}"#;
    let mut scene = Scene::with_policy(policy);
    let (incumbent, newcomer) = scene.tie();
    assert_eq!(newcomer.outcome(), ("lost", Rule::OriginEscalation));
    assert_eq!(scene.standing(&incumbent), Some(Standing::Live));
}

#[test]
fn a_limit_of_zero_never_interrupts() {
    let mut scene = Scene::with_policy(
        r#"{"conflict_resolution": {"auxiliary_rules": {"max_daily_origin_escalations": 0}}}"#,
    );
    let (_, newcomer) = scene.tie();
    scene.wait(9 * DAY);
    assert_eq!(scene.news(), ["flaw", "queued", "contested"]);
    scene.decide(&newcomer, &newcomer);
    assert_eq!(scene.standing(&newcomer), Some(Standing::Live));
}
