//! `csb serve --upstream`, and what `csb jobs` and `csb text` show its owner.

use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::agent::{Agent, CANCELED, instruction_of};
use crate::serving::Served;
use crate::world::{Home, Running, World, text};

pub(crate) fn guard_line(agent: &Agent) -> String {
    format!(
        "{} --upstream {} --require-scope docs",
        Served::LINE,
        agent.url
    )
}

#[track_caller]
pub(crate) fn until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Has `holder` send `words` without waiting, and gives the instruction's id.
fn begin(served: &Served, (holder, chain): (&Home, &str), executor: &Home, words: &str) -> String {
    let line = format!("instruct {} {words} --scope docs --chain -", executor.did);
    let mut call: Value = serde_json::from_str(&holder.feed(&line, chain).ok()).unwrap();
    call["params"]["configuration"] = json!({"returnImmediately": true});
    let answer = served.call("POST /", "", &call.to_string()).1;
    instruction_of(&answer["result"]["task"]).into()
}

#[test]
fn an_owner_sees_an_unconfirmed_stop_from_their_own_home() {
    let ((_world, origin, holder, executor), agent) = (World::with_trio(), Agent::start(0));
    let (served, chain) = (
        Served::of(executor.command(&guard_line(&agent))),
        origin.grant(&holder, ""),
    );
    let jobs = format!("jobs --at {}=http://{}", executor.did, served.address);
    let id = begin(&served, (&holder, &chain), &executor, "slow");
    let listed = origin.run(&jobs).ok();
    assert!(
        listed.contains(&id) && listed.contains("running"),
        "{listed}"
    );

    agent.state().failing = 1.0;
    served.kill();
    executor.import(origin.feed("revoke --chain -", &chain).ok());
    let listed = executor.run("jobs");
    assert!(
        listed.status == Some(1) && listed.out.contains("STOP UNCONFIRMED"),
        "{listed:?}"
    );
    assert_eq!(
        text(&executor.run("--json jobs").json(1)["jobs"][0]["code"]),
        "revoked"
    );

    agent.state().failing = 0.0;
    let _served = Served::of(executor.command(&guard_line(&agent)));
    until(|| executor.run("jobs").status == Some(0));
    assert_eq!(agent.state().tasks[0]["status"]["state"], CANCELED);
}

#[test]
fn an_owner_reads_kept_text_and_their_terminal_only_shows_it() {
    let ((_world, origin, holder, executor), agent) = (World::with_trio(), Agent::start(0));
    let (served, chain) = (
        Served::of(executor.command(&guard_line(&agent))),
        origin.grant(&holder, ""),
    );
    let read = |id: &str| {
        origin.run(&format!(
            "text {id} --at {}=http://{}",
            executor.did, served.address
        ))
    };
    read(&begin(&served, (&holder, &chain), &executor, "quick")).fails(1, "keep_text = true");

    executor.write("config.toml", "[memory]\nkeep_text = true");
    let shown = read(&begin(&served, (&holder, &chain), &executor, "quick")).ok();
    assert!(
        shown.contains("| quick\nanswered:\n  | On it\\u001b[2J"),
        "{shown}"
    );
}

#[test]
fn start_up_names_the_flag_for_what_the_agents_card_needs() {
    let (world, agent) = (World::new(), Agent::start(0));
    agent.state().card = json!({
        "url": agent.url,
        "capabilities": {"extensions": [{"uri": "urn:theirs", "required": true}]},
        "securitySchemes": {"key": {"type": "apiKey", "in": "cookie", "name": "session"}},
    });
    let mut guard = Running(
        world
            .init("home:agent:exec")
            .command(&guard_line(&agent))
            .spawn()
            .unwrap(),
    );
    let log = BufReader::new(guard.0.stderr.take().unwrap())
        .lines()
        .take(2);
    let log = Vec::from_iter(log.map(Result::unwrap)).join("\n");
    assert!(
        log.contains(r#"--danger-pass-metadata "urn:theirs""#)
            && log.contains("--pass-header Cookie"),
        "{log}"
    );
}
