//! Budgets and dry runs through the API, and the outcome that gives an amount back.

use csb_node::{Config, Node};
use csb_sig::Constraints;
use csb_sig::rules::{Approvers, Budget, Check, Rule};
use serde_json::{Value, json};

use crate::refunds::{path_of, policy, refund_of};
use crate::world::{World, terms};

/// An executor with a budget of its own, `till`.
fn shop() -> World {
    let counted = Rule::new("refund")
        .with_arg("amount", Check::new())
        .spending("till", "amount");
    let mut config = Config::default();
    config.policy.everyone = Constraints::new()
        .with_rule(counted)
        .with_budget("till", Budget::new(5000));
    World::configured(Some(config), |server, _, _| server).under(policy(Approvers::new()))
}

fn order(world: &World, amount: u32) -> Value {
    json!({"grants": world.chain, "scope": ["docs"], "level": "execute", "instruction": refund_of(amount)})
}

fn names(balances: &Value) -> Vec<&str> {
    let balances = balances.as_array().unwrap().iter();
    balances.map(|it| it["budget"].as_str().unwrap()).collect()
}

#[test]
fn each_caller_lists_the_budgets_that_are_its_own_to_see() {
    let world = shop();
    assert_eq!(world.refund(300).0, 200);
    let (other, stranger) = (
        world.meet("home:origin:other"),
        world.meet("home:agent:stranger"),
    );
    for (caller, seen) in [
        (&world.executor, &["till", "refunds"][..]),
        (&world.origin, &["till", "refunds"]),
        (&world.sender, &["refunds"]),
        (&other, &["till"]),
        (&stranger, &[]),
    ] {
        let (_, page) = world.get("/v1/budgets", Some(caller));
        assert_eq!(names(&page["budgets"]), seen, "{}", caller.did());
    }
}

#[test]
fn only_a_chains_own_principals_and_the_node_ask_about_it() {
    let mut world = shop();
    let parent = world
        .terms_under(policy(Approvers::new()))
        .can_delegate()
        .private();
    let parent = world.origin.grant(parent).unwrap();
    let [helper, other, stranger] = ["agent:helper", "origin:other", "agent:stranger"]
        .map(|it| world.meet(&format!("home:{it}")));
    world.sender.pin(&world.origin.document().unwrap()).unwrap();
    world.chain = world.sender.delegate(&parent, terms(&helper)).unwrap();
    let statuses = |caller: Option<&Node>| {
        let budgets = world.post("/v1/budgets", caller, json!({"grants": world.chain}));
        [
            budgets.0,
            world.post("/v1/dry-run", caller, order(&world, 1)).0,
        ]
    };
    for caller in [&helper, &world.sender, &world.origin, &world.executor] {
        assert_eq!(statuses(Some(caller)), [200; 2], "{}", caller.did());
    }
    assert_eq!(
        [Some(&other), Some(&stranger), None].map(statuses),
        [[403; 2], [403; 2], [401; 2]]
    );

    // A grant of one's own after another's chain makes no chain.
    let own = other.grant(terms(&stranger)).unwrap();
    let mut spliced = order(&world, 1);
    spliced["grants"] = json!([parent.last(), own.last()]);
    let (status, told) = world.post(
        "/v1/budgets",
        Some(&stranger),
        json!({"grants": spliced["grants"]}),
    );
    assert_eq!(status, 403, "{told}");
    assert_eq!(
        world.post("/v1/dry-run", Some(&stranger), spliced).1["allowed"],
        false
    );
}

#[test]
fn a_dry_run_says_what_would_happen_and_spends_nothing() {
    let world = shop();
    let ask = |caller, amount| {
        let (status, answer) = world.post("/v1/dry-run", Some(caller), order(&world, amount));
        assert_eq!(status, 200, "{answer}");
        answer
    };
    let answer = ask(&world.sender, 1200);
    assert_eq!(answer["dry_run"]["awaits"], json!(["approval"]));
    for member in ["charges", "balances"] {
        assert_eq!(names(&answer["dry_run"][member]), ["refunds"]);
        assert_eq!(
            names(&ask(&world.origin, 1)["dry_run"][member]),
            ["refunds", "till"]
        );
    }
    assert_eq!(
        ask(&world.sender, 1501)["refusal"]["code"],
        "constraint_violation"
    );
    assert_eq!((world.left(), world.story()), (2000, vec![]));
    world.refund(1200);
    assert_eq!(ask(&world.sender, 900)["refusal"]["code"], "over_budget");
}

#[test]
fn a_mistake_in_a_dry_run_is_named() {
    let world = shop();
    let many = vec![world.chain.last(); 100];
    for (member, value, cause) in [
        ("scopes", json!(["docs"]), "\"scopes\""),
        ("scope", json!("docs"), "`scope`"),
        ("level", json!("boss"), "`level`"),
        ("grants", json!([]), "`grants` is empty"),
        ("grants", json!([7]), "`grants`"),
        ("grants", json!(many), "grants"),
        ("instruction", json!({"resource": "a"}), "`action`"),
    ] {
        let mut asked = order(&world, 1);
        asked[member] = value;
        let (status, told) = world.post("/v1/dry-run", Some(&world.sender), asked);
        let reason = told["error"]["reason"].as_str().unwrap_or_default();
        assert!(
            (400..500).contains(&status) && reason.contains(cause),
            "{member}: {told}"
        );
    }
}

#[test]
fn only_the_hosts_not_acted_gives_an_amount_and_a_jti_back() {
    let world = shop();
    let host = Some(&world.executor);
    let send = || {
        world.post(
            "/v1/admit",
            None,
            world.sign(world.refund_order(300).with_jti("once")),
        )
    };
    let (_, verdict) = send();
    let finish = path_of(&verdict, "/finish");
    let report = |outcome| json!({"outcome": outcome, "reason": "the till is shut"});
    assert_eq!(
        world
            .post(&finish, Some(&world.sender), report("not_acted"))
            .0,
        403
    );
    assert_eq!(
        world.post(&finish, host, json!({"outcome": "not_acted"})).0,
        400
    );
    assert_eq!(world.left(), 1700);
    assert_eq!(world.post(&finish, host, report("not_acted")).0, 200);
    assert_eq!(world.post(&finish, host, report("not_acted")).0, 409);
    assert_eq!(world.left(), 2000);
    let (status, standing) = world.get(&path_of(&verdict, ""), Some(&world.sender));
    assert_eq!((status, &standing["code"]), (200, &json!("unavailable")));
    assert_eq!(
        world
            .get(&path_of(&verdict, "/result"), Some(&world.sender))
            .0,
        200
    );

    assert_eq!(send().0, 200);
    assert_eq!(world.post(&finish, host, report("failed")).0, 200);
    assert_eq!((send().0, world.left()), (409, 1700));
}
