//! Commands that are killed part of the way, and files that are lost.

use std::fs;
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use crate::world::{Home, Running, World, outcome};

const KILLS: u32 = 60;

/// Moments that spread over the time which `line` takes.
fn moments(home: &Home, line: &str) -> impl Iterator<Item = Duration> + use<> {
    let began = Instant::now();
    home.run(line).ok();
    let whole = began.elapsed();
    (0..KILLS).map(move |number| whole * number / KILLS)
}

fn kill_after(home: &Home, line: &str, moment: Duration) {
    let mut command = home.command(line);
    let _running = Running(command.stdout(Stdio::null()).spawn().unwrap());
    thread::sleep(moment);
}

#[test]
#[ignore = "slow; .ci/crashes runs it"]
fn a_killed_init_leaves_a_home_or_can_be_run_again() {
    let (world, line) = (World::new(), "init did:csb:home:agent:a");
    for (number, moment) in moments(&world.home("home:agent:a"), line).enumerate() {
        let home = world.home(&format!("home:agent:n{number}"));
        kill_after(&home, line, moment);
        if home.run("did").status != Some(0) {
            home.run(line).ok();
        }
        home.run("audit checkpoint").ok();
    }
}

#[test]
#[ignore = "slow; .ci/crashes runs it"]
fn a_killed_backup_or_rotation_loses_nothing_and_can_be_run_again() {
    let world = World::new();
    let home = world.init("home:agent:a");
    for (number, moment) in moments(&home, "audit backup first").enumerate() {
        let (line, copy) = (
            format!("audit backup x-n{number}"),
            world.home(&format!("x:n{number}")),
        );
        kill_after(&home, &line, moment);
        let again = home.run(&line);
        assert!(again.status == Some(0) || again.err.contains("is not empty"));
        copy.run("audit checkpoint").ok();
    }
    for line in ["key rotate", "memory rotate-key"] {
        for moment in moments(&home, line).step_by(6) {
            kill_after(&home, line, moment);
            home.run("audit checkpoint").ok();
            home.run("audit verify").ok();
        }
        home.run(line).ok();
    }
}

#[test]
#[ignore = "slow; .ci/crashes runs it"]
fn a_killed_restore_undoes_no_revocation_and_raises_no_alarm() {
    let (world, origin, agent, executor) = World::with_trio();
    let chain = origin.grant(&agent, "");
    world.save("chain", &chain);
    executor.run("audit backup backup").ok();
    executor.import(origin.run("revoke --chain chain").ok());
    for moment in moments(&executor, "audit restore backup") {
        kill_after(&executor, "audit restore backup", moment);
        let verdict = executor.admit(agent.instruct(&executor, &chain, ""));
        assert_eq!(outcome(&verdict), "revoked");
        executor.json("memory stats");
        executor.run("audit verify").ok();
    }
}

#[test]
fn an_older_store_is_refused_and_the_commands_name_the_way_out() {
    let (world, origin, agent, executor) = World::with_trio();
    let (chain, store) = (origin.grant(&agent, ""), executor.path.join("csb.db"));
    world.save("chain", &chain);
    let (older, revocation) = (
        fs::read(&store).unwrap(),
        origin.run("revoke --chain chain").ok(),
    );
    executor.import(&revocation);
    fs::write(&store, older).unwrap();

    let request = || agent.instruct(&executor, &chain, "");
    let run = executor.feed("admit -", request());
    assert!(
        run.status == Some(1) && format!("{run:?}").contains("csb audit accept-rollback"),
        "{run:?}"
    );
    let verified = executor.run("--json audit verify").json(1);
    assert!(verified["reason"].to_string().contains("rolled back"));
    executor.import(&revocation);
    executor.run("audit accept-rollback").warns("has come back");
    assert_eq!(outcome(&executor.admit(request())), "revoked");

    executor.run("audit backup backup").ok();
    fs::remove_file(&store).unwrap();
    executor.run("audit restore backup").fails(2, "--force");
    executor
        .run("audit restore backup --force")
        .warns("may come back");
    assert_eq!(outcome(&executor.admit(request())), "revoked");
}
