//! Slips at the keyboard, and text that would act on a terminal.

use serde_json::Value;

use crate::world::{Run, World, sample, text};

#[test]
fn a_file_given_to_the_wrong_command_is_sent_to_the_right_one() {
    let (_world, origin, agent, executor) = World::with_trio();
    let chain = origin.grant(&agent, "");
    let files = [
        (agent.run("did").ok(), "pin"),
        (executor.run("domain export").ok(), "domain pin"),
        (agent.instruct(&executor, &chain, ""), "admit"),
        (origin.feed("revoke --chain -", &chain).ok(), "import"),
        (origin.run("domain declare did:csb:away").ok(), "import"),
        (sample("signed/mapping.json"), "import"),
        (sample("v0.8/delegations.json"), "import"),
        (chain, "instruct"),
    ];
    let instruct = format!("instruct {} go --scope docs --chain -", executor.did);
    for (file, right) in &files {
        let lines = [
            "pin -",
            "domain pin did:csb:away -",
            "admit -",
            "import -",
            &instruct,
        ];
        for line in lines.iter().filter(|line| !line.starts_with(right)) {
            let run = executor.feed(line, file);
            assert_eq!(run.status, Some(1), "{line}: {run:?}");
            assert!(
                run.err.contains(&format!("to `csb {right}")),
                "{line}: {run:?}"
            );
        }
    }
    executor.run("import -").fails(1, "standard input is empty");
}

#[test]
fn a_duration_needs_a_unit_that_means_one_thing() {
    let (_world, origin, agent, _) = World::with_trio();
    let grant = |lifetime| {
        origin.run(&format!(
            "grant {} --scope docs --for={lifetime}",
            agent.did
        ))
    };
    for unreadable in ["24", "-1h", "tomorrow"] {
        grant(unreadable).fails(2, "like 90s, 30m, 24h or 7d");
    }
    grant("30M").fails(2, "minutes or months");
    grant("0s").fails(2, "longer than zero");
    for (lifetime, seconds) in [("90s", 90), ("30m", 1800), ("1h30m", 5400), ("7d", 604_800)] {
        let claims = origin
            .feed("--json inspect -", grant(lifetime).ok())
            .json(0);
        assert_eq!(
            claims["exp"].as_u64().unwrap() - claims["iat"].as_u64().unwrap(),
            seconds
        );
    }
}

#[test]
fn options_that_would_silently_undo_each_other_are_refused() {
    let (_world, origin, agent, executor) = World::with_trio();
    let both = r#"--resource a --constraints {"resource":{"prefix":"a/b"}}"#;
    origin
        .run(&format!("grant {} --scope docs {both}", agent.did))
        .fails(1, "both give a prefix");
    let instruct = format!("instruct {} - --scope docs --chain -", executor.did);
    agent
        .feed(&instruct, origin.grant(&agent, ""))
        .fails(1, "standard input");
    origin.run("revoke del_typo").fails(1, "csb list");
}

#[test]
fn under_json_every_error_is_one_line_of_json() {
    let (world, _, _, executor) = World::with_trio();
    let errors = [
        (executor.run("--json admt x"), 2, "malformed"),
        (executor.run("admit --json"), 2, "malformed"),
        (executor.run("--json admit absent"), 2, "unavailable"),
        (world.home("absent").run("--json did"), 2, "unavailable"),
        (executor.run("--json unpin nobody"), 1, "unknown_key"),
    ];
    for (run, status, code) in errors {
        let error: Value = serde_json::from_str(&run.err).unwrap();
        assert_eq!(
            (text(&error["error"]["code"]), run.err.lines().count()),
            (code, 1)
        );
        run.fails(status, "\"reason\"");
    }
    executor.run("admt x").fails(2, "'admit'");
    assert!(executor.run("--json --help").ok().contains("Exit status"));
}

const UNRULY: &str = "a\u{1b}[2J\u{9b}\u{7}\r\u{202e}\u{2066}\nforged";

#[track_caller]
fn assert_inert(run: &Run) {
    let shown = format!("{}{}", run.out, run.err);
    assert!(shown.contains("forged"), "{run:?}");
    assert!(
        !shown.contains(['\u{1b}', '\u{9b}', '\u{7}', '\r', '\u{202e}', '\u{2066}']),
        "{run:?}"
    );
    assert!(!shown.contains("\nforged"), "{run:?}");
}

#[test]
fn other_peoples_text_stays_text_in_the_terminal() {
    let (_world, origin, agent, executor) = World::with_trio();
    let exact = serde_json::to_string(UNRULY).unwrap();
    let grant = origin.run_with("grant", &[&agent.did, "--scope", &exact, "--name", UNRULY]);
    let instruct = |action: &str| {
        let mut command = agent.command(&format!("instruct {} --chain -", executor.did));
        command.args([
            UNRULY,
            "--scope",
            UNRULY,
            "--resource",
            UNRULY,
            "--action",
            action,
        ]);
        Run::of(command.arg("--irreversible"), &grant.out)
    };
    let request = instruct("start");
    let admitted = executor.feed("admit -", &request.out);
    assert_eq!(admitted.status, Some(0), "{admitted:?}");
    let pending = executor.admit(instruct("stop").out);
    let notice = executor.json("notices")[0]["id"].clone();
    for run in [
        &grant,
        &request,
        &admitted,
        &executor.feed("inspect -", &request.out),
        &executor.run("list"),
        &executor.run("--json list"),
        &executor.run("events"),
        &executor.run("conflict list"),
        &executor.run(&format!("conflict show {}", text(&pending["conflict_id"]))),
        &executor.run(&format!("notices show {}", text(&notice))),
        &executor.run_with("alias", &[UNRULY, &agent.did]),
        &executor.run("alias"),
        &executor.run_with("legacy allow", &[UNRULY]),
        &executor.run("legacy list"),
        &executor.run_with("block --issuer", &[&origin.did, "--grant", UNRULY]),
        &executor.run_with("import", &[UNRULY]),
    ] {
        assert_inert(run);
    }
    assert_eq!(executor.json("list")[0]["scope"][0], UNRULY);
    let misread = executor.run_with("recheck", &[UNRULY]);
    assert!(
        !misread.err.contains(['\u{1b}', '\r', '\u{202e}']),
        "{misread:?}"
    );
}

#[test]
fn a_home_or_store_that_fails_gives_a_next_step() {
    let world = World::new();
    let next_step = |home: &crate::world::Home| {
        let run = home.run("--json list");
        assert_eq!(run.status, Some(2), "{run:?}");
        let error = serde_json::from_str::<Value>(&run.err).unwrap()["error"].take();
        assert_eq!(error["code"], "unavailable");
        text(&error["next_step"]).to_owned()
    };
    assert!(next_step(&world.home("nowhere")).contains("--home"));
    let home = world.init("home:agent:exec");
    home.write("store.key", [7; 32]);
    assert!(next_step(&home).contains("store.key"));
    home.write("csb.db", [7; 4096]);
    assert!(next_step(&home).contains("csb audit restore"));
}

#[test]
fn an_executor_is_told_to_block_what_it_cannot_revoke() {
    let (_world, origin, agent, executor) = World::with_trio();
    executor.admit(agent.instruct(&executor, &origin.grant(&agent, ""), ""));
    let id = executor.json("list")[0]["delegation_id"].take();
    executor
        .run(&format!("revoke {}", text(&id)))
        .fails(1, "block it instead");
    assert_eq!(executor.json("list")[0]["blocked"], false);

    executor.run(&format!("block --grant {}", text(&id))).ok();
    assert_eq!(executor.json("list")[0]["blocked"], true);
    assert!(executor.run("list").ok().contains("blocked"));
}

#[test]
fn a_near_miss_is_named_for_what_it_is() {
    let (_world, origin, _, executor) = World::with_trio();
    let revoke = || origin.run(&format!("revoke del_typo --issuer {} --unseen", origin.did));
    revoke().warns("has not seen the grant");
    executor
        .feed("import -", revoke().ok() + &revoke().ok())
        .fails(1, "each statement by itself");
    executor
        .run("audit restore absent")
        .fails(2, "no backup here");
    executor
        .run("--json key")
        .fails(2, "a subcommand is missing");
    let unsigned = executor.feed(
        "--json admit - --from peer",
        sample("v0.8/a2a-tasks-send.json"),
    );
    assert!(text(&unsigned.verdict()["reason"]).contains("legacy mode is off"));
}
