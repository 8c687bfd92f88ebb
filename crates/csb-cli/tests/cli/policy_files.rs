//! `--policy`, and importing `[policy]`.

use std::fs;

use csb::{Chain, Config};
use serde_json::{Value, json};

use crate::world::{Home, World, outcome};

const POLICY: &str = r#"
[[rule]]
action = "refund"
args.amount.max = "500"
spend.refunds = "amount"

[[rule]]
action = "refund"
args.amount.max = 1500
spend.refunds = "amount"
approval = true

[budget.refunds]
total = 2000
per = "1d"
"#;

fn constraints(chain: &str) -> Value {
    json!(
        chain
            .parse::<Chain>()
            .unwrap()
            .last()
            .unwrap()
            .constraints()
    )
}

fn refund(amount: u32) -> String {
    format!(r#"--resource shop/orders --action refund --args {{"amount":{amount}}}"#)
}

/// For how many seconds the invocation in `request` lives.
fn lifetime(request: &str) -> u64 {
    let envelope = csb::envelope::Envelope::parse(request.as_bytes()).unwrap();
    let invocation = csb::sig::Invocation::read(&envelope).unwrap();
    invocation
        .expires_at()
        .since(invocation.issued_at())
        .as_secs()
}

#[test]
fn a_grant_carries_its_policy_file_and_an_instruction_waits_a_day_for_approval() {
    let (world, origin, agent, executor) = World::with_trio();
    world.save("p.toml", POLICY);
    let options = format!(
        "--policy p.toml --at {} --for 7d --can-delegate",
        executor.did
    );
    let chain = origin.grant(&agent, &format!("{options} --resource shop"));
    let signed = constraints(&chain);
    assert_eq!(signed["resource"], json!({"prefix": "shop"}));
    let budget = json!({"total": 2000, "per": 86_400, "at": executor.did});
    assert_eq!(signed["budgets"]["refunds"], budget);

    for (options, status, seconds) in [
        (refund(500), "admitted", 600),
        (refund(1200), "pending", 86_400),
        (refund(1200) + " --for 2h", "over_budget", 7200),
    ] {
        let request = agent.instruct(&executor, &chain, &options);
        assert_eq!(lifetime(&request), seconds);
        assert_eq!(outcome(&executor.admit(request)), status);
    }

    let line = "delegate did:csb:home:agent:sub --scope docs --chain - --policy";
    let child = agent.feed(&format!("{line} p.toml"), &chain).ok();
    assert_eq!(constraints(&child)["budgets"]["refunds"], budget);
    agent
        .feed(&format!("{line} -"), &chain)
        .fails(1, "cannot both");
}

#[test]
fn a_policy_that_cannot_be_granted_says_why() {
    let world = World::new();
    let origin = world.init("home:origin:yilan");
    let grant = |options: &str, file: &str| {
        let line = format!("grant did:csb:home:agent:a --scope docs --policy - {options}");
        origin.feed(&line, file)
    };
    grant("", POLICY).fails(1, "--at EXECUTOR");
    grant("--at did:csb:home", POLICY).fails(1, "--at EXECUTOR");
    grant("", &POLICY.replace("approval", "aproval")).fails(1, "standard input: line 11: rule 2");
    grant("", "").fails(1, "limit nothing");
    grant("", &" ".repeat(300_000)).fails(1, "over the limit");
    let long = json!({"args.id": {"one_of": Vec::from_iter(10_000..13_000)}});
    grant("", &long.to_string()).fails(1, "does not fit in 16 KiB");

    let flag = r#"--constraints {"args.amount":{"max":9}}"#;
    grant(flag, "args.amount.max = 5").fails(1, "--constraints and --policy both give");
    let joined = constraints(&grant(flag, "args.amount.min = 5").ok());
    assert_eq!(joined, json!({"args.amount": {"min": 5, "max": 9}}));
    assert_eq!(origin.json("list").as_array().unwrap().len(), 1);
}

fn saved(home: &Home) -> String {
    fs::read_to_string(home.path.join("config.toml")).unwrap()
}

#[test]
fn an_import_replaces_only_the_sets_of_rules_that_it_gives() {
    let world = World::new();
    let home = world.init("home:agent:exec");
    let set = |block: &Value| home.feed("--json import --settings -", block.to_string());
    let rules = json!({
        "rules": [{"action": "pay", "args": {"n": {"max": 5}}, "spend": {"b": "n"}, "approval": {}}],
        "budgets": {"b": {"total": 9}},
    });
    let mut block = json!({"policy": rules});
    block["policy"]["partners"] = json!({"away": rules});

    for before in [
        "# mine\nprivate = true\n[[Policy.rule]]\naction = 'old'\nspend.c = 1\n[Policy.budget.c]\ntotal = 1\n\
         [Policy.partner]\naway.rules = []\nfar.rules = []\n[quotas]\ngrants = 7\n",
        "# mine\nprivate = true\npolicy = { partners = { far = { rules = [] } } }\nquotas.grants = 7\n",
        "# mine\nprivate = true\npolicy.partners.far.rules = []\nquotas.grants = 7\n",
    ] {
        home.write("config.toml", before);
        home.feed("import -", block.to_string())
            .fails(1, "nobody has signed it");
        assert_eq!(set(&block).json(0)["changed"], true);
        let config: Config = saved(&home).parse().unwrap();
        assert_eq!(json!(config.policy.everyone), rules);
        let partners = json!({"did:csb:away": rules, "did:csb:far": {"rules": []}});
        assert_eq!(json!(config.policy.partners), partners);
        assert!(config.private && config.quotas.grants == 7 && saved(&home).contains("# mine"));
        assert_eq!(set(&block).json(0)["changed"], false);
    }

    let before = saved(&home);
    set(&json!({"policy": {"partners": {"home": rules}}})).fails(1, "own domain");
    set(&json!({"policy": {"rules": [{"acton": "a"}]}})).fails(1, "line 1: `policy`: rule 1");
    assert_eq!(saved(&home), before);
}
