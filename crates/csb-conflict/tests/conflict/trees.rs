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
        ("deploy/web/eu", "deploy/web?x", true),
        ("deploy/web/eu", "deploy/web#", true),
        ("deploy/web/eu", "deploy/web/?x=a/b", true),
        ("deploy/web?force=1", "deploy/web?force=2", true),
        ("deploy/web", "deploy;a%2Fb/web/eu", true),
        ("deploy/web", "deploy;a%2Fweb/eu", true),
        ("deploy/web", "deploy;a%3Fb/web/eu", true),
        ("deploy/web", ";a%2Fb/deploy/web", true),
        ("#general", "#General?x", true),
        ("https://host/a", "HTTPS://HOST/a/b", true),
        ("deploy/web/us", "deploy/web/eu", false),
        ("deploy/web", "deploy/website", false),
        ("#general", "#random", false),
    ] {
        assert_eq!(are_opposed(stop(one), go(other)), expected, "{one} {other}");
    }
}

#[test]
fn the_origins_stop_holds_whatever_query_either_side_adds() {
    for (stopped, resource) in [
        ("deploy/web/eu", "deploy/web?x"),
        ("deploy/web/eu", "deploy/web#"),
        ("deploy/web?force=1", "deploy/web/eu"),
        ("deploy/web?force=1", "deploy/web?force=2"),
        ("/", "deploy"),
        ("/", ";x"),
    ] {
        let mut scene = Scene::new();
        scene.send(stop(stopped).own());
        assert_eq!(
            scene.send(go(resource)).outcome(),
            ("lost", Rule::LocalOrigin)
        );
    }
}

#[test]
fn items_are_apart_and_creating_a_parent_spares_its_children() {
    for (one, here, other, there, expected) in [
        ("delete", "items?id=1", "create", "items?id=2", false),
        ("approve", "tickets#1", "reject", "tickets#2", false),
        ("delete", "items?id=1", "create", "Items?id=1#x", true),
        ("delete", "items?id=1", "create", "items?", true),
        ("deny", "web", "allow", "web/eu?x", true),
        ("delete", "tickets?id=17", "create", "tickets/18", false),
        (
            "deny",
            "slack/#general",
            "allow",
            "slack/#general/pins",
            true,
        ),
        ("pause", "chat/#general", "continue", "chat/#random", false),
        ("stop", "chat/#general", "start", "chat/bot", false),
        (
            "delete",
            "repo/c#/src",
            "create",
            "repo/c#/src/main.cs",
            true,
        ),
        (
            "disable",
            "a.json#/flags",
            "enable",
            "a.json#/flags/beta",
            true,
        ),
        (
            "disable",
            "a.json#/flags/old",
            "enable",
            "a.json#/flags/beta",
            false,
        ),
        ("disable", "a.json", "enable", "a.json#/flags/beta", true),
        ("delete", "tickets/17", "创建", "tickets", false),
        ("delete", "tickets/17", "create", "tickets?title=x", false),
        ("delete", "tickets/17", "create", "tickets;a%2Fb/17", true),
        ("delete", "tickets", "create", "tickets/17", true),
    ] {
        let (one, other) = (order("a", one).on(here), order("b", other).on(there));
        assert_eq!(are_opposed(one, other), expected, "{here} {there}");
    }
    let mut scene = Scene::new();
    for (action, resource) in [
        ("delete", "tickets/17"),
        ("create", "tickets"),
        ("delete", "tickets/18"),
    ] {
        scene.send(order("a", action).on(resource));
    }
    assert_eq!(scene.arbiter.live().len(), 3);
}

#[test]
fn no_agent_holds_everything_from_the_root() {
    for root in [
        "/", ";x", "?x", "#", "...", "%2F", "\\", "/;x/ ", ";a%2Fb", "\0",
    ] {
        assert!(!are_opposed(stop(root), go("deploy/web")), "{root}");
        assert!(are_opposed(stop(root), go(root)), "{root}");
        let mut scene = Scene::new();
        scene.send(stop(root).own());
        assert_eq!(scene.send(go("deploy")).status() == "lost", root == "/");
    }
}

#[test]
fn a_weak_incumbent_gains_nothing_by_its_spelling() {
    for resource in ["deploy/WEB", "deploy/web?x", "Deploy/web;v=1/eu"] {
        let mut scene = Scene::new();
        let weak = scene.send(go(resource).level(Level::Request));
        assert_eq!(
            scene.send(stop("deploy/web")).outcome(),
            ("admitted", Rule::Level)
        );
        assert_eq!(scene.standing(&weak), None);
    }
}

#[test]
fn the_origins_own_newcomer_is_never_out_of_reach() {
    let mut scene = Scene::new();
    let all = scene.send(go("deploy").own());
    for leaf in ["deploy/web", "deploy/api"] {
        assert_eq!(scene.send(stop(leaf).own()).status(), "admitted");
    }
    assert_eq!(scene.standing(&all), None);
}

#[test]
fn the_holder_of_a_leaf_cannot_veto_a_stop_of_the_tree() {
    let mut scene = Scene::new();
    let leaf = scene.send(go("deploy/web/eu"));
    let same = scene.send(stop("deploy/web/eu").grants(2));
    assert_eq!(same.outcome(), ("lost", Rule::Grantor));
    let far = scene.send(stop("deploy").foreign("x", 1));
    assert_eq!(far.outcome(), ("lost", Rule::NearerDomain));
    let tree = scene.send(stop("deploy").grants(2));
    assert_eq!(tree.outcome(), ("pending", Rule::OriginEscalation));
    scene.decide(&tree, &leaf);
    let again = scene.send(stop("deploy").grants(2));
    assert_eq!(again.outcome(), ("lost", Rule::Upheld));

    let mut scene = Scene::new();
    scene.send(go("deploy?only=eu"));
    let whole = scene.send(stop("deploy").grants(2));
    assert_eq!(whole.outcome(), ("pending", Rule::OriginEscalation));
}

#[test]
fn a_decision_ends_no_grave_job_on_a_resource_that_it_was_not_shown() {
    for grave in [
        go("deploy/db").irreversible().scopes(&["billing"]),
        go("deploy/db").scopes(&["docs", "billing"]),
        go("deploy/web/eu").irreversible(),
        go("deploy").irreversible(),
        go("deploy/web?job=2").irreversible(),
    ] {
        let mut scene = Scene::new();
        let shown = scene.send(go("deploy/web"));
        let stop = scene.send(stop("deploy"));
        let [plain, grave] = [go("deploy/api"), grave].map(|it| scene.send(it));
        scene.decide(&stop, &stop);
        assert_eq!(scene.standing(&shown), None);
        assert_eq!(scene.standing(&grave), Some(Standing::Contested));
        let next = scene.awaited(&stop);
        assert!(next.incumbents().map(|it| it.id()).eq([grave.id]));
        scene.decide(&stop, &stop);
        assert_eq!([&plain, &grave].map(|it| scene.standing(it)), [None; 2]);
        assert_eq!(scene.standing(&stop), Some(Standing::Live));
    }
}

#[test]
fn a_question_does_not_pass_to_a_grave_job_on_another_resource() {
    for (late, is_renewed) in [(go("web/db"), true), (go("web/db").irreversible(), false)] {
        let mut scene = Scene::new();
        let crowd = Vec::from_iter((0..32).map(|_| scene.send(go("web/eu")).id));
        let stop = scene.send(stop("web"));
        scene.send(late);
        scene.arbiter.withdraw_all(crowd, scene.now);
        assert_eq!(scene.awaited(&stop).id() == stop.conflict_id(), is_renewed);
    }
}

#[test]
fn a_crowd_faces_one_question_for_each_leaf_at_a_cost_that_does_not_grow() {
    let [few, many] = [40, 200].map(|size| {
        let (mut scene, storage) = Scene::stored();
        for _ in 0..size {
            scene.send(go("deploy"));
        }
        scene.events();
        let before = storage.operations();
        for leaf in ["deploy/a", "deploy/b", "deploy/a"] {
            scene.send(stop(leaf));
        }
        let operations = storage.operations() - before;
        assert_eq!(scene.arbiter.conflicts().count(), 2);
        assert_eq!(
            scene.news().iter().filter(|it| **it == "escalated").count(),
            1
        );
        operations
    });
    assert!(many < few + 50, "{few} became {many}");
}

#[test]
fn an_exclusive_action_holds_its_resource_only_as_it_is_written() {
    for (one, other, expected) in [
        ("kv/aB3", "kv/aB3/", true),
        ("kv/aB3", "kv/Ab3", false),
        ("config?a", "config?a", true),
        ("config", "config?a", false),
        ("config", "config/lang", false),
    ] {
        let set = |sender, resource| order(sender, "set").value(sender).on(resource);
        assert_eq!(are_opposed(set("a", one), set("b", other)), expected);
    }
}

#[test]
fn only_the_origin_lets_a_leaf_or_a_narrower_scope_displace() {
    for (incumbent, newcomer) in [
        (stop("web"), go("web/eu").level(Level::Override)),
        (stop("web").grants(2), go("web/eu")),
        (stop("web").scopes(&["docs", "keys"]), go("WEB")),
        (stop("jobs?id=1"), go("jobs?id=2")),
        (stop("web/keys").scopes(&["docs", "keys"]), go("web")),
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
        scene.send(go(&format!("web/{leaf}")));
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

#[test]
fn other_items_and_children_cost_a_create_no_reads() {
    let reads = |count: usize| {
        let (mut scene, storage) = Scene::stored();
        for n in 0..count {
            scene.send(order("a", "delete").on(format!("items?id={n}")));
            scene.send(order("a", "delete").on(format!("items/{n}")));
        }
        let before = storage.operations();
        let create = scene.send(order("b", "create").on("items?id=new"));
        assert_eq!(create.status(), "admitted");
        storage.operations() - before
    };
    assert_eq!(reads(2), reads(100));
}
