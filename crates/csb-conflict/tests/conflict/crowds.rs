//! Many pending against many live. Cost is counted in storage operations, bytes and events.

use std::collections::BTreeSet;

use csb_conflict::{Conflict, Event, Rule, Ruling, Stage, Standing, VoterLevel};
use csb_envelope::Code;
use csb_table::MemoryStorage;

use crate::scene::{Order, SECOND, Scene, Sent, arbiter_on, order};

fn send_all(scene: &mut Scene, count: usize, order: impl Fn(usize) -> Order) -> Vec<Sent> {
    (0..count).map(|n| scene.send(order(n))).collect()
}

/// The events of `act`, and how many operations it took.
fn cost(
    scene: &mut Scene,
    storage: &MemoryStorage,
    act: impl FnOnce(&mut Scene),
) -> (Vec<Event>, u64) {
    scene.events();
    let before = storage.operations();
    act(scene);
    (scene.events(), storage.operations() - before)
}

/// A crowd, and what opposes it: the same each time, or something else each time.
type Rivalry = (Order, fn(usize) -> Order);

fn rivalries() -> [Rivalry; 2] {
    [
        (order("a", "continue"), |_| order("b", "stop")),
        (order("a", "set").value("old"), |n| {
            order("b", "set").value(n)
        }),
    ]
}

#[test]
fn pending_instructions_cost_the_same_however_large_the_crowd() {
    for (incumbent, rival) in rivalries() {
        let [few, many] = [40, 400].map(|size| {
            let (mut scene, storage) = Scene::stored();
            send_all(&mut scene, size, |_| incumbent.clone());
            let (events, operations) = cost(&mut scene, &storage, |scene| {
                let pending = send_all(scene, 12, rival);
                assert!(pending.iter().all(|it| it.status() == "pending"));
                assert_eq!(scene.arbiter.conflicts().count(), 1);
                for batch in pending.chunks(4) {
                    (scene.arbiter).withdraw_all(batch.iter().map(|it| it.id), scene.now);
                }
            });
            assert_eq!(scene.arbiter.conflicts().count(), 0);
            (events.len(), operations)
        });
        assert_eq!(few.0, many.0);
        assert!(many.1 < few.1 + 50, "{} became {}", few.1, many.1);
    }
}

#[test]
fn a_sender_at_its_limit_is_refused_at_the_first_incumbent() {
    let (mut scene, storage) = Scene::stored();
    scene.arbiter = arbiter_on(&storage, r#"{"limits": {"max_pending_per_sender": 1}}"#);
    send_all(&mut scene, 200, |_| order("a", "continue"));
    send_all(&mut scene, 200, |_| {
        order("a", "continue").grants(2).on("weak")
    });
    scene.send(order("b", "stop"));
    for (resource, most) in [("job", 40), ("weak", 200)] {
        let (events, operations) = cost(&mut scene, &storage, |scene| {
            let Ruling::Lost { refusal, .. } = scene.send(order("b", "stop").on(resource)).ruling
            else {
                panic!()
            };
            assert_eq!(refusal.code(), Code::RateLimit);
        });
        assert_eq!(events.len(), 1);
        assert!(operations < most, "{operations}");
    }
}

#[test]
fn a_repeat_is_not_heard_against_a_crowd_that_it_beats_but_for_one() {
    let (mut scene, storage) = Scene::stored();
    send_all(&mut scene, 400, |_| order("a", "continue").grants(2));
    let last = scene.send(order("a", "start"));
    let first = scene.send(order("b", "stop"));
    let repeat = |scene: &mut Scene, expected| {
        let send =
            |scene: &mut Scene| assert_eq!(scene.send(order("b", "stop")).status(), expected);
        let (_, operations) = cost(scene, &storage, send);
        assert!(operations < 300, "{operations}");
    };
    repeat(&mut scene, "pending");
    scene.decide(&first, &last);
    repeat(&mut scene, "lost");
}

#[test]
fn one_question_outlasts_a_crowd_that_ends_one_by_one() {
    for (incumbent, rival) in rivalries() {
        let mut scene = Scene::new();
        let crowd = send_all(&mut scene, 100, |_| incumbent.clone());
        let pending = send_all(&mut scene, 10, rival);
        scene.events();
        let question = Some(Standing::Pending(pending[0].conflict_id()));
        for sent in crowd.iter().skip(1).rev() {
            scene.withdraw(sent);
            assert!(pending.iter().all(|it| scene.standing(it) == question));
        }
        let news = scene.news();
        let count = |name| news.iter().filter(|event| **event == name).count();
        assert_eq!(
            [count("renewed"), count("contested"), news.len()],
            [3, 68, 71]
        );
        scene.decide(&pending[0], &crowd[0]);
        assert_eq!(scene.standing(&pending[0]), None);
    }
}

#[test]
fn a_question_does_not_pass_to_incumbents_that_ask_for_something_else() {
    let mut scene = Scene::new();
    let crowd = send_all(&mut scene, 32, |_| order("a", "continue"));
    scene.send(order("a", "start"));
    let newcomer = scene.send(order("b", "stop"));
    (scene.arbiter).withdraw_all(crowd.iter().map(|it| it.id), scene.now);
    assert_ne!(scene.awaited(&newcomer).id(), newcomer.conflict_id());
}

#[test]
fn a_crowd_goes_to_the_origin_who_is_shown_the_irreversible_first() {
    let mut scene = Scene::new().with_roster(&[VoterLevel::L1; 3]);
    send_all(&mut scene, 50, |_| order("a", "continue"));
    let newcomer = scene.send(order("b", "stop"));
    assert!(matches!(
        newcomer.conflict().stage(),
        Stage::Escalated { .. }
    ));
    assert!(
        newcomer
            .ruling
            .explanation()
            .contains("and at least 31 more")
    );

    let grave = scene.send(order("a", "continue").irreversible().on("other"));
    send_all(&mut scene, 50, |_| order("a", "continue").on("other"));
    let newcomer = scene.send(order("c", "stop").on("other"));
    let shown = newcomer.conflict().incumbents().next().unwrap();
    assert_eq!(shown.id(), grave.id);
}

#[test]
fn a_later_repeat_cannot_win_on_time_against_a_contested_crowd() {
    let mut scene = Scene::new();
    send_all(&mut scene, 50, |_| order("a", "continue"));
    let first = scene.send(order("b", "stop"));
    send_all(&mut scene, 50, |_| order("a", "continue"));
    scene.wait(6 * SECOND);
    assert_eq!(
        scene.send(order("c", "stop")).conflict_id(),
        first.conflict_id()
    );
    assert_eq!(scene.arbiter.live().len(), 100);
}

#[test]
fn an_answer_does_not_bind_one_that_only_waited_behind_the_question() {
    let mut scene = Scene::new();
    let crowd = send_all(&mut scene, 50, |_| order("a", "set").value(0));
    let [first, same, other] =
        [("b", 1), ("b", 1), ("d", 2)].map(|(sender, n)| scene.send(order(sender, "set").value(n)));
    scene.decide(&first, &crowd[49]);
    assert_eq!(scene.standing(&same), None);
    assert_eq!(scene.awaited(&other).newcomer().id(), other.id);
    let again = scene.send(order("c", "set").value(1));
    assert_eq!(again.outcome(), ("lost", Rule::Upheld));
}

#[test]
fn the_events_that_open_and_log_a_conflict_carry_its_unlisted_sides() {
    let mut scene = Scene::new();
    let sides = send_all(&mut scene, 10, |_| order("a", "continue"));
    scene.events();
    let newcomer = scene.send(order("b", "stop"));
    let all = |conflict: &Conflict| {
        let sides = conflict.incumbents().chain(conflict.unlisted());
        BTreeSet::from_iter(sides.map(|it| it.id()))
    };
    let mut expected = BTreeSet::from_iter(sides.iter().map(|it| it.id));
    let Event::Escalated(opened) = &scene.events()[0] else {
        panic!()
    };
    assert_eq!(all(opened), expected);
    assert_eq!(scene.awaited(&newcomer).unlisted().count(), 0);

    expected.insert(scene.send(order("a", "continue")).id);
    scene.events();
    scene.decide(&newcomer, &newcomer);
    let Event::Logged(log) = &scene.events()[0] else {
        panic!()
    };
    assert_eq!(all(log.conflict()), expected);
    assert_eq!(log.conflict().unlisted().count(), 3);
}

/// Each sender's later `set` displaces its earlier one, and so frees all who waited on that.
#[test]
fn the_waiters_behind_one_incumbent_are_ruled_twice_at_most_in_bounded_steps() {
    for count in [40, 240] {
        let (mut scene, storage) = Scene::stored();
        let incumbent = scene.send(order("a", "set").value("old"));
        let set = |n| order(&format!("b{}", n % 4), "set").value(n);
        let (_, operations) = cost(&mut scene, &storage, |it| drop(send_all(it, count, set)));
        assert!(operations < 80 * count as u64, "{operations}");

        let mut running = BTreeSet::new();
        let mut step = cost(&mut scene, &storage, |it| _ = it.withdraw(&incumbent));
        let mut logs = 0;
        loop {
            assert!(
                step.0.len() < 80 && step.1 < 2000,
                "{} and {}",
                step.0.len(),
                step.1
            );
            for event in step.0 {
                match event {
                    Event::Logged(_) => logs += 1,
                    Event::Superseded { party, .. } => assert!(running.remove(&party.id())),
                    Event::Admitted { party, .. } => assert!(running.insert(party.id())),
                    _ => {}
                }
                assert!(running.len() <= 1);
            }
            if scene.arbiter.poll_timeout() > Some(scene.now) {
                break;
            }
            scene.arbiter = arbiter_on(&storage, "{}");
            step = cost(&mut scene, &storage, |it| it.arbiter.handle_timeout(it.now));
        }
        assert!(logs <= 2 * count, "{logs}");
        assert_eq!(running.len(), 1);
        assert_eq!(scene.arbiter.conflicts().count(), count / 4 * 3);
    }
}
