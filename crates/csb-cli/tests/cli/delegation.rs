//! Granting, delegating, instructing and revoking, within one domain.

use serde_json::{Value, json};

use crate::world::{World, items, outcome, text};

#[test]
fn authority_passes_down_a_chain_and_is_revoked_from_its_root() {
    let (world, origin, agent, executor) = World::with_trio();
    let helper = world.init("home:agent:axuan");
    executor.pin(&helper);
    let root = origin.grant(&agent, "--can-delegate --for 2h");
    let delegate = |options: &str| {
        agent.feed(
            &format!("delegate {} --chain - {options}", helper.did),
            &root,
        )
    };
    for wider in ["docs,billing", "docs --for 3h", "docs --level override"] {
        assert_eq!(delegate(&format!("--scope {wider}")).status, Some(1));
    }
    let chain = delegate("--scope docs --level request").ok();
    assert_eq!(chain.lines().count(), 2);

    let verdict = executor.admit(helper.instruct(&executor, &chain, ""));
    assert_eq!(verdict["level"], "request");
    assert_eq!(verdict["chain"], json!([origin.did, agent.did, helper.did]));

    let issued = origin.json("list");
    let id = text(&issued[0]["delegation_id"]);
    executor.import(origin.run(&format!("revoke {id}")).ok());
    assert_eq!(outcome(&executor.recheck(&verdict)), "revoked");
    assert_eq!(
        outcome(&executor.admit(helper.instruct(&executor, &chain, ""))),
        "revoked"
    );
    let known = executor.json("list");
    let statuses: Vec<_> = items(&known).iter().map(|grant| &grant["status"]).collect();
    assert_eq!(statuses, ["revoked", "revoked"]);
}

#[test]
fn every_carrier_is_admitted_and_covers_its_text() {
    let (_world, origin, agent, executor) = World::with_trio();
    let chain = origin.grant(&agent, "");
    for carrier in [
        "a2a-1.0",
        "a2a-1.0-stream",
        "a2a-0.3",
        "a2a-0.3-stream",
        "tasks-send",
        "bare",
    ] {
        let request = agent.instruct(&executor, &chain, &format!("--carrier {carrier}"));
        let altered = request.replace("请更新", "请删除");
        assert_eq!(outcome(&executor.admit(altered)), "message_altered");
        assert_eq!(outcome(&executor.admit(request)), "admitted", "{carrier}");
    }
}

#[test]
fn constraints_reach_the_grant() {
    let (_world, origin, agent, executor) = World::with_trio();
    let chain = origin.grant(
        &agent,
        r#"--resource pay/eu --constraints {"args.amount":{"max":500}}"#,
    );
    let pay = |resource: &str, amount: u32| {
        let did = &executor.did;
        let what = format!(r#"--resource {resource} --action pay --args {{"amount":{amount}}}"#);
        agent.feed(
            &format!("instruct {did} go --scope docs --chain - {what}"),
            &chain,
        )
    };
    assert_eq!(
        outcome(&executor.admit(pay("pay/eu/1", 500).ok())),
        "admitted"
    );
    pay("pay/eu/1", 501).fails(1, "constraint_violation");
    pay("pay/us", 1).fails(1, "constraint_violation");
}

#[test]
fn a_retry_is_a_duplicate_and_an_instruction_starts_once() {
    let (_world, origin, agent, executor) = World::with_trio();
    let chain = origin.grant(&agent, "");
    let send = || executor.admit(agent.instruct(&executor, &chain, "--jti job-1"));
    let (first, retry) = (send(), send());
    assert_eq!(
        (outcome(&first), outcome(&retry)),
        ("admitted", "duplicate")
    );

    let id = text(&first["instruction_id"]);
    executor.run(&format!("start {id}")).ok();
    executor
        .run(&format!("start {id}"))
        .fails(1, "already been started");
    executor.run(&format!("finish {id} --failed offline")).ok();
    assert_eq!(
        executor.json(&format!("result {id}"))["claims"]["status"],
        "failed"
    );
}

#[test]
fn an_alias_stands_for_one_principal() {
    let (_world, origin, agent, executor) = World::with_trio();
    origin.run_with("alias", &[" 若兰 🌸", &agent.did]).ok();
    assert_eq!(
        origin.json("alias"),
        json!([{"name": "若兰 🌸", "did": agent.did}])
    );
    origin
        .run_with("alias", &["若兰 🌸", &executor.did])
        .fails(1, "already an alias");

    let chain = origin.run_with("grant --scope docs", &["若兰 🌸"]).ok();
    assert_eq!(
        outcome(&executor.admit(agent.instruct(&executor, &chain, ""))),
        "admitted"
    );
    origin.run_with("alias --remove", &["若兰 🌸"]).ok();
    origin
        .run_with("grant --scope docs", &["若兰 🌸"])
        .fails(1, "neither a DID nor an alias");
}

#[test]
fn a_block_or_an_unpinning_refuses_a_good_chain() {
    let (_world, origin, agent, executor) = World::with_trio();
    let chain = origin.grant(&agent, "");
    let send = || executor.admit(agent.instruct(&executor, &chain, ""));
    executor.run(&format!("block {}", agent.did)).ok();
    assert_eq!(executor.json("block"), json!([{"principal": agent.did}]));
    assert_eq!(send()["status"], "refused");
    executor.run(&format!("unblock {}", agent.did)).ok();
    assert_eq!(outcome(&send()), "admitted");
    executor.run(&format!("unpin {}", origin.did)).ok();
    assert_eq!(outcome(&send()), "unknown_key");
}

#[test]
fn an_endorsement_travels_with_the_message_and_caps_its_agent() {
    let (world, origin, _, executor) = World::with_trio();
    let stranger = world.init("home:agent:stranger");
    let chain = origin.grant(&stranger, "");
    let send = || executor.admit(stranger.instruct(&executor, &chain, "--level request"));
    assert_eq!(outcome(&send()), "unknown_key");

    let document = stranger.run("did").ok();
    let endorsed = origin
        .feed("--json endorse - --max-scope docs,wiki", document)
        .json(0);
    let caps = &endorsed["claims"]["document"]["delegation"];
    assert_eq!(caps["maxScope"], json!(["docs", "wiki"]));
    stranger.pin(&origin);
    stranger.import(endorsed.to_string());
    assert_eq!(outcome(&send()), "admitted");
}

#[test]
fn inspect_opens_the_tokens_in_a_message_without_a_home() {
    let (world, origin, agent, executor) = World::with_trio();
    let request = agent.instruct(&executor, &origin.grant(&agent, ""), "");
    let nobody = world.home("nobody");
    let tree = nobody.feed("inspect -", &request).ok();
    assert!(
        tree.starts_with("a2a-1.0 message (not verified)\n"),
        "{tree}"
    );
    assert!(
        tree.contains(&format!("├─ iss: {}\n", origin.did)),
        "{tree}"
    );

    let opened: Value = nobody.feed("--json inspect -", &request).json(0);
    assert_eq!(opened["authority"]["grants"][0]["sub"], agent.did);
    assert_eq!(
        opened["authority"]["token"]["msg_hash"],
        opened["parts_hash"]
    );
}

#[test]
fn a_revocation_that_would_end_nothing_fails() {
    let (world, origin, agent, executor) = World::with_trio();
    let appended = origin.grant(&agent, "") + "\n" + &origin.grant(&agent, "");
    origin
        .feed("revoke --chain -", appended)
        .fails(1, "nothing was revoked");

    let (second, grants) = (world.init("home:origin:second"), origin.json("list"));
    executor.pin(&second);
    let id = grants[0]["delegation_id"].as_str().unwrap();
    let revoke = format!("revoke {id} --issuer {}", origin.did);
    second.run(&revoke).fails(1, "cannot revoke");
    let forced = second.run(&format!("{revoke} --unseen")).ok();
    executor
        .feed("import -", forced)
        .fails(1, "another Origin issued");
}

#[test]
fn what_only_informs_is_noted_and_cannot_be_finished() {
    let (_world, origin, agent, executor) = World::with_trio();
    let chain = origin.grant(&agent, "");
    let request = agent.instruct(&executor, &chain, "--level inform");
    let verdict = executor.feed("--json admit -", request).json(1);
    assert_eq!(verdict["status"], "noted");
    let id = text(&verdict["instruction_id"]);
    assert_eq!(executor.run(&format!("recheck {id}")).status, Some(1));
    executor
        .run(&format!("finish {id}"))
        .fails(1, "only informs");
}

#[test]
fn the_clock_is_reset_on_the_record_and_no_revocation_is_lost() {
    let (_world, origin, agent, executor) = World::with_trio();
    let chain = origin.grant(&agent, "");
    executor.import(origin.feed("revoke --chain -", &chain).ok());
    executor.run("clock reset").ok();
    assert!(executor.run("audit log").ok().contains("clock_reset"));
    assert_eq!(
        executor.admit(agent.instruct(&executor, &chain, ""))["code"],
        "revoked"
    );
}
