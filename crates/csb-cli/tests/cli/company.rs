//! Renewing, spawning, sending and rebuilding, from the command line and with no registry.

use serde_json::{Value, json};

use crate::agent::Agent;
use crate::guarding::guard_line;
use crate::serving::Served;
use crate::world::{Home, World, items, outcome, text};

fn only_grant(home: &Home) -> Value {
    let listed = home.json("list");
    assert_eq!(items(&listed).len(), 1, "{listed}");
    listed[0].clone()
}

#[test]
fn a_renewed_grant_is_listed_once_with_its_whole_terms_and_an_old_file_signs_under_it() {
    let (_world, origin, agent, executor) = World::with_trio();
    agent.pin(&origin);
    let options = format!(
        "--id g --for 1h --at {} --max-uses 5 --resource repo --name Ruolan",
        executor.did
    );
    let first = origin.grant(&agent, &options);
    let renewed = origin
        .run(&format!(
            "renew g --for 2d --until 2099-12-31 --renewer {}",
            executor.did
        ))
        .ok();
    let listed = only_grant(&origin);
    let terms = json!({
        "audience": [executor.did], "max_uses": 5, "can_delegate": false, "private": false, "grantee": "Ruolan",
        "constraints": {"resource": {"prefix": "repo"}}, "token": renewed.trim(), "status": "active",
        "renewing": {"renewer": executor.did, "until": 4_102_444_799_000_u64, "lifetime_seconds": 172_800},
    });
    terms
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(name, value)| assert_eq!(listed[name], *value, "{name}"));

    agent.import(&renewed);
    assert_eq!(agent.run("chain").ok(), renewed);
    let request = agent.instruct(&executor, &first, "--resource repo --action edit");
    assert!(request.contains(renewed.trim()));
    assert_eq!(outcome(&executor.admit(request)), "admitted");

    origin.run("renew g --stop").ok();
    assert_eq!(
        (
            &only_grant(&origin)["renewing"],
            &only_grant(&origin)["expires_at"]
        ),
        (&Value::Null, &listed["expires_at"])
    );
    agent.run("renew g").fails(1, "neither the issuer");
    origin
        .run("renew g --until 2001-01-01")
        .fails(1, "has passed");
    origin.run("renew g --until soon").fails(2, "2027-12-31");
    origin.run("revoke g").ok();
    origin.run("renew g").fails(1, "revoked");
}

#[test]
fn send_shows_the_agents_answer_or_the_refusal_and_a_worker_can_do_that() {
    let ((world, origin, holder, executor), agent) = (World::with_trio(), Agent::start(0));
    holder.pin(&origin);
    holder.import(origin.grant(&holder, "--can-delegate --id g"));
    let served = Served::of(executor.command(&guard_line(&agent)));
    let line = |options: &str| {
        format!(
            "send {} quick --scope docs --at http://{}/ {options}",
            executor.did, served.address
        )
    };
    let first = holder.json(&line("--jti once"));
    assert_eq!(first["state"], "completed");
    let again = holder
        .run(&format!("--json {}", line("--jti once")))
        .json(1);
    assert_eq!(again["verdict"]["status"], "duplicate");

    let worker = world.home("worker");
    holder.run("spawn worker --scope docs").ok();
    holder.run("spawn worker --scope docs").fails(2, "worker");
    holder
        .run("spawn wide --scope mail")
        .fails(1, "passed on that widely");
    let cause = text(&first["instruction_id"]);
    worker
        .run(&line(&format!("--caused-by {cause}")))
        .warns("completed: instruction ins_");
    assert!(
        executor
            .run("audit log")
            .ok()
            .contains(&format!("caused by {cause}"))
    );

    executor.import(origin.run("revoke g").ok());
    let refused = worker.run(&line(""));
    assert!(
        refused.status == Some(1)
            && refused.err.contains("code revoked")
            && refused.out.contains("revoked"),
        "{refused:?}"
    );
    let (gone, exposed) = (
        line("--jti lost"),
        line("").replace("127.0.0.1", "agent.example"),
    );
    served.kill();
    holder.run(&gone).fails(2, "`jti` lost");
    holder.run(&exposed).fails(1, "unencrypted");
}

#[test]
fn a_home_that_is_rebuilt_from_a_rotated_key_has_its_name_and_its_end() {
    let (world, _origin, agent, _executor) = World::with_trio();
    agent.run("key rotate").ok();
    let key = items(&agent.json("key list")).last().unwrap().clone();
    world.save(
        "key.pem",
        std::fs::read(
            agent
                .path
                .join(format!("keys/{}.pem", text(&key["public_key"]))),
        )
        .unwrap(),
    );
    let rebuilt = world.home("rebuilt");
    rebuilt
        .run(&format!("init {} --key key.pem", agent.did))
        .ok();
    let again = &rebuilt.json("key list")[0];
    assert_eq!(again["kid"], key["kid"]);
    let early = key["ends_at"].as_u64().unwrap() - again["ends_at"].as_u64().unwrap();
    assert!(early < 60_000, "{early}");
    assert!(text(&rebuilt.json("key rotate")["kid"]).ends_with("_003"));
}

#[test]
fn a_slip_in_a_name_gets_the_near_match_and_a_grant_of_an_unpinned_origin_is_unusable() {
    let (_world, origin, agent, executor) = World::with_trio();
    [&agent, &executor].iter().for_each(|it| origin.pin(it));
    origin
        .run("grant did:csb:home:agent:roulan --scope docs")
        .warns(&format!("did you mean {}?", agent.did));
    origin
        .run("grant did:csb:home:origin:ruolan --scope docs")
        .warns(&format!("did you mean {}?", agent.did));
    let line = format!("grant {} --scope docs", agent.did);
    origin
        .run(&format!("{line} --at did:csb:home:agent:exce"))
        .warns(&format!("did you mean {}?", executor.did));
    origin
        .run(&format!("{line} --at did:csb:hone"))
        .warns("did you mean did:csb:home?");
    let unlike = origin.run("grant did:csb:home:agent:newcomer --scope docs");
    assert!(!unlike.err.contains("did you mean"), "{unlike:?}");

    executor.admit(agent.instruct(&executor, &origin.grant(&agent, ""), ""));
    executor.run(&format!("unpin {}", origin.did)).ok();
    assert_eq!(
        (
            &only_grant(&executor)["status"],
            &only_grant(&executor)["obstacle"]["code"]
        ),
        (&json!("unusable"), &json!("unknown_key"))
    );
    assert!(executor.run("list").ok().contains("unusable"));
}

#[test]
fn one_command_hands_over_to_a_new_origin_and_the_leaver_cannot_topple_it_by_mistake() {
    let (world, origin, agent, executor) = World::with_trio();
    let heir = world.init("home:origin:bo");
    world.save("bo.json", heir.run("did").ok());
    let statements = origin.run("origin hand-over bo.json").ok();
    executor.import(&statements);
    assert_eq!(
        outcome(&executor.admit(agent.instruct(&executor, &heir.grant(&agent, ""), ""))),
        "admitted"
    );
    let roles = Vec::from_iter(
        items(&executor.json("origin"))
            .iter()
            .map(|it| it["role"].clone()),
    );
    assert_eq!(roles, ["head", "leaving"]);

    let keys = origin.json("key list");
    let own = items(&keys)
        .iter()
        .find(|it| it["did"] == origin.did)
        .unwrap();
    origin
        .run(&format!("key revoke {}", text(&own["kid"])))
        .fails(1, "--undo-handover");
    origin
        .run("origin hand-over bo.json")
        .fails(1, "handed over");
}
