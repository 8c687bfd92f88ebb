//! Asking again: while the question is open, and after it has been answered.

use csb_conflict::VoterLevel::L1;
use csb_conflict::{Rule, Ruling, Severity, Stage, Standing};
use csb_envelope::Level;

use crate::scene::{DAY, MINUTE, Order, SECOND, Scene, Sent, order, yilan};

fn stop() -> Order {
    order("b", "stop")
}

/// Ways to ask for `stop` that would each win by rule against a `continue` on two grants.
fn repeats() -> [Order; 5] {
    [
        stop().grants(2),
        stop().grants(2).level(Level::Override),
        stop().value("other arguments"),
        order("c", "stop"),
        order("a", "stop").grants(2),
    ]
}

fn tie(scene: &mut Scene) -> (Sent, Sent) {
    let incumbent = scene.send(order("a", "continue").grants(2));
    (incumbent, scene.send(stop().grants(2)))
}

fn vote(scene: &mut Scene, on: &Sent, side: &Sent) {
    for voter in ["v0", "v1", "v2"] {
        scene.vote(voter, on, side).unwrap();
    }
}

#[test]
fn a_decision_or_a_vote_holds_while_the_upheld_work_lives() {
    for roster in [&[][..], &[L1; 3]] {
        let mut scene = Scene::new().with_roster(roster);
        let (upheld, loser) = tie(&mut scene);
        match roster {
            [] => scene.decide(&loser, &upheld),
            _ => vote(&mut scene, &loser, &upheld),
        }
        for wait in [0, 6 * SECOND, DAY] {
            scene.wait(wait);
            for repeat in repeats() {
                assert_eq!(scene.send(repeat).outcome(), ("lost", Rule::Upheld));
            }
        }
        assert_eq!(scene.standing(&upheld), Some(Standing::Live));
        scene.withdraw(&upheld);
        assert_eq!(scene.send(stop()).status(), "admitted");
    }
}

#[test]
fn a_newcomer_that_wins_is_upheld_too_against_what_came_before_and_after() {
    let mut scene = Scene::new();
    let (_, upheld) = scene.tie();
    scene.wait(MINUTE);
    let meanwhile = scene.send(order("c", "continue").level(Level::Override));
    scene.decide(&upheld, &upheld);
    assert_eq!(scene.standing(&meanwhile), None);
    let again = scene.send(order("a", "continue"));
    assert_eq!(again.outcome(), ("lost", Rule::Upheld));
    assert_eq!(scene.standing(&upheld), Some(Standing::Live));
}

#[test]
fn the_origins_own_instruction_waits_for_no_question_and_is_bound_by_no_answer() {
    for is_decided in [false, true] {
        let mut scene = Scene::new();
        let (incumbent, newcomer) = scene.tie();
        if is_decided {
            scene.decide(&newcomer, &incumbent);
        }
        let own = scene.send(stop().own());
        assert_eq!(own.outcome(), ("admitted", Rule::LocalOrigin));
    }
}

#[test]
fn a_repeat_joins_the_open_question_and_shares_its_answer() {
    for (roster, wins) in [
        (&[][..], false),
        (&[], true),
        (&[L1; 3], false),
        (&[L1; 3], true),
    ] {
        let mut scene = Scene::new().with_roster(roster);
        let (incumbent, first) = tie(&mut scene);
        scene.wait(6 * SECOND);
        scene.events();
        let joined = [stop(), stop().value("other arguments"), order("c", "stop")]
            .map(|repeat| scene.send(repeat.grants(2)));
        for repeat in &joined {
            assert_eq!(repeat.conflict_id(), first.conflict_id());
            assert_eq!(scene.standing(repeat), scene.standing(&first));
        }
        assert_eq!(
            (scene.news(), scene.arbiter.conflicts().count()),
            (vec![], 1)
        );

        let side = if wins { &joined[0] } else { &incumbent };
        match roster {
            [] => scene.decide(&first, side),
            _ => vote(&mut scene, &first, side),
        }
        for sent in joined.iter().chain([&first]) {
            assert_eq!(scene.standing(sent), wins.then_some(Standing::Live));
        }
        assert_eq!(
            scene.standing(&incumbent),
            (!wins).then_some(Standing::Live)
        );
    }
}

#[test]
fn one_that_wins_by_rule_waits_for_no_question() {
    for (stronger, rule) in [
        (order("c", "stop"), Rule::Grantor),
        (stop().grants(2).level(Level::Override), Rule::Level),
        (order("a", "stop").grants(2), Rule::Time),
    ] {
        let mut scene = Scene::new();
        let (incumbent, _) = tie(&mut scene);
        scene.wait(6 * SECOND);
        assert_eq!(scene.send(stronger).outcome(), ("admitted", rule));
        assert_eq!(scene.standing(&incumbent), None);
    }
}

#[test]
fn only_what_was_shown_can_be_chosen_and_holds_the_answer() {
    let delete = |sender, what| order(sender, "delete").value(what);
    for roster in [&[][..], &[L1; 3]] {
        for (joiner, is_same) in [
            (delete("b", "tmp"), true),
            (delete("b", "all"), false),
            (delete("x", "tmp"), false),
        ] {
            let mut scene = Scene::new().with_roster(roster);
            scene.send(order("a", "create"));
            let (shown, joined) = (scene.send(delete("b", "tmp")), scene.send(joiner));
            let (id, now) = (shown.conflict_id(), scene.now);
            let naming = scene.arbiter.clone().decide(id, &yilan(), joined.id, now);
            assert_eq!(naming.is_ok(), is_same);
            match roster {
                [] => scene.decide(&shown, &shown),
                _ => vote(&mut scene, &shown, &shown),
            }
            scene.withdraw(&shown);
            scene.wait(MINUTE);
            let expected = match is_same {
                true => ("lost", Rule::Upheld),
                false => ("admitted", Rule::Time),
            };
            assert_eq!(scene.send(order("c", "create")).outcome(), expected);
        }
    }
}

#[test]
fn a_decision_upholds_only_the_incumbent_that_it_names() {
    let mut scene = Scene::new();
    let named = scene.send(order("a", "continue").irreversible());
    scene.send(order("x", "start").irreversible());
    let loser = scene.send(stop());
    scene.decide(&loser, &named);
    assert_eq!(scene.send(stop()).outcome(), ("lost", Rule::Upheld));
    scene.withdraw(&named);
    assert_eq!(scene.send(stop()).status(), "pending");
}

#[test]
fn a_repeat_does_not_win_on_time_when_the_first_expires() {
    let mut scene = Scene::new();
    let incumbent = scene.send(order("a", "continue"));
    scene.send(stop().lasts(10 * SECOND));
    scene.wait(6 * SECOND);
    let repeat = scene.send(stop());
    scene.wait(5 * MINUTE);
    assert!(matches!(
        scene.awaited(&repeat).stage(),
        Stage::Escalated { .. }
    ));
    assert_eq!(scene.standing(&incumbent), Some(Standing::Contested));
}

#[test]
fn asking_for_something_else_gets_round_neither_the_question_nor_its_answer() {
    let set = |sender, value| order(sender, "set").value(value);
    let mut scene = Scene::new().with_roster(&[L1; 3]);
    let (upheld, first) = (scene.send(set("a", 1)), scene.send(set("b", 2)));
    scene.wait(6 * SECOND);
    let second = scene.send(set("b", 3));
    assert_eq!(second.status(), "pending");

    scene.decide(&first, &upheld);
    vote(&mut scene, &second, &second);
    assert_eq!(scene.awaited(&second).id(), second.conflict_id());
    let third = scene.send(set("c", 4).level(Level::Override));
    assert_eq!(
        (third.status(), third.conflict().severity()),
        ("pending", Severity::High)
    );

    scene.decide(&third, &third);
    assert_eq!(
        [&upheld, &third].map(|sent| scene.standing(sent).is_some()),
        [false, true]
    );
}

#[test]
fn a_vote_does_not_keep_a_high_conflict_from_the_origin() {
    let mut scene = Scene::new().with_roster(&[L1; 3]);
    let (upheld, loser) = scene.tie();
    vote(&mut scene, &loser, &upheld);
    let graver = scene.send(stop().scopes(&["incidents"]));
    assert_eq!(graver.outcome(), ("pending", Rule::OriginEscalation));
}

#[test]
fn a_loser_is_not_told_the_winners_arguments() {
    let mut scene = Scene::new();
    scene.send(order("a", "set").value("6222-0001"));
    let Ruling::Lost { refusal, log, .. } = scene.send(order("b", "set").grants(2)).ruling else {
        panic!()
    };
    assert!(refusal.reason().contains("(other arguments)"), "{refusal}");
    assert!(!format!("{refusal} {log}").contains("6222"));
}
