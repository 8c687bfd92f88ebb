//! An instruction from one domain to another, and its result back.

use serde_json::{Value, json};

use crate::world::{Home, World, outcome, text};

struct Domains {
    _world: World,
    origin: Home,
    executor: Home,
    sender: Home,
    chain: String,
}

impl Domains {
    /// Two domains that know each other's keys, and a table that maps `docs` to `wiki`.
    fn introduced(auto_map: bool) -> Self {
        let world = World::new();
        let domain = |name: &str| {
            let origin = world.init(&format!("{name}:origin:o"));
            let agent = world.init(&format!("{name}:agent:a"));
            agent.pin(&origin);
            agent.import(origin.feed("endorse -", agent.run("did").ok()).ok());
            (origin, agent)
        };
        let ((origin, executor), (owner, sender)) = (domain("home"), domain("away"));
        let introduction = sender.run("domain export").ok();
        executor
            .feed("domain pin did:csb:home -", &introduction)
            .fails(1, "introduces did:csb:away");
        executor
            .feed("domain pin did:csb:away -", &introduction)
            .ok();
        sender
            .feed(
                "domain pin did:csb:home -",
                executor.run("--json domain export").ok(),
            )
            .ok();
        let table = json!({"scope_mapping": {
            "id": "map", "source_domain": "did:csb:away", "target_domain": "did:csb:home",
            "rules": [{"source_scope": "docs", "target_scope": "wiki", "translation": "exact",
                       "effect": "allow", "auto_map": auto_map}],
            "default_effect": "restrict",
        }});
        executor.import(table.to_string());
        let chain = owner.grant(&sender, "--at did:csb:home");
        Self {
            _world: world,
            origin,
            executor,
            sender,
            chain,
        }
    }

    fn origin_says(&self, line: &str) {
        self.executor.import(self.origin.run(line).ok());
    }

    fn send(&self) -> Value {
        self.executor
            .admit(self.sender.instruct(&self.executor, &self.chain, ""))
    }
}

#[test]
fn an_instruction_waits_for_the_origin_and_its_result_goes_back() {
    let domains = Domains::introduced(false);
    let Domains {
        executor, sender, ..
    } = &domains;
    assert_eq!(outcome(&domains.send()), "trust_insufficient");
    domains.origin_says("domain declare did:csb:away --table map");
    let pending = domains.send();
    assert_eq!(outcome(&pending), "pending");
    assert!(
        executor
            .run("domain list")
            .ok()
            .contains("awaits `csb domain confirm`")
    );

    let confirm = "domain confirm did:csb:away docs wiki --at";
    let elsewhere = domains
        .origin
        .run(&format!("{confirm} did:csb:home:agent:other"));
    executor
        .feed("import -", elsewhere.ok())
        .fails(1, "wrong_audience");
    domains.origin_says(&format!("{confirm} {}", executor.did));
    let verdict = executor.recheck(&pending);
    let got = ["status", "level", "scope", "cross_domain", "sandbox"].map(|name| &verdict[name]);
    assert_eq!(
        json!(got),
        json!(["admitted", "request", ["wiki"], true, "isolated"])
    );
    assert_eq!(executor.json("events")[0]["kind"], "admitted");

    let id = text(&verdict["instruction_id"]);
    executor.run(&format!("start {id}")).ok();
    executor
        .feed(&format!("finish {id} --output -"), "abc")
        .ok();
    let result = &sender.import(executor.run(&format!("result {id}")).ok())["result"];
    assert_eq!(result["status"], "completed");
    assert_eq!(
        result["output_hash"],
        "ungWv48Bz-pBQUDeXa4iI7ADYaOWF3qctBD_YfIAFa0"
    );
    let receipt = executor.import(sender.run(&format!("receipt {id}")).ok());
    assert_eq!(receipt["kind"], "receipt");
    for home in [executor, sender] {
        home.run("audit verify").ok();
    }
}

#[test]
fn a_declined_mapping_refuses_what_waited_for_it() {
    let domains = Domains::introduced(false);
    domains.origin_says("domain declare did:csb:away");
    let pending = domains.send();
    domains.origin_says("domain decline did:csb:away docs");
    assert_eq!(
        outcome(&domains.executor.recheck(&pending)),
        "scope_violation"
    );
}

#[test]
fn a_domain_is_promoted_blocked_and_withdrawn() {
    let domains = Domains::introduced(true);
    let executor = &domains.executor;
    domains.origin_says("--json domain declare did:csb:away");
    executor.run("domain promote did:csb:away restricted").ok();
    assert_eq!(domains.send()["sandbox"], "restricted");
    let explained = executor.run("domain explain did:csb:away docs,docs").ok();
    assert!(
        explained.starts_with("admitted at request, with \"wiki\""),
        "{explained}"
    );

    executor.run("domain block did:csb:away").ok();
    assert_eq!(domains.send()["status"], "refused");
    executor.run("domain unblock did:csb:away").ok();
    assert_eq!(outcome(&domains.send()), "admitted");
    domains.origin_says("domain withdraw did:csb:away");
    assert_eq!(outcome(&domains.send()), "trust_insufficient");
}

#[test]
fn a_slip_in_a_domains_name_does_not_pass_for_done() {
    let (_world, origin, _, executor) = World::with_trio();
    for line in [
        "domain block did:csb:awy",
        "domain promote did:csb:aawy full",
        "block did:csb:home:agent:rulan",
    ] {
        executor.run(line).warns("nothing is known here");
    }
    origin
        .run("domain withdraw did:csb:awy")
        .fails(1, "nothing is known here");
    origin
        .run("domain declare did:csb:home")
        .fails(1, "own domain");
    executor
        .run("domain declare did:csb:away")
        .fails(1, "not an Origin");
}

#[test]
fn a_restore_undoes_no_withdrawal_and_no_block() {
    let (_world, origin, agent, executor) = World::with_trio();
    executor.import(origin.run("domain declare did:csb:away").ok());
    executor.run("audit backup backup").ok();
    executor.import(origin.run("domain withdraw did:csb:away").ok());
    executor.run(&format!("block {}", agent.did)).ok();

    executor.run("audit restore backup").ok();
    let request = agent.instruct(&executor, &origin.grant(&agent, ""), "");
    assert_eq!(executor.admit(request)["code"], "revoked");
    executor
        .run("domain explain did:csb:away docs")
        .fails(1, "trust_insufficient");
}
