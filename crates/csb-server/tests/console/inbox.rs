//! What needs me: approvals, conflicts and mappings, and their history.

use std::time::Duration;

use csb_envelope::{Code, Instruction, InstructionId, Level};
use csb_node::{Intake, Node, Status, Submission};
use csb_sig::Chain;
use csb_trust::TrustedDomain;
use serde_json::{Value, json};

use crate::world::*;

fn answer_to(card: &Value, approves: bool) -> Value {
    json!({"act": "answer", "executor": card["executor"], "question": card["question"], "approves": approves})
}

fn history(page: &Page) -> Value {
    page.all("timeline", json!({"only": "answered"})).into()
}

#[test]
fn an_approval_shows_what_was_signed_and_is_answered_once() {
    let world = World::new();
    let a = world.serve("a");
    let (chain, page) = (world.grant_payments(&a.node), world.console([a.named()]));
    let id = pay(&world.ruolan, &chain, &a.node, 900);
    let card = page.cards(1)[0].take();
    let request = &card["approval"]["request"];
    assert_eq!(
        (&card["id"], &request["asked"]["args"]),
        (&json!(id), &json!([["amount", "900"]]))
    );
    assert_eq!(
        (&request["parts"], &request["charges"][0]["amount"]),
        (&json!(["Invoice 900"]), &json!("900"))
    );
    assert_eq!(
        card["deadline"],
        json!(world.origin.now() + Duration::from_secs(86_400))
    );

    let signed = page.sign(answer_to(&card, true));
    page.arrivals(&signed, "/has_arrived", json!([true]));
    page.cards(0);
    assert_eq!(
        (
            page.sign(answer_to(&card, true)),
            a.node.recheck(id).status()
        ),
        (signed, Status::Admitted)
    );
    assert!(
        page.refused("sign", answer_to(&card, false))
            .contains("no longer open")
    );
    assert_eq!(
        history(&page)[0]["answers"],
        json!([[world.origin.did(), true]])
    );
}

#[test]
fn an_approval_for_an_executor_that_is_down_outlasts_a_launch() {
    let world = World::new();
    let a = world.serve("a");
    let (chain, page) = (world.grant_payments(&a.node), world.console([a.named()]));
    let id = pay(&world.ruolan, &chain, &a.node, 900);
    let card = page.cards(1)[0].take();
    a.forge(502, "");
    let signed = page.sign(answer_to(&card, false));
    assert_eq!(page.cards(1)[0]["answer"], signed);

    drop(page);
    let page = world.console([a.named()]);
    let kept = page.arrivals(&signed, "/problem/kind", json!(["unreachable"]));
    assert_eq!(kept["subjects"][0]["action"], "pay");
    a.recover();
    page.arrivals(&signed, "/has_arrived", json!([true]));
    assert_eq!(a.node.recheck(id).code(), Some(Code::Declined));
}

#[test]
fn an_answer_goes_again_once_its_executor_is_pinned_and_once_that_is_put_back_from_a_copy() {
    let world = World::new();
    let (a, [home, copy]) = (
        world.serve("a"),
        [(); 2].map(|()| tempfile::tempdir().unwrap()),
    );
    let builder = || csb_node::Node::builder().with_clock(world.clock.clone());
    let before = builder().create(&home, a.node.did().as_str()).unwrap();
    pin(&before, &[&world.origin, &world.ruolan]);
    let id = pay(&world.ruolan, &world.grant_payments(&before), &before, 900);
    before.backup(&copy).unwrap();
    a.script.lock().unwrap().stand_in = Some(before.clone());

    let page = world.console([a.named()]);
    let signed = page.sign(answer_to(&page.cards(1)[0], false));
    page.arrivals(&signed, "/problem/kind", json!(["unconfirmed"]));
    pin(&world.origin, &[&before]);
    page.call("retry", json!({"id": signed}));
    page.arrivals(&signed, "/has_arrived", json!([true]));

    let restored = builder().open(&copy).unwrap();
    a.script.lock().unwrap().stand_in = Some(restored.clone());
    until(|| {
        page.call("status", json!({}));
        restored.recheck(id).code() == Some(Code::Declined)
    });
}

#[test]
fn a_question_that_expires_or_that_another_origin_answers_stays_in_the_history() {
    let world = World::new();
    let (a, other) = (world.serve("a"), world.node("home:origin:other"));
    pin(&a.node, &[&other]);
    let (decision, page) = (world.clash(&a.node), world.console([a.named()]));
    pay(&world.ruolan, &world.grant_payments(&a.node), &a.node, 900);
    page.cards(2);

    // The Origin's own decision comes after the other's.
    a.forge(502, "");
    let late = page.sign(decision.clone());
    let id = |name: &str| decision[name].as_str().unwrap();
    let token = other.decide(
        a.node.did(),
        id("conflict").parse().unwrap(),
        id("side").parse().unwrap(),
    );
    a.node.import(token.unwrap().as_str()).unwrap();
    a.recover();
    page.arrivals(&late, "/problem/code", json!(["expired"]));
    assert_eq!(page.call("status", json!({}))["stuck"], 0);

    world.clock.advance(Duration::from_secs(86_400));
    page.cards(0);
    let history = history(&page);
    assert_eq!(each(&history, "/code"), json!(["expired", null]));
    assert_eq!(each(&history, "/ruling/by"), json!([null, other.did()]));
    let linked = page.all("timeline", json!({"conflict": decision["conflict"]}));
    assert_eq!(
        each(&linked.into(), "/asked/action"),
        json!(["stop", "continue"])
    );
}

#[test]
fn a_decision_that_was_imported_by_hand_has_arrived() {
    let world = World::new();
    let a = world.serve("a");
    let (decision, page) = (world.clash(&a.node), world.console([a.named()]));
    page.cards(1);
    a.forge(502, "");
    let id = page.sign(decision);
    let signed = page.arrivals(&id, "/problem/kind", json!(["unreachable"]));
    assert_eq!(
        each(&signed["subjects"], "/action"),
        json!(["stop", "continue"])
    );
    a.node.import(signed["token"].as_str().unwrap()).unwrap();
    a.recover();
    page.arrivals(&id, "/has_arrived", json!([true]));
}

#[test]
fn a_conflict_shows_each_side_as_it_is_now_and_what_is_foreseen_happens() {
    for choice in 0..2 {
        let world = World::new();
        let (a, third) = (world.serve("a"), world.node("home:agent:third"));
        pin(&a.node, &[&third]);
        pin(&world.origin, &[&world.mingde, &third]);
        world.clash(&a.node);
        submit(&third, &world.grant(&third, "release"), &a.node, "continue");

        let page = world.console([a.named()]);
        let card = page.cards(1)[0].take();
        let (sides, chosen) = (
            &card["conflict"]["sides"],
            &card["conflict"]["choices"][choice],
        );
        assert_eq!(
            each(sides, "/asked/action"),
            json!(["stop", "continue", "continue"])
        );
        assert_eq!(each(sides, "/doubt"), json!([null, null, null]));

        let act = json!({"act": "decide", "executor": a.node.did(), "conflict": card["id"], "side": chosen["side"]});
        page.arrivals(&page.sign(act), "/has_arrived", json!([true]));
        let fate = |side: &Value| match a
            .node
            .recheck(side["id"].as_str().unwrap().parse().unwrap())
            .status()
        {
            Status::Admitted => "runs",
            Status::Pending => "awaits_ruling",
            _ => "ends",
        };
        assert_eq!(
            chosen["fates"],
            json!(Vec::from_iter(sides.as_array().unwrap().iter().map(fate)))
        );
    }
}

#[test]
fn a_long_argument_is_cut_in_the_list_and_whole_on_its_own_card() {
    let world = World::new();
    let a = world.serve("a");
    for (sender, scope, end) in [
        (&world.ruolan, "release", "yes"),
        (&world.mingde, "incidents", "no"),
    ] {
        let (chain, value) = (
            world.grant(sender, scope),
            format!("{}{end}", "x".repeat(3000)),
        );
        let asked = Instruction::new("flag", "set")
            .unwrap()
            .with_arg("to", value);
        _ = send(sender, &chain, &a.node, order(&chain, &a.node, asked));
    }
    let page = world.console([a.named()]);
    let listed = page.cards(1)[0].take();
    assert_eq!(listed["is_cut"], true);
    let whole = page.read("inbox", json!({"focus": listed["id"]}))["cards"][0].take();
    let values = each(&whole["conflict"]["sides"], "/asked/args/0/1");
    assert!(
        values[0].as_str().unwrap().ends_with("no\"")
            && values[1].as_str().unwrap().ends_with("yes\"")
    );
    // The home has not pinned mingde.
    assert_eq!(
        each(&whole["conflict"]["sides"], "/doubt/code"),
        json!(["unknown_key", null])
    );
}

#[test]
fn every_conflict_is_reachable_and_a_sealed_one_says_only_who_decides() {
    let world = World::new();
    let a = world.serve_with("a", "[conflicts.limits]\nmax_pending_per_sender = 200");
    let other = world.node("home:origin:other");
    pin(&a.node, &[&other]);
    let (going, stopping) = (
        world.grant(&world.ruolan, "release"),
        world.grant(&world.mingde, "incidents"),
    );
    let private = other
        .grant(terms(&world.mingde, "incidents").private())
        .unwrap();
    let clash = |resource: &str, stopping: &Chain| {
        for (sender, chain, action) in [
            (&world.ruolan, &going, "continue"),
            (&world.mingde, stopping, "stop"),
        ] {
            let asked = Instruction::new(resource, action).unwrap();
            assert_eq!(
                send(sender, chain, &a.node, order(chain, &a.node, asked)).refusal(),
                None
            );
        }
    };
    clash("secret-plan", &private);
    (0..106).for_each(|number| clash(&format!("job-{number}"), &stopping));

    let page = world.console([a.named()]);
    page.cards(106);
    let pages = Vec::from_iter(
        (0..106)
            .step_by(20)
            .map(|skip| page.read("inbox", json!({"skip": skip}))),
    );
    let ids = pages
        .iter()
        .flat_map(|it| it["cards"].as_array().unwrap())
        .map(|it| it["id"].to_string());
    assert_eq!(std::collections::BTreeSet::from_iter(ids).len(), 106);
    let sealed = &pages[0]["sealed"][0]["sealed"];
    assert_eq!(
        (&sealed["count"], &sealed["deciders"]),
        (&json!(1), &json!([other.did()]))
    );
    assert!(!json!(pages).to_string().contains("secret-plan"));
}

#[test]
fn the_homes_own_conflict_is_decided_with_no_executor_and_told_in_chinese() {
    let world = World::new();
    pin(&world.origin, &[&world.mingde]);
    let (decision, page) = (world.clash(&world.origin), world.console([]));
    let steps =
        page.read("inbox", json!({"language": "zh"}))["cards"][0]["conflict"]["steps"].take();
    assert!(
        steps
            .as_array()
            .unwrap()
            .iter()
            .all(|it| !it.as_str().unwrap().is_ascii())
    );
    page.arrivals(&page.sign(decision), "/has_arrived", json!([true]));
    page.cards(0);
    assert_eq!(
        page.read("signed", json!({}))["results"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

/// A partner whose scope `research` needs confirming as `docs` at `executor`, and its agent's chain.
fn partner(world: &World, executor: &Node) -> (Node, Chain) {
    let (away, scout) = (
        world.node("away:origin:owner"),
        world.node("away:agent:scout"),
    );
    pin(executor, &[&away, &scout]);
    let trust = TrustedDomain::new(away.did().domain(), away.now() + Duration::from_secs(3600));
    executor
        .import(&json!(world.origin.declare(trust).unwrap()).to_string())
        .unwrap();
    let rule = json!({"source_scope": "research", "target_scope": "docs", "translation": "exact", "effect": "allow"});
    let table = json!({"id": "t", "source_domain": "did:csb:away", "target_domain": "did:csb:home", "rules": [rule]});
    executor
        .import(&json!({"scope_mapping": table}).to_string())
        .unwrap();
    let chain = away.grant(terms(&scout, "research").with_audience(executor.did().domain()));
    (scout, chain.unwrap())
}

fn map(world: &World, page: &Page, executor: &Node, target: Option<&str>) {
    world.clock.advance(Duration::from_secs(1));
    let act = json!({"act": "map", "executor": executor.did(), "source_domain": "did:csb:away", "scope": "research", "target": target});
    page.arrivals(&page.sign(act), "/has_arrived", json!([true]));
}

#[test]
fn a_no_to_a_mapping_lasts_and_a_yes_can_be_taken_back() {
    let world = World::new();
    let a = world.serve("a");
    let ((scout, chain), page) = (partner(&world, &a.node), world.console([a.named()]));
    let asked = Instruction::new("bank", "pay")
        .unwrap()
        .with_arg("amount", 90_000);
    let ask = || {
        send(
            &scout,
            &chain,
            &a.node,
            order(&chain, &a.node, asked.clone()),
        )
    };
    let standing = |target: Value| {
        let is_so = |it: &Value| {
            each(&it["decided_mappings"], "/mapping/target") == json!([target]) && it["total"] == 0
        };
        page.until("inbox", json!({"language": "en"}), is_so)
    };
    let first = ask().instruction_id().unwrap();
    let card = page.cards(1)[0].take();
    assert_eq!(
        card["mapping"]["waiting"][0]["asked"]["args"],
        json!([["amount", "90000"]])
    );
    assert_eq!(
        page.read("inbox", json!({"focus": first}))["cards"][0]["id"],
        card["id"]
    );

    map(&world, &page, &a.node, None);
    assert_eq!(
        standing(Value::Null)["decided_mappings"][0]["mapping"]["targets"],
        json!(["docs"])
    );
    assert_eq!(ask().code(), Some(Code::ScopeViolation));
    map(&world, &page, &a.node, Some("docs"));
    standing("docs".into());
    let admitted = ask().instruction_id().unwrap();
    map(&world, &page, &a.node, None);
    assert_eq!(
        [a.node.recheck(admitted).code(), ask().code()],
        [Some(Code::ScopeViolation); 2]
    );

    let grants = page.all("grants", json!({}));
    assert_eq!(
        each(&grants.into(), "/may_revoke"),
        json!([false]),
        "another Origin's grant"
    );
}

#[test]
fn a_mappings_card_says_what_each_instruction_will_get() {
    let world = World::new();
    let a = world.serve("a");
    let ((scout, chain), page) = (partner(&world, &a.node), world.console([a.named()]));
    let ask = |level| {
        let order =
            csb_sig::Order::new(a.node.did(), chain.last().unwrap().scopes().clone(), level);
        scout.instruct(&chain, order.with_text("May I?")).unwrap()
    };
    let mut intake = Intake::new("agent");
    intake.danger_any_scope = true;
    let guarded = ask(Level::Execute);
    let ids: [InstructionId; 3] = [
        a.node.admit(ask(Level::Execute)),
        a.node.admit(ask(Level::Request)),
        a.node
            .jobs()
            .admit(
                &intake,
                guarded.envelope(),
                Submission::new(a.node.now(), ""),
            )
            .0,
    ]
    .map(|verdict| verdict.instruction_id().unwrap());

    let gives = page.cards(1)[0]["mapping"]["targets"][0]["gives"].take();
    assert_eq!(each(&gives, "/level"), json!(["request", "inform", null]));
    assert_eq!(
        each(&gives, "/refusal/code"),
        json!([null, null, "sandbox_restriction"])
    );
    map(&world, &page, &a.node, Some("docs"));
    let after = json!(ids.map(|id| a.node.recheck(id)));
    assert_eq!(each(&after, "/code"), each(&gives, "/refusal/code"));
    assert_eq!(
        (&after[0]["level"], &after[1]["level"]),
        (&gives[0]["level"], &gives[1]["level"])
    );
}
