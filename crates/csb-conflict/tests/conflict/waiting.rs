//! What happens to a pending newcomer as the world moves on.

use csb_conflict::{Event, Ruling, Standing};
use csb_envelope::{Code, InstructionId, Level};

use crate::scene::{MINUTE, SECOND, START, Scene, agent, at, order, yilan};

#[test]
fn a_pending_instruction_is_not_live() {
    let mut scene = Scene::new();
    scene.tie();
    assert_eq!(scene.send(order("c", "continue")).status(), "admitted");
}

#[test]
fn the_newcomer_is_ruled_afresh_when_its_last_incumbent_goes() {
    let mut scene = Scene::new();
    let weak = scene.send(order("w", "continue").grants(2));
    let first = scene.send(order("a", "continue").irreversible());
    let second = scene.send(order("c", "start").irreversible().lasts(SECOND));
    let newcomer = scene.send(order("b", "stop"));
    let conflict = newcomer.conflict_id();
    assert_eq!(scene.standing(&weak), Some(Standing::Live));
    assert_eq!(scene.withdraw(&first), Some(Standing::Contested));
    let involved = scene.arbiter.involved(conflict).map(|party| party.id());
    assert!(involved.eq([newcomer.id, second.id]));
    let gone = scene.arbiter.decide(conflict, &yilan(), first.id, START);
    assert_eq!(gone.unwrap_err().code(), Code::Malformed);

    scene.events();
    scene.wait(SECOND);
    let news = ["expired", "log", "log", "superseded", "admitted"];
    assert_eq!(scene.news(), news);
    assert_eq!(scene.standing(&weak), None);
}

#[test]
fn a_winner_must_still_beat_what_came_since() {
    let mut scene = Scene::new();
    let (incumbent, newcomer) = scene.tie();
    let since = scene.send(order("c", "start").level(Level::Override));
    scene.events();
    scene.decide(&newcomer, &newcomer);
    assert_eq!(scene.news(), ["log", "superseded", "log", "lost"]);
    assert_eq!(scene.standing(&incumbent), None);
    assert_eq!(scene.standing(&since), Some(Standing::Live));
}

#[test]
fn resending_does_not_outlast_a_decision() {
    let mut scene = Scene::new();
    let (_, newcomer) = scene.tie();
    scene.wait(10 * SECOND);
    let repeat = scene.send(order("a", "continue"));
    scene.decide(&newcomer, &newcomer);
    assert_eq!(scene.standing(&repeat), None);
    assert_eq!(scene.standing(&newcomer), Some(Standing::Live));
}

#[test]
fn two_opposed_waiters_do_not_both_become_live() {
    let mut scene = Scene::new();
    let incumbent = scene.send(order("a", "set").value(0));
    let first = scene.send(order("b", "set").value(1));
    let second = scene.send(order("c", "set").value(2));
    scene.withdraw(&incumbent);
    assert_eq!(scene.standing(&first), Some(Standing::Contested));
    assert_ne!(scene.awaited(&second).id(), second.conflict_id());
}

#[test]
fn a_newcomer_displaced_by_the_waiter_that_it_freed_has_simply_lost() {
    let mut scene = Scene::new();
    scene.send(order("a", "set").value(0).grants(2).scopes(&["x"]));
    let waiter = scene.send(order("b", "set").value(1).level(Level::Override));
    scene.events();
    let sent = scene.send(order("c", "set").value(2).scopes(&["*"]));
    assert_eq!(sent.status(), "lost");
    let news = ["log", "superseded", "log", "log", "admitted"];
    assert_eq!(scene.news(), news);
    assert!(scene.arbiter.live().map(|p| p.id()).eq([waiter.id]));
}

#[test]
fn an_incumbent_is_contested_until_its_last_rival_goes() {
    let mut scene = Scene::new();
    let [incumbent, first, second] =
        ["a", "b", "c"].map(|sender| scene.send(order(sender, "set").value(sender)));
    assert_eq!(scene.news(), ["escalated", "contested", "escalated"]);
    let was = Standing::Pending(first.conflict_id());
    assert_eq!(scene.withdraw(&first), Some(was));
    assert_eq!(scene.news(), ["log"]);
    scene.decide(&second, &incumbent);
    assert_eq!(scene.news(), ["log", "uncontested", "lost"]);
    assert_eq!(scene.withdraw(&first), None);
}

#[test]
fn withdrawing_both_sides_at_once_admits_nothing() {
    let mut scene = Scene::new();
    let bystander = scene.send(
        order("w", "continue")
            .grants(2)
            .with(|o| o.sender = agent("a")),
    );
    let (incumbent, newcomer) = scene.tie();
    scene.events();
    let both = [incumbent.id, newcomer.id];
    scene.arbiter.withdraw_all(both, scene.now);
    assert_eq!(scene.news(), ["log"]);
    assert_eq!(scene.standing(&bystander), Some(Standing::Live));
}

#[test]
fn a_late_timer_admits_no_newcomer_that_has_expired_or_is_being_withdrawn() {
    let start = || {
        let mut scene = Scene::new();
        scene.send(order("a", "continue").lasts(SECOND));
        let newcomer = scene.send(order("b", "stop").lasts(MINUTE));
        scene.events();
        (scene, newcomer)
    };
    let (mut scene, newcomer) = start();
    let conflict = newcomer.conflict_id();
    let late = scene
        .arbiter
        .decide(conflict, &yilan(), newcomer.id, at(MINUTE));
    assert_eq!(late.unwrap_err().code(), Code::Expired);
    scene.arbiter.handle_timeout(at(MINUTE));
    let Some(Event::Lost { refusal, .. }) = scene.events().pop() else {
        panic!()
    };
    assert_eq!(refusal.code(), Code::Expired);

    let (mut scene, newcomer) = start();
    scene.arbiter.withdraw(newcomer.id, at(2 * SECOND));
    assert_eq!(scene.news(), ["log", "expired"]);
}

#[test]
fn an_id_is_refused_while_it_is_held_and_so_is_an_expired_instruction() {
    let mut arbiter = Scene::new().arbiter;
    let id = InstructionId::new(&agent("a"), "1");
    let mut submit = |lasts, now| {
        let contender = order("a", "start").lasts(lasts).contender(id, now);
        arbiter.submit(contender, now).map_err(|r| r.code())
    };
    assert_eq!(submit(0, START), Err(Code::Expired));
    assert!(matches!(submit(SECOND, START), Ok(Ruling::Admitted { .. })));
    assert_eq!(submit(SECOND, at(SECOND - 1)), Err(Code::Replayed));
    assert!(submit(SECOND, at(SECOND)).is_ok());
}

#[test]
fn an_expired_instruction_defeats_nobody_even_before_its_timer_fires() {
    let mut scene = Scene::new();
    let (_, newcomer) = scene.tie();
    scene.send(order("c", "continue").own().lasts(SECOND));
    scene.now = at(SECOND);
    scene.decide(&newcomer, &newcomer);
    assert!(scene.arbiter.live().map(|p| p.id()).eq([newcomer.id]));
}

#[test]
fn a_waiter_is_older_than_what_came_while_it_waited() {
    let mut scene = Scene::new();
    let (incumbent, waiter) = scene.tie();
    scene.wait(10 * SECOND);
    let since = scene.send(order("c", "continue"));
    scene.withdraw(&incumbent);
    assert_eq!(scene.standing(&waiter), None);
    assert_eq!(scene.standing(&since), Some(Standing::Live));
}
