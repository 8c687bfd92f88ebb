//! Input past each limit, given to a command that has little memory.
#![cfg(target_os = "linux")]

use std::fs::{self, File};
use std::process::Command;

use serde_json::{Value, json};

use crate::input::utf16;
use crate::serving::Served;
use crate::world::{Home, Run, World, outcome};

const LIMIT: usize = 4 << 20;

/// `csb`, with at most `mib` MiB of data and endless standard input.
fn capped(home: &Home, mib: u32, line: &str) -> Command {
    let mut command = home.command_after(&format!("ulimit -d {}", mib << 10), line);
    command.stdin(File::open("/dev/zero").unwrap());
    command
}

fn run(home: &Home, mib: u32, line: &str) -> Run {
    Run::wait(capped(home, mib, line).spawn().unwrap())
}

#[test]
fn input_is_taken_up_to_the_limit_and_refused_past_it() {
    let (_world, origin, agent, executor) = World::with_trio();
    let request = agent.instruct(&executor, &origin.grant(&agent, ""), "");
    let padded = |size: usize| format!("{request}{}", " ".repeat(size - request.len()));
    for size in [LIMIT + 1, 3 * LIMIT] {
        assert_eq!(outcome(&executor.admit(padded(size))), "too_large");
        for line in ["import -", "pin -", "inspect -"] {
            executor.feed(line, padded(size)).fails(1, "too_large");
        }
    }
    let wide = utf16(&padded(LIMIT + 1), u16::to_le_bytes);
    assert_eq!(outcome(&executor.admit(wide)), "too_large");
    assert_eq!(outcome(&executor.admit(padded(LIMIT))), "admitted");
}

#[test]
fn every_command_cuts_off_endless_input() {
    let (world, origin, _, _) = World::with_trio();
    world.save("key", origin.run("did").ok());
    let (did, id) = (&origin.did, format!("ins_{}", "0".repeat(32)));
    for file in ["-", "/dev/zero"] {
        let verdict = run(&origin, 64, &format!("--json admit {file}")).verdict();
        assert_eq!(outcome(&verdict), "too_large");
        for line in [
            "import",
            "pin",
            "endorse",
            "inspect",
            "domain pin did:csb:away",
            "revoke --chain",
            &format!("delegate {did} --scope docs --chain"),
            &format!("instruct {did} go --scope docs --chain"),
            "memory list --token",
            "audit verify --checkpoint",
            "audit check key --key",
            &format!("init {did} --key"),
        ] {
            run(&origin, 64, &format!("{line} {file}")).fails(1, "too_large");
        }
    }
    for (mib, line) in [
        (64, format!("instruct {did} - --scope docs")),
        (192, format!("finish {id} --output -")),
        (576, "audit check - --key key".into()),
    ] {
        run(&origin, mib, &line).fails(1, "too_large");
    }
}

#[test]
fn an_endless_file_in_the_home_is_named() {
    let world = World::new();
    let home = world.init("home:origin:o");
    let key = fs::read_dir(home.path.join("keys")).unwrap().next();
    let names = [
        "did",
        "store.key",
        "config.toml",
        "notices.toml",
        "database.toml",
    ];
    let paths = names.map(|name| home.path.join(name));
    for path in paths.into_iter().chain([key.unwrap().unwrap().path()]) {
        let before = fs::read(&path);
        _ = fs::remove_file(&path);
        std::os::unix::fs::symlink("/dev/zero", &path).unwrap();
        // A mistake in notices.toml stops only the commands for notices.
        let line = if path.ends_with("notices.toml") {
            "notices"
        } else {
            "token"
        };
        run(&home, 64, line).fails(2, &format!("{}: is over the limit", path.display()));
        fs::remove_file(&path).unwrap();
        before
            .iter()
            .for_each(|bytes| fs::write(&path, bytes).unwrap());
    }
}

#[test]
fn a_message_past_any_limit_is_too_large_for_the_command_and_the_server() {
    let (world, origin, agent, executor) = World::with_trio();
    let request = agent.instruct(&executor, &origin.grant(&agent, ""), "--carrier bare");
    let with = |name: &str, value: Value| {
        let mut request: Value = serde_json::from_str(&request).unwrap();
        request["authority"][name] = value;
        request.to_string()
    };
    let nested = |depth: usize| format!(r#"{{"a":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
    let scopes = |count: usize| (0..count).map(|number| format!("s{number}")).collect();
    let oversized = [
        with("token", json!("a".repeat((16 << 10) + 1))),
        with("grants", json!(["a".repeat(LIMIT / 2)])),
        with("scope", scopes(257)),
        with("scope", scopes(100_000)),
        nested(64),
        nested(LIMIT / 4),
    ];
    let served = Served::of(capped(&executor, 256, Served::LINE));
    for (number, message) in oversized.iter().enumerate() {
        world.save("message", message);
        let verdict = run(&executor, 64, "--json admit message").verdict();
        assert_eq!(outcome(&verdict), "too_large", "message {number}");
        let (_, verdict) = served.call("POST /v1/admit", "", message);
        assert_eq!(outcome(&verdict), "too_large", "message {number}");
    }
    for route in ["POST /v1/admit", "POST /v1/import"] {
        let claimed = served.try_call(route, "content-length: 1000000000000", "");
        let chunk = format!("{:x}\r\n{}", u32::MAX, " ".repeat(LIMIT + 1));
        let endless = served.try_call(route, "transfer-encoding: chunked", &chunk);
        for (_, answer) in [claimed.unwrap(), endless.unwrap()] {
            assert!(
                answer.to_string().contains(r#""code":"too_large""#),
                "{answer}"
            );
        }
    }
    assert_eq!(
        outcome(&served.call("POST /v1/admit", "", &request).1),
        "admitted"
    );
}

#[test]
fn the_server_parses_the_largest_bodies_one_at_a_time() {
    let world = World::new();
    let home = world.init("home:agent:exec");
    // Each takes about 100 MiB once parsed, and keeps it while the spaces are read.
    let objects = [r#"{"":0}"#; 150_000].join(",");
    let body = format!(r#"{{"a":[{objects}]{}}}"#, " ".repeat(LIMIT * 7 / 10));
    let served = Served::of(capped(&home, 512, Served::LINE));
    std::thread::scope(|scope| {
        for _ in 0..10 {
            scope.spawn(|| {
                let (_, verdict) = served.call("POST /v1/admit", "", &body);
                assert_eq!(outcome(&verdict), "malformed");
            });
        }
    });
}
