//! The commands and exit statuses that scripts depend on, and the home's files.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::world::{Run, World, outcome, send, text};

fn files(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let read = |path: PathBuf| match fs::read(&path) {
        Ok(bytes) => BTreeMap::from([(path, bytes)]),
        Err(_) => files(&path),
    };
    let entries = fs::read_dir(directory).unwrap();
    entries
        .flat_map(|entry| read(entry.unwrap().path()))
        .collect()
}

#[test]
fn a_verdict_has_the_promised_members_and_statuses() {
    let (world, origin, agent, executor) = World::with_trio();
    world.save(
        "request.json",
        agent.instruct(&executor, &origin.grant(&agent, ""), ""),
    );
    let verdict = executor.json("admit request.json");
    let promised = json!({
        "status": "admitted", "level": "execute", "scope": ["docs"], "code": null,
        "grantor": origin.did, "chain": [origin.did, agent.did], "cross_domain": false, "sandbox": null,
    });
    for (name, value) in promised.as_object().unwrap() {
        assert_eq!(verdict.get(name), Some(value), "{name}");
    }
    for name in ["reason", "next_step", "audit_id"] {
        assert_ne!(text(&verdict[name]), "");
    }

    let again = executor.run("admit request.json");
    assert_eq!(again.status, Some(1));
    assert!(again.out.starts_with("refused: replayed\n"), "{again:?}");
    assert_eq!(executor.json("audit verify")["ok"], true);
    assert_eq!(executor.json("notices"), json!([]));
}

#[test]
fn admit_gives_a_verdict_on_anything_that_it_can_read() {
    let world = World::new();
    let executor = world.init("home:agent:exec");
    for input in [
        &b""[..],
        b"hello",
        b"[]",
        b"{}",
        b"\xff\x00\xfe",
        b"{\"message\":",
    ] {
        let verdict = executor.admit(input);
        assert_eq!(
            (outcome(&verdict), text(&verdict["level"])),
            ("malformed", "inform")
        );
    }
    executor
        .run("admit absent.json")
        .fails(2, "cannot read absent.json");
    executor.run("admit .").fails(2, "cannot read .");
}

#[test]
fn home_and_json_go_before_or_after_the_subcommand() {
    let world = World::new();
    let (one, other) = (world.init("home:agent:one"), world.init("home:agent:other"));
    for line in [
        "--home home-agent-one --json did",
        "did --json --home home-agent-one",
    ] {
        assert_eq!(other.run(line).json(0)["id"], one.did);
    }
    let plain: Value = serde_json::from_str(&other.run("did").ok()).unwrap();
    assert_eq!(plain, other.json("did"));
    assert_eq!(plain["id"], other.did);
}

#[cfg(unix)]
#[test]
fn the_default_home_is_under_the_users() {
    let world = World::new();
    let user = world.home("user");
    let mut init = user.command("init did:csb:home:agent:a");
    Run::of(init.env_remove("CSB_HOME").env("HOME", &user.path), "").ok();
    assert!(user.path.join(".csb/did").exists());
}

#[test]
fn a_missing_home_is_reported_and_not_made() {
    let world = World::new();
    let absent = world.home("absent");
    for line in [
        "did",
        "admit -",
        "audit verify",
        "notices",
        "list",
        "key list",
    ] {
        absent.feed(line, "{}").fails(2, "csb init DID");
    }
    absent
        .run("init alice")
        .fails(1, "did:csb:<domain>:agent:<id>");
    assert!(!absent.path.exists());
}

#[test]
fn init_never_overwrites_a_home_or_what_is_left_of_one() {
    let world = World::new();
    let home = world.init("home:agent:a");
    for _ in ["whole", "without its `did` file"] {
        let before = files(&home.path);
        for did in [&*home.did, "did:csb:home:agent:b"] {
            home.run(&format!("init {did}"))
                .fails(2, "never overwritten");
        }
        assert_eq!(files(&home.path), before);
        _ = fs::remove_file(home.path.join("did"));
    }
}

#[cfg(unix)]
#[test]
fn only_its_owner_can_read_a_home() {
    use std::os::unix::fs::PermissionsExt;

    let world = World::new();
    let home = world.home("home:agent:a");
    fs::create_dir(&home.path).unwrap();
    fs::set_permissions(&home.path, PermissionsExt::from_mode(0o755)).unwrap();
    home.run("init did:csb:home:agent:a").ok();
    home.run("key rotate").ok();
    // An open store has its log beside it.
    let _node = csb::Node::open(&home.path).unwrap();

    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&home.path), 0o700);
    assert_eq!(mode(&home.path.join("keys")), 0o700);
    let files = files(&home.path);
    assert!(files.contains_key(&home.path.join("csb.db-wal")));
    for path in files.keys() {
        assert_eq!(mode(path), 0o600, "{path:?}");
    }
}

#[test]
fn a_store_from_a_newer_version_is_refused_untouched() {
    let (_world, origin, agent, executor) = World::with_trio();
    let request = agent.instruct(&executor, &origin.grant(&agent, ""), "");
    let store = rusqlite::Connection::open(executor.path.join("csb.db")).unwrap();
    store.pragma_update(None, "user_version", 9999).unwrap();
    drop(store);

    let before = fs::read(executor.path.join("csb.db")).unwrap();
    for line in ["admit -", "audit verify", "notices", "key rotate"] {
        executor.feed(line, &request).fails(2, "upgrade csb");
    }
    assert_eq!(fs::read(executor.path.join("csb.db")).unwrap(), before);
    assert_eq!(fs::read_dir(executor.path.join("keys")).unwrap().count(), 1);
}

#[test]
fn audit_verify_exits_with_1_when_a_record_is_gone() {
    let (_world, _, _, executor) = World::with_trio();
    let store = rusqlite::Connection::open(executor.path.join("csb.db")).unwrap();
    let removed = store.execute("DELETE FROM ledger WHERE position = 2", []);
    assert_eq!(removed, Ok(1));
    drop(store);
    assert_eq!(executor.run("--json audit verify").json(1)["ok"], false);
}

#[test]
fn a_closed_pipe_is_no_crash() {
    let (_world, origin, agent, executor) = World::with_trio();
    let request = agent.instruct(&executor, &origin.grant(&agent, ""), "");
    let mut child = executor.command("admit -").spawn().unwrap();
    drop(child.stdout.take());
    send(&mut child, request);
    let run = Run::wait(child);
    // A sibling test's child may hold the pipe for the instant between its fork and its exec.
    assert!(matches!(run.status, Some(0 | 2)), "{run:?}");
    assert_eq!(run.err, "");
}

#[cfg(target_os = "linux")]
#[test]
fn a_verdict_that_cannot_be_written_is_not_a_success() {
    let (_world, origin, agent, executor) = World::with_trio();
    let request = agent.instruct(&executor, &origin.grant(&agent, ""), "");
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    Run::of(executor.command("admit -").stdout(full), request).fails(2, "cannot write the result");
}
