//! The arbiter on stored tables: what it reads and writes, and what other arbiters find there.

use csb_conflict::{Rule, Standing};
use csb_envelope::{Instruction, InstructionId, Level};

use crate::scene::{MINUTE, Order, SECOND, START, Scene, agent, arbiter_on, at, order};

#[test]
fn opening_reads_nothing_and_an_ordinary_admit_costs_the_same_beside_many() {
    let (mut scene, storage) = Scene::stored();
    assert_eq!(storage.operations(), 0);
    scene.send(order("a", "set").on("first"));
    for job in 0..200 {
        let before = storage.operations();
        scene.send(order("a", "set").value(job).on(job));
        let cost = storage.operations() - before;
        assert!((1..=20).contains(&cost), "{cost}");
    }
    let before = (storage.operations(), storage.bytes());
    scene.arbiter.handle_timeout(START);
    assert!(storage.operations() - before.0 <= 4);
    assert_eq!(storage.bytes(), before.1);
}

#[test]
fn a_new_policy_finds_the_rivals_that_the_old_one_did_not_know() {
    let policy = r#"{"opposites": [["lock", "unlock"]], "exclusive_actions": ["paint"]}"#;
    for neighbours in [1, 3] {
        let (mut scene, storage) = Scene::stored();
        for _ in 0..neighbours {
            scene.send(order("a", "lock"));
            scene.send(order("a", "paint").value("red").on("wall"));
        }
        scene.arbiter = arbiter_on(&storage, policy);
        let paint = |colour| order("b", "paint").value(colour).on("wall").grants(2);
        for rival in [order("b", "unlock").grants(2), paint("blue")] {
            assert_eq!(scene.send(rival).outcome(), ("lost", Rule::Grantor));
        }
        assert_eq!(scene.send(paint("red")).status(), "admitted");
    }
}

#[test]
fn expiry_goes_in_batches_and_what_has_expired_opposes_nobody_meanwhile() {
    let (mut scene, storage) = Scene::stored();
    let sent = Vec::from_iter((0..100).map(|_| order("a", "continue").own().lasts(SECOND)));
    let sent = Vec::from_iter(sent.into_iter().map(|order| scene.send(order)));
    scene.events();
    scene.now = at(SECOND);
    scene.arbiter.handle_timeout(scene.now);
    assert_eq!(scene.news(), ["expired"; 16]);
    assert_eq!(scene.arbiter.poll_timeout(), Some(scene.now));

    let stop = scene.send(order("b", "stop"));
    assert_eq!((stop.status(), stop.ruling.conflict()), ("admitted", None));
    scene.arbiter.expire(sent[98].id, scene.now);
    let again = order("a", "update").contender(sent[99].id, scene.now);
    let _admitted = scene.arbiter.submit(again, scene.now).unwrap();
    assert_eq!(scene.standing(&sent[98]), None);

    scene.wait(0);
    let expired = scene.news().into_iter().filter(|news| *news == "expired");
    assert_eq!(expired.count(), 84);
    scene
        .arbiter
        .withdraw_all([stop.id, sent[99].id], scene.now);
    assert!(storage.bytes() < 10, "only the counter stays");
}

#[test]
fn an_id_that_comes_again_is_no_incumbent_of_its_earlier_conflict() {
    let mut scene = Scene::new();
    scene.send(order("a", "continue"));
    let (ended, newcomer) = scene.tie();
    scene.withdraw(&ended);
    let again = order("a", "update").contender(ended.id, START);
    let _admitted = scene.arbiter.submit(again, START).unwrap();
    assert_eq!(scene.standing(&ended), Some(Standing::Live));
    assert_eq!(scene.arbiter.involved(newcomer.conflict_id()).count(), 2);
}

#[test]
fn conflicts_share_one_copy_of_an_incumbent_and_follow_its_shorter_life() {
    let (mut scene, storage) = Scene::stored();
    let incumbent = scene.send(order("a", "set").value("x".repeat(100_000)));
    let waiters = Vec::from_iter((0..20).map(|n| scene.send(order("b", "set").value(n))));
    assert!(storage.bytes() < 270_000, "{}", storage.bytes());
    scene.arbiter.shorten(incumbent.id, at(MINUTE));
    scene.arbiter.shorten(waiters[0].id, at(SECOND));
    let conflict = scene.awaited(&waiters[0]);
    let sides = conflict.incumbents().chain([conflict.newcomer()]);
    assert!(sides.map(|it| it.expires_at()).eq([at(MINUTE), at(SECOND)]));
    scene.wait(SECOND);
    assert_eq!(scene.standing(&waiters[0]), None);
}

#[test]
fn has_rivals_tells_whether_anything_live_is_opposed() {
    let (mut scene, storage) = Scene::stored();
    scene.send(order("a", "set").value(1).lasts(SECOND));
    let bytes = storage.bytes();
    let asks = |order: Order, now| {
        let contender = order.contender(InstructionId::new(&agent("b"), "1"), now);
        scene.arbiter.has_rivals(&contender, now)
    };
    let set = |value| order("b", "set").value(value);
    assert!(asks(set(2), START));
    for harmless in [set(1), set(2).on("other"), set(2).level(Level::Inform)] {
        assert!(!asks(harmless, START));
    }
    assert!(!asks(set(2), at(SECOND)));
    assert_eq!(storage.bytes(), bytes);
}

#[test]
fn the_last_arrival_is_the_latest_by_the_clock() {
    let (mut scene, _) = Scene::stored();
    for millis in [SECOND, MINUTE, 0] {
        scene.now = at(millis);
        scene.send(order("a", "update"));
    }
    let last = |resource| {
        let asked = Instruction::new(resource, "read").unwrap();
        scene.arbiter.last_arrival_near(&asked, START)
    };
    assert_eq!([last("job"), last("other")], [Some(at(MINUTE)), None]);
}

#[test]
fn open_conflicts_come_in_pages_oldest_first() {
    let (mut scene, _) = Scene::stored();
    let opened = Vec::from_iter((0..5).map(|job| {
        scene.wait(SECOND);
        scene.send(order("a", "continue").on(job));
        let first = scene.send(order("b", "stop").on(job));
        scene.send(order("c", "stop").on(job));
        first
    }));
    let page = Vec::from_iter(scene.arbiter.conflicts_after(None).take(2));
    scene.decide(&opened[1], &opened[1]);
    let last = page.last().map(|last| (last.opened_at(), last.id()));
    let all = page.into_iter().chain(scene.arbiter.conflicts_after(last));
    assert!((all.map(|it| it.id())).eq(opened.iter().map(|it| it.conflict_id())));
}
