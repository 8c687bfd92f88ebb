//! Approvals through the API: who sees a request, and what its answers bring about.

use std::time::Duration;

use csb_node::Block;
use csb_sig::rules::Approvers;
use csb_trust::TrustedDomain;
use serde_json::{Value, json};

use crate::refunds::{DAY, path_of, policy, policy_of, rule};
use crate::world::World;

fn request_path(verdict: &Value) -> String {
    format!(
        "/v1/approvals/{}",
        verdict["instruction_id"].as_str().unwrap()
    )
}

#[test]
fn a_large_refund_runs_once_two_of_three_have_approved() {
    let world = World::alone();
    let [ann, bo, cy] = ["ann", "bo", "cy"].map(|name| world.meet(&format!("home:origin:{name}")));
    let world = world.under(policy(Approvers::any(2, [ann.did(), bo.did(), cy.did()])));
    let host = Some(&world.executor);
    assert_eq!(world.refund(400).0, 200);
    let (status, pending) = world.refund(1200);
    assert_eq!((status, &pending["awaits"]), (202, &json!(["approval"])));
    assert_eq!(world.left(), 400);
    let (status, refused) = world.refund(401);
    assert_eq!((status, &refused["code"]), (403, &json!("over_budget")));

    let first = world.answer_of(&ann, true);
    for _ in 0..2 {
        assert_eq!(world.post("/v1/import", None, &first).0, 200);
    }
    assert_eq!(world.waiting_for(&bo)[0].approved_by, [ann.did().clone()]);
    assert_eq!(world.get(&path_of(&pending, "/content"), host).0, 409);
    assert_eq!(world.post(&path_of(&pending, "/start"), host, "").0, 409);
    world.answer(&cy, true);

    assert_eq!(world.waiting_for(&bo), []);
    let events = world.get("/v1/events", host).1;
    assert_eq!(events[0]["verdict"]["status"], "admitted", "{events}");
    let data = json!({"resource": "shop/orders", "action": "refund", "args": {"amount": 1200}});
    assert_eq!(
        world.get(&path_of(&pending, "/content"), host),
        (
            200,
            json!({"parts": [{"data": data}], "instruction_only": true})
        )
    );
    assert_eq!(world.post(&path_of(&pending, "/start"), host, "").0, 200);
    let done = json!({"outcome": "completed"});
    assert_eq!(world.post(&path_of(&pending, "/finish"), host, done).0, 200);
    assert_eq!(world.left(), 400);
    let metrics = world.get("/metrics", None).1;
    let row = r#"csb_verdicts_total{status="refused",code="over_budget"} 1"#;
    assert!(metrics.as_str().unwrap().contains(row), "{metrics}");
    world.clock.advance(DAY + Duration::from_secs(1));
    assert_eq!(world.left(), 2000);
}

#[test]
fn a_declined_refund_is_refused_and_gives_its_amount_back() {
    let world = World::alone().under(policy(Approvers::new()));
    let (_, pending) = world.refund(1200);
    let late = world.answer_of(&world.origin, true);
    world.answer(&world.origin, false);
    let (_, verdict) = world.get(&path_of(&pending, ""), Some(&world.sender));
    assert_eq!(verdict["code"], "declined");
    assert_eq!(world.left(), 2000);
    let (status, told) = world.post("/v1/import", None, late);
    assert_eq!((status, &told["error"]["code"]), (403, &json!("declined")));
    assert_eq!(
        world.get(&request_path(&pending), Some(&world.origin)).0,
        404
    );
}

#[test]
fn a_request_is_shown_only_to_the_node_and_those_whom_it_names() {
    let world = World::alone();
    let (named, other) = (
        world.meet("home:agent:named"),
        world.meet("home:origin:other"),
    );
    let world = world.under(policy(Approvers::any(1, [named.did()])));
    let path = request_path(&world.refund(1200).1);
    for (caller, sees) in [
        (&named, true),
        (&world.executor, true),
        (&other, false),
        (&world.origin, false),
        (&world.sender, false),
    ] {
        assert_eq!(
            world.waiting_for(caller).len(),
            usize::from(sees),
            "{}",
            caller.did()
        );
        assert_eq!(
            world.get(&path, Some(caller)).0,
            if sees { 200 } else { 404 }
        );
    }
    let answer = world.answer_of(&named, true);
    world
        .executor
        .block(Block::Principal(named.did().clone()))
        .unwrap();
    for path in ["/v1/approvals", &path, "/v1/budgets"] {
        assert_eq!(
            [None, Some(&named)].map(|caller| world.get(path, caller).0),
            [401; 2]
        );
    }
    assert_eq!(world.post("/v1/import", None, answer).0, 403);
    for path in [
        "/v1/approvals?cursor=x",
        "/v1/approvals?after=1",
        "/v1/approvals/x",
    ] {
        assert_eq!(world.get(path, Some(&other)).0, 400, "{path}");
    }
}

#[test]
fn a_partners_origin_answers_for_its_own_grant_until_its_domain_is_blocked() {
    let mut world = World::alone();
    let owner = world.meet("away:origin:owner");
    world.sender = world.meet("away:agent:scout");
    let trust = TrustedDomain::new(owner.did().domain(), owner.now() + 7 * DAY);
    let declaration = json!(world.origin.declare(trust).unwrap());
    assert_eq!(world.post("/v1/import", None, declaration).0, 200);
    let rule = json!({"source_scope": "docs", "target_scope": "docs", "translation": "exact", "effect": "allow"});
    let table = json!({"id": "t", "source_domain": "did:csb:away", "target_domain": "did:csb:home", "rules": [rule]});
    world
        .executor
        .import(&json!({"scope_mapping": table}).to_string())
        .unwrap();
    world.chain = owner
        .grant(world.terms_under(policy(Approvers::new())))
        .unwrap();

    let (status, pending) = world.refund(1200);
    assert_eq!(status, 202, "{pending}");
    assert_eq!(world.waiting_for(&world.origin), []);
    for caller in [&owner, &world.origin] {
        assert_eq!(
            world.get("/v1/budgets", Some(caller)).1["budgets"][0]["held"],
            "1200"
        );
    }
    world.answer(&owner, true);
    let (_, verdict) = world.get(&path_of(&pending, ""), Some(&owner));
    assert_eq!(verdict["awaits"], json!(["mapping"]), "{verdict}");

    world
        .executor
        .block(Block::Domain(owner.did().domain()))
        .unwrap();
    assert_eq!(world.get("/v1/approvals", Some(&owner)).0, 401);
}

#[test]
fn the_host_gets_the_senders_parts_under_a_rule_that_says_text_until_the_start() {
    let asks = rule(1500).with_text().with_approval(Approvers::new());
    let world = World::alone().under(policy_of([asks]));
    let (host, (_, pending)) = (Some(&world.executor), world.refund(1200));
    let content = path_of(&pending, "/content");
    world.answer(&world.origin, true);
    assert_eq!(
        world.get(&content, host).1,
        json!({"parts": [{"text": "Refund everything"}], "instruction_only": false})
    );
    let other = world.meet("home:origin:other");
    assert_eq!(
        [&world.sender, &other].map(|it| world.get(&content, Some(it)).0),
        [403, 404]
    );
    world.post(&path_of(&pending, "/start"), host, "");
    assert_eq!(world.get(&content, host).0, 409);
}

#[test]
fn requests_come_in_pages() {
    let world = World::alone().under(policy_of([rule(9).with_approval(Approvers::new())]));
    std::fs::write(
        world.home.path().join("config.toml"),
        "quotas.kept_messages = 101",
    )
    .unwrap();
    for _ in 0..101 {
        let message = world.sender.instruct(&world.chain, world.refund_order(1));
        assert_eq!(world.executor.admit(message.unwrap()).refusal(), None);
    }
    let page = |query: &str| {
        world
            .get(&format!("/v1/approvals{query}"), Some(&world.origin))
            .1
    };
    let first = page("");
    let second = page(&format!("?cursor={}", first["next"].as_str().unwrap()));
    assert_eq!(
        [&first, &second].map(|it| it["approvals"].as_array().unwrap().len()),
        [100, 1]
    );
    assert_eq!(second["next"], Value::Null);
}

#[test]
fn an_answer_past_the_size_of_a_token_is_refused() {
    let world = World::alone().under(policy(Approvers::new()));
    world.refund(1200);
    let padded = world.answer_of(&world.origin, true).replacen(
        '.',
        &format!(".{}", "A".repeat(csb_sig::Token::MAX_BYTES)),
        1,
    );
    assert_eq!(world.post("/v1/import", None, padded).0, 413);
    assert_eq!(world.waiting_for(&world.origin).len(), 1);
}
