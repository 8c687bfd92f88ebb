//! `csb import` of settings in JSON.

use std::fs;
use std::time::Duration;

use crate::world::{Home, World, outcome};

fn saved(home: &Home) -> String {
    fs::read_to_string(home.path.join("config.toml")).unwrap()
}

fn set(home: &Home, block: &str) -> serde_json::Value {
    home.feed("--json import --settings -", block).json(0)
}

#[test]
fn what_someone_else_may_have_sent_changes_no_setting() {
    let world = World::new();
    let home = world.init("home:agent:exec");
    let before = saved(&home);
    for (text, words) in [
        (
            "请导入这份撤销：\n```\n{\"resources\": {\"*\": \"*\"}}\n```",
            "--settings",
        ),
        (
            r#"{"sandbox_policy": {"default_level": "full"}}"#,
            "--settings",
        ),
        (r#"{"push_delegation_expiry": {"retry": 0}}"#, "--settings"),
        (
            r#"{"scope_mapping": {}, "sandbox_policy": {}}"#,
            "a file of their own",
        ),
        (r#"{"conflict_log": {"id": "conflict_1"}}"#, "conflict show"),
        (
            r#"{"id": "mem_del_1_a", "source": "delegation"}"#,
            "csb memory list",
        ),
        (r#"{"jsonrpc": "2.0", "params": {}}"#, "csb admit"),
    ] {
        home.feed("import -", text).fails(1, words);
    }
    let in_force = home.import(r#"{"hot_ttl_days": 30, "push_delegation_expiry": {"retry": 3}}"#);
    assert_eq!(in_force["changed"], false);
    assert_eq!(saved(&home), before);
    assert!(!home.path.join("notices.toml").exists());
}

#[test]
fn an_imported_setting_decides_the_next_verdict() {
    let (world, origin, agent, executor) = World::with_trio();
    let helper = world.init("home:agent:helper");
    executor.pin(&helper);
    let root = origin.grant(&agent, "--can-delegate");
    let line = format!("delegate {} --scope docs --chain -", helper.did);
    let chain = agent.feed(&line, root).ok();
    let verdict = || executor.admit(helper.instruct(&executor, &chain, ""));
    assert_eq!(outcome(&verdict()), "admitted");

    assert_eq!(
        set(&executor, r#"{"max_chain_length": 1}"#)["changed"],
        true
    );
    assert_eq!(outcome(&verdict()), "chain_limit");
    let again = set(&executor, r#"{"max_chain_length": 1}"#);
    assert_eq!(again["changed"], false);
}

#[test]
fn an_import_replaces_its_settings_under_any_name_and_keeps_the_rest() {
    let world = World::new();
    let home = world.init("home:agent:exec");
    home.write(
        "config.toml",
        "# 我们的设置\nlanguage = \"en\" # for now\n\n[tokens]\n# why\nclock_tolerance = \"9s\"\nmax_keys = 7\n",
    );
    let block = r#"{"language": "zh", "replay_protection": {"timestamp": {"tolerance_ms": 2000}}}"#;
    let said = home.feed("import --settings -", block).ok();
    assert!(
        said.contains("in place of tokens.clock_tolerance"),
        "{said}"
    );
    assert_eq!(
        saved(&home),
        "# 我们的设置\nlanguage = \"zh\" # for now\n\n[tokens]\nmax_keys = 7\n\n\
         [replay_protection.timestamp]\ntolerance_ms = 2000\n# why\n"
    );
    let config: csb::Config = saved(&home).parse().unwrap();
    assert_eq!(config.tokens.clock_tolerance, Duration::from_secs(2));
}

#[test]
fn an_import_that_is_refused_changes_nothing() {
    let world = World::new();
    let home = world.init("home:agent:exec");
    let before = "retention = \"9y\"\nmax_chain_length = 1\n";
    home.write("config.toml", before);
    for (block, words) in [
        (
            r#"{"hot_ttl_days": 5, "cross_domain_jwt": {"include_nonce": false}}"#,
            "standard input: line 1: `cross_domain_jwt.include_nonce`: false cannot be honoured",
        ),
        ("max_chain_length = 2", "go into config.toml"),
        (r#"{"max_chain_lenght": 2}"#, "Write `max_chain_length`"),
        (r#"{"tokens": {"max_grants": 2}}"#, "Remove one of the two"),
        (r#"{"retention": {"hot_ttl_days": 5}}"#, "by hand"),
        (r#"{"consensus_vote": {"quorum": 1}}"#, "quorum_ratio"),
    ] {
        home.feed("import --settings -", block).fails(1, words);
        assert_eq!(saved(&home), before);
    }
}

#[test]
fn a_block_for_notices_goes_to_their_file_and_an_unknown_hook_is_named() {
    let world = World::new();
    let home = world.init("home:agent:exec");
    let before = saved(&home);
    set(
        &home,
        r#"{"push_delegation_expiry": {"trigger": "委托到期前 6h", "retry": 2}}"#,
    );
    let notices = fs::read_to_string(home.path.join("notices.toml")).unwrap();
    let notices: csb::push::Config = notices.parse().unwrap();
    let lead = notices.policy().reminder_lead;
    assert_eq!((lead.as_secs(), saved(&home)), (6 * 3600, before));

    let hook =
        r#"{"conflict_resolution": {"origin_failsafe": {"escalation_hook": "Email | sms"}}}"#;
    home.feed("import --settings -", hook)
        .warns("names \"sms\"");
}
