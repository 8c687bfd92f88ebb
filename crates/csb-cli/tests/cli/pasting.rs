//! What people paste from chat, mail and the protocol's text.

use serde_json::json;

use crate::world::{World, outcome};

/// `text` in a code fence, in a quoted mail.
fn mailed(text: &str) -> String {
    let fenced = format!("Here you are:\n```text\n{text}\n```");
    format!("Mei wrote:\r\n> {}", fenced.replace('\n', "\r\n> "))
}

fn wrapped(tokens: &str) -> String {
    let lines = tokens.lines().flat_map(|line| line.as_bytes().chunks(76));
    let lines: Vec<_> = lines.map(|line| str::from_utf8(line).unwrap()).collect();
    mailed(&lines.join("\n"))
}

#[test]
fn every_command_reads_what_mail_has_wrapped_quoted_and_fenced() {
    let (world, origin, agent, executor) = World::with_trio();
    let helper = world.init("home:agent:helper");
    executor.feed("pin -", mailed(&helper.run("did").ok())).ok();
    let root = origin.grant(&agent, "--can-delegate");
    let delegate = format!("delegate {} --scope docs --chain -", helper.did);
    let chain = agent.feed(&delegate, wrapped(&root)).ok();
    let verdict = executor.admit(mailed(&helper.instruct(&executor, &wrapped(&chain), "")));
    assert_eq!(outcome(&verdict), "admitted");
    for line in ["--json inspect -", "--json memory list --token -"] {
        let exact = executor.feed(line, &chain).json(0);
        assert_eq!(executor.feed(line, wrapped(&chain)).json(0), exact);
    }
    let checkpoint = wrapped(&executor.run("audit checkpoint").ok());
    executor
        .feed("audit verify --checkpoint -", checkpoint)
        .ok();
    executor
        .feed("import -", wrapped(&chain))
        .fails(1, "is a chain of grants");

    executor.import(wrapped(
        &origin.feed("revoke --chain -", wrapped(&root)).ok(),
    ));
    assert_eq!(outcome(&executor.recheck(&verdict)), "revoked");
    let declaration = origin.run("domain declare did:csb:away").ok();
    assert_eq!(executor.import(mailed(&declaration))["changed"], true);
}

#[test]
fn every_command_says_what_to_write_for_the_signed_object() {
    let world = World::new();
    let home = world.init("home:agent:exec");
    let object = json!({"delegation_message": {
        "header": {"alg": "EdDSA", "typ": "JWT", "kid": "key_zhou_001"},
        "payload": {"delegation_id": "del_wiki_1", "grantor": "梅", "grantee": "小舟 ⛵", "scope": ["wiki"]},
        "signature": "signature_goes_here",
    }})
    .to_string();
    let advice = "`csb grant HOLDER --id";
    let instruct = format!("instruct {} go --scope wiki --chain -", home.did);
    for line in ["import -", "pin -", &instruct] {
        home.feed(line, &object).fails(1, advice);
    }
    home.feed("inspect -", &object).warns(advice);
    let verdict = home.admit(&object);
    assert_eq!(outcome(&verdict), "malformed");
    assert!(verdict["next_step"].as_str().unwrap().contains(advice));
}

#[test]
fn documents_that_call_their_keys_key_1_work_from_the_grant_to_the_evidence() {
    let world = World::new();
    let [origin, agent, executor] =
        ["origin:mei", "agent:zhou", "agent:exec"].map(|name| world.init(&format!("home:{name}")));
    for (name, home) in [("o", &origin), ("a", &agent), ("e", &executor)] {
        let kid = home.json("key list")[0]["kid"].clone();
        let document = home.run("did").ok();
        world.save(name, document.replace(kid.as_str().unwrap(), "key-1"));
    }
    executor.run("pin o").ok();
    executor.run("pin a").ok();
    let chain = origin.grant(&agent, "--id del_wiki_1");
    let send = || executor.admit(agent.instruct(&executor, &chain, ""));
    assert_eq!(outcome(&send()), "admitted");
    executor.import(origin.run("domain declare did:csb:away").ok());
    executor.import(agent.run("key rotate").ok());
    assert_eq!(outcome(&send()), "admitted");
    executor.import(origin.run("revoke del_wiki_1").ok());
    assert_eq!(outcome(&send()), "revoked");

    world.save("rotated", agent.run("did").ok());
    let bundle = executor.run("--json audit export del_wiki_1").ok();
    let checked = executor.feed("--json audit check - --key o a e rotated", bundle);
    assert_eq!(checked.json(0)["ok"], true);
}
