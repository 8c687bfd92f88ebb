//! Instructions on a resource and on those below it.

use csb_conflict::{QueueReason, Rule, Severity, Stage, Standing, VoterLevel};
use csb_envelope::Level;

use crate::scene::{MINUTE, Order, SECOND, Scene, at, order};

fn stop(resource: &str) -> Order {
    order("a", "stop").on(resource)
}

fn go(resource: &str) -> Order {
    order("b", "continue").on(resource)
}

fn are_opposed(one: Order, other: Order) -> bool {
    let [forth, back] = [[one.clone(), other.clone()], [other, one]].map(|[first, second]| {
        let (mut scene, _) = Scene::stored();
        scene.send(first);
        scene.send(second).status() == "pending"
    });
    assert_eq!(forth, back);
    forth
}

#[test]
fn the_origins_stop_reaches_below_in_both_orders() {
    let mut scene = Scene::new();
    let [leaf, sibling] = ["deploy/web/eu", "deploy/api"].map(|it| scene.send(go(it)));
    let stop = scene.send(stop("deploy/web").own());
    assert_eq!(stop.outcome(), ("admitted", Rule::LocalOrigin));
    assert_eq!(scene.standing(&leaf), None);
    assert_eq!(scene.standing(&sibling), Some(Standing::Live));
    let again = scene.send(go("deploy/web/eu"));
    assert_eq!(again.outcome(), ("lost", Rule::LocalOrigin));
    let told = again.ruling.explanation();
    assert!(told.starts_with(r#""continue" on "deploy/web/eu" from"#));
}

#[test]
fn a_branch_is_opposed_in_any_spelling_and_siblings_are_not() {
    for (one, other, expected) in [
        ("deploy/web", "Deploy/WEB/eu", true),
        ("deploy/web", "/deploy\\%77eb./eu", true),
        ("deploy/web", "ｄｅｐｌｏｙ/web?force=1", true),
        ("deploy/web/eu", "deploy/web;v=2/eu", true),
        ("/", "deploy", true),
        ("https://host/a", "HTTPS://HOST/a/b", true),
        ("deploy/web/us", "deploy/web/eu", false),
        ("deploy/web", "deploy/website", false),
        ("tickets#1", "tickets#2", false),
        ("items?id=1", "items?id=2", false),
    ] {
        assert_eq!(are_opposed(stop(one), go(other)), expected, "{one} {other}");
    }
}

#[test]
fn an_exclusive_action_holds_one_resource_and_not_its_tree() {
    for (one, other, expected) in [
        ("config", "CONFIG.", true),
        ("config", "config?again", true),
        ("config?a", "config?b", false),
        ("config", "config/lang", false),
    ] {
        let set = |sender, resource| order(sender, "set").value(sender).on(resource);
        assert_eq!(are_opposed(set("a", one), set("b", other)), expected);
    }
}

#[test]
fn only_the_origin_lets_a_leaf_or_another_spelling_displace() {
    for (incumbent, newcomer) in [
        (stop("web"), go("web/eu").level(Level::Override)),
        (stop("web").grants(2), go("web/eu")),
        (stop("web"), go("WEB")),
        (stop("web/keys").scopes(&["docs", "keys"]), go("web")),
        (stop("web").own(), go("web/eu").own()),
    ] {
        let mut scene = Scene::new().with_roster(&[VoterLevel::L2; 3]);
        let incumbent = scene.send(incumbent);
        scene.wait(MINUTE);
        let newcomer = scene.send(newcomer);
        assert_eq!(newcomer.outcome(), ("pending", Rule::OriginEscalation));
        assert_eq!(newcomer.conflict().severity(), Severity::High);
        scene.decide(&newcomer, &newcomer);
        assert_eq!(scene.standing(&incumbent), None);
        assert_eq!(scene.standing(&newcomer), Some(Standing::Live));
    }
    let mut scene = Scene::new();
    scene.send(stop("web"));
    let weak = scene.send(go("web/eu").level(Level::Request));
    assert_eq!(weak.outcome(), ("lost", Rule::Level));
    let own = scene.send(go("web/eu").own());
    assert_eq!(own.outcome(), ("admitted", Rule::LocalOrigin));
}

#[test]
fn the_leaves_under_one_incumbent_are_one_source_and_one_answer_binds_them() {
    let mut scene = Scene::new();
    let stop = scene.send(stop("web"));
    let stages = ["web/1", "web/2", "WEB/3", "web/4"].map(|leaf| {
        let sent = scene.send(go(leaf).lasts(SECOND));
        scene.wait(6 * MINUTE);
        assert_eq!(sent.conflict().source().resource().as_str(), "web");
        sent.conflict().stage()
    });
    assert!(matches!(stages[2], Stage::Escalated { .. }));
    assert!(matches!(stages[3], Stage::Queued { reason, .. } if reason == QueueReason::DailyLimit));

    let leaf = scene.send(go("web/5"));
    scene.decide(&leaf, &stop);
    for resource in ["web", "web/6/x"] {
        assert_eq!(scene.send(go(resource)).outcome(), ("lost", Rule::Upheld));
    }
}

#[test]
fn one_decision_ends_a_crowd_of_leaves() {
    let mut scene = Scene::new();
    for leaf in 0..80 {
        scene.send(go(&format!("web/{leaf}")).irreversible());
    }
    let stop = scene.send(stop("web"));
    scene.decide(&stop, &stop);
    assert!(scene.arbiter.live().map(|it| it.id()).eq([stop.id]));
}

#[test]
fn a_vote_on_a_tree_is_uncounted_for_its_leaves() {
    let mut scene = Scene::new().with_roster(&[VoterLevel::L2; 3]);
    scene.send(go("Web/eu"));
    let stop = scene.send(stop("Web"));
    let uncounted = |it: &str| (scene.arbiter).uncounted_vote(&it.parse().unwrap(), at(MINUTE));
    assert_eq!(uncounted("Web/eu"), Some(stop.conflict_id()));
    assert_eq!(uncounted("api"), None);
}

#[test]
fn a_loser_is_not_told_of_a_private_resource_above_or_below() {
    for (secret, probe) in [("plans/merger", "plans"), ("plans", "plans/merger")] {
        let mut scene = Scene::new();
        scene.send(stop(secret).own().private());
        let csb_conflict::Ruling::Lost { refusal, log, .. } = scene.send(go(probe)).ruling else {
            panic!()
        };
        assert!(log.conflict().is_private() && !refusal.reason().contains("plans"));
    }
}

#[test]
fn neither_a_wide_tree_nor_a_deep_path_costs_more_reads() {
    let reads = |leaves: usize, resource: &str| {
        let (mut scene, storage) = Scene::stored();
        for leaf in 0..leaves {
            scene.send(order("c", ["stop", "update"][leaf % 2]).on(format!("web/{leaf}")));
            scene.send(go(&format!("api/{leaf}")));
        }
        let before = storage.operations();
        assert_eq!(scene.send(stop(resource)).status(), "admitted");
        storage.operations() - before
    };
    assert_eq!(reads(2, "web"), reads(200, "web"));
    let deep = |depth| vec!["a"; depth].join("/");
    assert_eq!(reads(2, &deep(40)), reads(2, &deep(10_000)));
    assert!(are_opposed(stop("a/a"), go(&deep(10_000))));
}
