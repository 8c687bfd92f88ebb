//! Opposition, type, severity, and the primary and auxiliary rules.

use std::time::Duration;

use csb_conflict::{ConflictKind, Rule, Severity, Standing};
use csb_envelope::Level::{Execute, Inform, Override, Request};
use serde_json::json;

use crate::scene::{MINUTE, Order, SECOND, Scene, Sent, order, origin};

const TO_ORIGIN: (&str, Rule) = ("pending", Rule::OriginEscalation);

fn go() -> Order {
    order("a", "continue")
}

fn stop() -> Order {
    order("b", "stop")
}

fn meet(incumbent: Order, gap: u64, newcomer: Order) -> Sent {
    meet_under("{}", incumbent, gap, newcomer)
}

fn meet_under(policy: &str, incumbent: Order, gap: u64, newcomer: Order) -> Sent {
    let mut scene = Scene::with_policy(policy);
    scene.send(incumbent);
    scene.wait(gap);
    scene.send(newcomer)
}

fn primary(rules: serde_json::Value) -> String {
    json!({"conflict_resolution": {"primary_rules": rules}}).to_string()
}

#[test]
fn each_default_pair_is_opposed_both_ways() {
    for pair in [
        ["continue", "stop"],
        ["继续", "停止"],
        ["start", "stop"],
        ["enable", "disable"],
        ["allow", "deny"],
        ["create", "delete"],
        ["approve", "reject"],
    ] {
        for [one, other] in [pair, [pair[1], pair[0]]] {
            let sent = meet(order("a", one), 0, order("b", other));
            assert_eq!(sent.outcome(), TO_ORIGIN, "{one} and {other}");
        }
    }
}

#[test]
fn an_exclusive_action_is_opposed_only_with_different_args() {
    let set = |sender, value| order(sender, "set").value(value);
    for (one, other, status) in [
        (json!(1), json!(2), "pending"),
        (json!(2), json!(1), "pending"),
        (json!(1), json!("1"), "pending"),
        (json!(1), json!(1), "admitted"),
        (json!({"n": [1]}), json!({"n": [1.0]}), "admitted"),
    ] {
        assert_eq!(meet(set("a", one), 0, set("b", other)).status(), status);
    }
    let update = |sender, value| order(sender, "update").value(value);
    assert_eq!(meet(update("a", 1), 0, update("b", 2)).status(), "admitted");
}

#[test]
fn another_resource_does_not_conflict() {
    assert_eq!(meet(go(), 0, stop().on("job1")).ruling.conflict(), None);
    assert_eq!(meet(go(), 0, stop().on("job/")).status(), "pending");
}

#[test]
fn the_type_is_boundary_else_level_else_time_else_instruction() {
    let again = || order("a", "stop");
    for (newcomer, kind) in [
        (
            again().level(Request).scopes(&["x"]),
            ConflictKind::Boundary,
        ),
        (again().level(Request).scopes(&["*"]), ConflictKind::Level),
        (again(), ConflictKind::Time),
        (stop().scopes(&["docs", "x"]), ConflictKind::Instruction),
    ] {
        assert_eq!(meet(go(), 0, newcomer).conflict().kind(), kind);
    }
}

#[test]
fn a_low_conflict_lets_both_go_ahead_and_is_logged() {
    for (incumbent, newcomer) in [
        (go(), order("b", "update").scopes(&["elsewhere"])),
        (go(), stop().level(Inform).foreign("far", 3).scopes(&[])),
        (go().level(Inform).own(), stop().level(Override)),
        (go(), order("b", "update").level(Override)),
    ] {
        let mut scene = Scene::new();
        scene.send(incumbent);
        let sent = scene.send(newcomer);
        assert_eq!(sent.conflict().severity(), Severity::Low);
        assert_eq!(scene.arbiter.live().len(), 2);
        assert_eq!(scene.news(), ["log"]);
    }
}

#[test]
fn a_high_conflict_skips_the_rules() {
    let other_origin = stop().with(|order| order.origin = origin("home", "other"));
    for (incumbent, newcomer) in [
        (go(), other_origin.clone()),
        (go().own(), other_origin.own()),
        (go().foreign("x", 1), stop().foreign("y", 1)),
        (go().level(Override), stop().level(Override)),
        (go(), stop().scopes(&["other"])),
        (go().irreversible(), stop().level(Override)),
        (go().irreversible(), stop().grants(2)),
    ] {
        let sent = meet(incumbent, MINUTE, newcomer);
        assert_eq!(sent.conflict().severity(), Severity::High);
        assert_eq!(sent.chain(), [Rule::Severity, Rule::OriginEscalation]);
    }
}

#[test]
fn irreversible_does_not_hold_off_a_higher_rank() {
    let sent = meet(go().grants(2).irreversible(), 0, stop());
    assert_eq!(sent.outcome(), ("admitted", Rule::Grantor));
    let sent = meet(go(), MINUTE, stop().irreversible());
    assert_eq!(sent.outcome(), ("admitted", Rule::Time));
}

#[test]
fn a_local_origins_own_instruction_always_beats_an_agents() {
    let strong = |order: Order| order.level(Override).irreversible().scopes(&["other"]);
    let sent = meet(strong(go()), 0, stop().own().level(Request));
    assert_eq!(sent.outcome(), ("admitted", Rule::LocalOrigin));
    let sent = meet(go().own().level(Request), MINUTE, strong(stop()));
    assert_eq!(sent.outcome(), ("lost", Rule::LocalOrigin));
}

#[test]
fn an_agent_with_no_grants_is_not_taken_for_the_origin() {
    assert_eq!(meet(go(), 0, stop().grants(0)).outcome(), TO_ORIGIN);
}

#[test]
fn a_foreign_newcomer_never_contests_a_nearer_incumbent() {
    let far = || stop().foreign("far", 2).own().scopes(&["other"]);
    for incumbent in [go().grants(3).irreversible(), go().foreign("near", 1)] {
        let sent = meet(incumbent.level(Request), MINUTE, far());
        assert_eq!(sent.outcome(), ("lost", Rule::NearerDomain));
    }
}

#[test]
fn medium_goes_by_rank_then_level_then_time_then_scope() {
    let wild = |order: Order| order.scopes(&["*"]);
    let weak = || wild(stop()).level(Request);
    for (incumbent, gap, newcomer, outcome) in [
        (
            go().foreign("x", 1),
            0,
            weak().grants(3),
            ("admitted", Rule::Grantor),
        ),
        (go().grants(2), 0, weak(), ("admitted", Rule::Grantor)),
        (
            go(),
            MINUTE,
            stop().grants(2).level(Override),
            ("lost", Rule::Grantor),
        ),
        (go(), MINUTE, weak(), ("lost", Rule::Level)),
        (
            go().level(Request),
            0,
            wild(stop()),
            ("admitted", Rule::Level),
        ),
        (go(), 5001, wild(stop()), ("admitted", Rule::Time)),
        (go(), 5000, wild(stop()), ("lost", Rule::Scope)),
        (wild(go()), 0, stop(), ("admitted", Rule::Scope)),
        (go(), 0, order("a", "stop"), ("admitted", Rule::Time)),
        (go(), 5000, stop(), TO_ORIGIN),
    ] {
        assert_eq!(meet(incumbent, gap, newcomer).outcome(), outcome);
    }
}

#[test]
fn a_clock_that_steps_back_does_not_make_the_newcomer_older() {
    for (sender, outcome) in [("a", ("admitted", Rule::Time)), ("b", TO_ORIGIN)] {
        let mut scene = Scene::new();
        scene.send(go());
        scene.now = scene.now - Duration::from_secs(60);
        assert_eq!(scene.send(order(sender, "stop")).outcome(), outcome);
    }
}

#[test]
fn the_policy_orders_the_rules_and_switches_them_off() {
    let by_time = primary(json!({"priority": ["timestamp", "level"]}));
    let sent = meet_under(&by_time, go(), MINUTE, stop().grants(3).level(Request));
    assert_eq!(sent.chain(), [Rule::Severity, Rule::Time]);
    let sent = meet_under(&by_time, go().own(), MINUTE, stop());
    assert_eq!(sent.outcome(), ("lost", Rule::LocalOrigin));

    let by_scope = primary(json!({"priority": ["scope", "grantor_type"]}));
    let sent = meet_under(&by_scope, go().scopes(&["*"]), 0, stop().grants(2));
    assert_eq!(sent.outcome(), ("admitted", Rule::Scope));

    let off = primary(json!({"newer_over_older": false, "precise_over_wildcard": false}));
    let sent = meet_under(&off, go().scopes(&["*"]), MINUTE, stop());
    assert_eq!(sent.outcome(), TO_ORIGIN);

    let levels = ["execute", "override", "request", "inform"];
    let hierarchy = primary(json!({"level_hierarchy": levels}));
    let sent = meet_under(&hierarchy, go().level(Override), 0, stop().level(Execute));
    assert_eq!(sent.outcome(), ("admitted", Rule::Level));
}

#[test]
fn a_newcomer_must_beat_every_opposed_incumbent() {
    let mut scene = Scene::new();
    let weak = scene.send(go().grants(2));
    let grave = scene.send(order("c", "continue").irreversible());
    let strong = scene.send(order("d", "start").level(Override));
    scene.events();
    assert_eq!(scene.send(stop()).outcome(), ("lost", Rule::Level));
    assert_eq!(scene.news(), ["log"], "a sure loser troubles nobody");
    assert_eq!(scene.standing(&weak), Some(Standing::Live));

    scene.withdraw(&grave);
    scene.withdraw(&strong);
    scene.send(order("d", "start").level(Request));
    scene.events();
    assert_eq!(scene.send(stop()).conflict().incumbent_count(), 2);
    assert_eq!(scene.news(), ["log", "superseded", "superseded"]);
}

#[test]
fn the_auxiliary_rules_need_equivalence() {
    const TEN: [&str; 10] = ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"];
    let none = primary(json!({"priority": []}));
    for (incumbent, gap, newcomer, equivalent) in [
        (go().scopes(&TEN), 0, stop().scopes(&TEN[..7]), true),
        (go().scopes(&TEN), 0, stop().scopes(&TEN[..6]), false),
        (go(), 0, stop().level(Request), true),
        (go().level(Override), 0, stop().level(Request), false),
        (go(), 5000, stop(), true),
        (go(), 5001, stop(), false),
        (go(), 0, stop().grants(3), true),
        (go(), 0, stop().grants(4), false),
    ] {
        let chain = meet_under(&none, incumbent, gap, newcomer).chain();
        assert!(chain.contains(&Rule::Equivalence));
        assert_eq!(chain.contains(&Rule::OriginPrecedent), equivalent);
        assert_eq!(chain.contains(&Rule::AgentConsensus), equivalent);
    }
}

#[test]
fn a_decision_is_a_precedent_for_its_source_for_thirty_minutes() {
    let after = |gap, incumbent: Order, newcomer: Order| {
        let mut scene = Scene::new();
        let (_, first) = scene.tie();
        scene.decide(&first, &first);
        scene.withdraw(&first);
        scene.wait(gap);
        scene.send(incumbent);
        scene.send(newcomer).outcome()
    };
    let followed = |status| (status, Rule::OriginPrecedent);
    assert_eq!(after(30 * MINUTE - 1, go(), stop()), followed("admitted"));
    assert_eq!(after(SECOND, stop(), go()), followed("lost"));
    let swapped = after(SECOND, order("b", "continue"), order("a", "stop"));
    assert_eq!(swapped, followed("admitted"), "it follows the action");
    assert_eq!(after(30 * MINUTE, go(), stop()), TO_ORIGIN);
    assert_eq!(after(10 * MINUTE, go(), order("c", "stop")), TO_ORIGIN);
    assert_eq!(after(10 * MINUTE, go().on("x"), stop().on("x")), TO_ORIGIN);
    assert_eq!(after(10 * MINUTE, go().irreversible(), stop()), TO_ORIGIN);
}

#[test]
fn consensus_counts_agents_that_take_a_side() {
    let against = |policy, second: Order| {
        let mut scene = Scene::with_policy(policy);
        scene.send(go());
        scene.send(second);
        scene.send(stop()).outcome()
    };
    let ally = || order("c", "continue");
    assert_eq!(against("{}", ally()), ("lost", Rule::AgentConsensus));
    assert_eq!(against("{}", go()), TO_ORIGIN);
    assert_eq!(against("{}", ally().level(Inform)), TO_ORIGIN);
    assert_eq!(against("{}", order("c", "update")), TO_ORIGIN);
    for strict in [
        r#"{"conflict_resolution": {"auxiliary_rules": {"consensus_threshold": 0.7}}}"#,
        r#"{"conflict_resolution": {"auxiliary_rules": {"consensus_min_agents": 4}}}"#,
    ] {
        assert_eq!(against(strict, ally()), TO_ORIGIN);
    }
}

#[test]
fn one_agent_is_no_consensus_under_any_policy() {
    let rules = json!({"consensus_threshold": 0.5, "consensus_min_agents": 2});
    let lax = json!({"conflict_resolution": {"auxiliary_rules": rules}}).to_string();
    assert_eq!(meet_under(&lax, go(), 0, stop()).outcome(), TO_ORIGIN);
}

#[test]
fn a_conflict_with_several_is_named_for_the_gravest() {
    for boundary_first in [true, false] {
        let mut incumbents = [
            go().scopes(&["other"]),
            order("c", "continue").irreversible(),
        ];
        incumbents.rotate_left(usize::from(!boundary_first));
        let mut scene = Scene::new();
        for incumbent in incumbents {
            scene.send(incumbent);
        }
        assert_eq!(scene.send(stop()).conflict().kind(), ConflictKind::Boundary);
    }
}

#[test]
fn a_low_conflict_says_why_it_is_low() {
    for (newcomer, why) in [
        (stop().level(Inform), "runs nothing"),
        (order("b", "update"), "not opposed"),
    ] {
        let sent = meet(go(), 0, newcomer);
        let reason = sent.conflict().steps()[0].to_string();
        assert!(reason.contains(why), "{reason}");
    }
}
