//! Scopes, principals and tables, as readers of the protocol type them.

use serde_json::{Value, json};

use crate::world::{World, items, outcome, text};

#[test]
fn a_list_of_scopes_is_divided_and_a_false_wildcard_is_named() {
    let (world, origin, agent, executor) = World::with_trio();
    let grant = format!("grant {} --level EXECUTE --scope", agent.did);
    let chain = origin.run(&format!("{grant} 文档，部署、测试")).ok();
    let instruct = format!(
        "instruct {} 请更新 --chain - --scope 部署；文档",
        executor.did
    );
    let verdict = executor.admit(agent.feed(&instruct, chain).ok());
    assert_eq!(verdict["scope"], json!(["部署", "文档"]));

    world.save("agent.json", agent.run("did").ok());
    for line in [
        grant.as_str(),
        "endorse agent.json --max-scope",
        "domain explain did:csb:away",
    ] {
        origin.run(&format!("{line} docs*")).fails(1, "no wildcard");
    }
}

#[test]
fn a_grant_that_was_signed_with_a_literal_list_stays_usable() {
    let (_world, origin, agent, executor) = World::with_trio();
    let grant = format!(
        r#"grant {} --scope "文档，部署" --scope "docs*""#,
        agent.did
    );
    let chain = origin.run(&grant).ok();
    let instruct = format!(
        "instruct {} 请更新 --chain - --scope 文档，部署,docs*",
        executor.did
    );
    let verdict = executor.admit(agent.feed(&instruct, chain).ok());
    assert_eq!(outcome(&verdict), "admitted");
    assert_eq!(verdict["scope"], json!(["文档，部署", "docs*"]));
}

#[test]
fn the_protocols_names_for_a_principal_are_understood() {
    let world = World::new();
    let origin = world.init("home:origin:青山");
    let agent = world.home("home:agent:白云");
    agent.run("init did:csb:home:白云").warns("as an agent");
    origin.pin(&agent);
    let did = agent.json("did")["id"].clone();
    for name in ["did:csb:home:白云", "did:白云@home", "agent:白云"] {
        origin.run(&format!("grant {name} --scope docs")).ok();
    }
    let grants = origin.json("list");
    let holders: Vec<_> = items(&grants)
        .iter()
        .map(|grant| &grant["holder"])
        .collect();
    assert_eq!(holders, [&did; 3]);
    let found = origin.run("memory list --grantor origin:青山@home --grantee did:白云@home");
    assert_eq!(found.ok(), origin.run("memory list").ok());

    origin.run("alias 远客 origin:guest@away").ok();
    assert_eq!(origin.json("alias")[0]["did"], "did:csb:away:origin:guest");
    origin.run("block did:guest@home").fails(1, "own domain");
}

#[test]
fn a_table_with_no_id_replaces_the_last_and_says_what_a_declaration_wants() {
    let world = World::new();
    let origin = world.init("library:origin:o");
    let import = |source: &str| -> Value {
        let rule = json!({"source_scope": source, "target_scope": "catalogue",
                          "translation": "EXACT", "effect": "allow", "auto_map": true});
        let table = json!({"source_domain": "press", "target_domain": "library", "rules": [rule]});
        origin.import(json!({"scope_mapping": table}).to_string())
    };
    let taken = "took the mapping table \"press-to-library\" for did:csb:press";
    assert_eq!(import("books")["summary"], taken);
    assert!(text(&import("maps")["summary"]).contains("in place of all the rules"));

    origin
        .run("domain declare did:csb:press --table shelf-2")
        .ok();
    assert!(text(&import("maps")["warnings"][0]).contains("the `id` \"shelf-2\""));
    origin
        .run("domain declare did:csb:press --table press-to-library")
        .ok();
    assert_eq!(
        origin.json("domain explain did:csb:press maps")["scope"],
        json!(["catalogue"])
    );
}

#[test]
fn a_trust_list_may_use_those_names_and_a_peer_may_not() {
    let world = World::new();
    let executor = world.init("home:agent:exec");
    let entry = json!({"agent": "did:csb:away:清风", "scope": ["docs"], "level": "Request"});
    executor.import(json!({"trusts": [entry]}).to_string());
    executor.run("legacy allow did:清风@away").ok();
    let request = json!({"message": {"text": "请校对"}, "authority": {"scope": ["docs"], "level": "request"}});
    let admit = |peer: &str| {
        let line = format!("--json admit - --from {peer}");
        executor.feed(&line, request.to_string()).verdict()
    };
    let verdict = admit("did:csb:away:agent:清风");
    assert_eq!(
        (outcome(&verdict), text(&verdict["sandbox"])),
        ("admitted", "isolated")
    );
    assert_eq!(outcome(&admit("agent:清风@away")), "unsigned");
}
